"""``clr doctor`` against a real scheduler, and where one check fails."""

import collections
import json
import os
import random

from nova.scheduler import filters
from nova.scheduler import weights

from clr_scheduler.cloud import running
from clr_scheduler.conf import nova_classes
from clr_scheduler.operations.doctor import fleet
from tests import base
from tests import scraping
from tests import states
from tests.states import project
from tests.unit import nova_objects
from tests.unit.operations import operator_base

NOVA, OURS = 'nova.scheduler', 'clr_scheduler'
#: For each list: what is mostly there, and what sometimes is.
LISTS = {
    'available_filters': (
        [f'{NOVA}.filters.all_filters', f'{OURS}.filters.all_filters'],
        [
            f'{NOVA}.filters.compute_filter.ComputeFilter',
            f'{NOVA}.filters.ram_filter.RamFilter',
            f'{NOVA}.filters.all_filters,{OURS}.filters.all_filters',
            f'{NOVA}.weights.all_weighers',
            f'{OURS}.filters.OpenServerFilter',
            f'{OURS}.filter.all_filters',
            'tests.operators.RackFilter',
            'missing.package.RackFilter',
            'RackFilter',
        ],
    ),
    'enabled_filters': (
        ['ComputeFilter', 'NUMATopologyFilter', 'OpenServerFilter'],
        ['RackFilter', 'RamFilter', 'computefilter', 'JsonFilter'],
    ),
    'weight_classes': (
        [f'{NOVA}.weights.all_weighers', f'{OURS}.weights.OpenServerWeigher'],
        [
            f'{NOVA}.weights.ram.RAMWeigher',
            f'{NOVA}.weights.ram.RamWeigher',
            f'{OURS}.weights.all_weighers',
            'tests.operators.SevenWeigher',
            'tests.missing.SevenWeigher',
            'tests.operators.SixWeigher',
            'OpenServerWeigher',
        ],
    ),
}
LINES = [
    *(f'[filter_scheduler]\nhost_subset_size = {n}' for n in (0, 1, 5, 'x')),
    '[filter_scheduler]\nram_weight_multiplier = 1,5',
    '[filter_scheduler]\nsoft_affinity_weight_multiplier = -1',
    '[filter_scheduler]\ntrack_instance_changes = maybe',
    *(f'[scheduler]\nmax_attempts = {n}' for n in (0, 10)),
    '[scheduler]\nworkers = auto',
    '[DEFAULT]\nmax_concurrent_builds = -1',
    *(f'[clr_scheduler]\nmode = {m}' for m in ('shadow', 'shadow', 'off')),
    '[clr_scheduler]\nopen_hosts = 1',
    '[clr_scheduler]\ndraw = uniform\nspill = refuse',
    '[clr_scheduler]\nmetrics_file = clr.prom',
    '[clr-scheduler]\nopen_hosts = 8',
]


def random_conf(rng):
    lines = ['[filter_scheduler]']
    for option, (usual, odd) in LISTS.items():
        values = [each for each in usual if rng.random() < 0.95]
        for each in odd:
            if rng.random() < 0.04:
                values.insert(rng.randint(0, len(values)), each)
        if option == 'available_filters':
            lines += [f'{option} = {each}' for each in values]
        else:
            lines.append(f'{option} = {",".join(values)}')
    return '\n'.join(lines + [x for x in LINES if rng.random() < 0.03])


