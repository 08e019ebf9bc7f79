"""``clr audit``, ``enforce`` and ``label`` on snapshots."""

import collections
import html.parser
import itertools
import json
import random

import msgspec
from prometheus_client import parser

from clr_scheduler.cloud import snapshot
from clr_scheduler.cloud import state
from clr_scheduler.cloud import view
from clr_scheduler.labels import policy_file
from clr_scheduler.operations import audit
from tests import base
from tests import states
from tests.states import project
from tests.states import server
from tests.unit.operations import operator_base
from tests.unit.operations.operator_base import CLEARED
from tests.unit.operations.operator_base import SECRET

NASTY = '</td><script>x</script>"\\\n\x1b[2J\x9b\u202e[red]{{1}}'


class AuditTest(operator_base.TestCase):
    def kinds(self, status=1):
        found = self.report('audit', status)['findings']
        return {each['name']: each['kind'] for each in found}

    def test_each_way_to_be_misplaced(self):
        servers = [
            server('fine', 0),
            server('fine-secret', 1, extra_specs=SECRET),
            server('fine-hint', 1, hints=[('CLR:Level', 'Secret')]),
            server('too-low', 1),
            server('too-high', 0, extra_specs=SECRET),
            server('revoked', 1, 2, extra_specs=SECRET),
            server('on-unreadable', 2),
            server('on-lost-node', 7),
        ]
        labels = [(SECRET, [1, 7]), ({'clr:levle': 'x'}, [2])]
        self.given(states.cloud(3, servers, labels), {project(1): CLEARED})
        self.assertEqual(
            dict.fromkeys(
                ['too-low', 'too-high', 'on-unreadable', 'on-lost-node'],
                'label',
            )
            | {'revoked': 'clearance'},
            self.kinds(),
        )
        self.assertIn(
            'the instance is public, and the host secret', self.clr('audit')[1]
        )

    def test_only_those_that_take_a_host_over_a_limit_are_listed(self):
        big = states.SMALL | {'VCPU': 8}
        servers = [server(f'a{n}', 0, resources=big) for n in range(7)]
        servers += [server(f'b{n}', 1, 2) for n in range(8)]
        self.given(
            states.cloud(2, servers),
            {project(1): {'trusted': True}},
            ['host.load < 0.6', 'task.trusted || host.untrusted_share < 0.1'],
        )
        self.assertEqual(
            dict.fromkeys(['a5', 'a6', 'b6', 'b7'], 'task-filter'),
            self.kinds(),
        )

    def test_no_legal_history_gives_a_finding(self):
        """Instances launch, move in and leave at random, each where it may."""
        rng, limits = random.Random(2), {1: 0.6, 2: 0.25}
        rule = f'host.load < (task.project == "{project(1)}" ? 0.6 : 0.25)'
        servers = []
        for host, _ in itertools.product(range(60), range(12)):
            owner, size = rng.choice([1, 2]), rng.choice([1, 4, 8, 24])
            there = [each for each in servers if each.host == f'h{host}']
            if sum(s.resources['VCPU'] for s in there) < 64 * limits[owner]:
                name = str(rng.random())
                servers.append(
                    server(name, host, owner, resources={'VCPU': size})
                )
            elif rng.random() < 0.3:
                servers.remove(rng.choice(there))
        self.given(states.cloud(60, servers), filters=[rule, 'task.moving'])
        self.assertEqual({}, self.kinds(0))

    def test_what_a_task_filter_needs_and_no_api_tells(self):
        servers = [server('batch', 0), server('lost', 9), server('fine', 1)]
        self.given(
            states.cloud(2, servers),
            filters=['host.name != "h0" || task.count >= 4'],
        )
        self.assertEqual(
            dict.fromkeys(['batch', 'lost'], 'undetermined'), self.kinds()
        )

    def test_hidden_hints_are_never_guessed(self):
        """Each verdict is compared with those under every possible hint."""
        rng = random.Random(1)
        levels, seen = ['public', 'internal', 'secret'], set()
        subsets = [[], ['a'], ['b'], ['a', 'b']]

        def kind(policy, metadata, hints):
            cloud = states.cloud(
                1, [server('s', 0, hints=hints)], [(metadata, [0])]
            )
            found = audit.findings(view.View(cloud, policy))
            return found[0].kind if found else None

        for _ in range(400):
            top, names = rng.randrange(3), rng.choice(subsets)
            entry = {
                'clearance': {'level': levels[top], 'compartments': names}
            }
            document = {'levels': levels, 'projects': {project(1): entry}}
            policy = policy_file.parse(json.dumps(document).encode())
            low, high = sorted(rng.choices(range(3), k=2))
            metadata = {
                'clr:level': levels[low],
                'clr:max_level': levels[high],
            }
            if some := rng.choice(subsets):
                metadata['clr:compartments'] = ','.join(some)
            possible = {
                kind(
                    policy,
                    metadata,
                    [
                        ('clr:level', level),
                        *(('clr:compartments', n) for n in more),
                    ],
                )
                for level, more in itertools.product(
                    levels[: top + 1], subsets
                )
                if set(more) <= set(names)
            }
            expected = possible.pop() if len(possible) == 1 else 'undetermined'
            self.assertEqual(expected, kind(policy, metadata, None))
            seen.add(expected)
        self.assertEqual({None, 'label', 'undetermined'}, seen)

    def test_hidden_hints_are_said_to_be(self):
        self.given(states.cloud(1, [server('s', 0, hints=None)]))
        report = self.report('audit', 0)
        self.assertFalse(report['hints_visible'])
        self.assertIn('2.100', self.clr('audit')[1])

    def test_exposure_against_a_plain_count(self):
        cloud, _ = states.large(20, 150, 25)
        self.given(cloud)
        for entry in self.report('audit')['exposure']:
            mine = [s for s in cloud.servers if s.project == entry['project']]
            beside = [
                {o.project for o in cloud.servers if o.host == s.host}
                - {s.project}
                for s in mine
            ]
            self.assertEqual(
                (
                    len(mine),
                    len({s.host for s in mine}),
                    sum(map(bool, beside)),
                    collections.Counter(itertools.chain(*beside)),
                ),
                tuple(
                    entry[k]
                    for k in ('instances', 'hosts', 'shared', 'neighbours')
                ),
            )
        self.assertEqual(1, len(self.report('audit --project p3')['exposure']))
        self.assertIn('first 5.', self.clr('audit --limit 5')[1])

    def test_a_cloud_with_nothing_in_it(self):
        self.given(states.cloud(0), filters=['host.load < 0.5'])
        for line in f'audit --html {self.folder}/x', 'enforce', 'label':
            self.assertEqual(0, self.clr(line)[0])


