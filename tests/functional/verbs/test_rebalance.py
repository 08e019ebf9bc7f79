"""``clr rebalance --apply`` on the embedded cloud."""

import collections
import itertools
import threading

import fixtures
from nova import exception as nova_exception

from clr_scheduler import placement
from clr_scheduler.operations import mover
from clr_scheduler.testing.embedded import client
from tests.functional.verbs import operator_base

OPTIONS = {'open_hosts': 2, 'hosts_per_project': 1, 'secret': 'key'}


def project_of(shard):
    settings = placement.Settings(**OPTIONS | {'secret': b'key'})
    return next(
        name
        for name in map('p{}'.format, itertools.count())
        if placement.shard_of(placement.Tenant(name), settings) == shard
    )


A, B = project_of(0), project_of(1)


class RebalanceTest(operator_base.TestCase):
    def spread(self, *hosts, **options):
        """Start a cloud with these projects' instances on its hosts."""
        self.start(len(hosts), **OPTIONS, **options)
        for number, projects in enumerate(hosts):
            for project in projects:
                self.put(project, f'host{number}')

    def put(self, project, host):
        owner = client.Client(self.cloud.url, project, admin=True)
        (server,) = owner.launch('small', host=host)
        self.assertEqual(host, server['OS-EXT-SRV-ATTR:host'])
        return server

    def held(self):
        found = collections.defaultdict(set)
        for each in self.admin.active_servers():
            found[each['OS-EXT-SRV-ATTR:host']].add(each['tenant_id'])
        return sorted(map(sorted, found.values()))

    def on_migration(self, hook):
        """Call hook(instance, destination) as each migration begins."""
        for service in self.cloud.computes.values():
            driver = service.manager.driver

            def hooked(context, instance, to, *rest, go=driver.live_migration):
                hook(instance.uuid, to)
                return go(context, instance, to, *rest)

            self.patch(driver, 'live_migration', hooked)

    def test_each_move_waits_for_its_room_and_a_later_run_goes_on(self):
        # The second move needs the slot that the first one frees.
        self.spread([A, A], [B, B, A], [B], slots=3)
        self.live_migrate(self.put(B, 'host2'), 'host0')
        planned = self.report('rebalance', 1)['moves']
        (moved,) = (m['server'] for m in planned if m['host'] == 'host0')
        spared = self.report('rebalance --spare-moved 1d', 1)['moves']
        self.assertNotIn(moved, [each['server'] for each in spared])
        begun, gate = [], threading.Event()
        self.addCleanup(gate.set)
        self.on_migration(lambda *move: (begun.append(move), gate.wait(300)))

        line = 'rebalance --apply --max-in-flight 9'
        report = self.report(f'{line} --timeout 1', 1)
        self.assertIn('still moving', report['notes'][-1])
        threading.Timer(1, gate.set).start()
        self.report(line, 0)
        self.assertEqual([(m['server'], m['to']) for m in planned], begun)
        self.assertEqual({1}, set(map(len, self.held())))

    def test_it_plans_anew_after_a_refusal_and_after_a_newcomer(self):
        self.spread([A, A, B], [], [], [])
        move_all, named = mover.Mover._move_all, []

        def hindered(worker, tenancy, todo):
            named.append(todo[0].to)
            if len(named) == 1:
                self.refuse_on(named[0])
            elif len(named) == 2:
                self.put(A, named[1])
            move_all(worker, tenancy, todo)

        self.patch(mover.Mover, '_move_all', hindered)
        (move,) = self.report('rebalance --apply', 0)['moves']
        self.assertEqual((3, named[2]), (len(set(named)), move['to']))
        self.assertEqual(sorted([[A], [A], [B]]), self.held())

    def refuse_on(self, host):
        self.useFixture(
            fixtures.MockPatchObject(
                self.cloud.computes[host].manager.driver,
                'check_can_live_migrate_destination',
                side_effect=nova_exception.MigrationPreCheckError(
                    reason='CPU'
                ),
            )
        )

    def test_enforce_lets_a_stranger_leave_before_its_host_fills(self):
        self.start(2)
        self.admin.create_aggregate('secret', ['host0'], operator_base.SECRET)
        self.launch(hints=operator_base.SECRET)
        self.cloud.establish('admin')
        self.launch_on('host1')
        self.add_host('host2')
        # Now each is on a host of the other's label.
        (old,) = (
            each['id']
            for each in self.admin.call('GET', 'os-aggregates')['aggregates']
            if each['name'] == 'secret'
        )
        path = f'os-aggregates/{old}/action'
        self.admin.call('POST', path, {'remove_host': {'host': 'host0'}})
        self.admin.call('POST', path, {'add_host': {'host': 'host1'}})
        beside = []
        self.on_migration(lambda _, to: beside.append(self.count_on(to)))
        self.report('enforce --apply', 0)
        self.assertEqual([0, 0], beside)

    def count_on(self, host):
        manager = self.cloud.computes[host].manager
        return len(manager.driver.list_instance_uuids())
