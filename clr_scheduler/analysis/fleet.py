"""The hosts of a simulated cloud, and what they hold."""

import bisect
from collections.abc import Sequence
import dataclasses
import itertools
import math
import random
import statistics
from typing import NamedTuple
import uuid

import numpy as np

from clr_scheduler import placement
from clr_scheduler.analysis import builds
from clr_scheduler.placement import model

#: The largest fleet that can be simulated.
MOST_HOSTS = 100_000
#: The part of a fleet that counts as its busiest hosts.
BUSIEST = 0.05


class Size(NamedTuple):
    """The vCPUs and memory of a host or a flavor."""

    vcpus: int
    memory_mb: int


@dataclasses.dataclass(frozen=True)
class LaunchRequest:
    """One project's request for a number of instances of one size."""

    project: str
    size: Size
    count: int = 1
    group: placement.GroupPolicy | None = None
    #: Arrives before any host has reported the project's other instances.
    hasty: bool = False
    #: The hosts of the group's earlier members.
    members: tuple[int, ...] = ()
    #: How long the project has had instances, if this is the first that the
    #: simulation sees of it.
    age_s: float = math.inf
    dedicated: bool = False
    #: Asks for the fleet's zone, rather than for any host.
    zoned: bool = False
    #: The host that a resize leaves.
    source: int | None = None
    #: The name that decides its shard, if that is not the project's.
    tenant: str = ''
    #: Tells the project's server groups apart.
    group_id: str = ''


class Fleet:
    """Tracks the free capacity and the instances of each simulated host.

    A host is an index. Indexes are in the order of the node UUIDs.
    """

    def __init__(
        self,
        sizes: Sequence[Size],
        rng: random.Random,
        residents: Sequence[Sequence[LaunchRequest]] = (),
        zone_hosts: int = 0,
        cores: Sequence[float] = (),
        faulty_hosts: int = 0,
    ) -> None:
        self.node = np.array(
            sorted(str(uuid.UUID(int=rng.getrandbits(128))) for _ in sizes),
            dtype=np.bytes_,
        )
        order = rng.sample(range(len(sizes)), len(sizes))
        #: A row of vCPUs and a row of MiB, with a column for each host.
        self.capacity = np.array(sizes, float)[order].T.copy()
        self.free = self.capacity.copy()
        #: Each host's vCPUs before the allocation ratio.
        self.cores = np.array(cores or [s.vcpus for s in sizes], float)[order]
        self.builds = builds.Builds(rng.sample(order, faulty_hosts))
        self.instances = np.zeros(len(sizes), dtype=int)
        #: The number of hosts that hold an instance.
        self.running = 0
        #: For each project, its number of instances on each host.
        self.held: dict[str, dict[int, int]] = {}
        #: For each host, its number of instances of each project.
        self.projects: list[dict[str, int]] = [{} for _ in sizes]
        #: Hosts that a project came to or left. Their reader clears them.
        self.changed: set[int] = set()
        #: What unconfirmed resizes hold beyond their instances' new sizes.
        self.surplus = np.zeros_like(self.capacity)
        #: The sizes of each affinity group's members, oldest first, by its
        #: host, project and ID.
        self.affinity_groups: dict[tuple[int, str, str], list[Size]] = {}
        #: What it takes for each of a host's groups to add a member.
        self.growth = np.zeros_like(self.capacity)
        #: The zone is the hosts below this index.
        self.zone_hosts = zone_hosts or len(sizes)
        self.usual_size = statistics.mode(sizes)
        self.total = Size(*map(sum, zip(*sizes, strict=True)))
        self._load = [0, 0]
        self._largest_first = [
            [0, *itertools.accumulate(sorted(column, reverse=True))]
            for column in zip(*sizes, strict=True)
        ]
        for host, number in enumerate(order if residents else ()):
            for each in residents[number]:
                self.add(host, each)

    def has_room(self, size: Size) -> model.Mask:
        """Return a mask of the hosts that Placement would offer."""
        fits: model.Mask = self.free[0] >= size.vcpus
        fits &= self.free[1] >= size.memory_mb
        return fits

    def failed_builds(self) -> model.Column | None:
        """Return the count that each host reports. None if all are 0."""
        if not any(self.builds.reported.values()):
            return None
        counts = np.zeros(len(self.node), dtype=int)
        counts[list(self.builds.reported)] = list(
            self.builds.reported.values()
        )
        return counts

    def fewest_hosts(self) -> int:
        """Return a lower bound on the hosts that the present load needs."""
        return max(map(bisect.bisect_left, self._largest_first, self._load))

    def busiest_vcpus_per_core(self) -> float:
        """Return the mean of the vCPUs in use a core, on the busiest hosts."""
        used = (self.capacity[0] - self.free[0]) / np.maximum(self.cores, 1)
        return float(np.sort(used)[-math.ceil(BUSIEST * len(used)) :].mean())

    def fits(self, host: int, size: Size) -> bool:
        """Return whether a host has room for one instance."""
        return bool((self.free[:, host] >= size).all())

    def add(self, host: int, request: LaunchRequest) -> None:
        """Put one of the request's instances on a host."""
        project, projects = request.project, self.projects[host]
        if not projects:
            self.running += 1
        if project not in projects:
            self.changed.add(host)
        projects[project] = projects.get(project, 0) + 1
        self.held.setdefault(project, {})[host] = projects[project]
        self._change(host, request, 1)

    def build(
        self,
        hosts: Sequence[int],
        request: LaunchRequest,
        aborts: bool = False,
    ) -> list[bool]:
        """Build a placed batch. Return which started, and remove the rest."""
        built = self.builds.run(hosts, aborts)
        for host, succeeded in zip(hosts, built, strict=True):
            if not succeeded:
                self.remove(host, request)
        return built

    def remove(self, host: int, request: LaunchRequest) -> None:
        """Take one of the request's instances off a host."""
        project, projects = request.project, self.projects[host]
        held = self.held[project]
        held[host] = projects[project] = projects[project] - 1
        if not held[host]:
            del held[host], projects[project]
            self.changed.add(host)
        if not held:
            del self.held[project]
        if not projects:
            self.running -= 1
        self._change(host, request, -1)

    def _change(self, host: int, request: LaunchRequest, count: int) -> None:
        self.instances[host] += count
        for resource, amount in enumerate(request.size):
            self.free[resource, host] -= count * amount
            self._load[resource] += count * amount
        if request.group is placement.GroupPolicy.AFFINITY:
            self._change_group(host, request, count)

    def _change_group(
        self, host: int, request: LaunchRequest, count: int
    ) -> None:
        key = host, request.project, request.group_id
        sizes = self.affinity_groups.setdefault(key, [])
        if sizes:
            self.growth[:, host] -= sizes[-1]
        if count > 0:
            sizes.append(request.size)
        else:
            sizes.remove(request.size)
        if sizes:
            self.growth[:, host] += sizes[-1]
        else:
            del self.affinity_groups[key]
