"""How much of each host untrusted projects hold.

HostState has only counts by project. A count would let one huge instance hide
among many small ones, and it lags behind a resize.
"""

from __future__ import annotations

import collections
from collections.abc import Callable
from collections.abc import Collection
from collections.abc import Iterator
from typing import Any

from nova import context
from nova import objects
from nova.db.main import api as db
from nova.db.main import models
from nova.scheduler import host_manager
from oslo_log import log as logging
import sqlalchemy

LOG = logging.getLogger(__name__)

#: vCPUs and MiB. None if the host may hold some, but its cell did not answer.
Usage = dict[host_manager.HostState, tuple[int, int] | None]

#: A move holds room on both its nodes while it has one of these.
_UNFINISHED = [
    'accepted',
    'confirming',
    'finished',
    'migrating',
    'post-migrating',
    'pre-migrating',
    'preparing',
    'queued',
    'reverting',
    'running',
]


def usage(
    hosts: Collection[host_manager.HostState],
    is_trusted: Callable[[str], bool],
) -> Usage:
    cells = collections.defaultdict(list)
    for host in hosts:
        cells[host.cell_uuid].append(host)

    result: Usage = {}
    admin = context.get_admin_context()
    for cell_uuid, members in cells.items():
        try:
            cell = objects.CellMapping.get_by_uuid(admin, cell_uuid)
            with context.target_cell(admin, cell) as targeted:
                rows = [*_moving(targeted), *_settled(targeted, members)]
        except Exception:
            LOG.exception('Could not sum the instances of cell %s', cell_uuid)
            for host in members:
                result[host] = (
                    (0, 0) if all(map(is_trusted, _projects(host))) else None
                )
            continue
        held: dict[tuple[str, str], tuple[int, int]] = {}
        for name, node, project, vcpus, memory_mb in rows:
            if not is_trusted(project):
                before = held.get((name, node), (0, 0))
                held[name, node] = (
                    before[0] + int(vcpus),
                    before[1] + int(memory_mb),
                )
        for host in members:
            result[host] = held.get((host.host, host.nodename), (0, 0))
    return result


def _settled(
    targeted: context.RequestContext, hosts: Collection[host_manager.HostState]
) -> list[Any]:
    # Instance objects would do, but only by loading every instance.
    row = models.Instance
    query = (
        sqlalchemy.select(
            row.host,
            row.node,
            row.project_id,
            sqlalchemy.func.sum(row.vcpus),
            sqlalchemy.func.sum(row.memory_mb),
        )
        .where(row.deleted == 0, row.host.in_({host.host for host in hosts}))
        .group_by(row.host, row.node, row.project_id)
    )
    with db.get_context_manager(targeted).reader.using(targeted) as session:
        return list(session.execute(query))


def _moving(targeted: context.RequestContext) -> Iterator[tuple[Any, ...]]:
    """The end of each move that the instance's own record does not name.

    A revert runs no filter, so a resize must keep its share of the old node.
    """
    moves = objects.MigrationList.get_by_filters(
        targeted, {'status': _UNFINISHED}
    )
    if not (by_instance := {move.instance_uuid: move for move in moves}):
        return
    for instance in objects.InstanceList.get_by_filters(
        targeted,
        {'uuid': list(by_instance), 'deleted': False},
        expected_attrs=['flavor'],
    ):
        move = by_instance[instance.uuid]
        if (instance.host, instance.node) == (
            move.dest_compute,
            move.dest_node,
        ):
            place, flavor = (
                (move.source_compute, move.source_node),
                instance.old_flavor,
            )
        else:
            place, flavor = (
                (move.dest_compute, move.dest_node),
                instance.new_flavor,
            )
        flavor = flavor or instance.flavor
        yield *place, instance.project_id, flavor.vcpus, flavor.memory_mb


def _projects(host: host_manager.HostState) -> Iterator[str]:
    for key, count in getattr(host, 'stats', {}).items():
        if key.startswith('num_proj_') and int(count) > 0:
            yield key.removeprefix('num_proj_')
