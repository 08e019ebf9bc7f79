"""The odds, the bounds, the rule on spills, and the way back to settings."""

import dataclasses
import fractions
import itertools
import math
import random

from scipy import stats

from clr_scheduler import placement
from clr_scheduler.analysis import bounds
from clr_scheduler.analysis import claim
from clr_scheduler.analysis import fleet
from clr_scheduler.analysis import odds
from clr_scheduler.analysis import planner
from clr_scheduler.analysis import policies
from clr_scheduler.analysis import spills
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


class AgainstTheSimulatorTest(TestCase):
    TRIALS = 500

    def test_uniform(self):
        attack, rng = odds.Attack(6, 3), random.Random(4)
        # So large that nothing fills.
        cloud = fleet.Fleet([fleet.Size(10**6, 10**9)] * 8, rng)
        policy = policies.POLICIES['uniform'](
            cloud, placement.Settings(open_hosts=8)
        )

        def launch(project, count):
            request = fleet.LaunchRequest(project, fleet.Size(1, 1), count)
            return policy.launch(request, rng)

        reached = []
        for trial in range(self.TRIALS):
            visited = launch(f'a{trial}', attack.attack_vms)
            victim = launch(f'v{trial}', attack.victim_vms)
            reached.append(sum(host in visited for host in victim))
        exact = odds.uniform(8, attack)
        for goal, least in odds.goals(attack.victim_vms, 0.5).items():
            hits = sum(n >= least for n in reached)
            test = stats.binomtest(hits, self.TRIALS, exact[goal])
            self.assertGreater(test.pvalue, base.FALSE_ALARM, (goal, hits))


class ClaimTest(TestCase):
    def test_the_bound_counts_the_ways_into_the_victims_shard(self):
        for shards, accounts in itertools.product([1, 2, 5], [1, 2, 4]):
            ways = list(itertools.product(range(shards), repeat=accounts))
            self.assertAlmostEqual(
                sum(0 in each for each in ways) / len(ways),
                claim.bound(shards, accounts),
            )

    def test_the_fewest_shards_for_a_risk(self):
        for shards, accounts in itertools.product(range(3, 200), [1, 7]):
            risk = claim.bound(shards, accounts)
            self.assertEqual(shards, claim.shards_for(risk, accounts, 200))
            self.assertEqual(
                shards + 1, claim.shards_for(risk * 0.9999, accounts, 200)
            )
        self.assertEqual(2, claim.shards_for(1, 1, 200))
        self.assertIsNone(claim.shards_for(1e-320, 10**7, 200))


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


def forecast(hosts, load=0.3, running=0, quota=10, **settings):
    return spills.Forecast(
        pool=spills.Pool(hosts=hosts, load=load, running=running),
        settings=placement.Settings(**settings),
        group_quota=quota,
    )


class SpillsTest(TestCase):
    def test_the_manuals_example(self):
        self.assertEqual((138, 64, 62, 0, 40, 52), forecast(400).need)
        self.assertEqual(
            (138, 32, 22, 0, 40, 52), forecast(400, probation_days=0).need
        )

    def test_what_uses_up_the_empty_hosts(self):
        self.assertTrue(forecast(400).claim_holds)
        for each in (
            forecast(400, load=2 / 3),
            forecast(400, running=390),
            forecast(400, quota=20),
            forecast(400, quota=-1),
            forecast(400, open_hosts=64),
            dataclasses.replace(forecast(400), accounts=10),
        ):
            self.assertFalse(each.claim_holds, each)

    def test_refusing_keeps_the_claim(self):
        found = forecast(30, spill=placement.Spill.REFUSE)
        self.assertEqual((True, True), (found.runs_out, found.claim_holds))
        self.assertIn('refused', found.problem())
        self.assertNotIn('spill', found.remedy())

    def test_each_remedy_is_just_enough(self):
        rng, seen = random.Random(3), set()
        for _ in range(300):
            case = {
                'hosts': rng.randint(2, 500),
                'load': rng.random(),
                'quota': rng.choice([-1, 0, 3, 10, 50]),
                'open_hosts': rng.randint(4, 64),
            }
            if not (found := forecast(**case)).runs_out:
                continue
            for name, value, further in (
                ('open_hosts', found.safe_open_hosts(), 2),
                ('quota', found.safe_group_quota(), 1),
                ('hosts', found.safe_hosts(10**6), -1),
            ):
                if value:
                    seen.add(name)
                    self.assertFalse(forecast(**case | {name: value}).runs_out)
                    beyond = case | {name: value + further}
                    self.assertTrue(forecast(**beyond).runs_out)
        self.assertEqual(3, len(seen))

    def test_a_small_cloud_gets_fewer_shards_but_never_one(self):
        self.assertEqual(
            [4, 4, 8, 16, 26, 32, 32],
            [
                forecast(hosts).recommended_open_hosts()
                for hosts in (2, 12, 30, 60, 100, 400, 2000)
            ],
        )
        self.assertEqual(
            40, forecast(2000, hosts_per_project=20).recommended_open_hosts()
        )


class PlannerTest(TestCase):
    def test_it_finds_what_a_full_search_finds(self):
        rng, seen = random.Random(6), set()
        for _ in range(60):
            draw = rng.choice(list(placement.Draw))
            hosts = 300 if draw is placement.Draw.SHARDED else 40
            plan = planner.Plan(
                settings=placement.Settings(draw=draw),
                attack=odds.Attack(
                    *(rng.randint(1, 30) for _ in 'qt'),
                    accounts=rng.choice([1, 2]),
                ),
                pools=[spills.Pool(hosts=hosts)],
            )
            goal = rng.choice(list(odds.goals(1, 1)))
            risk = 10 ** -rng.uniform(0, 2)
            expected = next(
                (
                    each
                    for each in map(plan.with_open_hosts, range(2, hosts + 1))
                    if each.odds()[goal] <= risk
                    and not (each.sharded and each.forecasts()[0].runs_out)
                ),
                None,
            )
            found = planner.search(plan, goal, risk)
            self.assertEqual(
                expected, found.plan if found.meets_risk else None
            )
            seen.add((draw, found.meets_risk))
        self.assertEqual(4, len(seen))
