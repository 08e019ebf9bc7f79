"""Random programs over secrets, and what NumPy makes of them."""

import atexit
import contextlib
import functools
import operator
import pathlib
import random
import sqlite3

import fixtures
import numpy as np

from clr_scheduler.tenant import share
from clr_scheduler.tenant.share import examples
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


@functools.cache
def running(count):
    """Workers for the tests that store nothing, as they are slow to start."""
    stack = contextlib.ExitStack()
    atexit.register(stack.close)
    return stack.enter_context(share.local(count))


def random_program(seed, whole, length):
    """A function, its inputs, and what NumPy makes of them."""
    rng, draw = random.Random(seed), np.random.default_rng(seed)
    inputs = [
        draw.integers(-5, 6, shape) if whole else draw.uniform(-2, 2, shape)
        for shape in rng.sample(SHAPES, 3)
    ]
    moves = MOVES if whole else MOVES + FLOAT_MOVES
    function, expected = random_steps(rng, inputs, moves, length)
    return function, [share.Input(each, 5) for each in inputs], expected


def random_steps(rng, inputs, moves, length):
    """A function of three inputs, and what NumPy makes of them."""
    values, steps = list(map(np.asarray, inputs)), []
    while len(steps) < length:
        move = rng.choice(moves)
        x, y = (rng.randrange(len(values)) for _ in 'xy')
        with contextlib.suppress(
            ValueError, IndexError, AttributeError, TypeError
        ):
            # NumPy lets a scalar have one axis, as a special case.
            if move not in MOVES[9:11] or values[x].ndim:
                found = np.asarray(move(values[x], values[y]))
                if found.size:
                    values.append(found)
                    steps.append((move, x, y))

    def function(*made):
        for move, x, y in steps:
            made = *made, move(made[x], made[y])
        return made[3:]

    return function, values[3:]


class StoreTestCase(base.TestCase):
    def setUp(self):
        super().setUp()
        self.folder = pathlib.Path(self.useFixture(fixtures.TempDir()).path)

    def start(self, count):
        return self.enterContext(share.local(count, self.folder))

    def sql(self, worker, query, *values):
        path = self.folder / f'worker{worker}.db'
        with contextlib.closing(sqlite3.connect(path)) as db, db:
            return db.execute(query, values).fetchall()

    def parts(self, worker):
        return [part for (part,) in self.sql(worker, 'SELECT part FROM parts')]

    def assertHolds(self, fleet, name, **columns):
        found = fleet.get(name)
        self.assertEqual(list(columns), list(found))
        for each in zip(found.values(), columns.values(), strict=True):
            np.testing.assert_array_equal(*each, strict=True)


class TestCase(base.TestCase):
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
