import logging
import time

import fixtures
from nova import objects

from clr_scheduler.nova_adapter import throttle
from tests.unit import nova_objects


class LoggingTest(nova_objects.TestCase):
    def test_one_line_for_each_instance_of_a_batch(self):
        instances = [nova_objects.new_uuid() for _ in range(5)]
        placed = self.scheduler(open_hosts=4).place(
            [nova_objects.host(n) for n in range(9)],
            nova_objects.spec(num_instances=5),
            instances,
        )
        self.assertEqual(
            [
                f'Drew host={host} node={host} for instance={instance} '
                f'project=project draw=sharded open=2'
                for instance, (host, *_) in zip(instances, placed, strict=True)
            ],
            self.log.output.splitlines(),
        )

    def test_a_lone_host_is_logged_though_no_weigher_runs(self):
        self.scheduler().rank([nova_objects.host(7)], nova_objects.spec())
        (line,) = self.lines('Drew host=7')
        self.assertIn('open=1', line)

    def test_too_few_hosts_warn_once_an_interval(self):
        scheduler = self.scheduler(open_hosts=4)
        hosts = [nova_objects.host(n) for n in range(3)]
        self.firsts(scheduler, hosts, 20)
        self.assertEqual(1, len(self.lines('Only 3 hosts were eligible')))

        later = time.monotonic() + throttle.INTERVAL_SECONDS
        with fixtures.MonkeyPatch('time.monotonic', lambda: later):
            self.firsts(scheduler, hosts, 20)
        _, second = self.lines('Only 3 hosts were eligible')
        self.assertIn('(19 more since the last warning)', second)

    def test_a_fixed_host_is_no_cause_for_a_warning(self):
        for fields in (
            {'requested_destination': objects.Destination(host='1', node='1')},
            {'instance_group': nova_objects.group('affinity', hosts=['1'])},
        ):
            hosts = [nova_objects.host(n) for n in range(9)]
            self.scheduler(open_hosts=4).rank(
                hosts, nova_objects.spec(**fields)
            )
        self.assertEqual(2, len(self.lines('Drew host=1')))
        self.assertEqual([], self.lines('eligible'))

    def test_candidate_limit_warns_once(self):
        scheduler = self.scheduler('[scheduler]\nmax_placement_results = 20')
        hosts = [nova_objects.host(n, offered=True) for n in range(20)]
        self.firsts(scheduler, hosts[:17], 3)
        self.assertEqual([], self.lines('max_placement_results'))
        self.firsts(scheduler, hosts, 3)
        self.assertEqual(1, len(self.lines('max_placement_results is 20')))

    def test_the_secret_reaches_no_log(self):
        everything = self.useFixture(fixtures.FakeLogger(level=logging.DEBUG))
        logging.getLogger('clr_scheduler').setLevel(logging.DEBUG)
        scheduler = self.scheduler(secret='hunter2')
        scheduler.place(
            [nova_objects.host(0), nova_objects.host(1)], nova_objects.spec()
        )
        # Nova does this at start-up.
        nova_objects.CONF.log_opt_values(logging.getLogger(), logging.DEBUG)
        self.assertIn('clr_scheduler.secret', everything.output)
        self.assertNotIn('hunter2', everything.output + self.log.output)
