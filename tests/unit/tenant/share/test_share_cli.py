"""``clr share run``, its input files, and a worker's user data."""

import base64
import contextlib
import io
import itertools
import json
import os
import pathlib
import re
import subprocess
import sys

import fixtures
import yaml

from clr_scheduler import placement
from clr_scheduler.analysis import odds
from clr_scheduler.cli import main
from clr_scheduler.tenant import share
from clr_scheduler.tenant.share import cloud_init
from clr_scheduler.tenant.share import export
from clr_scheduler.tenant.share import risk
from clr_scheduler.tenant.share import roster
from clr_scheduler.tenant.share import tables
from tests import base
from tests.unit.tenant.share import share_base


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Base(base.TestCase):
    def setUp(self):
        super().setUp()
        self.folder = pathlib.Path(self.useFixture(fixtures.TempDir()).path)

    def write(self, text, name='data.csv'):
        (self.folder / name).write_text(text)
        return self.folder / name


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
        on = f'--workers {self.workers()}'
        self.assertEqual(3, self.result('mean', f'--column pay {on}'))
        self.assertEqual(14 / 3, self.result('variance', f'--column pay {on}'))
        self.assertEqual(
            [-7, -10, -22], self.result('score', f'--model {model} {on}')
        )
        self.assertEqual(
            [500, [19, 28, 64]],
            self.result(f'{own}:f', f'--column age --column pay {on}'),
        )

    def test_a_total_is_left_out_with_a_note(self):
        data = self.write('who,pay\na,40\nb,70\nTotal,110\n')
        _, out, err = base.clr(f'share run mean {data} --column pay')
        self.assertEqual('mean: 55\n', out)
        self.assertIn('line 4', err)
        self.assertIn('protect nothing', err)

    def test_stored_tables(self):
        folder, data = self.folder / 'w', self.write('age,pay\n20,1\n30,2\n')
        more = self.write('Pay;name;Age\n6,1;x;70\n', 'more.csv')
        own = self.write('def f(t): return t.sum(axis=0), len(t)\n', 'own.py')
        model = self.write('column,weight\nage,2\n', 'm.csv')
        self.enterContext(share.local(2, folder))

        def clr(line):
            status, out, err = base.clr(f'share {line} --workers {folder}')
            self.assertEqual(0, status, err)
            self.assertIn('protect nothing', err)
            return out

        both = '--column age --column pay'
        clr(f'put staff {data}')
        self.assertRegex(clr(f'append staff {more}'), 'staff +3 +age, pay')
        self.assertRegex(clr('refresh'), 'staff +3')
        self.assertEqual(
            'age,pay\n20.0,1.0\n30.0,2.0\n70.0,6.1\n', clr('get staff')
        )
        for function, options, expected in (
            ('sum', '--column age', 120),
            (f'{own}:f', both, [[120, 9.1], 3]),
            ('covariance', '--column age --column age', [[1400 / 3] * 2] * 2),
            ('score', f'--model {model}', [40, 60, 140]),
        ):
            out = clr(f'run {function} staff --stored {options} --json')
            self.assertEqual(expected, json.loads(out)['result'])
        self.assertIn(
            'hold staff, which would be lost',
            base.clr(f'share down {folder}')[2],
        )
        for text, cause in (
            ('a,b\nx,1\n', 'only some'),
            (',b\n7,1\n', 'no name'),
            ('a,b\n$,kg\n1,2\n3,4\n', 'two rows'),
            ('a\nNA\n1\n', "line 2, a is 'NA'"),
            ('a,b\n', 'no rows of numbers'),
        ):
            line = f'share put staff {self.write(text)} --workers {folder}'
            self.assertIn(cause, base.clr(line)[2])

        for text in ',a\n0,5\n1,7\n', '"a"\t"b"\n"1"\t5\t5\n"2"\t7\t7\n':
            clr(f'put staff {self.write(text)}')
            self.assertRegex(clr('get staff'), '^a(,b)?\n5.0.*\n7.0')
        # A pipe can be read only once.
        source, sink = os.pipe()
        self.addCleanup(os.close, source)
        with os.fdopen(sink, 'w') as pipe:
            pipe.write('a\n5\n')
        self.assertRegex(clr(f'put staff /dev/fd/{source}'), 'staff +1 +a')

        clr(f'put staff {more} --column 3 --column 1')
        self.write('age,x,pay\n20,5,1\n')
        clr(f'append staff {data}')
        self.assertEqual('Age,Pay\n70.0,6.1\n20.0,1.0\n', clr('get staff'))
        for text in '5.5,1\n', 'a,A\n5.5,1\n':
            clr(f'put staff {self.write(text)} --column 1 --column 2')
            self.assertEqual('1,2\n5.5,1.0\n', clr('get staff'))
        line = f'share append staff {more} --workers {folder}'
        self.write('pay,age\n1,2\n', more.name)
        self.assertIn("no column 'pay'", base.clr(line)[2])

        self.write(f'a\x1b[2Jb\n{2**53 + 1}\n')
        line = f'share put staff {data} --bound 1e19 --workers {folder}'
        self.assertIn('16 digits are kept', base.clr(line)[2])
        self.assertIn('a\x1b[2Jb', clr('get staff'))
        with contextlib.redirect_stdout(Terminal()) as shown:
            main.main(['share', 'get', 'staff', '--workers', str(folder)])
        self.assertIn('a\\x1b[2Jb', shown.getvalue())

        clr('delete staff')
        self.assertEqual({'tables': []}, json.loads(clr('list --json')))

    def test_get_writes_text_and_keeps_a_good_file(self):
        self.patch(export, '_BATCH_CELLS', 8)
        self.patch(tables, '_BATCH_CELLS', 3)
        fleet = self.enterContext(share.local(2, self.folder / 'w'))
        names = ['=1+1', "'@a", 'b;-c', 'd\re']
        columns = {n: [v / 8 for v in range(-9, 11)] for n in names}
        fleet.put('t', columns)
        path, on = self.folder / 't.csv', f'--workers {self.folder}/w'
        base.clr(f'share get t {path} {on}')
        good = path.read_bytes()
        self.assertEqual(
            b"'=1+1,''@a,b;'-c,\"d\re\"", good.partition(b'\n')[0]
        )
        self.assertEqual(0, base.clr(f'share put u {path} {on}')[0])
        self.assertEqual(0, base.clr(f'share append u {path} {on}')[0])
        self.assertEqual(
            {name: values * 2 for name, values in columns.items()},
            json.loads(base.clr(f'share get u --json {on}')[1]),
        )

        def interrupted(*_):
            yield 'a,b\n'
            raise KeyboardInterrupt()

        self.patch(export, 'as_csv', interrupted)
        self.assertEqual(130, base.clr(f'share get t {path} {on}')[0])
        self.assertEqual(good, path.read_bytes())
        self.assertEqual(
            {'w', 't.csv'}, {e.name for e in self.folder.iterdir()}
        )

    def test_a_users_error_names_their_line(self):
        self.patch(sys, 'path', list(sys.path))
        self.addCleanup(sys.modules.pop, 'beside', None)
        self.write('def g(x):\n    return 1 // 0\n', 'beside.py')
        on = f'--column pay --workers {self.workers()}'
        for body, cause in (
            ('return x[7]', 'own.py failed at line 3: IndexError: index 7'),
            ('return x > 0', 'own.py failed at line 3: Comparing cannot'),
            ('return beside.g(x)', 'beside.py failed at line 2: ZeroDiv'),
            ('import absent', 'line 3: ModuleNotFoundError'),
            ('sys.exit(0)', 'line 3: SystemExit'),
            ('return x\nnone', 'own.py failed at line 4: NameError'),
            ('return (', 'own.py, line 3'),
            ('return x, [1, [2]]', 'must return a number'),
            ('return x, [x, x]', 'must return a number'),
        ):
            own = self.write(
                f'import beside, sys\ndef f(x):\n    {body}\n', 'own.py'
            )
            self.assertIn(cause, error := self.result(f'{own}:f', on))
            self.assertNotIn('Traceback', error)

    def test_a_tiny_column_in_a_table_of_one_row(self):
        data = self.write('dose,age\n1e-16,30\n')
        model = self.write('column,weight\ndose,1e12\nage,0\n', 'm.csv')
        _, _, err = base.clr(
            f'share run score {data} --model {model} '
            f'--workers {self.workers()}'
        )
        self.assertIn('Column dose has values that are so small', err)

    def workers(self):
        """The folder of the workers that tests share, to store nothing."""
        return share_base.running(2).roster.key.parent

    def test_mistakes(self):
        own = self.write('import no_such_module', 'own.py')
        for function, options, cause in (
            ('median', '--column pay', 'Use sum, mean, variance'),
            (f'{own}:f', '', 'no_such_module'),
            ('mean', '--column pay --stored --workers 3', 'its folder'),
            ('mean', '', 'Give --column once'),
            ('mean', '--column pay --column age', 'Give --column once'),
            ('score', '', 'score takes --model'),
            (
                'mean',
                '--column age --bound 50 --workers 1',
                'larger than the bound of 50',
            ),
            ('mean', '--column age --workers 0', 'from 1 to 64'),
            ('mean', '--column age --workers none.yaml', 'Cannot read none'),
        ):
            self.assertIn(cause, error := self.result(function, options))
            self.assertNotIn('.[share]', error)


