"""Read what is on which node from the cells' databases."""

from __future__ import annotations

import collections
from collections.abc import Iterable
from collections.abc import Mapping
import datetime
import functools
import json
from typing import Any
from typing import NamedTuple

from nova import context
from nova import objects
from nova.compute import task_states
from nova.db.main import models
from nova.objects import pci_device_pool
from nova.scheduler import host_manager
import sqlalchemy

from clr_scheduler.nova_adapter import databases
from clr_scheduler.nova_adapter import usage

#: A migration with any other status holds room on both its nodes.
_FINISHED = (
    *('cancelled', 'completed', 'confirmed', 'done'),
    *('error', 'failed', 'reverted'),
)
_BUILDING = (
    task_states.BLOCK_DEVICE_MAPPING,
    task_states.NETWORKING,
    task_states.SPAWNING,
)


class Node(NamedTuple):
    """A compute node, and what it last reported."""

    uuid: str
    host: str
    nodename: str
    cell_uuid: str
    #: How many instances each project has on it.
    projects: dict[str, int]
    #: Its shared CPUs, before the allocation ratio.
    cores: int = 0
    hypervisor_version: int = 0
    #: Of how many products it has a PCI device free.
    pci_kinds: int = 0
    failed_builds: int = 0
    io_operations: int = 0
    #: Its vCPUs, MiB and GiB with allocation ratios applied, and then as many
    #: as are used. A node that was read from a HostState has none.
    amounts: tuple[float, ...] = ()
    #: The most MiB and GiB that Placement gives one instance, if known.
    largest: tuple[int, int] | None = None

    @property
    def instances(self) -> int:
        """How many instances it holds."""
        return sum(self.projects.values())


#: Stands for a provider that is no compute node in any cell that answered.
UNKNOWN = Node('', '', '', '', {})


class Departure(NamedTuple):
    """An unfinished migration. Sizes are vCPUs and MiB."""

    uuid: str
    source: str
    #: The instance's size now, which is what its quota counts.
    size: tuple[float, float]
    #: The source's size, with allocation ratios applied.
    capacity: tuple[float, float]


class InFlight(NamedTuple):
    """What a cell's nodes are doing, by the names of host and node."""

    #: The projects with an unfinished migration. A node's report leaves them
    #: out, yet a resize may wait for ever to be confirmed, and reverting it
    #: runs no filter.
    migrating: dict[tuple[str, str], set[str]]
    #: Where each instance is being built. A node's own count is a minute old,
    #: so it includes builds that have ended.
    building: dict[str, tuple[str, str]]


def in_flight(cell: str) -> InFlight:
    """Return a cell's unfinished migrations and builds."""
    migrating, building = collections.defaultdict(set), {}
    for row in databases.cell_rows(cell, _IN_FLIGHT):
        is_move, name, host, node, to_host, to_node = row
        if is_move:
            migrating[host, node].add(name)
            migrating[to_host, to_node].add(name)
        else:
            building[name] = host, node
    return InFlight(dict(migrating), building)


def departures(cell: str) -> list[Departure]:
    """Return the unfinished migrations, each with the node that it leaves."""
    move, node = models.Migration, models.ComputeNode
    instance = models.Instance
    query = _unfinished(
        *(move.uuid, node.uuid, instance.vcpus, instance.memory_mb),
        node.vcpus * node.cpu_allocation_ratio,
        node.memory_mb * node.ram_allocation_ratio,
        where=(node.deleted == 0)
        & (node.host == move.source_compute)
        & (node.hypervisor_hostname == move.source_node),
    )
    return [
        Departure(row[0], row[1], row[2:4], row[4:])
        for row in databases.cell_rows(cell, query)
    ]


def _unfinished(*columns: Any, where: Any = True) -> Any:
    move, instance = models.Migration, models.Instance
    return (
        sqlalchemy.select(*columns)
        .where(instance.uuid == move.instance_uuid, instance.deleted == 0)
        .where(move.deleted == 0, move.status.not_in(_FINISHED), where)
    )


