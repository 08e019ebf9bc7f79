"""A gateway's database, and the owner's commands on it."""

import json
import pathlib
import sqlite3

from clr_scheduler.common import exception
from clr_scheduler.federation import config_file
from clr_scheduler.federation import messages
from clr_scheduler.federation import records
from clr_scheduler.federation.gateway import database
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

    def test_format_1_opens(self):
        dump = pathlib.Path(__file__).with_name('gateway-1.sql').read_text()
        sqlite3.connect(self.folder / 'gateway.db').executescript(dump)
        tasks = json.loads(self.gateway('tasks --all')[1])['tasks']
        self.assertEqual(
            [
                ('running', 'lab', 'the-server'),
                ('pending', None, None),
                ('cancelled', None, None),
            ],
            [(e['state'], e['child'], e['instance']) for e in tasks],
        )
        (waiting,) = self.open().waiting()
        self.assertEqual(b'hush', waiting.submission.user_data)
        self.assertEqual(
            waiting, self.open().find_repeat(waiting.peer, waiting.submission)
        )

    def test_a_later_format_is_refused(self):
        self.open()
        with sqlite3.connect(self.folder / 'gateway.db') as db:
            db.execute('UPDATE clr_gateway SET version = 2')
        self.assertIn('has format 2', self.gateway('tasks')[2])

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
