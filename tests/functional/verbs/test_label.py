"""clr label, on real aggregates."""

import json

import fixtures

from clr_scheduler.cloud import survey
from clr_scheduler.conf import options
from clr_scheduler.operations import relabel
import tests.base
from tests.functional.verbs import operator_base


class LabelTest(operator_base.TestCase):
    def labels(self):
        _, out, _ = self.clr('label --json')
        return [each['label'] for each in json.loads(out)['hosts']]

    def aggregates(self):
        listed = self.admin.call('GET', 'os-aggregates')['aggregates']
        return {each['name']: each['hosts'] for each in listed}

    def test_set_and_clear(self):
        self.start(2)
        self.admin.create_aggregate('mine', ['host1'], {'clr:tiers': 'gold'})
        self.launch_on('host0')
        line = 'label set host0 host1 --level secret'
        self.assertFalse(self.report(line, 1)['applied'])
        self.assertEqual(['public', 'public for gold'], self.labels())
        self.assertTrue(self.report(f'{line} --force', 0)['applied'])
        self.assertEqual(
            ['host1'],
            self.launch(
                hints=operator_base.SECRET,
                host='host1',
                tenant=self.cleared_admin(),
            ),
        )

        many = [f'compartment-{n}' for n in range(50)]
        self.report(f'label set host0 --compartments {",".join(many)}', 0)
        self.assertEqual(
            sorted(many), self.report('label', 0)['hosts'][0]['compartments']
        )
        self.report('label clear host0 host1 --force', 0)
        self.assertEqual(
            {'mine': [], options.KEY_AGGREGATE: []}, self.aggregates()
        )

    def test_only_the_hosts_that_change_are_read(self):
        self.start(4)
        self.add_host('rack', nodes=2)
        (ours,) = self.admin.launch('small', host='host0')
        self.launch_on('host1')
        saved, nodes = self.conf.with_name('cloud.json'), self.providers()
        tests.base.clr(f'snapshot {saved} --os-cloud x')

        def stranded(hosts):
            line = f'label set {hosts} --level secret --dry-run --json'
            del self.calls[:], self.listed[:]
            live = self.clr(line)
            line += f' --snapshot {saved} --config-file {self.conf}'
            self.assertEqual(tests.base.clr(line), live)
            return [each['server'] for each in json.loads(live[1])['stranded']]

        self.assertEqual([ours['id']], stranded('host0'))
        self.assertEqual([ours['id']], self.listed)
        calls = ' '.join(self.calls)
        self.assertEqual(['host0'], [n for n in nodes if nodes[n] in calls])
        self.assertEqual(1, calls.count('os-hypervisors'))
        for typed in 'HOST0', nodes['host0'], 'host0 rack':
            self.assertEqual([ours['id']], stranded(typed))
        self.patch(survey, '_FEW_HOSTS', 0)
        self.assertEqual([ours['id']], stranded('host0 host2 rack'))

        self.patch(survey, '_FEW_HOSTS', 1)
        self.hide_from_listings()
        self.assertEqual([ours['id']], stranded('host0'))

        # One that is on its way counts too.
        begun, gate = self.hold_migrations()
        move = {'os-migrateLive': {'host': 'host2', 'block_migration': 'auto'}}
        self.admin.call('POST', f'servers/{ours["id"]}/action', move)
        self.wait_for(lambda: begun)
        found = self.report('label set host2 --level secret', 1)['stranded']
        self.assertEqual([ours['id']], [each['server'] for each in found])
        gate.set()
        self.assertEqual('host2', self.node_of(ours))

    def cleared_admin(self):
        self.policy.replace(
            {'projects': {'admin': operator_base.POLICY['projects']['tenant']}}
        )
        self.cloud.restart_scheduler(self.nova_conf(open_hosts=2))
        return self.admin

    def test_killed_at_any_step_a_host_is_old_new_or_closed(self):
        self.start(1)
        call, seen = operator_base.Api.compute, set()
        for steps in range(1, 20):
            self.report('label set host0 --level secret --compartments a', 0)
            left = iter(range(steps))

            def dying(api, path, body=None, *args, left=left, **query):
                if body and next(left, None) is None:
                    raise KeyboardInterrupt
                return call(api, path, body, *args, **query)

            with fixtures.MockPatchObject(operator_base.Api, 'compute', dying):
                status, _, _ = self.clr('label set host0 --compartments b')
            seen.update(self.labels())
            if status == 0:
                break
        self.assertEqual({'secret[a]', 'unreadable', 'public[b]'}, seen)
        self.assertNotIn(relabel.GUARD.name, self.aggregates())
