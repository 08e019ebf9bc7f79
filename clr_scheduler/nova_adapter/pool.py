"""Count the hosts that a request may use, as far as placement asks about them.

Two things hang on the whole pool: how many devices are usual, and whether
empty hosts are scarce among those with no more than that.
"""

from __future__ import annotations

import collections
from collections.abc import Iterator
import dataclasses
import math

import numpy as np

from clr_scheduler import placement
from clr_scheduler.placement import model
from clr_scheduler.placement import shards
from clr_scheduler.placement import tenants


@dataclasses.dataclass(frozen=True)
class Pool:
    """Numbers of hosts, by their kinds of device and their being empty."""

    counts: collections.Counter[tuple[int, bool]] = dataclasses.field(
        default_factory=collections.Counter
    )

    @classmethod
    def of_columns(
        cls, shard: model.Column, devices: model.Column | None
    ) -> Pool:
        """Count hosts, given whose they are and their devices."""
        codes = (shard == tenants.EMPTY) + (
            0 if devices is None else 2 * devices
        )
        counts = enumerate(np.bincount(codes).tolist())
        return cls(
            collections.Counter(
                {(code // 2, bool(code % 2)): n for code, n in counts if n}
            )
        )

    @classmethod
    def of(cls, hosts: placement.Hosts, rows: model.Column) -> Pool:
        """Count some rows."""
        devices = None if hosts.devices is None else hosts.devices[rows]
        return cls.of_columns(hosts.shard[rows], devices)

    def __add__(self, other: Pool) -> Pool:
        return Pool(self.counts + other.counts)

    def __len__(self) -> int:
        return self.counts.total()

    @property
    def usual_devices(self) -> int:
        """How many kinds of device three quarters of the hosts have."""
        kinds = sorted(devices for devices, _ in self.counts)
        return next(d for d in kinds if _is_quarter(self._up_to(d), len(self)))

    @property
    def empty_share(self) -> float:
        """The part that is empty. Hosts with more devices make no plenty."""
        empty, running = self._split(self.usual_devices)
        return empty / (empty + running)

    def cases(self, maybe: Pool) -> Iterator[tuple[int, bool]]:
        """Yield what may be usual and whether empty hosts may be scarce.

        The pool has these hosts for sure, and any part of ``maybe``.
        """
        for usual in sorted({d for d, _ in (self + maybe).counts}):
            more, fewer = maybe._up_to(usual), maybe._up_to(usual - 1)
            if _is_quarter(
                self._up_to(usual) + more, len(self) + more
            ) and not _is_quarter(
                self._up_to(usual - 1), len(self) + len(maybe) - fewer
            ):
                plenty, scarcity = self.shortfalls(maybe, usual)
                if scarcity > 0:
                    yield usual, False
                if plenty > 0:
                    yield usual, True

    def shortfalls(self, maybe: Pool, usual: int) -> tuple[int, int]:
        """Count how many of ``maybe`` would prove plenty, or else scarcity.

        The first are empty hosts, and the second running ones.
        """
        empty, running = self._split(usual)
        most_empty, most_running = (self + maybe)._split(usual)
        for_each_empty = 1 / shards.SCARCE - 1
        return (
            math.ceil(most_running / for_each_empty) - empty,
            math.floor(most_empty * for_each_empty) + 1 - running,
        )

    def _split(self, devices: int) -> tuple[int, int]:
        """Count the empty and the running hosts with at most so many kinds."""
        found = collections.Counter[bool]()
        for (kinds, empty), count in self.counts.items():
            found[empty] += count * (kinds <= devices)
        return found[True], found[False]

    def _up_to(self, devices: int) -> int:
        return sum(self._split(devices))


def _is_quarter(some: int, total: int) -> bool:
    return some > (total - 1) // 4
