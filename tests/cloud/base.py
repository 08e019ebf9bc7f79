"""The installed ``clr`` command, on the local cloud with its QEMU guests."""

import contextlib
import json
import os
import pathlib
import subprocess
import sys

import fixtures

from clr_scheduler.testing.harness import hooks
from clr_scheduler.testing.harness import workbench
from clr_scheduler.testing.local import bring_up
from clr_scheduler.testing.local import layout
from tests import base

CLR = pathlib.Path(sys.executable).with_name('clr')
PATHS = layout.Layout(pathlib.Path('/var/lib/clr-cloud'))
CONF = '--config-file', PATHS.etc / 'nova.conf'


class TestCase(base.TestCase):
    def setUp(self):
        super().setUp()
        self.folder = pathlib.Path(self.useFixture(fixtures.TempDir()).path)
        self.useFixture(
            fixtures.EnvironmentVariable('no_proxy', layout.ADDRESS)
        )
        self.environment = os.environ | {
            'OS_CLIENT_CONFIG_FILE': str(PATHS.clouds_yaml),
            'OS_CLOUD': layout.CLOUD_NAME,
        }
        self.admin = bring_up.connect(PATHS)
        target = hooks.Target(
            open_hosts=layout.OPEN_HOSTS,
            hosts_per_project=layout.HOSTS_PER_PROJECT,
            policy_file=PATHS.policy,
        )
        undo = self.enterContext(contextlib.ExitStack())
        self.bench = workbench.Workbench(self.admin, target, undo)

    def doctor(self, *words):
        """Its findings, but for the one that four nodes are too few."""
        found = self.clr(1, 'doctor', *CONF, *words)['findings']
        return [each for each in found if each['check'] != 'few-hosts']

    def assertAuditIsClean(self):
        """The verdict on the schedulers is left out: tests change those."""
        report = self.clr(None, 'audit', *CONF)
        self.assertEqual(([], []), (report['findings'], report['mixed_hosts']))

    def clr(self, status, *words):
        done = subprocess.run(
            [CLR, *words, '--json'],
            env=self.environment,
            capture_output=True,
            text=True,
            timeout=600,
        )
        wanted = (0, 1) if status is None else (status,)
        self.assertIn(done.returncode, wanted, done.stdout + done.stderr)
        if status == 2:
            lines = [e for e in done.stderr.splitlines() if e[-1:] != '%']
            self.assertEqual(('', 1), (done.stdout, len(lines)), done.stderr)
            return done.stderr
        return json.loads(done.stdout)
