"""Build the HostStates of one try at a request, some nodes at a time."""

from __future__ import annotations

from collections.abc import Callable
from collections.abc import Collection
import copy

from nova import context as nova_context
from nova import objects
from nova.scheduler import host_manager

from clr_scheduler.nova_adapter import convert
from clr_scheduler.nova_adapter import databases
from clr_scheduler.nova_adapter.fast import candidates as host_candidates

HostStates = list[host_manager.HostState]


class CellFailed(Exception):
    """A cell stopped answering, and those of its hosts that passed remain."""


class Builder:
    """Builds each HostState once.

    :param passing: Gives those of some new hosts that pass the filters.
    """

    def __init__(
        self,
        context: nova_context.RequestContext,
        manager: host_manager.HostManager,
        candidates: host_candidates.Candidates,
        passing: Callable[[HostStates, objects.RequestSpec], HostStates],
    ) -> None:
        self._context, self._manager = context, manager
        self._candidates, self._passing = candidates, passing
        self._built: dict[str, host_manager.HostState | None] = {}

    def build(
        self, nodes: Collection[str], spec: objects.RequestSpec
    ) -> HostStates:
        """Return the HostStates of those nodes that have one.

        Raises CellFailed if a cell fails after it has given some.
        """
        if new := [node for node in nodes if node not in self._built]:
            failed, later = databases.failed_cells(self._context), self._built
            hosts = list(
                self._manager.get_host_states_by_uuids(
                    self._context, new, spec
                )
            )
            if later and databases.failed_cells(self._context) > failed:
                raise CellFailed
            demand = convert.to_request(spec, alternates=0).demand
            self._candidates.summaries.add_reports(hosts, demand)
            self._built |= dict.fromkeys(new)
            for host in hosts:
                # Nova adds a group's members to this dict, which it shares
                # between requests. Another try must not find them there.
                host.instances = dict(host.instances)
                self._built[host.uuid] = host
        return [host for node in nodes if (host := self._built[node])]

    def passing(
        self, nodes: Collection[str], spec: objects.RequestSpec
    ) -> HostStates:
        """Return the HostStates of those of some nodes that pass."""
        hosts = self.build(nodes, spec)
        for host in hosts:
            host.allocation_candidates = copy.deepcopy(
                self._candidates.requests.get(host.uuid, [])
            )
        return self._passing(hosts, spec) if hosts else []
