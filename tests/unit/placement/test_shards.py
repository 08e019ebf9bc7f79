"""The sharded draw, against a plain statement of its steps."""

import collections
import dataclasses
import uuid

import numpy as np

from clr_scheduler import placement
from clr_scheduler.placement import Step
from clr_scheduler.placement import model
from clr_scheduler.placement import tenants
from tests import base

SETTINGS = placement.Settings(secret=b'key')


def shard(name, settings=SETTINGS, **fields):
    return placement.shard_of(placement.Tenant(name, **fields), settings)


class TenantTest(base.TestCase):
    def test_tenants_fall_evenly_into_the_shards(self):
        names = list(map(str, range(3000)))
        self.assertUniform(range(16), map(shard, names))
        self.assertUniform(
            range(16, 32), [shard(each, on_probation=True) for each in names]
        )

    def test_one_key_tells_nothing_of_another(self):
        other = dataclasses.replace(SETTINGS, secret=b'other', open_hosts=4)
        self.assertUniform(
            range(32),
            [2 * shard(str(n)) + shard(str(n), other) for n in range(5000)],
        )

    def test_whose_a_host_is(self):
        alone = shard('a', dedicated=True)
        for held, expected in (
            ([], tenants.EMPTY),
            ([3, 3], 3),
            ([3, 4], tenants.MIXED),
            # One of the two has ended its probation.
            ([3, 19], 19),
            ([4, 19], tenants.MIXED_PROBATION),
            ([3, 19, 20], tenants.MIXED_PROBATION),
            ([tenants.MIXED, 14], tenants.MIXED),
            ([tenants.MIXED_PROBATION, 13], tenants.MIXED_PROBATION),
            ([alone], alone),
            ([alone, 3], tenants.MIXED_DEDICATED),
            ([tenants.MIXED_DEDICATED, 3], tenants.MIXED_DEDICATED),
        ):
            self.assertEqual(
                expected, placement.shard_of_host(held, SETTINGS), held
            )


class Cloud:
    """Hosts of 16 slots, with random tenants on some."""

    def __init__(self, rng):
        count = int(rng.integers(1, 60))
        self.settings = placement.Settings(
            open_hosts=int(rng.integers(2, 12)),
            hosts_per_project=int(rng.integers(1, 4)),
            secret=rng.bytes(8),
            spill=placement.Spill(rng.choice(['allow', 'allow', 'refuse'])),
            probation_days=int(rng.integers(2)),
        )
        self.shards = [
            shard(
                str(n),
                self.settings,
                on_probation=n % 3 == 0,
                dedicated=n == 1,
            )
            for n in range(8)
        ]
        busy = rng.random()
        self.held = [
            set(rng.choice(self.shards, rng.integers(1, 3)).tolist())
            if rng.random() < busy
            else set()
            for _ in range(count)
        ]
        self.used = np.array(
            [rng.integers(1, 17) * bool(h) for h in self.held]
        )
        capacity = np.tile(placement.vector({'VCPU': 16}), (count, 1))
        self.hosts = placement.Hosts(
            node=np.array(
                [str(uuid.UUID(bytes=rng.bytes(16))) for _ in range(count)],
                'S',
            ),
            vectors=lambda rows: (
                capacity[rows],
                capacity[rows] * self.used[rows, None] / 16,
            ),
            shard=np.array(
                [placement.shard_of_host(h, self.settings) for h in self.held]
            ),
            running=self.used > 0,
            members=rng.integers(0, 2, count) * (self.used > 0),
            remote=rng.random(count) < rng.random(),
            score=rng.integers(1, rng.integers(2, 4), count),
            failed_builds=rng.integers(0, 2, count),
        )
        self.request = placement.Request(
            project='project',
            shard=self.shards[rng.integers(8)],
            demand=placement.vector({'VCPU': rng.choice([1, 2, 9])}),
            group=[None, *placement.GroupPolicy][rng.integers(5)],
            group_id='group',
        )
        self.fits = self.used + self.request.demand[0] <= 16
        self.unmixed = self.fits & np.isin(
            self.hosts.shard, [tenants.EMPTY, self.request.shard]
        )
        self.allowed = self.unmixed & (
            (self.request.group != 'anti-affinity') | (self.hosts.members == 0)
        )

    def rank(self, **changes):
        request = dataclasses.replace(self.request, **changes)
        return placement.rank(self.hosts, request, self.settings)


