"""``clr share run``, its input files, and a worker's user data."""

import base64
import itertools
import json
import pathlib
import subprocess
import sys

import fixtures
import yaml

from clr_scheduler import placement
from clr_scheduler.analysis import odds
from clr_scheduler.common import exception
from clr_scheduler.tenant import share
from clr_scheduler.tenant.share import cloud_init
from clr_scheduler.tenant.share import risk
from clr_scheduler.tenant.share import roster
from clr_scheduler.tenant.share import table
from tests import base


class Base(base.TestCase):
    def setUp(self):
        super().setUp()
        self.folder = pathlib.Path(self.useFixture(fixtures.TempDir()).path)

    def write(self, text, name='data.csv'):
        (self.folder / name).write_text(text)
        return self.folder / name


class TableTest(Base):
    def read(self, text, decimal=None, **options):
        found = table.read(self.write(text), ['Pay'], **options)
        return found.numbers('Pay', decimal).tolist()

    def test_files_as_people_save_them(self):
        for text in (
            'id,pay\n1,1234.5\n2,-2\n',
            '\ufeffPay;\n\n ID ; PAY \r\n1;1.234,5\r\n;\r\n2;\u22122\r\n',
            'id\tpay\t\n1\t1 234.5\nid\tpay\n2\t-2e0\t\n',
            'id, pay\n"a, b", "1,234.50"\n2,-2.',
            'pay\n1234,5\n\n-2\n',
            'Pay\n\npay\n1234.5\n-2\n',
            'Pay\n\nid,pay\n1,1234.5\n2,-2\n',
        ):
            self.assertEqual([1234.5, -2], self.read(text), text)

    def test_what_is_ambiguous_takes_an_option(self):
        self.assertEqual([1.234], self.read('id,pay\n1,1.234'))
        self.assertEqual([1.125], self.read('id,pay\n1,1.125', ','))
        self.assertEqual([1234], self.read('id;pay\n1;1.234', ','))
        self.assertEqual(
            [2], self.read('a,pay\n1,\n2,2\n3,NA', skip_missing=True)
        )

    def test_mistakes_name_their_cause(self):
        for text, cause in (
            ('id;pay\n1;1.234', 'line 2, Pay is '),
            ('id,pay\n1,"1,234"', 'two ways'),
            ('id,pay\n1,1\n2,\n', "line 3, Pay is '', which is no value"),
            ('id,pay\n1,1.5\n2,"2,5"', "line 3, Pay is '2,5'"),
            ('id,pay\n1,$5', 'no unit'),
            ('id,pay,note\nA,52,000,', 'more cells'),
            ('id\tpay\nA\t48.500\nB\t950', 'two ways'),
            ('id,pay\nA,1\nTotal pay,1', 'seems to be a total'),
            ('id,pay\n1,1,5', 'more cells'),
            ('id,pay\n1,1\nTotal:,1', 'seems to be a total'),
            ('id,pay\n"1,1\n2,2\n', 'quotes'),
            ('id,wage\n1,1', 'seem to be id, wage'),
            ('pay,Pay\n1,1', 'two columns'),
            ('id,pay\n', 'no rows'),
            ('', 'no header'),
        ):
            error = self.assertRaises(exception.ClrError, self.read, text)
            self.assertIn(cause, str(error))


class RunTest(Base):
    def result(self, function, options):
        data = self.write('age,pay\n20,1\n30,2\n70,6\n')
        status, out, err = base.clr(
            f'share run {function} {data} {options} --json'
        )
        return json.loads(out)['result'] if status == 0 else err

    def test_the_examples_and_a_tenants_own_function(self):
        model = self.write(
            'column,weight\nPay,2\nintercept,1\nage,-.5', 'm.csv'
        )
        own = self.write('def f(a, b): return a @ b, a - b', 'own.py')
        self.assertEqual(3, self.result('mean', '--column pay --workers 3'))
        self.assertEqual(14 / 3, self.result('variance', '--column pay'))
        self.assertEqual(
            [-7, -10, -22], self.result('score', f'--model {model}')
        )
        self.assertEqual(
            [500, [19, 28, 64]],
            self.result(f'{own}:f', '--column age --column pay'),
        )

    def test_mistakes(self):
        for function, options, cause in (
            ('median', '--column pay', 'Use mean, variance, score'),
            ('mean', '', 'Give --column once'),
            ('mean', '--column pay --column age', 'Give --column once'),
            ('score', '', 'score takes --model'),
            ('mean', '--column age --bound 50', 'larger than the bound of 50'),
            ('mean', '--column age --workers 0', 'from 1 to 64'),
            ('mean', '--column age --workers none.yaml', 'Cannot read none'),
        ):
            self.assertIn(cause, self.result(function, options))


class DeploymentTest(Base):
    def test_the_user_data_holds_a_working_worker(self):
        tenant, keys = roster.make_keys(self.folder, 2)
        addresses = []
        for key in keys:
            data = cloud_init.user_data(key, tenant.with_suffix('.crt'), False)
            self.assertLess(len(base64.b64encode(data)), 65536)
            self.assertNotIn(b'tenant.key', data)
            home = key.with_suffix('')
            home.mkdir()
            for each in yaml.safe_load(data)['write_files']:
                content = base64.b64decode(each['content'])
                (home / pathlib.Path(each['path']).name).write_bytes(content)
            words = [
                'worker.zip',
                '127.0.0.1',
                '0',
                'worker.key',
                'tenant.crt',
            ]
            process = subprocess.Popen(
                [sys.executable, *words], cwd=home, stdout=subprocess.PIPE
            )
            self.enterContext(process)
            self.addCleanup(process.kill)
            addresses.append(f'127.0.0.1:{int(process.stdout.readline())}')
        (self.folder / 'workers.yaml').write_bytes(roster.to_yaml(addresses))
        self.assertEqual(
            25, share.connect(self.folder).run(lambda x: x @ x, [3, 4])
        )

    def test_the_odds_for_workers_on_different_hosts(self):
        attack = odds.Attack(4, 3, apart=True)
        draws = list(itertools.product(range(6), repeat=4))
        self.assertAlmostEqual(
            sum({0, 1, 2} <= set(each) for each in draws) / len(draws),
            odds.uniform(6, attack)['complete'],
        )

    def test_more_workers_do_not_lower_the_odds_in_a_shard(self):
        for workers in 2, 100:
            found = risk.report(
                workers,
                draw=placement.Draw.SHARDED,
                open_hosts=32,
                hosts_per_project=2,
                attack_vms=50,
                accounts=1,
            )
            self.assertAlmostEqual(1 / 16, found['complete'])
            self.assertAlmostEqual(
                1 - (15 / 16) ** 5, found['with_more_accounts']
            )
            self.assertIn('at most 0.0625', risk.describe(found))
