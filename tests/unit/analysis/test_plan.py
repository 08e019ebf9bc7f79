"""Exact odds, the paper's bounds, and the way back to settings."""

import fractions
import itertools
import math
import random

import numpy as np
from scipy import stats

from clr_scheduler import placement
from clr_scheduler.analysis import bounds
from clr_scheduler.analysis import fleet
from clr_scheduler.analysis import odds
from clr_scheduler.analysis import planner
from clr_scheduler.analysis import policies
from tests import base


def in_whole_numbers(hosts, attack):
    """Count the outcomes, with the recurrence for occupied hosts."""
    q, t = attack.attack_vms, attack.victim_vms
    ways = [1] + [0] * hosts
    for _ in range(q):
        ways = [0] + [
            ways[a] * a + ways[a - 1] * (hosts - a + 1)
            for a in range(1, hosts + 1)
        ]
    return {
        goal: float(
            fractions.Fraction(
                sum(
                    count * math.comb(t, n) * a**n * (hosts - a) ** (t - n)
                    for a, count in enumerate(ways)
                    for n in range(least, t + 1)
                ),
                hosts ** (q + t),
            )
        )
        for goal, least in odds.goals(t, attack.fraction).items()
    }


class TestCase(base.TestCase):
    def assertClose(self, expected, found, tolerance=1e-11):
        for goal, value in expected.items():
            self.assertTrue(
                math.isclose(value, found[goal], rel_tol=tolerance),
                (goal, value, found[goal]),
            )


class UniformTest(TestCase):
    def test_known_values(self):
        for hosts, q, t, complete in (
            (100, 100, 18, 3.904961510197867e-4),
            (1000, 1000, 100, 4.001731502198627e-20),
        ):
            found = odds.uniform(hosts, odds.Attack(q, t))
            self.assertClose({'complete': complete}, found)

    def test_against_whole_numbers(self):
        rng = random.Random(1)
        cases = list(itertools.product([2, 3, 40], [1, 2, 3, 400], [1, 2, 90]))
        cases += [
            [rng.randint(2, n) for n in (80, 300, 40)] for _ in range(60)
        ]
        for hosts, q, t in cases:
            attack = odds.Attack(q, t, rng.random())
            self.assertClose(
                in_whole_numbers(hosts, attack), odds.uniform(hosts, attack)
            )

    def test_huge_cases_against_closed_forms(self):
        for hosts, q in itertools.product(
            [2, 50_000, 10**6], [1, 7, 1000, 456_331, 10**7]
        ):
            # One VM is missed if every launch goes elsewhere.
            single = -math.expm1(q * math.log1p(-1 / hosts))
            self.assertClose(
                {'single': single},
                odds.uniform(hosts, odds.Attack(q, 1)),
                1e-8,
            )

    def test_a_fraction_is_not_rounded_up_by_mistake(self):
        self.assertEqual(7, odds.goals(100, 0.07)['fractional'])
        self.assertEqual(8, odds.goals(100, 0.0701)['fractional'])


class ShardedTest(TestCase):
    def test_one_account(self):
        found = odds.sharded(32, 2, odds.Attack(50, 10))
        self.assertClose(
            {
                'single': 1 - math.comb(30, 2) / math.comb(32, 2),
                'complete': 1 / math.comb(32, 2),
            },
            found,
        )

    def test_with_a_host_for_each_launch_it_is_the_uniform_draw(self):
        attack = odds.Attack(40, 1, accounts=40)
        self.assertClose(odds.uniform(50, attack), odds.sharded(50, 3, attack))


