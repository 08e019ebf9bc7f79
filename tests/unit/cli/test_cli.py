"""``clr plan`` and ``clr simulate``, as a user calls them."""

import json
import pathlib
import subprocess
import sys

import fixtures

from clr_scheduler import placement
from clr_scheduler.conf import options
from tests import base
from tests.unit import nova_objects

QUICK = 'simulate --hosts 8 4x32:64 --days 0.5 --attacker burst sybil'


class MainTest(base.TestCase):
    def python(self, code):
        return subprocess.run(
            [sys.executable, '-c', f'import sys; {code}'],
            capture_output=True,
            text=True,
        )

    def test_help_imports_nothing_slow(self):
        done = self.python(
            'sys.modules.update(numpy=None, rich=None, oslo_config=None); '
            'from clr_scheduler.cli import main; main.main(["--help"])'
        )
        self.assertIn('simulate', done.stdout)

    def test_a_missing_extra_gets_the_install_line(self):
        done = self.python(
            'sys.modules["scipy"] = None; '
            'from clr_scheduler.cli import main; sys.exit(main.main(["plan"]))'
        )
        self.assertEqual(2, done.returncode)
        self.assertIn("pip install '.[analysis]'", done.stderr)

    def test_bad_input_names_the_remedy(self):
        for line, message in (
            ('plan --open-hosts 1', 'from 2 to 1000000'),
            ('plan --attack-vms 1,000', 'in digits alone'),
            ('plan --fraction 50', 'such as 0.05, 5%'),
            ('plan --risk nan --hosts 9', 'above 0 and at most 1'),
            ('plan --risk 0.1', 'fleet with --hosts'),
            ('plan --draw uniform --hosts-per-project 2', 'Leave it out'),
            ('plan --draw uniform --spill refuse', 'Leave it out'),
            ('plan --load 50%', 'Give --hosts or --snapshot'),
            ('plan --policy-file x', 'Give --snapshot'),
            ('plan --opne-hosts 3', 'unrecognized'),
            ('simulate --hosts 4x64', 'COUNTxVCPUS:GIB'),
            ('simulate --hosts 4x1:1', 'fits none'),
            ('simulate --hosts 99999 9', 'adds up to more'),
            ('simulate --part 4/4', 'such as 0/4'),
            ('simulate --plot none/x.png', 'folder that exists'),
            ('simulate --trace none.csv', 'No such file'),
            ('simulate --attack-quota 10:20', 'such as 10:20:50'),
            ('simulate --hosts 9 --victim-zone 10', 'at most 9'),
            ('simulate --load 1e-9', 'no two launches'),
        ):
            status, out, err = base.clr(line)
            self.assertEqual((2, ''), (status, out), line)
            self.assertIn(message, err)


