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
from clr_scheduler.nova_adapter import batch
from clr_scheduler.nova_adapter import claim_gate
from clr_scheduler.nova_adapter import databases
from clr_scheduler.placement import Step

LOG = logging.getLogger(__name__)

HostState: TypeAlias = host_manager.HostState

_SHARDS_OWN = Step.HOME, Step.BORROWED


@dataclasses.dataclass
class Fallbacks:
    """Decides on the hosts behind the first choice of one ranking."""

    #: The ranked hosts, best first.
    steps: dict[HostState, Step]
    state: batch.Batch
    is_hoarding: Callable[[], bool]
    #: False once the batch is placed, and Nova wants only alternates.
    claiming: bool
    #: Is told of a host that a claim retry spills onto.
    on_spill: Callable[[HostState], None]

    def __post_init__(self) -> None:
        self._claims = claim_gate.Claims(list(self.steps))
        self._alternates: dict[HostState, bool] = {}

    def hosts(self, skips_placement: bool) -> list[HostState]:
        """Return the hosts for Nova, each to be decided on when it is used.

        ``skips_placement`` is for a launch with a forged rebuild hint, for
        which Nova makes no claim and tests no gate.
        """
        hosts = list(self.steps)
        first, rest = (hosts[:1], hosts[1:]) if self.claiming else ([], hosts)
        if databases.configured() and not skips_placement:
            # A first choice that loses its claim can still be an alternate.
            for host in hosts:
                claim_gate.install(
                    host, functools.partial(self._is_open, host)
                )
            return hosts
        if self._more_passes_follow():
            return hosts
        # With no claim to lose, the rest would only be alternates.
        if skips_placement:
            return first
        return first + list(filter(self._suits_alternate, rest))

    def _more_passes_follow(self) -> bool:
        return self.claiming and self.state.request.count > 1

    def _is_open(self, host: HostState) -> bool:
        try:
            if self.claiming and not self._claims.succeeded:
                if may := self._may_claim(host):
                    self._attempt(host)
                return may
            if self._more_passes_follow():
                return True
            if host not in self._alternates:
                empty = self.steps[host] in (Step.EMPTY_HOME, Step.EMPTY)
                self._alternates[host] = self._suits_alternate(
                    host
                ) and self.state.reservations.alternate(host.uuid, empty)
        except exception.Refused as error:
            LOG.warning('Passed over host=%s: %s', host.host, error)
            return False
        return self._alternates[host]

    def _attempt(self, host: HostState) -> None:
        self._claims.attempt()
        if host is not next(iter(self.steps)):
            self.state.conditions.draw(host.uuid, regardless=True)
            self.state.conditions.settle(host.uuid, self.state.instance or '')

    def _suits_alternate(self, host: HostState) -> bool:
        state = self.state
        return placement.suits_alternate(
            self.steps[host],
            state.occupancy.shards.settings,
            state.only_spills,
            self.is_hoarding,
        )

    def _may_claim(self, host: HostState) -> bool:
        state, node, step = self.state, host.uuid, self.steps[host]
        if step in _SHARDS_OWN or host is next(iter(self.steps)):
            return True
        if self.is_hoarding():
            return False
        if step < Step.MIXED:
            if state.reservations.draw(node):
                return True
            # Another shard was first. Go on, unless only spills are left.
            if (
                host
                is not [h for h, s in self.steps.items() if s < Step.MIXED][-1]
            ):
                return False
            if state.occupancy.is_empty(node) and state.reservations.draw(
                node
            ):
                return True
            if not state.occupancy.may_share(state.occupancy.shard(node)):
                return False
        if state.look_further:
            return False
        self.on_spill(host)
        return True
