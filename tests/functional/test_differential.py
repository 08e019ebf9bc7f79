"""clr-nova-scheduler decides as nova-scheduler does with the plugin.

Set CLR_TEST_CLOUDS, such as to 100-200, to try other clouds than CI does.
"""

import collections
import os
import random
import uuid

from nova import context
from nova import objects
from nova.db.main import models
from nova.scheduler import manager
import sqlalchemy

from clr_scheduler import placement
from clr_scheduler.nova_adapter import promises
from clr_scheduler.nova_adapter.fast import forecast
from clr_scheduler.nova_adapter.fast import loader
from clr_scheduler.nova_adapter.fast import manager as fast_manager
from clr_scheduler.nova_adapter.fast import node_aggregates
from tests import base as test_base
from tests import fleet
from tests.functional import fleet_base
from tests.functional import test_fast_scheduler
from tests.unit import nova_objects

FILTERS = [
    [],
    [],
    [{'name': 'veto', 'expression': 'host.instances % 3 == 0'}],
    [{'name': 'score', 'expression': 'host.name.endsWith("7") ? 2 : 1'}],
]

TRAIT = 'HW_CPU_X86_AVX2'
ZONE = '00000000-0000-4000-8000-000000000002'
#: How many days ago each project first launched.
AGES = dict.fromkeys([*fleet_base.PROJECTS, *'abcd'], 100) | {'new': 1}
NEEDS = [
    *[{}] * 8,
    {f'trait:{TRAIT}': 'required'},
    {f'trait:{TRAIT}': 'forbidden'},
    {'resources:VGPU': '1'},
    {'resources1:VGPU': '1'},
]
#: vCPUs, MiB and GiB. Each of them is what some size runs short of.
SIZES = [
    (1, 512, 1),
    *[(4, 512, 1)] * 3,
    *[(24, 512, 1), (1, 100_000, 1), (1, 512, 700)],
]
SEEDS = range(*map(int, os.environ.get('CLR_TEST_CLOUDS', '0-8').split('-')))


