"""What placement remembers between the passes over one batch."""

from __future__ import annotations

import collections
from collections.abc import Sequence

from nova.scheduler import host_manager

from clr_scheduler import placement
from clr_scheduler.nova_adapter import per_request
from clr_scheduler.nova_adapter import usage


class Batch:
    """The progress of one request, for which Nova filters once an instance."""

    def __init__(self) -> None:
        #: Set while a batch is under way.
        self.request: placement.Request | None = None
        #: The instance that the last pass was for.
        self.instance: str | None = None
        #: The UUIDs of the nodes that turned down a claim by this batch.
        self.refused: set[str] = set()
        #: How many claims each node accepted.
        self.taken: collections.Counter[str] = collections.Counter()
        #: The filter is dropping the hosts that the batch can't need.
        self.narrowed = False
        #: The capacity vectors read so far. Reading them is slow.
        self.vectors: usage.Known = {}
        #: The filter's ranking, until the weigher takes it.
        self.unweighed: Sequence[host_manager.HostState] = ()
        self._ranked: list[tuple[host_manager.HostState, int]] = []

    def record(
        self,
        request: placement.Request,
        instance: str,
        ranked: Sequence[host_manager.HostState],
    ) -> None:
        """Note the ranking that Nova is about to claim from."""
        self.request, self.instance = request, instance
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
                return
        # Nothing was claimed, so no batch is under way.
        self.request = self.instance = None
        self.refused.clear()
        self.taken.clear()
        self.vectors.clear()


OF = per_request.PerRequest(Batch)
