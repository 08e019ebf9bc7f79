import io
import math

from rich import console

from clr_scheduler.analysis import workload
from clr_scheduler.common import exception
from clr_scheduler.demo import child_process
from clr_scheduler.demo import runs
from clr_scheduler.demo import scenario
from tests import base


class DemoTest(base.TestCase):
    def test_a_small_run_under_each_scheduler(self):
        small = scenario.Scenario(
            background=[
                workload.Launch(0, 'brief', 1, 512, 10),
                workload.Launch(0, 'huge', 999, 512, math.inf),
                workload.Launch(20, 'läter', 2, 512, math.inf),
            ],
            hosts=6,
            rounds=1,
            victim_vms=2,
            attack_vms=3,
        )
        outcomes, label_results = runs.run_all(
            small, console.Console(file=io.StringIO())
        )
        for outcome in outcomes.values():
            self.assertEqual((6, 1), (sum(outcome.load), outcome.unplaced))
        self.assertEqual(6, max(outcomes['stock packing'].load))
        self.assertLessEqual(max(outcomes['stock spreading'].load), 2)
        self.assertEqual(
            ['general', 'vault', 'lab', 'premium', 'general', None, None],
            [each.host and each.host[:-1] for each in label_results],
        )
        self.assertIn('clearance', label_results[-2].reason)
        self.assertIn('cap-untrusted', label_results[-1].reason)

    def test_a_scenario_that_crashes_shows_why(self):
        error = self.assertRaises(
            exception.ClrError, child_process.run, 'no_such_module', (), print
        )
        self.assertIn("No module named 'no_such_module'", str(error))
