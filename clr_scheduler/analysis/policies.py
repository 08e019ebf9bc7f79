"""What a simulation compares: the plugin's own code, and models of peers."""

import collections
from collections.abc import Callable
import dataclasses
import functools
import random

import numpy as np

from clr_scheduler import placement
from clr_scheduler.analysis import fleet as fleets
from clr_scheduler.placement import model

#: Han et al.'s N*: the most instances of one project that a host takes.
PSSF_PER_HOST = 4


class Policy:
    def __init__(
        self, fleet: fleets.Fleet, settings: placement.Settings
    ) -> None:
        self.fleet, self.settings = fleet, settings

    def launch(self, request: fleets.Request, rng: random.Random) -> list[int]:
        """Place the instances while there is room, and give their hosts."""
        taken: list[int] = []
        while len(taken) < request.count:
            fits = self.fleet.fitting(request.size)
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
        request: fleets.Request,
        taken: list[int],
        rng: random.Random,
    ) -> int:
        """One of ``rows``. The request's earlier instances are ``taken``."""
        raise NotImplementedError


class Plugin(Policy):
    def __init__(
        self,
        fleet: fleets.Fleet,
        settings: placement.Settings,
        draw: placement.Draw,
    ) -> None:
        super().__init__(fleet, dataclasses.replace(settings, draw=draw))

    def choose(
        self,
        rows: model.Indexes,
        request: fleets.Request,
        taken: list[int],
        rng: random.Random,
    ) -> int:
        fleet = self.fleet
        if (
            request.group not in placement.TOGETHER
            and self.settings.largest_flavor is None
        ):
            rows = self._within_reach(rows)
        own = np.zeros(len(fleet.node), dtype=bool)
        own[
            taken if request.hasty else [*fleet.held.get(request.project, ())]
        ] = True

        def vectors(
            some: model.Indexes,
        ) -> tuple[model.Amounts, model.Amounts]:
            table = np.zeros((2, len(placement.RESOURCES), len(some)))
            table[0, :2] = fleet.capacity.take(rows[some], axis=1)
            table[1, :2] = table[0, :2] - fleet.free.take(rows[some], axis=1)
            return table[0].T, table[1].T

        ranking = placement.rank(
            placement.Hosts(
                node=fleet.node[rows],
                vectors=vectors,
                running=fleet.instances[rows] > 0,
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
                has_instances=lambda: request.project in fleet.held,
            ),
            self.settings,
            rng.randbytes,
        )
        return int(rows[ranking.rows[0]])

    def _within_reach(self, rows: model.Indexes) -> model.Indexes:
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
    """Nova's RAM, CPU and I/O weighers, and ``host_subset_size``."""

    def __init__(
        self,
        fleet: fleets.Fleet,
        settings: placement.Settings,
        packs: bool,
        subset: bool = False,
    ) -> None:
        super().__init__(fleet, settings)
        self._packs = packs
        self._subset_size = settings.open_hosts if subset else 1

    def choose(
        self,
        rows: model.Indexes,
        request: fleets.Request,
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
    def choose(
        self,
        rows: model.Indexes,
        request: fleets.Request,
        taken: list[int],
        rng: random.Random,
    ) -> int:
        return int(rows[rng.randrange(len(rows))])


class PreviouslySelectedFirst(Policy):
    """Han et al.'s PSSF, with groups of λ hosts."""

    @functools.cached_property
    def _selected(self) -> dict[str, list[int]]:
        return collections.defaultdict(list)

    def choose(
        self,
        rows: model.Indexes,
        request: fleets.Request,
        taken: list[int],
        rng: random.Random,
    ) -> int:
        selected = self._selected[request.project]
        held = self.fleet.held.get(request.project, collections.Counter())
        state = np.zeros(len(self.fleet.node), dtype=np.int8)
        state[selected] = [1 + (held[h] >= PSSF_PER_HOST) for h in selected]
        if len(again := rows[state[rows] == 1]):
            return int(again[rng.randrange(len(again))])
        if not len(new := rows[state[rows] == 0]):
            # Refusing would make the other policies look costlier.
            return int(rows[rng.randrange(len(rows))])
        group = new // self.settings.open_hosts
        first = new[group == group[0]]
        free = self.fleet.free[0, first]
        freest = first[free == free.max()]
        selected.append(int(freest[rng.randrange(len(freest))]))
        return selected[-1]


@functools.cache
def demand(size: fleets.Size) -> model.Amounts:
    return placement.vector({'VCPU': size.vcpus, 'MEMORY_MB': size.memory_mb})


POLICIES: dict[str, Callable[[fleets.Fleet, placement.Settings], Policy]] = {
    'spread': functools.partial(Weighers, packs=False),
    'pack': functools.partial(Weighers, packs=True),
    'pack-subset': functools.partial(Weighers, packs=True, subset=True),
    'random': Random,
    'pssf': PreviouslySelectedFirst,
    'uniform': functools.partial(Plugin, draw=placement.Draw.UNIFORM),
    'sharded': functools.partial(Plugin, draw=placement.Draw.SHARDED),
}
#: These take λ: as the subset's size, the group's size, or itself.
USE_OPEN_HOSTS = 'pack-subset', 'pssf', 'uniform', 'sharded'
