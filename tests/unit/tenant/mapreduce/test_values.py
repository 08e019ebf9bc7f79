"""Values reach ``reduce`` as ``map`` gave them, or are refused."""

import collections
import datetime
import enum
import random

import numpy as np

from clr_scheduler.tenant.mapreduce import messages
from clr_scheduler.tenant.mapreduce import results
from clr_scheduler.tenant.mapreduce import values
from clr_scheduler.tenant.mapreduce import work
from tests import base

KEYS = [0, 1, '1', '', 'tuple', -0.0, 2**70, None, b'\xff', (1, 'a')]
LEAVES = [
    *KEYS,
    True,
    {3},
    frozenset(['a']),
    np.float32(0.1),
    np.str_('a'),
    np.arange(6, dtype='int8').reshape(2, 3),
    np.zeros((0, 2)),
    collections.Counter('abb'),
    collections.defaultdict(list, {1: [2]}),
]


def random_value(rng, depth):
    if not depth:
        return rng.choice(LEAVES)
    items = [random_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    kind = rng.choice([list, tuple, dict, collections.OrderedDict])
    if issubclass(kind, dict):
        return kind(zip(rng.sample(KEYS, len(items)), items, strict=True))
    return kind(items)


class ValuesTest(base.TestCase):
    def test_types_and_order_survive(self):
        rng = random.Random(0)
        for _ in range(500):
            value = random_value(rng, rng.randrange(4))
            back = values.loads(values.dumps(values.pack(value)))
            self.assertEqual(repr(value), repr(back))

    def test_what_would_change_is_refused(self):
        for value in (
            collections.namedtuple('Pair', 'a b')(1, 2),
            collections.defaultdict(lambda: 7),
            [datetime.date.min],
            np.array([None]),
            range(3),
        ):
            self.assertRaises(messages.JobError, values.pack, value)

    def test_an_array_keeps_its_exact_type(self):
        for sent in np.array(['a'], 'U9'), np.array([1], '>i4'):
            found = values.loads(values.dumps(values.pack(sent)))
            self.assertEqual(sent.dtype, found.dtype)

    def test_what_pack_cannot_give_is_not_decoded(self):
        for content in (
            '{"numpy":["(9999,9999)f8",null,[0]]}',
            '{"numpy":["<U99999999",[3],["","",""]]}',
            '{"numpy":["O",[1],[0]]}',
            '[NaN]',
        ):
            self.assertRaises(ValueError, values.loads, content)

    def test_a_key_of_an_enum_meets_the_same_text(self):
        colour = enum.Enum('Colour', {'RED': 'red'}, type=str)
        self.assertEqual('red', str(work._checked_key(colour.RED)))

    def test_a_result_loses_no_key(self):
        self.assertEqual(
            {1: [[2], [3]]}, results.collect(iter([(1, ({2}, np.r_[3]))]))
        )
        for result in {1: 1, '1': 2}, {(1, 2): 3}:
            self.assertRaises(messages.JobError, results.collect, result)
