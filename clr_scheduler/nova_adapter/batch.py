"""What placement remembers between the passes over one batch."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import Any
from typing import NamedTuple

from nova.scheduler import host_manager
import numpy as np

from clr_scheduler import placement
from clr_scheduler.nova_adapter import occupancy as host_occupancy
from clr_scheduler.nova_adapter import per_request
from clr_scheduler.nova_adapter import promises as host_promises
from clr_scheduler.nova_adapter import reservations
from clr_scheduler.nova_adapter import usage
from clr_scheduler.placement import model
from clr_scheduler.placement import tenants


class Unseen(NamedTuple):
    """The hosts of the pool that were left out, to save time."""

    hosts: int = 0
    empty: int = 0


class Batch:
    """The progress of one request, for which Nova filters once an instance."""

    def __init__(
        self,
        request: placement.Request,
        occupancy: host_occupancy.Occupancy,
        promises: host_promises.Promises,
    ) -> None:
        self.request, self.occupancy = request, occupancy
        self.reservations = reservations.Reservations(occupancy, promises)
        #: Every first choice so far was a spill.
        self.only_spills = True
        #: clr-nova-scheduler has left out hosts that would be no spill. If the
        #: request fails, it tries again with them.
        self.look_further = False
        #: The instance that the last pass was for. None before the first.
        self.instance: str | None = None
        #: The UUIDs of the nodes that turned down a claim by this batch.
        self.refused: set[str] = set()
        #: How many claims each node accepted.
        self.taken: collections.Counter[str] = collections.Counter()
        #: The filter is dropping the hosts that the batch can't need.
        self.narrowed = False
        self.unseen = Unseen()
        #: The capacity vectors read so far. Reading them is slow.
        self.vectors: usage.Known = {}
        #: The capacity and usage of the hosts that the tenant has alone.
        self.lone_hosts: tuple[model.Amounts, model.Amounts] | None = None
        #: The filter's last ranking, for the weigher.
        self.unweighed: Sequence[host_manager.HostState] = ()
        self._ranked: list[tuple[host_manager.HostState, int]] = []

    def columns(self, nodes: Sequence[str]) -> dict[str, Any]:
        """Return whose these nodes are, as arguments for placement.Hosts."""
        found = self.occupancy.columns(nodes)
        if promised := self.reservations.promised:
            found['promised'] = np.array([n in promised for n in nodes])
        return found

    def leave_out(self, shard: model.Column) -> None:
        """Count hosts that later passes won't see, given whose they are."""
        self.unseen = Unseen(
            self.unseen.hosts + len(shard),
            self.unseen.empty + int(np.count_nonzero(shard == tenants.EMPTY)),
        )

    def record(
        self, instance: str, ranked: Sequence[host_manager.HostState]
    ) -> None:
        """Note the ranking that Nova is about to claim from."""
        self.instance = instance
        self._ranked = [(host, host.num_instances) for host in ranked]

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