class DifferentialTest(fleet_base.FleetTestCase):
    def test_same_open_sets_alternates_and_refusals(self):
        self.start(0, cells=2, policy={'projects': {}})
        self.record_draws()
        self.watch_placement()
        # Or else a promise could run out between the two schedulers' turns.
        self.patch(promises, 'CLAIM_SECONDS', 0)
        # A small cloud then needs several queries, as a large one does.
        self.patch(forecast, 'HEAD', 4)
        self.patch(loader, '_SPARE_IN_QUERY', 2)
        self.patch(node_aggregates, 'MOST_IN_QUERY', 24)
        kinds, differences = collections.Counter(), []
        for seed in SEEDS:
            rng = random.Random(seed)
            plugin, fast = self.random_cloud(rng, seed)
            for number in range(6):
                request = self.random_request(rng)
                expected = self.decide(plugin, seed, *request)
                if expected != (found := self.decide(fast, seed, *request)):
                    differences.append((seed, number, expected, found))
                way = 'long' if None in self.named else 'short'
                kinds[way if 'draws' in expected else 'refused'] += 1
        self.assertEqual([], differences)
        for kind in 'short', 'long', 'refused':
            self.assertGreater(kinds[kind], kinds.total() / 20, kinds)

    def record_draws(self):
        rank, self.draws = placement.rank, []

        def recording(hosts, *args):
            # The same draws keep the two batches in the same state.
            ranking = rank(hosts, *args, self.entropy.randbytes)
            opened = sorted(hosts.node[ranking.open_rows].tolist())
            self.draws.append((hosts.node[ranking.rows[:1]].tolist(), opened))
            return ranking

        self.patch(placement, 'rank', recording)

    def decide(self, scheduler, seed, spec, instances):
        """What a scheduler does with a request."""
        self.draws.clear()
        self.named.clear()
        self.entropy, logged = random.Random(seed), len(self.refusals())
        if (nodes := self.select(scheduler, spec, instances)) is None:
            lines = self.refusals()[logged:]
            return {'why': [x.split(': ', 1)[1].split(':')[0] for x in lines]}
        self.assertEqual(set(instances), self.claimed)
        # A batch is ranked once more, only for its alternates.
        draws = self.draws[: len(self.draws) - (len(instances) > 1)]
        return {'nodes': nodes, 'draws': draws, 'alternates': self.alternates}

    def random_cloud(self, rng, seed):
        self.policy.replace(
            {
                'projects': fleet_base.PROJECTS,
                'task_filters': FILTERS[seed % 4],
            }
        )
        down, running = rng.choice([0, 0, 0.1, 0.6]), rng.random() ** 0.5
        mixed, nested, pooled = (rng.choice([0, x]) for x in (0.6, 0.3, 0.5))
        self.hosts = hosts = [
            fleet.Host(
                f'host{n}',
                instances=(
                    held := rng.randint(1, 15) * (rng.random() < running)
                ),
                project=rng.choice([*AGES]),
                others=rng.sample(
                    [*AGES], bool(held) and rng.random() < mixed
                ),
                down=rng.random() < down,
                uuid=str(uuid.UUID(int=rng.getrandbits(128))),
                cell=rng.random() < 0.4,
                traits=(TRAIT,) * (rng.random() < 0.6)
                + ('COMPUTE_STATUS_DISABLED',) * (rng.random() < 0.05),
                vgpus=2 * (rng.random() < nested),
                pooled=rng.random() < pooled,
                aggregates=(ZONE,) * (rng.random() < 0.4),
            )
            for n in range(rng.randint(30, 70))
        ]
        for host in hosts:
            host.aggregates += (node_aggregates.aggregate_of(host.uuid),)
        self.residents = self.write(hosts, ages=AGES)
        self.disturb(rng)
        filters, self.pinning = test_base.FILTERS, {}
        if seed % 5 == 3:
            filters = f'NUMATopologyFilter,{filters}'
            self.pin_all()
        fleet.label(
            (metadata, [host.name for host in hosts if rng.random() < 0.15])
            for metadata in ({'clr:level': 'secret'}, {'clr:tiers': 'gold'})
        )
        options = {
            'open_hosts': rng.randint(2, 9),
            'vcpus_per_core': rng.choice([2, 0.5]),
            'secret': f'the key of cloud {seed}',
        }
        options |= rng.choice(
            [{}, {}, {'spill': 'refuse'}, {'draw': 'uniform'}]
        )
        if rng.random() < 0.3:
            options['largest_flavor'] = 'VCPU:32'
        extra = (
            f'[DEFAULT]\nmax_concurrent_builds = {rng.choice([2, 10])}\n'
            f'[filter_scheduler]\nenabled_filters = {filters}'
        )
        self.cloud.configure(self.nova_conf(extra, **options))
        plugin = manager.SchedulerManager()
        fast = fast_manager.FastSchedulerManager()
        self.look_over_nodes(fast)
        for each in plugin, fast:
            each.host_manager._instance_info = {
                name: {'instances': dict.fromkeys(held), 'updated': True}
                for name, held in self.residents.items()
            }
        # The index learns of these only as changes.
        self.change(self.some(rng), hypervisor_version=9000000)
        return plugin, fast

    def pin_all(self):
        """Pin every instance's CPUs. Only Nova's fallback query finds room."""
        self.pinning = {'hw:cpu_policy': 'dedicated'}
        for name, held in self.residents.items():
            pinned = fleet.INSTANCE[0] * len(held)
            topology = test_fast_scheduler.pinnable(pinned)
            self.change([name], numa_topology=topology)

    def some(self, rng):
        """The names of no hosts, or of about a quarter."""
        share = rng.choice([0, 0.25])
        return [host.name for host in self.hosts if rng.random() < share]

    def disturb(self, rng):
        """Add devices, failed builds, builds in flight and migrations."""
        stats, row = models.ComputeNode.stats, models.Instance.__table__
        self.change(self.some(rng), pci_stats=fleet_base.PCI_POOLS)
        failed = sqlalchemy.func.json_set(stats, '$.failed_builds', '1')
        self.change(self.some(rng), stats=failed)
        self.nodes(
            row.update()
            .where(row.c.host.in_(self.some(rng)))
            .values(task_state='spawning')
        )
        self.nodes(models.Migration.__table__.delete())
        for name in self.some(rng):
            for instance in self.residents[name][:1]:
                to = rng.choice(self.hosts).name
                self.nodes(
                    models.Migration.__table__.insert().values(
                        instance_uuid=instance,
                        status='finished',
                        **{'source_compute': name, 'source_node': name},
                        **{'dest_compute': to, 'dest_node': to},
                    )
                )

    def random_request(self, rng):
        count = rng.choice([1, 1, 1, 4, 9])
        instances = [nova_objects.new_uuid() for _ in range(count)]
        policy = rng.choice([None] * 6 + list(placement.GroupPolicy))
        group = policy and nova_objects.group(policy.value, instances)
        if policy and rng.random() < 0.5:
            running = [name for name, held in self.residents.items() if held]
            size = 1 if policy in placement.TOGETHER else len(running) // 2
            group.hosts = rng.sample(running, min(size, len(running)))
            group.members += [self.residents[name][0] for name in group.hosts]
        spec = fleet.request(
            count,
            rng.choice(SIZES),
            project=rng.choice([*AGES, 'plain']),
            extra_specs=rng.choice(NEEDS) | self.pinning,
            instance_group=group,
        )
        spec.is_bfv = rng.random() < 0.2
        if count == 1 and rng.random() < 0.5:
            self.move(spec, instances[0], rng)
        elif rng.random() < 0.3:
            zone = rng.choice(
                [{'aggregates': [ZONE]}, {'forbidden_aggregates': {ZONE}}]
            )
            spec.requested_destination = objects.Destination(**zone)
        return spec, instances

    def move(self, spec, instance, rng):
        """Make the request that of an instance which leaves a host."""
        source = rng.choice(self.hosts)
        admin = context.get_admin_context()
        cell = objects.CellMappingList.get_all(admin)[1 + source.cell]
        with context.target_cell(admin, cell) as targeted:
            objects.Instance(
                targeted,
                uuid=instance,
                project_id=spec.project_id,
                user_id='user',
                flavor=spec.flavor,
            ).create()
        objects.InstanceMapping(
            admin,
            instance_uuid=instance,
            cell_mapping=cell,
            project_id=spec.project_id,
        ).create()
        spec.instance_uuid, spec.ignore_hosts = instance, [source.name]
        spec.requested_destination = objects.Destination(
            cell=cell, allow_cross_cell_move=rng.random() < 0.5
        )
