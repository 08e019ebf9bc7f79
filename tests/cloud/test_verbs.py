"""The operator's verbs."""

import dataclasses
import signal
import socket
import subprocess

import yaml

from clr_scheduler import placement
from clr_scheduler.testing.harness import fleet
from clr_scheduler.testing.local import layout
from clr_scheduler.testing.local import processes
from tests.cloud import base
from tests.cloud.base import CLR
from tests.cloud.base import CONF
from tests.cloud.base import PATHS


class VerbsTest(base.TestCase):
    def test_a_forced_placement_is_found_and_mended(self):
        bench, tenant = self.bench, self.bench.tenant()
        project = tenant.current_project_id
        bench.policy.set(
            self.admin.current_project_id, label={'level': 'secret'}
        )
        flavor = bench.flavor()
        self.admin.compute.flavor_add_tenant_access(
            flavor, self.admin.current_project_id
        )
        # A build that works clears the failures that other tests have left.
        for node in 'node1', 'node2':
            server = self.admin.compute.get_server(self.force(flavor, node))
            self.admin.compute.delete_server(server)
            self.admin.compute.wait_for_delete(server, 1)
        self.assertEqual(['no-hosts'], [f['check'] for f in self.doctor()])

        self.addCleanup(self.clr, 0, 'label', 'clear', 'node3', 'node4', *CONF)
        self.clr(
            0, 'label', 'set', 'node3', 'node4', '--level', 'secret', *CONF
        )
        self.assertEqual(
            ['public', 'public', 'secret', 'secret'],
            [each['label'] for each in self.clr(0, 'label', *CONF)['hosts']],
        )
        self.assertEqual([], self.doctor())

        question = 'explain', '--project', project, '--flavor', flavor, *CONF
        likeliest = self.clr(0, *question, '--image', bench.image)['hosts'][0]
        self.addCleanup(bench.delete_servers)
        host = bench.launch(tenant, flavor).compute_host
        self.assertEqual((host, 1), (likeliest['host'], likeliest['chance']))
        refused = self.clr(1, 'label', 'set', host, '--level', 'secret', *CONF)
        self.assertEqual(
            (False, 1), (refused['applied'], len(refused['stranded']))
        )

        forced = [self.force(flavor, host) for _ in range(2)]
        saved = self.folder / 'cloud.json'
        self.assertEqual(3, self.clr(0, 'snapshot', saved)['instances'])
        auth = self.admin.config.get_auth_args()
        for secret in (
            auth['password'],
            'hunter2',
            fleet.key(self.admin).decode(),
        ):
            self.assertNotIn(secret, saved.read_text())
        for source in [], ['--snapshot', saved]:
            report = self.clr(1, 'audit', *source, *CONF)
            self.assertEqual(
                sorted(forced), sorted(f['server'] for f in report['findings'])
            )
            self.assertEqual(
                [{project: 2}, {self.admin.current_project_id: 1}],
                [each['neighbours'] for each in report['exposure']],
            )
        mixed = self.clr(1, 'audit', *CONF)['mixed_hosts']
        settings = dataclasses.replace(
            bench.target.need_shards(), secret=fleet.key(self.admin)
        )
        first, second = (
            placement.shard_of(placement.Tenant(each), settings)
            for each in (project, self.admin.current_project_id)
        )
        self.assertEqual(
            [] if first == second else [host], [each['host'] for each in mixed]
        )
        self.assertEqual(
            4, self.clr(0, 'plan', '--snapshot', saved)['open_hosts']
        )
        simulated = self.clr(
            0,
            'simulate',
            '--snapshot',
            saved,
            '--policy',
            'pack',
            '--victim-flavor',
            '1:0.1',
            '--load',
            '1',
        )
        self.assertEqual(4, simulated['hosts'])
        steps = self.clr(1, 'enforce', *CONF)['steps']
        self.assertEqual(['move'] * 2, [each['action'] for each in steps])

        self.kill_at_the_first_move()
        steps = self.clr(0, 'enforce', '--apply', *CONF)['steps']
        self.assertEqual({'moved'}, {each['action'] for each in steps})
        self.assertAuditIsClean()
        guests = processes.Processes(PATHS).guests
        self.assertEqual(set(forced), {*guests('node3'), *guests('node4')})
        current = self.clr(0, 'explain', '--server', forced[0], *CONF)[
            'current'
        ]
        self.assertIsNone(current['finding'])

    def force(self, flavor, host):
        compute = self.admin.compute
        server = compute.create_server(
            name='forced',
            flavor_id=flavor,
            image_id=self.bench.image,
            networks='none',
            availability_zone=f'nova:{host}',
            metadata={'password': 'hunter2'},
        )
        self.addCleanup(compute.wait_for_delete, server, 1)
        self.addCleanup(compute.delete_server, server)
        self.assertEqual('ACTIVE', self.bench.settled(server.id).status)
        return server.id

    def kill_at_the_first_move(self):
        with subprocess.Popen(
            [CLR, 'enforce', '--apply', '--max-in-flight', '1', *CONF],
            env=self.environment,
            stderr=subprocess.PIPE,
            text=True,
        ) as process:
            self.assertTrue(any(': move,' in line for line in process.stderr))
            process.send_signal(signal.SIGKILL)

    def test_credentials_and_services_that_fail(self):
        tenant = self.bench.tenant()
        auth = tenant.config.get_auth_args()
        token = tenant.auth_token
        self.admin.identity.delete(
            '/auth/tokens', headers={'X-Subject-Token': token}, raise_exc=True
        )
        closed = self.enterContext(socket.socket())
        closed.bind((layout.ADDRESS, 0))
        nowhere = 'http://{}:{}'.format(*closed.getsockname())
        admin = self.admin.config.get_auth_args()
        clouds = {
            'member': {'auth': auth},
            'expired': {
                'auth_type': 'v3token',
                'auth': {'auth_url': auth['auth_url'], 'token': token},
            },
            'no-placement': {
                'auth': admin,
                'placement_endpoint_override': nowhere,
            },
            'no-keystone': {'auth': admin | {'auth_url': nowhere}},
        }
        path = self.folder / 'clouds.yaml'
        path.write_text(yaml.safe_dump({'clouds': clouds}))
        self.environment['OS_CLIENT_CONFIG_FILE'] = str(path)
        for name, words in (
            ('member', 'admin role'),
            ('expired', 'has expired'),
            ('no-placement', 'Cannot reach the placement service'),
            ('no-keystone', 'Cannot reach the'),
            ('unlisted', 'was not found'),
        ):
            self.assertIn(
                words, self.clr(2, 'audit', '--os-cloud', name, *CONF)
            )
