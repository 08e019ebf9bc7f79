"""The attackers keep to their limits, and do what they are there for."""

import itertools
import math
import random
from unittest import mock

from clr_scheduler import placement
from clr_scheduler.analysis import attackers
from clr_scheduler.analysis import campaign
from clr_scheduler.analysis import fleet
from clr_scheduler.analysis import policies
from clr_scheduler.analysis import simulation
from clr_scheduler.analysis import strategies
from clr_scheduler.analysis import workload
from clr_scheduler.placement import hoarding
from tests import base

HOST = fleet.Size(64, 262144)
VICTIM = fleet.LaunchRequest('v', fleet.Size(3, 3), 7)


def cloud(hosts=100, name='sharded', **settings):
    return policies.POLICIES[name](
        fleet.Fleet([HOST] * hosts, random.Random(0)),
        placement.Settings(**settings),
    )


def begin(policy, launches=50, **limits):
    return campaign.Campaign(
        'a',
        policy,
        VICTIM,
        launches,
        campaign.Limits(**limits),
        random.Random(0),
    )


class LimitsTest(base.TestCase):
    def test_a_script_spends_its_launches_while_the_victim_lives(self):
        for attacker, budget in itertools.product(
            attackers.ATTACKERS.values(), [1, 23, 50]
        ):
            steps = list(attacker.requests(begin(cloud(1), budget)))
            self.assertEqual(budget, sum(each.count for _, each in steps))
            self.assertLess(steps[-1][0], simulation.VICTIM_LIFE_S)
            self.assertEqual(
                len(steps) if attacker.many_accounts else 1,
                len({each.project for _, each in steps}),
            )

    def test_no_attacker_passes_his_share_or_leaves_anything(self):
        for name, attacker in attackers.ATTACKERS.items():
            policy = cloud(20)
            hosts, attack = policy.fleet, begin(policy, 30)
            add = hosts.add

            def add_and_check(host, request, add=add, hosts=hosts, name=name):
                add(host, request)
                held = 1 - hosts.free.sum(axis=1) / hosts.total
                self.assertLessEqual(held.max(), 0.1 + 1e-9, name)

            hosts.add = add_and_check
            attacker.prepare(attack)
            attack.see_victim([0])
            attacker.strike(attack)
            self.assertTrue(attack.landed and 0 <= attack.left < 30, name)
            attack.delete_all()
            self.assertEqual((0, {}), (hosts.running, hosts.held))

    def test_quotas_cut_a_request_and_he_deletes_to_go_on(self):
        quota = campaign.Quota(10, 20, 51200)
        attack = begin(cloud(), quota=quota, group_quota=4)
        group = placement.GroupPolicy.ANTI_AFFINITY
        for allowed, request in (
            (10, attack.request(strategies.SMALL, 50)),
            (2, attack.request(fleet.Size(8, 1), 50)),
            (3, attack.request(strategies.SMALL, 50, group, (0,))),
        ):
            self.assertEqual(allowed, attack.allowed(request))
        attackers.ATTACKERS['fill'].strike(attack)
        self.assertEqual((0, 2), (attack.left, len(attack.instances)))

    def test_an_unconfirmed_resize_holds_both_hosts_on_one_quota(self):
        policy = cloud()
        attack = begin(policy, quota=campaign.Quota(2, 8, 51200))
        request = attack.request(fleet.Size(7, 1024))
        attack.resize(*attack.launch(request), strategies.SMALL)
        self.assertEqual(2, policy.fleet.running)
        self.assertEqual(1, attack.allowed(request))


class StrategiesTest(base.TestCase):
    def test_only_the_limit_keeps_a_hoarder_from_every_host(self):
        policy = cloud()
        strategies.hoard(begin(policy, 1000, share=0.02))
        limit = hoarding.limit(0, policy.settings)
        # He gets further by filling some of his hosts to over half.
        self.assertTrue(limit < policy.fleet.running <= limit + 4)

        policy = cloud()
        with mock.patch.object(hoarding, 'limit', return_value=math.inf):
            strategies.hoard(begin(policy, 1000, share=0.02))
        self.assertEqual(100, policy.fleet.running)

    def test_a_flavor_forces_a_spill_unless_spills_are_refused(self):
        for spill in placement.Spill:
            policy = cloud(12, open_hosts=2000, spill=spill)
            hosts = policy.launch(VICTIM, random.Random(0))
            attack = begin(policy, share=1)
            attack.see_victim(hosts)
            strategies.force_spills(attack)
            allowed = spill is placement.Spill.ALLOW
            self.assertEqual(allowed, attack.spilled)
            self.assertEqual(allowed, attack.reached.issuperset(hosts))

    def test_a_failed_build_reaches_alternates_but_no_other_shard(self):
        for name, count in ('spread', 3), ('sharded', 2):
            policy = cloud(3, name, open_hosts=2000)
            policy.fleet.add(0, VICTIM)
            attack = begin(policy)
            attack.see_victim([0])
            attack.launch_to_fail(attack.request(strategies.SMALL))
            self.assertEqual(count, len(attack.reached))
        self.assertNotIn(0, attack.reached)

    def test_aborted_builds_lead_to_the_victim_only_under_stock_nova(self):
        for name, attacker in itertools.product(
            ['spread', 'sharded'], ['abort', 'sybil-abort']
        ):
            policy = cloud(30, name, open_hosts=2000)
            attack = begin(policy, 100)
            attackers.ATTACKERS[attacker].prepare(attack)
            # He has failed a build on every host.
            self.assertEqual(30, len(policy.fleet.builds.reported))
            hosts = policy.launch(VICTIM, random.Random(0))
            attack.see_victim(hosts)
            attackers.ATTACKERS[attacker].strike(attack)
            self.assertEqual(
                name == 'spread', not attack.reached.isdisjoint(hosts)
            )

    def test_probation_ends_on_time_and_the_host_follows(self):
        policy, rng = cloud(1, open_hosts=2), random.Random(0)
        new = fleet.LaunchRequest('new', strategies.SMALL, age_s=0)
        policy.launch(new, rng)
        for days, spills in (6.9, 1), (7, 0):
            policy.advance(days * workload.DAY_S)
            policy.spills = 0
            old = fleet.LaunchRequest('old', strategies.SMALL)
            policy.fleet.remove(*policy.launch(old, rng), old)
            self.assertEqual(spills, policy.spills)
