"""What every simulated policy shares: Nova's filters and its batches."""

import random

import numpy as np

from clr_scheduler import placement
from clr_scheduler.analysis import fleet
from clr_scheduler.placement import model

#: Nova's default: a build has its host, and two alternates.
MAX_ATTEMPTS = 3


class Policy:
    """Places requests on a simulated fleet. Subclasses choose the host."""

    def __init__(
        self, hosts: fleet.Fleet, settings: placement.Settings
    ) -> None:
        self.fleet = hosts
        self.settings = settings
        #: How many instances went to a host that held another shard.
        self.spills = 0
        #: The alternates of builds in flight, each with the build's shard.
        self.promised: dict[int, int] = {}

    def advance(self, now: float) -> None:
        """Take note of the time."""

    def meet(self, request: fleet.LaunchRequest) -> None:
        """Take note of a project, before its instances are placed."""

    def launch(
        self, request: fleet.LaunchRequest, rng: random.Random
    ) -> list[int]:
        """Place the instances while there is room, and return their hosts."""
        self.meet(request)
        taken: list[int] = []
        while len(taken) < request.count:
            rows = self._candidates(request, taken)
            host = (
                self.choose(rows, request, taken, rng) if len(rows) else None
            )
            if host is None:
                break
            taken.append(host)
            self.fleet.add(host, request)
        return taken

    def launch_with_alternates(
        self, request: fleet.LaunchRequest, rng: random.Random
    ) -> list[int]:
        """Place one instance. Return its host, and then its alternates."""
        rows = self._candidates(request, [])
        hosts: list[int] = []
        while len(rows) and len(hosts) < MAX_ATTEMPTS:
            if (host := self.choose(rows, request, [], rng)) is None:
                break
            hosts.append(host)
            rows = rows[rows != host]
        if hosts:
            self.fleet.add(hosts[0], request)
        return hosts

    def choose(
        self,
        rows: model.Indexes,
        request: fleet.LaunchRequest,
        taken: list[int],
        rng: random.Random,
    ) -> int | None:
        """Return one of ``rows`` for the next instance, or None to refuse.

        ``taken`` holds the hosts of the request's earlier instances.
        """
        raise NotImplementedError

    def _candidates(
        self, request: fleet.LaunchRequest, taken: list[int]
    ) -> model.Indexes:
        """Return the hosts that Placement and Nova's own filters pass."""
        fits = self.fleet.has_room(request.size)
        if request.zoned:
            fits[self.fleet.zone_hosts :] = False
        if request.source is not None:
            fits[request.source] = False
        if request.group and (members := [*request.members, *taken]):
            if request.group is placement.GroupPolicy.ANTI_AFFINITY:
                fits[members] = False
            elif request.group is placement.GroupPolicy.AFFINITY:
                fits &= np.arange(len(fits)) == members[0]
        return fits.nonzero()[0]