class DeploymentTest(Base):
    def boot(self, key, tenant):
        """Run the service's command as a guest would, but on loopback."""
        data = cloud_init.user_data(key, tenant.with_suffix('.crt'), False)
        self.assertLess(len(base64.b64encode(data)), 65536)
        self.assertNotIn(b'tenant.key', data)
        home = key.with_suffix('')
        home.mkdir(exist_ok=True)
        for each in yaml.safe_load(data)['write_files']:
            content = base64.b64decode(each['content'])
            (home / pathlib.Path(each['path']).name).write_bytes(content)
        service = (home / 'clr-worker.service').read_text()
        self.assertIn('\nStateDirectory=', service)
        command = re.search('ExecStart=(.*)', service.replace('\\\n', ''))[1]
        for old, new in (
            (f'{cloud_init.HOME}/venv/bin/python', sys.executable),
            (cloud_init.HOME, '.'),
            ('0.0.0.0 8471', '127.0.0.1 0'),
            ('${CREDENTIALS_DIRECTORY}/key', 'worker.key'),
            ('${STATE_DIRECTORY}', '.'),
        ):
            self.assertIn(old, command)
            command = command.replace(old, new)
        process = subprocess.Popen(
            command.split(), cwd=home, stdout=subprocess.PIPE
        )
        self.enterContext(process)
        self.addCleanup(process.kill)
        return process, f'127.0.0.1:{int(process.stdout.readline())}'

    def test_the_user_data_holds_a_worker_that_keeps_its_shares(self):
        tenant, keys = roster.make_keys(self.folder, 2)
        (_, first), (process, second) = (self.boot(k, tenant) for k in keys)
        path = self.folder / 'workers.yaml'
        path.write_bytes(roster.to_yaml([first, second]))
        share.connect(path).put('t', {'x': [3, 4]})
        process.kill()
        process.wait()
        path.write_bytes(
            roster.to_yaml([first, self.boot(keys[1], tenant)[1]])
        )
        self.assertEqual(
            25,
            share.connect(path).run(lambda x: x @ x, share.Stored('t', 'x')),
        )

    def test_the_odds_for_workers_on_different_hosts(self):
        attack = odds.Attack(4, 3, apart=True)
        draws = list(itertools.product(range(6), repeat=4))
        self.assertAlmostEqual(
            sum({0, 1, 2} <= set(each) for each in draws) / len(draws),
            odds.uniform(6, attack)['complete'],
        )

    def test_the_odds_for_several_projects(self):
        """Two accounts and three projects, each in one of three shards."""
        draws = list(itertools.product(range(3), repeat=5))
        found = risk.report(
            3,
            draw=placement.Draw.SHARDED,
            open_hosts=6,
            hosts_per_project=2,
            attack_vms=50,
            accounts=2,
            projects=3,
        )
        self.assertAlmostEqual(
            sum(set(each[2:]) <= set(each[:2]) for each in draws) / len(draws),
            found['complete'],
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
