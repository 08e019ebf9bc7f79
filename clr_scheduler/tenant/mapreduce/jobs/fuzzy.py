"""Fuzzy k-means with the usual fuzziness of 2, which needs no powers."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from clr_scheduler.tenant.mapreduce import portable
from clr_scheduler.tenant.mapreduce.jobs import kmeans
from clr_scheduler.tenant.mapreduce.jobs import points
from clr_scheduler.tenant.mapreduce.jobs import schemas

SCHEMA = schemas.POINTS
reduce, drive = points.reduce, kmeans.drive


def map(columns: list[points.Floats], centres: Any = None) -> Iterator[Any]:
    """Yield each centre's sums, with points weighted by their membership."""
    return points.moments(columns, centres, _weigh)


def _weigh(distances: points.Floats) -> points.Floats:
    # A point on a centre belongs to it alone.
    closeness = 1 / np.maximum(distances, 1e-300)
    memberships = closeness / portable.total(closeness)
    return memberships * memberships
