"""Lloyd's k-means."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from clr_scheduler.tenant.mapreduce import portable
from clr_scheduler.tenant.mapreduce.jobs import points

reduce = points.reduce


def map(
    text: str, layout: points.Layout, centres: Any = None
) -> Iterator[Any]:
    table = points.read(text, layout)
    if centres is None:
        return points.sample(table)
    distances = portable.squared_distances(table, np.array(centres))
    nearest = distances.argmin(axis=0)
    weights = (1.0 * (nearest == place) for place in range(len(centres)))
    return points.moments(table, weights, distances)


def drive(
    run: Any,
    k: int,
    start: Any = None,
    rounds: int = 100,
    tolerance: float = 1e-4,
) -> dict[str, Any]:
    return points.converge(run, k, start, rounds, tolerance)
