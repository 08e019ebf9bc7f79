"""What tenants get beside stock Nova, over many launches on HostStates."""

import collections
import random

from clr_scheduler.nova_adapter import promises
from tests.unit import nova_objects

STOCK = (
    '[filter_scheduler]\n'
    'enabled_filters = ServerGroupAffinityFilter\n'
    'weight_classes = nova.scheduler.weights.all_weighers'
)
WEIGHERS = (
    'weight_classes = tests.operators.%s,'
    'clr_scheduler.weights.OpenServerWeigher'
)


class Cloud:
    """Hosts that report an instance at once, and a failure one claim late."""

    def __init__(self, scheduler, count, cores=64, ratio=1.0):
        self.scheduler, self.room = scheduler, cores * ratio
        self.hosts = [
            nova_objects.host(n, (cores, 2**20, 9999), ratios=(ratio, 1, 1))
            for n in range(count)
        ]
        self.aborting, self.failures = set(), collections.Counter()

    def launch(self, project, vcpus=1, **fields):
        """Return the host, or None if it was refused or its build failed."""
        spec = nova_objects.spec((vcpus, 1, 1), project, **fields)
        offered = [h for h in self.hosts if h.vcpus_used + vcpus <= self.room]
        if not (ranked := self.scheduler.rank(offered, spec)):
            return None
        host = self.hosts[number := ranked[0]]
        host.failed_builds = self.failures[number]
        if number in self.aborting:
            self.failures[number] += 1
            return None
        host.vcpus_used += vcpus
        host.num_instances += 1
        key = f'num_proj_{project}'
        host.stats = {
            **host.stats,
            'num_instances': host.num_instances,
            key: int(host.stats.get(key, 0)) + 1,
        }
        return number


