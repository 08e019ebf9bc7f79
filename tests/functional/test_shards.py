"""Shards on real Nova: probation, the key, moves, alternates and races."""

import collections
from concurrent import futures
import datetime
import itertools
import threading

from nova import context
from nova.db.api import api as api_db
from nova.db.api import models
from nova.scheduler import manager
from oslo_utils import timeutils

from clr_scheduler import placement
from clr_scheduler.conf import options
from clr_scheduler.nova_adapter import promises
from clr_scheduler.nova_adapter.fast import manager as fast_manager
from clr_scheduler.placement import model
from tests import fleet
from tests.functional import base
from tests.functional import fleet_base
from tests.unit import nova_objects

SETTINGS = placement.Settings(secret=b'key')


def shard(project, **fields):
    return placement.shard_of(placement.Tenant(project, **fields), SETTINGS)


def projects_in(number):
    return (f'p{n}' for n in itertools.count() if shard(f'p{n}') == number)


def establish(*projects):
    """Record an instance of each that was launched and deleted long ago."""
    rows = [
        {
            'instance_uuid': nova_objects.new_uuid(),
            'project_id': project,
            'queued_for_delete': True,
            'created_at': timeutils.utcnow() - datetime.timedelta(days=8),
        }
        for project in projects
    ]
    with api_db.get_engine().begin() as connection:
        connection.execute(models.InstanceMapping.__table__.insert(), rows)


class ShardTestCase(base.TestCase):
    def start_shards(self, hosts, **options):
        """Give the cloud a victim, and an attacker in another shard."""
        self.start(hosts, secret='key', **options)
        victim, attacker = next(projects_in(0)), next(projects_in(1))
        establish(victim, attacker)
        self.victim = self.cloud.tenant(victim)
        self.tenant = self.cloud.tenant(attacker)

    def spills(self):
        return [x for x in self.cloud.log.splitlines() if 'Spill onto' in x]


class MoveTest(ShardTestCase):
    def test_an_unconfirmed_resize_holds_both_its_hosts(self):
        self.start_shards(
            3, hosts_per_project=1, open_hosts=16, spill='refuse'
        )
        (server,) = self.tenant.launch('small')
        held = {self.node_of(server)}
        self.resize(server, 'large')
        held.add(self.node_of(server))
        self.cloud.report_usage()
        (free,) = set(self.order) - held
        self.assertEqual(
            [free] * 16, self.launch(count=16, tenant=self.victim)
        )
        self.assertNoValidHost(tenant=self.victim)

        self.confirm(server)
        self.cloud.report_usage()
        (left,) = held - {self.node_of(server)}
        self.assertEqual([left], self.launch(tenant=self.victim))

    def test_a_resize_that_left_a_mixed_host_keeps_it_mixed(self):
        self.start_shards(3)
        (server,) = self.tenant.launch('small')
        source = self.node_of(server)
        admin = type(self.admin)(
            self.cloud.url, self.victim.project, admin=True
        )
        admin.launch('small', host=source)
        self.resize(server, 'large')
        self.cloud.report_usage()
        (free,) = set(self.order) - {source, self.node_of(server)}
        self.assertEqual([free] * 2, self.launch(count=2, tenant=self.victim))

    def test_resizes_down_that_are_never_confirmed_count_as_hoarding(self):
        # With k = 1, the limit is then three hosts.
        self.patch(model, 'GROUP_QUOTA', 2)
        self.start_shards(6, hosts_per_project=1, open_hosts=16)
        self.admin.create_flavor('whole', 16, 32768)
        for _ in range(2):
            (server,) = self.tenant.launch('whole')
            self.assertEqual(
                'VERIFY_RESIZE', self.resize(server, 'small')['status']
            )
        self.assertNoValidHost('whole')
        self.assertIn('alone on many hosts', self.refusals()[-1])

    def test_a_failed_build_reaches_no_other_shard(self):
        self.start_shards(3, hosts_per_project=1, open_hosts=16)
        (theirs,) = self.launch(tenant=self.victim)
        for name in set(self.order) - {theirs}:
            self.cloud.computes[name].driver.broken = True
        for count in 1, 2:
            for server in self.tenant.launch('small', count):
                self.assertEqual('ERROR', server['status'])
        # An empty host is an alternate, though.
        drawn = self.decisions()[-1].split('host=')[1].split()[0]
        (spare,) = set(self.order) - {theirs, drawn}
        self.cloud.computes[spare].driver.broken = False
        self.assertEqual([spare], self.launch())

    def test_a_forged_rebuild_hint_gains_no_alternate(self):
        self.start_shards(2, hosts_per_project=1, open_hosts=16)
        (theirs,) = self.launch(tenant=self.victim)
        (ours,) = set(self.order) - {theirs}
        self.cloud.computes[ours].driver.broken = True
        self.forge_rebuild_hint()
        self.assertEqual('ERROR', self.tenant.launch('small')[0]['status'])

    def test_an_alternate_that_empties_stays_held_while_the_build_lasts(self):
        victim = next(projects_in(0))
        self.start_shards(
            2, policy={'projects': {victim: {'dedicated': True}}}
        )
        (decoy,) = self.tenant.launch('small')
        (other,) = set(self.order) - {self.node_of(decoy)}
        building, go_on = threading.Event(), threading.Event()
        self.patch(
            self.cloud.computes[other].driver,
            'spawn',
            lambda *_, **__: (building.set(), go_on.wait(120)),
        )
        with futures.ThreadPoolExecutor(1) as pool:
            slow = pool.submit(self.launch)
            self.assertTrue(building.wait(120))
            self.tenant.delete(decoy)
            self.assertNoValidHost(tenant=self.victim)
            go_on.set()
            self.assertEqual([other], slow.result())
        self.launch(tenant=self.victim)

    def test_lost_claims_spill_rather_than_fail(self):
        self.start_shards(2, hosts_per_project=1, open_hosts=16)
        (theirs,), (ours,) = self.launch(tenant=self.victim), self.launch()
        self.before_filters(
            lambda _: self.allocate(
                self.providers()[ours], self.tenant.project, VCPU=15
            )
        )
        self.assertEqual([theirs], self.launch())
        (line,) = self.spills()
        self.assertIn(f'host={theirs} ', line)

    def test_a_host_is_free_again_as_soon_as_its_instance_is_gone(self):
        self.start_shards(1, spill='refuse')
        self.tenant.delete(*self.tenant.launch('small'))
        path = f'/resource_providers/{self.providers()["host0"]}/allocations'
        self.wait_for(lambda: not self.placement('get', path)['allocations'])
        self.launch(tenant=self.victim)


