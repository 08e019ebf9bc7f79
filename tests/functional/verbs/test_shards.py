"""What explain and audit know of shards: chances, probation and the key."""

import collections
import json
import uuid

from nova import context
from nova import objects
from scipy import stats

from clr_scheduler.conf import options
from clr_scheduler.nova_adapter import promises
import tests.base
from tests.functional.verbs import operator_base


class ShardsTest(operator_base.TestCase):
    def key(self):
        (key,) = (
            each['uuid']
            for each in self.admin.call('GET', 'os-aggregates')['aggregates']
            if each['name'] == options.KEY_AGGREGATE
        )
        return key

    def chances(self, line=operator_base.EXPLAIN):
        hosts = self.report(line, 0)['hosts']
        return {h['host']: h['chance'] for h in hosts if h['chance']}

    def draws(self, count):
        """Yield the node of a launch, and of its request sent again and again.

        Each is undone, which brings back the same state.
        """
        (server,) = self.tenant.launch('small')
        yield self.node_of(server)
        spec = objects.RequestSpec.get_by_instance_uuid(
            context.get_admin_context(), server['id']
        )
        self.tenant.delete(server)
        spec.requested_resources = []
        # Or else these instances would count as builds in flight for a while.
        self.patch(promises, 'CLAIM_SECONDS', 0)
        for _ in range(count - 1):
            spec.instance_uuid = str(uuid.uuid4())
            ((selection,),) = self.cloud.scheduler.manager.select_destinations(
                context.get_admin_context(),
                spec_obj=spec.obj_clone(),
                instance_uuids=[spec.instance_uuid],
                return_objects=True,
            )
            yield selection.nodename
            self.cloud.placement.delete(f'/allocations/{spec.instance_uuid}')

    def test_launches_land_where_explain_says(self):
        # Alternates hold empty hosts for a while, which no API shows.
        no_alternates = '[scheduler]\nmax_attempts = 1'
        self.start(
            8, no_alternates, open_hosts=6, hosts_per_project=2, slots=6
        )
        self.cloud.establish('tenant')
        self.cloud.establish('old')
        for name in 'old', 'new':
            self.launch(tenant=self.cloud.tenant(name))
        # It holds two hosts, and one of them reports no instance.
        (resized,) = self.cloud.tenant('new').launch('small')
        self.admin.act(resized, 'migrate')

        chances, landed = self.chances(), collections.Counter(self.draws(36))
        self.assertEqual(chances.keys(), landed.keys())
        for host, chance in chances.items():
            test = stats.binomtest(landed[host], 36, chance)
            self.assertGreater(test.pvalue, tests.base.FALSE_ALARM)

        # And as its hosts fill, and others open.
        for _ in range(14):
            chances = self.chances()
            self.assertIn(self.node_of(*self.tenant.launch('small')), chances)

    def test_a_waiting_resize_mixes_its_source_for_explain_and_audit(self):
        self.start(2, open_hosts=64, secret='key')
        self.cloud.establish('tenant')
        (server,) = self.cloud.tenant('new').launch('small')
        source = self.node_of(server)
        self.admin.act(server, 'migrate')
        self.assertTrue(self.report(operator_base.EXPLAIN, 0)['spills'])
        self.cloud.establish('admin')
        self.launch_on(source)
        mixed = self.report('audit', 1)['mixed_hosts']
        self.assertEqual([source], [each['host'] for each in mixed])
        self.assertIn('new', mixed[0]['projects'])

    def test_deleted_instances_are_read_only_for_those_that_seem_new(self):
        self.start(1)
        self.assertTrue(self.report(operator_base.EXPLAIN, 0)['on_probation'])
        self.cloud.establish('tenant')
        self.assertFalse(self.report(operator_base.EXPLAIN, 0)['on_probation'])

        self.launch()
        self.conf.write_text(self.nova_conf(probation_days=1e-9))
        self.wait_for(lambda: not self.asks_for_deleted())
        self.conf.write_text(self.nova_conf())
        self.assertTrue(self.asks_for_deleted())

    def asks_for_deleted(self):
        self.calls.clear()
        self.report('audit', 0)
        return any('project_id=tenant' in each for each in self.calls)

    def test_the_key_is_in_no_output_and_no_snapshot(self):
        self.start(2)
        self.cloud.establish('tenant')
        self.launch()
        saved, page, gauges = (self.conf.with_name(n) for n in 'abc')
        shown = [tests.base.clr(f'snapshot {saved} --os-cloud x')]
        for line in operator_base.EXPLAIN, 'doctor', 'label', 'enforce':
            shown += self.clr(line), self.clr(f'{line} --json')
        shown += self.clr(f'audit --json --html {page} --prometheus {gauges}')
        shown += (each.read_text() for each in (saved, page, gauges))
        self.assertNotIn(self.key(), str(shown))

        line = f'{operator_base.EXPLAIN} --snapshot {saved}'
        line += f' --config-file {self.conf}'
        self.assertIn('there are no chances', tests.base.clr(line)[1])
        live = self.report(operator_base.EXPLAIN, 0)
        self.conf.write_text(
            self.nova_conf(
                open_hosts=2, hosts_per_project=1, secret=self.key()
            )
        )
        self.assertEqual(live, json.loads(tests.base.clr(f'{line} --json')[1]))