class HarmTest(nova_objects.TestCase):
    def setUp(self):
        super().setUp()
        self.patch(promises, 'CLAIM_SECONDS', 0)

    def ours(self, extra='', **options):
        few = '[filter_scheduler]\nenabled_filters = '
        few += 'ServerGroupAffinityFilter,OpenServerFilter\n'
        return self.scheduler(few + extra, secret='key', **options)

    def test_three_aborting_hosts_of_100_fail_under_2_percent(self):
        for extra in STOCK, '':
            # The worst three are those that the project would open first.
            cloud = Cloud(self.ours(extra), 100)
            first = self.ours(extra).rank(cloud.hosts, nova_objects.spec())
            cloud.aborting = set(first[:3])
            hosts = [cloud.launch('project') for _ in range(600)]
            self.assertIn(hosts.count(None), range(3, 12))

    def test_broken_hosts_do_not_take_every_spill(self):
        # Each reports late, so it fails one more than it has tenants to blame.
        for count, broken, failed in (5, 1, 3), (50, 10, 60), (6, 3, 18):
            cloud = Cloud(self.ours(), count)
            for host in cloud.hosts[broken:]:
                host.num_instances, host.stats = 1, {'num_instances': 1}
            cloud.aborting = set(range(broken))
            hosts = [cloud.launch(f'p{n}') for n in range(80)]
            self.assertEqual([None] * failed, hosts[:failed])
            self.assertNotIn(None, hosts[failed:])
        self.assertEqual(14, len(self.lines('failed the builds of two')))

    def test_four_accounts_bring_on_no_spill_while_empty_hosts_are_plenty(
        self,
    ):
        cloud = Cloud(self.ours(), 12)
        cloud.launch('victim')
        cloud.aborting = set(range(12))
        for number in range(100):
            cloud.launch(f'attacker{number % 4}')
        self.assertEqual([], self.lines('Spill'))

    def test_two_accounts_bring_on_no_spill_while_ten_hosts_need_none(self):
        cloud = Cloud(self.ours(), 50)
        for host in cloud.hosts[10:]:
            host.num_instances, host.stats = 1, {'num_instances': 1}
        cloud.aborting = set(range(50))
        for number in range(80):
            cloud.launch(f'attacker{number % 2}')
        self.assertEqual([], self.lines('Spill'))

    def test_an_affinity_batch_crowds_no_running_host(self):
        cloud = Cloud(self.ours(hosts_per_project=1), 10, cores=16, ratio=4.0)
        first = cloud.launch('project', 16)
        group = nova_objects.group('affinity')
        self.assertNotEqual(
            first,
            cloud.launch('project', 4, instance_group=group, num_instances=5),
        )

    def test_a_multiplier_of_0_leaves_only_a_tenants_own_failures(self):
        cloud = Cloud(self.ours('build_failure_weight_multiplier = 0'), 2)
        cloud.hosts[0].failed_builds = cloud.failures[0] = 1
        self.assertEqual({0, 1}, {cloud.launch('project') for _ in range(2)})
        cloud.aborting = {1}
        hosts = [cloud.launch('project') for _ in range(8)]
        self.assertEqual(2, hosts.count(None))

    def test_bare_metal_follows_failures_and_weighers(self):
        nodes = [nova_objects.host(n) for n in range(30)]
        nodes[7].failed_builds = 1
        whole = {
            f'resources:{n}': '0' for n in ('VCPU', 'MEMORY_MB', 'DISK_GB')
        }
        whole['resources:CUSTOM_METAL'] = '1'
        scheduler = self.ours(WEIGHERS % 'SevenWeigher')
        firsts = self.firsts(scheduler, nodes, 60, extra_specs=whole)
        self.assertEqual({17, 27}, set(firsts))

    def test_the_heaviest_open_host_gets_a_projects_first_instance(self):
        hosts = [nova_objects.host(n) for n in range(12)]
        scheduler = self.ours(WEIGHERS % 'SevenWeigher')
        self.assertEqual({7}, set(self.firsts(scheduler, hosts, 40)))

    def test_a_device_that_most_hosts_have_overloads_none(self):
        cloud = Cloud(self.ours(), 10, cores=8, ratio=4.0)
        for host in cloud.hosts[1:]:
            host.pci_stats.pools = [{'product_id': '1572', 'count': 64}]
        hosts = [cloud.launch('project', 4) for _ in range(16)]
        self.assertEqual([0] * 4, hosts[:4])
        self.assertEqual(4, max(collections.Counter(hosts).values()))

    def test_builds_that_he_fails_take_a_tenant_to_no_other_shard(self):
        cloud = Cloud(self.ours(), 4)
        victim = cloud.launch('victim')
        cloud.aborting = set(range(4))
        for _ in range(40):
            cloud.launch('attacker')
        self.assertCountEqual({0, 1, 2, 3} - {victim}, +cloud.failures)
        cloud.aborting = set()
        self.assertNotEqual(victim, cloud.launch('bystander'))
        self.assertEqual([], self.lines('Spill'))

    def test_groups_can_add_a_member_at_42_percent_full(self):
        for extra in STOCK, '':
            rng, cloud = random.Random(17), Cloud(self.ours(extra), 100, 32)
            groups = []
            while sum(h.vcpus_used for h in cloud.hosts) < 0.42 * 3200:
                project, size = (
                    f'p{rng.randrange(60)}',
                    rng.choice([1, 2, 4, 8]),
                )
                group = None
                if rng.random() < 0.15:
                    groups.append(
                        (project, size, nova_objects.group('affinity'))
                    )
                    group = groups[-1][2]
                host = cloud.launch(project, size, instance_group=group)
                if group:
                    group.hosts = [str(host)]
            added = [
                cloud.launch(project, size, instance_group=group)
                for project, size, group in groups
            ]
            self.assertGreater(len(added), 40)
            self.assertLess(added.count(None), 0.05 * len(added))

    def test_a_weigher_that_spreads_uses_up_no_empty_hosts(self):
        cloud = Cloud(self.ours(WEIGHERS % 'IdleWeigher'), 60)
        hosts = {cloud.launch('project') for _ in range(40)}
        self.assertEqual(4, len(hosts))
        # It has not been made a hoarder, who would be refused this.
        self.assertIsNotNone(cloud.launch('project', 64))

        for number in range(300):
            cloud.launch(f'p{number % 50}')
        empty = [host for host in cloud.hosts if not host.num_instances]
        # Past a quarter, only a shard that has no host yet takes one.
        self.assertGreater(len(empty), 5)
        self.assertEqual([], self.lines('Spill'))

    def test_a_large_tenant_at_cpu_ratio_16_is_no_hoarder(self):
        cloud = Cloud(self.ours(), 40, cores=8, ratio=16.0)
        hosts = [cloud.launch('project', 4) for _ in range(100)]
        self.assertEqual(4, max(collections.Counter(hosts).values()))
