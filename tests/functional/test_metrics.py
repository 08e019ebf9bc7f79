"""Metrics that only real claims and databases can move."""

from nova.scheduler import manager

from clr_scheduler.nova_adapter import databases
from clr_scheduler.nova_adapter.fast import manager as fast_manager
from tests import fleet
from tests import scraping
from tests.functional import fleet_base

KINDS = manager.SchedulerManager, fast_manager.FastSchedulerManager


class MetricsTest(fleet_base.FleetTestCase):
    def test_lost_claims_and_outages_are_counted(self):
        self.start(0)
        file = self.useFixture(scraping.MetricsFile())
        hosts = [fleet.Host(f'host{n}', 1, project='p') for n in range(3)]
        for kind in KINDS:
            for draw in 'uniform', 'sharded':
                self.write(hosts)
                self.cloud.configure(
                    self.nova_conf(draw=draw, metrics_file=file.path)
                )
                scheduler = kind()
                self.assertTrue(
                    self.select(scheduler, fleet.request(2, project='p'))
                )
                self.assertEqual(0, file.scrape().value('lost_claims_total'))

                self.lose_two_claims()
                self.assertTrue(
                    self.select(scheduler, fleet.request(project='p'))
                )
                self.assertEqual(2, file.scrape().value('lost_claims_total'))
                self.assertEqual(3, file.value('draws_total'))

        self.patch(databases, 'rows', lambda *_: 1 / 0)
        self.assertIsNone(
            self.select(manager.SchedulerManager(), fleet.request())
        )
        self.assertEqual(
            1, file.scrape().value('refusals_total', reason='outage')
        )

    def lose_two_claims(self):
        """Fill each of the next two hosts just before Nova claims it."""
        claim, rivals = manager.utils.claim_resources, [1, 2]

        def late(context, client, spec, instance, request, **options):
            if rivals and rivals.pop():
                self.allocate(*request['allocations'], 'p', VCPU=60)
            return claim(context, client, spec, instance, request, **options)

        self.patch(manager.utils, 'claim_resources', late)
