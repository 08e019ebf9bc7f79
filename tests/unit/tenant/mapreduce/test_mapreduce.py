"""``clr mapreduce run`` on local workers, and the six jobs."""

import collections
import json
import os
import pathlib
import random
import subprocess
import sys
import time
import types

import fixtures
import msgspec
import numpy as np
from scipy.spatial import distance
from sklearn import cluster
from sklearn import mixture
from sklearn import naive_bayes
from sklearn.feature_extraction import text as extraction

from clr_scheduler.common.table import records
from clr_scheduler.tenant.mapreduce import blocks
from clr_scheduler.tenant.mapreduce import cheating
from clr_scheduler.tenant.mapreduce import job_loader
from clr_scheduler.tenant.mapreduce import local
from clr_scheduler.tenant.mapreduce import messages
from clr_scheduler.tenant.mapreduce import portable
from clr_scheduler.tenant.mapreduce import runner
from clr_scheduler.tenant.mapreduce import schemes
from clr_scheduler.tenant.mapreduce import work
from clr_scheduler.tenant.mapreduce import worker_pool
from tests import base

CLR = pathlib.Path(sys.executable).with_name('clr')
SLOW_COUNT = """
import time
def map(text):
    time.sleep(0.1)
    return ((word, 1) for word in text.split())
def reduce(word, ones):
    return sum(ones)
"""


def prose(words, seed=0):
    rng = random.Random(seed)
    known = ['a', 'A', 'é', '"x"', '語', '\\', *map(str, range(50))]
    gaps = [' ', '\n', '\r\n', '\t', '  ', '\u00a0', '\u2028']
    return ''.join(rng.choice(known) + rng.choice(gaps) for _ in range(words))


def blobs(count):
    rng = np.random.default_rng(0)
    kinds = rng.choice(3, count, p=[0.5, 0.3, 0.2])
    centres, spreads = (
        np.array([[0, 0], [9, 0], [0, 12]]),
        np.c_[[1, 0.5, 1.5]],
    )
    return centres[kinds] + rng.normal(size=(count, 2)) * spreads[kinds]


class Base(base.TestCase):
    def setUp(self):
        super().setUp()
        self.folder = pathlib.Path(self.useFixture(fixtures.TempDir()).path)
        self.useFixture(
            fixtures.EnvironmentVariable('XDG_CACHE_HOME', str(self.folder))
        )
        self.state = self.folder / 'clr/mapreduce'

    def write(self, content, name='input'):
        path = self.folder / name
        path.write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
        return path

    def report(self, job, content, options='', name='input'):
        line = (
            f'mapreduce run {job} {self.write(content, name)} {options} --json'
        )
        status, out, err = base.clr(line)
        return json.loads(out) if status == 0 else err

    def result(self, *args):
        report = self.report(*args)
        self.assertIsInstance(report, dict, report)
        return report['result']


