"""What clr-nova-scheduler does otherwise than nova-scheduler."""

from concurrent import futures
import contextlib
import threading

import fixtures
from nova import context
from nova import objects
from nova.scheduler import manager
import oslo_messaging

from clr_scheduler.common import exception
from clr_scheduler.nova_adapter.fast import claims
from clr_scheduler.nova_adapter.fast import manager as fast_manager
from clr_scheduler.nova_adapter.fast import node_aggregates
from clr_scheduler.nova_adapter.fast import records
from tests import base as test_base
from tests import fleet
from tests.functional import fleet_base
from tests.unit import nova_objects


def pinnable(pinned):
    """The NUMA topology of a host that has no cpu_dedicated_set."""
    cpus, memory_mb, _ = fleet.HOST
    topology = nova_objects.numa(0, cpus, pinned, memory_mb)
    (cell,) = topology.cells
    cell.cpuset, cell.socket = cell.pcpuset, 0
    cell.mempages = [
        objects.NUMAPagesTopology(size_kb=4, total=256 * memory_mb, used=0)
    ]
    return topology._to_json()


class FastTest(fleet_base.FleetTestCase):
    FAST = True

    def start_fleet(self, count, extra='', **options):
        # The uniform draw opens hosts in the order of their UUIDs.
        self.start(0, extra, **{'draw': 'uniform', **options})
        self.hosts = sorted(
            (fleet.Host(f'host{n}') for n in range(count)),
            key=lambda h: h.uuid,
        )
        for host in self.hosts:
            # The scheduler would make two calls for each.
            host.aggregates = (node_aggregates.aggregate_of(host.uuid),)
        self.write(self.hosts)
        self.manager = self.cloud.scheduler.manager

    def test_it_builds_few_host_states(self):
        self.start_fleet(200, open_hosts=4)
        hosts = self.manager.host_manager
        built = self.useFixture(
            fixtures.MockPatchObject(
                hosts, 'host_state_cls', wraps=hosts.host_state_cls
            )
        ).mock
        (node,) = self.select(self.manager, fleet.request())
        self.assertIn(node, [host.name for host in self.hosts[:4]])
        self.assertLess(built.call_count, 16)
        self.select(self.manager, fleet.request(3 * fleet.SLOTS))
        self.assertEqual({2}, set(self.alternates))
        self.assertLess(built.call_count, 16 + 64)

    def test_it_builds_few_host_states_for_a_shard(self):
        self.start_fleet(200, draw='sharded')
        hosts = self.manager.host_manager
        built = self.useFixture(
            fixtures.MockPatchObject(
                hosts, 'host_state_cls', wraps=hosts.host_state_cls
            )
        ).mock
        self.assertTrue(self.select(self.manager, fleet.request()))
        self.assertEqual([2], self.alternates)
        self.assertLess(built.call_count, 16)

    def test_a_soft_group_looks_only_as_far_as_hosts_without_members(self):
        self.start_fleet(200, open_hosts=2)
        members = {
            host.name: nova_objects.new_uuid() for host in self.hosts[:30]
        }
        hosts = self.manager.host_manager
        hosts._instance_info = {
            name: {'instances': {member: None}, 'updated': True}
            for name, member in members.items()
        }
        built = self.useFixture(
            fixtures.MockPatchObject(
                hosts, 'host_state_cls', wraps=hosts.host_state_cls
            )
        ).mock
        group = nova_objects.group('soft-anti-affinity', members.values())
        (node,) = self.select(
            self.manager, fleet.request(instance_group=group)
        )
        self.assertIn(node, [host.name for host in self.hosts[30:32]])
        self.assertLess(built.call_count, 100)

    def test_numa_is_there_for_a_filter_that_reads_it(self):
        self.start_fleet(
            4,
            '[filter_scheduler]\n'
            'enabled_filters = NUMATopologyFilter,OpenServerFilter',
        )
        self.write(self.hosts, numa=True)
        # Each host has two cells of 32 CPUs.
        for vcpus, nodes, fits in (40, '2', True), (40, '1', False):
            spec = fleet.request(
                size=(vcpus, 1024, 1), extra_specs={'hw:numa_nodes': nodes}
            )
            self.assertEqual(fits, bool(self.select(self.manager, spec)))

    def test_pinned_cpus_are_counted_where_placement_has_none(self):
        self.start_fleet(
            0,
            '[filter_scheduler]\nenabled_filters = NUMATopologyFilter,'
            'ServerGroupAffinityFilter,OpenServerFilter',
            draw='sharded',
            hosts_per_project=1,
        )
        own = fleet.Host('own', 1, project='project')
        self.write([own, fleet.Host('empty')])
        self.allocate(own.uuid, 'project', VCPU=52)
        for name, pinned in ('own', 56), ('empty', 0):
            self.change([name], numa_topology=pinnable(pinned))
        instances = [nova_objects.new_uuid() for _ in range(3)]
        spec = fleet.request(
            *(3, (4, 512, 1)),
            extra_specs={'hw:cpu_policy': 'dedicated'},
            instance_group=nova_objects.group('affinity', instances),
        )
        for each in manager.SchedulerManager(), self.manager:
            chosen = self.select(each, spec, instances)
            self.assertEqual(['empty'] * 3, chosen, each)

    def test_it_sees_past_the_candidate_limit(self):
        self.start_fleet(
            60, '[scheduler]\nmax_placement_results = 5', open_hosts=2
        )
        # Placement lists providers in the order in which they were made.
        self.write(self.hosts[::-1])
        chosen = self.select(self.manager, fleet.request(8))
        self.assertLessEqual(
            set(chosen), {host.name for host in self.hosts[:2]}
        )
        self.assertNotIn('max_placement_results', self.cloud.log)

    def test_lost_claims_reach_the_last_host(self):
        self.start_fleet(30, open_hosts=2)
        rivals = self.hosts[:-1]

        def claim(_):
            while rivals:
                self.allocate(rivals.pop().uuid, VCPU=fleet.HOST[0])

        self.before_filters(claim)
        self.assertEqual(
            [self.hosts[-1].name] * 2,
            self.select(self.manager, fleet.request(2)),
        )

    def test_fifty_launches_on_many_schedulers_stay_under_the_cap(self):
        rules = test_base.ROOT / 'etc/nova/policies/cap-untrusted.yaml'
        self.start_fleet(6, policy=rules.read_text())
        # Schedulers on different machines share no lock.
        self.patch(
            claims.lockutils, 'lock', lambda *_, **__: contextlib.nullcontext()
        )
        together = threading.Barrier(50, timeout=300)
        self.before_filters(lambda _: together.wait())

        def launch(_):
            with contextlib.suppress(oslo_messaging.ExpectedException):
                ((chosen,),) = self.manager.select_destinations(
                    context.get_admin_context(),
                    spec_obj=fleet.request(),
                    instance_uuids=[nova_objects.new_uuid()],
                    return_objects=True,
                )
                return chosen.nodename

        with futures.ThreadPoolExecutor(50) as pool:
            placed = list(filter(None, pool.map(launch, range(50))))
        # One instance is 6% of a host, and two would be 12%.
        self.assertCountEqual([host.name for host in self.hosts], placed)
        for host in self.hosts:
            path = f'/resource_providers/{host.uuid}/allocations'
            self.assertEqual(
                1, len(self.placement('get', path)['allocations'])
            )

    def test_a_second_try_forgets_the_first_ones_group_members(self):
        self.start_fleet(20, open_hosts=2)
        self.manager.host_manager._instance_info = {
            host.name: {'instances': {}, 'updated': True}
            for host in self.hosts
        }
        self.before_filters(
            lambda _: [
                self.allocate(h.uuid, VCPU=fleet.HOST[0])
                for h in self.hosts[2:-1]
            ]
        )
        members = [nova_objects.new_uuid() for _ in range(3)]
        spec = fleet.request(
            3, instance_group=nova_objects.group('anti-affinity', members)
        )
        self.assertEqual(
            {self.hosts[n].name for n in (0, 1, -1)},
            set(self.select(self.manager, spec, members)),
        )

    def test_a_cell_that_fails_is_asked_once(self):
        self.start_fleet(60, open_hosts=2)
        load = self.useFixture(
            fixtures.MockPatchObject(
                records, '_load', side_effect=TimeoutError
            )
        ).mock
        self.assertIsNone(self.select(self.manager, fleet.request()))
        self.assertEqual(1, load.call_count)

    def test_a_move_finds_its_own_cell_far_down_the_order(self):
        self.start_fleet(40, cells=2, open_hosts=2)
        for host in self.hosts:
            host.instances = 1
        self.write(self.hosts)
        self.add_host('home', cell=2, vcpus=64)
        home = objects.HostMapping.get_by_host(
            context.get_admin_context(), 'home'
        )
        move = objects.Destination(
            cell=home.cell_mapping, allow_cross_cell_move=True
        )
        spec = fleet.request(requested_destination=move)
        self.assertEqual(['home'], self.select(self.manager, spec))

    def test_it_refuses_a_nova_whose_methods_have_changed(self):
        self.start(0)
        self.patch(
            manager.SchedulerManager, '_get_sorted_hosts', lambda self, x: x
        )
        error = self.assertRaises(
            exception.InvalidConfiguration, fast_manager.FastSchedulerManager
        )
        self.assertIn(
            '_get_sorted_hosts. Run plain nova-scheduler', str(error)
        )

    def test_a_refusal_is_logged_once_for_all_hosts(self):
        self.start_fleet(
            60, policy={'projects': fleet_base.PROJECTS}, open_hosts=2
        )
        for spec in (
            fleet.request(project='secret'),
            fleet.request(extra_specs={'clr:x': '1'}),
        ):
            self.assertIsNone(self.select(self.manager, spec))
        no_host, bad_key = self.refusals()
        self.assertIn('and 59 more', no_host)
        self.assertIn('is not a key', bad_key)

    def test_labels_hold_on_a_forced_host(self):
        self.start(2, policy={'projects': {}})
        self.admin.create_aggregate(
            'secret', ['host1'], {'clr:level': 'secret'}
        )
        self.assertNoValidHost(
            tenant=self.admin, availability_zone='nova:host1'
        )
        self.set_service('host0', forced_down=True)
        self.assertEqual(
            ['host0'],
            self.launch(tenant=self.admin, availability_zone='nova:host0'),
        )

    def test_it_needs_the_placement_pair(self):
        self.start(0, policy={'projects': {}})
        error = self.assertRaises(
            exception.InvalidConfiguration,
            self.cloud.restart_scheduler,
            self.nova_conf(test_base.LABELS_ALONE),
        )
        self.assertIn('or run nova-scheduler', str(error))