class StartTest(operator_base.TestCase):
    def setUp(self):
        super().setUp()
        self.addCleanup(nova_objects.CONF.clear)
        self.conf = self.folder / 'nova.conf'

    def doctor(self, content):
        self.conf.write_text(content)
        _, out, _ = base.clr(f'doctor --config-file {self.conf} --json')
        return json.loads(out)['findings']

    def checks(self, content):
        return [each['check'] for each in self.doctor(content)]

    def starts(self, content):
        conf = nova_objects.CONF
        try:
            nova_objects.Scheduler(content)
            # A service reads every option as it starts, to log it.
            for group in conf.scheduler, conf.filter_scheduler:
                dict(group)
            return conf.max_concurrent_builds >= 0
        except Exception:
            return False

    def test_it_stops_just_the_random_files_that_stop_the_scheduler(self):
        rng, outcomes = random.Random(19), collections.Counter()
        for _ in range(200):
            content = random_conf(rng)
            starts = self.starts(content)
            # With the plugin off, a fault in its section stops nothing yet.
            if 'OpenServerFilter' in content or not starts:
                stops = 'start-up' in self.checks(content)
                self.assertEqual(starts, not stops, content)
                outcomes[starts] += 1
        self.assertGreater(min(outcomes[True], outcomes[False]), 40)

    def test_one_invalid_line_hides_no_other(self):
        extra = 'secret = a$secret\n[scheduler]\nmax_attempts = 0\n'
        extra += '[filter_scheduler]\nhost_subset_size = 3'
        self.assertEqual(['start-up'] * 3, self.checks(base.nova_conf(extra)))

    def test_a_path_may_name_novas_state_path(self):
        (self.folder / 'p.yaml').write_text('projects: {agency: {}}')
        content = base.nova_conf(
            f'[DEFAULT]\nstate_path = {self.folder}',
            policy_file='$state_path/p.yaml',
        )
        self.assertEqual(['unknown-project'], self.checks(content))

    def test_the_copies_of_novas_classes_match_them(self):
        for prefix, paths, found in (
            (
                nova_classes.FILTERS,
                nova_classes.FILTER_PATHS,
                filters.all_filters(),
            ),
            (
                nova_classes.WEIGHERS,
                nova_classes.WEIGHER_PATHS,
                weights.all_weighers(),
            ),
        ):
            self.assertCountEqual(
                [f'{each.__module__}.{each.__name__}' for each in found],
                [prefix + each for each in paths],
            )

    def test_weighers_that_will_have_no_effect(self):
        own = f'{NOVA}.weights.all_weighers,tests.operators.SevenWeigher'
        own = f'weight_classes = {own},{OURS}.weights.OpenServerWeigher'
        for extra, draw, words in (
            ('ram_weight_multiplier = -1', 'sharded', 'ram_weight_multiplier'),
            (
                'ram_weight_multiplier = 1\ncpu_weight_multiplier = 0',
                'sharded',
                None,
            ),
            (own, 'sharded', None),
            (own, 'uniform', 'SevenWeigher'),
            (
                f'{base.FEW_WEIGHERS}\n[metrics]\nweight_setting = a=1',
                'sharded',
                'MetricsWeigher',
            ),
        ):
            found = self.doctor(
                base.nova_conf(f'[filter_scheduler]\n{extra}', draw=draw)
            )
            self.assertEqual(
                ['weighers'] * bool(words), [f['check'] for f in found]
            )
            self.assertTrue(all(words in f['problem'] for f in found))

    def test_it_compares_the_files_with_the_running_scheduler(self):
        metrics = self.useFixture(scraping.MetricsFile())
        policy = self.useFixture(base.PolicyFile({'projects': {}}))
        options = {'metrics_file': metrics.path, 'secret': 'key'}
        content = policy.nova_conf(**options)
        self.assertEqual([], self.checks(content))
        self.scheduler = nova_objects.Scheduler(content)
        metrics.scrape()
        self.assertEqual([], self.checks(content))
        for change in {'secret': 'new'}, {'mode': 'enforce', 'open_hosts': 8}:
            (found,) = self.doctor(policy.nova_conf(**options | change))
            self.assertEqual('Restart it.', found['remedy'])

        other = self.useFixture(base.PolicyFile('projects: {}\n# Edited.\n'))
        (found,) = self.doctor(other.nova_conf(**options))
        self.assertIn('has another policy', found['problem'])
        self.patch(running, 'STALE_SECONDS', -1)
        (found,) = self.doctor(content)
        self.assertIn('No scheduler has written', found['problem'])

    def test_doctor_and_explain_see_a_policy_that_only_root_may_read(self):
        self.given(states.cloud(2))
        self.conf.chmod(0o644)
        self.policy.path.chmod(0o600)
        is_root = os.geteuid() == 0
        checks = [each['check'] for each in self.report('doctor')['findings']]
        self.assertEqual(is_root, 'in-force' in checks)
        _, out, err = self.clr('explain --project p1 --flavor small')
        self.assertEqual(is_root, 'Only root may read' in out + err)


class CloudTest(operator_base.TestCase):
    def problems(self, check):
        found = self.report('doctor')['findings']
        return [each['problem'] for each in found if each['check'] == check]

    def test_a_label_that_no_project_may_use(self):
        cleared = {
            'clearance': {'level': 'secret', 'compartments': ['hospital']}
        }
        for metadata, usable in (
            ({'clr:compartments': 'hospitl'}, False),
            ({'clr:compartments': 'hospital,hr'}, True),
            ({'clr:level': 'secret'}, True),
            ({'clr:tiers': 'gold'}, False),
        ):
            self.given(
                states.cloud(3, labels=[(metadata, [2])]),
                {project(1): cleared},
            )
            found = self.problems('host-label')
            self.assertEqual(not usable, len(found), metadata)
            self.assertTrue(all('No project may use h2' in x for x in found))

    def test_a_small_pool_matters_only_where_tenants_can_meet(self):
        secret = {'label': {'level': 'secret'}}
        cloud = states.cloud(4, labels=[(operator_base.SECRET, [2, 3])])
        for second, small in (
            ({}, False),
            (secret | {'dedicated': True}, False),
            (secret, True),
        ):
            self.given(cloud, {project(1): secret, project(2): second})
            found = ' '.join(self.problems('few-hosts'))
            self.assertEqual(small, 'for secret' in found)
            self.assertEqual(not second, 'for public' in found)

    def test_an_aggregates_multiplier_that_gives_way(self):
        self.given(
            states.cloud(2, labels=[({'ram_weight_multiplier': '9'}, [0])])
        )
        (found,) = self.problems('weighers')
        self.assertIn("aggregate 'agg0', ram_weight_multiplier", found)

    def test_a_check_that_fails_discards_no_other(self):
        self.given(states.cloud(2, group_members=20), mode='shadow')
        self.patch(fleet.Checks, 'aggregates', lambda _: 1 / 0)
        status, out, err = self.clr('doctor --json')
        self.assertEqual(2, status)
        self.assertIn('Could not check aggregates: ZeroDivisionError', err)
        checks = {each['check'] for each in json.loads(out)['findings']}
        self.assertLessEqual({'shadow', 'group-quota'}, checks)

        self.snapshot.unlink()
        status, out, err = self.clr('doctor --json')
        self.assertEqual(2, status)
        self.assertIn('Could not check the cloud', err)
        self.assertEqual('shadow', json.loads(out)['findings'][0]['check'])
