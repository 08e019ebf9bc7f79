"""Whether ``clr audit`` can tell that the schedulers follow nova.conf.

Every history is seeded.
"""

import functools
import random

from msgspec.structs import replace

from clr_scheduler import placement
from clr_scheduler.analysis import fleet
from clr_scheduler.operations import conformance
from clr_scheduler.operations import landings
from tests import base
from tests import histories
from tests import replays
from tests import states
from tests.unit import nova_objects
from tests.unit.operations import operator_base


@functools.cache
def young_stock():
    return histories.WRONG['stock, young'](0).cloud()


def verdict(cloud, **options):
    return replays.audit(cloud, **options).placement.verdict


class HistoryTest(base.TestCase):
    def verdicts(self, kinds, **options):
        return {
            name: verdict(history(0).cloud(), **options)
            for name, history in kinds.items()
        }

    def test_the_plugin_passes(self):
        self.assertEqual(
            dict.fromkeys(histories.PLAIN, 'pass'),
            self.verdicts(histories.PLAIN),
        )

    def test_honest_mixing_does_not_fail(self):
        for name, history in histories.HARD.items():
            report = replays.audit(history(0).cloud())
            self.assertTrue(report.mixed, name)
            self.assertNotEqual('fail', report.placement.verdict, name)

    def test_other_schedulers_fail(self):
        self.assertEqual(
            dict.fromkeys(histories.WRONG, 'fail'),
            self.verdicts(histories.WRONG),
        )

    def test_a_weigher_may_open_any_empty_host(self):
        replay = histories.WEIGHED['metrics'](0)
        self.assertEqual('pass', verdict(replay.cloud(), weighs_hosts=True))
        # So a young cloud tells nothing then.
        young = young_stock()
        self.assertEqual('unknown', verdict(young, weighs_hosts=True))

    def test_spills_fail_if_nova_conf_refuses_them(self):
        cloud = histories.HARD['spills'](0).cloud()
        self.assertEqual('fail', verdict(cloud, spill=placement.Spill.REFUSE))

    def test_the_uniform_draw_is_judged_too(self):
        uniform = {'draw': placement.Draw.UNIFORM, 'open_hosts': 4}
        for policy, expected in ('uniform', 'pass'), ('spread', 'fail'):
            replay = histories.under(policy, 100, 0, **uniform)
            histories.launch(replay, 120, size=histories.LARGE)
            self.assertEqual(expected, verdict(replay.cloud(), **uniform))

    def test_new_tenants_count_where_there_is_no_probation(self):
        replay = histories.under('sharded', 100, 0, probation_days=0)
        cloud = histories.launch(replay, 25, age_s=0).cloud()
        self.assertEqual('pass', verdict(cloud, probation_days=0))

    def test_moves_and_special_flavors_are_no_evidence(self):
        cloud = young_stock()
        for change in {'moved_in': True}, {'special': True}:
            stays = [replace(each, **change) for each in cloud.recent.stays]
            recent = replace(cloud.recent, stays=stays)
            self.assertEqual('unknown', verdict(replace(cloud, recent=recent)))

    def test_since_leaves_out_the_launches_before_adoption(self):
        replay = histories.WRONG['stock, young'](0)
        replay.use('sharded')
        replay.launch(9000, fleet.LaunchRequest('first', histories.SMALL))
        self.assertEqual('fail', verdict(replay.cloud()))
        self.assertEqual('unknown', verdict(replay.cloud(), seconds=3600))

    def test_a_verdict_waits_if_the_newest_launches_speak_against_it(self):
        def weigh(*runs):
            return conformance.weigh(
                landings.Landing(None, expected, 1 / 16)
                for expected, count in runs
                for _ in range(count)
            )

        self.assertEqual('pass', weigh((False, 1), (True, 40)).verdict)
        self.assertEqual('fail', weigh((True, 1), (False, 40)).verdict)
        for newest in True, False:
            found = weigh((newest, 5), (not newest, 60))
            self.assertEqual('unknown', found.verdict)
            self.assertIn('changed lately', found.reason)


