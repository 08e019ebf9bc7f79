"""Tables that are stored on the workers, and functions of them."""

import contextlib
import fractions
import pathlib
import random
import shutil
import sqlite3

from cryptography.hazmat.primitives.asymmetric import ec
import msgspec
import numpy as np

from clr_scheduler.common import exception
from clr_scheduler.tenant import share
from clr_scheduler.tenant.share import examples
from clr_scheduler.tenant.share import moments
from clr_scheduler.tenant.share import numbers
from clr_scheduler.tenant.share import roster
from clr_scheduler.tenant.share import store
from clr_scheduler.tenant.share import tables
from clr_scheduler.tenant.share import wide
from clr_scheduler.tenant.share import wire
from tests.unit.tenant.share import share_base

ROWS = 17
MOVES = [
    *share_base.MOVES,
    lambda x, y: x[:, None],
    lambda x, y: x[..., 1:],
    lambda x, y: x[None].transpose(1, 0, 2),
    lambda x, y: x.reshape(ROWS, 1, -1),
    lambda x, y: x.T @ y if max(np.ndim(x), np.ndim(y)) < 3 else x.fail,
    lambda x, y: x * len(x) - x.sum(0),
]


class TablesTest(share_base.StoreTestCase):
    def test_tables_outlast_the_workers_and_the_tenants_machine(self):
        floats = np.array([0.1, -1e12, 1e12, 0, -3e-13, 123456.789])
        whole = np.array([2**63 - 1, -(2**63) + 1, 0, -1])
        with share.local(3, self.folder) as fleet:
            fleet.put('pay', {'Old': [1]})
            fleet.put('pay', {'Pay': floats[:4], 'n': [1, 2, 3, 4]})
            fleet.append('pay', {'N': [5, 6], 'pay': floats[4:]})
            fleet.put('whole', {'n': whole}, bound=2**63)
            fleet.put('gone', {'n': [1]})
            fleet.delete('gone')
        with share.local(3, self.folder):
            other = self.folder / 'other'
            other.mkdir()
            for each in 'tenant.key', 'workers.yaml':
                content = (self.folder / each).read_bytes()
                (other / each).write_bytes(content.replace(b'\n', b'\r\n'))
            for each in self.folder.glob('worker*.crt'):
                shutil.copy(each, other)
            fleet = share.connect(other)
            before = fleet.tables()
            self.assertEqual(
                [('pay', 6, ['Pay', 'n']), ('whole', 4, ['n'])],
                [(each.name, each.rows, each.columns) for each in before],
            )
            for each in before:
                self.assertGreater(fleet.refresh(each.name).dealt, each.dealt)
            self.assertHolds(fleet, 'pay', Pay=floats, n=np.arange(1.0, 7))
            self.assertHolds(fleet, 'whole', n=whole)
            self.assertEqual(
                2 * (2**63 - 1) ** 3 - 1 + 5,
                fleet.run(
                    lambda x, signs: x**3 @ signs + 5,
                    share.Stored('whole', 'N'),
                    [1, -1, 1, 1],
                ),
            )

    def test_random_programs_equal_numpy(self):
        fleet, rewritten, rewrite = self.start(2), [], moments.rewrite

        def spy(program, table):
            rewritten.append((found := rewrite(program, table)) is not program)
            return found

        self.patch(moments, 'rewrite', spy)
        draw = np.random.default_rng(0)
        table, weights = draw.integers(-3, 4, (ROWS, 4)), np.array([2, -1, 3])
        fleet.put('t', dict(zip('abcd', table[:9].T, strict=True)), bound=3)
        fleet.append('t', dict(zip('abcd', table[9:].T, strict=True)))
        plain = [table[:, [3, 0, 2]], table[:, 2], weights]
        stored = share.Stored('t', ['d', 'a', 'c']), share.Stored('t', 'c')
        for seed in range(150):
            steps, _ = share_base.random_steps(
                random.Random(seed), plain, MOVES, 4
            )

            def function(*given, steps=steps):
                # Unequal weights, or a sum would hide elements out of place.
                return [
                    (x * np.arange(1, 4)).sum() if x.shape[-1:] == (3,)
                    else x.sum(x.shape.index(ROWS)) if ROWS in x.shape
                    else x
                    for x in steps(*given)
                ]  # fmt: skip

            found = fleet.run(function, *stored, share.Input(weights, 3))
            for each in zip(function(*plain), found, strict=True):
                np.testing.assert_array_equal(*each, str(seed), strict=True)
        self.assertGreater(min(map(rewritten.count, [True, False])), 30)

    def test_statistics_cost_the_same_traffic_for_any_rows(self):
        fleet, sizes, send = self.start(2), [], wire.Channel.send
        receive = wire.Channel.receive

        def counted(message):
            sizes.append(len(msgspec.msgpack.encode(message)))
            return message

        self.patch(wire.Channel, 'send', lambda c, m: send(c, counted(m)))
        self.patch(wire.Channel, 'receive', lambda *a: counted(receive(*a)))
        traffic = []
        # The second takes several batches. Both need as many primes.
        self.patch(tables, '_BATCH_CELLS', 1000)
        for rows in 300, 3000:
            x = np.random.default_rng(0).normal([1, 900], 0.01, (rows, 2))
            x[:, 0] *= 1e-16
            fleet.put('t', {'tiny': x[:, 0], 'b': x[:, 1]})
            sizes.clear()
            for function, columns, expected in (
                (examples.mean, 'b', x[:, 1].mean()),
                (lambda t: t[:, 0].sum(), None, x[:, 0].sum()),
                (examples.variance, 'tiny', x[:, 0].var()),
                (examples.covariance, None, np.cov(x.T, bias=True)),
            ):
                found = fleet.run(function, share.Stored('t', columns))
                np.testing.assert_allclose(found, expected, 1e-9)
            traffic.append(sum(sizes))
        self.assertEqual(*traffic)
        self.assertLess(traffic[0], 50_000)

    def test_mistakes_change_nothing(self):
        fleet = self.start(2)
        fleet.put('t', {'a': [1], 'b': [2]}, bound=100)
        stored = share.Stored
        one = share.Fleet(
            roster.Roster(fleet.roster.key, fleet.roster.workers[:1])
        )
        for cause, method, *args in (
            ('cannot name a table', fleet.put, '../t', {'a': [1]}),
            ('a name of its own', fleet.put, 't', {'a': [1], 'A': [1]}),
            ('a name of its own', fleet.put, 't', {}),
            ('of one length', fleet.put, 't', {'a': [1], 'b': [1, 2]}),
            ('of one length', fleet.put, 't', {'a': [[1]]}),
            ('NaN', fleet.put, 't', {'a': [np.nan]}),
            ('Use 153 fraction bits', fleet.put, 't', {'a': [1e-30]}),
            ('Use 186 fraction', fleet.put, 't', {'a': [0.5, 1e-40]}),
            ('. Use a smaller unit', fleet.put, 't', {'a': [0.5, 1e-300]}),
            ('each column of t once', fleet.append, 't', {'a': [1]}),
            ("no column 'c'", fleet.append, 't', {'a': [1], 'c': [1]}),
            ('put it again', fleet.append, 't', {'a': [1], 'b': [101]}),
            ('bound of 100', fleet.append, 't', {'a': [1], 'b': [101]}),
            ('int64', fleet.append, 't', {'a': [1], 'b': [0.5]}),
            ('no table u', fleet.append, 'u', {'a': [1]}),
            ('no table u', fleet.delete, 'u'),
            ('no table u', fleet.run, np.sum, stored('u')),
            ('only one', fleet.run, np.add, stored('t'), stored('u')),
            ('two or more', one.put, 't', {'a': [1]}),
        ):
            error = self.assertRaises(exception.ClrError, method, *args)
            self.assertIn(cause, str(error))
        self.assertEqual(['t'], fleet.names())
        self.assertHolds(fleet, 't', a=[1], b=[2])

        fleet.put('rounded_up', {'a': [99.9]}, bound=99.9, fraction_bits=1)
        fleet.refresh('rounded_up')
        self.assertHolds(fleet, 'rounded_up', a=[100.0])

    def test_extremes_stay_exact_over_many_appends(self):
        fleet = self.start(2)
        fleet.put('t', {'a': [0.5, 1e-40]}, fraction_bits=95)
        self.assertHolds(fleet, 't', a=[0.5, 0])
        fleet.put('t', {'a': [1e100, 1e-100]}, bound=1e100, fraction_bits=400)
        self.assertHolds(fleet, 't', a=[1e100, 1e-100])
        fleet.put('t', {'a': (values := [1e12, 2**-96, 0])})
        error = self.assertRaises(
            share.Overflow, fleet.append, 't', {'a': [1, 1e-40]}
        )
        self.assertIn('put it again', str(error))
        for n in range(12):
            fleet.append('t', {'a': (more := [1e12, 1e12 - n / 8, -0.1])})
            values += more
        exact = np.array(list(map(fractions.Fraction, values)))
        for function in np.sum, examples.variance, lambda x: (x**3).sum():
            np.testing.assert_allclose(
                fleet.run(function, share.Stored('t', 'a')),
                float(function(exact)),
                1e-15,
            )

    def test_a_worker_keeps_the_room_that_it_needs_to_discard(self):
        path, disk = self.folder / 'w.db', 2**20
        usage = shutil.disk_usage(self.folder)
        self.patch(
            shutil,
            'disk_usage',
            lambda _: usage._replace(free=disk - path.stat().st_size),
        )
        with store.Store(path).open('t', 0) as table:

            def fill():
                for _ in range(16):
                    table.write([wire.Part(0, 1, 1, False, bytes(disk // 16))])

            error = self.assertRaises(exception.ClrError, fill)
            self.assertIn('disk is too full', str(error))
            size = path.stat().st_size
            # This leaves the journal in place, to be measured.
            table._db.execute('PRAGMA journal_mode = PERSIST')
            table.settle(False)
        journal = path.with_name('w.db-journal').stat().st_size
        self.assertTrue(disk / 2 < size + journal < disk, (size, journal))

    def test_the_largest_mac_key_does_not_overflow(self):
        key, (prime,) = 2**31 - 1, numbers.primes(1)
        parts = wide.deal(0, np.full(100, -1), 1, key, 8)
        found = sum(wide.reduce(each, prime) for each in parts) % prime
        self.assertEqual(
            [[prime - 1] * 100, [prime - key] * 100], found.tolist()
        )

    def test_format_1_opens_and_a_later_one_is_refused(self):
        generate = ec.generate_private_key
        keys = [ec.derive_private_key(1, ec.SECP256R1())]
        self.patch(
            ec,
            'generate_private_key',
            lambda curve: keys.pop() if keys else generate(curve),
        )
        for key in roster.make_keys(self.folder, 2)[1]:
            dump = pathlib.Path(__file__).with_name(f'{key.stem}-1.sql')
            path = key.with_suffix('.db')
            with contextlib.closing(sqlite3.connect(path)) as db:
                db.executescript(dump.read_text())
        fleet = self.start(2)
        self.assertHolds(fleet, 'pay', pay=[0.5, -2, 4.5, 1, 1])
        self.assertEqual(4.3, fleet.run(np.var, share.Stored('pay', 'pay')))
        error = self.assertRaises(exception.ClrError, store.Store, path)
        self.assertIn('Another worker is using', str(error))
        self.sql(2, 'PRAGMA user_version = 2')
        error = self.assertRaises(exception.ClrError, store.Store, path)
        self.assertIn('is in format 2', str(error))

    def test_all_shares_but_one_hide_a_value_and_its_mac(self):
        """No bit that a value or its MAC could reach is biased."""
        bound, count = 2**24 - 1, 3000
        for value in 0, bound:
            parts = wide.deal(0, np.full(count, value), bound, 2**31 - 1, 2)
            limbs = np.frombuffer(parts[0].data, np.uint8)
            bits = np.unpackbits(
                limbs.reshape(2, count, -1), -1, None, 'little'
            )
            needed = (2 * bound).bit_length() + 31 + 64
            for each in bits[..., :needed].swapaxes(1, 2).reshape(-1, count):
                # Eight standard deviations.
                self.assertLess(abs(each.mean() - 0.5), 4 / count**0.5)
