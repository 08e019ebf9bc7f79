"""Launches by ordinary tenants, and a generator of them."""

from collections.abc import Iterable
from collections.abc import Iterator
import itertools
from typing import NamedTuple

import numpy as np

DAY_S = 86400

_SIZES = [(1, 768), (1, 1792), (2, 3584), (4, 7168), (8, 14336)]
_SIZE_SHARES = [0.3, 0.3, 0.25, 0.1, 0.05]
_MEAN_BATCH = 2.5
_MEDIAN_LIFE_S, _LIFE_SIGMA = 7200, 1.5


class Launch(NamedTuple):
    """One instance of a workload: its owner, size, start and lifetime."""

    arrival_s: float
    tenant: str
    vcpus: int
    memory_mb: int
    #: Infinite for an instance that is never deleted.
    lifetime_s: float


def generate(seed: int, vcpus: float = 5000) -> Iterator[Launch]:
    """Yield endless launches that hold about ``vcpus`` vCPUs at a time.

    Each tenant makes a few instances of one size.
    """
    rng = np.random.default_rng(seed)
    mean_life = _MEDIAN_LIFE_S * np.exp(_LIFE_SIGMA**2 / 2)
    mean_size = np.dot(_SIZE_SHARES, _SIZES)[0]
    gap = float(_MEAN_BATCH * mean_size * mean_life / vcpus)
    now = 0.0
    for tenant in itertools.count():
        now += rng.exponential(gap)
        size = _SIZES[rng.choice(len(_SIZES), p=_SIZE_SHARES)]
        for _ in range(rng.geometric(1 / _MEAN_BATCH)):
            life = rng.lognormal(np.log(_MEDIAN_LIFE_S), _LIFE_SIGMA)
            yield Launch(now, f'tenant-{tenant}', *size, life)


def part_of(
    launches: Iterable[Launch], part: int, parts: int
) -> Iterator[Launch]:
    """Number the tenants as they appear, and keep every ``parts``-th."""
    numbers: dict[str, int] = {}
    for launch in launches:
        if numbers.setdefault(launch.tenant, len(numbers)) % parts == part:
            yield launch


def batches(launches: Iterable[Launch], copies: int) -> Iterator[list[Launch]]:
    """Group equal launches into batches, each made by ``copies`` tenants."""
    for _, alike in itertools.groupby(launches, key=lambda each: each[:4]):
        batch = list(alike)
        for copy in range(copies):
            name = f'{copy} {batch[0].tenant}'
            yield [each._replace(tenant=name) for each in batch]
