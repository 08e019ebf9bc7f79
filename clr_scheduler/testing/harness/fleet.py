"""What the public APIs tell about the compute nodes."""

from collections.abc import Collection
import dataclasses
from typing import Any

from clr_scheduler.conf import options
from clr_scheduler.labels import keys


@dataclasses.dataclass(frozen=True)
class Node:
    """A compute node, and its RAM."""

    uuid: str
    host: str
    memory_mb: int
    free_memory_mb: int
    #: Placement holds something on it: an instance, or one end of a move.
    running: bool


def working(admin: Any) -> list[Node]:
    """List the nodes that are up and enabled, in the order of their UUIDs."""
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
                each.id,
                host,
                capacity,
                capacity - used['MEMORY_MB'],
                any(used.values()),
            )
        )
    return sorted(nodes, key=lambda node: node.uuid)


def unlabelled(admin: Any) -> list[Node]:
    """List the working nodes that have no label."""
    labelled = {
        host
        for aggregate in admin.compute.aggregates()
        if any(keys.ours(aggregate.metadata.items()))
        for host in aggregate.hosts
    }
    return [node for node in working(admin) if node.host not in labelled]


def open_hosts(
    nodes: Collection[Node], memory_mb: int, count: int
) -> set[str]:
    """Return the uniform draw's open set, without the plugin's code."""
    fitting = [node for node in nodes if node.free_memory_mb >= memory_mb]
    fitting.sort(key=lambda node: not node.running)
    return {node.host for node in fitting[:count]}


def roomy_hosts(nodes: Collection[Node], memory_mb: int) -> set[str]:
    """Return the hosts that one more instance leaves a quarter free."""
    return {
        node.host
        for node in nodes
        if node.free_memory_mb - memory_mb >= node.memory_mb / 4
    }


def key(admin: Any) -> bytes:
    """Return the key that the scheduler made for its shards, or else b''."""
    for aggregate in admin.compute.aggregates():
        if aggregate.name == options.KEY_AGGREGATE:
            return str(aggregate.uuid).encode()
    return b''


def _get(admin: Any, path: str, field: str) -> Any:
    return admin.placement.get(f'{path}/{field}', raise_exc=True).json()[field]
