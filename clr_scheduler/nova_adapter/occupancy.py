"""Tell whose each host is, for one request."""

from __future__ import annotations

from collections.abc import Callable
from collections.abc import Collection
from collections.abc import Sequence
from typing import Any

from nova.scheduler import host_manager
import numpy as np

from clr_scheduler import placement
from clr_scheduler.common import exception
from clr_scheduler.common import polling
from clr_scheduler.nova_adapter import allocations
from clr_scheduler.nova_adapter import census
from clr_scheduler.nova_adapter import databases
from clr_scheduler.nova_adapter import promises as host_promises
from clr_scheduler.nova_adapter import residents
from clr_scheduler.nova_adapter import usage
from clr_scheduler.placement import tenants


class Occupancy:
    """Joins nodes' reports, unfinished migrations and claims in flight."""

    def __init__(
        self,
        shards: census.Shards,
        promises: host_promises.Promises,
        project: str,
    ) -> None:
        self.shards, self._promises, self._project = shards, promises, project
        #: By node UUID: how many instances each project has there.
        self.projects: dict[str, dict[str, int]] = {}
        self._shard: dict[str, int] = {}
        self._migrating: dict[str, dict[tuple[str, str], set[str]]] = {}
        self._promised = (
            promises.to_others(shards.own) if shards.matter else set()
        )
        #: The nodes that looked empty, and are now held for this request.
        self.reserved: set[str] = set()

    def add(self, nodes: Sequence[residents.Node]) -> None:
        """Take in what some nodes have reported."""
        nodes = [each for each in nodes if each.uuid not in self.projects]
        for node in nodes:
            moving = self._migrating_in(node.cell_uuid).get(
                (node.host, node.nodename), ()
            )
            self.projects[node.uuid] = dict.fromkeys(moving, 1) | node.projects
        self.shards.learn(p for n in nodes for p in self.projects[n.uuid])
        for node in nodes:
            self._shard[node.uuid] = self.shards.of_host(
                self.projects[node.uuid]
            )
        if shown := {n.uuid for n in nodes if n.projects} & self._promised:
            self._promises.drop(shown)

    def add_hosts(self, hosts: Sequence[host_manager.HostState]) -> None:
        """Take in HostStates, unless their nodes are known already."""
        if not self.shards.matter:
            return
        new = [host for host in hosts if host.uuid not in self.projects]
        self.add(
            [
                residents.Node(
                    *(host.uuid, host.host, host.nodename, host.cell_uuid),
                    usage.projects(host),
                )
                for host in new
            ]
        )
        for host in new:
            if host.num_instances and not self.projects[host.uuid]:
                self._shard[host.uuid] = tenants.MIXED

    def place(self, node: str) -> None:
        """Count one more of the request's instances on a node."""
        if node in self.projects:
            held = self.projects[node]
            held[self._project] = held.get(self._project, 0) + 1
            self._join(node, self.shards.own)
            self.reserved.discard(node)

    def shard(self, node: str) -> int:
        """Return whose a node is. One that was never added counts as empty."""
        return self._shard.get(node, tenants.EMPTY)

    def columns(self, nodes: Sequence[str]) -> dict[str, Any]:
        """Return what it knows, as arguments for placement.Hosts."""
        if not self.shards.matter:
            return {'shard': np.full(len(nodes), tenants.EMPTY)}
        held, none = self.projects, dict[str, int]()
        found = {
            'shard': np.array(list(map(self.shard, nodes))),
            'own': np.array(
                [held.get(n, none).get(self._project, 0) for n in nodes]
            ),
        }
        if self._promised:
            found['promised'] = np.array([n in self._promised for n in nodes])
        return found

    def reserve(self, node: str) -> bool:
        """Hold a node that looks empty for this shard.

        False means that more was found out about it, and it must be ranked
        again.
        """
        own, last_resort = self.shards.own, node in self._promised
        self._promised.add(node)
        for _ in polling.polls(host_promises.CLAIM_SECONDS + 1, 0.2):
            rival = self._promises.make(
                node, own, firm=True, override=last_resort
            )
            if not self._look(node):
                if not rival:
                    self._promises.drop([node])
                return False
            if not (rival and last_resort and databases.configured()):
                break
        if rival and not last_resort:
            return False
        if rival and (
            databases.configured() or not self.may_share(rival.shard)
        ):
            self._join(node, rival.shard)
            return False
        self._promised.discard(node)
        self.reserved.add(node)
        return True

    def reserve_alternate(self, node: str) -> bool:
        """Promise a node that looks empty, unless another shard takes it."""
        if not self._look(node):
            return False
        return not self._promises.make(
            node, self.shards.own, firm=False, override=True
        )

    def may_share(self, shard: int) -> bool:
        """Return whether the request may spill onto a host that is so held."""
        return self.shards.settings.spill is placement.Spill.ALLOW and not (
            tenants.is_dedicated(np.array([shard, self.shards.own])).any()
        )

    def recheck(
        self, instance: str, providers: Collection[str]
    ) -> Callable[[], bool] | None:
        """Return a test that no other shard has claimed a reserved node.

        Only a scheduler on another machine could have.
        """
        if not (nodes := self.reserved.intersection(providers)):
            return None

        def is_ours() -> bool:
            try:
                return all(
                    self._fits_in(self._claimed(n, instance)) for n in nodes
                )
            except exception.Refused:
                return False

        return is_ours

    def _look(self, node: str) -> bool:
        """Add a node's claims, and return whether this shard may join them."""
        if databases.configured():
            self._join(node, self._claimed(node))
        return self._fits_in(self.shard(node))

    def _claimed(self, node: str, without: str = '') -> int:
        claims = allocations.claimed(node)
        claims.pop(without, None)
        projects = {each.project for each in claims.values() if each.project}
        self.shards.learn(projects)
        return self.shards.of_host(projects)

    def _fits_in(self, shard: int) -> bool:
        return shard in (tenants.EMPTY, self.shards.own)

    def _join(self, node: str, shard: int) -> None:
        self._shard[node] = placement.shard_of_host(
            [self.shard(node), shard], self.shards.settings
        )

    def _migrating_in(self, cell: str) -> dict[tuple[str, str], set[str]]:
        if cell not in self._migrating:
            self._migrating[cell] = (
                residents.migrating(cell) if databases.configured() else {}
            )
        return self._migrating[cell]
