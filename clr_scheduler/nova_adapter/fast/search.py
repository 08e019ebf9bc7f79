"""Search down the order of the hosts, only as far as a request needs."""

import collections
from collections.abc import Callable
from collections.abc import Iterator
from collections.abc import Sequence
import dataclasses

from nova.scheduler import host_manager

from clr_scheduler import placement
from clr_scheduler.nova_adapter import batch
from clr_scheduler.nova_adapter import summaries

#: Built beyond the need, so that a few hosts that are down cost no new query.
_SPARE = 4


class Search:
    """Yields hosts in order, and tells when enough of them have passed."""

    def __init__(self, known: summaries.Summaries, state: batch.Batch) -> None:
        self._state, request = state, state.request
        settings, roots = state.occupancy.shards.settings, known.roots()
        hosts = known.hosts(roots, **state.columns(roots))
        # Any host might be the first to pass, so the order must be exact to
        # its end. Groups are left to the ranking of the hosts that do pass.
        rows = placement.order(
            hosts,
            dataclasses.replace(request, count=len(roots), group=None),
            settings,
        ).rows
        self._nodes = [roots[row] for row in rows.tolist()]
        self._shard = hosts.shard[rows]
        most_open = (
            settings.hosts_per_project
            if settings.draw is placement.Draw.SHARDED and request.demand.any()
            else settings.open_hosts
        )
        self._wanted = most_open + request.count + request.alternates
        self._yielded = 0
        #: Hosts were left unseen.
        self.stopped_early = False

    def host_states(
        self, build: Callable[[list[str]], list[host_manager.HostState]]
    ) -> Iterator[host_manager.HostState]:
        """Yield in order, building each page only when it is asked for."""
        start, end = 0, self._wanted + _SPARE
        while page := self._nodes[start:end]:
            built = {host.uuid: host for host in build(page)}
            for node in page:
                self._yielded += 1
                if node in built:
                    yield built[node]
            start, end = end, end + end // 2

    def shortfall(self, passed: Sequence[host_manager.HostState]) -> int:
        """Return how many more hosts must pass before the search can stop."""
        wanted, request = self._wanted, self._state.request
        if len(passed) < wanted:
            return wanted - len(passed)
        # An alternate must be in the chosen host's cell.
        choosable = passed[: wanted - request.alternates]
        have = collections.Counter(host.cell_uuid for host in passed)
        return sum(
            max(
                min(count, request.count) + request.alternates - have[cell],
                0,
            )
            for cell, count in collections.Counter(
                host.cell_uuid for host in choosable
            ).items()
        )

    def stop(self) -> None:
        """Leave the rest of the hosts unseen."""
        self.stopped_early = True
        state, rest = self._state, self._shard[self._yielded :]
        state.leave_out(rest)
        state.look_further = any(map(state.occupancy.fits_in, rest.tolist()))
