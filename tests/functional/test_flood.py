"""The cap on untrusted projects, against floods."""

from concurrent import futures
import threading

from tests import base as common
from tests.functional import base

POLICY = (common.ROOT / 'etc/nova/policies/cap-untrusted.yaml').read_text()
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

    def test_a_rebuild_is_not_charged_again(self):
        self.start_cloud(hosts=1)
        server, *_ = self.tenant.launch('small', 3)
        self.assertEqual('ACTIVE', self.rebuild(server)['status'])

    def test_each_request_in_flight_can_take_the_headroom_once(self):
        self.start_cloud(hosts=1)
        together = threading.Barrier(2, timeout=120)
        self.before_filters(lambda _: together.wait())
        with futures.ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda _: self.launch(count=3), range(2)))
            list(pool.map(lambda _: self.assertNoValidHost(), range(2)))
        self.assertEqual(6, len(self.admin.active_servers()))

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
