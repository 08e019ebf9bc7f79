"""``clr mapreduce run`` on local workers, and a tenant's own jobs."""

import collections
import json
import os
import subprocess
import time

from clr_scheduler.tenant.mapreduce import blocks
from clr_scheduler.tenant.mapreduce import job_loader
from tests import base
from tests.unit.tenant.mapreduce import job_base


class RunTest(job_base.TestCase):
    def test_word_count(self):
        for content in (
            '',
            'one',
            ' \n',
            job_base.prose(5000),
            job_base.prose(900).replace('\n', ''),
        ):
            self.assertEqual(
                collections.Counter(content.split()),
                self.result('wordcount', f'\ufeff{content}'),
            )
        self.assertEqual([], list(self.state.iterdir()))

    def test_a_tenants_job_into_a_file(self):
        job = self.write(
            'def map(text, most):\n'
            '    return ((min(len(w), most), w) for w in text.split())\n'
            'def reduce(length, words): return words\n',
            'job.py',
        )
        path = self.folder / 'out.jsonl'
        self.report(job, 'a bb ccc d', f'--set most=2 --output {path}')
        self.assertEqual('[1,["a","d"]]\n[2,["bb","ccc"]]\n', path.read_text())

    def test_counters_and_files_beside_the_job(self):
        (self.folder / 'lib').mkdir()
        self.write('from .count import lengths', 'lib/words.py')
        self.write(
            'import collections\n'
            'def lengths(text):\n'
            '    return collections.Counter(map(len, text.split()))\n',
            'lib/count.py',
        )
        self.write('password = 1', 'secrets_of_mine.py')
        job = self.write(
            'from lib import words\n'
            'def map(text): yield "threes", words.lengths(text)\n'
            'def reduce(key, all): return sum(all[1:], all[0])[3]\n',
            'job.py',
        )
        self.assertEqual({'threes': 40}, self.result(job, 'a bcd\n' * 40))
        self.assertNotIn('password', job_loader.find(str(job)))

    def test_whole_lines_sets_and_prints(self):
        job = self.write(
            'def map(text):\n'
            '    yield "lines", len(text.splitlines())\n'
            '    yield "words", list(set(text.split()))\n'
            'def reduce(key, values): return values\n'
            'def drive(run):\n'
            '    print("hello")\n'
            '    return sum(dict(run())["lines"])\n',
            'job.py',
        )
        self.patch(blocks, 'MAX_BLOCK_BYTES', 101)
        for end in '\r\n', '\r':
            report = self.report(
                job, ''.join(f'w{n}{end}' for n in range(1000))
            )
            self.assertEqual((1000, {}), (report['result'], report['caught']))

    def test_mistakes_name_their_cause(self):
        self.patch(os, 'sched_getaffinity', lambda _: {0})

        def job(body):
            source = f'def reduce(k, v): return v\ndef map(text):\n {body}'
            return self.write(source, f'job{hash(body)}.py')

        for name, content, options, cause in (
            ('count', 'a', '', 'Use wordcount, bayes'),
            ('wordcount', b'a \xff', '', 'not UTF-8 text, near byte 2'),
            ('wordcount', 'a', 'none', 'no such file'),
            ('wordcount', 'a', '--set k=1', 'It takes nothing'),
            (
                'wordcount',
                'a',
                '--broker amqp://a@b',
                'Cannot read fleet.yaml',
            ),
            ('kmeans', '1,2', '', "missing a required argument: 'k'"),
            ('kmeans', '1,2', '--set k=2', 'no more than 1 clusters'),
            ('wordcount', 'a', '--column x', 'reads text'),
            ('wordcount', 'a', '--risk 1% --scheme poster', 'Only the'),
            ('wordcount', 'a', f'--output {self.folder}/input', 'an input'),
            (
                job('__import__("time").sleep(600)'),
                'a',
                '--timeout 1 --workers 2',
                'over 1 s',
            ),
            (job('1 / 0'), 'a', '', 'at line 3: ZeroDivisionError'),
            (job('return ('), 'a', '', 'SyntaxError'),
            (job('yield (1, 2), 3'), 'a', '', 'Use a str or an int'),
            (job('yield 1, float("nan")'), 'a', '', 'not JSON compliant'),
            (job('return {(1, 2): 3}'), 'a', '', 'Give its .items()'),
            (job('pass\nraise SystemExit'), 'a', '', 'line 4: SystemExit'),
            (
                job(f'open("{self.folder}/input", "w")\n 1 / 0'),
                'a',
                '',
                'The input changed',
            ),
            (job('import no_such'), 'a', '', "No module named 'no_such'"),
        ):
            self.assertIn(cause, self.report(name, content, options))

    def test_a_killed_master_resumes(self):
        content, job = (
            job_base.prose(3000),
            self.write(job_base.SLOW_COUNT, 'job.py'),
        )
        line = [
            job_base.CLR,
            'mapreduce',
            'run',
            job,
            self.write(content),
            '--json',
        ]
        line += ['--verify-seconds', '0']
        with subprocess.Popen(line, stderr=subprocess.DEVNULL) as process:
            deadline = time.monotonic() + 60
            while len(list(self.state.glob('*/shelf/*'))) < 20:
                self.assertLess(time.monotonic(), deadline)
                time.sleep(0.02)
            second = base.clr(' '.join(map(str, line[1:])))
            process.kill()
        self.assertIn('running already', second[2])
        report = json.loads(subprocess.check_output(line))
        self.assertEqual(
            collections.Counter(content.split()), report['result']
        )
        cost = report['cost']
        self.assertGreater(cost['resumed'], 10)
        self.assertEqual(2 * cost['tasks'], cost['worker_runs'])
