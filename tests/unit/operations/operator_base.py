"""Run the operator's verbs on a snapshot."""

import json
import os
import pathlib

import fixtures

from clr_scheduler.cloud import snapshot
from tests import base

SECRET = {'clr:level': 'secret'}
CLEARED = {'clearance': {'level': 'secret'}}


class TestCase(base.TestCase):
    def setUp(self):
        super().setUp()
        self.folder = pathlib.Path(self.useFixture(fixtures.TempDir()).path)
        for name in [each for each in os.environ if each.startswith('OS_')]:
            self.useFixture(fixtures.EnvironmentVariable(name))

    def given(self, cloud, projects=(), filters=(), extra='', **options):
        rules = [
            {'name': f'rule{n}', 'expression': each}
            for n, each in enumerate(filters)
        ]
        self.policy = self.useFixture(
            base.PolicyFile(
                {'projects': dict(projects), 'task_filters': rules}
            )
        )
        self.conf = self.folder / 'nova.conf'
        self.conf.write_text(self.policy.nova_conf(extra, **options))
        self.snapshot = self.folder / 'cloud.json'
        snapshot.save(cloud, self.snapshot)

    def clr(self, line):
        return base.clr(
            f'{line} --snapshot {self.snapshot} --config-file {self.conf}'
        )

    def report(self, line, status=None):
        found, out, err = self.clr(f'{line} --json')
        self.assertIn(
            found, (0, 1) if status is None else (status,), err or out
        )
        return json.loads(out)

    def assertRefused(self, words, result):
        status, out, err = result
        self.assertEqual((2, ''), (status, out), err)
        self.assertIn(words, err)
