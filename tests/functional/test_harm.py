"""What tenants get under stock Nova, the plugin and the fast scheduler."""

import collections
from concurrent import futures
import json
import threading

import fixtures
from nova import context
from nova.db.main import models
from nova.scheduler import manager
from placement import db_api as placement_db
from placement.db.sqlalchemy import models as placement_models

from clr_scheduler.common import exception
from clr_scheduler.nova_adapter import groups
from clr_scheduler.nova_adapter import promises
from clr_scheduler.nova_adapter.fast import manager as fast_manager
from clr_scheduler.placement import failures
from tests import fleet
from tests import operators
from tests.functional import base
from tests.functional import fleet_base
from tests.unit import nova_objects

STOCK, PLUGIN, FAST = SCHEDULERS = 'stock', 'plugin', 'fast'
FILTERS = (
    'ComputeFilter,ServerGroupAntiAffinityFilter,ServerGroupAffinityFilter'
)


def nova_conf(test, name, extra='', filters='', weighers='', **options):
    """The same operator's settings, with the plugin or without."""
    filters = FILTERS + filters
    weighers = 'nova.scheduler.weights.all_weighers' + weighers
    if name != STOCK:
        filters += ',OpenServerFilter'
        weighers += ',clr_scheduler.weights.OpenServerWeigher'
    return test.nova_conf(
        '[filter_scheduler]\n'
        'available_filters = tests.operators.RackFilter\n'
        f'enabled_filters = {filters}\nweight_classes = {weighers}\n{extra}',
        secret='key',
        **options,
    )


def most(hosts):
    return max(collections.Counter(hosts).values())


class BuildTest(base.TestCase):
    """On compute services that really build."""

    def use(self, name, **options):
        """Change the scheduler, and give the tenant a project of its own."""
        self.cloud.restart_scheduler(
            nova_conf(self, name, **options), name == FAST
        )
        self.tenant = self.cloud.tenant(name)

    def clear(self, servers):
        for server in servers:
            self.admin.delete(server)
        self.cloud.report_usage()

    def driver(self, host):
        return self.cloud.computes[host].manager.driver

    def at_once(self, count, **kwargs):
        """Launch so that no request sees a host that another has changed."""
        barrier = threading.Barrier(count, timeout=120)
        self.before_filters(lambda _: barrier.wait())
        project = self.tenant.project

        def launch(_):
            return self.cloud.tenant(project).launch('small', **kwargs)[0]

        with futures.ThreadPoolExecutor(count) as pool:
            return list(pool.map(launch, range(count)))

    def started(self, servers):
        return [self.node_of(s) for s in servers if s['status'] == 'ACTIVE']

    def test_a_host_that_aborts_is_left_and_comes_back_once_mended(self):
        self.patch(failures, 'WAITS', (8,))
        self.start(8)
        for name in SCHEDULERS:
            self.use(name, hosts_per_project=1)
            (probe,) = self.tenant.launch('small')
            first = self.node_of(probe)
            self.clear([probe])
            self.driver(first).aborts = True
            servers = [self.tenant.launch('small')[0] for _ in range(8)]
            # The host reports a failure only with its next claim.
            self.assertEqual(6, len(self.started(servers)), name)

            self.driver(first).aborts = False
            if name == STOCK:
                self.cloud.computes[first].manager.rt.build_succeeded(first)
            else:
                self.clear(servers)
                servers = self.tenant.launch('small', 1)
                for _ in range(2):
                    self.clear(servers)
                    servers = self.tenant.launch('small')
                self.assertEqual([first], self.started(servers), name)
            self.clear(servers)

    def test_it_takes_two_tenants_failures_to_spill_past_a_host(self):
        self.start(5)
        self.use(FAST if self.FAST else PLUGIN)
        for host in self.order[1:]:
            self.launch_on(host)
        last = self.order[0]
        # This tenant's build works, so no later failure is his.
        self.clear(self.cloud.tenant('innocent').launch('small'))
        self.cloud.computes[last].manager.rt.build_failed(last)
        self.cloud.report_usage()

        self.driver(last).aborts = True
        for project, started in ('a', 0), ('a', 0), ('b', 0), ('a', 1):
            servers = self.cloud.tenant(project).launch('small')
            self.assertEqual(started, len(self.started(servers)), project)
            self.clear(servers)

    def test_members_that_launch_at_once_get_different_hosts(self):
        self.start(12)
        # Stock Nova sends all to one host, and then to the same alternates.
        for name, policy, hosts in (
            (STOCK, 'anti-affinity', range(1, 6)),
            (PLUGIN, 'anti-affinity', [6]),
            (FAST, 'anti-affinity', [6]),
            (PLUGIN, 'soft-anti-affinity', [6]),
        ):
            self.use(name)
            servers = self.at_once(6, hints=self.group(policy))
            self.assertIn(len(set(self.started(servers))), hosts, name)
            self.clear(servers)

    def test_members_spread_though_their_schedulers_share_no_memory(self):
        self.start(6)
        self.use(
            FAST if self.FAST else PLUGIN, extra='[scheduler]\nmax_attempts=1'
        )
        self.useFixture(
            fixtures.MockPatchObject(
                self.cloud.scheduler.manager.host_manager.enabled_filters[
                    -1
                ].placer,
                'promises',
                Forgetful(),
            )
        )
        servers = self.at_once(6, hints=self.group('anti-affinity'))
        self.assertEqual(sorted(self.order), sorted(self.started(servers)))

    def test_an_affinity_group_can_grow_also_after_a_restart(self):
        self.start(3, slots=8)
        self.admin.create_flavor('member', 3, 512)
        for name in SCHEDULERS:
            self.use(name, hosts_per_project=1)
            group = self.group('affinity')
            servers = self.tenant.launch('member', hints=group)
            self.use(name, hosts_per_project=1)
            servers += self.tenant.launch('large', 3)
            servers += self.tenant.launch('member', hints=group)
            self.assertEqual(5, len(self.started(servers)), name)
            self.clear(servers)


