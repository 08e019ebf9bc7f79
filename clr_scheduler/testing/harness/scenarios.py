"""The scenarios. Each returns what it saw, or raises Failure or Skip."""

from collections.abc import Callable
from collections.abc import Collection
import dataclasses
from typing import Any

from openstack import exceptions as sdk_exceptions

from clr_scheduler.common import commands
from clr_scheduler.testing.harness import fleet
from clr_scheduler.testing.harness import hooks
from clr_scheduler.testing.harness import workbench

_MOST_LAUNCHES = 24


def open_set(bench: workbench.Workbench) -> str:
    """Launches land on the open nodes, and another opens when one fills."""
    target, nodes = bench.target, fleet.unlabelled(bench.admin)
    if len(nodes) <= target.open_hosts:
        raise hooks.Skip(f'needs more than {target.open_hosts} nodes')
    # Filling nodes is for an idle cloud. Elsewhere small launches must do.
    idle = not any(node.running for node in nodes)
    smallest = min(node.free_memory_mb for node in nodes)
    memory_mb = smallest // 3 if idle else workbench.SMALL_MB
    tenants = [bench.tenant() for _ in range(2)]
    flavor = bench.flavor(memory_mb)

    first: set[str] = set()
    for count in range(1, _MOST_LAUNCHES + 1 if idle else 7):
        opened = fleet.open_hosts(
            fleet.unlabelled(bench.admin),
            memory_mb,
            target.open_hosts,
            sharded=target.hosts_per_project is not None,
        )
        first = first or opened
        if len(first) == len(nodes):
            raise hooks.Skip('every node is open, so any placement would pass')
        server = bench.launch(tenants[count % 2], flavor)
        _expect_on(opened, server, 'a launch')
        if server.compute_host not in first:
            return (
                f'{count} launches; {server.compute_host} opened in its turn'
            )
    return f'{count} launches on open nodes, too few to fill one'


def own_nodes(bench: workbench.Workbench) -> str:
    """Each project keeps to its own nodes."""
    most = bench.target.hosts_per_project
    if most is None:
        raise hooks.Skip('is for the sharded draw')
    if (
        min(len(fleet.unlabelled(bench.admin)), bench.target.open_hosts)
        <= most
    ):
        raise hooks.Skip(f'needs more than {most} open nodes')

    def nodes_of_a_new_project(launches: int) -> set[str]:
        tenant, flavor = bench.tenant(), bench.flavor()
        servers = [bench.launch(tenant, flavor) for _ in range(launches)]
        bench.check_guests()
        # Or else packing would pass too, once a node filled.
        bench.delete_servers()
        return {_host_of(server, 'a launch') for server in servers}

    seen = own = nodes_of_a_new_project(3 * most + 3)
    if len(own) > most:
        raise hooks.Failure(f'one project got {_listed(own)}')
    # By chance, this many fall on the same nodes less than once in a million.
    for _ in range(14 * (most + 1)):
        if len(seen := seen | nodes_of_a_new_project(1)) > most:
            return f'one kept to {_listed(own)}; all got {_listed(seen)}'
    raise hooks.Failure(f'every project got {_listed(seen)}')


def uncleared(bench: workbench.Workbench) -> str:
    """A project is refused a label that it is not cleared for."""
    tenant = bench.tenant()
    label = {'clr:compartments': bench.name}
    bench.label(1, label)
    _expect_refused(
        bench.launch(tenant, bench.flavor(specs=label)), 'the flavor'
    )
    _expect_refused(bench.launch(tenant, bench.flavor(), label), 'the hint')
    return 'refused by flavor and by hint'