class TenantTest(ShardTestCase):
    def test_new_accounts_meet_no_established_one_until_trusted_or_aged(self):
        self.start_shards(
            4, hosts_per_project=1, open_hosts=16, policy={'projects': {}}
        )
        _, new, trusted, aged = itertools.islice(projects_in(0), 4)
        self.policy.replace({'projects': {trusted: {'trusted': True}}})
        # Leave the shard no empty host to prefer.
        (theirs,) = self.launch(tenant=self.victim)
        (apart,) = self.launch(tenant=self.cloud.tenant(new))
        for name in set(self.order) - {theirs, apart}:
            self.set_service(name, status='disabled')
        self.assertNotEqual(theirs, apart)
        self.assertEqual(
            [theirs], self.launch(tenant=self.cloud.tenant(trusted))
        )
        self.assertEqual([apart], self.launch(tenant=self.cloud.tenant(aged)))

        # The host stays a probation host while one of its tenants is new.
        establish(aged)
        self.assertEqual([theirs], self.launch(tenant=self.cloud.tenant(aged)))
        self.assertEqual([apart], self.launch(tenant=self.cloud.tenant(new)))
        self.assertEqual([], self.spills())

    def test_without_a_secret_the_key_is_an_aggregates_and_is_never_logged(
        self,
    ):
        self.start(1)
        (made,) = self.admin.call('GET', 'os-aggregates')['aggregates']
        self.assertEqual(
            (options.KEY_AGGREGATE, []), (made['name'], made['hosts'])
        )
        self.cloud.restart_scheduler(self.nova_conf())
        self.launch()
        *_, placer = self.cloud.scheduler.manager.host_manager.enabled_filters
        state = placer.placer.begin(nova_objects.spec())
        self.assertEqual(
            made['uuid'].encode(), state.occupancy.shards.settings.secret
        )
        self.assertNotIn(made['uuid'], self.cloud.log)


