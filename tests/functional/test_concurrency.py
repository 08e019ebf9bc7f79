import collections
from concurrent import futures

from tests.functional import base


class ConcurrencyTest(base.TestCase):
    def test_80_launches_from_8_clients_fill_the_cloud_exactly(self):
        self.start(20, slots=4, open_hosts=4)

        def client(number):
            tenant = self.cloud.tenant(f'client{number}')
            return [tenant.launch('small')[0] for _ in range(10)]

        with futures.ThreadPoolExecutor(8) as pool:
            servers = [s for some in pool.map(client, range(8)) for s in some]

        self.assertEqual([], [s['fault'] for s in servers if 'fault' in s])
        load = collections.Counter(
            server['OS-EXT-SRV-ATTR:host']
            for server in self.admin.active_servers()
        )
        self.assertEqual(dict.fromkeys(self.order, 4), load)