class Forgetful(promises.Promises):
    """Shows no request another's promise, as on different machines."""

    def editing(self):
        return promises.Promises().editing()


class FleetTest(fleet_base.FleetTestCase):
    """On hosts that are only rows, and report when the test says so."""

    def setUp(self):
        super().setUp()
        self.start(0)
        # A build then ends with its request.
        self.patch(promises, 'CLAIM_SECONDS', 0)

    def each(self, hosts, **options):
        """Yield each scheduler's name, with these hosts as they were."""
        for name in SCHEDULERS:
            self.write(hosts)
            self.cloud.configure(
                nova_conf(
                    self,
                    name,
                    **{
                        'extra': 'track_instance_changes = false',
                        **options,
                    },
                )
            )
            self.scheduler = (
                fast_manager.FastSchedulerManager()
                if name == FAST
                else manager.SchedulerManager()
            )
            yield name

    def claim(self, count=1, size=fleet.INSTANCE, project='p', **fields):
        """Schedule and keep the claims. Returns the hosts."""
        chosen = self.scheduler.select_destinations(
            context.get_admin_context(),
            spec_obj=fleet.request(count, size, project=project, **fields),
            instance_uuids=[nova_objects.new_uuid() for _ in range(count)],
            return_objects=True,
        )
        return [each[0].nodename for each in chosen]

    def place(self, times, size=fleet.INSTANCE, project='p', **fields):
        """Launch one at a time, and let each host report."""
        table, hosts = models.ComputeNode.__table__, []
        for _ in range(times):
            hosts += self.claim(1, size, project, **fields)
            (row,) = self.nodes(
                table.select().where(table.c.host == hosts[-1])
            )
            stats = json.loads(row.stats)
            for key in 'num_instances', f'num_proj_{project}':
                stats[key] = str(int(stats.get(key, 0)) + 1)
            self.change(
                hosts[-1:],
                stats=json.dumps(stats),
                vcpus_used=row.vcpus_used + size[0],
                free_ram_mb=row.free_ram_mb - size[1],
            )
        return hosts

    def empty(self, count):
        return [fleet.Host(f'host{n}') for n in range(count)]

    def overcommit(self, hosts):
        self.change([each.name for each in hosts], cpu_allocation_ratio=4.0)
        table = placement_models.Inventory.__table__
        with placement_db.get_placement_engine().begin() as connection:
            connection.execute(
                table.update()
                .where(table.c.resource_class_id == 0)
                .values(allocation_ratio=4.0)
            )

    def test_at_most_two_vcpus_share_a_core_unless_told_to_pack(self):
        hosts = self.empty(10)
        # Each instance has as many vCPUs as a host has cores.
        for options, ours in ({}, 2), ({'vcpus_per_core': 0}, 4):
            for name in self.each(hosts, **options):
                self.overcommit(hosts)
                found = most(self.place(8, (64, 512, 1)))
                self.assertEqual(1 if name == STOCK else ours, found, name)

    def test_hosts_with_a_nested_class_open_last(self):
        hosts = self.empty(6)
        for name in self.each(hosts):
            for host in hosts[:3]:
                child = nova_objects.new_uuid()
                self.placement(
                    'post',
                    '/resource_providers',
                    {
                        'name': child,
                        'uuid': child,
                        'parent_provider_uuid': host.uuid,
                    },
                )
                self.set_inventory(child, VGPU={'total': 1})
            plain = self.place(6, (24, 512, 1))
            if name != STOCK:
                self.assertEqual({'host3', 'host4', 'host5'}, set(plain))
            gpu = {'resources:VGPU': '1'}
            self.assertEqual(
                ['host0', 'host1', 'host2'],
                sorted(self.place(3, (32, 512, 1), 'q', extra_specs=gpu)),
            )

    def test_hosts_with_pci_devices_open_last(self):
        for name in self.each(self.empty(8)):
            self.change(
                [f'host{n}' for n in range(6)],
                pci_stats=fleet_base.PCI_POOLS,
            )
            self.assertEqual({'host6', 'host7'}, set(self.place(4)), name)

    def test_the_operators_weighers_choose_the_open_hosts(self):
        hosts, liked = self.empty(30), ['host7', 'host17', 'host27']
        metric = {
            'name': 'cpu.frequency',
            'value': 3000,
            'source': 'test',
            'timestamp': '2027-01-01T00:00:00Z',
        }
        metrics = (
            '[metrics]\nweight_setting = cpu.frequency=1\nrequired = false'
        )
        for options, change in (
            ({}, {'hypervisor_version': 9000000}),
            ({'weighers': ',tests.operators.SevenWeigher'}, None),
            (
                {'extra': f'track_instance_changes = false\n{metrics}'},
                {'metrics': json.dumps([metric])},
            ),
        ):
            for name in self.each(hosts, **options):
                if change:
                    self.change(liked, **change)
                self.assertLessEqual(set(self.place(3)), set(liked), name)

    def test_a_weigher_leads_to_no_other_shard(self):
        hosts = self.empty(9)
        hosts[7].instances = 1
        for name in self.each(hosts, weighers=',tests.operators.SevenWeigher'):
            self.assertEqual(name == STOCK, 'host7' in self.place(2), name)

    def test_a_lookup_that_only_advises_refuses_nothing(self):
        def fail(*_):
            raise exception.Unavailable('the cell failed')

        self.patch(groups, '_first_members', fail)
        for _ in self.each(self.empty(1)):
            self.assertEqual(['host0'], self.claim())
        self.assertIn('the cell failed', self.cloud.log)

    def test_a_project_is_level_over_its_hosts(self):
        for name in self.each(self.empty(40)):
            self.assertEqual(1 if name == STOCK else 5, most(self.place(10)))

    def test_a_filter_on_racks_finds_the_last_rack(self):
        hosts = [
            fleet.Host(f'{rack}-{n}', int(rack != 'new'), project='p')
            for rack, size in (('a', 52), ('b', 52), ('new', 4))
            for n in range(size)
        ]
        for name in self.each(hosts, filters=',RackFilter'):
            group = nova_objects.group('anti-affinity')
            chosen = self.claim(3, (1, 512, 1), instance_group=group)
            self.assertCountEqual(
                ['a', 'b', 'new'], map(operators.rack, chosen), name
            )

    def test_builds_spread_while_the_shard_has_other_hosts(self):
        self.patch(promises, 'CLAIM_SECONDS', 3600)
        hosts = [fleet.Host(f'host{n}', 1, project='p') for n in range(4)]
        for name in self.each(hosts):
            self.assertLessEqual(most(self.claim(32, (1, 512, 1))), 10, name)
        # No host reports, so stock Nova would send all these to one.
        for name in self.each(hosts):
            if name != STOCK:
                chosen = [self.claim(1, (1, 512, 1))[0] for _ in range(24)]
                self.assertEqual(8, most(chosen[:16]), name)
                self.assertEqual(10, most(chosen), name)