class TextTest(operator_base.TestCase):
    def setUp(self):
        super().setUp()
        servers = [server(NASTY, 0), server('other', 0, 2)]
        names = {project(1): NASTY, project(2): 'p2'}
        self.given(
            states.cloud(2, servers, [(SECRET, [0])], projects=names),
            {project(1): {'label': {'level': 'internal'}}},
            open_hosts=2000,
            secret='key',
        )

    def test_in_the_terminal(self):
        for line in (
            'audit',
            f'audit --project {project(2)}',
            'audit --json',
            'enforce',
            'doctor',
        ):
            _, out, _ = self.clr(line)
            self.assertIn('[red]{{1}}', out, line)
            self.assertTrue(out.replace('\n', '').isprintable(), line)

    def test_in_the_page(self):
        self.clr(f'audit --html {self.folder}/page.html')
        tags, texts = collections.Counter(), []
        reader = html.parser.HTMLParser()
        reader.handle_starttag = lambda tag, _: tags.update([tag])
        reader.handle_data = texts.append
        page = (self.folder / 'page.html').read_text()
        reader.feed(page)
        self.assertEqual(1, tags['script'])
        self.assertIn(
            r'</td><script>x</script>"\\n\x1b[2J\x9b\u202e[red]{{1}}', texts
        )
        self.assertNotRegex(page, r'\b(src|href)=|url\(')

    def test_in_the_metrics_which_also_tell_of_a_failure(self):
        path = self.folder / 'clr.prom'

        def samples():
            families = parser.text_string_to_metric_families(path.read_text())
            return {
                (each.name, *each.labels.values()): each.value
                for family in families
                for each in family.samples
            }

        self.clr(f'audit --prometheus {path}')
        self.assertEqual(2, samples()['clr_audit_findings', 'label'])
        self.assertEqual(
            1, samples()['clr_project_shared_instances', NASTY, project(1)]
        )
        self.snapshot.unlink()
        self.assertRefused(
            'Cannot read', self.clr(f'audit --prometheus {path}')
        )
        self.assertEqual({('clr_audit_success',): 0}, samples())