class FleetTest(fleet_base.FleetTestCase):
    def test_a_hoarder_is_seen_on_hosts_that_placement_does_not_offer(self):
        self.start(0, secret='key')
        hosts = [fleet.Host(f'host{n}', project='p') for n in range(14)]
        scheduler = self.cloud.scheduler.manager
        whole = fleet.request(size=fleet.HOST, project='p')
        for lone, placed in (11, True), (12, False):
            for host in hosts[:lone]:
                host.instances = 1
            self.write(hosts)
            self.map_instances('p', lone)
            self.assertEqual(placed, bool(self.select(scheduler, whole)))
        self.assertIn('alone on many hosts', self.refusals()[-1])
        self.assertTrue(self.select(scheduler, fleet.request(project='p')))

    def test_a_first_choice_that_lost_its_claim_is_held_as_an_alternate(self):
        self.patch(promises, 'CLAIM_SECONDS', 3600)
        self.start(0, secret='key', hosts_per_project=1, open_hosts=16)
        self.write(
            hosts := [fleet.Host(f'h{n}', 1, project='p') for n in range(2)]
        )
        scheduler, spec = (
            self.cloud.scheduler.manager,
            fleet.request(project='p'),
        )
        (name,) = self.select(scheduler, spec)
        (first,) = (each.uuid for each in hosts if each.name == name)
        self.before_filters(lambda _: self.allocate(first, 'p', VCPU=60))
        self.assertNotEqual([name], self.select(scheduler, spec))
        self.assertEqual([1], self.alternates)
        with promises.of_process().editing() as held:
            self.assertIn([first], [each.nodes for each in held.values()])

    def test_deleted_members_of_a_group_raise_no_limit(self):
        self.start(0, secret='key')
        self.write(
            [fleet.Host(f'h{n}', int(n < 12), project='p') for n in range(14)]
        )
        self.map_instances('p', 12)
        gone = [nova_objects.new_uuid() for _ in range(30)]
        group = nova_objects.group('soft-anti-affinity', gone)
        whole = fleet.request(
            size=fleet.HOST, project='p', instance_group=group
        )
        self.assertIsNone(self.select(self.cloud.scheduler.manager, whole))

    def test_claims_that_no_node_has_reported_cause_no_spill(self):
        self.start(0, secret='key')
        self.write(hosts := [fleet.Host(f'host{n}') for n in range(30)])
        scheduler, spec = (
            self.cloud.scheduler.manager,
            fleet.request(project='p'),
        )
        rival = next(projects_in((shard('p') + 1) % 16))
        for _ in range(12):
            (name,) = self.select(scheduler, spec)
            (node,) = (each.uuid for each in hosts if each.name == name)
            self.allocate(node, rival, VCPU=1)
        self.assertNotIn('Spill onto', self.cloud.log)

    def map_instances(self, project, count):
        table = models.InstanceMapping.__table__
        rows = [
            {'instance_uuid': nova_objects.new_uuid(), 'project_id': project}
            for _ in range(count)
        ]
        with api_db.get_engine().begin() as connection:
            connection.execute(table.delete())
            connection.execute(table.insert(), rows)

    def test_200_launches_at_once_with_late_reports_mix_no_two_shards(self):
        self.start(0, secret='key')
        self.write([fleet.Host(f'host{n}') for n in range(200)])
        projects = [f'p{n}' for n in range(40)]
        establish(*projects[4:])
        kind = (
            fast_manager.FastSchedulerManager
            if self.FAST
            else manager.SchedulerManager
        )
        workers = [kind() for _ in range(4)]
        for each in workers:
            # Or else each request would list every host's instances.
            each.host_manager._instance_info = {
                f'host{n}': {'instances': {}, 'updated': True}
                for n in range(200)
            }
        together = threading.Barrier(40, timeout=600)

        def launch(number):
            """No node ever reports, and four instances fill one."""
            if number < 40:
                together.wait()
            project = projects[number % 40]
            ((chosen, *_),) = workers[number % 4].select_destinations(
                context.get_admin_context(),
                spec_obj=fleet.request(size=(16, 512, 1), project=project),
                instance_uuids=[nova_objects.new_uuid()],
                return_objects=True,
                return_alternates=True,
            )
            return chosen.nodename, shard(
                project, on_probation=number % 40 < 4
            )

        shards = collections.defaultdict(set)
        with futures.ThreadPoolExecutor(40) as pool:
            for node, number in pool.map(launch, range(200)):
                shards[node].add(number)
        self.assertEqual({1}, set(map(len, shards.values())))
        self.assertLess(len(shards), 100)
        self.assertNotIn('Spill onto', self.cloud.log)
