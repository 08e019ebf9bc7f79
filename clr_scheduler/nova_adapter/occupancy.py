"""Tell whose each host is, for one request."""

from __future__ import annotations

from collections.abc import Iterable
from collections.abc import Sequence

from nova import context
from nova import objects
from nova.scheduler import host_manager

from clr_scheduler import placement
from clr_scheduler.nova_adapter import allocations
from clr_scheduler.nova_adapter import census
from clr_scheduler.nova_adapter import databases
from clr_scheduler.nova_adapter import residents
from clr_scheduler.placement import tenants


class Occupancy:
    """Joins nodes' reports, unfinished migrations and Placement's claims."""

    def __init__(self, shards: census.Shards, project: str) -> None:
        self.shards, self._project = shards, project
        self.nodes: dict[str, residents.Node] = {}
        #: By node UUID: how many instances each project has there.
        self.projects: dict[str, dict[str, int]] = {}
        self._shard: dict[str, int] = {}
        self._migrating: dict[str, dict[tuple[str, str], set[str]]] = {}
        self._loaded_cells: set[str] = set()

    def add_cells(
        self,
        request: context.RequestContext,
        cells: Iterable[objects.CellMapping],
    ) -> None:
        """Take in every node of some cells."""
        if new := [c for c in cells if c.uuid not in self._loaded_cells]:
            self._loaded_cells.update(each.uuid for each in new)
            self._add(residents.nodes(request, new))

    @property
    def cells(self) -> set[str]:
        """The UUIDs of the cells that have answered."""
        return set(self._migrating)

    def add_the_rest(self) -> None:
        """Take in the other nodes of the cells that have answered."""
        admin = context.get_admin_context()
        self.add_cells(
            admin,
            (
                objects.CellMapping.get_by_uuid(admin, cell)
                for cell in self.cells - self._loaded_cells
            ),
        )

    def _add(self, nodes: Sequence[residents.Node]) -> None:
        """Take in what some nodes have reported."""
        nodes = [each for each in nodes if each.uuid not in self.projects]
        for node in nodes:
            self.nodes[node.uuid] = node
            moving = self._migrating_in(node.cell_uuid).get(
                (node.host, node.nodename), ()
            )
            self.projects[node.uuid] = dict.fromkeys(moving, 1) | node.projects
        self.shards.learn(p for n in nodes for p in self.projects[n.uuid])
        for node in nodes:
            self._shard[node.uuid] = self.shards.of_host(
                self.projects[node.uuid]
            )

    def add_hosts(self, hosts: Sequence[host_manager.HostState]) -> None:
        """Take in HostStates, unless their nodes are known already."""
        if not self.shards.matter:
            return
        new = [host for host in hosts if host.uuid not in self.projects]
        self._add(list(map(residents.of_host, new)))
        for host in new:
            if host.num_instances and not self.projects[host.uuid]:
                self._shard[host.uuid] = tenants.MIXED

    def place(self, node: str) -> None:
        """Count one more of the request's instances on a node."""
        if node in self.projects:
            held = self.projects[node]
            held[self._project] = held.get(self._project, 0) + 1
            self.join(node, self.shards.own)

    def shard(self, node: str) -> int:
        """Return whose a node is. One that was never added counts as empty."""
        return self._shard.get(node, tenants.EMPTY)

    def is_empty(self, node: str) -> bool:
        """Return whether no one is known to be on a node."""
        return self.shard(node) == tenants.EMPTY

    def may_share(self, shard: int) -> bool:
        """Return whether the request may spill onto a host that is so held."""
        return tenants.may_share(self.shards.own, shard, self.shards.settings)

    def look(self, node: str) -> bool:
        """Add a node's claims, and return whether this shard may join them."""
        if databases.configured():
            self.join(node, self.claimed(node))
        return self.fits_in(self.shard(node))

    def claimed(self, node: str, without: str = '') -> int:
        """Ask Placement whose a node is, leaving out one instance."""
        claims = allocations.claimed(node)
        claims.pop(without, None)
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

    def _migrating_in(self, cell: str) -> dict[tuple[str, str], set[str]]:
        if cell not in self._migrating:
            self._migrating[cell] = (
                residents.migrating(cell) if databases.configured() else {}
            )
        return self._migrating[cell]
