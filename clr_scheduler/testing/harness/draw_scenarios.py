"""The scenarios that check the draw: open hosts, and shards."""

import dataclasses
from typing import Any

from clr_scheduler import placement
from clr_scheduler.conf import options
from clr_scheduler.testing.harness import expect
from clr_scheduler.testing.harness import fleet
from clr_scheduler.testing.harness import hooks
from clr_scheduler.testing.harness import workbench

_MOST_LAUNCHES = 24
#: So many projects are all in one shard less than once in a million.
_MOST_PROJECTS = 21


def open_set(bench: workbench.Workbench) -> str:
    """Launches land on the open nodes, and another opens when one fills."""
    target, nodes = bench.target, fleet.unlabelled(bench.admin)
    width = target.hosts_per_project or target.open_hosts
    if len(nodes) <= width:
        raise hooks.Skip(f'needs more than {width} nodes')
    # Filling nodes is for an idle cloud. Elsewhere small launches must do.
    idle = not any(node.running for node in nodes)
    smallest = min(node.free_memory_mb for node in nodes)
    memory_mb = smallest // 3 if idle else workbench.SMALL_MB
    tenant = bench.tenant()
    flavor = bench.flavor(memory_mb)

    used: set[str] = set()
    for count in range(1, _MOST_LAUNCHES + 1 if idle else 7):
        nodes = fleet.unlabelled(bench.admin)
        if target.hosts_per_project is None:
            opened = fleet.open_hosts(nodes, memory_mb, width)
        else:
            opened = used & fleet.roomy_hosts(nodes, memory_mb)
            # The key decides which node opens next.
            if len(opened) < width:
                opened = {node.host for node in nodes}
        server = bench.launch(tenant, flavor)
        expect.on(opened, server, 'a launch')
        used.add(server.compute_host)
        if len(used) > width:
            return (
                f'{count} launches; {server.compute_host} opened in its turn'
            )
    return f'{count} launches on open nodes, too few to fill one'


def own_nodes(bench: workbench.Workbench) -> str:
    """A project keeps to its own nodes, and another shard gets others."""
    most = bench.target.need_shards().hosts_per_project
    _need_empty_hosts(bench, most + 1)
    tenant = bench.tenant()
    flavor = bench.flavor()
    # A third on each could pass vcpus_per_core, and rightly open another node.
    own = {
        expect.running(bench.launch(tenant, flavor), 'a launch')
        for _ in range(2 * most)
    }
    if len(own) > most:
        raise hooks.Failure(f'one project got {expect.listed(own)}')
    for _ in range(_MOST_PROJECTS):
        other = bench.tenant()
        server = bench.launch(other, bench.flavor())
        if (host := expect.running(server, 'a launch')) not in own:
            return f'one kept to {expect.listed(own)}; another got {host}'
        # Or else packing would pass too, once a node filled.
        bench.delete_servers(other)
    raise hooks.Failure(f'every project got {expect.listed(own)}')


def shards(bench: workbench.Workbench) -> str:
    """Two shards share no node through launch, resize and every move."""
    settings = bench.target.need_shards()
    spare = _need_empty_hosts(bench, settings.hosts_per_project + 3)
    large, small = tenants_of_two_shards(bench, settings)
    flavor, larger = bench.flavor(), bench.flavor(2 * workbench.SMALL_MB)
    admin = bench.admin.compute
    # Spreading would put these on every node, and packing both on one.
    crowd = [
        bench.launch(large, flavor) for _ in range(min(len(spare) + 2, 12))
    ]
    lone = bench.launch(small, flavor)
    hosts = {each.id: expect.running(each, 'a launch') for each in crowd}

    def check(what: str, *lone_hosts: str) -> None:
        if shared := set(hosts.values()).intersection(lone_hosts):
            raise hooks.Failure(
                f'after {what}, two shards share {expect.listed(shared)}'
            )

    def moved(server: Any, what: str) -> str:
        host = expect.running(bench.confirmed(server.id), what)
        if host == server.compute_host:
            raise hooks.Failure(f'{what} left the server on {host}')
        return host

    source = expect.running(lone, 'a launch')
    check('the launches', source)

    # The source now reports no instance, yet a revert returns to it.
    small.compute.resize_server(lone.id, larger)
    resized = bench.settled(lone.id)
    if resized.status != 'VERIFY_RESIZE':
        raise hooks.Failure(f'a resize ended in {resized.status}')
    check('a resize', resized.compute_host)
    admin.migrate_server(crowd[0])
    hosts[crowd[0].id] = moved(crowd[0], 'a cold migration')
    check('a cold migration', source, resized.compute_host)
    small.compute.revert_server_resize(lone.id)
    workbench.wait(
        'the revert', lambda: bench.settled(lone.id).status == 'ACTIVE'
    )

    admin.live_migrate_server(lone, block_migration='auto')
    host = moved(lone, 'a live migration')
    check('a live migration', host)
    done = 'launch, resize, cold and live migration'
    may_kill = host in spare and host in (bench.target.hosts or spare)
    if bench.target.control is None or not may_kill:
        return f'apart through {done}; evacuation was not tried'
    evacuated = bench.evacuate(bench.settled(lone.id))
    check('an evacuation', expect.running(evacuated, 'an evacuation'))
    return f'apart through {done}, and evacuation'


def _need_empty_hosts(bench: workbench.Workbench, count: int) -> set[str]:
    """Return the empty hosts, or skip if so few would force a spill."""
    nodes = fleet.unlabelled(bench.admin)
    empty = {node.host for node in nodes if not node.running}
    if len(empty) < count:
        raise hooks.Skip(f'needs {count} empty nodes')
    return empty


def tenants_of_two_shards(
    bench: workbench.Workbench, settings: placement.Settings
) -> tuple[Any, Any]:
    """Make projects until two are in different shards."""
    if not (key := settings.secret or fleet.key(bench.admin)):
        raise hooks.Failure(
            f'there is no aggregate {options.KEY_AGGREGATE}. Turn the plugin '
            f'on, or give --secret if nova.conf sets one'
        )
    settings = dataclasses.replace(settings, secret=key)
    found = {}
    for _ in range(_MOST_PROJECTS):
        tenant = bench.tenant()
        project = placement.Tenant(tenant.current_project_id)
        found[placement.shard_of(project, settings)] = tenant
        if len(found) == 2:
            first, second = found.values()
            return first, second
    raise hooks.Failure(f'{_MOST_PROJECTS} projects are all in one shard')
