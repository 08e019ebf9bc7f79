"""``clr audit --project`` and ``--for-tenant`` show no one else's data."""

import json
import re

import fixtures
from msgspec.structs import replace

from clr_scheduler.cloud import state
from tests import states
from tests.states import project
from tests.states import server
from tests.unit.operations import operator_base
from tests.unit.operations.operator_base import SECRET

OURS, NEIGHBOUR, STRANGER = 0xAAAA, 0xBBBB, 0xCCCC
NAMES = {OURS: 'ourselves', NEIGHBOUR: 'neighbour', STRANGER: 'stranger'}
NASTY = '<script>x</script>\x1b[2J'


def cloud():
    """Each project has findings whose reasons name hosts and others."""
    servers = [
        server('own-label', 0, OURS),
        server('own-unreadable', 1, OURS),
        server('own-vetoed', 2, OURS),
        server('own-clearance', 3, OURS, extra_specs=SECRET),
        server('own-hidden', 8, OURS, hints=None),
        server(NASTY, 3, OURS),
        server('neighbours-vm', 3, NEIGHBOUR, extra_specs=SECRET),
        server('neighbours-far-vm', 5, NEIGHBOUR),
        server('strangers-vm', 5, STRANGER, extra_specs=SECRET),
    ]
    servers = [
        replace(s, host=f'metal-{s.host}', node=f'node-{s.node}')
        for s in servers
    ]
    made = states.cloud(
        6, labels=[(SECRET, [0]), ({'clr:levle': 'x'}, [1])], size=states.HOST
    )
    probing = [
        state.Stay(
            f'probe-{n}', project(STRANGER), '', '', states.NOW, states.NOW, {}
        )
        for n in range(30)
    ]
    return replace(
        made,
        servers=servers,
        nodes=[
            replace(n, host=f'metal-{n.host}', name=f'node-{n.name}')
            for n in made.nodes
        ],
        aggregates=[
            replace(a, name=f'rack-{a.id}', hosts=[f'metal-{a.hosts[0]}'])
            for a in made.aggregates
        ],
        projects={project(n): name for n, name in NAMES.items()},
        first_launches={project(n): 0 for n in NAMES},
        recent=state.Recent(0, probing),
    )


class TenantTest(operator_base.TestCase):
    def setUp(self):
        super().setUp()
        self.useFixture(fixtures.EnvironmentVariable('COLUMNS', '400'))
        self.cloud = cloud()
        self.configure('hunter2')

    def configure(self, secret, **options):
        self.given(
            self.cloud,
            {project(OURS): {'dedicated': True}},
            ['host.name != "metal-h2"'],
            secret=secret,
            **options,
        )

    def outputs(self, options=''):
        page, gauges = self.folder / 'page', self.folder / 'gauges'
        line = f'audit --since 1h {options}'
        table = self.clr(f'{line} --html {page} --prometheus {gauges}')
        document = self.clr(f'{line} --json')
        self.assertEqual((1, 1), (table[0], document[0]))
        return {
            'table': ''.join(table[1:]),
            'json': ''.join(document[1:]),
            'page': page.read_text(),
            'gauges': gauges.read_text(),
        }

    def assertHidden(self, words, options):
        whole = ''.join(self.outputs().values())
        for word in words:
            self.assertIn(word, whole)
        for kind, shown in self.outputs(options).items():
            self.assertIn('ourselves', shown, kind)
            self.assertEqual([], [w for w in words if w in shown], kind)

    def others(self):
        return [
            *('stranger', project(STRANGER), 'h5', 'h4'),
            *(
                word
                for each in self.cloud.servers
                if each.project != project(OURS)
                and each.name != 'neighbours-far-vm'
                for word in (each.id, each.name)
            ),
        ]

    def test_with_project_only_its_neighbours_are_named(self):
        self.assertHidden(self.others(), '--project ourselves')
        outputs = self.outputs('--project ourselves')
        self.assertNotIn(project(NEIGHBOUR), outputs['gauges'])
        report = json.loads(outputs['json'])
        self.assertEqual(
            (4, 6, [project(NEIGHBOUR)], ['metal-h3'], []),
            (
                report['hosts'],
                report['instances'],
                list(report['exposure'][0]['neighbours']),
                [each['host'] for each in report['mixed_hosts']],
                report['probes'],
            ),
        )

    def test_a_tenant_sees_no_other_project_no_host_and_no_shard(self):
        self.assertHidden(
            [
                *self.others(),
                *('neighbour', project(NEIGHBOUR), 'metal-', 'node-'),
                *('rack-', 'rule0', 'shard', 'Shard', 'levle'),
            ],
            '--project ourselves --for-tenant',
        )
        outputs = self.outputs('--project ourselves --for-tenant')
        report = json.loads(outputs['json'])
        self.assertEqual(
            {'label', 'clearance', 'task-filter', 'dedicated', 'undetermined'},
            {each['kind'] for each in report['findings']},
        )
        self.assertEqual(
            (2, 1), (report['shared_instances'], report['mixed_hosts'])
        )
        self.assertNotIn('<script', outputs['page'])
        self.assertNotIn('\x1b', ''.join(outputs.values()))

    def test_a_tenants_report_is_the_same_under_any_key(self):
        reports = []
        for key in 'hunter2', 'swordfish':
            self.configure(key, open_hosts=2000)
            reports.append(self.outputs('--project neighbour --for-tenant'))
            operators = ''.join(self.outputs().values())
            self.assertNotIn(key, operators)
            # Nor may a dedicated project's number show, which is a keyed hash.
            self.assertIsNone(re.search(r'\b[4-6]\d{18}\b', operators))
        self.assertEqual(*reports)

    def test_a_project_with_no_instance(self):
        self.cloud.projects[project(7)] = 'idle'
        self.configure('hunter2')
        for option in '', '--for-tenant':
            line = f'audit --project idle {option} --html {self.folder}/page'
            self.assertEqual(0, self.report(line, 0)['instances'])

    def test_a_wrong_project_writes_nobodys_data(self):
        page, gauges = self.folder / 'page', self.folder / 'gauges'
        for options, words in (
            ('--for-tenant', 'Give --project'),
            ('--project nobody', 'No project has'),
            ('--project ""', 'No project has'),
        ):
            line = f'audit {options} --html {page} --prometheus {gauges}'
            self.assertRefused(words, self.clr(line))
            self.assertFalse(page.exists())
            self.assertIn('clr_audit_success 0.0', gauges.read_text())
