"""clr-nova-scheduler, against nova-scheduler with the plugin."""

from concurrent import futures
import contextlib
import json
import random
import threading
import uuid

import fixtures
from nova import context
from nova import exception as nova_exception
from nova import objects
from nova.db.api import api as api_db
from nova.db.main import api as db
from nova.db.main import models
from nova.scheduler import manager
import oslo_messaging
from placement import db_api as placement_db
import sqlalchemy

from clr_scheduler import placement
from clr_scheduler.common import exception
from clr_scheduler.nova_adapter import promises
from clr_scheduler.nova_adapter.fast import claims
from clr_scheduler.nova_adapter.fast import manager as fast_manager
from clr_scheduler.nova_adapter.fast import records
from tests import base as test_base
from tests import fleet
from tests.functional import base
from tests.unit import nova_objects

PROJECTS = {
    'plain': {},
    'secret': {'label': {'level': 'secret'}},
    'gold': {'label': {'tier': 'gold'}},
    'internal': {'label': {'level': 'internal'}},
}
FILTERS = [
    [],
    [{'name': 'veto', 'expression': 'host.instances % 3 == 0'}],
    [{'name': 'score', 'expression': 'host.name.endsWith("7") ? 2 : 1'}],
]
PCI_POOLS = json.dumps(
    objects.PciDevicePoolList(
        objects=[
            objects.PciDevicePool(
                vendor_id='10de',
                product_id='20b5',
                numa_node=0,
                tags={},
                count=4,
            )
        ]
    ).obj_to_primitive()
)


class FleetTestCase(base.TestCase):
    def write(self, hosts, numa=False):
        cell = objects.CellMappingList.get_all(context.get_admin_context())[1]
        with context.target_cell(
            context.get_admin_context(), cell
        ) as targeted:
            main = db.get_engine(context=targeted)
        fleet.write(
            hosts,
            numa,
            main,
            api_db.get_engine(),
            placement_db.get_placement_engine(),
        )

    def nodes(self, statement):
        admin = context.get_admin_context()
        cell = objects.CellMappingList.get_all(admin)[1]
        with (
            context.target_cell(admin, cell) as targeted,
            db.get_engine(context=targeted).begin() as connection,
        ):
            result = connection.execute(statement)
            return result.all() if result.returns_rows else None

    def change(self, names, **values):
        table = models.ComputeNode.__table__
        self.nodes(
            table.update().where(table.c.host.in_(names)).values(values)
        )

    def select(self, scheduler, spec, instances=None):
        """Each instance's node, or None. The claims are given back."""
        admin = context.get_admin_context()
        instances = instances or [
            nova_objects.new_uuid() for _ in range(spec.num_instances)
        ]
        try:
            chosen = scheduler.select_destinations(
                admin,
                spec_obj=spec.obj_clone(),
                instance_uuids=instances,
                return_objects=True,
                return_alternates=True,
            )
        except oslo_messaging.ExpectedException as error:
            self.assertIs(nova_exception.NoValidHost, error.exc_info[0])
            return None
        scheduler._cleanup_allocations(admin, instances)
        self.alternates = [len(each) - 1 for each in chosen]
        return [each[0].nodename for each in chosen]


