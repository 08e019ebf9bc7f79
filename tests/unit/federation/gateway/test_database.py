"""A gateway's database, and the owner's commands on it."""

import json
import pathlib
import sqlite3
import types

from clr_scheduler.common import exception
from clr_scheduler.federation import config_file
from clr_scheduler.federation import messages
from clr_scheduler.federation import records
from clr_scheduler.federation.gateway import database
from clr_scheduler.federation.gateway import logs
from tests.unit.federation import sample


class StoreTest(sample.TestCase):
    def open(self):
        made = database.Store(config_file.load(self.path).database)
        self.addCleanup(made.close)
        return made

    def add(self, store, key, peer='university'):
        task = messages.Submission(
            key, messages.Size(1, 512), 'debian', 'public', user_data=b'hush'
        )
        return store.add(peer, task)

    def load_format_1(self):
        dump = pathlib.Path(__file__).with_name('gateway-1.sql').read_text()
        sqlite3.connect(self.folder / 'gateway.db').executescript(dump)

    def test_format_1_opens(self):
        self.load_format_1()
        tasks = json.loads(self.gateway('tasks --all')[1])['tasks']
        self.assertEqual(
            [
                ('running', 'lab', 'the-server'),
                ('pending', None, None),
                ('cancelled', None, None),
            ],
            [(e['state'], e['child'], e['instance']) for e in tasks],
        )
        # They were lent on the promise that a halted guest is not deleted.
        jobs = [e.submission.job for e in self.open().tasks(released=True)]
        self.assertEqual([False] * 3, jobs)
        (waiting,) = self.open().waiting()
        self.assertEqual(b'hush', waiting.submission.user_data)
        self.assertEqual(
            waiting, self.open().find_repeat(waiting.peer, waiting.submission)
        )

    def test_a_task_of_format_1_can_finish_after_a_killed_migration(self):
        self.load_format_1()
        self.open()
        with sqlite3.connect(self.folder / 'gateway.db') as db:
            db.execute('UPDATE clr_gateway SET version = 1')
        store = self.open()
        (attempt,) = store.attempts()
        store.report(attempt.task, messages.State.STOPPED, '192.0.2.1')
        self.assertEqual('192.0.2.1', store.task(attempt.task).address)
        for log in ('a', False), ('é', True), ('late', False):
            logs.save(store, attempt, messages.Log(*log))
        store.end(attempt.task, messages.State.FINISHED, '')
        store.report(attempt.task, messages.State.RUNNING, '192.0.2.1')
        ended = store.task(attempt.task)
        self.assertEqual(
            ('finished', '', 'é'),
            (ended.state, ended.address, logs.load(store, attempt.task).text),
        )

    def test_only_a_peers_oldest_logs_are_pruned(self):
        self.patch(logs, 'MAX_LOGS', 2)
        store = self.open()
        live = self.add(store, 'a', 'p').handle
        tasks = {live: 'p', 'a': 'q', 'b': 'p', 'c': 'p', 'd': 'p'}
        for task, peer in tasks.items():
            attempt = types.SimpleNamespace(task=task, peer=peer)
            logs.save(store, attempt, messages.Log(''))
        logs.prune(store, 'p')
        self.assertEqual(['b'], [e for e in tasks if not logs.load(store, e)])

    def test_a_later_format_is_refused(self):
        self.open()
        with sqlite3.connect(self.folder / 'gateway.db') as db:
            db.execute('UPDATE clr_gateway SET version = 3')
        self.assertIn('has format 3', self.gateway('tasks')[2])

    def test_it_is_private_and_drops_user_data(self):
        store = self.open()
        task = self.add(store, 'a')
        store.end(task.handle, messages.State.REFUSED, '')
        store.close()
        path = self.folder / 'gateway.db'
        self.assertEqual(0o600, path.stat().st_mode & 0o777)
        self.assertNotIn(b'hush', path.read_bytes())

    def test_only_old_released_tasks_are_pruned(self):
        self.patch(database, 'MAX_RELEASED', 2)
        store = self.open()
        for task in [self.add(store, key) for key in 'abcde'][1:]:
            store.end(task.handle, messages.State.CANCELLED, '')
        store.prune('university')
        self.assertEqual(
            list('ade'), [e.submission.key for e in store.tasks(released=True)]
        )

    def test_a_mistake_in_the_file_strands_nothing(self):
        store = self.open()
        task = self.add(store, 'a', 'former')
        store.add_attempt(task, 'old', '', task.size)
        store.move(store.attempts()[0], records.Step.SENT)
        self.assertIn('Peer former has tasks', self.check(store))
        self.assertEqual(0, self.gateway('revoke --peer former')[0])
        self.assertIn('Child old holds instances', self.check(store))
        self.assertEqual(2, self.gateway('forget lab')[0])
        self.assertEqual(0, self.gateway('forget old')[0])
        self.assertEqual([], store.tasks())

    def check(self, store):
        settings = config_file.load(self.path)
        return str(
            self.assertRaises(exception.ClrError, store.check, settings)
        )
