"""The policies that a simulation compares: the plugin, and models of peers."""

import collections
from collections.abc import Callable
import dataclasses
import functools
import random

import numpy as np

from clr_scheduler import placement
from clr_scheduler.analysis import fleet
from clr_scheduler.placement import model

#: Han et al.'s N*: the most instances of one project that a host takes.
PSSF_PER_HOST = 4

# What a host is to a project, under PSSF.
_NEW, _SELECTED, _AT_LIMIT = range(3)


class Policy:
    """Places requests on a simulated fleet. Subclasses choose the host."""

    def __init__(
        self, hosts: fleet.Fleet, settings: placement.Settings
    ) -> None:
        self.fleet = hosts
        self.settings = settings

    def launch(
        self, request: fleet.LaunchRequest, rng: random.Random
    ) -> list[int]:
        """Place the instances while there is room, and return their hosts."""
        taken: list[int] = []
        while len(taken) < request.count:
            fits = self.fleet.has_room(request.size)
            if request.group is placement.GroupPolicy.ANTI_AFFINITY:
                fits[taken] = False
            elif request.group is placement.GroupPolicy.AFFINITY and taken:
                fits &= np.arange(len(fits)) == taken[0]
            if not len(rows := fits.nonzero()[0]):
                break
            taken.append(int(self.choose(rows, request, taken, rng)))
            self.fleet.add(taken[-1], request)
        return taken

    def choose(
        self,
        rows: model.Indexes,
        request: fleet.LaunchRequest,
        taken: list[int],
        rng: random.Random,
    ) -> int:
        """Return the host for the next instance, which is one of ``rows``.

        ``taken`` holds the hosts of the request's earlier instances.
        """
        raise NotImplementedError


class Plugin(Policy):
    """Chooses with the plugin's own ranking code."""

    def __init__(
        self,
        hosts: fleet.Fleet,
        settings: placement.Settings,
        draw: placement.Draw,
    ) -> None:
        super().__init__(hosts, dataclasses.replace(settings, draw=draw))

    def choose(
        self,
        rows: model.Indexes,
        request: fleet.LaunchRequest,
        taken: list[int],
        rng: random.Random,
    ) -> int:
        if (
            request.group not in placement.TOGETHER
            and self.settings.largest_flavor is None
        ):
            rows = self._drawable(rows)
        own = np.zeros(len(self.fleet.node), dtype=bool)
        if request.hasty:
            own[taken] = True
        else:
            own[list(self.fleet.held.get(request.project, ()))] = True

        def vectors(
            some: model.Indexes,
        ) -> tuple[model.Amounts, model.Amounts]:
            table = np.zeros((2, len(placement.RESOURCES), len(some)))
            table[0, :2] = self.fleet.capacity.take(rows[some], axis=1)
            table[1, :2] = table[0, :2] - self.fleet.free.take(
                rows[some], axis=1
            )
            return table[0].T, table[1].T

        ranking = placement.rank(
            placement.Hosts(
                node=self.fleet.node[rows],
                vectors=vectors,
                running=self.fleet.instances[rows] > 0,
                offered=np.ones(len(rows), dtype=bool),
                own=own[rows],
            ),
            placement.Request(
                project=request.project,
                demand=demand(request.size),
                count=request.count,
                group=request.group,
                group_id=rng.randbytes(8).hex() if request.group else '',
                follows=bool(taken),
                has_instances=lambda: request.project in self.fleet.held,
            ),
            self.settings,
            rng.randbytes,
        )
        return int(rows[ranking.rows[0]])

    def _drawable(self, rows: model.Indexes) -> model.Indexes:
        """Leave out hosts that can't be drawn, so that size costs no time."""
        running = self.fleet.instances[rows] > 0
        most = self.settings.max_open_hosts + 1
        return np.concatenate(
            [
                rows[running][:most],
                rows[~running][: self.settings.open_hosts + 1],
            ]
        )


class Weighers(Policy):
    """Models Nova's RAM, CPU and I/O weighers, and ``host_subset_size``."""

    def __init__(
        self,
        hosts: fleet.Fleet,
        settings: placement.Settings,
        packs: bool,
        subset: bool = False,
    ) -> None:
        super().__init__(hosts, settings)
        self._packs = packs
        self._subset_size = settings.open_hosts if subset else 1

    def choose(
        self,
        rows: model.Indexes,
        request: fleet.LaunchRequest,
        taken: list[int],
        rng: random.Random,
    ) -> int:
        vcpus, memory_mb = self.fleet.free.take(rows, axis=1)
        weights = vcpus / vcpus.max() + memory_mb / memory_mb.max()
        if self._packs:
            weights = -weights
        elif taken:
            # Instances of this batch count as builds in progress.
            builds = np.bincount(taken, minlength=len(self.fleet.node))[rows]
            weights -= builds / max(builds.max(), 1)
        if self._subset_size == 1:
            return int(rows[weights.argmax()])
        best = np.argsort(-weights, kind='stable')[: self._subset_size]
        return int(rows[best[rng.randrange(len(best))]])


class Random(Policy):
    """Chooses any host that has room, with equal chances."""

    def choose(
        self,
        rows: model.Indexes,
        request: fleet.LaunchRequest,
        taken: list[int],
        rng: random.Random,
    ) -> int:
        return int(rows[rng.randrange(len(rows))])


class PreviouslySelectedFirst(Policy):
    """Models Han et al.'s PSSF, with groups of λ hosts."""

    @functools.cached_property
    def _selected(self) -> dict[str, list[int]]:
        return collections.defaultdict(list)

    def choose(
        self,
        rows: model.Indexes,
        request: fleet.LaunchRequest,
        taken: list[int],
        rng: random.Random,
    ) -> int:
        selected = self._selected[request.project]
        held = self.fleet.held.get(request.project, collections.Counter())
        state = np.full(len(self.fleet.node), _NEW, dtype=np.int8)
        state[selected] = [
            _AT_LIMIT if held[host] >= PSSF_PER_HOST else _SELECTED
            for host in selected
        ]
        if len(again := rows[state[rows] == _SELECTED]):
            return int(again[rng.randrange(len(again))])
        if not len(new := rows[state[rows] == _NEW]):
            # Refusing would make the other policies look costlier.
            return int(rows[rng.randrange(len(rows))])
        group = new // self.settings.open_hosts
        first = new[group == group[0]]
        free = self.fleet.free[0, first]
        freest = first[free == free.max()]
        selected.append(int(freest[rng.randrange(len(freest))]))
        return selected[-1]


@functools.cache
def demand(size: fleet.Size) -> model.Amounts:
    """Return a flavor's size as the plugin's vector of resources."""
    return placement.vector({'VCPU': size.vcpus, 'MEMORY_MB': size.memory_mb})


POLICIES: dict[str, Callable[[fleet.Fleet, placement.Settings], Policy]] = {
    'spread': functools.partial(Weighers, packs=False),
    'pack': functools.partial(Weighers, packs=True),
    'pack-subset': functools.partial(Weighers, packs=True, subset=True),
    'random': Random,
    'pssf': PreviouslySelectedFirst,
    'uniform': functools.partial(Plugin, draw=placement.Draw.UNIFORM),
    'sharded': functools.partial(Plugin, draw=placement.Draw.SHARDED),
}
#: These take λ: as the subset's size, the group's size, or itself.
USING_OPEN_HOSTS = 'pack-subset', 'pssf', 'uniform', 'sharded'
