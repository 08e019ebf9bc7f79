"""Go back through a cloud's launches, and see the hosts as each found them."""

import collections
from collections.abc import Iterator
from collections.abc import Sequence

import numpy as np

from clr_scheduler import placement
from clr_scheduler.cloud import state
from clr_scheduler.operations import tenancy as cloud_tenancy
from clr_scheduler.placement import model
from clr_scheduler.placement import tenants


class Timeline:
    """The hosts at one time in the past. Rows are those of the view.

    Each tenant has the shard that it has today.
    """

    def __init__(
        self, tenancy: cloud_tenancy.Tenancy, stays: Sequence[state.Stay]
    ) -> None:
        self._tenancy, self._stays = tenancy, stays
        view = tenancy.view
        #: How many instances each project has on each node.
        self.projects = [collections.Counter[str]() for _ in view.nodes]
        #: What is in use on each node.
        self.used = view.vectors[1].copy()
        self._shards = np.full(len(view.nodes), tenants.EMPTY)
        self._stale = set(range(len(view.nodes)))
        for stay in stays:
            if stay.end is None and (row := self.row(stay)) is not None:
                self.projects[row][stay.project] += 1

    def row(self, stay: state.Stay) -> int | None:
        """Return the row of a stay's node, if that is known."""
        return self._tenancy.view.rows.get((stay.host, stay.node))

    def launches(self, since: int) -> Iterator[tuple[state.Stay, int]]:
        """Yield each launch with its row, newest first, having undone it."""
        events = []
        for number, stay in enumerate(self._stays):
            if stay.start >= since:
                events.append((stay.start, True, number))
            if stay.end is not None:
                events.append((max(stay.end, stay.start + 1), False, number))
        for time, is_start, number in sorted(events, reverse=True):
            if time < since:
                return
            stay = self._stays[number]
            if (row := self.row(stay)) is not None:
                self._count(stay, row, -1 if is_start else 1)
                if is_start and not stay.moved_in:
                    yield stay, row

    def shard(self, row: int) -> int:
        """Return whose a node is."""
        if row in self._stale:
            self._stale.remove(row)
            self._shards[row] = placement.shard_of_host(
                map(self._tenancy.shard, self.projects[row]),
                self._tenancy.settings,
            )
        return int(self._shards[row])

    def shards(self) -> model.Column:
        """Return whose each node is."""
        for row in list(self._stale):
            self.shard(row)
        return self._shards

    def _count(self, stay: state.Stay, row: int, change: int) -> None:
        projects = self.projects[row]
        before = projects[stay.project]
        projects[stay.project] += change
        if not projects[stay.project]:
            del projects[stay.project]
        if not before or not before + change:
            self._stale.add(row)
        self.used[row] += change * placement.vector(stay.resources)
