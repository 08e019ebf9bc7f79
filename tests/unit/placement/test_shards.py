"""The sharded draw: first launches, later hosts, and the shard."""

import hashlib
import hmac
import itertools
import random

import numpy as np
from scipy import stats

from clr_scheduler import placement
from clr_scheduler.placement import shards
from tests import base
from tests.unit import nova_objects as nova

NODES = np.array([f'node{n:03}' for n in range(200)], dtype='S')
DEMAND = placement.vector({'VCPU': 1})


def hosts_with(used, own=()):
    """Hosts of 64 vCPUs, in the order of their numbers."""
    used = np.outer(used, DEMAND)
    rows = np.arange(len(used))
    return placement.Hosts(
        node=NODES[rows],
        vectors=lambda some: (np.outer([64] * len(some), DEMAND), used[some]),
        running=used[:, 0] > 0,
        own=np.isin(rows, own),
    )


def choose(hosts, project='p', follows=False, has_instances=bool, **settings):
    request = placement.Request(
        project=project,
        demand=DEMAND,
        follows=follows,
        has_instances=has_instances,
    )
    return placement.rank(hosts, request, placement.Settings(**settings)).rows[
        0
    ]


class LotTest(base.TestCase):
    def test_hash_is_the_documented_one(self):
        # A change would give every project new hosts at an upgrade.
        key = hmac.new(b'key', b'p', hashlib.sha256).digest()
        self.assertEqual(
            [
                int(hmac.new(key, node, hashlib.sha256).hexdigest()[:12], 16)
                / 2**48
                for node in NODES.tolist()
            ],
            shards.lots(NODES, 'p', b'key').tolist(),
        )

    def test_roomy_hosts_are_taken_in_the_order_of_their_lots(self):
        used = np.random.default_rng(1).integers(1, 17, 32)
        expected = np.argsort(shards.lots(NODES[:32], 'p', b''))
        self.assertUniform(
            expected[:2], [choose(hosts_with(used)) for _ in range(200)]
        )


class FirstLaunchTest(base.TestCase):
    def counts(self, used, projects=6000, **settings):
        hosts = hosts_with(used)
        return np.bincount(
            [choose(hosts, str(n), **settings) for n in range(projects)],
            minlength=len(used),
        )

    def test_no_host_gets_more_than_its_share_however_full_the_others(self):
        rng = random.Random(3)
        clouds = [[1] + [62] * 11, [1, 1, 1] + [60] * 2, [63, 1, 30, 0, 0, 0]]
        clouds += [[rng.randrange(64) for _ in range(12)] for _ in range(2)]
        for used, k in zip(clouds, itertools.cycle([2, 1, 3])):
            counts = self.counts(used, 3000, open_hosts=4, hosts_per_project=k)
            most = stats.binom(3000, 1 / 4).isf(base.FALSE_ALARM / len(used))
            self.assertLessEqual(counts.max(), most, (used, k))

    def test_below_that_share_a_host_counts_by_its_room_cubed(self):
        counts = self.counts(
            [32] * 6 + [48] * 6, open_hosts=4, hosts_per_project=1
        )
        test = stats.binomtest(counts[:6].sum(), 6000, 8 / 9)
        self.assertGreater(test.pvalue, base.FALSE_ALARM)

    def test_it_never_leaves_the_open_set(self):
        counts = self.counts([40] * 32 + [0] * 8, 2000)
        self.assertEqual(0, counts[32:].sum())

    def test_the_slow_question_is_not_asked_among_roomy_hosts(self):
        for project in map(str, range(200)):
            choose(hosts_with([16] * 32), project, has_instances=self.fail)

    def test_draws_are_the_same_on_k_hosts(self):
        for draw in placement.Draw:
            self.assertUniform(
                range(2),
                [choose(hosts_with([1, 60]), draw=draw) for _ in range(400)],
            )


