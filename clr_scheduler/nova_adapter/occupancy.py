"""Tell whose each host is, for one request."""

from __future__ import annotations

from collections.abc import Iterable
from collections.abc import Mapping
from collections.abc import Sequence
import itertools

from nova import context
from nova.scheduler import host_manager
import numpy as np

from clr_scheduler import placement
from clr_scheduler.nova_adapter import allocations
from clr_scheduler.nova_adapter import census
from clr_scheduler.nova_adapter import databases
from clr_scheduler.nova_adapter import residents
from clr_scheduler.placement import model
from clr_scheduler.placement import tenants


class Occupancy:
    """Joins nodes' reports, unfinished migrations and Placement's claims."""

    def __init__(self, shards: census.Shards, project: str) -> None:
        self.shards, self._project = shards, project
        self.nodes: dict[str, residents.Node] = {}
        #: How many instances the request's project has, on the nodes with any.
        self.own: dict[str, int] = {}
        #: The nodes on which Placement has just shown this request no claim.
        self.unclaimed: set[str] = set()
        self._shard: dict[str, int] = {}
        self._in_flight: dict[str, residents.InFlight] = {}
        self._loaded_cells: set[str] = set()
        #: The nodes that need not be read again for this request.
        self._judged: set[str] = set()

    def assume(
        self,
        cell: str,
        nodes: Mapping[str, residents.Node],
        shards: Mapping[str, int],
        doubtful: Iterable[str],
    ) -> None:
        """Take in a whole cell, with shards that were worked out earlier.

        They are worked out anew for ``doubtful`` nodes, for those in a
        migration, and for any node whose HostState is added.
        """
        self._loaded_cells.add(cell)
        self.nodes |= nodes
        if not self.shards.matter:
            return
        self.own |= {
            uuid: node.projects[self._project]
            for uuid, node in nodes.items()
            if self._project in node.projects
        }
        self._shard |= shards
        again = [nodes[uuid] for uuid in doubtful]
        if moving := self._in_flight_in(cell).migrating:
            again += (
                n for n in nodes.values() if (n.host, n.nodename) in moving
            )
        self._add(again)
        self._judged -= {each.uuid for each in again}

    @property
    def cells(self) -> set[str]:
        """The UUIDs of the cells that have answered."""
        return set(self._in_flight)

    def add_the_rest(self) -> None:
        """Take in the other nodes of the cells that have answered."""
        if new := self.cells - self._loaded_cells:
            self._loaded_cells |= new
            answers = residents.nodes(
                context.get_admin_context(), map(databases.mapping, new)
            )
            # Most hosts hold neither the project nor any other of its domain.
            by_domain = (
                self.shards.settings.tenant is placement.TenantKind.DOMAIN
            )
            self._add(
                [
                    node
                    for nodes in answers.values()
                    for node in nodes
                    if by_domain or self._project in self._residents(node)
                ]
            )

    def _residents(self, node: residents.Node) -> dict[str, int]:
        moving = self._in_flight_in(node.cell_uuid).migrating.get(
            (node.host, node.nodename), ()
        )
        return dict.fromkeys(moving, 1) | node.projects

    def _add(self, nodes: Sequence[residents.Node]) -> None:
        """Take in what some nodes have reported."""
        nodes = [each for each in nodes if each.uuid not in self._judged]
        held = {node.uuid: self._residents(node) for node in nodes}
        self.shards.learn(p for projects in held.values() for p in projects)
        for node in nodes:
            self._judged.add(node.uuid)
            self.nodes[node.uuid] = node
            self._shard[node.uuid] = self.shards.of_host(held[node.uuid])
            if self._project in held[node.uuid] or node.uuid in self.own:
                self.own[node.uuid] = held[node.uuid].get(self._project, 0)

    def add_hosts(self, hosts: Sequence[host_manager.HostState]) -> None:
        """Take in HostStates, unless their nodes are known already."""
        if not self.shards.matter:
            return
        if new := [host for host in hosts if host.uuid not in self._judged]:
            self._add(list(map(residents.of_host, new)))
        for host in new:
            if host.num_instances and self.is_empty(host.uuid):
                self._shard[host.uuid] = tenants.MIXED

    def alone(self) -> set[str]:
        """Return the nodes that hold the request's tenant and no other."""
        shards = self.shards
        ours = {
            node: self._residents(self.nodes[node]).keys()
            | ({self._project} if self.own.get(node) else set())
            for node, shard in self._shard.items()
            if shard == shards.own and node in self.nodes
        }
        if shards.settings.tenant is placement.TenantKind.PROJECT:
            return {n for n, held in ours.items() if held == {self._project}}
        shards.learn(p for held in ours.values() for p in held)
        tenant = shards.tenants[self._project]
        return {
            node
            for node, held in ours.items()
            if {shards.tenants[p] for p in held} == {tenant}
        }

    def place(self, node: str) -> None:
        """Count one more of the request's instances on a node."""
        if node in self._judged:
            self.own[node] = self.own.get(node, 0) + 1
            self.join(node, self.shards.own)

    def shard(self, node: str) -> int:
        """Return whose a node is. One that was never added counts as empty."""
        return self._shard.get(node, tenants.EMPTY)

    def column(self, nodes: Iterable[str]) -> model.Column:
        """Return whose each of many nodes is."""
        empty = itertools.repeat(tenants.EMPTY)
        return np.fromiter(map(self._shard.get, nodes, empty), dtype=int)

    def is_empty(self, node: str) -> bool:
        """Return whether no one is known to be on a node."""
        return self.shard(node) == tenants.EMPTY

    def may_share(self, shard: int) -> bool:
        """Return whether the request may spill onto a host that is so held."""
        return tenants.may_share(self.shards.own, shard, self.shards.settings)

    def look(self, node: str) -> bool:
        """Add a node's claims, and return whether this shard may join them."""
        if databases.configured() and node not in self.unclaimed:
            self.join(node, self.claimed(node))
        return self.fits_in(self.shard(node))

    def claimed(self, node: str, without: str = '') -> int:
        """Ask Placement whose a node is, leaving out one instance."""
        claims = allocations.claimed(node, without)
        projects = {each.project for each in claims.values() if each.project}
        self.shards.learn(projects)
        return self.shards.of_host(projects)

    def fits_in(self, shard: int) -> bool:
        """Return whether a host that is so held takes us with no spill."""
        return shard in (tenants.EMPTY, self.shards.own)

    def join(self, node: str, shard: int) -> None:
        """Count a shard as being on a node."""
        self._shard[node] = placement.shard_of_host(
            [self.shard(node), shard], self.shards.settings
        )

    def building(self) -> dict[str, str]:
        """Return the node of each instance that a known node is building."""
        cells = [each.building for each in self._in_flight.values()]
        uuids = residents.by_name(self.nodes.values()) if any(cells) else {}
        return {
            instance: uuids[names]
            for building in cells
            for instance, names in building.items()
            if names in uuids
        }

    def _in_flight_in(self, cell: str) -> residents.InFlight:
        if cell not in self._in_flight:
            self._in_flight[cell] = (
                residents.in_flight(cell)
                if databases.configured()
                else residents.InFlight({}, {})
            )
        return self._in_flight[cell]
