"""The scheduler's metrics, as the node exporter would read them."""

import hashlib
import multiprocessing
import os
import re
import signal
import threading

from clr_scheduler.nova_adapter import metrics
from clr_scheduler.nova_adapter import promises
from tests import base
from tests import scraping
from tests.unit import nova_objects
from tests.unit.nova_adapter import test_shards

FORK = multiprocessing.get_context('fork')
POLICY = {'projects': {'agency': {'label': {'level': 'secret'}}}}
NOBODY = 65534


class MetricsTest(nova_objects.TestCase):
    def setUp(self):
        super().setUp()
        self.patch(promises, 'CLAIM_SECONDS', 0)
        self.file = self.useFixture(scraping.MetricsFile())

    def start(self, policy=POLICY, **options):
        self.running = self.labelled(
            policy, metrics_file=self.file.path, **{'secret': 'key', **options}
        )

    def launch(self, project='p', *held, **fields):
        spec = nova_objects.spec(project=project, **fields)
        return self.running.rank([test_shards.host(0, *held)], spec)

    def in_force(self, **options):
        self.start(**options)
        (info,) = self.file.scrape().labels('info')
        return info

    def test_each_kind_of_decision_is_counted_in_either_mode(self):
        one, other = test_shards.project_in(0), test_shards.project_in(1)
        policy = {'projects': {**POLICY['projects'], 'd': {'dedicated': True}}}
        for mode in 'enforce', 'shadow':
            self.start(policy, mode=mode, label_mode=mode)
            self.launch(one)
            self.launch(one, other)
            self.launch('d', other)
            self.launch('agency')
            self.launch(one, scheduler_hints={'clr:level': ['secret']})
            found = self.file.scrape()
            # In shadow, those that labels would refuse reach placement.
            draws = 2 if mode == 'enforce' else 4
            self.assertEqual(draws, found.value('draws_total'))
            self.assertEqual(1, found.value('spills_total'))
            for reason in 'dedicated', 'no_host', 'label':
                self.assertEqual(
                    1, found.value('refusals_total', reason=reason)
                )
            self.assertEqual(0, found.value('refusals_total', reason='outage'))
            self.assertEqual(
                5, found.value('decision_seconds_count', part='labels')
            )
            self.assertEqual(1, found.value('mode', part='labels', mode=mode))

        self.start(spill='refuse')
        self.launch(one, other)
        self.assertEqual(
            1, self.file.scrape().value('refusals_total', reason='spill')
        )

    def test_forked_workers_add_up_and_a_dead_one_keeps_its_counts(self):
        self.start()
        done = FORK.Semaphore(0)

        def work():
            for _ in range(20):
                self.launch()
            done.release()
            signal.pause()

        workers = [FORK.Process(target=work, daemon=True) for _ in range(3)]
        # A worker may be forked while the record is being written.
        with metrics._recorder._shared._lock:
            for worker in workers:
                worker.start()
                self.addCleanup(worker.kill)
        for _ in workers:
            self.assertTrue(done.acquire(timeout=120))
        workers[0].kill()
        workers[0].join()

        found = self.file.scrape()
        self.assertEqual(60, found.value('draws_total'))
        digest = hashlib.sha256(self.policy.path.read_bytes()).hexdigest()[:12]
        self.assertCountEqual(
            [{'pid': str(w.pid), 'policy': digest} for w in workers[1:]],
            found.labels('worker_info'),
        )

    def test_a_policy_that_the_scheduler_may_not_read_shows_with_no_request(
        self,
    ):
        before = self.in_force()['policy']
        if os.geteuid() == 0:
            # Root reads any file.
            self.policy.path.parent.chmod(0o777)
            self.file.path.parent.chmod(0o777)
            os.seteuid(NOBODY)
            self.addCleanup(os.seteuid, 0)
        self.assertEqual(0, self.file.scrape().value('policy_file_broken'))

        draft = self.policy.path.with_suffix('.draft')
        draft.write_text('projects: {}\n')
        draft.chmod(0)
        draft.replace(self.policy.path)
        self.wait_until_broken_is(1)
        self.assertEqual(before, self.file.labels('info')[0]['policy'])

        self.policy.path.chmod(0o644)
        self.wait_until_broken_is(0)
        self.policy.path.unlink()
        self.wait_until_broken_is(1)

    def wait_until_broken_is(self, value):
        seen = (
            self.file.scrape().value('policy_file_broken') for _ in range(99)
        )
        self.assertTrue(any(each == value for each in seen))

    def test_a_policy_that_placement_does_not_need_is_not_missed(self):
        self.running = self.scheduler(metrics_file=self.file.path)
        found = self.file.scrape()
        self.assertEqual(0, found.value('policy_file_broken'))
        self.assertEqual(1, found.value('mode', part='labels', mode='off'))

    def test_each_hash_follows_its_own_setting_and_hides_the_key(self):
        first = self.in_force()
        self.assertEqual(first, self.in_force())
        for name, change in (
            ('key', {'secret': 'hunter2'}),
            ('settings', {'open_hosts': 8}),
            ('settings', {'largest_flavor': 'VCPU:8'}),
            ('settings', {'mode': 'shadow'}),
            ('policy', {'policy': {'projects': {}}}),
        ):
            changed = self.in_force(**change).items() - first.items()
            self.assertEqual([name], [key for key, _ in changed])
            self.assertNotIn('hunter2', self.file.path.read_text())

    def test_a_folder_that_is_missing_fails_no_launch(self):
        warned = threading.Event()
        self.patch(metrics, '_warn', lambda error: warned.set())
        self.running = self.scheduler(metrics_file=self.file.path / 'a.prom')
        self.assertTrue(warned.wait(60))
        self.assertEqual([0], self.launch())

    def test_alerts_dashboard_and_manual_name_only_real_metrics(self):
        self.start()
        self.launch()
        written = {each.name for each in self.file.scrape().samples}
        for path in 'prometheus/clr-alerts.yaml', 'grafana/clr-dashboard.json':
            text = (base.ROOT / 'etc' / path).read_text()
            named = set(re.findall(r'clr_scheduler_\w+', text))
            self.assertGreater(len(named), 5)
            self.assertLessEqual(named, written)
        manual = (base.ROOT / 'docs/operator/metrics.md').read_text()
        for name in written:
            short = re.sub('^clr_scheduler_|_(bucket|count|sum)$', '', name)
            self.assertIn(f'| `{short}` |', manual)
