"""Under faults and changes, tenants fare about as well as under stock Nova."""

import itertools
import json
import math
import random

from clr_scheduler import placement
from clr_scheduler.analysis import builds
from clr_scheduler.analysis import events
from clr_scheduler.analysis import fleet
from clr_scheduler.analysis import lifecycle
from clr_scheduler.analysis import outcomes
from clr_scheduler.analysis import policies
from clr_scheduler.analysis import simulation
from clr_scheduler.analysis import workload
from tests import base

HOST = fleet.Size(32, 131072)
SMALL = fleet.Size(2, 2048)


def simulate(policy, launches, **fields):
    experiment = simulation.Experiment(
        hosts=[HOST] * 100,
        launches=launches,
        victim=fleet.LaunchRequest('victim', SMALL),
        **fields,
    )
    return simulation.Simulation(experiment, policy, [], 0).run()


def clr_simulate(options):
    status, out, err = base.clr(
        f'simulate --attacker none --jobs 1 --json {options}'
    )
    if status:
        raise AssertionError(err)
    return json.loads(out)['results']


class HarmTest(base.TestCase):
    def test_three_faulty_hosts_of_100_fail_under_2_percent(self):
        launches = [
            workload.Launch(20 * n, f't{n % 60}', *SMALL, math.inf)
            for n in range(600)
        ]
        for policy in 'spread', 'sharded':
            found = simulate(policy, launches, faulty_hosts=3)
            self.assertTrue(0 < found.failed_builds < 12, found)
        # This one ignores failed builds.
        found = simulate('random', launches, faulty_hosts=3)
        self.assertGreaterEqual(found.failed_builds, 12)

    def test_groups_can_add_a_member_at_42_percent_full(self):
        launches = [
            each._replace(lifetime_s=min(each.lifetime_s, 14400))
            for each in itertools.islice(workload.generate(0, 4100), 2850)
        ]
        shares = {}
        for policy in 'sharded', 'pack':
            found = simulate(
                policy,
                launches,
                group_share=0.5,
                changes=lifecycle.Changes(growth=1),
                warm_up_s=14400,
            )
            self.assertAlmostEqual(
                0.42, found.least_server_s / found.fleet_s, delta=0.03
            )
            self.assertGreater(found.new_members, 100)
            shares[policy] = found.members_refused / found.new_members
        self.assertLess(shares['sharded'], 0.05)
        self.assertGreater(shares['pack'], 0.2)

    def test_no_more_is_refused_than_under_stock_nova(self):
        stock, ours = clr_simulate(
            '--hosts 8x16:64 4x8:32 --cpu-ratio 2 --open-hosts 4 --load 1 '
            '--days 1 --victim-vms 1 --faulty-hosts 1 --groups 30% '
            '--growth 1 --moves 10% --resizes 10% --policy spread sharded'
        )
        self.assertLess(ours['refused'], stock['refused'])
        self.assertLessEqual(ours['moves_refused'], stock['moves_refused'])
        self.assertTrue(0 < ours['failed_builds'] < 2 * stock['failed_builds'])

    def test_vcpus_per_core_holds_while_hosts_are_empty(self):
        line = (
            '--hosts 40x8:256 --cpu-ratio 4 --open-hosts 4 --load 0.15 '
            '--days 0.5 --policy sharded'
        )
        (limited,), (packed,) = map(
            clr_simulate, [line, f'{line} --vcpus-per-core 0']
        )
        self.assertTrue(1.5 < limited['vcpus_per_core'] <= 2)
        self.assertGreater(packed['vcpus_per_core'], 3)

    def test_options_that_cannot_work_name_the_remedy(self):
        for options, remedy in (
            ('--hosts 9 --faulty-hosts 10', 'at most 9'),
            ('--growth 1', 'Add --groups'),
            ('--snapshot x --cpu-ratio 2', 'Drop --cpu-ratio'),
            ('--attacker none --plot x.png', 'Name one'),
        ):
            status, _, err = base.clr(f'simulate {options}')
            self.assertEqual(2, status)
            self.assertIn(remedy, err)


class BuildsTest(base.TestCase):
    def test_a_host_reports_a_minute_late_or_at_its_next_build(self):
        hosts = builds.Builds(faulty=[0])
        self.assertEqual([False, False, True], hosts.run([0, 0, 1]))
        hosts.advance(59)
        self.assertEqual({}, hosts.reported)
        hosts.run([0, 1], aborts=True)
        self.assertEqual({0: 2}, hosts.reported)
        hosts.advance(119)
        self.assertEqual({0: 3, 1: 1}, hosts.reported)
        hosts.run([1])
        hosts.report_all()
        self.assertEqual({0: 3, 1: 0}, hosts.reported)


class LifecycleTest(base.TestCase):
    def launch(self, hosts, group, **changes):
        """Launch two instances, and stop just before they are deleted."""
        rng = random.Random(0)
        self.fleet = fleet.Fleet([fleet.Size(4, 8192)] * hosts, rng)
        policy = policies.POLICIES['spread'](self.fleet, placement.Settings())
        self.clock = events.Events(0, math.inf, policy.advance)
        found = outcomes.Outcome()
        lifecycle.Lifecycle(
            policy,
            self.clock,
            found,
            lifecycle.Changes(**changes),
            10,
            rng,
            rng,
        ).launch(fleet.LaunchRequest('p', SMALL, 2, group), [9, 9], policy)
        self.clock.run_until(9, events.Phase.DELETE)
        return found

    def test_a_resize_needs_another_host_and_keeps_a_group_apart(self):
        apart = placement.GroupPolicy.ANTI_AFFINITY
        self.assertEqual(2, self.launch(2, apart, moves=1).moves_refused)
        self.assertEqual(0, self.launch(3, apart, resizes=1).moves_refused)
        self.assertEqual([0, 0, 4], sorted(self.fleet.free[0]))
        self.clock.run_until(9, events.Phase.END)
        self.assertEqual([4, 4, 4], sorted(self.fleet.free[0]))

    def test_a_group_on_a_full_host_is_refused_a_member(self):
        found = self.launch(3, placement.GroupPolicy.AFFINITY, growth=1)
        self.assertEqual((1, 1), (found.new_members, found.members_refused))
        self.assertEqual(list(SMALL), self.fleet.growth.sum(axis=1).tolist())
        self.clock.run_until(9, events.Phase.END)
        self.assertFalse(self.fleet.growth.any())
