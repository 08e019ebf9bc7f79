"""Models of stock Nova, and of other policies to compare the plugin with."""

import collections
import functools
import random

import numpy as np

from clr_scheduler import placement
from clr_scheduler.analysis import fleet
from clr_scheduler.analysis import scheduler
from clr_scheduler.placement import model

#: Nova's default ``build_failure_weight_multiplier``.
BUILD_FAILURE_WEIGHT = 1e6
#: Han et al.'s N*: the most instances of one project that a host takes.
PSSF_PER_HOST = 4

# What a host is to a project, under PSSF.
_NEW, _SELECTED, _AT_LIMIT = range(3)


class Weighers(scheduler.Policy):
    """Models Nova's default weighers, and ``host_subset_size``."""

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
        if (failed := self.fleet.failed_builds()) is not None:
            failed = failed[rows] - failed[rows].min()
            weights -= BUILD_FAILURE_WEIGHT * failed / max(failed.max(), 1)
        if self._subset_size == 1:
            return int(rows[weights.argmax()])
        best = np.argsort(-weights, kind='stable')[: self._subset_size]
        return int(rows[best[rng.randrange(len(best))]])


class Random(scheduler.Policy):
    """Chooses any host that has room, with equal chances."""

    def choose(
        self,
        rows: model.Indexes,
        request: fleet.LaunchRequest,
        taken: list[int],
        rng: random.Random,
    ) -> int:
        return int(rows[rng.randrange(len(rows))])


class PreviouslySelectedFirst(scheduler.Policy):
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
        held = self.fleet.held.get(request.project, {})
        state = np.full(len(self.fleet.node), _NEW, dtype=np.int8)
        state[selected] = [
            _AT_LIMIT if held.get(host, 0) >= PSSF_PER_HOST else _SELECTED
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
