import io

from rich import console

from clr_scheduler.demo import display
from clr_scheduler.demo import scenario
from clr_scheduler.demo import scores
from tests import base

OUTCOME = scenario.Outcome(
    load=[3, 2, 0, 1, 2],
    victims=[[0, 1], [0, 0]],
    attackers=[[3, 1], [4, 4]],
    unplaced=2,
)


class ReportTest(base.TestCase):
    def test_each_pair_is_a_trial(self):
        score = scores.score(OUTCOME)
        self.assertEqual((4, 4), (score.hosts_running, score.trials))
        self.assertEqual(0.25, score.beside_any.value)
        # Four misses do not show that it can't happen.
        self.assertEqual(scores.Rate(0, 0, 0.75), score.beside_all)

    def test_table_and_picture(self):
        screen = console.Console(file=io.StringIO(), width=80)
        outcomes = {'sharded': OUTCOME}
        screen.print(display.results(outcomes), display.picture(outcomes))
        text = screen.file.getvalue()
        self.assertRegex(text, r'sharded +4 of 5 +25% ')
        self.assertIn('2 background launches found no host', text)
        self.assertIn(
            '  everyone ▂▂·▁▂\n'
            '  victim   11\n'
            '  attacker  1 1\n'
            '  shared    ^\n',
            text,
        )
