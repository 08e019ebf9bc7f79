"""The way from stock Nova to a cloud with no mixed host."""

import re

from clr_scheduler.testing.harness import draw_scenarios
from clr_scheduler.testing.harness import workbench
from clr_scheduler.testing.local import layout
from clr_scheduler.testing.local import processes
from tests.cloud import base
from tests.cloud.base import CONF
from tests.cloud.base import PATHS

NOVA_CONF = PATHS.etc / 'nova.conf'


class AdoptionTest(base.TestCase):
    def test_stock_then_shadow_then_enforce_then_rebalance(self):
        bench, self.processes = self.bench, processes.Processes(PATHS)
        first, second = draw_scenarios.tenants_of_two_shards(
            bench, bench.target.need_shards()
        )
        self.flavor, enforcing = bench.flavor(), NOVA_CONF.read_text()
        self.addCleanup(self.restart_with, enforcing)

        plugin = r'(?m)^(available_filters|enabled_filters|weight_classes) .*'
        self.restart_with(re.sub(plugin, '', enforcing))
        self.assertEqual(set(layout.NODES), self.launch(first, 4))
        self.launch(second, 1)

        self.restart_with(f'{enforcing}\n[clr_scheduler]\nmode = shadow\n')
        watched = bench.launch(second, self.flavor)
        log = (PATHS.log / 'scheduler.log').read_text(errors='replace')
        self.assertEqual(
            ['spill onto'],
            re.findall(f'Would (.*) host=.* instance={watched.id}', log),
        )
        self.assertIn('shadow', self.clr(2, 'rebalance', '--apply', *CONF))

        self.restart_with(enforcing)
        done = self.clr(0, 'rebalance', '--apply', *CONF)
        self.assertEqual(
            (2, 0),
            (done['before']['mixed_hosts'], done['after']['mixed_hosts']),
        )
        self.assertEqual({'moved'}, {each['action'] for each in done['moves']})
        for move in done['moves']:
            self.assertIn(move['server'], self.processes.guests(move['to']))

        # The scheduler keeps them apart from here on.
        self.launch(second, 1)
        self.assertEqual([], self.clr(0, 'rebalance', *CONF)['moves'])

    def restart_with(self, text):
        if NOVA_CONF.read_text() != text:
            self.processes.kill('scheduler')
            NOVA_CONF.write_text(text)
            # Requests wait in the queue until it is ready.
            self.processes.start('scheduler')

    def launch(self, tenant, count):
        """Launch a batch, and give the hosts of all the tenant's servers."""
        before = len(list(tenant.compute.servers()))
        self.bench.request(
            tenant, self.flavor, min_count=count, max_count=count
        )
        workbench.wait(
            'the batch',
            lambda: len(list(tenant.compute.servers())) == before + count,
        )
        servers = [self.bench.settled(s.id) for s in tenant.compute.servers()]
        self.assertEqual({'ACTIVE'}, {each.status for each in servers})
        return {each.compute_host for each in servers}