class PropertyTest(base.TestCase):
    def clouds(self, count=1500):
        rng = np.random.default_rng(2027)
        return (Cloud(rng) for _ in range(count))

    def test_nothing_spills_while_the_shard_has_room_or_a_host_is_empty(self):
        tried = 0
        for cloud in self.clouds():
            if cloud.allowed.any():
                tried += 1
                self.assertTrue(cloud.unmixed[cloud.rank().open_rows].all())
        self.assertGreater(tried, 1000)

    def test_no_soft_rule_spills_or_drops_a_host(self):
        rng, tried = np.random.default_rng(17), 0
        for cloud in self.clouds(600):
            count, before = len(cloud.hosts), cloud.rank().rows
            weights = rng.random(count)
            cloud.hosts = dataclasses.replace(
                cloud.hosts,
                weigh=weights.take,
                health=rng.integers(0, model.Health.BROKEN, count),
                builds=rng.integers(0, 20, count),
                cores=rng.integers(1, 17, count),
                devices=rng.integers(0, 3, count),
                growth=rng.integers(0, 9, (count, 4)).astype(float),
            )
            ranking = cloud.rank(ahead=int(rng.integers(9)))
            self.assertCountEqual(before, ranking.rows)
            if cloud.allowed.any():
                tried += 1
                self.assertTrue(cloud.unmixed[ranking.open_rows].all())
        self.assertGreater(tried, 400)

    def test_no_tenant_steers_a_spill_past_probation(self):
        rng, tried = np.random.default_rng(10), 0
        for cloud in self.clouds(400):
            if not cloud.settings.probation_days:
                continue
            # Only spills have room.
            cloud.used[:] = np.where(
                np.isin(
                    cloud.hosts.shard, [tenants.EMPTY, cloud.request.shard]
                ),
                16,
                1,
            )
            plain = cloud.rank(group=None)
            cloud.hosts = dataclasses.replace(
                cloud.hosts,
                health=rng.integers(0, model.Health.BROKEN, len(cloud.hosts)),
            )
            steered = cloud.rank(group=None, ahead=int(rng.integers(9)))
            if len(plain.rows) and plain.step(plain.rows[0]) >= Step.MIXED:
                tried += 1
                new = tenants.on_probation(cloud.hosts.shard, cloud.settings)
                self.assertEqual(new[plain.rows[0]], new[steered.rows[0]])
        self.assertGreater(tried, 100)

    def test_only_the_three_rules_refuse_a_host(self):
        seen = collections.Counter()
        for cloud in self.clouds():
            own, shard = cloud.request.shard, cloud.hosts.shard
            strict = (
                cloud.settings.spill == 'refuse'
                or own >= tenants.FIRST_DEDICATED
            )
            allowed = np.isin(shard, [tenants.EMPTY, own])
            if not strict:
                allowed |= [cloud.shards[1] not in each for each in cloud.held]
            seen[strict] += not allowed.all()
            self.assertCountEqual(np.flatnonzero(allowed), cloud.rank().rows)
            self.assertEqual(len(shard), len(cloud.rank(directed=True).rows))
        self.assertGreater(min(seen[True], seen[False]), 200)

    def test_a_hoarder_gets_only_its_shards_hosts(self):
        for cloud in self.clouds(500):
            ranking = cloud.rank(is_hoarding=lambda: True)
            opened = cloud.hosts.shard[ranking.open_rows]
            self.assertTrue((opened == cloud.request.shard).all())

    def test_a_plain_launch_takes_the_first_step_that_has_room(self):
        seen = set()
        for cloud in self.clouds():
            # With half of each host free, none is crowded.
            cloud.used[:] = np.minimum(cloud.used, 8)
            cloud.hosts = dataclasses.replace(
                cloud.hosts, remote=None, score=None
            )
            ranking = cloud.rank(
                group=None, demand=placement.vector({'VCPU': 1})
            )
            steps = [ranking.step(row) for row in ranking.order.rows]
            self.assertEqual(sorted(steps), steps)
            seen.update(steps[:1])
            for row, step in zip(ranking.order.rows, steps, strict=True):
                held = cloud.hosts.shard[row]
                self.assertEqual(
                    step in (Step.HOME, Step.BORROWED),
                    held == cloud.request.shard,
                )
                self.assertEqual(
                    step in (Step.EMPTY_HOME, Step.EMPTY), not cloud.held[row]
                )
        self.assertEqual(set(Step), seen)

    def test_a_promised_host_is_open_only_as_the_last_without_a_spill(self):
        rng, tried = np.random.default_rng(5), 0
        for cloud in self.clouds(500):
            empty = cloud.hosts.shard == tenants.EMPTY
            promised = empty & (rng.random(len(empty)) < 0.9)
            cloud.hosts = dataclasses.replace(
                cloud.hosts,
                promised=promised,
                health=rng.integers(0, model.Health.BROKEN, len(empty)),
                devices=rng.integers(0, 2, len(empty)),
            )
            if (free := cloud.unmixed & ~promised).any() and promised.any():
                tried += 1
                rows = cloud.rank(group=None).rows
                self.assertTrue(free[rows[: free.sum()]].all())
                self.assertTrue(free[cloud.rank(group=None).open_rows].all())
        self.assertGreater(tried, 100)