class NovaTest(nova_objects.TestCase):
    """Nova's own filters and weighers place on real HostStates."""

    def cloud(self, scheduler):
        rng, replay = random.Random(0), replays.Replay(40)
        hosts = [nova_objects.host(n, (64, 262144, 1000)) for n in range(40)]
        replay.fleet.node[:] = [each.uuid for each in hosts]
        for turn in range(32):
            project = f'project {rng.randrange(100)}'
            spec = nova_objects.spec((4, 16384, 1), project)
            chosen = scheduler.choose(hosts, spec)
            hosts[chosen].consume_from_request(spec)
            hosts[chosen].stats[f'num_proj_{project}'] = '1'
            replay.clock.now = replay.fleet.now = 60 * turn
            request = fleet.LaunchRequest(project, histories.SMALL)
            replay.fleet.add(chosen, request)
        return replay.cloud()

    def test_stock_nova_and_shadow_fail_before_any_host_is_mixed(self):
        for scheduler in (
            lambda: nova_objects.Scheduler(''),
            lambda: self.scheduler(mode='shadow', secret=replays.KEY),
        ):
            report = replays.audit(self.cloud(scheduler()))
            self.assertEqual(['placement'], report.problems)


class CommandTest(operator_base.TestCase):
    def placement(self, status):
        found = self.report('audit', status)['placement']
        return found['verdict'], found['reason']

    def test_a_failure_is_in_every_format(self):
        cloud = young_stock()
        self.given(cloud, secret=replays.KEY)
        report = self.report('audit', 1)
        self.assertEqual(['placement'], report['problems'])
        stray = report['placement']['strays'][0]['server']
        page, gauges = self.folder / 'page', self.folder / 'gauges'
        _, out, _ = self.clr(f'audit --html {page} --prometheus {gauges}')
        for shown in out, page.read_text():
            self.assertIn('schedulers do not follow', shown)
            self.assertIn(stray, shown)
        self.assertIn('{verdict="fail"} 1.0', gauges.read_text())
        self.assertEqual([], self.report('enforce', 0)['steps'])

    def test_what_nova_conf_and_the_key_decide(self):
        cloud = histories.PLAIN['young'](0).cloud()
        key, stock = {'secret': replays.KEY}, 'enabled_filters = ComputeFilter'
        for options, status, expected, words in (
            (key, 0, 'pass', 'follow the configuration'),
            ({'secret': 'another'}, 1, 'fail', 'another secret'),
            (key | {'mode': 'shadow'}, 1, 'fail', 'mode = shadow'),
            (key | {'extra': stock}, 1, 'fail', 'OpenServerFilter is off'),
            (
                {'secret': 'x', 'extra': base.LABELS_ALONE},
                0,
                'unknown',
                'alone',
            ),
            ({}, 0, 'unknown', 'needs the key'),
        ):
            self.given(cloud, **options)
            found, reason = self.placement(status)
            self.assertEqual(expected, found, options)
            self.assertIn(words, reason)

    def test_weighers_are_read_from_nova_conf(self):
        cloud = young_stock()
        for extra in (
            '[metrics]\nweight_setting = cpu.percent=-1',
            f'{base.FEW_WEIGHERS},tests.operators.IdleWeigher',
        ):
            self.given(cloud, extra=extra, secret=replays.KEY)
            self.assertEqual('unknown', self.placement(0)[0])

    def test_too_little_evidence_is_no_approval(self):
        few = histories.launch(replays.Replay(100), 3).cloud()
        alone = histories.launch(replays.Replay(100), 50, projects=1).cloud()
        for cloud in states.cloud(3), few, alone:
            self.given(cloud, secret=replays.KEY)
            found, reason = self.placement(0)
            self.assertEqual('unknown', found)
            self.assertIn('too little evidence', reason)

    def test_an_old_snapshot_is_judged_by_the_instances_that_are_left(self):
        cloud = histories.WRONG['stock'](0).cloud(recent=False)
        self.given(cloud, secret=replays.KEY)
        report = self.report('audit', 1)
        self.assertEqual('fail', report['placement']['verdict'])
        self.assertIn('holds no deleted', report['notes'][0])