class EnforcePlanTest(operator_base.TestCase):
    def actions(self):
        steps = self.report('enforce', 1)['steps']
        return {each['name']: each['action'] for each in steps}

    def test_each_action(self):
        def secret(name, host=0, owner=1, **fields):
            return server(name, host, owner, extra_specs=SECRET, **fields)

        servers = [
            secret('movable'),
            secret('paused', status='PAUSED'),
            secret('moving', task='migrating'),
            secret('stopped', status='SHUTOFF'),
            secret('busy', task='image_snapshot'),
            secret('on-dead-host', 2, task='migrating'),
            secret('revoked', 1, owner=2),
            secret('too-big', resources={'VCPU': 64}),
            secret('other-zone', zone='far'),
            secret('kept-apart'),
            secret('there', 1),
            server('hidden', 1, hints=None),
            secret('revoked-and-astray', owner=2),
        ]
        apart = state.Group(
            'g', 'anti-affinity', [s.id for s in servers[9:11]]
        )
        self.given(
            states.cloud(
                3, servers, [(SECRET, [1])], down=[2], groups=[apart]
            ),
            {project(1): CLEARED},
        )
        self.assertEqual(
            dict.fromkeys(['movable', 'paused', 'revoked-and-astray'], 'move')
            | {'moving': 'wait'}
            | dict.fromkeys(
                ['stopped', 'busy', 'on-dead-host', 'hidden'], 'leave'
            )
            | dict.fromkeys(
                ['revoked', 'too-big', 'other-zone', 'kept-apart'], 'nowhere'
            ),
            self.actions(),
        )
        self.assertEqual(1, len(self.report('enforce --server busy')['steps']))
        self.assertEqual(
            [], self.report('enforce --host h2 --project p2', 0)['steps']
        )

    def test_room_is_counted_once(self):
        size = {'VCPU': 20}
        servers = [server(f's{n}', n % 2, resources=size) for n in range(5)]
        self.given(states.cloud(3, servers, [(SECRET, [0, 1])]))
        self.assertEqual(
            {'move': 3, 'nowhere': 2},
            collections.Counter(self.actions().values()),
        )

    def test_apply_needs_a_live_cloud_and_the_label_filter(self):
        self.given(states.cloud(1))
        self.assertRefused('cannot be changed', self.clr('enforce --apply'))
        self.conf.write_text(base.nova_conf())
        self.assertRefused('Turn it on', self.clr('enforce --apply'))


class LabelTest(operator_base.TestCase):
    def test_list(self):
        labels = [
            (SECRET, [0]),
            ({'clr:compartments': 'B, a', 'clr:tiers': 'gold'}, [0]),
            ({'clr:level': 'nope'}, [1]),
        ]
        self.given(states.cloud(3, [], labels))
        self.assertEqual(
            ['secret[a,b] for gold', 'unreadable', 'public'],
            [each['label'] for each in self.report('label', 1)['hosts']],
        )
        self.assertEqual(0, self.clr('label list H2')[0])

    def test_a_change_that_would_strand_is_told(self):
        self.given(states.cloud(2, [server('s', 0)]))
        report = self.report('label set h0 h1 --level secret --dry-run', 1)
        self.assertEqual(['s'], [each['name'] for each in report['stranded']])
        self.report('label set h0 --max-level secret --dry-run', 0)

    def test_refusals(self):
        zone = SECRET | {'availability_zone': 'east'}
        self.given(states.cloud(2, [], [(zone, [0])]))
        for line, words in (
            ('label clear h0 --dry-run', 'has other keys'),
            ('label set h1 --level top', 'is not a level'),
            ('label set h9 --level secret --dry-run', "name or ID 'h9'"),
            ('label set h1', 'clr label set HOST'),
            ('label clear', 'clr label clear HOST'),
            ('label set h1 --level secret', 'cannot be changed'),
        ):
            self.assertRefused(words, self.clr(line))
        self.report('label set h0 --level secret --tiers gold --dry-run', 0)

    def test_aggregates_that_are_not_simply_labels_are_left_alone(self):
        cloud = states.cloud(3, [], [(SECRET, [0])])
        self.given(cloud, filters=['!("agg0" in host.aggregates)'])
        self.assertRefused('task filter', self.clr('label clear h0 --dry-run'))
        line = 'label set h1 --level secret --dry-run'
        (name,) = self.report(line, 0)['changes'][0]['joins']
        cloud.aggregates.append(state.Aggregate(7, name, ['h2'], {}))
        self.given(cloud)
        self.assertRefused('has been edited', self.clr(line))


