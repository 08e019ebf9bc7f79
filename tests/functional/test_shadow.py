"""Shadow mode: Nova places as before, and the plugin only logs."""

import uuid

from nova.scheduler import manager

from clr_scheduler.nova_adapter import databases
from clr_scheduler.nova_adapter import promises
from clr_scheduler.nova_adapter import residents
from clr_scheduler.nova_adapter.fast import manager as fast_manager
from tests import fleet
from tests.functional import fleet_base
from tests.functional import test_harm
from tests.unit import nova_objects

POLICY = {'projects': {'agency': {'label': {'level': 'secret'}}}}
KINDS = manager.SchedulerManager, fast_manager.FastSchedulerManager


class ShadowTest(fleet_base.FleetTestCase):
    def would(self):
        lines = self.cloud.log.splitlines()
        return [x.partition('Would ')[2] for x in lines if 'Would ' in x]

    def test_nova_places_as_without_the_plugin(self):
        self.start(0)
        self.write([fleet.Host(f'host{n}', 9 - n) for n in range(10)])
        self.cloud.configure(test_harm.nova_conf(self, test_harm.STOCK))
        spec = fleet.request(4, project='p')
        before = self.select(manager.SchedulerManager(), spec)
        for kind in KINDS:
            self.cloud.configure(
                test_harm.nova_conf(self, test_harm.PLUGIN, mode='Shadow')
            )
            self.assertEqual(before, self.select(kind(), spec))
            self.assertEqual([2] * 4, self.alternates)
        # Only host9 is empty, and Nova then puts the project on others too.
        self.assertEqual(8, len(self.would()))
        for number, line in enumerate(self.would()[:4], 1):
            self.assertStartsWith(line, 'draw host=host9 node=host9 for ')
            self.assertIn(f'project=p count={number} of={number}', line)
        self.assertEqual([], self.decisions())

    def test_spills_and_refusals_are_counted_and_no_fault_fails_a_launch(self):
        self.start(0)
        self.cloud.establish('resident')
        self.write([fleet.Host(f'host{n}', 1) for n in range(3)])
        spec = fleet.request(project='p')
        for spill, words in ('allow', 'spill onto'), ('refuse', 'refuse'):
            self.cloud.configure(self.nova_conf(mode='shadow', spill=spill))
            scheduler = manager.SchedulerManager()
            self.assertTrue(self.select(scheduler, spec))
            self.assertStartsWith(self.would()[-1], words)
        self.assertIn('spill = refuse', self.would()[-1])

        self.patch(databases, 'rows', lambda *_: 1 / 0)
        self.assertTrue(self.select(scheduler, fleet.request(3, project='p')))
        self.assertIn('count=4 of=4: cell ', self.would()[-1])

        self.patch(residents, 'in_flight', lambda _: 1 / 0)
        self.assertTrue(self.select(scheduler, spec))
        self.assertIn('mode = shadow passed over', self.cloud.log)
        self.assertEqual([], self.refusals())

    def test_each_switch_acts_alone(self):
        self.patch(promises, 'CLAIM_SECONDS', 0)
        self.start(0, policy=POLICY)
        # The others are on probation, so no key puts them in its shard.
        self.cloud.establish('resident')
        self.write([fleet.Host('host0'), fleet.Host('host1', 1)])
        secret, plain = (fleet.request(project=p) for p in ('agency', 'p'))
        for kind in KINDS:
            self.cloud.configure(self.nova_conf(mode='shadow'))
            self.assertIsNone(self.select(kind(), secret))

            self.cloud.configure(self.nova_conf(label_mode='shadow'))
            scheduler, drawn = kind(), len(self.decisions())
            self.assertEqual(['host0'], self.select(scheduler, secret))
            self.assertStartsWith(self.would()[-1], 'refuse instance=')
            self.assertIn('no host takes the label secret', self.would()[-1])
            self.assertEqual(['host0'], self.select(scheduler, plain))
            self.assertStartsWith(self.would()[-1], 'pass every host for')
            self.assertEqual(drawn + 2, len(self.decisions()))

    def test_task_filters_in_shadow_steer_nothing(self):
        score = 'host.name == "host0" ? 0 : host.instances > 0 ? 9 : 1'
        filters = [{'name': 'f', 'expression': score}]
        self.start(0, policy={'projects': {}, 'task_filters': filters})
        hosts = [fleet.Host('host0', 1, project='p'), fleet.Host('host1')]
        # Or else host1 alone could be in the shard's home, and so come first.
        for number, host in enumerate(hosts, 1):
            host.uuid = str(uuid.UUID(int=number))
        self.write(hosts)
        options = {'hosts_per_project': 1, 'open_hosts': 2, 'secret': 'key'}
        group = nova_objects.group('soft-affinity')
        spec = fleet.request(project='p', instance_group=group)
        for mode, host in ('enforce', 'host1'), ('shadow', 'host0'):
            self.cloud.configure(self.nova_conf(label_mode=mode, **options))
            self.assertEqual(
                [host], self.select(manager.SchedulerManager(), spec)
            )
        self.assertStartsWith(self.would()[-1], 'rule out hosts for')

    def assertStartsWith(self, text, start):
        self.assertEqual(start, text[: len(start)])
