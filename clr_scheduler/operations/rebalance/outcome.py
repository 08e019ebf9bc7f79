"""Measure a cloud's exposure before a plan's moves, and after each."""

import collections
from collections.abc import Collection
from collections.abc import Sequence
import dataclasses
import itertools
import math

import numpy as np

from clr_scheduler.cloud import api as cloud_api
from clr_scheduler.cloud import state
from clr_scheduler.operations import moves
from clr_scheduler.operations import tenancy as cloud_tenancy
from clr_scheduler.placement import tenants

#: A project with so many instances is large.
LARGE = 10


@dataclasses.dataclass(frozen=True)
class Exposure:
    """How mixed a cloud is. Strangers are of different shards."""

    #: As ``clr audit`` counts them.
    mixed_hosts: int
    #: Instances that share a host with a stranger.
    exposed_instances: int
    #: Pairs of strangers that share a host: of instances, and of projects.
    instance_pairs: int
    project_pairs: int
    #: The chance that two large projects share a host, strangers or not.
    #: None with fewer than two.
    large_projects_share: float | None
    empty_hosts: int


def measure(
    tenancy: cloud_tenancy.Tenancy, projects: Collection[str] = ()
) -> Exposure:
    """Measure a cloud. With ``projects``, count only what concerns those."""
    return _Tally(tenancy, projects).exposure()


def curve(
    tenancy: cloud_tenancy.Tenancy,
    steps: Sequence[moves.Step],
    projects: Collection[str] = (),
    progress: cloud_api.Progress = lambda *_: None,
) -> list[Exposure]:
    """Measure a cloud before some moves, and after each."""
    view, tally = tenancy.view, _Tally(tenancy.copy(), projects)
    rows = {node.host: row for row, node in enumerate(view.nodes)}
    found = [tally.exposure()]
    for step in steps:
        progress('Measuring exposure', len(found) / len(steps))
        server = step.server
        source = view.rows[server.host, server.node]
        tally.move(server.project, source, rows[str(step.to)])
        found.append(tally.exposure())
    return found


def after(
    tenancy: cloud_tenancy.Tenancy, steps: Sequence[moves.Step]
) -> cloud_tenancy.Tenancy:
    """Return a cloud as some moves would leave it."""
    view = tenancy.view
    nodes = {node.host: node for node in view.nodes}
    to = {step.server.id: nodes[str(step.to)] for step in steps}
    return tenancy.of(state.moved(view.cloud, to))


def emptied(
    first: cloud_tenancy.Tenancy, last: cloud_tenancy.Tenancy
) -> list[str]:
    """Return the hosts that held something, and now hold nothing."""

    def running(tenancy: cloud_tenancy.Tenancy) -> set[str]:
        pairs = zip(tenancy.view.nodes, tenancy.projects, strict=True)
        return {node.host for node, projects in pairs if projects}

    return sorted(running(first) - running(last))


class _Tally:
    def __init__(
        self, tenancy: cloud_tenancy.Tenancy, projects: Collection[str]
    ) -> None:
        self._tenancy, view = tenancy, tenancy.view
        sizes = collections.Counter(s.project for s in view.cloud.servers)
        everyone = set().union(*tenancy.projects)
        self._chosen = set(projects or everyone)
        self._shard = {each: tenancy.shard(each) for each in everyone}
        self._large = {each for each, n in sizes.items() if n >= LARGE}
        self._large_pairs = math.comb(len(self._large), 2) - math.comb(
            len(self._large - self._chosen), 2
        )
        #: On how many nodes each pair of projects meets.
        self._meetings: dict[tuple[str, str], int] = {}
        self._project_pairs = self._large_meeting = 0
        self._totals = np.zeros(4, dtype=int)
        for row, present in enumerate(tenancy.projects):
            self._totals += self._of_node(row)
            for one, other in itertools.combinations(present, 2):
                self._meet(one, other, 1)

    def exposure(self) -> Exposure:
        mixed, exposed, pairs, empty = self._totals.tolist()
        share = self._large_pairs and self._large_meeting / self._large_pairs
        return Exposure(
            mixed,
            exposed,
            pairs,
            self._project_pairs,
            share if self._large_pairs else None,
            empty,
        )

    def move(self, project: str, source: int, row: int) -> None:
        present = self._tenancy.projects
        for end in source, row:
            self._totals -= self._of_node(end)
        if project not in present[row]:
            for other in present[row]:
                self._meet(project, other, 1)
        self._tenancy.move(project, source, row)
        if project not in present[source]:
            for other in present[source]:
                self._meet(project, other, -1)
        for end in source, row:
            self._totals += self._of_node(end)

    def _meet(self, one: str, other: str, change: int) -> None:
        if one not in self._chosen and other not in self._chosen:
            return
        pair = (one, other) if one < other else (other, one)
        before = self._meetings.get(pair, 0)
        self._meetings[pair] = before + change
        if not (before and before + change):
            if self._shard[one] != self._shard[other]:
                self._project_pairs += change
            if one in self._large and other in self._large:
                self._large_meeting += change

    def _of_node(self, row: int) -> tuple[int, int, int, int]:
        present = self._tenancy.projects[row]
        everyone: dict[int, int] = collections.defaultdict(int)
        others: dict[int, int] = collections.defaultdict(int)
        for project, count in present.items():
            everyone[self._shard[project]] += count
            if project not in self._chosen:
                others[self._shard[project]] += count
        chosen = sum(everyone.values()) - sum(others.values())
        return (
            bool(chosen and self._tenancy.host_shards[row] <= tenants.MIXED),
            chosen if len(everyone) > 1 else 0,
            _pairs(everyone.values()) - _pairs(others.values()),
            not present,
        )


def _pairs(counts: Collection[int]) -> int:
    """Count the pairs that are of two groups, given each group's size."""
    return (sum(counts) ** 2 - sum(n * n for n in counts)) // 2
