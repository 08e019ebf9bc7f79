"""Search down the order of the hosts, only as far as a request needs."""

import collections
from collections.abc import Callable
from collections.abc import Iterator
from collections.abc import Sequence
import dataclasses

from nova.scheduler import host_manager
import numpy as np

from clr_scheduler import placement
from clr_scheduler.nova_adapter import batch
from clr_scheduler.nova_adapter import residents
from clr_scheduler.nova_adapter import summaries
from clr_scheduler.placement import model

#: Built beyond the need, so that a few hosts that are down cost no new query.
_SPARE = 4


class Search:
    """Yields hosts in order, and tells when enough of them have passed."""

    def __init__(
        self,
        known: summaries.Summaries,
        state: batch.Batch,
        version_multiplier: float,
    ) -> None:
        self.state, request = state, state.request
        settings, roots = state.occupancy.shards.settings, known.roots()

        def weigh(rows: model.Indexes) -> model.Amounts:
            nodes = state.conditions.nodes
            versions = [
                nodes.get(roots[row], residents.UNKNOWN).hypervisor_version
                for row in rows.tolist()
            ]
            return np.asarray(version_multiplier * np.array(versions, float))

        self._hosts = known.hosts(
            roots,
            weigh=weigh if state.conditions.weighed else None,
            **state.columns(roots),
        )
        # Any host might be the first to pass, so the order must be exact to
        # its end. Groups are left to the ranking of the hosts that do pass.
        self._rows = placement.order(
            self._hosts,
            dataclasses.replace(request, count=len(roots), group=None),
            settings,
        ).rows
        self._nodes = [roots[row] for row in self._rows.tolist()]
        most_open = (
            settings.hosts_per_project
            if settings.draw is placement.Draw.SHARDED and request.demand.any()
            else settings.open_hosts
        )
        self._wanted = (
            most_open
            + state.conditions.ahead
            + request.count
            + request.alternates
        )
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
        wanted, request = self._wanted, self.state.request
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
        state, rest = self.state, self._rows[self._yielded :]
        state.leave_out(self._hosts, rest)
        state.look_further = any(
            map(state.occupancy.fits_in, self._hosts.shard[rest].tolist())
        )
