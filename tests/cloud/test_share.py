"""Workers as QEMU guests. Their image is empty, so no worker runs in them."""

import base64
import signal
import subprocess

import yaml

from clr_scheduler.testing.harness import workbench
from clr_scheduler.testing.local import processes
from tests.cloud import base


class DeployTest(base.TestCase):
    def setUp(self):
        super().setUp()
        self.tenant = self.bench.tenant()
        self.other = self.bench.tenant()
        entries = {
            name: {'auth': each.config.get_auth_args()}
            for name, each in (('tenant', self.tenant), ('other', self.other))
        }
        path = self.folder / 'clouds.yaml'
        path.write_text(yaml.safe_dump({'clouds': entries}))
        self.environment |= {
            'OS_CLIENT_CONFIG_FILE': str(path),
            'OS_CLOUD': 'tenant',
        }
        self.home = self.folder / 'workers'
        self.deploy = (
            *('share', 'deploy', self.home, '--image', self.bench.image),
            *('--flavor', self.bench.flavor()),
        )

    def assertNothingIsLeft(self):
        groups = self.tenant.network.security_groups()
        self.assertEqual(
            ([], [], set(), False),
            (
                list(self.tenant.compute.servers()),
                list(self.tenant.compute.server_groups()),
                {each.name for each in groups} - {'default'},
                self.home.exists(),
            ),
        )

    def test_workers_in_two_projects(self):
        clouds = '--os-cloud=tenant', '--os-cloud=other'
        made = self.clr(0, *self.deploy, '--network', 'none', *clouds)
        servers = [self.bench.settled(each['id']) for each in made['workers']]
        self.assertEqual(
            [
                e.current_project_id
                for e in (self.tenant, self.other, self.tenant)
            ],
            [each.project_id for each in servers],
        )
        self.assertNotEqual(servers[0].compute_host, servers[2].compute_host)
        guests = processes.Processes(base.PATHS).guests
        for each in servers:
            self.assertIn(each.id, guests(each.compute_host))
            self.assertIn(b'worker.zip', base64.b64decode(each.user_data))
        self.assertAlmostEqual(
            1 / made['odds']['shards'] ** 2,
            made['odds']['complete'],
        )
        self.assertIn(
            'File exists', self.clr(2, *self.deploy, '--network=none')
        )
        self.assertEqual(
            {'workers': 3}, self.clr(0, 'share', 'down', self.home)
        )
        other = self.other.compute
        self.assertEqual([], [*other.servers(), *other.server_groups()])
        self.assertNothingIsLeft()

    def test_a_failed_launch_leaves_nothing(self):
        error = self.clr(2, *self.deploy, '--network=none', '--workers=5')
        self.assertIn('No valid host', error)
        self.assertNothingIsLeft()

        # No agent binds ports here, so this fails after the security group.
        network = self.tenant.network.create_network(name='lonely')
        self.addCleanup(self.tenant.network.delete_network, network)
        self.tenant.network.create_subnet(
            network_id=network.id, ip_version=4, cidr='192.0.2.0/24'
        )
        error = self.clr(2, *self.deploy, '--network=lonely')
        self.assertIn('A worker did not start', error)
        self.assertNothingIsLeft()

    def test_a_launch_that_is_stopped_or_killed(self):
        for number in signal.SIGTERM, signal.SIGKILL:
            with subprocess.Popen(
                [base.CLR, *self.deploy, '--network=none'],
                env=self.environment,
            ) as process:
                workbench.wait(
                    'a server', lambda: any(self.tenant.compute.servers())
                )
                process.send_signal(number)
            if number == signal.SIGKILL:
                self.clr(0, 'share', 'down', self.home)
            self.assertNothingIsLeft()
