"""Changes that are cut short, and workers that cheat."""

import contextlib
import itertools
import zlib

import msgspec
import numpy as np

from clr_scheduler.common import exception
from clr_scheduler.common import polling
from clr_scheduler.tenant import share
from clr_scheduler.tenant.share import roster
from clr_scheduler.tenant.share import wire
from tests.unit.tenant.share import share_base

COLUMN = share.Stored('t', 'a')


class Cut(BaseException):
    """Ends the tenant's command, with no chance to send anything more."""


class CutTest(share_base.StoreTestCase):
    @contextlib.contextmanager
    def before_each_request(self, act):
        send = wire.Channel.send
        self.patch(wire.Channel, 'send', lambda c, m: (act(m), send(c, m)))
        try:
            yield
        finally:
            wire.Channel.send = send

    def cut(self, change, when):
        """Return how many workers were told to commit, or None if all."""
        sent = []

        def act(request):
            if when(len(sent), request):
                raise Cut()
            sent.append(request)

        with self.before_each_request(act), contextlib.suppress(Cut):
            change()
            return None
        return sent.count(wire.Settle(True))

    def content(self, fleet):
        if not fleet.tables():
            return None
        rows, total = fleet.run(lambda x: (x, x @ x), COLUMN)
        self.assertEqual(rows @ rows, total)
        return rows.tolist()

    def test_a_change_cut_at_any_step_is_made_whole_or_not_at_all(self):
        fleet, old = self.start(2), [1, 2, 3, 4, 5]
        for before, change, after in (
            (old, lambda: fleet.put('t', {'a': [7]}, bound=9), [7]),
            (old, lambda: fleet.append('t', {'a': [6]}), [*old, 6]),
            (old, lambda: fleet.refresh('t'), old),
            (old, lambda: fleet.delete('t'), None),
            (None, lambda: fleet.put('t', {'a': [7]}, bound=9), [7]),
        ):
            seen = self.content(fleet)
            for step in itertools.count():
                if seen != before:
                    if before:
                        fleet.put('t', {'a': before}, bound=9)
                    else:
                        fleet.delete('t')
                told = self.cut(change, lambda n, _, step=step: n == step)
                seen = self.content(fleet)
                self.assertEqual(before if told == 0 else after, seen, step)
                if told is None:
                    break
        self.assertEqual([2, 2], [len(self.parts(n)) for n in (1, 2)])

    def test_workers_that_are_killed_between_their_commits(self):
        with contextlib.ExitStack() as workers:
            fleet = workers.enter_context(share.local(2, self.folder))
            fleet.put('t', {'a': [1]})
            commits = []

            def act(request):
                if request == wire.Settle(True):
                    commits.append(request)
                    if len(commits) == 2:
                        any(2 in self.committed() for _ in polling.polls(60))
                        workers.close()

            with self.before_each_request(act):
                error = self.assertRaises(
                    share.WorkerError, fleet.put, 't', {'a': [2]}
                )
        self.assertIn('t may have been changed', str(error))
        self.assertHolds(self.start(2), 't', a=[2])

    def committed(self):
        """How many puts each worker has committed, at two parts each."""
        query = 'SELECT last_part / 2 FROM tables'
        return [self.sql(n, query)[0][0] for n in (1, 2)]

    def test_a_list_that_lacks_a_worker_discards_nothing(self):
        fleet = self.start(3)
        fleet.put('t', {'a': [1]})
        commits = itertools.count()
        self.cut(
            lambda: fleet.put('t', {'a': [2]}),
            lambda _, request: request == wire.Settle(True) and next(commits),
        )
        for pair in itertools.combinations(fleet.roster.workers, 2):
            some = share.Fleet(roster.Roster(fleet.roster.key, pair))
            self.assertRaises(exception.ClrError, some.get, 't')
        self.assertHolds(fleet, 't', a=[2])

        def meanwhile(x):
            error = self.assertRaises(
                share.WorkerError, fleet.run, np.sum, COLUMN, timeout=0.4
            )
            self.assertRegex(str(error), 'has been using t|silent')
            fleet.put('other', {'a': [1]})
            wait = wire.Open
            self.patch(
                wire, 'Open', lambda n, s: wait(n, 0 if n == 't' else s)
            )
            other, busy = fleet.tables()
            self.assertEqual(1, other.rows)
            self.assertIn('has been using t', busy.fault)
            return x.sum()

        self.assertEqual(2, fleet.run(meanwhile, COLUMN))


