"""``clr doctor`` and ``clr explain`` on files and snapshots."""

import json
import random
import types

from nova.scheduler import filters as nova_filters
from nova.scheduler import utils as scheduler_utils
import numpy as np
from scipy import stats

from clr_scheduler.cloud import deployment
from clr_scheduler.cloud import state
from clr_scheduler.common import exception
from clr_scheduler.operations.doctor import classes
from tests import base
from tests import states
from tests.states import project
from tests.states import server
from tests.unit import nova_objects
from tests.unit.operations import operator_base
from tests.unit.operations.operator_base import CLEARED
from tests.unit.operations.operator_base import SECRET

LABELS = f'[filter_scheduler]\nenabled_filters = {base.FILTERS}'


class FilesTest(operator_base.TestCase):
    def doctor(self, content):
        path = self.folder / 'nova.conf'
        path.write_bytes(content.encode('utf-8', 'surrogateescape'))
        status, out, err = base.clr(f'doctor --config-file {path} --json')
        found = json.loads(out)['findings']
        self.assertEqual(int(bool(found)), status)
        self.assertNotIn('hunter2', out + err)
        return found

    def test_the_shipped_settings_are_sound(self):
        self.assertEqual([], self.doctor(base.nova_conf()))
        self.assertEqual([], self.doctor(base.nova_conf(base.FEW_WEIGHERS)))

    def test_it_says_what_the_scheduler_would(self):
        content = base.nova_conf(
            '[filter_scheduler]\nhost_subset_size = 3\n'
            'enabled_filters = OpenServerFilter,SameHostFilter',
            open_hosts=1,
            secrte='hunter2',
        )
        self.addCleanup(nova_objects.CONF.clear)
        error = self.assertRaises(
            exception.InvalidConfiguration, nova_objects.Scheduler, content
        )
        self.assertEqual(
            [each.split(' in /')[0] for each in error.problems],
            [
                f'{each["problem"]} {each["remedy"]}'.split(' in /')[0]
                for each in self.doctor(content)
            ],
        )

    def test_with_the_plugin_off_it_lists_what_stands_in_the_way(self):
        found = self.doctor('[filter_scheduler]\nenabled_filters = JsonFilter')
        self.assertEqual({'turning-on'}, {each['check'] for each in found})
        remedies = ' '.join(each['remedy'] for each in found)
        for words in (
            'Remove JsonFilter',
            'last filter',
            'Weigher',
            'all_filters',
        ):
            self.assertIn(words, remedies)

    def test_other_findings(self):
        for extra, words in (
            ('[quota]\nserver_group_members = -1', 'every host'),
            ('[scheduler]\nmax_placement_results = many', 'is invalid'),
            ('password hunter2', 'cannot parse line'),
            ('# \udce9', 'not UTF-8'),
            (LABELS, 'not in the folder'),
            (
                '[filter_scheduler]\n'
                'weight_classes = clr_scheduler.weights.OpenServerWeigher',
                'refuses soft',
            ),
        ):
            (found,) = self.doctor(base.nova_conf(extra))
            self.assertIn(words, found['problem'])
        for policy, words in (
            ('projects: {agency: {}}', 'matches nothing: agency'),
            ('levles: []', 'line 1'),
        ):
            (self.folder / 'clr-policy.yaml').write_text(policy)
            (found,) = self.doctor(base.nova_conf(LABELS))
            self.assertIn(words, found['problem'])

    def test_dedicated_needs_the_placement_filter(self):
        policy = f'projects: {{"{project(1)}": {{dedicated: true}}}}'
        (self.folder / 'clr-policy.yaml').write_text(policy)
        self.assertEqual([], self.doctor(base.nova_conf()))
        (found,) = self.doctor(base.nova_conf(base.LABELS_ALONE))
        self.assertEqual('dedicated', found['check'])
        self.assertIn(project(1), found['problem'])
        self.assertEqual(['shadow', 'dedicated'], self.checks(mode='shadow'))

    def test_a_filter_whose_line_an_override_dropped(self):
        def findings(line):
            return self.doctor(
                base.nova_conf(
                    f'[filter_scheduler]\n{line}\n'
                    f'enabled_filters = RackFilter,OpenServerFilter'
                )
            )

        for line in '', 'available_filters = tests.operators.IdleWeigher':
            (found,) = findings(line)
            self.assertEqual('start-up', found['check'])
            self.assertIn('does not give RackFilter.', found['problem'])
        for given in 'tests.operators.RackFilter', 'tests.operators.rack':
            self.assertEqual([], findings(f'available_filters = {given}'))

    def test_novas_filters_need_their_line_beside_ours(self):
        line = 'available_filters = nova.scheduler.filters.all_filters'
        (found,) = self.doctor(base.nova_conf().replace(line, ''))
        self.assertEqual(f'Add the line {line}.', found['remedy'])
        self.assertEqual(
            {each.__name__ for each in nova_filters.all_filters()},
            classes.NOVA_FILTERS,
        )

    def test_a_policy_that_an_upgrade_would_lose(self):
        safe = self.folder / 'safe.yaml'
        safe.write_text('projects: {}')
        venv = self.folder / 'nova-31.0.0'
        (venv / 'etc/nova').mkdir(parents=True)
        self.folder /= 'nova'
        self.folder.symlink_to(venv / 'etc/nova')
        policy = self.folder / 'clr-policy.yaml'
        policy.write_text('projects: {}')
        self.assertEqual([], self.doctor(base.nova_conf()))

        (venv / 'pyvenv.cfg').touch()
        (found,) = self.doctor(base.nova_conf())
        self.assertEqual('policy-place', found['check'])
        self.assertIn(str(venv), found['problem'])
        self.assertEqual([], self.doctor(base.nova_conf(policy_file=safe)))
        policy.unlink()
        self.assertEqual([], self.doctor(base.nova_conf()))
        policy.symlink_to(safe)
        self.assertEqual([found], self.doctor(base.nova_conf()))

    def checks(self, extra='', **options):
        found = self.doctor(base.nova_conf(extra, **options))
        return [each['check'] for each in found]

    def test_it_says_that_shadow_protects_no_one(self):
        (found,) = self.doctor(base.nova_conf(mode='Shadow'))
        self.assertIn('] mode = shadow protects no one', found['problem'])
        (self.folder / 'clr-policy.yaml').write_text('projects: {}')
        (found,) = self.doctor(base.nova_conf(LABELS, label_mode='shadow'))
        self.assertIn('label_mode = shadow protects no one', found['problem'])
        # The mode of a part that is off means nothing.
        self.assertEqual([], self.checks(label_mode='shadow'))
        self.assertEqual([], self.checks(base.LABELS_ALONE, mode='shadow'))

    def test_in_shadow_it_tells_what_stops_only_enforcing(self):
        self.addCleanup(nova_objects.CONF.clear)
        both = {'mode': 'shadow', 'label_mode': 'shadow'}
        subset = '[filter_scheduler]\nhost_subset_size = 3'
        policy = self.folder / 'clr-policy.yaml'
        for extra, options, content, check in (
            (subset, {'mode': 'shadow'}, 'projects: {}', 'enforcing'),
            (
                f'{LABELS}\n{subset}',
                {'mode': 'shadow'},
                'projects: {}',
                'enforcing',
            ),
            (LABELS, both | {'draw': 'x'}, 'projects: {}', 'enforcing'),
            (LABELS, both, 'levles: []', 'enforcing'),
            (LABELS, {'mode': 'shadow'}, 'levles: []', 'start-up'),
            (
                LABELS,
                {'mode': 'shadow', 'draw': 'x'},
                'projects: {}',
                'start-up',
            ),
            (subset, {'label_mode': 'shadow'}, 'projects: {}', 'start-up'),
        ):
            policy.write_text(content)
            conf = base.nova_conf(extra, policy_file=policy, **options)
            self.assertEqual(check, self.doctor(conf)[-1]['check'], options)
            if check == 'start-up':
                self.assertRaises(
                    exception.InvalidConfiguration,
                    nova_objects.Scheduler,
                    conf,
                )
            else:
                nova_objects.Scheduler(conf)

    def test_domains_need_keystone(self):
        (found,) = self.doctor(base.nova_conf(tenant='domain'))
        self.assertEqual('keystone', found['check'])
        user = (
            '[placement]\nauth_type = password\nusername = nova\n'
            'password = hunter2\nauth_url = http://keystone.invalid/v3'
        )
        self.assertEqual(
            [], self.doctor(base.nova_conf(user, tenant='domain'))
        )

    def test_what_can_not_be_read_is_no_finding(self):
        self.assertRefused(
            'readable copy', base.clr('doctor --config-file none')
        )
        self.assertRefused(
            'Give --config-file', base.clr('audit --snapshot x')
        )

    def test_the_copies_of_novas_options_match_them(self):
        for group, opts in deployment.NOVA_OPTS.items():
            for ours in opts:
                theirs = nova_objects.CONF._get_opt_info(
                    ours.dest, None if group == 'DEFAULT' else group
                )['opt']
                self.assertEqual(
                    (theirs.default, theirs.type, theirs.multi),
                    (ours.default, ours.type, ours.multi),
                )


