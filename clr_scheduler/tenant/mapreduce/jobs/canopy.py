"""Canopy clustering, first of each block and then of the blocks' centres.

Centres are over t2 apart, and every point is within twice t2 of one.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from clr_scheduler.tenant.mapreduce import messages
from clr_scheduler.tenant.mapreduce import portable
from clr_scheduler.tenant.mapreduce.jobs import points
from clr_scheduler.tenant.mapreduce.jobs import schemas

SCHEMA = schemas.POINTS


def map(
    columns: list[points.Floats], reach: float, centres: Any = None
) -> Iterator[tuple[str | int, Any]]:
    """Pick a block's centres or, given centres, count the points near each."""
    table = np.column_stack(columns)
    if centres is None:
        yield 'centres', [reach, _thin(table, reach)]
        return
    distances = portable.squared_distances(table, np.array(centres))
    yield from enumerate((distances <= reach * reach).sum(axis=1))


def reduce(key: str | int, values: list[Any]) -> Any:
    """Merge the blocks' centres, or add up a centre's counts."""
    if key != 'centres':
        return sum(values)
    table = np.array([row for _, rows in values for row in rows])
    return _thin(table, values[0][0])


def drive(run: Any, t2: float, t1: float | None = None) -> dict[str, Any]:
    """Return centres over t2 apart, and the number of points within t1."""
    points.check_positive(t2=t2)
    points.check_positive(t1=(t1 := 2 * t2 if t1 is None else t1))
    if t1 < t2:
        raise messages.JobError('Give a t1 that is at least t2.')
    centres = dict(run(reach=t2))['centres']
    counts = sorted(run(reach=t1, centres=centres))
    return {'centres': centres, 'sizes': [count for _, count in counts]}


def _thin(table: points.Floats, reach: float) -> list[list[float]]:
    centres = []
    while len(table):
        centres.append(table[0].tolist())
        if len(centres) > points.MAX_CLUSTERS:
            raise messages.JobError(
                f'There are over {points.MAX_CLUSTERS} canopies. Raise t2.'
            )
        (distances,) = portable.squared_distances(table, table[:1])
        table = table[distances > reach * reach]
    return centres
