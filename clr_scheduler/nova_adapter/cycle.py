"""What is remembered during one scheduling request, and no longer."""

from __future__ import annotations

import collections
from collections.abc import Sequence
import weakref

from nova import objects
from nova.scheduler import host_manager

from clr_scheduler import placement
from clr_scheduler.nova_adapter import summaries
from clr_scheduler.nova_adapter import untrusted
from clr_scheduler.nova_adapter import usage


class Cycle:
    """The state that the passes over one batch share.

    Threads share the filter and the weigher, so it can't live on them. Each
    request has a RequestSpec of its own, and its Cycle goes away with that.
    """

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
        #: From the label filter: the hosts reserved for the instance's tier,
        #: if it has one, and the task filters' scores, if there are any.
        self.reserved: set[host_manager.HostState] = set()
        self.scores: dict[host_manager.HostState, float] = {}
        #: How many members of an affinity group they would let each host take.
        self.allowance: dict[host_manager.HostState, int] = {}
        #: The vCPUs and MiB that untrusted projects held before the batch.
        self.untrusted: untrusted.Usage = {}
        #: The instance for which the label filter last found hosts.
        self.admitted: str | None = None
        #: The hosts that the label filter ruled out, by reason.
        self.ruled_out: dict[str, list[host_manager.HostState]] = (
            collections.defaultdict(list)
        )
        #: The label filter's last reason for passing no host...
        self.refusal: str | None = None
        #: ...and whether it would hold for any hosts at all.
        self.hopeless = False

        # The rest is for clr-nova-scheduler.
        self.summaries: summaries.Summaries | None = None
        #: The filters are seeing the hosts a piece at a time.
        self.in_pieces = False
        #: A host far down the order could still be preferred.
        self.needs_every_host = False

        self._ranked: list[tuple[host_manager.HostState, int]] = []

    def record(
        self,
        request: placement.Request,
        instance: str,
        ranked: Sequence[host_manager.HostState],
    ) -> None:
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


_CYCLES: weakref.WeakKeyDictionary[objects.RequestSpec, Cycle] = (
    weakref.WeakKeyDictionary()
)


def of(spec: objects.RequestSpec) -> Cycle:
    return _CYCLES.setdefault(spec, Cycle())
