"""The vector of a cloud's hosts, through ``clr advertise``."""

import json
import pathlib
import re

import fixtures

from clr_scheduler.cloud import snapshot
from tests import base
from tests import states


class AdvertiseTest(base.TestCase):
    def setUp(self):
        super().setUp()
        folder = self.useFixture(fixtures.TempDir()).path
        self.path = pathlib.Path(folder, 'cloud.json')
        labels = [
            ({'clr:level': 'secret', 'clr:tiers': 'gold'}, range(6)),
            ({'clr:compartments': 'lonely'}, [6]),
            ({'clr:level': 'typo'}, [7]),
        ]
        cloud = states.cloud(20, [states.server('vm', 10)], labels, down=[19])
        snapshot.save(cloud, self.path)

    def advertise(self, options=''):
        status, out, err = base.clr(
            f'advertise --snapshot {self.path} --json {options}'
        )
        self.assertEqual(0, status, err)
        self.assertIsNone(re.search(r'"h\d|agg\d|0000-', out))
        return json.loads(out), err

    def test_a_cloud(self):
        shown, warnings = self.advertise()
        self.assertEqual(17, shown['hosts'])
        self.assertEqual(
            {'level': ['public', 'secret'], 'tier': ['gold']}, shown['labels']
        )
        self.assertEqual(
            17 * 64 - 1, shown['classes'][0]['free_vcpus']['total']
        )
        self.assertIn("'typo' is not a level", warnings)
        self.assertIn('1 hosts are left out, as fewer than 5', warnings)

    def test_an_aggregate_and_a_host(self):
        self.assertEqual(6, self.advertise('--aggregate AGG0')[0]['hosts'])
        self.assertEqual(
            {'hosts': 0, 'classes': [], 'labels': {}},
            self.advertise('--host h6')[0],
        )
        shown, _ = self.advertise('--host h6 --min-hosts 1')
        self.assertEqual(['lonely'], shown['labels']['compartments'])

    def test_the_table(self):
        _, out, _ = base.clr(f'advertise --snapshot {self.path}')
        self.assertIn(
            'free_vcpus 63 64 63.94 0.24 1087', ' '.join(out.split())
        )

    def test_an_unknown_name(self):
        status, _, err = base.clr(f'advertise --snapshot {self.path} --host x')
        self.assertEqual(2, status)
        self.assertIn("no host 'x'", err)