class CheatTest(share_base.StoreTestCase):
    def test_every_changed_answer_is_noticed(self):
        fleet, receive = self.start(2), wire.Channel.receive_parts
        fleet.put('t', {'a': [1, 2, 3, 4, 5]}, bound=9)

        def cheat(channel):
            parts = receive(channel)
            for index, part in enumerate(parts):
                if next(received) == target:
                    parts[index] = bytes([part[0] ^ 1]) + part[1:]
            return parts

        self.patch(wire.Channel, 'receive_parts', cheat)
        for call in (
            lambda: fleet.run(lambda x: x * x + 1, share.Input([3], 9)),
            lambda: fleet.run(np.sum, COLUMN),
            lambda: fleet.run(np.var, COLUMN),
            lambda: fleet.get('t'),
            lambda: fleet.refresh('t'),
        ):
            target, received = None, itertools.count()
            call()
            self.assertGreater(count := next(received), 3)
            for target in range(count):  # noqa: B007
                received = itertools.count()
                self.assertRaises(share.Tampered, call)

    def test_a_changed_swapped_or_old_share_is_noticed(self):
        fleet, rows = self.start(2), {'a': range(10), 'b': range(10, 20)}

        def change(worker, column, fix_crc):
            ((row, content),) = self.sql(
                worker, 'SELECT id, part FROM parts WHERE col = ?', column
            )
            part = msgspec.msgpack.decode(content, type=wire.Part)
            part.data = bytes(each ^ 1 for each in part.data)
            changed = msgspec.msgpack.encode(part)
            crc = zlib.crc32(changed if fix_crc else content)
            query = 'UPDATE parts SET part = ?, crc = ? WHERE id = ?'
            self.sql(worker, query, changed, crc, row)

        def roll_back(worker, manifest_too):
            path = self.folder / f'worker{worker}.db'
            old, before = path.read_bytes(), self.parts(worker)
            fleet.refresh('t')
            for each in before:
                self.assertNotIn(each[-32:], path.read_bytes())
            ((new,),) = self.sql(worker, 'SELECT manifest FROM tables')
            path.write_bytes(old)
            if not manifest_too:
                self.sql(worker, 'UPDATE tables SET manifest = ?', new)

        changed = 'suspect every worker, and deploy new ones'
        for worker in 1, 2:
            name = f':{fleet.roster.workers[worker - 1].port}'
            for cause, function, damage, *args in (
                (changed, np.sum, change, 0, True),
                (changed, np.var, change, wire.MOMENTS, True),
                (
                    f'{name} failed: its share of t is',
                    np.sum,
                    change,
                    0,
                    False,
                ),
                (changed, np.sum, self.sql, 'UPDATE parts SET col = 1 - col'),
                (changed, np.sum, roll_back, False),
                (f'{name} has an older version', len, roll_back, True),
                (
                    f'{name} has something else',
                    len,
                    self.sql,
                    "UPDATE tables SET manifest = x'00'",
                ),
                (f'{name} has none', len, self.sql, 'DELETE FROM tables'),
            ):
                fleet.put('t', rows)
                self.assertEqual(45, fleet.run(np.sum, COLUMN))
                damage(worker, *args)
                error = self.assertRaises(
                    share.WorkerError, fleet.run, function, COLUMN
                )
                self.assertIn(cause, str(error))
        self.assertIn('has none of it', fleet.tables()[0].fault)
        self.assertRaises(share.Tampered, fleet.append, 't', rows)
        fleet.delete('t')
        self.assertEqual([], self.parts(1) + self.parts(2))

        fleet.put('other', rows)
        for worker, table in itertools.product((1, 2), ('tables', 'parts')):
            self.sql(worker, f"UPDATE {table} SET name = 't'")
        error = self.assertRaises(share.Tampered, fleet.get, 't')
        self.assertIn('not put under that name', str(error))
