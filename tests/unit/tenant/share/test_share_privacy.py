"""What all workers but one see, taken together, is uniform for any input.

The real dealer and workers run modulo a tiny prime, so that whole views can
be counted. Each element of a long array is one sample.
"""

from concurrent import futures
import itertools
import math
import queue
import threading

import numpy as np
from scipy import fft
from testtools import matchers

from clr_scheduler.tenant.share import dealer
from clr_scheduler.tenant.share import field
from clr_scheduler.tenant.share import sharing
from clr_scheduler.tenant.share import tracing
from tests import base

SAMPLES = 100_000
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
    """Gives all that the worker was sent, with its seed spelt out.

    That is its shares of 1, which no input touches, and then the rest.
    """
    _seen.view = []
    sharing.compute(end.receive_parts(), end, None)
    return _seen.view[2:]


class SharedSeeds(dealer.Dealer):
    def __init__(self, workers, prime, mac_key):
        super().__init__(workers, prime, mac_key)
        self._seeds = self._seeds[:1] * len(workers)
        self._streams = [field.Stream(each, prime) for each in self._seeds]


class Unmasked(dealer.Dealer):
    """Sends the leader the whole MAC as well."""

    def _deal(self, value):
        mac = self._mac(value)
        shares = list(map(self._leaders_share, (value, mac)))
        self._workers[0].send(shares + [field.pack(mac)] * value.ndim)


class Repeating(TappedStream):
    """Gives the same masks every time."""

    def __init__(self, seed, prime):
        super().__init__(seed, prime)
        self._first = None

    def draw(self, shape):
        values = super().draw(shape)
        if shape and self._first is None:
            self._first = values
        elif shape:
            values[:] = self._first
        return values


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
            kind(ends, prime, 1).run(program.graph, lambda _: None)
            views = list(views)
        for first, *rest in itertools.combinations(views, count - 1):
            # Every worker is sent the same masked pair, last.
            columns = first + [c for view in rest for c in view[:-2]]
            for view in rest:
                np.testing.assert_array_equal(first[-2:], view[-2:])
            self.assertIndependent(columns, prime)

    def assertIndependent(self, columns, prime):
        """The columns are uniform, taken together.

        They are too many to count at once. Vectors are uniform exactly if no
        sum of multiples of their elements is biased, and a Fourier transform
        of the counts gives the biases of all those sums.
        """
        codes = sum(c * prime**n for n, c in enumerate(columns))
        counts = np.bincount(codes.astype(int), None, prime ** len(columns))
        if prime == 2:
            # The same transform, several times as fast.
            biases = counts.astype(np.int32)
            for _ in columns:
                even, odd = biases[::2], biases[1::2]
                biases = np.concatenate([even + odd, even - odd])
        else:
            biases = fft.fftn(counts.reshape([prime] * len(columns)))
        # Hoeffding's bound, on the real and the imaginary part of each.
        most = 2 * math.sqrt(
            SAMPLES * math.log(4 * counts.size / base.FALSE_ALARM)
        )
        self.assertThat(
            np.abs(biases.ravel()[1:]).max(), matchers.LessThan(most)
        )

    def test_a_product(self):
        for inputs in (0, 0), (1, -1):
            self.check(lambda x, y: x * y, inputs, 3, 2)
            self.check(lambda x, y: x * y + 2 * x + 1, inputs, 2, 3)

    def test_two_products(self):
        for inputs in (0, 1), (1, 1):
            self.check(lambda x, y: x * y * x, inputs, 2, 2)

    def test_a_leaky_dealer_is_caught(self):
        leak = matchers.MismatchError
        for kind, count in (SharedSeeds, 3), (Unmasked, 2):
            self.assertRaises(
                leak, self.check, lambda x, y: x * y, (1, 0), count, 2, kind
            )
        self.patch(field, 'Stream', Repeating)
        self.assertRaises(
            leak, self.check, lambda x, y: x * y * x, (1, 0), 2, 2
        )
