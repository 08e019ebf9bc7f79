"""Edits to the policy file while the scheduler runs."""

import multiprocessing
import threading
import time

import fixtures

from clr_scheduler.common import polling
from clr_scheduler.labels import truncation
from clr_scheduler.labels import watcher
from tests import base
from tests.unit.labels.test_policy_file import EXAMPLE
from tests.unit.labels.test_policy_file import ID

WITHOUT_FILTERS = EXAMPLE.partition('task_filters')[0]
TIGHTER = EXAMPLE.replace('true', 'false')


class WatcherTestCase(base.TestCase):
    def setUp(self):
        super().setUp()
        self.log = self.useFixture(fixtures.FakeLogger('clr_scheduler'))
        self.patch(watcher, 'SETTLE_SECONDS', 0.02)
        self.patch(watcher, 'HOLD_SECONDS', 3600)
        self.file = self.useFixture(base.PolicyFile(EXAMPLE))
        self.watcher = watcher.Watcher(self.file.path)
        # Its thread would go on logging into later tests.
        self.addCleanup(delattr, self, 'watcher')
        self.first = self.watcher.current()

    def trusted(self):
        return self.watcher.current().project(ID).trusted


class InPlaceTest(WatcherTestCase):
    """The subclasses bring the same bytes in other ways."""

    def write(self, content):
        self.file.path.write_text(content)

    def test_the_next_request_sees_an_edit_of_the_same_size(self):
        for word in ['no  ', 'true'] * 5:
            self.write(EXAMPLE.replace('true', word))
            self.assertEqual(word == 'true', self.trusted())

    def test_no_first_part_of_the_file_takes_effect(self):
        self.patch(watcher, 'SETTLE_SECONDS', 0)
        for end in range(len(EXAMPLE) - 1):
            self.write(EXAMPLE[:end])
            self.assertIs(self.first, self.watcher.current(), EXAMPLE[:end])

    def test_no_first_part_of_an_edited_file_takes_effect(self):
        self.patch(watcher, 'SETTLE_SECONDS', 0)
        edited = EXAMPLE.replace(
            'projects:', 'projects:\n  new: {}\n  more: {}'
        )
        for end in range(len(edited)):
            self.write(edited[:end])
            self.assertIs(self.first, self.watcher.current(), edited[:end])
        self.write(edited)
        self.assertIn('more', self.watcher.current().projects)

    def test_a_removal_takes_effect_after_the_hold(self):
        self.write(WITHOUT_FILTERS)
        self.assertIs(self.first, self.watcher.current())
        self.patch(watcher, 'HOLD_SECONDS', 0)
        self.assertEqual((), self.watcher.current().filters)

    def test_a_removal_between_markers_takes_effect_at_once(self):
        self.write(truncation.marked(WITHOUT_FILTERS))
        self.assertEqual((), self.watcher.current().filters)

    def test_a_cut_in_mid_line_never_takes_effect(self):
        self.patch(watcher, 'HOLD_SECONDS', 0)
        self.write(EXAMPLE[:-2])
        self.assertIs(self.first, self.watcher.current())
        self.assertIn('as if cut off', self.log.output)

    def test_nor_does_one_in_a_file_whose_last_line_never_ended(self):
        self.patch(watcher, 'HOLD_SECONDS', 0)
        self.write(EXAMPLE.rstrip())
        whole = self.watcher.current()
        self.write(EXAMPLE[:-2])
        self.assertIs(whole, self.watcher.current())

    def test_between_markers_a_cut_at_a_lines_end_never_takes_effect(self):
        self.patch(watcher, 'HOLD_SECONDS', 0)
        self.write(f'{truncation.BEGIN}\n{WITHOUT_FILTERS}')
        self.assertIs(self.first, self.watcher.current())
        self.assertIn('it is cut off', self.log.output)

    def test_the_markers_do_not_vouch_for_what_follows_them(self):
        whole = (
            truncation.marked(WITHOUT_FILTERS)
            + EXAMPLE[len(WITHOUT_FILTERS) :]
        )
        self.write(whole)
        in_force = self.watcher.current()
        self.write(whole[:-2])
        self.assertIs(in_force, self.watcher.current())

    def test_markers_count_with_any_line_end(self):
        for end, word in ('\r', 'no'), ('\r\n', 'yes'):
            content = truncation.marked(WITHOUT_FILTERS.replace('true', word))
            self.write(content.replace('\n', end))
            self.assertEqual(word == 'yes', self.trusted())


class RenamedTest(InPlaceTest):
    def write(self, content):
        self.file.replace(content)


class RecreatedTest(InPlaceTest):
    def write(self, content):
        self.file.path.unlink()
        self.file.path.write_text(content)


class EditTest(WatcherTestCase):
    def test_an_unchanged_file_is_not_read_again(self):
        self.assertIs(self.first, self.watcher.current())

    def test_a_broken_empty_or_missing_file_keeps_the_policy(self):
        for content, words in (
            (
                EXAMPLE.replace('secret,', 'sceret,'),
                "at line 5, 'sceret' is not",
            ),
            ('', 'it is empty'),
            (None, 'No such file'),
        ):
            if content is None:
                self.file.path.unlink()
            else:
                self.file.replace(content)
            for _ in range(3):
                self.assertIs(self.first, self.watcher.current())
            ours = [
                line
                for line in self.log.output.splitlines()
                if words in line and str(self.file.path) in line
            ]
            self.assertEqual(1, len(ours))
        self.file.replace(TIGHTER)
        self.assertFalse(self.trusted())

    def test_a_request_waits_for_a_write_that_is_under_way(self):
        self.patch(watcher, 'SETTLE_SECONDS', 1)
        file = self.enterContext(self.file.path.open('w'))

        def finish():
            time.sleep(0.05)
            file.write(TIGHTER)
            file.flush()

        threading.Thread(target=finish).start()
        self.assertFalse(self.trusted())

    def test_a_good_edit_counts_though_no_request_came(self):
        self.file.replace(TIGHTER)
        loaded = f'Loaded the policy {self.file.path}'
        for _ in polling.polls(60):
            if self.log.output.count(loaded) == 2:
                break
        self.file.replace('broken')
        self.assertFalse(self.trusted())


class ForkTest(WatcherTestCase):
    def setUp(self):
        # The parent must learn nothing by itself.
        self.patch(watcher, '_poll', lambda _: None)
        super().setUp()

    def fork(self):
        """Start a worker. Return a function that asks it, and its process."""
        context = multiprocessing.get_context('fork')
        ours, theirs = context.Pipe()

        def serve():
            while theirs.recv():
                theirs.send(self.trusted())

        def ask():
            ours.send(True)
            self.assertTrue(ours.poll(60))
            return ours.recv()

        worker = context.Process(target=serve, daemon=True)
        worker.start()
        self.addCleanup(worker.kill)
        return ask, worker

    def test_idle_and_new_workers_get_what_a_dead_one_put_in_force(self):
        (busy, process), (idle, _) = self.fork(), self.fork()
        self.assertTrue(idle())
        self.file.replace(TIGHTER)
        self.assertFalse(busy())
        self.file.replace('broken')
        process.kill()
        new, _ = self.fork()
        self.assertFalse(new())
        self.assertFalse(idle())

    def test_a_new_worker_sees_a_cut_by_the_policy_in_force(self):
        busy, _ = self.fork()
        self.file.replace(TIGHTER + '  - {name: more, expression: "true"}\n')
        self.assertFalse(busy())
        # Beside the policy of start-up, this would have lost nothing.
        self.file.replace(EXAMPLE)
        new, _ = self.fork()
        self.assertFalse(new())