class RunTest(Base):
    def test_word_count(self):
        for content in (
            '',
            'one',
            ' \n',
            prose(5000),
            prose(900).replace('\n', ''),
        ):
            self.assertEqual(
                collections.Counter(content.split()),
                self.result('wordcount', f'\ufeff{content}'),
            )
        self.assertEqual([], list(self.state.iterdir()))

    def test_cheaters_are_caught(self):
        content = prose(5000)
        report = self.report('wordcount', content, '--cheaters 0.3')
        self.assertEqual(
            collections.Counter(content.split()), report['result']
        )
        self.assertEqual(2, len(report['cheaters']))
        self.assertEqual(set(report['cheaters']), set(report['caught']))
        self.assertGreater(report['cost']['overhead'], 1)

    def test_a_lie_on_one_task_does_not_survive_a_cheap_job(self):
        content = prose(500)
        # With both workers cheating, the lie is sure to be matched.
        options = '--workers 2 --cheaters 1 --cheat-tasks 1 --audit 0'
        for more in '', '--risk 0 --verify-seconds 0':
            report = self.report('wordcount', content, f'{options} {more}')
            self.assertEqual(
                collections.Counter(content.split()), report['result']
            )
            self.assertEqual({'a1', 'b1'}, set(report['caught']))
            self.assertEqual(0, report['risk']['unverified_tasks'])

    def test_a_costly_job_reports_the_risk_that_is_left(self):
        line = f'mapreduce run wordcount {self.write(prose(500))}'
        for options, bound in ('', '54%'), ('--risk 1%', '0%'):
            _, out, _ = base.clr(f'{line} --verify-seconds 0 {options}')
            self.assertIn('If up to 2 of the 6 workers collude', out)
            self.assertIn(f'a wrong result is at most {bound}.', out)

    def test_unchecked_they_spoil_it(self):
        content = prose(5000)
        report = self.report(
            'wordcount', content, '--cheaters 0.5 --scheme unchecked'
        )
        self.assertNotEqual(
            collections.Counter(content.split()), report['result']
        )
        self.assertEqual(0, report['cost']['overhead'])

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

    def test_nobody_is_blamed_for_a_job_that_is_not_repeatable(self):
        for top, value in (
            ('', 'random.random() < 0.3'),
            ('seen = []', 'seen.append(1) or len(seen)'),
        ):
            job = self.write(
                f'import random\n{top}\n'
                f'def map(text): yield 1, {value}\n'
                f'def reduce(key, values): return values\n',
                'job.py',
            )
            self.assertIn('no worker is to', self.report(job, 'word\n' * 200))
            self.assertEqual([], list(self.state.iterdir()))

    def test_an_order_that_waits_for_a_core_is_not_late(self):
        self.patch(os, 'sched_getaffinity', lambda _: {0})
        clouds, rng = local.local_clouds(2), random.Random(0)
        fleet = local.LocalFleet(
            clouds, self.folder, cheating.Adversary(clouds, 0, 0, rng)
        )
        self.addCleanup(fleet.close)
        pool = worker_pool.WorkerPool(fleet, rng, timeout=100)
        pool.wait_for_workers()
        piece = messages.Piece(str(self.write('a')), 0, 1)
        stuck = self.write(SLOW_COUNT.replace('0.1', '600'), 'job.py')
        for name, job in ('a1', str(stuck)), ('b1', 'wordcount'):
            task = messages.Task(job_loader.find(job), [piece], 1)
            pool.assign(name, messages.Order(name, task), name)
        while fleet.is_queued('a1'):
            pool.collect()
        clock = types.SimpleNamespace(monotonic=lambda: time.monotonic() + 999)
        self.patch(worker_pool, 'time', clock)
        replies = {}
        while pool.outstanding:
            replies |= {name: reply for name, _, reply in pool.collect()}
        self.assertEqual(['a1'], list(pool.replaced))
        self.assertIsNotNone(replies['b1'].commitment)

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
                '--timeout 1',
                'over 1 s',
            ),
            (job('1 / 0'), 'a', '', 'at line 3: ZeroDivisionError'),
            (job('return ('), 'a', '', 'SyntaxError'),
            (job('yield (1, 2), 3'), 'a', '', 'Use a str or an int'),
            (job('yield 1, float("nan")'), 'a', '', 'not JSON compliant'),
            (job('import no_such'), 'a', '', "No module named 'no_such'"),
        ):
            self.assertIn(cause, self.report(name, content, options))

    def test_a_killed_master_resumes(self):
        content, job = prose(3000), self.write(SLOW_COUNT, 'job.py')
        line = [CLR, 'mapreduce', 'run', job, self.write(content), '--json']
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

    def test_a_late_catch_mends_what_was_built_on_the_error(self):
        content, cache = prose(2000), self.folder

        class Fleet(worker_pool.Fleet):
            """All collude on the maps, and fall out over the reduces."""

            clouds, replies = local.local_clouds(2), []

            def send(self, worker, order):
                compute_result = work.compute
                if order.task and worker != 'verifier' and order.task.parts:
                    compute_result = cheating.forge
                elif order.task and worker != 'verifier':
                    compute_result = lambda _: worker.encode()  # noqa: E731
                self.replies.append(
                    (worker, work.execute(order, cache, compute_result))
                )

            def receive(self, awaited):
                return [self.replies.pop(0)]

        spec = runner.JobSpec(
            'wordcount',
            [str(self.write(content))],
            {},
            schemes.Scheme(credit=1, audit=0, verify_seconds=0),
            self.state,
        )
        with runner.Run(spec) as run:
            result, report = run.execute(Fleet(), 60, dict, lambda *_: None)
        self.assertEqual(collections.Counter(content.split()), result)
        self.assertGreater(report['cost']['corrected'], 30)


