"""What placement remembers between the passes over one batch."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import Any
from typing import Protocol

from nova import objects
from nova.scheduler import host_manager
import numpy as np

from clr_scheduler import placement
from clr_scheduler.nova_adapter import conditions
from clr_scheduler.nova_adapter import occupancy as host_occupancy
from clr_scheduler.nova_adapter import per_request
from clr_scheduler.nova_adapter import pool
from clr_scheduler.nova_adapter import reservations as host_reservations
from clr_scheduler.nova_adapter import summaries
from clr_scheduler.nova_adapter import usage
from clr_scheduler.placement import model


class Search(Protocol):
    """Finds the hosts that a ranking would be wrong without."""

    @property
    def may_retry(self) -> bool:
        """Whether a request that fails is tried again with all hosts."""

    @property
    def look_further(self) -> bool:
        """Whether a host that was not seen might be no spill."""

    def give_up(self) -> None:
        """Note that the request is refused, whatever other hosts there are."""

    def more(
        self,
        hosts: Sequence[host_manager.HostState],
        columns: placement.Hosts,
        request: placement.Request,
        spec: objects.RequestSpec,
        claiming: bool,
    ) -> list[host_manager.HostState] | None:
        """Look at more hosts, and return those that pass the filters.

        None means that no other host can change the decision.
        """


class Batch:
    """The progress of one request, for which Nova filters once an instance."""

    def __init__(
        self,
        request: placement.Request,
        occupancy: host_occupancy.Occupancy,
        reservations: host_reservations.Reservations,
        sources: conditions.Sources,
    ) -> None:
        self.request, self.occupancy = request, occupancy
        self.reservations = reservations
        self.conditions = conditions.Conditions(
            sources, request, occupancy, reservations
        )
        #: Every first choice so far was a spill.
        self.only_spills = True
        #: Set if clr-nova-scheduler shows the filter only some of the hosts.
        self.search: Search | None = None
        #: The instance that the last pass was for. None before the first.
        self.instance: str | None = None
        #: The UUIDs of the nodes that turned down a claim by this batch.
        self.refused: set[str] = set()
        #: How many claims each node accepted.
        self.taken: collections.Counter[str] = collections.Counter()
        #: The filter is dropping the hosts that the batch can't need.
        self.narrowed = False
        #: The hosts of the pool that later passes won't see.
        self.dropped = pool.Pool()
        #: Those that may be in the pool, but that a search has not looked at.
        self.maybe = pool.Pool()
        #: The capacity vectors read so far. Reading them is slow.
        self.vectors: usage.Known = {}
        #: The capacity and usage of the hosts that the tenant has alone.
        self.lone_hosts: tuple[model.Amounts, model.Amounts] | None = None
        #: The filter's last ranking, for the weigher.
        self.unweighed: Sequence[host_manager.HostState] = ()
        self._ranked: list[tuple[host_manager.HostState, int]] = []

    @property
    def look_further(self) -> bool:
        """Whether a spill must wait until all hosts have been seen."""
        return bool(self.search and self.search.look_further)

    @property
    def unseen(self) -> int:
        """How many hosts of the pool were left out."""
        return len(self.dropped) + len(self.maybe)

    def columns(self, nodes: Sequence[str]) -> dict[str, Any]:
        """Return what is known of these nodes, for placement.Hosts."""
        found = self.conditions.columns(nodes, self.taken)
        shard = found['shard'] = self.occupancy.column(nodes)
        if promised := self.reservations.promised:
            found['promised'] = np.array([n in promised for n in nodes])

        if len(nodes):
            whole = self.dropped + self.maybe
            whole += pool.Pool.of_columns(shard, found.get('devices'))
            found['usual_devices'] = whole.usual_devices
            found['empty_share'] = whole.empty_share
        return found

    def learn(self, given: summaries.Summaries) -> None:
        """Take in what Placement has told this request of some nodes."""
        self.occupancy.unclaimed = given.unclaimed()
        self.conditions.classes |= given.special_classes()

    def record(
        self, instance: str, ranked: Sequence[host_manager.HostState]
    ) -> None:
        """Note the ranking that Nova is about to claim from."""
        self.instance = instance
        self._ranked = [(host, host.num_instances) for host in ranked]

    @property
    def last_used(self) -> host_manager.HostState | None:
        """The host of the last ranking that has taken an instance."""
        return next((h for h, n in self._ranked if h.num_instances > n), None)

    def advance(self) -> None:
        """Learn from what Nova did with the last ranking.

        Nova claims down the ranking until Placement accepts. So the hosts
        ahead of the one that gained an instance are full, whatever their
        vectors say, and later instances need not try them again.
        """
        for place, (host, instances) in enumerate(self._ranked):
            if host.num_instances > instances:
                self.refused.update(h.uuid for h, _ in self._ranked[:place])
                self.taken[host.uuid] += 1
                self.vectors.pop(host, None)
                self.occupancy.place(host.uuid)
                return
        # Nothing was claimed, so this is the first instance.
        self.instance = None


#: None until the request's tenant has been looked up.
OF = per_request.PerRequest[Batch | None](lambda: None)
