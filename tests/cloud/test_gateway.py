"""A QEMU guest, borrowed through two gateways."""

import yaml

from clr_scheduler.testing import gateways
from clr_scheduler.testing.local import processes
from tests.cloud import base

SECRET = {'level': 'secret'}


class GatewayTest(base.TestCase):
    def test_a_guest_through_two_gateways(self):
        bench, tenant = self.bench, self.bench.tenant()
        vault = bench.label(2, {'clr:level': 'secret'})
        bench.policy.set(tenant.current_project_id, clearance=SECRET)
        image = self.admin.image.update_image(bench.image, visibility='public')
        testbed = self.enterContext(gateways.Testbed())
        entries = {
            name: {'auth': each.config.get_auth_args()}
            for name, each in {'admin': self.admin, 'lent': tenant}.items()
        }
        testbed.clouds_yaml.write_text(yaml.safe_dump({'clouds': entries}))

        def peer(name, **more):
            certificate, limits = testbed.certificate(name), {'share': 1}
            return {
                name: {
                    'certificate': certificate,
                    'clearance': SECRET,
                    'limits': limits,
                    **more,
                }
            }

        def child(name):
            return {name: testbed.child_entry(name) | {'clearance': SECRET}}

        cloud = {
            'cloud': 'admin',
            'flavors': [bench.flavor()],
            'images': {'empty': image.name},
        }
        testbed.write(
            'inner',
            min_hosts=2,
            children={'local': cloud},
            peers=peer('outer', clouds={'local': {'projects': ['lent']}}),
        )
        testbed.write(
            'outer',
            min_hosts=2,
            children=child('inner'),
            peers=peer('user', gateways=['inner']),
        )
        file = '--file', testbed.write('user', children=child('outer'))
        testbed.start_gateway('inner')
        testbed.start_gateway('outer')

        self.assertEqual(4, self.clr(0, 'borrow', 'look', *file)['hosts'])
        self.assertEqual(4, self.clr(0, 'advertise', '--min-hosts=1')['hosts'])
        asked = '--image', 'empty', '--size', '1:0.01', '--level', 'secret'
        task = self.clr(0, 'borrow', 'submit', *asked, *file)
        self.assertEqual('running', task['state'])
        (server,) = tenant.compute.servers()
        host = bench.settled(server.id).compute_host
        self.assertIn(host, vault)
        self.assertIn(server.id, self.guests(host))

        ended = self.clr(0, 'borrow', 'cancel', task['handle'], *file)
        self.assertTrue(ended['released'])
        self.assertEqual([], list(tenant.compute.servers()))
        self.assertNotIn(server.id, self.guests(host))

    @staticmethod
    def guests(host):
        return processes.Processes(base.PATHS).guests(host)
