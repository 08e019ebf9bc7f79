"""What shared computation gives and refuses."""

import fractions
import operator
import pathlib

import msgspec
import numpy as np

from clr_scheduler.common import exception
from clr_scheduler.tenant import share
from clr_scheduler.tenant.share import field
from clr_scheduler.tenant.share import numbers
from clr_scheduler.tenant.share import roster
from clr_scheduler.tenant.share import wire
from tests import base
from tests.unit.tenant.share import share_base


class SharingTest(share_base.TestCase):
    def test_random_programs_equal_numpy(self):
        for count, seeds in (2, range(300)), (3, range(300, 340)), (5, [1, 2]):
            for seed in seeds:
                self.check(share_base.running(count), seed, 6)

    def test_the_examples(self):
        self.check_examples(share_base.running(3), 1000)

    def test_values_at_the_bound_are_exact(self):
        fleet = share_base.running(2)
        for bound in 1, 2**15 - 1, 2**16, 2**31, 10**12, 2**63 - 1:
            x = np.array([bound, -bound, 0, 1, -1])
            found = fleet.run(
                lambda x: (x, x * x, -(x**3).sum() - x @ x),
                share.Input(x, bound),
            )
            self.assertEqual(
                [x.tolist(), [n * n for n in x.tolist()], -2 * bound**2 - 2],
                [np.asarray(each).tolist() for each in found],
            )

    def test_only_inputs_are_rounded(self):
        fleet = share_base.running(2)
        x = np.array([0.1, -0.7, 123456.789])
        rounded = [fractions.Fraction(round(v * 256), 256) for v in x]
        found = fleet.run(lambda x: x**5 / 7, share.Input(x, 10**6, 8))
        np.testing.assert_allclose(
            found, [float(v**5 / 7) for v in rounded], 1e-15
        )

    def test_public_values_may_be_returned(self):
        fleet = share_base.running(2)
        self.assertEqual(
            (2, 7, (2,)),
            fleet.run(lambda x: (len(x), x.sum(), x.shape), [3, 4]),
        )
        self.assertEqual(2, fleet.run(len, [3, 4]))

    def test_a_public_array_may_change_after_use(self):
        def function(x):
            weights, total = np.array([1, 2, 3]), 0
            for _ in range(3):
                total = total + x @ weights + x[weights % 3] @ [1, 0, 0]
                weights *= 2
            return total

        x, fleet = np.array([1, 2, 4]), share_base.running(2)
        self.assertEqual(127, fleet.run(function, share.Input(x, x.max())))

    def test_seeds_are_new_and_jobs_say_nothing_of_values(self):
        jobs, send = [], wire.Channel.send

        def spy(channel, message):
            if isinstance(message, wire.Job):
                jobs.append(message)
            send(channel, message)

        self.patch(wire.Channel, 'send', spy)
        for values in [0.0, 0.0], [1e11, -3.5]:
            share_base.running(3).run(lambda x: x @ x + x / 3, values)
        self.assertEqual(len(jobs), len({each.seed for each in jobs}))
        rest = [msgspec.structs.replace(each, seed=b'') for each in jobs]
        self.assertGreater(half := len(rest) // 2, 3)
        self.assertEqual(rest[:half], rest[half:])

    def test_a_long_matrix_product_is_exact(self):
        prime, terms = numbers.primes(1)[0], 2**21 + 5
        x = np.full(terms, prime - 2, np.uint64)
        self.assertEqual(4 * terms % prime, field.matmul(x, x, prime))


class RefusalTest(base.TestCase):
    """No worker is there, so each error comes before anything is sent."""

    def error(self, function, *inputs, workers=2):
        nowhere = [roster.Worker('', 0, b'')] * workers
        fleet = share.Fleet(roster.Roster(pathlib.Path('none'), nowhere))
        try:
            fleet.run(function, *inputs)
        except exception.ClrError as error:
            return type(error)

    def test_what_is_not_supported(self):
        def in_place(x):
            x += 1
            return x

        for function in (
            lambda x: x if x.sum() else -x,
            lambda x: x * (x > 0),
            lambda x: x * (x == x),
            lambda x: x[x],
            lambda x: 1 / x,
            lambda x: x / x,
            lambda x: x // 2,
            lambda x: x % 2,
            lambda x: x & 1,
            lambda x: ~x,
            lambda x: x**0.5,
            lambda x: x**-1,
            lambda x: x * 1j,
            lambda x: x + np.ones(2),
            lambda x: x @ np.ones((2, 2)),
            lambda x: x.sum(axis=1),
            lambda x: np.sum(x, dtype=np.int8),
            lambda x: x.max(),
            lambda x: np.array([x[0], x[1]]),
            lambda x: np.add.reduce(x),
            lambda x: float(x[0]),
            lambda x: x[:0],
            lambda x: None,
            lambda x: (x, 'text'),
            in_place,
            abs,
            max,
            np.exp,
            np.sort,
        ):
            self.assertIs(share.Unsupported, self.error(function, [1, 2, 3]))
        for values in (
            [],
            ['1'],
            [1, None],
            [[1], [1, 2]],
            np.ma.array([1], mask=[1]),
        ):
            self.assertIs(share.Unsupported, self.error(operator.neg, values))

    def test_a_column_that_would_lose_its_digits(self):
        tiny, ages = np.array([1e-16, 3e-16, 2e-16]), np.array([30.0, 40, 50])
        for columns in [tiny, ages], [ages, 1e-5 + tiny]:
            for table in np.array(columns).T, np.array(columns):
                for bits in 48, 60:
                    given = share.Input(table, fraction_bits=bits)
                    self.assertIs(share.Overflow, self.error(np.var, given))
        # Exact values, zeros and a double's own noise lose nothing.
        for column in [2**-40, 0], [0.0, 0], [0.3, 0.1 + 0.2], [1e-16, 5]:
            numbers.secret(share.Input(np.array([column, [1, 2]]).T), '')
        numbers.secret(share.Input([[0.1, 1, 2], [0.1 + 1e-9, 3, 4]]), '')

    def test_what_could_overflow(self):
        for function, values in (
            (operator.neg, [1e13]),
            (operator.neg, [-(2**63)]),
            (operator.neg, share.Input([11], 10)),
            (operator.neg, share.Input([1], np.inf)),
            (operator.neg, [np.nan]),
            (operator.neg, [1e-12]),
            (operator.neg, share.Input([1e-6], 1, 16)),
            (lambda x: x.var(ddof=4), [1, 2, 3]),
            (lambda x: x**11, [1.0]),
            (lambda x: x * 1e300, [1.0]),
            (lambda x: x / 0, [1]),
        ):
            self.assertIs(share.Overflow, self.error(function, values))
        deep = lambda x: x**256, share.Input([1], 1)
        self.assertIs(share.Overflow, self.error(*deep, workers=1))
