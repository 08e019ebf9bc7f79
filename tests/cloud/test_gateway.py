"""A Linux guest, borrowed through two gateways."""

from concurrent import futures

import yaml

from clr_scheduler.testing import gateways
from clr_scheduler.testing.local import processes
from tests.cloud import base
from tests.cloud import guest
from tests.unit.federation.sample import SSH_KEY

SECRET = {'level': 'secret'}
JOB = """
echo "The answer is $((6 * 7))."
grep -o 'ssh-ed25519 [^"]*' /config/openstack/latest/meta_data.json
# Nova gives no output once the guest is off.
sleep 6
"""


class GatewayTest(base.TestCase):
    def upload(self, kind, content, **properties):
        images = self.admin.image
        image = images.create_image(
            f'{self.bench.name}-{kind}',
            disk_format=kind,
            container_format=kind,
            visibility='public',
            **properties,
        )
        self.addCleanup(images.delete_image, image)
        image.upload(images, data=content)
        return image

    def linux(self, kernel, ramdisk):
        return self.upload(
            'ami',
            bytes(2**16),
            kernel_id=self.upload('aki', kernel.read_bytes()).id,
            ramdisk_id=self.upload('ari', ramdisk.read_bytes()).id,
            os_command_line=guest.COMMAND_LINE,
        )

    def test_a_guest_through_two_gateways(self):
        pool = self.enterContext(futures.ThreadPoolExecutor())
        built = pool.submit(guest.build, self.folder)
        bench, tenant = self.bench, self.bench.tenant()
        omitted, allowed = sorted(bench.label(2, {'clr:level': 'secret'}))
        bench.policy.set(tenant.current_project_id, clearance=SECRET)
        image = self.linux(*built.result())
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
            'flavors': [bench.flavor(192)],
            'images': {'linux': image.name},
        }
        grant = {'projects': ['lent'], 'omit_hosts': [omitted]}
        self.addCleanup(self.delete_flavor_copies)
        testbed.write(
            'inner',
            min_hosts=2,
            refresh_seconds=2,
            stale_seconds=120,
            children={'local': cloud},
            peers=peer('outer', clouds={'local': grant}),
        )
        testbed.write(
            'outer',
            min_hosts=2,
            refresh_seconds=1,
            stale_seconds=120,
            children=child('inner'),
            peers=peer('user', gateways=['inner']),
        )
        file = '--file', testbed.write('user', children=child('outer'))
        testbed.start_gateway('inner')
        testbed.start_gateway('outer')

        job, key = self.folder / 'job.sh', self.folder / 'id.pub'
        job.write_text(JOB)
        key.write_text(SSH_KEY)
        asked = '--image', 'linux', '--size', '1:0.1', '--level', 'secret'
        given = '--user-data', job, '--ssh-key', key, '--timeout', '300'
        submitted = pool.submit(
            self.clr, 0, 'borrow', 'submit', '--wait', *asked, *given, *file
        )
        (server,) = gateways.wait_for(
            lambda: list(tenant.compute.servers()), 'the launch'
        )
        self.assertEqual(allowed, bench.settled(server.id).compute_host)
        offer = self.clr(0, 'borrow', 'look', *file)
        self.assertEqual(
            (2, [192]),
            (offer['hosts'], [e['memory_mb'] for e in offer['sizes']]),
        )
        self.assertEqual(4, self.clr(0, 'advertise', '--min-hosts=1')['hosts'])

        task = submitted.result()
        self.assertEqual(('finished', True), (task['state'], task['released']))
        output = self.clr(0, 'borrow', 'log', task['handle'], *file)['text']
        self.assertIn('The answer is 42.', output)
        self.assertIn(SSH_KEY, output)
        self.assertEqual([], list(tenant.compute.servers()))
        self.assertNotIn(server.id, self.guests(allowed))

    def delete_flavor_copies(self):
        for each in list(self.admin.compute.flavors(is_public=False)):
            if each.name.startswith('clr-gateway-'):
                self.admin.compute.delete_flavor(each)

    @staticmethod
    def guests(host):
        return processes.Processes(base.PATHS).guests(host)