class LaterLaunchTest(base.TestCase):
    def test_own_hosts_are_drawn_by_their_room(self):
        hosts = hosts_with([1] * 30 + [32, 48], own=[30, 31])
        chosen = [choose(hosts) for _ in range(1500)]
        self.assertEqual({30, 31}, set(chosen))
        test = stats.binomtest(chosen.count(30), 1500, 8 / 9)
        self.assertGreater(test.pvalue, base.FALSE_ALARM)

    def test_a_project_on_fewer_than_k_hosts_takes_another(self):
        rng = np.random.default_rng(2)
        for case in range(300):
            k = int(rng.integers(2, 5))
            own = rng.permutation(40)[: rng.integers(1, k)]
            hosts = hosts_with(rng.integers(1, 64, 40), own)
            self.assertNotIn(
                choose(hosts, str(case), hosts_per_project=k), own
            )

    def test_own_hosts_behind_the_open_set_are_left_to_drain(self):
        hosts = hosts_with([5] * 20, own=[15, 16])
        self.assertLess(choose(hosts, open_hosts=2), 6)

    def test_filling_hosts_reaches_no_crowded_host_outside_the_shard(self):
        for project, knows in itertools.product(
            'abc', [{'follows': True}, {'has_instances': lambda: True}]
        ):
            used = np.array([40] * 90 + [0] * 60)
            for _ in range(20):
                used[choose(hosts_with(used), project, **knows)] = 64
            shard = shards.lots(NODES[:90], project, b'') < 3 / 32
            self.assertEqual(shard.tolist(), (used[:90] == 64).tolist())
            self.assertEqual(20 - shard.sum(), np.count_nonzero(used[90:]))

    def test_past_its_shard_a_project_goes_behind_a_full_open_set(self):
        outside = np.flatnonzero(shards.lots(NODES, 'p', b'') > 3 / 32)
        used = np.full(len(NODES), 64)
        used[outside] = 40
        self.assertEqual(outside[96], choose(hosts_with(used), follows=True))

    def test_a_roomy_open_host_comes_before_an_empty_one(self):
        outside = np.flatnonzero(shards.lots(NODES, 'p', b'') > 0.5)[:34]
        used = np.full(len(NODES), 64)
        used[outside] = [40] * 32 + [16, 0]
        self.assertEqual(outside[32], choose(hosts_with(used), follows=True))
        used[outside[32]] = 17
        self.assertEqual(outside[33], choose(hosts_with(used), follows=True))


class NovaTest(nova.TestCase):
    def test_hosts_that_report_the_project_are_its_own(self):
        hosts = [
            nova.running(n, stats={'num_proj_project': count, 'num_proj_x': 1})
            for n, count in enumerate([0, 3, 0, 0, 1, 0])
        ]
        scheduler = self.scheduler()
        self.assertUniform(
            {1, 4}, [scheduler.choose(hosts, nova.spec()) for _ in range(200)]
        )

    def test_a_batch_takes_k_hosts_at_once_and_keeps_to_them(self):
        for k in 1, 2, 5:
            hosts = [nova.host(n, used=(n, 1, 1)) for n in range(1, 41)]
            placed = self.scheduler(hosts_per_project=k).place(
                hosts, nova.spec(num_instances=20)
            )
            chosen = [each[0] for each in placed]
            self.assertEqual(k, len(set(chosen[:k])))
            self.assertEqual(set(chosen[:k]), set(chosen))

    def test_a_groups_later_member_keeps_to_the_shard(self):
        hosts = [nova.host(n, used=(40, 1, 1)) for n in range(40)]
        hosts.append(nova.host(40))
        nodes = np.array([host.uuid for host in hosts[:40]], dtype='S')
        group = nova.group('anti-affinity', hosts=['elsewhere'])
        scheduler, left = self.scheduler(), 0
        for project in map(str, range(400)):
            chosen = scheduler.choose(
                hosts, nova.spec(project=project, instance_group=group)
            )
            shard = np.flatnonzero(shards.lots(nodes, project, b'') < 3 / 32)
            self.assertIn(chosen, shard.tolist() or [40])
            left += chosen == 40
        self.assertGreater(left, 0)
