"""``clr doctor`` and ``clr plan`` on the pools of a snapshot."""

import json
import subprocess
import sys

import msgspec

from tests import base
from tests import states
from tests.states import project
from tests.states import server
from tests.unit.operations import operator_base
from tests.unit.operations.operator_base import CLEARED
from tests.unit.operations.operator_base import SECRET


def changed(cloud, count, **fields):
    """Change these fields in a cloud's first nodes."""
    some = [msgspec.structs.replace(n, **fields) for n in cloud.nodes[:count]]
    return msgspec.structs.replace(cloud, nodes=some + cloud.nodes[count:])


def filled(hosts, vcpus):
    return [server(f's{n}', n, resources={'VCPU': vcpus}) for n in hosts]


class DoctorTest(operator_base.TestCase):
    def findings(self):
        return [
            f'{each["check"]}: {each["problem"]} {each["remedy"]}'
            for each in self.report('doctor')['findings']
            if each['check'] in ('few-hosts', 'one-shard')
        ]

    def assertFinds(self, *phrases):
        found = self.findings()
        self.assertEqual(1, len(found), found)
        for each in phrases:
            self.assertIn(each, found[0])
        return found[0]

    def test_a_large_cloud_is_sound(self):
        self.given(states.cloud(400, filled(range(120), 64)))
        self.assertEqual([], self.findings())

    def test_a_small_cloud_is_told_its_lambda(self):
        self.given(states.cloud(30, filled(range(9), 64)))
        self.assertFinds('30% full', 'spill = refuse', 'use open_hosts = 8')

    def test_a_small_zone(self):
        self.given(changed(states.cloud(520), 120, zone='east'))
        found = self.assertFinds("zone 'east'", 'open_hosts to 8', 'to 1,')
        self.assertNotIn('For a cloud of this size', found)

    def test_a_small_label_class_if_two_projects_may_ask_for_it(self):
        cloud = states.cloud(440, labels=[(SECRET, range(40))])
        self.given(cloud)
        self.assertEqual([], self.findings())
        self.given(cloud, {project(1): CLEARED, project(2): CLEARED})
        self.assertFinds('pool for secret', 'it has 40')

    def test_a_tier_counts_only_its_own_hosts(self):
        cloud = states.cloud(420, labels=[({'clr:tiers': 'gold'}, range(20))])
        self.given(
            cloud, {project(n): {'label': {'tier': 'gold'}} for n in (1, 2)}
        )
        self.assertFinds('in tier gold', 'it has 20')

    def test_a_cloud_that_is_spread_has_no_empty_hosts(self):
        self.given(states.cloud(400, filled(range(400), 1)))
        self.assertFinds('Migrate instances')

    def test_bare_metal_is_in_no_pool(self):
        self.given(changed(states.cloud(405), 5, zone='metal', resources={}))
        self.assertEqual([], self.findings())

    def test_without_spills_a_pool_needs_only_lambda_hosts(self):
        for option in {'spill': 'refuse'}, {'draw': 'uniform'}:
            self.given(states.cloud(32), **option)
            self.assertEqual([], self.findings())
            self.given(states.cloud(31), **option)
            self.assertFinds('few-hosts: Only 31')

    def test_one_shard(self):
        self.given(states.cloud(400), open_hosts=3)
        self.assertFinds('one-shard', 'Raise open_hosts to 4')
        self.given(states.cloud(400), open_hosts=3, draw='uniform')
        self.assertEqual([], self.findings())

    def test_labels_alone_need_no_shards(self):
        self.given(states.cloud(2), extra=base.LABELS_ALONE, open_hosts=2)
        self.assertEqual([], self.findings())

    def test_it_needs_no_scipy_and_for_a_snapshot_no_sdk(self):
        self.given(states.cloud(30))
        code = (
            'import sys; sys.modules.update(scipy=None, openstack=None); '
            'from clr_scheduler.cli import main; main.main(sys.argv[1:])'
        )
        line = f'doctor --snapshot {self.snapshot} --config-file {self.conf}'
        done = subprocess.run(
            [sys.executable, '-c', code, *line.split()],
            capture_output=True,
            text=True,
        )
        self.assertIn('few-hosts', done.stdout, done.stderr)


class PlanTest(operator_base.TestCase):
    def plan(self, line='', status=0):
        found, out, self.err = base.clr(
            f'plan --snapshot {self.snapshot} --json {line}'
        )
        self.assertEqual(status, found, self.err)
        return json.loads(out)

    def test_each_zone_and_label_is_a_pool_with_its_own_load(self):
        cloud = states.cloud(
            450, filled(range(10), 32), [(SECRET, range(10))], down=[449]
        )
        self.given(changed(cloud, 50, zone='east'))
        report = self.plan('--risk 10%', 1)
        self.assertEqual(
            [
                ("the pool for public in zone 'nova'", 399, 0, False),
                ("the pool for public in zone 'east'", 40, 0, True),
                ("the pool for secret in zone 'east'", 10, 0.5, True),
            ],
            [
                (each['name'], each['hosts'], each['load'], each['runs_out'])
                for each in report['pools']
            ],
        )
        self.assertEqual(20, report['open_hosts'])

    def test_flags_outrank_the_snapshot(self):
        self.given(states.cloud(10, filled(range(10), 32)))
        for line, expected in (
            ('--hosts 50', (50, 0.5)),
            ('--load 20%', (10, 0.2)),
        ):
            [pool] = self.plan(line)['pools']
            self.assertEqual(expected, (pool['hosts'], pool['load']))

    def test_levels_of_the_policys_own(self):
        self.given(states.cloud(9, labels=[({'clr:level': 'red'}, [0])]))
        self.assertEqual(1, len(self.plan()['pools']))
        self.assertIn('give --policy-file', self.err)
        policy = self.useFixture(base.PolicyFile({'levels': ['green', 'red']}))
        report = self.plan(f'--policy-file {policy.path}')
        self.assertEqual((2, ''), (len(report['pools']), self.err))
        self.assertRefused(
            'The policy file is none',
            base.clr(f'plan --snapshot {self.snapshot} --policy-file none'),
        )
