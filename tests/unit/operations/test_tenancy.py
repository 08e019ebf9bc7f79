"""Shards in ``clr explain``, ``audit`` and ``enforce``, on snapshots."""

import itertools

import msgspec

from clr_scheduler import placement
from clr_scheduler.cloud import state
from tests import base
from tests import states
from tests.states import project
from tests.states import server
from tests.unit.operations import operator_base
from tests.unit.operations.operator_base import CLEARED
from tests.unit.operations.operator_base import SECRET

KEY = 'hunter2'
DEDICATED = {'dedicated': True}


def shard(number):
    tenant = placement.Tenant(project(number))
    return placement.shard_of(tenant, placement.Settings(secret=KEY.encode()))


#: Two projects that are in the shard of project 1, and in another.
MATE = next(n for n in itertools.count(3) if shard(n) == shard(1))
RIVAL = next(n for n in itertools.count(3) if shard(n) != shard(1))


def moving(owner, *hosts):
    return state.Migration(project(owner), [(f'h{n}', f'h{n}') for n in hosts])


class ExplainTest(operator_base.TestCase):
    LINE = 'explain --project p1 --flavor small'

    def column(self, key):
        hosts = self.report(self.LINE)['hosts']
        return [h[key] for h in sorted(hosts, key=lambda h: h['host'])]

    def test_steps_and_a_spill(self):
        servers = [
            server('rival', 0, RIVAL),
            server('both-1', 1, MATE),
            server('both-2', 1, RIVAL),
        ]
        self.given(states.cloud(2, servers), secret=KEY)
        self.assertEqual(
            ["another shard's host", 'a host that is mixed already'],
            self.column('step'),
        )
        self.assertEqual([0, 1], self.column('chance'))
        out = self.clr(self.LINE)[1]
        self.assertIn('It would spill', out)
        self.assertNotIn(KEY, out + self.clr(f'{self.LINE} --json')[1])

        self.given(
            states.cloud(3, [*servers, server('m', 2, MATE)]), secret=KEY
        )
        self.assertEqual([0, 0, 1], self.column('chance'))
        self.assertIs(False, self.report(self.LINE, 0)['spills'])

    def test_both_ends_of_a_migration_are_held(self):
        cloud = states.cloud(
            2, [server('s', 1, RIVAL)], migrations=[moving(RIVAL, 0, 1)]
        )
        self.given(cloud, secret=KEY, spill='refuse')
        self.assertTrue(self.report(self.LINE, 1)['refusal'])
        for reason in self.column('reason'):
            self.assertIn('spill = refuse', reason)

    def test_without_the_key_only_what_is_certain_is_told(self):
        servers = [server('own', 0, 2), server('other', 1, RIVAL)]
        self.given(
            states.cloud(3, servers), {project(2): DEDICATED}, spill='refuse'
        )
        self.assertEqual([0, None, None], self.column('chance'))
        self.assertEqual(
            ['the host holds a dedicated project', None, None],
            self.column('reason'),
        )
        self.assertEqual([None] * 3, self.column('step'))
        self.assertIn('sets no secret', self.clr(self.LINE)[1])

        self.given(states.cloud(2), draw='uniform')
        self.assertEqual([0.5, 0.5], self.column('chance'))

    def test_probation_keeps_a_new_tenant_from_its_shard(self):
        cloud = states.cloud(1, [server('s', 0, MATE)])
        for days, entry, expected in (
            (6, {}, True),
            (8, {}, False),
            (6, {'trusted': True}, False),
        ):
            cloud.first_launches[project(1)] = states.NOW - days * 86400
            self.given(cloud, {project(1): entry}, secret=KEY)
            report = self.report(self.LINE, 0)
            self.assertEqual(
                (expected, expected, []),
                (report['on_probation'], report['spills'], report['notes']),
            )
        self.given(cloud, secret=KEY, probation_days=30)
        self.assertIn('--probation-days 30', self.clr(self.LINE)[1])

    def test_an_old_snapshot_gives_ages_by_its_instances(self):
        old = server('old', 0, created='2020-01-01T00:00:00Z')
        self.given(states.cloud(1, [old], first_launches={}), secret=KEY)
        self.assertFalse(self.report(self.LINE, 0)['on_probation'])

    def test_a_hoarder_opens_no_host_unless_it_is_trusted(self):
        # Its hosts are down, but for one that is nearly full.
        servers = [server(f's{n}', n) for n in range(12)]
        servers.append(server('large', 12, resources={'VCPU': 62}))
        cloud = states.cloud(30, servers, down=range(12))
        self.given(cloud, secret=KEY)
        (first, *rest) = self.report(self.LINE, 0)['hosts']
        self.assertEqual(('h12', 1), (first['host'], first['chance']))
        self.assertEqual(17, sum('is alone on' in h['reason'] for h in rest))
        for state_now, entry in (
            (cloud, {'trusted': True}),
            (msgspec.structs.replace(cloud, servers=servers[1:]), {}),
        ):
            self.given(state_now, {project(1): entry}, secret=KEY)
            first = self.report(self.LINE, 0)['hosts'][0]
            self.assertIn('an empty', first['step'])


