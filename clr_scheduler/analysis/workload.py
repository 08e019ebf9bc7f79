"""Launches by ordinary tenants, and a generator of them."""

from collections.abc import Iterator
import dataclasses
import itertools

import numpy as np

_SIZES = [(1, 768), (1, 1792), (2, 3584), (4, 7168), (8, 14336)]
_SIZE_SHARES = [0.3, 0.3, 0.25, 0.1, 0.05]


@dataclasses.dataclass(frozen=True)
class Launch:
    arrival_s: float
    tenant: str
    vcpus: int
    memory_mb: int
    #: Infinite for an instance that is never deleted.
    lifetime_s: float


def generate(seed: int) -> Iterator[Launch]:
    """Endless launches: each tenant makes a few instances of one size."""
    rng = np.random.default_rng(seed)
    now = 0.0
    for tenant in itertools.count():
        now += rng.exponential(20)
        vcpus, memory_mb = _SIZES[rng.choice(len(_SIZES), p=_SIZE_SHARES)]
        for _ in range(rng.geometric(0.4)):
            lifetime = float(rng.lognormal(np.log(7200), 1.5))
            yield Launch(now, f'tenant-{tenant}', vcpus, memory_mb, lifetime)
