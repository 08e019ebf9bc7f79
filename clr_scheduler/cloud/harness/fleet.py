"""What the public APIs tell about the compute nodes."""

import collections
from collections.abc import Collection
import dataclasses
from typing import Any

from clr_scheduler.labels import keys


@dataclasses.dataclass(frozen=True)
class Node:
    uuid: str
    host: str
    free_memory_mb: int
    #: The owner of each instance on it.
    projects: list[str]


def unlabelled(admin: Any) -> list[Node]:
    """The nodes that are up and have no label, in the order of their UUIDs."""
    labelled = {
        host
        for aggregate in admin.compute.aggregates()
        if any(keys.ours(aggregate.metadata.items()))
        for host in aggregate.hosts
    }
    owners = collections.defaultdict(list)
    for server in admin.compute.servers(all_projects=True):
        owners[server.compute_host].append(server.project_id)
    nodes = []
    for each in admin.compute.hypervisors(details=True):
        host = each.service_details['host']
        if (each.state, each.status) == (
            'up',
            'enabled',
        ) and host not in labelled:
            nodes.append(
                Node(each.id, host, _free(admin, each.id), owners[host])
            )
    return sorted(nodes, key=lambda node: node.uuid)


def open_hosts(
    nodes: Collection[Node], memory_mb: int, count: int, sharded: bool
) -> set[str]:
    """The open set, stated apart from the plugin's code so as to check it."""
    fitting = [node for node in nodes if node.free_memory_mb >= memory_mb]
    running = [node for node in fitting if node.projects]
    empty = [node for node in fitting if not node.projects]
    chosen = (running + empty)[:count] + (
        running[: 3 * count] if sharded else []
    )
    return {node.host for node in chosen}


def _free(admin: Any, provider: str) -> int:
    path = f'/resource_providers/{provider}'
    inventories = admin.placement.get(f'{path}/inventories').json()
    if not (ram := inventories.get('inventories', {}).get('MEMORY_MB')):
        return 0
    used = admin.placement.get(f'{path}/usages').json()['usages']['MEMORY_MB']
    return int(
        (ram['total'] - ram['reserved']) * ram['allocation_ratio'] - used
    )
