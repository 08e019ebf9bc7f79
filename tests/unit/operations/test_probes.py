"""``clr audit --since``: who looks like a probe."""

from clr_scheduler.analysis import fleet
from clr_scheduler.operations import probes
from clr_scheduler.operations.probes import Sign
from clr_scheduler.placement import GroupPolicy
from tests import histories
from tests import replays
from tests.histories import DAY_S
from tests.histories import SMALL
from tests.unit.operations import operator_base


class ProbesTest(operator_base.TestCase):
    def setUp(self):
        super().setUp()
        self.replay = replays.Replay(40)

    def launch(self, project, count, life=DAY_S, size=SMALL, gap=30, **fields):
        for n in range(count):
            request = fleet.LaunchRequest(
                project.format(n), size, group_id=str(n), **fields
            )
            self.replay.launch(self.replay.clock.now + gap, request, [life])

    def listed(self, seconds=DAY_S):
        self.launch('last', 1, gap=1000)
        found = replays.audit(self.replay.cloud(), seconds).probes
        return {each.project: each.signs for each in found}

    def test_each_sign_from_its_threshold_on(self):
        expected = {}
        for sign, fields in (
            (Sign.SHORT_LIVES, {'life': probes.SHORT_SECONDS}),
            (Sign.GROUPS, {'group': GroupPolicy.ANTI_AFFINITY}),
            (Sign.HALF_HOSTS, {'size': fleet.Size(1, 131073)}),
        ):
            least = probes.THRESHOLDS[sign]
            self.launch(f'{sign}', least, **fields)
            self.launch(f'fewer {sign}', least - 1, **fields)
            expected[sign] = {sign: least}
        self.launch('longer lives', 30, probes.SHORT_SECONDS + 1)
        self.assertEqual(expected, self.listed())
        self.assertEqual({}, self.listed(600))

    def test_short_lives_among_more_long_ones_are_no_sign(self):
        self.launch('busy', 30, 10)
        self.launch('busy', 31)
        self.assertEqual({}, self.listed())

    def test_only_spills_that_mix_a_host_count(self):
        self.replay = replays.Replay(6)
        self.launch('resident', 6, size=fleet.Size(33, 1))
        self.launch('forcer', 4, size=fleet.Size(30, 1))
        self.launch('follower', 4, size=fleet.Size(1, 1))
        self.assertEqual(8, self.replay.policy.spills)
        self.assertEqual(
            {'resident': {'half-hosts': 6}, 'forcer': {'spills': 4}},
            self.listed(),
        )

    def test_a_burst_is_of_new_projects_and_above_the_usual_rate(self):
        self.launch('old {}', 8)
        self.launch('slow {}', 8, gap=700, age_s=0)
        self.launch('pause', 1, gap=700)
        self.launch('sybil {}', 8, age_s=0)
        self.assertEqual(
            {f'sybil {n}': {'new-projects': 8} for n in range(8)},
            self.listed(),
        )
        self.replay = replays.Replay(40)
        self.launch('steady {}', 60, gap=60, age_s=0)
        self.assertEqual({}, self.listed(5000))

    def test_every_format_lists_them_and_the_audit_does_not_fail(self):
        histories.launch(self.replay, 5)
        self.launch('mallory', 30, 5)
        self.given(self.replay.cloud(), secret=replays.KEY)
        self.assertIsNone(self.report('audit', 0)['probes'])
        (found,) = self.report('audit --since 15m', 0)['probes']
        self.assertEqual('mallory', found['project'])
        page, gauges = self.folder / 'page', self.folder / 'gauges'
        line = f'audit --since 1d --html {page} --prometheus {gauges}'
        for shown in self.clr(line)[1], page.read_text():
            self.assertIn('29 instances gone', shown)
        self.assertIn('{sign="short-lives"} 1.0', gauges.read_text())
        self.assertIn('less history', self.clr(line)[1])

        trusted = {'mallory': {'trusted': True}}
        self.given(self.replay.cloud(), trusted, secret=replays.KEY)
        self.assertEqual([], self.report('audit --since 1h', 0)['probes'])
        for bad in '24', '0h', 'yesterday', '999d':
            self.assertRefused('such as 90m', self.clr(f'audit --since {bad}'))
