"""Launches through the compute API, with real claims in Placement."""

import uuid

import fixtures
from nova.scheduler import utils as scheduler_utils
from oslo_utils.fixture import uuidsentinel

from tests.functional import base


class OpenSetTest(base.TestCase):
    def test_the_next_host_opens_when_one_fills(self):
        self.start(5, slots=2, draw='uniform', open_hosts=2)
        load = dict.fromkeys(self.order, 0)
        for _ in range(10):
            fitting = [host for host in load if load[host] < 2]
            (host,) = self.launch()
            self.assertIn(host, fitting[:2])
            load[host] += 1
        self.assertEqual(10, len(self.decisions()))
        self.assertNoValidHost()

    def test_a_project_keeps_to_its_hosts_across_a_restart(self):
        self.start(10, open_hosts=10, hosts_per_project=1)
        first = set(self.launch(count=4))
        self.cloud.restart_scheduler(
            self.nova_conf(open_hosts=10, hosts_per_project=1)
        )
        self.assertEqual(1, len(first))
        self.assertEqual(first, set(self.launch(count=4)))

    def test_one_host(self):
        self.start(1)
        self.assertEqual(['host0'] * 3, self.launch(count=3))
        self.assertEqual(3, len(self.decisions()))

    def test_each_zone_has_its_own_open_set(self):
        self.start(6, draw='uniform', open_hosts=2)
        zone = self.order[3:]
        self.admin.create_aggregate('z', zone, {'availability_zone': 'east'})
        hosts = self.launch(count=6, availability_zone='east')
        self.assertLessEqual(set(hosts), set(zone[:2]))
        for line in self.decisions():
            self.assertIn('open=2', line)

    def test_a_disabled_host_leaves_the_open_set(self):
        self.start(4, draw='uniform', open_hosts=2)
        self.set_service(self.order[0], forced_down=True)
        self.assertLessEqual(set(self.launch(count=8)), set(self.order[1:3]))

    def test_an_administrator_can_name_or_force_a_closed_host(self):
        self.start(4, open_hosts=2)
        last = self.order[-1]
        self.assertEqual([last], self.launch(tenant=self.admin, host=last))
        third = self.order[2]
        self.assertEqual(
            [third],
            self.launch(tenant=self.admin, availability_zone=f'nova:{third}'),
        )

    def test_a_forged_rebuild_hint_is_placed_like_any_launch(self):
        self.start(6, draw='uniform', open_hosts=2)
        self.forge_rebuild_hint()
        seen = []
        self.before_filters(
            lambda spec: seen.append(scheduler_utils.request_is_rebuild(spec))
        )
        self.tenant.launch('small', 6)
        self.assertEqual([True], seen)
        self.assertEqual(6, len(self.decisions()))
        for line in self.decisions():
            self.assertRegex(line, 'host=({}|{}) '.format(*self.order))

    def test_the_operator_hears_of_the_candidate_limit_at_start(self):
        # The fast scheduler has no such limit.
        self.FAST = False
        self.start(4)
        self.assertNotIn('max_placement_results', self.cloud.log)
        self.cloud.restart_scheduler(
            self.nova_conf('[scheduler]\nmax_placement_results = 3')
        )
        self.assertIn('The cloud has 4 compute hosts', self.cloud.log)
        self.launch()
        self.assertIn('A request had at least 3 candidates', self.cloud.log)


class BatchTest(base.TestCase):
    def test_a_batch_fills_a_cloud_of_two_cells_exactly(self):
        self.start(6, cells=2, slots=2, open_hosts=2)
        self.assertNoValidHost(count=13)
        self.assertEqual(sorted(self.order * 2), self.launch(count=12))

    def test_a_uniform_batch_fills_the_cloud_past_the_largest_flavor(self):
        self.start(
            5, slots=2, draw='uniform', open_hosts=2, largest_flavor='VCPU:2'
        )
        self.assertEqual(sorted(self.order * 2), self.launch(count=10))

    def test_lost_claims_go_on_past_the_open_set(self):
        self.start(6, slots=2, open_hosts=2)
        *taken, last = self.providers().items()

        def rivals(_):
            for _, provider in taken:
                self.allocate(provider, VCPU=2)

        self.before_filters(rivals)
        self.assertEqual([last[0]] * 2, self.launch(count=2))

    def test_a_batch_asks_a_full_host_only_once(self):
        self.start(0, open_hosts=2)
        for number in range(6):
            self.add_host(f'host{number}', custom={'CUSTOM_GPU': 2})
        self.admin.create_flavor(
            'gpu', 1, 512, 1, {'resources:CUSTOM_GPU': '1'}
        )
        claims = self.useFixture(
            fixtures.MockPatchObject(
                scheduler_utils,
                'claim_resources',
                wraps=scheduler_utils.claim_resources,
            )
        ).mock
        self.assertEqual(sorted(self.order * 2), self.launch('gpu', 12))
        self.assertLessEqual(claims.call_count, 12 + 6)
        self.assertNoValidHost('gpu')

    def test_a_failed_build_goes_to_an_alternate_in_its_cell(self):
        self.start(0, cells=2, draw='uniform', open_hosts=2)
        cells = {}
        for number in range(6):
            cells[f'host{number}'] = number % 2 + 1
            self.add_host(f'host{number}', cell=number % 2 + 1)
        for host in self.order[:2]:
            self.cloud.computes[host].driver.broken = True
        (host,) = self.launch()
        (decision,) = self.decisions()
        drawn = decision.split('host=')[1].split()[0]
        self.assertIn(drawn, self.order[:2])
        self.assertNotIn(host, self.order[:2])
        self.assertEqual(cells[drawn], cells[host])

    def test_an_alternate_is_found_however_far_down_its_cell_goes_on(self):
        self.start(0, cells=2, draw='uniform', open_hosts=2)
        # The fake driver takes each node's UUID, and so its place, from here.
        names = sorted(
            (f'host{number}' for number in range(7)),
            key=lambda name: getattr(uuidsentinel, f'node_{name}'),
        )
        for name, cell in zip(names, [1, 1, 2, 2, 2, 2, 1], strict=True):
            self.add_host(name, cell=cell)
        self.assertEqual(names, self.order)
        for host in self.order[:2]:
            self.cloud.computes[host].driver.broken = True
        self.assertEqual(names[-1:], self.launch())

    def test_hosts_that_failed_builds_stay_open_but_are_not_alternates(self):
        self.start(5, draw='uniform', open_hosts=3)
        failing = self.order[:3]
        for host in failing:
            self.cloud.computes[host].driver.broken = True
        # Its three attempts go to the three open hosts.
        self.assertEqual('ERROR', self.tenant.launch('small')[0]['status'])
        self.wait_for(
            lambda: all(
                self.cloud.computes[h].manager.rt.stats[h].get('failed_builds')
                for h in failing
            )
        )
        self.cloud.report_usage()
        self.assertEqual([self.order[3]], self.launch())
        self.assertRegex(self.decisions()[-1], f'host=({"|".join(failing)}) ')


