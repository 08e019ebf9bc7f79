"""The cache of a child gateway's vectors."""

from clr_scheduler.federation import client
from clr_scheduler.federation import receipts
from clr_scheduler.federation.children import gateway_child
from tests import base
from tests import states
from tests.unit.federation import fakes


class CacheTest(base.TestCase):
    def test_a_dead_cloud_fades_even_in_a_cycle(self):
        links = {'a': ['b'], 'b': ['c', 'near'], 'c': ['a', 'far']}
        clouds = {'near': states.cloud(5), 'far': states.cloud(7)}
        federation = self.useFixture(fakes.FakeFederation(links, clouds))
        self.assertEqual(12, federation.settle('a').vector.count)
        federation.down = {'far'}
        self.assertEqual(12, federation.settle('a', rounds=3).vector.count)
        self.assertEqual(5, federation.settle('a', rounds=4).vector.count)
        federation.down = {'b'}
        self.assertEqual(0, federation.settle('a', rounds=5).vector.count)
        federation.down = set()
        self.assertEqual(12, federation.settle('a').vector.count)

    def test_a_caller_cannot_multiply_our_calls(self):
        federation = self.useFixture(
            fakes.FakeFederation(
                {'a': ['b'], 'b': ['c']}, {'c': states.cloud(5)}
            )
        )
        marks = receipts.marks(federation.settle('a').receipts)
        statuses = set()
        for n in range(500):
            skip = [f'{each}{n}' for each in marks]
            error = self.assertRaises(
                client.GatewayError, federation.ask, 'a', skip=skip
            )
            statuses.add(error.status)
        self.assertEqual({429, 503}, statuses)
        federation.calls = 0
        self.assertEqual(5, federation.settle('a', rounds=1).vector.count)
        self.assertEqual(gateway_child.MAX_CACHE_ENTRIES + 2, federation.calls)