@dataclasses.dataclass
class _Split:
    """A cloud with some hosts labelled, and a project cleared for them."""

    tenant: Any
    label: dict[str, str]
    plain_flavor: str
    labelled_flavor: str
    inside: set[str]
    outside: set[str]

    @classmethod
    def make(cls, bench: workbench.Workbench, hosts: int) -> '_Split':
        level = bench.policy.levels[-1]
        tenant = bench.tenant()
        bench.policy.set(
            tenant.current_project_id,
            clearance={'level': level, 'compartments': [bench.name]},
        )
        label = {'clr:level': level, 'clr:compartments': bench.name}
        inside = bench.label(hosts, label)
        outside = {node.host for node in fleet.unlabelled(bench.admin)}
        return cls(
            tenant,
            label,
            bench.flavor(),
            bench.flavor(specs=label),
            inside,
            outside,
        )

    def launch_labelled(self, bench: workbench.Workbench) -> Any:
        """Behind a plain launch, whose host would win if labels were lost."""
        plain = bench.launch(self.tenant, self.plain_flavor)
        _expect_on(self.outside, plain, 'an unlabelled launch')
        server = bench.launch(self.tenant, self.labelled_flavor)
        _expect_on(self.inside, server, 'a labelled flavor')
        return server


def labels(bench: workbench.Workbench) -> str:
    """Labelled instances land only on matching nodes, and others never do."""
    split = _Split.make(bench, 1)
    for _ in range(2):
        split.launch_labelled(bench)
    hinted = bench.launch(split.tenant, split.plain_flavor, split.label)
    _expect_on(split.inside, hinted, 'a labelled hint')
    return f'labelled on {_listed(split.inside)} alone'


def moves(bench: workbench.Workbench) -> str:
    """Migration, resize and unshelve keep the label."""
    split = _Split.make(bench, 2)
    server = split.launch_labelled(bench)
    larger = bench.flavor(2 * workbench.SMALL_MB, split.label)
    admin, own = bench.admin.compute, split.tenant.compute

    def after(what: str, must_move: bool) -> Any:
        now = bench.settled(server.id)
        if now.status == 'VERIFY_RESIZE':
            admin.confirm_server_resize(now)
            workbench.wait(
                what, lambda: bench.settled(now.id).status == 'ACTIVE'
            )
            now = bench.settled(now.id)
        # With one labelled node, a move has nowhere to go and must not go.
        elsewhere = split.inside - {server.compute_host}
        _expect_on((must_move and elsewhere) or split.inside, now, what)
        bench.check_guests()
        return now

    admin.migrate_server(server)
    server = after('cold migration', True)
    try:
        admin.live_migrate_server(server, block_migration='auto')
    except sdk_exceptions.BadRequestException as error:
        if len(split.inside) > 1 or 'No valid host' not in str(error):
            raise
    server = after('live migration', True)
    own.resize_server(server.id, split.plain_flavor)
    if bench.settled(server.id).status != 'ACTIVE':
        raise hooks.Failure('a resize that sheds the label was not refused')
    own.resize_server(server.id, larger)
    server = after('resize', False)
    if len(split.inside) > 1 and server.flavor.ram != 2 * workbench.SMALL_MB:
        raise hooks.Failure('a resize that keeps the label was refused')

    own.shelve_server(server.id)
    if bench.settled(server.id).status == 'SHELVED':
        admin.shelve_offload_server(server)
    workbench.wait(
        'shelving', lambda: not bench.settled(server.id).compute_host
    )
    own.unshelve_server(server.id)
    after('unshelve', False)
    return f'stayed on {_listed(split.inside)}'


def evacuation(bench: workbench.Workbench) -> str:
    """Evacuation keeps the label."""
    control = bench.target.need_control()
    split = _Split.make(bench, 2)
    if len(split.inside) < 2:
        raise hooks.Skip('needs three nodes, two of them free to label')
    server = split.launch_labelled(bench)
    admin, source = bench.admin.compute, server.compute_host
    (service,) = admin.services(host=source, binary='nova-compute')

    def recover() -> None:
        try:
            control('start-compute', source)
        finally:
            # Nova refuses until the service has cleaned up after the move.
            workbench.wait(
                f'{source} to come back. It is still forced down',
                lambda: (
                    admin.put(
                        f'/os-services/{service.id}',
                        json={'forced_down': False},
                        microversion='2.53',
                    ).ok
                ),
            )

    with commands.uninterrupted():
        try:
            control('kill-compute', source)
            admin.update_service_forced_down(service, forced=True)
            admin.evacuate_server(server)
            server = bench.settled(server.id)
        finally:
            recover()
    if server.status == 'SHUTOFF':
        admin.start_server(server)
    _expect_on(split.inside - {source}, bench.settled(server.id), 'evacuation')
    return f'from {source} to {server.compute_host}'


