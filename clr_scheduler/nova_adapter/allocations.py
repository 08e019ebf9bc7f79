"""Find out which projects hold how much of each host.

A HostState has only counts by project, and only of what its node has reported.
Placement knows of each claim from the moment that it is made.
"""

from __future__ import annotations

import collections
from collections.abc import Collection
from collections.abc import Iterable
from collections.abc import Mapping
from typing import Any
from typing import NamedTuple

from nova.db.api import models as api_models
from nova.db.main import models
from nova.scheduler import host_manager
from nova.scheduler.client import report
from oslo_log import log as logging
import sqlalchemy

from clr_scheduler import placement
from clr_scheduler.common import exception
from clr_scheduler.nova_adapter import databases
from clr_scheduler.nova_adapter import summaries
from clr_scheduler.placement import model

LOG = logging.getLogger(__name__)

_MICROVERSION = '1.36'
#: Up to this many hosts are cheaper to ask about one by one.
_FEW_HOSTS = 3


class Share(NamedTuple):
    """What some instances of one project hold on one host."""

    project: str
    instances: int
    vcpus: float
    memory_mb: float
    disk_gb: float = 0


def total(found: Iterable[Share]) -> list[float]:
    """Return the sums of some shares' vCPUs, memory and disk."""
    vcpus = memory_mb = disk_gb = 0.0
    for each in found:
        vcpus += each.vcpus
        memory_mb += each.memory_mb
        disk_gb += each.disk_gb
    return [vcpus, memory_mb, disk_gb]


def summaries_with_room() -> summaries.Summaries:
    """Ask Placement for the capacity and usage of all nodes that have room."""
    return summaries.Summaries(_with_room())


def fresh_summaries(
    nodes: Collection[str], thorough: bool = True
) -> summaries.Summaries:
    """Ask Placement for the capacity and usage of these, if they have room.

    Placement may be set to cut a long answer short. ``thorough`` then asks
    about each node that was left out.
    """
    many = len(nodes) > _FEW_HOSTS
    found = _with_room() if many else {}
    for node in set(nodes) - found.keys() if thorough or not many else ():
        found |= _with_room(f'&in_tree={node}')
    return summaries.Summaries(found)


def shares(
    used: Mapping[host_manager.HostState, model.Amounts],
) -> dict[host_manager.HostState, list[Share]]:
    """Return the shares of hosts on which Placement counts so much.

    The cells' databases tell of many hosts at once, but lack claims in flight,
    one end of each move, and flavors' overrides of their size. Placement is
    asked wherever the sums differ.
    """
    result = _settled(used)
    for host, found in result.items():
        if total(found)[:2] != used[host][:2].tolist():
            result[host] = list(claimed(host.uuid).values())
    return result


def claimed(node: str, without: str = '') -> dict[str, Share]:
    """Return each claim on a node by its consumer, leaving out one of them."""
    claims = get(f'/resource_providers/{node}/allocations')['allocations']
    claims.pop(without, None)
    if not claims:
        return {}
    mapping = api_models.InstanceMapping
    query = sqlalchemy.select(mapping.instance_uuid, mapping.project_id).where(
        mapping.instance_uuid.in_(claims)
    )
    try:
        owners = dict(databases.api_rows(query))
    except exception.Refused as error:
        LOG.debug('Could not look up the owners of instances: %s', error)
        owners = {}
    return {
        consumer: Share(
            # A migration holds the room on the host that it leaves.
            owners.get(consumer)
            or get(f'/allocations/{consumer}').get('project_id', ''),
            1,
            *placement.merge_cpus(placement.vector(claim['resources'])),
        )
        for consumer, claim in claims.items()
    }


def providers(instance: str) -> set[str]:
    """Return the providers on which an instance has a claim."""
    return set(get(f'/allocations/{instance}')['allocations'])


def _settled(
    hosts: Collection[host_manager.HostState],
) -> dict[host_manager.HostState, list[Share]]:
    by_cell = collections.defaultdict(set)
    for host in hosts:
        by_cell[host.cell_uuid].add(host.host)
    row, sum_of = models.Instance, sqlalchemy.func.sum
    by_node = collections.defaultdict(list)
    for cell, names in by_cell.items():
        query = (
            sqlalchemy.select(
                *(row.host, row.node, row.project_id, sqlalchemy.func.count()),
                *(sum_of(row.vcpus), sum_of(row.memory_mb)),
            )
            .where(row.deleted == 0, row.host.in_(names))
            .group_by(row.host, row.node, row.project_id)
        )
        try:
            rows = databases.cell_rows(cell, query)
        except exception.Refused as error:
            LOG.warning('Could not sum the instances: %s', error)
            continue
        for name, node, project, *numbers in rows:
            by_node[name, node].append(Share(project, *map(int, numbers)))
    return {host: by_node[host.host, host.nodename] for host in hosts}


def _with_room(condition: str = '') -> dict[str, Any]:
    path = f'/allocation_candidates?resources=MEMORY_MB:1{condition}'
    return dict(get(path)['provider_summaries'])


def get(path: str, unless: int | None = None) -> Any:
    """Return Placement's answer, or None for the status ``unless``.

    Raises Unavailable for any other failure.
    """
    return _call('get', unless, path)


def put(path: str, body: Any, unless: int | None = None) -> Any:
    """Change something in Placement, and answer as ``get`` does."""
    return _call('put', unless, path, body)


def _call(method: str, unless: int | None, *arguments: Any) -> Any:
    try:
        send = getattr(report.report_client_singleton(), method)
        reply = send(*arguments, version=_MICROVERSION)
        if reply.status_code == unless:
            return None
        reply.raise_for_status()
        return reply.json()
    except Exception as error:
        raise exception.Unavailable(
            f'Placement failed with {error!r}'
        ) from None
