"""What the clustering jobs share: sampling, and sums."""

from collections.abc import Callable
from collections.abc import Iterable
from collections.abc import Iterator
import heapq
from typing import Any
import warnings
import zlib

import numpy as np

from clr_scheduler.tenant.mapreduce import messages
from clr_scheduler.tenant.mapreduce import portable

MAX_CLUSTERS = 1000
_SAMPLE = 2000

Floats = portable.Floats


def check_positive(whole: bool = False, **values: object) -> None:
    """Raise JobError unless each option is a number above 0."""
    noun = 'whole number' if whole else 'number'
    for name, value in values.items():
        kinds = (int,) if whole else (int, float)
        if type(value) not in kinds or not 0 < value < 1e100:  # type: ignore[operator]
            raise messages.JobError(f'Give --set {name}= a {noun} above 0.')


def _sample(rows: Iterable[list[float]]) -> list[tuple[float, ...]]:
    return heapq.nsmallest(
        _SAMPLE,
        set(map(tuple, rows)),
        key=lambda row: (zlib.crc32(repr(row).encode()), row),
    )


def moments(
    columns: list[Floats],
    centres: Any,
    weigh: Callable[[Floats], Iterable[Floats]],
) -> Iterator[tuple[str | int, Any]]:
    """Yield each centre's weighted sums of 1, squared distance, and x.

    Before there are centres it yields a sample, drawn by hash so that every
    worker draws the same.
    """
    table = np.column_stack(columns)
    if centres is None:
        yield 'sample', _sample(table.tolist())
        return
    distances = portable.squared_distances(table, np.array(centres))
    for index, weight in enumerate(weigh(distances)):
        mine = weight > 0
        terms = np.column_stack(
            [np.ones(mine.sum()), distances[index, mine], table[mine]]
        )
        yield index, portable.total(terms * weight[mine, None])


def reduce(key: str | int, values: list[Any]) -> Any:
    """Merge the blocks' samples, or add up a centre's sums."""
    if key == 'sample':
        return _sample(row for each in values for row in each)
    return portable.total(np.array(values))


def sums(run: Any, **params: Any) -> tuple[Floats, Floats, Floats]:
    """Run a round of ``moments``, and return its three kinds of sum."""
    table = np.array([row for _, row in sorted(run(**params))])
    return table[:, 0], table[:, 1], table[:, 2:]


def first_centres(
    run: Any, count: int, at_most: bool = False
) -> tuple[Floats, Floats]:
    """Return starting centres, and the sample that they were fitted to.

    They are the best of several runs of k-means on the master.
    """
    from scipy.cluster import vq

    rows = np.array(dict(run())['sample'])
    count = min(count, len(rows)) if at_most else count
    if count > min(len(rows), MAX_CLUSTERS):
        raise messages.JobError(
            f'Ask for no more than {min(len(rows), MAX_CLUSTERS)} clusters.'
        )
    with warnings.catch_warnings(action='ignore'):
        tries = [
            vq.kmeans2(rows, count, minit='++', seed=seed)[0]
            for seed in range(8)
        ]
    return min(
        tries,
        key=lambda c: portable.squared_distances(rows, c).min(axis=0).sum(),
    ), rows


def converge(
    run: Any, k: int, start: Any, rounds: int, tolerance: float
) -> dict[str, Any]:
    """Move each centre to its weighted mean, until none moves."""
    check_positive(whole=True, k=k, rounds=rounds)
    check_positive(tolerance=tolerance)
    width = len(run.columns)
    if start is None:
        centres, _ = first_centres(run, k)
    elif (centres := np.array(start, float)).shape != (k, width):
        raise messages.JobError(
            f'Give --set start= {k} lists of {width} numbers.'
        )
    for number in range(1, rounds + 1):  # noqa: B007
        sizes, squares, totals = sums(run, centres=centres)
        before, filled = centres, sizes[:, None] > 0
        centres = np.divide(
            totals, sizes[:, None], before.copy(), where=filled
        )
        radius = np.sqrt(squares.sum() / sizes.sum())
        if settled := np.abs(centres - before).max() <= tolerance * radius:
            break
    return {
        'centres': centres.tolist(),
        'weights': sizes.tolist(),
        'rounds': number,
        'converged': bool(settled),
    }