class AgainstTheSimulatorTest(TestCase):
    TRIALS = 500

    def check(self, exact, name, settings, attack, group=None):
        rng = random.Random(4)
        # So large that nothing fills.
        cloud = fleet.Fleet(
            [fleet.Size(10**6, 10**9)] * settings.open_hosts, rng
        )
        policy = policies.POLICIES[name](cloud, settings)
        size, reached = fleet.Size(1, 1), []
        shares = np.array_split(range(attack.attack_vms), attack.accounts)
        for trial in range(self.TRIALS):
            victim = fleet.LaunchRequest(f'v{trial}', size, attack.victim_vms)
            visited = {
                host
                for n, share in enumerate(shares)
                for host in policy.launch(
                    fleet.LaunchRequest(
                        f'a{trial} {n}', size, len(share), group
                    ),
                    rng,
                )
            }
            reached.append(
                sum(h in visited for h in policy.launch(victim, rng))
            )
        for goal, least in odds.goals(attack.victim_vms, 0.5).items():
            hits = sum(n >= least for n in reached)
            test = stats.binomtest(hits, self.TRIALS, exact[goal])
            self.assertGreater(test.pvalue, base.FALSE_ALARM, (goal, hits))

    def test_uniform(self):
        attack = odds.Attack(6, 3)
        settings = placement.Settings(open_hosts=8)
        self.check(odds.uniform(8, attack), 'uniform', settings, attack)

    def test_sharded(self):
        for k, accounts in (2, 1), (3, 3):
            attack = odds.Attack(7, 5, accounts=accounts)
            settings = placement.Settings(open_hosts=10, hosts_per_project=k)
            self.check(
                odds.sharded(10, k, attack), 'sharded', settings, attack
            )

    def test_repeated_groups_reach_no_further_than_the_plan_says(self):
        rng, group = random.Random(0), placement.GroupPolicy.ANTI_AFFINITY
        for k in 1, 2, 5:
            cloud = fleet.Fleet([fleet.Size(10**6, 10**9)] * 30, rng)
            settings = placement.Settings(open_hosts=30, hosts_per_project=k)
            policy = policies.POLICIES['sharded'](cloud, settings)
            request = fleet.LaunchRequest('a', fleet.Size(1, 1), 10, group)
            reach = {h for _ in range(6) for h in policy.launch(request, rng)}
            self.assertClose(
                {'single': len(reach) / 30},
                odds.sharded(30, k, odds.Attack(60, 1), group=10),
            )

    def test_sharded_with_groups(self):
        attack = odds.Attack(5, 4)
        self.check(
            odds.sharded(12, 2, attack, group=5),
            'sharded',
            placement.Settings(open_hosts=12),
            attack,
            placement.GroupPolicy.ANTI_AFFINITY,
        )


class BoundsTest(TestCase):
    def bounds(self, hosts, attack):
        return {b.of: b.value for b in bounds.all_bounds(hosts, attack, 3)}

    def test_each_lies_above_the_exact_odds(self):
        rng = random.Random(2)
        telling = dict.fromkeys(odds.goals(1, 1), 0)
        for _ in range(1000):
            hosts, q, t = (int(n ** rng.random()) for n in (5000, 5000, 500))
            attack = odds.Attack(q, t, rng.random())
            found = self.bounds(hosts + 1, attack)
            for goal, exact in odds.uniform(hosts + 1, attack).items():
                if found[goal] is not None:
                    self.assertGreaterEqual(
                        found[goal], exact, (hosts, attack)
                    )
                    telling[goal] += found[goal] < 1
        self.assertGreater(min(telling.values()), 30)

    def test_the_papers_example(self):
        found = self.bounds(1000, odds.Attack(1000, 100))
        self.assertEqual(1006, found['cost'])
        self.assertClose({'complete': 0.2756}, found, 1e-3)

    def test_conditions(self):
        for hosts, q, t, goal, applies in (
            (1000, 10, 367, 'complete', True),
            (1000, 10, 368, 'complete', False),
            (100, 10, 36, 'complete', True),
            (100, 10, 37, 'complete', False),
            (1000, 3912, 100, 'complete', True),
            (1000, 3913, 100, 'complete', False),
            (1000, 1, 2, 'complete', False),
            (100, 49, 10, 'fractional', True),
            (100, 50, 10, 'fractional', False),
            (100, 9, 10, 'single', True),
            (100, 10, 10, 'single', False),
        ):
            found = self.bounds(hosts, odds.Attack(q, t))
            self.assertEqual(applies, found[goal] is not None, (hosts, q, t))


class PlannerTest(TestCase):
    def test_it_finds_what_a_full_search_finds(self):
        rng = random.Random(6)
        draws = set()
        for _ in range(25):
            attack = odds.Attack(
                *(rng.randint(1, 30) for _ in 'qt'),
                accounts=rng.choice([1, 30]),
            )
            draw = rng.choice([None, placement.Draw.UNIFORM])
            goal = rng.choice(list(odds.goals(1, 1)))
            risk = 10 ** -rng.uniform(0, 3)
            expected = next(
                (
                    plan
                    for hosts in range(2, 41)
                    for plan in planner.candidates(hosts, draw, None)
                    if plan.odds(attack, 3)[goal] <= risk
                ),
                None,
            )
            plans = planner.candidates(40, draw, None)
            self.assertEqual(
                expected, planner.cheapest(plans, attack, 3, goal, risk)
            )
            draws.add(expected and expected.draw)
        self.assertEqual({None, 'sharded', 'uniform'}, draws)