_IN_FLIGHT = sqlalchemy.union_all(
    _unfinished(
        *(sqlalchemy.true(), models.Instance.project_id),
        *(models.Migration.source_compute, models.Migration.source_node),
        *(models.Migration.dest_compute, models.Migration.dest_node),
    ),
    sqlalchemy.select(
        *(sqlalchemy.false(), models.Instance.uuid),
        *(models.Instance.host, models.Instance.node),
        *(sqlalchemy.null(), sqlalchemy.null()),
    ).where(
        models.Instance.task_state.in_(_BUILDING), models.Instance.deleted == 0
    ),
)


def by_name(nodes: Iterable[Node]) -> dict[tuple[str, str] | None, str]:
    """Return nodes' UUIDs by the two names that an instance's row has."""
    return {(each.host, each.nodename): each.uuid for each in nodes}


def of_host(host: host_manager.HostState) -> Node:
    """Return a HostState's node."""
    return Node(
        *(host.uuid, host.host, host.nodename, host.cell_uuid),
        usage.projects(host),
        host.vcpus_total,
        host.hypervisor_version or 0,
        _kinds(host.pci_stats.pools if host.pci_stats else ()),
        host.failed_builds,
        host.num_io_ops,
    )


_ROW = models.ComputeNode
_NODES = sqlalchemy.select(
    *(_ROW.uuid, _ROW.host, _ROW.hypervisor_hostname, _ROW.stats),
    *(_ROW.hypervisor_type, _ROW.hypervisor_version, _ROW.pci_stats),
    *(_ROW.vcpus, _ROW.memory_mb, _ROW.local_gb),
    _ROW.vcpus * _ROW.cpu_allocation_ratio,
    _ROW.memory_mb * _ROW.ram_allocation_ratio,
    _ROW.local_gb * _ROW.disk_allocation_ratio,
    *(_ROW.vcpus_used, _ROW.memory_mb_used, _ROW.local_gb_used),
).where(_ROW.deleted == 0, _ROW.hypervisor_type != 'ironic')
_CHANGED = _NODES.where(
    sqlalchemy.func.coalesce(_ROW.updated_at, _ROW.created_at)
    >= sqlalchemy.bindparam('since')
)


def nodes(
    request: context.RequestContext,
    cells: Iterable[objects.CellMapping],
    since: datetime.datetime | None = None,
) -> dict[str, list[Node]]:
    """Return the hypervisors of each cell that answers.

    They cost far less than their HostStates. With ``since``, only those come
    that were made or changed after it.
    """
    query, values = (_CHANGED, {'since': since}) if since else (_NODES, {})
    answers = databases.in_each_cell(
        request, cells, databases.rows, query, **values
    )
    return {
        cell: [_stored(cell, *each) for each in rows]
        for cell, rows in answers.items()
    }


def _stored(cell: str, *row: Any) -> Node:
    uuid, host, name, text, kind, version, pci, cores, ram, disk, *rest = row
    stats = json.loads(text or '{}')
    return Node(
        *(uuid, host, name, cell, usage.counts(stats)),
        *(cores, version, _stored_kinds(pci)),
        int(stats.get('failed_builds', 0)),
        amounts=tuple(each or 0 for each in rest),
        # The libvirt driver sets max_unit to the total. Others may set less.
        largest=(ram, disk) if kind == 'QEMU' else None,
    )


@functools.lru_cache(maxsize=1024)
def _stored_kinds(text: str | None) -> int:
    pools = pci_device_pool.from_pci_stats(text) if text else ()
    return _kinds(each.to_dict() for each in pools)


def _kinds(pools: Iterable[Mapping[str, Any]]) -> int:
    return len(
        {
            (p.get('vendor_id'), p.get('product_id'))
            for p in pools
            if p['count']
        }
    )
