"""The scenarios that check labels, and the list of all scenarios.

Each returns what it saw, or raises Failure or Skip.
"""

from collections.abc import Callable
import dataclasses
from typing import Any

from openstack import exceptions as sdk_exceptions

from clr_scheduler.common import commands
from clr_scheduler.testing.harness import draw_scenarios
from clr_scheduler.testing.harness import expect
from clr_scheduler.testing.harness import fleet
from clr_scheduler.testing.harness import hooks
from clr_scheduler.testing.harness import workbench


def uncleared(bench: workbench.Workbench) -> str:
    """A project is refused a label that it is not cleared for."""
    tenant = bench.tenant()
    label = {'clr:compartments': bench.name}
    bench.label(1, label)
    expect.refused(
        bench.launch(tenant, bench.flavor(specs=label)), 'the flavor'
    )
    expect.refused(bench.launch(tenant, bench.flavor(), label), 'the hint')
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
        """Launch a plain server, and then return a labelled one.

        The plain one's host would win if labels were lost.
        """
        plain = bench.launch(self.tenant, self.plain_flavor)
        expect.on(self.outside, plain, 'an unlabelled launch')
        server = bench.launch(self.tenant, self.labelled_flavor)
        expect.on(self.inside, server, 'a labelled flavor')
        return server


def labels(bench: workbench.Workbench) -> str:
    """Labelled instances land only on matching nodes, and others never do."""
    split = _Split.make(bench, 1)
    for _ in range(2):
        split.launch_labelled(bench)
    hinted = bench.launch(split.tenant, split.plain_flavor, split.label)
    expect.on(split.inside, hinted, 'a labelled hint')
    return f'labelled on {expect.listed(split.inside)} alone'


def moves(bench: workbench.Workbench) -> str:
    """Migration, resize and unshelve keep the label."""
    split = _Split.make(bench, 2)
    server = split.launch_labelled(bench)
    larger = bench.flavor(2 * workbench.SMALL_MB, split.label)
    admin, own = bench.admin.compute, split.tenant.compute

    def after(what: str, must_move: bool) -> Any:
        now = bench.confirmed(server.id)
        # With one labelled node, a move has nowhere to go and must not go.
        elsewhere = split.inside - {server.compute_host}
        expect.on((must_move and elsewhere) or split.inside, now, what)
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
    return f'stayed on {expect.listed(split.inside)}'


def evacuation(bench: workbench.Workbench) -> str:
    """Evacuation keeps the label."""
    bench.target.need_control()
    split = _Split.make(bench, 2)
    if len(split.inside) < 2:
        raise hooks.Skip('needs three nodes, two of them free to label')
    server = split.launch_labelled(bench)
    source, server = server.compute_host, bench.evacuate(server)
    expect.on(split.inside - {source}, server, 'evacuation')
    return f'from {source} to {server.compute_host}'


def policy_edit(bench: workbench.Workbench) -> str:
    """An edit to the policy takes effect while the scheduler runs."""
    split = _Split.make(bench, 1)
    split.launch_labelled(bench)
    bench.policy.set(split.tenant.current_project_id)
    # Several, since each worker must notice.
    for _ in range(4):
        server = bench.launch(split.tenant, split.labelled_flavor)
        expect.refused(server, 'a revoked clearance')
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
        expect.on(burst[server.id], server, 'a launch in the burst')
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
    expect.on(inside, bench.launch(tenant, flavor), 'a labelled project')
    bench.policy.spoil()

    for verb in 'reload-scheduler', 'kill-workers':
        control(verb)
        # Twice, so that more than one worker is asked.
        for _ in range(2):
            expect.refused(
                bench.launch(stranger, flavor, host=min(inside)),
                f'after {verb}, a public launch on a {level} host',
            )
            expect.on(
                inside,
                bench.launch(tenant, flavor),
                f'after {verb}, a labelled project',
            )
    return f'{expect.listed(inside)} stayed {level} through SIGHUP and SIGKILL'


def sub_project(bench: workbench.Workbench) -> str:
    """A project that is not listed has its nearest listed ancestor's label."""
    level = bench.policy.levels[-1]
    top = bench.tenant()
    leaf = bench.tenant(parent=bench.tenant(parent=top))
    flavor = bench.flavor()
    inside = bench.label(1, {'clr:level': level})
    bench.policy.set(top.current_project_id, label={'level': level})
    expect.on(inside, bench.launch(leaf, flavor), 'a grandchild')
    return f'a grandchild went to {expect.listed(inside)}'


ALL: dict[str, Callable[[workbench.Workbench], str]] = {
    each.__name__.replace('_', '-'): each
    for each in (
        draw_scenarios.open_set,
        draw_scenarios.own_nodes,
        draw_scenarios.shards,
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
