"""clr enforce, with real moves."""

import threading

import fixtures
from nova import exception as nova_exception

from clr_scheduler.operations import mover
import tests.base
from tests.functional.verbs import operator_base


class EnforceTest(operator_base.TestCase):
    def actions(self, line, status):
        return [each['action'] for each in self.report(line, status)['steps']]

    def test_it_limits_moves_and_a_second_run_takes_them_over(self):
        self.start(3)
        self.misplace(4)
        self.assertEqual(['move'] * 4, self.actions('enforce', 1))
        begun, gate = self.hold_migrations()
        self.patch(mover, 'POLL_SECONDS', 0.5)
        report = self.report('enforce --apply --timeout 2', 1)
        self.assertIn('still moving', report['notes'][-1])
        last = self.report('enforce', 1)['steps']
        self.assertEqual(
            ['move', 'move', 'wait', 'wait'], sorted(s['action'] for s in last)
        )
        (other, *_) = (s['server'] for s in last if s['action'] == 'move')
        self.report(f'enforce --apply --timeout 1 --server {other}', 1)
        self.assertEqual(2, self.actions('enforce', 1).count('wait'))
        threading.Timer(2, gate.set).start()
        self.assertEqual(['moved'] * 4, self.actions('enforce --apply', 0))
        self.assertEqual(4, len(begun))
        self.report('audit', 0)

    def test_a_refused_move_is_told_and_tried_once(self):
        self.start(2)
        self.misplace(1)
        refusal = nova_exception.MigrationPreCheckError(reason='other CPU')
        check = self.useFixture(
            fixtures.MockPatchObject(
                self.cloud.computes['host1'].manager.driver,
                'check_can_live_migrate_destination',
                side_effect=refusal,
            )
        ).mock
        (step,) = self.report('enforce --apply', 1)['steps']
        self.assertEqual(('failed', 1), (step['action'], check.call_count))
        self.assertIn('other CPU', step['detail'])
        self.assertEqual(1, len(self.admin.active_servers()))

    def test_a_policy_that_is_not_the_schedulers_halts_it(self):
        self.start(3)
        self.launch_on('host0', count=3)
        self.admin.create_aggregate('secret', ['host2'], operator_base.SECRET)
        other = self.useFixture(
            tests.base.PolicyFile(
                {'projects': {'admin': {'label': {'level': 'secret'}}}}
            )
        )
        line = f'enforce --apply --max-in-flight 1 --policy-file {other.path}'
        self.assertEqual(
            ['failed', 'move', 'move'], sorted(self.actions(line, 1))
        )

    def test_enforce_gives_a_dedicated_project_a_host_of_its_own(self):
        self.start(2)
        (host,) = self.launch()
        self.launch_on(host)
        self.policy.replace({'projects': {'tenant': {'dedicated': True}}})
        self.cloud.restart_scheduler(self.conf.read_text())
        (step,) = self.report('enforce --apply', 0)['steps']
        self.assertEqual(
            ('dedicated', 'moved'), (step['kind'], step['action'])
        )
        self.report('audit', 0)
