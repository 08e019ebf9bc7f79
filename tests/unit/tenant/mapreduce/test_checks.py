"""Whole jobs with cheaters: who is blamed, and the risk that is stated."""

import collections
import json
import os
import random
import time
import types

from clr_scheduler.cli import mapreduce_output
from clr_scheduler.common import polling
from clr_scheduler.tenant.mapreduce import cheating
from clr_scheduler.tenant.mapreduce import job_loader
from clr_scheduler.tenant.mapreduce import local
from clr_scheduler.tenant.mapreduce import messages
from clr_scheduler.tenant.mapreduce import runner
from clr_scheduler.tenant.mapreduce import schemes
from clr_scheduler.tenant.mapreduce import work
from clr_scheduler.tenant.mapreduce import worker_pool
from tests import base
from tests.unit.tenant.mapreduce import job_base


class ChecksTest(job_base.TestCase):
    def test_cheaters_are_caught(self):
        content = job_base.prose(5000)
        report = self.report('wordcount', content, '--cheaters 0.3')
        self.assertEqual(
            collections.Counter(content.split()), report['result']
        )
        self.assertEqual(2, len(report['cheaters']))
        self.assertEqual(set(report['cheaters']), set(report['caught']))
        self.assertGreater(report['cost']['overhead'], 1)

    def test_a_lie_on_one_task_does_not_survive_a_cheap_job(self):
        content = job_base.prose(500)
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
        line = f'mapreduce run wordcount {self.write(job_base.prose(500))}'
        line += ' --verify-seconds 0'
        said = 'If up to 2 of the 6 workers collude, the chance of a wrong '
        said += 'result is at most'
        self.assertIn(f'{said} 0%.', base.clr(f'{line} --risk 1%')[1])
        _, out, err = base.clr(f'{line} --json')
        self.assertIn(f'{said} 54%.', err)
        report = json.loads(out)
        self.assertAlmostEqual(0.533, report['risk']['at_most'], 3)
        report['caught'] = dict.fromkeys('abc')
        self.assertIn('3 were caught', mapreduce_output.describe_risk(report))

    def test_unchecked_they_spoil_it(self):
        content = job_base.prose(5000)
        report = self.report(
            'wordcount', content, '--cheaters 0.5 --scheme unchecked'
        )
        self.assertNotEqual(
            collections.Counter(content.split()), report['result']
        )
        self.assertEqual(0, report['cost']['overhead'])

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

    def test_repeats_take_turns_on_the_local_processes(self):
        self.patch(os, 'sched_getaffinity', lambda _: {0, 1})
        clouds, rng = local.local_clouds(2), random.Random(0)
        fleet = local.LocalFleet(
            clouds, self.folder, cheating.Adversary(clouds, 0, 0, rng)
        )
        self.addCleanup(fleet.close)
        job = self.write(
            'import os\ndef map(text): yield 1, os.getpid()\nreduce = max',
            'job.py',
        )
        piece = messages.Piece(str(self.write('a')), 0, 1)
        task = messages.Task(job_loader.find(str(job)), [piece], 1)

        def results(*workers):
            for each in workers:
                fleet.send(each, messages.Order(each, task))
            replies = []
            while len(replies) < len(workers):
                replies += fleet.receive(workers)
            return {reply.commitment for _, reply in replies}

        # The second process may be slow to start.
        for _ in polling.polls(60):
            if len(both := results('a1', 'b1')) == 2:
                break
        self.assertEqual(2, len(both))
        self.assertEqual(both, results('verifier') | results('verifier'))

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
        stuck = self.write(job_base.SLOW_COUNT.replace('0.1', '600'), 'job.py')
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

    def test_a_late_catch_mends_what_was_built_on_the_error(self):
        content, cache = job_base.prose(2000), self.folder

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