class AuditTest(operator_base.TestCase):
    SERVERS = (
        server('a', 0),
        server('mate', 0, MATE),
        server('b', 1),
        server('rival', 1, RIVAL),
        server('c', 2),
    )

    def mixed(self, line='audit', status=0):
        found = self.report(line, status)['mixed_hosts']
        return found and [each['host'] for each in found]

    def test_mixed_hosts_are_findings(self):
        cloud = states.cloud(4, self.SERVERS, migrations=[moving(RIVAL, 2, 1)])
        self.given(cloud, secret=KEY)
        self.assertEqual(['h1', 'h2'], self.mixed(status=1))
        self.assertEqual([], self.mixed(f'audit --project p{MATE}'))
        page, gauges = self.folder / 'page', self.folder / 'gauges'
        _, out, _ = self.clr(f'audit --html {page} --prometheus {gauges}')
        self.assertRegex(out, rf'h1 +h1 +2 +p1, p{RIVAL}')
        self.assertIn('mixed 2,', out)
        self.assertIn('clr rebalance', out)
        self.assertIn('{kind="mixed-host"} 2.0', gauges.read_text())
        self.assertEqual([], self.report('enforce', 0)['steps'])
        self.assertIn('Mixed hosts: 2.', page.read_text())
        self.assertEqual(2 + 1, page.read_text().count('class="host mixed'))
        self.assertIn('clr_audit_mixed_hosts 2.0', gauges.read_text())

    def test_they_are_not_guessed_without_the_key(self):
        self.given(states.cloud(3, self.SERVERS))
        gauges = self.folder / 'gauges'
        self.assertIsNone(self.mixed(f'audit --prometheus {gauges}'))
        self.assertNotIn('mixed', gauges.read_text())
        self.assertIn('not counted', self.clr('audit')[1])

    def test_one_domain_is_one_tenant(self):
        parents = {each.project: 'default' for each in self.SERVERS}
        cloud = states.cloud(3, self.SERVERS, parents=parents)
        self.given(cloud, secret=KEY, tenant='domain')
        self.assertEqual([], self.mixed())

    def test_a_dedicated_projects_shared_host_is_a_finding(self):
        for draw in placement.Draw:
            self.given(
                states.cloud(3, self.SERVERS),
                {project(1): DEDICATED},
                draw=draw,
            )
            found = self.report('audit', 1)['findings']
            self.assertEqual(
                [('a', 'dedicated'), ('b', 'dedicated')],
                [(each['name'], each['kind']) for each in found],
            )
            self.assertIn(f'holds p{MATE}', found[0]['reason'])


class EnforceTest(operator_base.TestCase):
    def actions(self):
        steps = self.report('enforce', 1)['steps']
        return sorted(each['action'] for each in steps)

    def test_no_move_onto_a_forbidden_host(self):
        astray = server('astray', 0, extra_specs=SECRET)
        refuse = {'spill': 'refuse', 'secret': KEY}
        for owner, entry, options, action in (
            (RIVAL, {}, {'secret': KEY}, 'move'),
            (RIVAL, {}, refuse, 'nowhere'),
            (MATE, {}, refuse, 'move'),
            (MATE, {}, {'spill': 'refuse'}, 'nowhere'),
            (1, {}, {'spill': 'refuse'}, 'move'),
            (MATE, DEDICATED, {}, 'nowhere'),
            (MATE, DEDICATED, {'draw': 'uniform'}, 'nowhere'),
        ):
            there = server('there', 1, owner, extra_specs=SECRET)
            self.given(
                states.cloud(2, [astray, there], [(SECRET, [1])]),
                {project(1): CLEARED, project(owner): CLEARED | entry},
                **options,
            )
            self.assertEqual([action], self.actions(), (owner, options))

    def test_an_empty_host_goes_to_one_dedicated_project(self):
        servers = [server(f's{n}', n // 2, n) for n in range(4)]
        cloud = states.cloud(3, servers)
        entries = {project(0): DEDICATED, project(2): DEDICATED}
        self.given(cloud, entries)
        self.assertEqual(['move', 'nowhere'], self.actions())
        self.given(cloud, entries, extra=base.LABELS_ALONE)
        self.assertEqual(['leave', 'leave'], self.actions())