class DifferentialTest(FleetTestCase):
    def test_same_open_sets_and_refusals(self):
        rng = random.Random(5)
        self.start(
            0,
            '[filter_scheduler]\ntrack_instance_changes = false',
            policy={'projects': {}},
        )
        rank, open_sets, entropy = placement.rank, [], None

        def recording(hosts, *args):
            # The same draws keep the two batches in the same state.
            ranking = rank(hosts, *args, entropy.randbytes)
            opened = sorted(hosts.node[ranking.open_rows].tolist())
            open_sets.append((hosts.node[ranking.rows[0]], opened))
            return ranking

        self.patch(placement, 'rank', recording)
        # Or else a promise could run out between the two schedulers' turns.
        self.patch(promises, 'CLAIM_SECONDS', 0)
        outcomes = []
        for cloud in range(9):
            self.policy.replace(
                {'projects': PROJECTS, 'task_filters': FILTERS[cloud % 3]}
            )
            stock, fast = self.random_cloud(rng)
            for _ in range(6):
                spec, instances = self.random_request(rng)
                seen = []
                for scheduler in stock, fast:
                    open_sets.clear()
                    entropy = random.Random(cloud)
                    logged = len(self.refusals())
                    placed = (
                        self.select(scheduler, spec, instances) is not None
                    )
                    reasons = [
                        x.split(': ', 1)[1].split(':')[0]
                        for x in self.refusals()[logged:]
                    ]
                    # A refusal may take the fast scheduler a second try.
                    seen.append(
                        (placed, list(open_sets) if placed else reasons[:1])
                    )
                self.assertEqual(*seen)
                outcomes.append(placed)
        self.assertTrue(22 < sum(outcomes) < 53, sum(outcomes))

    def random_cloud(self, rng):
        down, running = rng.choice([0, 0.5, 0.85]), rng.random()
        hosts = [
            fleet.Host(
                f'host{n}',
                instances=rng.randint(1, 16) * (rng.random() < running),
                down=rng.random() < down,
                project=rng.choices(['plain', 'other'], [1, 9])[0],
                uuid=str(uuid.UUID(int=rng.getrandbits(128))),
            )
            for n in range(rng.randint(30, 90))
        ]
        self.write(hosts, numa=rng.random() < 0.5)
        self.names = [host.name for host in hosts]
        stats = models.ComputeNode.stats
        for values in (
            {'hypervisor_version': 9000000},
            {'pci_stats': PCI_POOLS},
            {'stats': sqlalchemy.func.json_set(stats, '$.failed_builds', '1')},
        ):
            some = [h.name for h in hosts if rng.random() < 0.3]
            self.change(some * rng.randrange(2), **values)
        admin = context.get_admin_context()
        cell = objects.CellMappingList.get_all(admin)[1]
        with context.target_cell(admin, cell) as targeted:
            # One on each running host.
            self.residents = [
                members[0]
                for members in objects.InstanceList.get_uuids_by_hosts(
                    targeted, self.names
                ).values()
            ]
        options = {
            'open_hosts': rng.randint(2, 9),
            'draw': rng.choice(['uniform', 'sharded', 'sharded']),
        }
        if rng.random() < 0.4:
            options['largest_flavor'] = 'VCPU:32'
        self.cloud.configure(self.nova_conf(**options))
        schedulers = (
            manager.SchedulerManager(),
            fast_manager.FastSchedulerManager(),
        )
        fleet.label(
            (metadata, [host.name for host in hosts if rng.random() < 0.15])
            for metadata in ({'clr:level': 'secret'}, {'clr:tiers': 'gold'})
        )
        return schedulers

    def random_request(self, rng):
        instances = [
            nova_objects.new_uuid() for _ in range(rng.choice([1, 1, 4]))
        ]
        policy = rng.choice([None] * 4 + list(placement.GroupPolicy))
        spec = fleet.request(
            len(instances),
            (rng.choice([1, 4, 40]), 512, 1),
            project=rng.choices(list(PROJECTS), [4, 2, 2, 1])[0],
            instance_group=policy
            and nova_objects.group(policy.value, instances),
        )
        if policy == 'soft-anti-affinity':
            spec.instance_group.members += self.residents[::2]
        if len(instances) == 1 and rng.random() < 0.3:
            spec.ignore_hosts = rng.sample(self.names, 5)
        return spec, instances


class FastTest(FleetTestCase):
    FAST = True

    def start_fleet(self, count, extra='', **options):
        # The uniform draw opens hosts in the order of their UUIDs.
        self.start(0, extra, **{'draw': 'uniform', **options})
        self.hosts = sorted(
            (fleet.Host(f'host{n}') for n in range(count)),
            key=lambda h: h.uuid,
        )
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
        self.start_fleet(60, policy={'projects': PROJECTS}, open_hosts=2)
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