def policy_edit(bench: workbench.Workbench) -> str:
    """An edit to the policy takes effect while the scheduler runs."""
    split = _Split.make(bench, 1)
    split.launch_labelled(bench)
    bench.policy.set(split.tenant.current_project_id)
    # Several, since each worker must notice.
    for _ in range(4):
        server = bench.launch(split.tenant, split.labelled_flavor)
        _expect_refused(server, 'a revoked clearance')
    return 'granted, used and revoked'


def scheduler_crash(bench: workbench.Workbench) -> str:
    """Killing the scheduler during a burst misplaces nothing."""
    control = bench.target.need_control()
    split = _Split.make(bench, 1)
    kinds = [
        (split.labelled_flavor, split.inside),
        (split.plain_flavor, split.outside),
    ]
    burst = {}
    for number, (flavor, hosts) in enumerate(kinds * 4):
        burst[bench.request(split.tenant, flavor)] = hosts
        if number == 4:
            with commands.uninterrupted():
                try:
                    control('kill-scheduler')
                finally:
                    control('start-scheduler')

    # Nova may give up on a request that the dead scheduler held.
    servers = [s for s in map(bench.settled, burst) if s.status != 'ERROR']
    for server in servers:
        _expect_on(burst[server.id], server, 'a launch in the burst')
    split.launch_labelled(bench)
    return f'{len(servers)} of {len(burst)} placed, all rightly'


def new_worker(bench: workbench.Workbench) -> str:
    """A worker that is forked again knows the labels and the policy."""
    control = bench.target.need_control()
    level = bench.policy.levels[-1]
    tenant, stranger = bench.tenant(), bench.tenant(role='admin')
    flavor = bench.flavor()
    inside = bench.label(1, {'clr:level': level})
    bench.policy.set(tenant.current_project_id, label={'level': level})
    _expect_on(inside, bench.launch(tenant, flavor), 'a labelled project')
    bench.policy.spoil()

    for verb in 'reload-scheduler', 'kill-workers':
        control(verb)
        # Twice, so that more than one worker is asked.
        for _ in range(2):
            _expect_refused(
                bench.launch(stranger, flavor, host=min(inside)),
                f'after {verb}, a public launch on a {level} host',
            )
            _expect_on(
                inside,
                bench.launch(tenant, flavor),
                f'after {verb}, a labelled project',
            )
    return f'{_listed(inside)} stayed {level} through SIGHUP and SIGKILL'


def sub_project(bench: workbench.Workbench) -> str:
    """A project that is not listed has its nearest listed ancestor's label."""
    level = bench.policy.levels[-1]
    top = bench.tenant()
    leaf = bench.tenant(parent=bench.tenant(parent=top))
    flavor = bench.flavor()
    inside = bench.label(1, {'clr:level': level})
    bench.policy.set(top.current_project_id, label={'level': level})
    _expect_on(inside, bench.launch(leaf, flavor), 'a grandchild')
    return f'a grandchild went to {_listed(inside)}'


ALL: dict[str, Callable[[workbench.Workbench], str]] = {
    each.__name__.replace('_', '-'): each
    for each in (
        open_set,
        own_nodes,
        uncleared,
        labels,
        moves,
        policy_edit,
        evacuation,
        scheduler_crash,
        new_worker,
        sub_project,
    )
}


def _host_of(server: Any, what: str) -> str:
    if server.status != 'ACTIVE':
        fault = (server.fault or {}).get('message', '')
        raise hooks.Failure(f'{what} ended in {server.status}. {fault}')
    return str(server.compute_host)


def _expect_on(hosts: Collection[str], server: Any, what: str) -> None:
    """With no hosts, expect a refusal."""
    if not hosts:
        _expect_refused(server, what)
    elif (host := _host_of(server, what)) not in hosts:
        raise hooks.Failure(f'{what} went to {host}, not {_listed(hosts)}')


def _expect_refused(server: Any, what: str) -> None:
    if 'No valid host' not in (server.fault or {}).get('message', ''):
        raise hooks.Failure(
            f'{what} should be refused, but the server is {server.status} '
            f'on {server.compute_host}'
        )


def _listed(hosts: Collection[str]) -> str:
    return ', '.join(sorted(hosts))
