import io
import math

from rich import console

from clr_scheduler.analysis import workload
from clr_scheduler.common import exception
from clr_scheduler.demo import __main__ as demo
from clr_scheduler.demo import scenario
from clr_scheduler.demo import worker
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
        outcomes, answers = demo.play(
            small, console.Console(file=io.StringIO())
        )
        for outcome in outcomes.values():
            self.assertEqual((6, 1), (sum(outcome.load), outcome.unplaced))
        self.assertEqual(6, max(outcomes['stock packing'].load))
        self.assertLessEqual(max(outcomes['stock spreading'].load), 2)
        self.assertEqual(
            ['general', 'vault', 'lab', 'premium', 'general', None, None],
            [answer.host and answer.host[:-1] for answer in answers],
        )
        self.assertIn('clearance', answers[-2].reason)
        self.assertIn('cap-untrusted', answers[-1].reason)

    def test_a_scene_that_crashes_shows_why(self):
        error = self.assertRaises(
            exception.ClrError, worker.run, 'no_such_scene', (), print
        )
        self.assertIn("No module named 'no_such_scene'", str(error))
