"""The placement core, against plain statements of its rules."""

import dataclasses
import uuid

import numpy as np

from clr_scheduler import placement
from tests import base

DEMAND = placement.vector({'VCPU': 2, 'MEMORY_MB': 4})


def nodes(rng, count):
    return np.array(
        [str(uuid.UUID(bytes=rng.bytes(16))) for _ in range(count)], dtype='S'
    )


def random_hosts(rng, count):
    capacity = rng.integers(2, 12, (count, 4)) * 4.0
    running = rng.random(count) < rng.random()
    used = np.floor(capacity * rng.random((count, 4))) * running[:, None]
    return placement.Hosts(
        node=nodes(rng, count),
        vectors=lambda rows: (capacity[rows], used[rows]),
        running=running,
        shard=np.where(running, rng.integers(0, 3, count), -1),
        own=running * rng.integers(0, 3, count),
        score=rng.integers(1, rng.integers(2, 5), count),
        failed_builds=rng.integers(0, 2, count),
        cell=rng.integers(0, 3, count),
    )


def random_settings(rng):
    return placement.Settings(
        open_hosts=int(rng.integers(2, 9)),
        draw=list(placement.Draw)[rng.integers(2)],
        hosts_per_project=int(rng.integers(1, 5)),
        largest_flavor=DEMAND * 4 if rng.random() < 0.5 else None,
    )


def plain_open_set(hosts, settings):
    rows = range(len(hosts))
    capacity, used = hosts.vectors(hosts.rows)
    fitting = [r for r in rows if all(used[r] + DEMAND <= capacity[r])]
    largest = settings.largest_flavor
    merit = [
        (
            largest is not None and any(used[r] + largest > capacity[r]),
            -hosts.score[r],
        )
        for r in rows
    ]
    order = sorted(
        fitting or rows,
        key=lambda r: (merit[r], not hosts.running[r], hosts.node[r]),
    )
    return order[: settings.open_hosts]


class RankTest(base.TestCase):
    def cases(self, count, most_hosts):
        rng = np.random.default_rng(2014)
        for _ in range(count):
            hosts = random_hosts(rng, int(rng.integers(1, most_hosts)))
            request = placement.Request(
                project=rng.bytes(16).hex(),
                demand=DEMAND,
                count=int(rng.integers(1, 40)),
                alternates=2,
            )
            yield rng, hosts, request, random_settings(rng)

    def test_the_uniform_open_set_follows_the_plain_rule(self):
        for _, hosts, request, settings in self.cases(2000, 50):
            settings = dataclasses.replace(
                settings, draw=placement.Draw.UNIFORM
            )
            ranking = placement.rank(hosts, request, settings)
            expected = plain_open_set(hosts, settings)
            self.assertEqual(expected, ranking.open_rows.tolist())
            self.assertIn(ranking.rows[0], expected)
            self.assertEqual(list(range(len(hosts))), sorted(ranking.rows))

    def test_order_of_the_input_does_not_matter(self):
        for rng, hosts, request, settings in self.cases(200, 50):
            mixed = rng.permutation(len(hosts))
            shuffled = placement.Hosts(
                **{
                    name: column[mixed]
                    for name, column in vars(hosts).items()
                    if isinstance(column, np.ndarray)
                },
                vectors=lambda rows, h=hosts, m=mixed: h.vectors(m[rows]),
            )
            first, second = (
                each.node[
                    placement.rank(
                        each, request, settings, np.random.default_rng(1).bytes
                    ).rows
                ].tolist()
                for each in (hosts, shuffled)
            )
            self.assertEqual(first, second)

    def test_dropped_hosts_never_enter_a_batchs_open_set(self):
        dropped = 0
        for _, hosts, request, settings in self.cases(60, 600):
            ranking = placement.rank(hosts, request, settings)
            kept = placement.needed(hosts, request, ranking)
            # A slice gives a view, through which the test adds load.
            _, used = hosts.vectors(slice(None))
            dropped += np.count_nonzero(~kept)
            for _ in range(request.count):
                ranking = placement.rank(hosts, request, settings)
                self.assertTrue(kept[ranking.open_rows].all())
                used[ranking.rows[0]] += DEMAND
                hosts.running[ranking.rows[0]] = True
                hosts.shard[ranking.rows[0]] = request.shard
        self.assertGreater(dropped, 1000)


class SettingsTest(base.TestCase):
    def test_the_secret_is_not_shown(self):
        self.assertNotIn(
            'hunter2', repr(placement.Settings(secret=b'hunter2'))
        )