class InheritanceTest(operator_base.TestCase):
    def test_a_sub_projects_instance_is_judged_by_its_parents_entry(self):
        servers = [server('child', 0, 2), server('stranger', 0, 3)]
        cloud = states.cloud(1, servers, parents={project(2): project(1)})
        self.given(cloud, {project(1): {'label': {'level': 'secret'}}})
        (found,) = self.report('audit')['findings']
        self.assertEqual(servers[0].id, found['server'])

    def test_a_deleted_projects_instance_is_not_taken_for_public(self):
        cloud = states.cloud(
            2,
            [server('orphan', 0, 3)],
            [(SECRET, [0])],
            parents={project(1): 'd'},
        )
        del cloud.projects[project(3)]
        self.given(cloud, {project(1): {'label': {'level': 'secret'}}})
        (step,) = self.report('enforce')['steps']
        self.assertEqual('leave', step['action'])


class LoadTest(operator_base.TestCase):
    def test_what_a_host_reserves_is_no_load(self):
        cloud = states.cloud(1, [server('one', 0)])
        cloud.nodes[0].resources['MEMORY_MB'] = state.Inventory(
            65536, 65536 - 2048, 1, 65536, 512
        )
        self.given(cloud, filters=['host.load <= 0.25'])
        page = self.snapshot.with_name('page.html')
        self.report(f'audit --html {page}', 0)
        self.assertIn('25% load', page.read_text())
        self.report('explain --project p1 --flavor small', 0)


class SnapshotTest(operator_base.TestCase):
    def test_version_1_opens_whole(self):
        stored = base.ROOT / 'tests/unit/operations/snapshot-1.json'
        added = {
            'parents': {},
            'migrations': [],
            'first_launches': {},
            'history_days': 0,
        }
        self.assertEqual(
            json.loads(stored.read_text())['cloud'] | added,
            json.loads(msgspec.json.encode(snapshot.load(stored))),
        )

    def test_version_2_opens_whole(self):
        stored = base.ROOT / 'tests/unit/operations/snapshot-2.json'
        self.assertEqual(
            json.loads(stored.read_text())['cloud'],
            json.loads(msgspec.json.encode(snapshot.load(stored))),
        )

    def test_only_its_owner_can_read_it(self):
        self.given(states.cloud(1))
        self.assertEqual(0o600, self.snapshot.stat().st_mode & 0o777)

    def test_files_that_are_not_whole_snapshots(self):
        self.given(states.cloud(1))
        good = self.snapshot.read_text()
        for content, words in (
            (good[:-9], 'not a whole snapshot'),
            (good.replace('"version":3', '"version":4'), 'Upgrade'),
            (good.replace('"servers"', '"x"'), 'servers'),
            (good.replace('"used":0', '"used":-1'), 'used'),
            ('{"cloud":' + '[' * 10**5, 'not a whole snapshot'),
            ('', 'not a whole snapshot'),
        ):
            self.snapshot.write_text(content)
            self.assertRefused(words, self.clr('audit'))

    def test_plan_and_simulate_start_from_it(self):
        servers = [server('s', n, resources={'VCPU': 60}) for n in range(3)]
        self.given(states.cloud(9, servers, down=[8], group_members=-1))
        _, out, _ = base.clr(
            f'plan --snapshot {self.snapshot} --risk 0.5 --json'
        )
        report = json.loads(out)
        self.assertEqual(
            (8, 50),
            (report['pools'][0]['hosts'], report['with_groups']['members']),
        )
        _, out, _ = base.clr(
            f'simulate --snapshot {self.snapshot} --json --days 0.3 '
            f'--policy pack --attacker burst --victim-vms 6 '
            f'--victim-flavor 64:1'
        )
        report = json.loads(out)
        # Only five hosts are empty.
        self.assertEqual(
            (8, 1), (report['hosts'], report['results'][0]['victims_refused'])
        )
