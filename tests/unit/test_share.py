"""Shared computation, on real worker processes."""

import contextlib
import fractions
import operator
import pathlib
import random
import signal
import socket
import subprocess
import sys

import fixtures
import msgspec
import numpy as np

from clr_scheduler import exception
from clr_scheduler import tls
from clr_scheduler.tenant import share
from clr_scheduler.tenant.share import circuit
from clr_scheduler.tenant.share import encryption
from clr_scheduler.tenant.share import examples
from clr_scheduler.tenant.share import field
from clr_scheduler.tenant.share import numbers
from clr_scheduler.tenant.share import roster
from clr_scheduler.tenant.share import tracing
from clr_scheduler.tenant.share import wire
from tests import base

SHAPES = [(), (3,), (4,), (3, 4), (4, 3), (1, 4), (3, 1), (2, 3, 4)]
MOVES = [
    operator.add,
    operator.sub,
    operator.mul,
    operator.mul,
    lambda x, y: x @ y if max(np.ndim(x), np.ndim(y)) < 3 else x.fail,
    lambda x, y: -x,
    lambda x, y: x**2,
    lambda x, y: 3 - x * 5,
    lambda x, y: x.sum(),
    lambda x, y: np.sum(x, axis=-1, keepdims=True),
    lambda x, y: x.sum(0),
    lambda x, y: x.T,
    lambda x, y: x[::-1],
    lambda x, y: x[..., 0],
    lambda x, y: x.reshape(-1),
    lambda x, y: np.arange(-1, 3) * x,
    lambda x, y: np.arange(6).reshape(2, 3) @ x if x.ndim < 3 else x.fail,
]
FLOAT_MOVES = [
    lambda x, y: x / 3 + 0.1,
    lambda x, y: x.mean(axis=0),
    lambda x, y: np.var(x),
    lambda x, y: np.array([0.1, -2.5, 1e-3]) - x,
    lambda x, y: x / np.array([1.0, 3, -7, 0.2]),
]


def random_program(seed, whole, length):
    """A function, its inputs, and what NumPy makes of them."""
    rng, draw = random.Random(seed), np.random.default_rng(seed)
    inputs = [
        draw.integers(-5, 6, shape) if whole else draw.uniform(-2, 2, shape)
        for shape in rng.sample(SHAPES, 3)
    ]
    values, steps = list(map(np.asarray, inputs)), []
    while len(steps) < length:
        move = rng.choice(MOVES + FLOAT_MOVES * (not whole))
        x, y = (rng.randrange(len(values)) for _ in 'xy')
        with contextlib.suppress(ValueError, IndexError, AttributeError):
            # NumPy lets a scalar have one axis, as a special case.
            if move not in MOVES[9:11] or values[x].ndim:
                values.append(np.asarray(move(values[x], values[y])))
                steps.append((move, x, y))

    def function(*made):
        for move, x, y in steps:
            made = *made, move(made[x], made[y])
        return made[3:]

    return function, [share.Input(each, 5) for each in inputs], values[3:]


class Base(base.TestCase):
    def check(self, fleet, seed, length):
        whole = seed % 2
        function, inputs, expected = random_program(seed, whole, length)
        results = fleet.run(function, *inputs)
        for wanted, found in zip(expected, results, strict=True):
            found = np.asarray(found)
            self.assertEqual(
                (wanted.shape, wanted.dtype), (found.shape, found.dtype), seed
            )
            np.testing.assert_allclose(
                found, wanted, *[0 if whole else 1e-11] * 2, err_msg=str(seed)
            )

    def check_examples(self, fleet, rows, **limits):
        draw = np.random.default_rng(0)
        x, table = draw.normal(900, 0.01, rows), draw.normal(size=(rows, 3))
        weights = np.array([0.5, -2, 1e-3])
        for function, inputs, expected in (
            (examples.mean, [x], x.mean()),
            (examples.variance, [x], x.var()),
            (examples.score, [table, weights, 7], table @ weights + 7),
        ):
            given = [share.Input(each, **limits) for each in inputs]
            np.testing.assert_allclose(
                fleet.run(function, *given), expected, 1e-9
            )