class CapacityTest(base.TestCase):
    def test_ratios_set_only_in_placement(self):
        self.start(4, slots=2, draw='uniform', open_hosts=2)
        for provider in self.providers().values():
            self.set_inventory(provider, VCPU={'allocation_ratio': 4.0})
        for host in self.order[:2]:
            self.launch_on(host, count=2)
        # By their own reports these two are full.
        self.assertLessEqual(set(self.launch(count=6)), set(self.order[:2]))
        self.launch(count=22)
        self.assertNoValidHost()

    def test_a_root_volume_takes_no_disk(self):
        self.start(0, draw='uniform', open_hosts=2)
        for number in range(5):
            self.add_host(f'host{number}', disk_gb=30)
        self.admin.create_flavor('disk', 1, 512, 20)
        hosts = self.launch('disk', 5, **self.from_volume())
        self.assertLessEqual(set(hosts), set(self.order[:2]))

    def test_dedicated_cpus(self):
        self.start(
            0,
            '[filter_scheduler]\n'
            'enabled_filters = NUMATopologyFilter,OpenServerFilter',
            open_hosts=2,
        )
        for number in range(3):
            self.add_host(f'host{number}', vcpus=2, pcpus=4)
        self.admin.create_flavor(
            'pin', 2, 512, 1, {'hw:cpu_policy': 'dedicated'}
        )
        self.assertEqual(sorted(self.order * 2), self.launch('pin', 6))
        self.assertNoValidHost('pin')
        self.assertEqual(sorted(self.order * 2), self.launch(count=6))

    def test_each_node_of_one_service_is_a_server(self):
        self.start(0, draw='uniform', open_hosts=2)
        self.add_host('ironic', nodes=5, custom={'CUSTOM_METAL': 1})
        specs = {
            f'resources:{n}': '0' for n in ('VCPU', 'MEMORY_MB', 'DISK_GB')
        }
        self.admin.create_flavor(
            'metal', 1, 512, 1, {'resources:CUSTOM_METAL': '1', **specs}
        )
        first = self.launch('metal')
        self.assertIn(first[0], self.order[:2])
        self.assertEqual(
            sorted(self.order), sorted(first + self.launch('metal', 4))
        )


class LargeCloudTest(base.TestCase):
    """With enough nodes that the filter drops some."""

    def setUp(self):
        super().setUp()
        self.start(0, draw='uniform', open_hosts=2)
        self.add_host('many', nodes=90)

    def test_a_batch_outlasts_a_storage_pool_under_the_first_hosts(self):
        *pooled, (last, _) = self.providers().items()
        pool = self.placement('post', '/resource_providers', {'name': 'pool'})[
            'uuid'
        ]
        self.set_inventory(pool, DISK_GB={'total': 1})
        self.put(pool, 'traits', ['MISC_SHARES_VIA_AGGREGATE', 'OWNER_NOVA'])
        sharing = [str(uuid.uuid4())]
        self.put(pool, 'aggregates', sharing)
        for _, provider in pooled:
            self.set_inventory(provider, DISK_GB=None)
            self.put(provider, 'aggregates', sharing)
        self.assertEqual(2, self.launch(count=3).count(last))

    def put(self, provider, field, value):
        path = f'/resource_providers/{provider}/{field}'
        self.placement(
            'put', path, self.placement('get', path) | {field: value}
        )

    def test_claims_lost_on_sixty_hosts(self):
        providers = self.providers()

        def rivals(_):
            for provider in list(providers.values())[:60]:
                self.allocate(provider, VCPU=16)

        self.before_filters(rivals)
        self.assertLessEqual(set(self.launch(count=3)), set(self.order[60:62]))
