"""Read which projects are on which nodes from the cells' databases."""

from __future__ import annotations

import collections
from collections.abc import Iterable
import json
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


def migrating(cell: str) -> dict[tuple[str, str], set[str]]:
    """Return the projects with an unfinished migration, by host and node.

    A node's report leaves them out, yet a resize may wait for ever to be
    confirmed, and reverting it runs no filter.
    """
    move, instance = models.Migration, models.Instance
    rows = databases.cell_rows(
        cell,
        sqlalchemy.select(
            instance.project_id,
            *(move.source_compute, move.source_node),
            *(move.dest_compute, move.dest_node),
        )
        .join(instance, instance.uuid == move.instance_uuid)
        .where(move.deleted == 0, instance.deleted == 0)
        .where(move.status.not_in(_FINISHED)),
    )
    found = collections.defaultdict(set)
    for project, source, source_node, destination, destination_node in rows:
        found[source, source_node].add(project)
        found[destination, destination_node].add(project)
    return dict(found)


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