class SharingTest(Base):
    def test_random_programs_equal_numpy(self):
        for count, seeds in (3, range(300)), (2, range(300, 340)), (5, [1, 2]):
            with share.local(count) as fleet:
                for seed in seeds:
                    self.check(fleet, seed, 6)

    def test_the_examples(self):
        self.check_examples(self.enterContext(share.local()), 1000)

    def test_values_at_the_bound_are_exact(self):
        fleet = self.enterContext(share.local(2))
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
        fleet = self.enterContext(share.local(2))
        x = np.array([0.1, -0.7, 123456.789])
        rounded = [fractions.Fraction(round(v * 256), 256) for v in x]
        found = fleet.run(lambda x: x**5 / 7, share.Input(x, 10**6, 8))
        np.testing.assert_allclose(
            found, [float(v**5 / 7) for v in rounded], 1e-15
        )

    def test_a_public_array_may_change_after_use(self):
        def function(x):
            weights, total = np.array([1, 2, 3]), 0
            for _ in range(3):
                total = total + x @ weights
                weights *= 2
            return total

        x, fleet = np.array([1, 2, 4]), self.enterContext(share.local(2))
        self.assertEqual(119, fleet.run(function, share.Input(x, x.max())))

    def test_seeds_are_new_and_jobs_say_nothing_of_values(self):
        jobs, send = [], wire.Channel.send

        def spy(channel, message):
            if isinstance(message, wire.Job):
                jobs.append(message)
            send(channel, message)

        self.patch(wire.Channel, 'send', spy)
        with share.local(3) as fleet:
            for values in [0.0, 0.0], [1e11, -3.5]:
                fleet.run(lambda x: x @ x + x / 3, values)
        self.assertEqual(len(jobs), len({each.seed for each in jobs}))
        rest = [msgspec.structs.replace(each, seed=b'') for each in jobs]
        self.assertGreater(half := len(rest) // 2, 3)
        self.assertEqual(rest[:half], rest[half:])

    def test_a_long_matrix_product_is_exact(self):
        prime, terms = numbers.primes(1)[0], 2**21 + 5
        x = np.full(terms, prime - 2, np.uint64)
        self.assertEqual(4 * terms % prime, field.matmul(x, x, prime))


class EncryptionTest(Base):
    def test_the_examples(self):
        fleet = self.enterContext(share.local(1))
        self.check_examples(fleet, 9000, bound=1000)

    def test_what_could_be_read_in_the_clear(self):
        fleet = self.enterContext(share.local(1))
        found = fleet.run(
            lambda x: (x - x, x * np.zeros(2, int), x**0),
            share.Input([3, 4], 5),
        )
        self.assertEqual([[0, 0], [0, 0], [1, 1]], np.array(found).tolist())

    def test_masks_that_cancel_keep_their_value(self):
        fleet, w = self.enterContext(share.local(1)), np.array([1, 2, 3])
        found = fleet.run(
            lambda x: (x + 5) * w + x * -w, share.Input([4, 5, 6], 9)
        )
        self.assertEqual([5, 10, 15], found.tolist())

    def test_random_programs_equal_numpy(self):
        fleet = self.enterContext(share.local(1))
        for seed in 1, 3, 5, 7:
            self.check(fleet, seed, 3)

    def test_a_covariance_takes_few_ciphertexts(self):
        def covariance(table):
            centred = table - table.mean(axis=0, keepdims=True)
            return centred.T @ centred

        program = tracing.trace(covariance, [np.ones((1000, 4))])
        self.assertLess(len(circuit.Circuit.fitting(program).gates), 100)

    def test_noise_is_never_underestimated(self):
        fleet, seen = self.enterContext(share.local(1)), []
        decryptor = encryption.seal.Decryptor

        class Spy(decryptor):
            def invariant_noise_budget(self, cipher):
                seen.append(super().invariant_noise_budget(cipher))
                return seen[-1]

        self.patch(encryption.seal, 'Decryptor', Spy)
        x = share.Input(np.ones(100, int), 1)
        for function in (
            lambda x: (x * x).sum() * x,
            lambda x: (x + 1).sum(),
            lambda x: (x * np.arange(100) + x * 2**31) * x,
            lambda x: x**128,
        ):
            seen.clear()
            fleet.run(function, x)
            laid = circuit.Circuit.fitting(tracing.trace(function, [x]))
            left = circuit.BUDGETS[laid.slots] - laid.outputs[0].noise
            self.assertGreater(min(seen), left)

    def test_layouts_of_random_programs(self):
        """On plain slots, as real ciphertexts take seconds for each."""
        prime = numbers.primes(1)[0]
        for seed in range(1, 600, 2):
            function, inputs, expected = random_program(seed, True, 5)
            program = tracing.trace(function, inputs)
            laid, slots = (
                circuit.Circuit(program, 2 + seed % 3, seed % 5 > 0),
                {},
            )
            for gate in laid.gates:
                x = [slots[each] for each in gate.operands]
                if gate.slots:
                    row = gate.slots(prime)
                    row = (
                        np.pad(row, (0, laid.slots - len(row)))
                        if row.ndim
                        else row
                    )
                elif len(x) == 1:
                    row = x[0].sum()
                else:
                    row = getattr(np, gate.op.value)(*x)
                slots[gate] = np.broadcast_to(row % prime, laid.slots)
            found = laid.assemble([slots[each] for each in laid.outputs])
            for wanted, row, each in zip(
                expected, found, program.outputs, strict=True
            ):
                np.testing.assert_array_equal(
                    wanted % prime,
                    row * (int(each.unit) % prime) % prime,
                    str(seed),
                )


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
            lambda x: 5,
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


class ListedWorkersTest(base.TestCase):
    def setUp(self):
        super().setUp()
        self.folder = pathlib.Path(self.useFixture(fixtures.TempDir()).path)
        tenant, keys = roster.make_keys(self.folder, 2)
        self.processes, self.addresses = [], []
        for key in keys:
            with socket.create_server(('127.0.0.1', 0)) as probe:
                self.addresses.append('{}:{}'.format(*probe.getsockname()))
            process = subprocess.Popen(
                [
                    pathlib.Path(sys.executable).with_name('clr'),
                    *('share', 'worker', '--key', key),
                    *('--tenant', tenant.with_suffix('.crt')),
                    *('--listen', self.addresses[-1]),
                ],
                stderr=subprocess.PIPE,
            )
            self.processes.append(self.enterContext(process))
            self.addCleanup(process.kill)
        for process in self.processes:
            self.assertIn(b'Listening', process.stderr.readline())
        self.path = self.folder / 'workers.yaml'
        self.path.write_bytes(roster.text(self.addresses))

    def failure(self, **options):
        fleet = share.connect(self.path)
        run = lambda: fleet.run(lambda x: x * x * x, [1.0], **options)  # noqa: E731
        return str(self.assertRaises(share.WorkerError, run))

    def test_a_worker_that_hangs_dies_or_is_gone(self):
        name = f'Worker {self.addresses[1]}'
        victim = self.processes[1]
        self.assertEqual(
            [8], share.connect(self.folder).run(lambda x: x**3, [2])
        )
        self.assertIn(
            f'{name} has been silent for 1 s',
            self.failure(
                timeout=1,
                progress=lambda _: victim.send_signal(signal.SIGSTOP),
            ),
        )
        victim.send_signal(signal.SIGCONT)
        self.assertIn(
            f'{name} has died', self.failure(progress=lambda _: victim.kill())
        )
        victim.wait()
        self.assertIn(f'{name} cannot be reached', self.failure())

    def test_each_side_knows_the_other(self):
        self.path.write_bytes(roster.text(self.addresses[::-1]))
        self.assertIn('another certificate', self.failure())
        tls.create(self.folder / 'eve.key')
        listed = roster.text(self.addresses)
        for name in b'eve', b'worker1':
            self.path.write_bytes(listed.replace(b'tenant', name))
            self.assertIn('does not know your key', self.failure())
        self.path.write_bytes(listed.replace(b'worker2', b'worker1'))
        error = self.assertRaises(exception.ClrError, share.connect, self.path)
        self.assertIn('two workers have one certificate', str(error))