class FleetTest(operator_base.TestCase):
    #: So few hosts keep shards apart only by refusing.
    TWO_SHARDS = types.MappingProxyType(
        {'open_hosts': 2, 'hosts_per_project': 1, 'spill': 'refuse'}
    )

    def findings(self):
        found = self.report('doctor')['findings']
        self.assertTrue(all(each['remedy'] for each in found))
        return [(each['check'], each['problem']) for each in found]

    def test_who_may_not_spill_needs_an_empty_host(self):
        def problems(hosts, entry, spill, down=()):
            servers = [server('a', 0), server('b', 1, 2)]
            self.given(
                states.cloud(hosts, servers, down=down),
                {project(1): entry},
                **self.TWO_SHARDS | {'spill': spill, 'mode': 'shadow'},
            )
            return [
                problem
                for check, problem in self.findings()
                if check == 'no-empty-host'
            ]

        self.assertEqual([], problems(2, {}, 'allow'))
        self.assertEqual([], problems(3, {'dedicated': True}, 'refuse'))
        (found,) = problems(3, {}, 'refuse', down=[2])
        self.assertIn('spill = refuse refuses each tenant', found)
        (found,) = problems(2, {'dedicated': True}, 'allow')
        self.assertIn('a dedicated project is refused', found)

    def test_labels_in_shadow_only_would_refuse(self):
        cloud = states.cloud(4, [server('s', 2)], [(SECRET, [2, 3])])
        for mode, verb in ('enforce', 'refuses'), ('shadow', 'would refuse'):
            self.given(cloud, label_mode=mode, **self.TWO_SHARDS)
            self.assertIn(
                f'SecurityLabelFilter {verb} 1 of',
                dict(self.findings())['would-refuse'],
            )

    def test_a_sound_cloud(self):
        cloud = states.cloud(4, [server('s', 0)], [(SECRET, [2, 3])])
        self.given(cloud, {project(1): CLEARED}, **self.TWO_SHARDS)
        self.assertEqual([], self.findings())

    def test_each_finding(self):
        flavors = [
            state.Flavor('1', 'typo', {}, {'clr:level': 'secrte'}),
            state.Flavor('2', 'private', {}, SECRET, [project(2)]),
            state.Flavor('3', 'fine', {}, SECRET),
        ]
        servers = [
            server('misplaced', 0, extra_specs=SECRET),
            server('revoked', 2, 2, extra_specs=SECRET),
            server('homeless', 0, 3),
        ]
        self.given(
            states.cloud(
                5,
                servers,
                [(SECRET, [2, 4, 77]), ({'clr:level': 'x'}, [3])],
                down=[4],
                flavors=flavors,
                group_members=20,
            ),
            {
                project(1): CLEARED,
                project(3): {'label': {'level': 'internal'}},
                project(9): {},
            },
            extra='[scheduler]\nmax_placement_results = 5',
            **self.TWO_SHARDS,
        )
        expected = [
            ('host-label', 'labels h77'),
            ('host-label', 'h3 can take nothing'),
            ('unknown-project', project(9)),
            ('no-hosts', 'takes internal, which p3'),
            ('flavor', "'secrte' is not a level"),
            ('flavor', "'private': no project"),
            ('would-refuse', 'no host takes internal'),
            ('would-refuse', 'above the project'),
            ('would-refuse', 'refuses 1 of the instances on'),
            ('candidate-limit', 'past 5'),
            ('group-quota', 'reach 20 hosts'),
        ]
        found = self.findings()
        self.assertEqual(len(expected), len(found), found)
        for check, words in expected:
            self.assertTrue(
                any(c == check and words in text for c, text in found),
                (words, found),
            )