class JobsTest(Base):
    def setUp(self):
        super().setUp()
        # So that even this input is in several blocks.
        self.patch(blocks, 'MAX_BLOCK_BYTES', 20_000)
        self.patch(records, 'CHUNK_CHARACTERS', 20_000)
        self.points = blobs(1500)
        self.csv = 'Survey\n\nx,y\n' + ''.join(
            f'{x!r},{y!r}\n' for x, y in self.points.tolist()
        )

    def test_naive_bayes(self):
        labels = ['spam', 'ham', 'ham', 'good news'] * 200
        texts = [' '.join(prose(n % 30, n).split()) for n in range(800)]
        # A cell that is wholly in quotes would lose them.
        texts = [each and f'{each} .' for each in texts]
        lines = map('\t'.join, zip(labels, texts, strict=True))
        model = self.result('bayes', '\n'.join(lines))
        words = extraction.CountVectorizer(analyzer=str.split)
        peer = naive_bayes.MultinomialNB().fit(
            words.fit_transform(texts), labels
        )
        ours = [model[each] for each in peer.classes_]
        np.testing.assert_allclose(
            [e['log_prior'] for e in ours], peer.class_log_prior_
        )
        np.testing.assert_allclose(
            [
                [
                    each['log_words'].get(word, each['log_unseen'])
                    for word in words.get_feature_names_out()
                ]
                for each in ours
            ],
            peer.feature_log_prob_,
        )

    def test_k_means(self):
        start = (
            '--set k=3 --set start=[[0,0],[1,0],[0,1]] --set tolerance=1e-12'
        )
        found = self.result('kmeans', self.csv, start)
        peer = cluster.KMeans(3, init=[[0, 0], [1, 0], [0, 1]], tol=0).fit(
            self.points
        )
        np.testing.assert_allclose(found['centres'], peer.cluster_centers_)
        self.assertEqual(np.bincount(peer.labels_).tolist(), found['weights'])
        european = self.csv.replace(',', ';').replace('.', ',')
        unaided = self.result('kmeans', european, '--set k=3 --cheaters 0.3')
        np.testing.assert_allclose(
            sorted(unaided['centres']), sorted(found['centres'])
        )

    def test_fuzzy_k_means(self):
        centres = np.array([[0.0, 0], [5, 0], [0, 5]])
        for _ in range(4):
            gaps = distance.cdist(self.points, centres)
            shares = 1 / ((gaps[:, :, None] / gaps[:, None, :]) ** 2).sum(
                axis=2
            )
            centres = (
                (shares**2).T @ self.points / (shares**2).sum(axis=0)[:, None]
            )
        start = '--set k=3 --set start=[[0,0],[5,0],[0,5]] --set rounds=4'
        found = self.result(
            'fuzzy', self.csv, f'{start} --set tolerance=1e-12'
        )
        np.testing.assert_allclose(found['centres'], centres)

    def test_canopy(self):
        def thin(rows):
            kept = []
            for row in rows:
                if all(np.linalg.norm(row - each) > 3 for each in kept):
                    kept.append(row)
            return kept

        found = self.result('canopy', self.csv, '--set t2=3 --set t1=5')
        ends = [0]
        while end := self.csv.find('\n', ends[-1] + 20_000) + 1:
            ends.append(end)
        edges = [self.csv[:each].count('\n') - 3 for each in ends[1:]]
        centres = thin(
            r for b in np.split(self.points, edges) for r in thin(b)
        )
        self.assertEqual(np.array(centres).tolist(), found['centres'])
        gaps = distance.cdist(centres, self.points)
        self.assertEqual((gaps <= 5).sum(axis=1).tolist(), found['sizes'])

    def test_dirichlet_process(self):
        found = self.result('dirichlet', self.csv, '--set most=6')
        peer = mixture.BayesianGaussianMixture(
            n_components=6,
            covariance_type='spherical',
            weight_concentration_prior=0.1,
            max_iter=1000,
            random_state=0,
        ).fit(self.points)
        kept = np.argsort(-peer.weights_)[:3]
        np.testing.assert_allclose(
            found['centres'], peer.means_[kept], atol=1e-3
        )
        np.testing.assert_allclose(
            found['variances'], peer.covariances_[kept], 1e-3
        )
        np.testing.assert_allclose(
            found['weights'], peer.weights_[kept], atol=3e-3
        )

    def test_other_processors_give_the_same_bytes(self):
        block = msgspec.msgpack.encode([[e.tobytes() for e in self.points.T]])
        piece = messages.Piece(str(self.write(block)), 0, len(block))
        params = {'centres': [[0.1, 0.2], [8.7, 0.3]]}
        more = {'precisions': [0.3, 0.7], 'offsets': [-1.1, 0.4]}
        tasks = [
            messages.Task(
                job, [piece], 1, json.dumps([*(params | own).items()])
            )
            for job, own in [
                ('kmeans', {}),
                ('fuzzy', {}),
                ('dirichlet', more),
            ]
        ]
        code = (
            f'from {messages.__name__} import Piece, Task\n'
            f'from {work.__name__} import compute\n'
            f'print(list(map(compute, {tasks!r})))'
        )
        features = np.show_config('dicts')['SIMD Extensions'].get('found', [])
        plain = {
            'NPY_DISABLE_CPU_FEATURES': ' '.join(features),
            'PYTHONHASHSEED': '1',
        }
        self.assertEqual(
            *(
                subprocess.check_output(
                    [sys.executable, '-c', code], env=os.environ | each
                )
                for each in ({}, plain)
            )
        )

    def test_portable_arithmetic(self):
        x = np.linspace(-700, 700, 10_001)
        np.testing.assert_allclose(portable.exp(x), np.exp(x), 2e-13)
        for count in range(12):
            self.assertEqual(
                2**count - 1, portable.total(2.0 ** np.arange(count))
            )
