"""Read which projects are on which nodes from the cells' databases."""

from __future__ import annotations

import collections
from collections.abc import Iterable
import json
from typing import Any
from typing import NamedTuple

from nova import context
from nova import objects
from nova.db.main import models
import sqlalchemy

from clr_scheduler.nova_adapter import databases
from clr_scheduler.nova_adapter import usage

#: A migration with any other status holds room on both its nodes.
_FINISHED = (
    *('cancelled', 'completed', 'confirmed', 'done'),
    *('error', 'failed', 'reverted'),
)


class Node(NamedTuple):
    """A compute node, and what it last reported."""

    uuid: str
    host: str
    nodename: str
    cell_uuid: str
    #: How many instances each project has on it.
    projects: dict[str, int]


class Departure(NamedTuple):
    """An unfinished migration. Sizes are vCPUs and MiB."""

    uuid: str
    source: str
    #: The instance's size now, which is what its quota counts.
    size: tuple[float, float]
    #: The source's size, with allocation ratios applied.
    capacity: tuple[float, float]


def migrating(cell: str) -> dict[tuple[str, str], set[str]]:
    """Return the projects with an unfinished migration, by host and node.

    A node's report leaves them out, yet a resize may wait for ever to be
    confirmed, and reverting it runs no filter.
    """
    move = models.Migration
    rows = _unfinished(
        cell,
        models.Instance.project_id,
        *(move.source_compute, move.source_node),
        *(move.dest_compute, move.dest_node),
    )
    found = collections.defaultdict(set)
    for project, source, source_node, destination, destination_node in rows:
        found[source, source_node].add(project)
        found[destination, destination_node].add(project)
    return dict(found)


def departures(cell: str) -> list[Departure]:
    """Return the unfinished migrations, each with the node that it leaves."""
    move, node = models.Migration, models.ComputeNode
    instance = models.Instance
    rows = _unfinished(
        cell,
        *(move.uuid, node.uuid, instance.vcpus, instance.memory_mb),
        node.vcpus * node.cpu_allocation_ratio,
        node.memory_mb * node.ram_allocation_ratio,
        where=(node.deleted == 0)
        & (node.host == move.source_compute)
        & (node.hypervisor_hostname == move.source_node),
    )
    return [Departure(row[0], row[1], row[2:4], row[4:]) for row in rows]


def _unfinished(cell: str, *columns: Any, where: Any = True) -> list[Any]:
    move, instance = models.Migration, models.Instance
    return databases.cell_rows(
        cell,
        sqlalchemy.select(*columns)
        .where(instance.uuid == move.instance_uuid, instance.deleted == 0)
        .where(move.deleted == 0, move.status.not_in(_FINISHED), where),
    )


def nodes(
    request: context.RequestContext, cells: Iterable[objects.CellMapping]
) -> list[Node]:
    """Return every compute node, for far less than its HostState costs."""
    row = models.ComputeNode
    query = sqlalchemy.select(
        row.uuid, row.host, row.hypervisor_hostname, row.stats
    ).where(row.deleted == 0)
    return [
        Node(uuid, host, name, cell, usage.counts(json.loads(stats or '{}')))
        for cell, rows in databases.in_each_cell(
            request, cells, databases.rows, query
        ).items()
        for uuid, host, name, stats in rows
    ]
