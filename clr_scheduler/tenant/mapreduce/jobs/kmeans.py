"""Lloyd's k-means."""

from collections.abc import Iterator
from typing import Any

from clr_scheduler.tenant.mapreduce.jobs import points
from clr_scheduler.tenant.mapreduce.jobs import schemas

SCHEMA = schemas.POINTS
reduce = points.reduce


def map(columns: list[points.Floats], centres: Any = None) -> Iterator[Any]:
    """Yield each centre's sums over the points that are nearest to it."""
    return points.moments(columns, centres, _weigh)


def _weigh(distances: points.Floats) -> Iterator[points.Floats]:
    nearest = distances.argmin(axis=0)
    return ((nearest == n).astype(float) for n in range(len(distances)))


def drive(
    run: Any,
    k: int,
    start: Any = None,
    rounds: int = 100,
    tolerance: float = 1e-4,
) -> dict[str, Any]:
    """Return k centres and their weights."""
    return points.converge(run, k, start, rounds, tolerance)
