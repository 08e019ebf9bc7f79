"""Description vectors."""

import json
import random

import msgspec
import numpy as np

from clr_scheduler.federation import vectors
from tests import base


def some_hosts(rng, count):
    rows = []
    for _ in range(count):
        vcpus = int(2 ** rng.uniform(0, 11.5))
        sizes = [vcpus, vcpus * rng.randint(1024, 8192), rng.randint(0, 30000)]
        rows.append(sizes + [rng.randint(0, each) for each in sizes])
    return rows


class VectorTest(base.TestCase):
    def test_statistics_are_numpys(self):
        rows = np.array(some_hosts(random.Random(1), 2000))
        orders = np.log2(rows[:, 0]).astype(int).clip(2, 10)
        shown = vectors.condense(rows.tolist()).readable()
        self.assertEqual(
            list(range(2, 11)), [each['class'] for each in shown['classes']]
        )
        for each in shown['classes']:
            members = rows[orders == each['class']]
            self.assertEqual(len(members), each['count'])
            for field, x in zip(vectors.FIELDS, members.T, strict=True):
                np.testing.assert_allclose(
                    list(each[field].values()),
                    [x.min(), x.max(), x.mean(), x.std(), x.sum()],
                    atol=0.0051,
                    rtol=0,
                )

    def test_merging_in_any_order_equals_condensing(self):
        for seed in range(200):
            rng = random.Random(seed)
            groups = [some_hosts(rng, rng.randrange(9)) for _ in range(6)]
            parts = list(map(vectors.condense, groups))
            while len(parts) > 1:
                rng.shuffle(parts)
                merged = vectors.merge([parts.pop(), parts.pop()])
                sent = msgspec.json.encode(merged)
                parts.append(msgspec.json.decode(sent, type=vectors.Vector))
            everyone = [row for group in groups for row in group]
            self.assertEqual([vectors.condense(everyone)], parts, seed)

    def test_ten_thousand_hosts_of_every_size_take_about_2_kb(self):
        whole = vectors.condense(some_hosts(random.Random(2), 10_000))
        self.assertEqual(9, len(whole.classes))
        self.assertLess(len(msgspec.json.encode(whole)), 2100)

    def test_no_class_is_too_small_and_no_host_is_lost(self):
        for seed in range(300):
            rng = random.Random(seed)
            whole = vectors.condense(some_hosts(rng, rng.randrange(40)))
            hidden = whole.hiding(5)
            self.assertTrue(all(each.count >= 5 for each in hidden.classes))
            for field in vectors.FIELDS:
                self.assertEqual(
                    whole.overall(field) if whole.count >= 5 else None,
                    hidden.overall(field),
                )
            self.assertEqual(hidden, hidden.hiding(5))

    def test_classes_do_not_give_away_hidden_vcpus(self):
        whole = vectors.condense(some_hosts(random.Random(3), 100))
        (only,) = whole.showing(['memory_mb']).classes
        self.assertEqual(
            vectors.SizeClass(2, 100, [whole.overall('memory_mb')]), only
        )

    def test_a_field_that_one_part_hides_is_not_summed(self):
        a = vectors.condense(some_hosts(random.Random(4), 10))
        merged = vectors.merge([a, a.showing(['vcpus']), vectors.Vector(())])
        self.assertEqual((('vcpus',), 20), (merged.fields, merged.count))

    def test_an_impossible_vector_is_not_read(self):
        def read(fields, *classes):
            text = json.dumps({'fields': fields, 'classes': classes})
            return msgspec.json.decode(text, type=vectors.Vector)

        good = [3, 2, [[8, 10, 18, 164]]]
        self.assertEqual(2, read(['vcpus'], good).count)
        for bad in (
            (['host'], good),
            (['vcpus', 'disk_gb'], good),
            (['vcpus'], good, good),
            (['vcpus'], [3, 0, [[8, 10, 18, 164]]]),
            (['vcpus'], [3, 2, [[8, 10, 21, 164]]]),
            (['vcpus'], [3, 2, [[8, 10, 18, 161]]]),
            (['vcpus'], [3, 2, [[8, 10, 18, 10**400]]]),
            (['vcpus'], [3, 2, [[-8, 10, 2, 164]]]),
        ):
            self.assertRaises(msgspec.ValidationError, read, *bad)
