"""Search down the order of the hosts, only as far as a request needs."""

import collections
from collections.abc import Callable
from collections.abc import Iterator
from collections.abc import Sequence
import dataclasses

from nova.scheduler import host_manager

from clr_scheduler import placement
from clr_scheduler.nova_adapter import summaries
from clr_scheduler.placement import open_set

#: Built beyond the need, so that a few hosts that are down cost no new query.
_SPARE = 4


class Search:
    """Yields hosts in order, and tells when enough of them have passed."""

    def __init__(
        self,
        known: summaries.Summaries,
        request: placement.Request,
        settings: placement.Settings,
    ) -> None:
        self._known, self._settings = known, settings
        self._count = request.count
        self._beyond_open_set = request.count + request.alternates
        roots = known.roots()
        # Any host might be the first to pass, so the order must be exact to
        # its end. Groups are left to the ranking of the hosts that do pass.
        self._request = dataclasses.replace(
            request, count=len(roots), group=None
        )
        order = self._order(roots)
        self._nodes = [roots[row] for row in order.rows.tolist()]
        # A batch that closes hosts can widen the open set as it goes.
        widens = request.count > 1 and settings.largest_flavor is not None
        least_open = settings.max_open_hosts if widens else 0
        self._wanted = (
            max(order.open_count, least_open) + self._beyond_open_set
        )
        #: Hosts were left unseen.
        self.stopped_early = False

    def host_states(
        self, build: Callable[[list[str]], list[host_manager.HostState]]
    ) -> Iterator[host_manager.HostState]:
        """Yield in order, building each page only when it is asked for."""
        start, end = 0, self._wanted + _SPARE
        while page := self._nodes[start:end]:
            built = {host.uuid: host for host in build(page)}
            yield from (built[node] for node in page if node in built)
            start, end = end, end + end // 2

    def shortfall(self, passed: Sequence[host_manager.HostState]) -> int:
        """How many more hosts must pass before the rest can't matter."""
        wanted = self._wanted
        if len(passed) >= wanted:
            order = self._order([host.uuid for host in passed])
            wanted = max(wanted, order.open_count + self._beyond_open_set)
        if len(passed) < wanted:
            return wanted - len(passed)
        # An alternate must be in the chosen host's cell.
        choosable = passed[: wanted - self._request.alternates]
        have = collections.Counter(host.cell_uuid for host in passed)
        return sum(
            max(
                min(count, self._count)
                + self._request.alternates
                - have[cell],
                0,
            )
            for cell, count in collections.Counter(
                host.cell_uuid for host in choosable
            ).items()
        )

    def _order(self, nodes: Sequence[str]) -> open_set.Order:
        return open_set.order(
            self._known.hosts(nodes), self._request, self._settings
        )
