"""Keep claim retries and alternates inside the shard."""

from __future__ import annotations

from collections.abc import Callable
import dataclasses
import functools
from typing import TypeAlias

from nova.scheduler import host_manager
from oslo_log import log as logging

from clr_scheduler import placement
from clr_scheduler.common import exception
from clr_scheduler.nova_adapter import claim_gate
from clr_scheduler.nova_adapter import databases
from clr_scheduler.nova_adapter import occupancy as host_occupancy
from clr_scheduler.placement import tenants

LOG = logging.getLogger(__name__)

HostState: TypeAlias = host_manager.HostState

_SHARDS_OWN = placement.Step.HOME, placement.Step.BORROWED


@dataclasses.dataclass
class Fallbacks:
    """Decides on the hosts behind the first choice of one ranking."""

    #: The ranked hosts, best first.
    steps: dict[HostState, placement.Step]
    request: placement.Request
    occupancy: host_occupancy.Occupancy
    #: False once the batch is placed, and Nova wants only alternates.
    claiming: bool
    #: Is told of a host that a claim retry spills onto.
    on_spill: Callable[[HostState], None]

    def __post_init__(self) -> None:
        self._first = next(iter(self.steps))
        self._instances = [(host, host.num_instances) for host in self.steps]
        self._alternates: dict[HostState, bool] = {}

    def hosts(self) -> list[HostState]:
        """Return the hosts for Nova, each to be decided on when it is used."""
        hosts = list(self.steps)
        doubtful = [
            host
            for host in (hosts[1:] if self.claiming else hosts)
            if self.steps[host] not in _SHARDS_OWN
        ]
        if databases.configured():
            for host in doubtful:
                claim_gate.install(
                    host, functools.partial(self._is_open, host)
                )
            return hosts
        # Without a cloud no claim is lost, so the rest are only alternates.
        if self.claiming and self.request.count > 1:
            return hosts
        barred = {host for host in doubtful if not self._suits_alternate(host)}
        return [host for host in hosts if host not in barred]

    def _is_open(self, host: HostState) -> bool:
        try:
            if self.claiming and not self._has_claimed():
                return self._may_claim(host)
            if self.claiming and self.request.count > 1:
                # The batch's next pass will rank the host again.
                return True
            if host not in self._alternates:
                self._alternates[host] = self._suits_alternate(host) and (
                    self.steps[host] is placement.Step.MIXED
                    or self.occupancy.reserve_alternate(host.uuid)
                )
        except exception.Refused as error:
            LOG.warning('Passed over host=%s: %s', host.host, error)
            return False
        return self._alternates[host]

    def _has_claimed(self) -> bool:
        return any(h.num_instances > count for h, count in self._instances)

    def _suits_alternate(self, host: HostState) -> bool:
        """Return whether a tenant may reach a host by failing his build."""
        step = self.steps[host]
        if step >= placement.Step.MIXED:
            spills = self.steps[self._first] >= placement.Step.MIXED
            return spills and step is placement.Step.MIXED
        return not self.request.is_hoarding()

    def _may_claim(self, host: HostState) -> bool:
        if self.request.is_hoarding():
            return False
        occupancy, node = self.occupancy, host.uuid
        if self.steps[host] < placement.Step.MIXED:
            if occupancy.reserve(node):
                return True
            # Another shard got there first. Only the last hope is worth more.
            unmixed = [
                h for h, s in self.steps.items() if s < placement.Step.MIXED
            ]
            if host is not unmixed[-1]:
                return False
            if occupancy.shard(node) == tenants.EMPTY and occupancy.reserve(
                node
            ):
                return True
            if not occupancy.may_share(occupancy.shard(node)):
                return False
        self.on_spill(host)
        return True
