"""The cap on untrusted projects, against floods."""

import collections
from concurrent import futures
import threading

from oslo_config import cfg

from tests import base as test_base
from tests.functional import base

POLICY = (test_base.ROOT / 'etc/nova/policies/cap-untrusted.yaml').read_text()
TRUSTED = '0f3c2b6a9d7e4c1f8a5b3d2e1c0f9a8b'


class FloodTest(base.TestCase):
    """A tenth of a host is 4 vCPUs, so untrusted projects get 3 on each."""

    def start_cloud(self, hosts=2, cells=1):
        self.start(hosts, policy=POLICY, cells=cells, slots=40)
        self.trusted = self.cloud.tenant(TRUSTED)

    def test_one_batch(self):
        self.start_cloud()
        self.assertNoValidHost(count=7)
        self.assertEqual(sorted(self.order * 3), self.launch(count=6))
        self.assertNoValidHost(tenant=self.cloud.tenant('accomplice'))
        self.launch('large', 3, self.trusted)

    def test_single_launches_beside_trusted_ones_in_two_cells(self):
        self.start_cloud(cells=2)
        self.launch('large', 4, self.trusted)
        hosts = [self.launch()[0] for _ in range(6)]
        self.assertEqual(sorted(self.order * 3), sorted(hosts))
        self.assertNoValidHost()
        self.launch(tenant=self.trusted)

    def test_a_large_instance_cannot_hide_among_small_trusted_ones(self):
        self.start_cloud(hosts=1)
        self.admin.create_flavor('three', 3, 512)
        self.launch(count=6, tenant=self.trusted)
        (server,) = self.tenant.launch('three')
        self.assertNoValidHost()
        self.tenant.delete(server)
        self.launch()

    def test_a_resize_holds_its_share_at_both_ends(self):
        self.start_cloud(hosts=1)
        self.admin.create_flavor('three', 3, 512)
        (server,) = self.tenant.launch('three')
        self.add_host('other', vcpus=40)
        self.assertEqual(
            'VERIFY_RESIZE', self.resize(server, 'large')['status']
        )
        # A revert would bring three vCPUs back to host0, past every filter.
        self.assertNoValidHost('large')
        self.confirm(server)
        self.assertEqual(['host0'], self.launch('three'))
        self.assertNoValidHost('large')

    def test_a_flavor_that_overrides_its_size_counts_in_full(self):
        self.start_cloud(hosts=1)
        self.admin.create_flavor('two', 1, 512, 1, {'resources:VCPU': '2'})
        self.launch('two')
        self.assertNoValidHost('two')

    def test_a_rebuild_is_not_charged_again(self):
        self.start_cloud(hosts=1)
        server, *_ = self.tenant.launch('small', 3)
        self.assertEqual('ACTIVE', self.rebuild(server)['status'])

    def launch_at_once(self, tenants, flavor='small', count=1):
        """Let every request see the hosts before any of them has claimed."""
        together = threading.Barrier(len(tenants), timeout=120)
        self.before_filters(lambda _: together.wait())
        with futures.ThreadPoolExecutor(len(tenants)) as pool:
            list(pool.map(lambda each: each.launch(flavor, count), tenants))
        return collections.Counter(
            server['OS-EXT-SRV-ATTR:host']
            for server in self.admin.active_servers()
            if server['tenant_id'] != TRUSTED
        )

    def test_launches_at_once_fill_the_cap_and_no_more(self):
        self.start_cloud(hosts=4)
        self.admin.create_flavor('three', 3, 512)
        load = self.launch_at_once([self.tenant] * 8, 'three')
        self.assertEqual(dict.fromkeys(self.order, 1), load)
        self.assertNotIn('made no claim', self.cloud.log)

    def test_batches_at_once_with_the_label_filter_alone(self):
        self.FAST = False
        self.start(2, test_base.LABELS_ALONE, policy=POLICY, slots=40)
        load = self.launch_at_once([self.tenant] * 3, count=3)
        self.assertEqual(dict.fromkeys(self.order, 3), load)

    def assertAdmitsTwoOfFour(self, expression):
        rule = {'name': 'limit', 'expression': expression}
        self.start(1, policy={'task_filters': [rule]}, slots=40)
        self.assertEqual({'host0': 2}, self.launch_at_once([self.tenant] * 4))

    def test_load_includes_launches_in_flight(self):
        self.assertAdmitsTwoOfFour('host.load < 0.05')

    def test_the_count_of_instances_includes_launches_in_flight(self):
        self.assertAdmitsTwoOfFour('host.instances < 2')

    def test_a_trusted_claim_in_flight_takes_none_of_the_cap(self):
        self.start_cloud(hosts=1)
        self.allocate(self.providers()['host0'], TRUSTED, VCPU=9, MEMORY_MB=1)
        self.allocate(self.providers()['host0'], VCPU=2, MEMORY_MB=1)
        self.launch()
        self.assertNoValidHost()

    def test_a_request_that_a_later_filter_refuses_holds_up_no_other(self):
        self.start(
            1,
            '[filter_scheduler]\nenabled_filters = SecurityLabelFilter,'
            'ComputeCapabilitiesFilter,OpenServerFilter',
            policy=POLICY,
            slots=40,
        )
        self.admin.create_flavor(
            'odd', 1, 512, 1, {'capabilities:hypervisor_type': 'none'}
        )
        self.assertEqual({}, self.launch_at_once([self.tenant] * 3, 'odd'))
        self.assertNotIn('made no claim', self.cloud.log)

    def test_reserved_memory_is_no_load(self):
        rules = test_base.ROOT / 'etc/nova/policies/load-limit.yaml'
        self.start(0, policy=rules.read_text())
        cfg.CONF.set_override('reserved_host_memory_mb', 30208)
        # Instances may have 2,560 MiB, so the fifth of 512 would find 80%.
        self.add_host('converged', memory_mb=32768)
        self.launch()
        self.launch(count=3)
        self.assertNoValidHost()

    def test_a_filter_on_an_aggregate_that_does_not_exist_warns(self):
        rule = {'name': 'closed', 'expression': 'false'}
        self.start(
            2, policy={'task_filters': [{**rule, 'aggregate': 'Sales'}]}
        )
        self.assertIn(
            "aggregate 'sales', which does not exist", self.cloud.log
        )
        self.admin.create_aggregate('Sales', ['host0'], {'owner': 'sales'})
        self.assertEqual(['host1'] * 3, self.launch(count=3))
