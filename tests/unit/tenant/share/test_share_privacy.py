"""What all workers but one see, taken together, is uniform for any input.

The real dealer and workers run modulo a tiny prime, so that whole views can
be counted. Each element of a long array is one sample.
"""

from concurrent import futures
import itertools
import queue
import threading

import numpy as np
from testtools import matchers

from clr_scheduler.tenant.share import dealer
from clr_scheduler.tenant.share import field
from clr_scheduler.tenant.share import sharing
from clr_scheduler.tenant.share import tracing
from tests import base

SAMPLES = 600_000
_seen = threading.local()


class End:
    """One end of a channel."""

    def __init__(self, inbox, outbox):
        self.send, self._inbox = outbox.put, inbox

    def receive_parts(self):
        message = self._inbox.get(timeout=60)
        if hasattr(_seen, 'view') and isinstance(message, list):
            _seen.view += [field.unpack(each, [-1]) for each in message]
        return message


class TappedStream(field.Stream):
    def draw(self, shape):
        values = super().draw(shape)
        if hasattr(_seen, 'view'):
            _seen.view.append(values)
        return values


def work(end):
    """Gives all that the worker was sent, with its seed spelt out."""
    _seen.view = []
    sharing.compute(end.receive_parts(), end)
    return _seen.view


class SharedSeeds(dealer.Dealer):
    def __init__(self, workers, prime):
        super().__init__(workers, prime)
        self._seeds = self._seeds[:1] * len(workers)
        self._streams = [field.Stream(each, prime) for each in self._seeds]


class Unmasked(dealer.Dealer):
    def _deal(self, value):
        self._workers[0].send([field.pack(value)])


class Repeating(TappedStream):
    """Makes the second triple the same as the first."""

    def __init__(self, seed, prime):
        super().__init__(seed, prime)
        self._given = []

    def draw(self, shape):
        if len(self._given) < 4:
            self._given.append(super().draw(shape))
            return self._given[-1]
        if hasattr(_seen, 'view'):
            _seen.view.append(self._given[-2])
        return self._given[-2]


class PrivacyTest(base.TestCase):
    def setUp(self):
        super().setUp()
        self.patch(field, 'Stream', TappedStream)

    def check(self, function, inputs, count, prime, kind=dealer.Dealer):
        program = tracing.trace(
            function, [np.full(SAMPLES, n) for n in inputs]
        )
        pipes = [(queue.Queue(), queue.Queue()) for _ in range(count)]
        with futures.ThreadPoolExecutor(count) as pool:
            views = pool.map(work, [End(*each) for each in pipes])
            ends = [End(*each[::-1]) for each in pipes]
            kind(ends, prime).run(program, lambda _: None)
            views = list(views)
        for first, *rest in itertools.combinations(views, count - 1):
            # Every worker is sent the same masked pair, last.
            columns = first + [c for view in rest for c in view[:-2]]
            for view in rest:
                np.testing.assert_array_equal(first[-2:], view[-2:])
            codes = sum(c * prime**n for n, c in enumerate(columns))
            self.assertUniform(range(prime ** len(columns)), codes.tolist())

    def test_a_product(self):
        for inputs in (0, 0), (1, -1):
            self.check(lambda x, y: x * y, inputs, 3, 2)
            self.check(lambda x, y: x * y + 2 * x + 1, inputs, 2, 3)

    def test_two_products(self):
        for inputs in (0, 1), (1, 1):
            self.check(lambda x, y: x * y * x, inputs, 2, 2)

    def test_a_leaky_dealer_is_caught(self):
        leak = matchers.MismatchError
        for kind in SharedSeeds, Unmasked:
            self.assertRaises(
                leak, self.check, lambda x, y: x * y, (1, 0), 3, 2, kind
            )
        self.patch(field, 'Stream', Repeating)
        self.assertRaises(
            leak, self.check, lambda x, y: x * y * x, (1, 0), 2, 2
        )
