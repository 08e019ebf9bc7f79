"""The hosts of a simulated cloud, and what they hold."""

import bisect
import collections
from collections.abc import Sequence
import dataclasses
import itertools
import random
from typing import NamedTuple
import uuid

import numpy as np

from clr_scheduler import placement
from clr_scheduler.placement import model


class Size(NamedTuple):
    vcpus: int
    memory_mb: int


@dataclasses.dataclass(frozen=True)
class Request:
    project: str
    size: Size
    count: int = 1
    #: A server group that holds this request's instances and no others.
    group: placement.GroupPolicy | None = None
    #: It comes before any host has reported the project's other instances.
    hasty: bool = False


class Fleet:
    """Rows are in the order of the node UUIDs."""

    def __init__(
        self,
        sizes: Sequence[Size],
        rng: random.Random,
        residents: Sequence[Sequence[Request]] = (),
    ) -> None:
        self.node = np.array(
            sorted(str(uuid.UUID(int=rng.getrandbits(128))) for _ in sizes),
            dtype=np.bytes_,
        )
        order = rng.sample(range(len(sizes)), len(sizes))
        #: A row of vCPUs and a row of MiB, with a column for each host.
        self.capacity = np.array(sizes, float)[order].T.copy()
        self.free = self.capacity.copy()
        self.instances = np.zeros(len(sizes), dtype=int)
        self.running = 0
        #: For each project, its number of instances on each host.
        self.held: dict[str, collections.Counter[int]] = {}
        self._load = [0, 0]
        self._largest_first = [
            [0, *itertools.accumulate(sorted(column, reverse=True))]
            for column in zip(*sizes, strict=True)
        ]
        for host, number in enumerate(order if residents else ()):
            for each in residents[number]:
                self.add(host, each)

    def fitting(self, size: Size) -> model.Mask:
        """The hosts that Placement would offer."""
        fits: model.Mask = self.free[0] >= size.vcpus
        fits &= self.free[1] >= size.memory_mb
        return fits

    def fewest_hosts(self) -> int:
        """No placement could hold the present load on fewer."""
        return max(map(bisect.bisect_left, self._largest_first, self._load))

    def add(self, host: int, request: Request) -> None:
        self.running += not self.instances[host]
        self._change(host, request.size, 1)
        self.held.setdefault(request.project, collections.Counter())[host] += 1

    def remove(self, host: int, request: Request) -> None:
        self._change(host, request.size, -1)
        self.running -= not self.instances[host]
        held = self.held[request.project]
        held[host] -= 1
        if not held[host]:
            del held[host]
        if not held:
            del self.held[request.project]

    def _change(self, host: int, size: Size, count: int) -> None:
        self.instances[host] += count
        for resource, amount in enumerate(size):
            self.free[resource, host] -= count * amount
            self._load[resource] += count * amount