class PlanTest(nova_objects.TestCase):
    def test_odds_and_bounds(self):
        line = 'plan --draw uniform --open-hosts 100 --attack-vms 100 '
        report = json.loads(base.clr(line + '--victim-vms 18 --json')[1])
        self.assertAlmostEqual(3.904961510197867e-4, report['complete'], 15)
        self.assertEqual(
            [True, True, False, False],
            [each['value'] is not None for each in report['bounds']],
        )
        table = base.clr(line + '--victim-vms 18')[1]
        self.assertIn('0.0003905', table)
        self.assertEqual(2, table.count('does not apply'))

    def test_the_lines_of_a_plan_start_a_scheduler(self):
        status, out, _ = base.clr('plan --hosts 400 --risk 10%')
        self.assertEqual(0, status)
        self.scheduler(out[out.index('[clr_scheduler]') :])
        self.assertEqual(
            placement.Settings(open_hosts=20),
            options.settings(nova_objects.CONF),
        )

    def plan(self, line, status=0):
        # The table must come out too.
        self.assertEqual(status, base.clr(f'plan {line}')[0])
        return json.loads(base.clr(f'plan {line} --json')[1])

    def test_the_bound_depends_on_shards_and_accounts_alone(self):
        for line in '', '--attack-vms 9999 --victim-vms 500', '--hosts 9':
            report = self.plan(f'--open-hosts 33 --accounts 2 {line}')
            for goal in 'single', 'fractional', 'complete':
                self.assertAlmostEqual(31 / 256, report[goal])

    def test_it_says_when_spills_void_the_bound(self):
        for line, holds in (
            ('', None),
            ('--hosts 400', True),
            ('--hosts 400 --load 2/3', False),
            ('--hosts 400 --group-members 30', False),
            ('--hosts 400 --load 2/3 --spill refuse', True),
        ):
            self.assertIs(holds, self.plan(line)['claim_holds'], line)

    def test_a_small_cloud_is_told_its_lambda(self):
        self.assertIn('open_hosts = 8\n', self.plan('--hosts 30')['nova_conf'])
        out = base.clr('plan --hosts 30 --open-hosts 32')[1]
        for words in 'void', 'spill = refuse', 'use open_hosts = 8':
            self.assertIn(words, ' '.join(out.split()))

    def test_a_risk_out_of_reach_still_gets_the_best_settings(self):
        report = self.plan('--hosts 30 --risk 10%', 1)
        self.assertIn('open_hosts = 8\n', report['nova_conf'])
        self.plan(f'--hosts {report["hosts_needed"]} --risk 10%')
        self.plan(f'--hosts {report["hosts_needed"] - 1} --risk 10%', 1)
        for line in '--risk 1e-99', '--risk 1% --draw uniform':
            self.assertIn('nova_conf', self.plan(f'--hosts 30 {line}', 1))

    def test_refusing_reaches_a_risk_while_ordinary_launches_fit(self):
        report = self.plan('--hosts 100 --risk 10% --spill refuse')
        self.assertIn('spill = refuse', report['nova_conf'])
        self.plan('--hosts 30 --risk 10% --spill refuse', 1)

    def test_many_accounts_are_met_with_probation_and_domains(self):
        reason = self.plan('--hosts 400 --risk 10% --accounts 50', 1)['reason']
        self.assertIn('probation_days', reason)
        self.assertIn('tenant = domain', reason)


class SimulateTest(base.TestCase):
    def setUp(self):
        super().setUp()
        self.folder = pathlib.Path(self.useFixture(fixtures.TempDir()).path)

    def test_table_and_plot(self):
        status, out, _ = base.clr(
            f'{QUICK} --open-hosts 2 4 --plot {self.folder}/risk.svg'
        )
        self.assertEqual(0, status)
        summary = out.partition('The best attacker')[2]
        for name in 'spread', 'pssf λ=2', 'sharded λ=4':
            self.assertIn(name, summary)
        self.assertIn('λ=4', (self.folder / 'risk.svg').read_text())

    def test_the_options_of_shards_reach_the_experiment(self):
        def result(flags):
            line = (
                'simulate --hosts 60 --days 0.3 --load 0.05 --open-hosts 4 '
                '--policy sharded --attacker sybil --jobs 1 --json'
            )
            return json.loads(base.clr(f'{line} {flags}')[1])['results'][0]

        for flags, meets in (
            ('--returning --groups 0.5 --group-quota 5', True),
            ('--attack-accounts new', False),
            ('--attack-accounts new --probation-days 0', True),
            ('--attack-accounts new --victim-account new', True),
            ('--victim-account dedicated --attack-quota 10:20:50', False),
        ):
            risk = result(flags)['attackers']['sybil']['single']
            self.assertEqual(meets, risk['value'] > 0, flags)
        self.assertEqual(1, result('--victim-zone 1')['busiest_host_share'])
        refusing = result('--start-spread --spill refuse')
        self.assertEqual(0, refusing['spills'])

    def test_a_trace_as_json(self):
        rows = ''.join(f'{600 * n},t{n},2,512,900\n' for n in range(40))
        trace = self.folder / 'trace.csv'
        trace.write_text(
            f'arrival_s,tenant,vcpus,memory_mb,lifetime_s\n{rows}'
        )
        line = f'{QUICK} --trace {trace} --part 0/2 --copies 3 --runs 2 --json'
        report = json.loads(base.clr(line + ' --policy pack')[1])
        self.assertEqual((12, 60), (report['hosts'], report['launches']))
        (result,) = report['results']
        self.assertEqual(2 * 9, result['attackers']['burst']['trials'])
        both = line.replace('0/2', '0/2 1/2') + ' --policy pack'
        (result,) = json.loads(base.clr(both)[1])['results']
        self.assertEqual(4 * 9, result['attackers']['burst']['trials'])

        trace.write_text(trace.read_text() + '99999999,t,1,1,1\n')
        status, _, err = base.clr(f'simulate --trace {trace}')
        self.assertEqual(2, status)
        self.assertIn('arrival_s is in seconds', err)
