"""One account meets a victim once in 16 times, whatever he launches."""

from scipy import stats

from clr_scheduler import placement
from clr_scheduler.analysis import fleet
from clr_scheduler.analysis import simulation
from clr_scheduler.analysis import workload
from tests import base

#: The chance that a sound draw fails this test, were the seed to change.
FALSE_ALARM = 1e-7
#: A victim in an anti-affinity group is the easiest to meet.
VICTIM = fleet.LaunchRequest(
    'victim', fleet.Size(2, 3584), 10, placement.GroupPolicy.ANTI_AFFINITY
)


def simulate(policy, attacker_names):
    """Run 97 victims on the reference fleet, beside a light workload."""
    experiment = simulation.Experiment(
        hosts=[fleet.Size(64, 262144)] * 400,
        launches=[
            workload.Launch(600 * n, f't{n}', 8, 14336, 36000)
            for n in range(289)
        ],
        victim=VICTIM,
        attack_vms=15,
        warm_up_s=0,
    )
    return simulation.Simulation(experiment, policy, attacker_names, 0).run()


def is_within_the_claim(reached):
    most = stats.binom.isf(FALSE_ALARM, len(reached), 1 / 16)
    return sum(map(bool, reached)) <= most


class HeadlineTest(base.TestCase):
    def test_no_account_does_better_than_its_shard(self):
        names = ['groups-ambush', 'adaptive', 'spill-flavor', 'fail-builds']
        outcome = simulate('sharded', names)
        self.assertEqual((0, 0), (outcome.spills, outcome.spilled.total()))
        for name in names:
            self.assertEqual(97, len(outcome.reached[name]))
            self.assertTrue(is_within_the_claim(outcome.reached[name]), name)

    def test_a_draw_without_shards_fails_that_test(self):
        outcome = simulate('uniform', ['groups'])
        self.assertFalse(is_within_the_claim(outcome.reached['groups']))
