"""Lloyd's k-means."""

from collections.abc import Iterator
from typing import Any

from clr_scheduler.tenant.mapreduce.jobs import points

reduce = points.reduce


def map(
    text: str, layout: points.Layout, centres: Any = None
) -> Iterator[Any]:
    return points.moments(text, layout, centres, _weigh)


def _weigh(distances: points.Floats) -> Iterator[points.Floats]:
    nearest = distances.argmin(axis=0)
    return (1.0 * (nearest == place) for place in range(len(distances)))


def drive(
    run: Any,
    k: int,
    start: Any = None,
    rounds: int = 100,
    tolerance: float = 1e-4,
) -> dict[str, Any]:
    return points.converge(run, k, start, rounds, tolerance)
