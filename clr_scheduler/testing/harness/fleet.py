"""What the public APIs tell about the compute nodes."""

from collections.abc import Collection
import dataclasses
from typing import Any

from clr_scheduler.labels import keys


@dataclasses.dataclass(frozen=True)
class Node:
    uuid: str
    host: str
    free_memory_mb: int
    #: Placement holds something on it: an instance, or one end of a move.
    running: bool


def working(admin: Any) -> list[Node]:
    """The hypervisors that are up and enabled, in the order of their UUIDs."""
    nodes = []
    for each in admin.compute.hypervisors(details=True):
        path = f'/resource_providers/{each.id}'
        if (each.state, each.status) != (
            'up',
            'enabled',
        ) or each.hypervisor_type == 'ironic':
            continue
        ram = _get(admin, path, 'inventories')['MEMORY_MB']
        used = _get(admin, path, 'usages')
        capacity = int(
            (ram['total'] - ram['reserved']) * ram['allocation_ratio']
        )
        host = each.service_details['host']
        nodes.append(
            Node(
                each.id, host, capacity - used['MEMORY_MB'], any(used.values())
            )
        )
    return sorted(nodes, key=lambda node: node.uuid)


def unlabelled(admin: Any) -> list[Node]:
    labelled = {
        host
        for aggregate in admin.compute.aggregates()
        if any(keys.ours(aggregate.metadata.items()))
        for host in aggregate.hosts
    }
    return [node for node in working(admin) if node.host not in labelled]


def open_hosts(
    nodes: Collection[Node], memory_mb: int, count: int, sharded: bool
) -> set[str]:
    """The open set, stated apart from the plugin's code so as to check it."""
    fitting = [node for node in nodes if node.free_memory_mb >= memory_mb]
    running = [node for node in fitting if node.running]
    empty = [node for node in fitting if not node.running]
    chosen = (running + empty)[:count] + (
        running[: 3 * count] if sharded else []
    )
    return {node.host for node in chosen}


def _get(admin: Any, path: str, field: str) -> Any:
    return admin.placement.get(f'{path}/{field}', raise_exc=True).json()[field]