class ExplainTest(operator_base.TestCase):
    def test_each_reason(self):
        servers = [
            server('filler', 2, 2, resources={'VCPU': 64}),
            server('x', 3, 2),
        ]
        self.given(
            states.cloud(8, servers, [(SECRET, [0])], down=[1]),
            filters=['host.instances == 0'],
            open_hosts=4,
            secret='key',
        )
        report = self.report('explain --project p1 --flavor small', 0)
        self.assertEqual(
            [
                'its compute service is down',
                'it has too little VCPU',
                'task filter rule0 said no',
            ],
            [
                h['reason']
                for h in report['hosts']
                if h['host'] in ('h1', 'h2', 'h3')
            ],
        )
        self.assertEqual(
            [0.5, 0.5] + [0] * 6, [h['chance'] for h in report['hosts']]
        )
        self.assertIn('ComputeCapabilitiesFilter', report['unseen'])
        out = self.clr('explain --project p1 --flavor small')[1]
        for words in (
            '50.0%',
            'host level is higher',
            'it is not open',
            'an empty h',
            'It would not spill',
        ):
            self.assertIn(words, out)

    def test_refusals_and_bad_questions(self):
        twins = [server('twin', 0), server('twin', 0, id='other')]
        self.given(states.cloud(2, twins))
        report = self.report(
            'explain --project p1 --flavor 1 --hint clr:level=secret', 1
        )
        self.assertIn('clearance', report['refusal'])
        for line, words in (
            ('--project p1', 'and --flavor'),
            ('--server twin', '2 servers are named'),
            ('--project p7 --flavor 1', 'No project'),
            ('--project p1 --flavor 1 --availability-zone x', 'one of nova'),
            ('--project p1 --flavor 1 --hint group=x', 'clr: hint'),
        ):
            self.assertRefused(words, self.clr(f'explain {line}'))

    def test_the_chances_are_the_schedulers(self):
        rng, seen = random.Random(1), set()
        self.addCleanup(nova_objects.CONF.clear)
        for case in range(12):
            servers = [
                server(
                    f's{n}',
                    n,
                    rng.choice([1, 2, 2, 2]),
                    resources={'VCPU': size},
                )
                for n in range(10)
                if (size := rng.choice([0, 5, 30, 50, 64]))
            ]
            options = {
                'open_hosts': rng.randint(2, 8),
                'draw': 'uniform' if case % 4 == 0 else 'sharded',
                'secret': f'key{case}',
                'probation_days': 0,
            }
            tier = {'label': {'tier': 'gold'}} if case % 3 == 0 else {}
            gold = {'clr:tiers': 'gold'}
            self.given(
                states.cloud(10, servers, [(gold, [7, 8, 9])]),
                {project(1): tier},
                ['host.free_vcpus == 14 ? 2 : 1'],
                **options,
            )
            report = self.report('explain --project p1 --flavor small')
            chances = {
                int(h['host'][1:]): h['chance'] for h in report['hosts']
            }

            on = {int(s.host[1:]): s for s in servers}
            hosts = [
                nova_objects.host(
                    n,
                    used=(on[n].resources['VCPU'] if n in on else 0, 0, 0),
                    stats={f'num_proj_{on[n].project}': 1} if n in on else {},
                    aggregates=[nova_objects.aggregate(gold)] * (n > 6),
                )
                for n in range(10)
                if n not in on or on[n].resources['VCPU'] < 64
            ]
            scheduler = nova_objects.Scheduler(self.conf.read_text())
            spec = nova_objects.spec(project=project(1))
            drawn = [scheduler.choose(hosts, spec) for _ in range(150)]
            for host, count in enumerate(np.bincount(drawn, minlength=10)):
                test = stats.binomtest(count, 150, chances[host])
                self.assertGreater(test.pvalue, base.FALSE_ALARM, (case, host))
            seen.add(len(set(drawn)))
        self.assertLess({1, 2}, seen)

    def test_a_flavors_size_is_what_nova_asks_for(self):
        for swap, specs in (
            (0, {}),
            (1025, {'hw:cpu_policy': 'dedicated'}),
            (0, {'resources:PCPU': '2'}),
            (0, {'resources:VGPU': '1', 'resources:DISK_GB': '0'}),
            (0, {'resources:VCPU': '0', 'resources:CUSTOM_METAL': '1'}),
        ):
            spec = nova_objects.spec((2, 512, 3), extra_specs=specs, swap=swap)
            asked = scheduler_utils.ResourceRequest.from_request_spec(spec)
            self.assertEqual(
                asked.merged_resources(),
                state.flavor_resources(2, 512, 3, swap, specs),
            )
