"""Shards, on HostStates with no database behind them."""

import collections
import random

from clr_scheduler import placement
from clr_scheduler.common import exception
from clr_scheduler.nova_adapter import promises
from tests import base
from tests.unit import nova_objects

SETTINGS = placement.Settings(secret=b'key')
SLOTS = 16


def shard(project):
    return placement.shard_of(placement.Tenant(project), SETTINGS)


def project_in(number, but=()):
    names = (f'p{n}' for n in range(999))
    return next(p for p in names if shard(p) == number and p not in but)


def host(number, *projects, vcpus=None):
    """A host with one instance for each time that a project is named."""
    stats = {f'num_proj_{p}': projects.count(p) for p in projects}
    return nova_objects.host(
        number,
        (SLOTS, 65536, 1000),
        (len(projects) if vcpus is None else vcpus, 0, 0),
        stats={'num_instances': len(projects), **stats},
    )


class ShardTestCase(nova_objects.TestCase):
    def start(self, policy=None, **options):
        options = {'secret': 'key', **options}
        if policy:
            self.policy = self.useFixture(base.PolicyFile(policy))
            options['policy_file'] = self.policy.path
        self.running = self.scheduler(**options)

    def place(self, hosts, project, vcpus=1, **fields):
        spec = nova_objects.spec((vcpus, 1, 1), project, **fields)
        return self.running.place(hosts, spec)

    def rank(self, hosts, project, vcpus=1, **fields):
        spec = nova_objects.spec((vcpus, 1, 1), project, **fields)
        return self.running.rank(hosts, spec)


class ApartTest(ShardTestCase):
    def test_launches_and_deletions_mix_no_two_shards(self):
        self.start()
        rng, held = random.Random(16), [[] for _ in range(80)]
        for _ in range(150):
            project = f'p{rng.randrange(40)}'
            hosts = [host(n, *each) for n, each in enumerate(held)]
            count = rng.choice([1, 1, 5])
            for first, *alternates in self.place(
                hosts, project, num_instances=count
            ):
                held[first].append(project)
                for number in first, *alternates:
                    self.assertLessEqual(
                        set(map(shard, held[number])), {shard(project)}
                    )
            rng.choice(held).clear()
        self.assertEqual([], self.lines('Spill'))

    def test_draws_in_flight_keep_shards_apart_while_no_host_reports(self):
        self.patch(promises, 'CLAIM_SECONDS', 3600)
        self.start()
        drawn = collections.defaultdict(set)
        for number in range(200):
            hosts = [host(n) for n in range(40)]
            first = self.rank(hosts, f'p{number}')[0]
            drawn[first].add(shard(f'p{number}'))
        self.assertEqual({1}, set(map(len, drawn.values())))

    def test_a_project_is_level_over_its_k_hosts(self):
        for k in 1, 2, 3:
            self.start(hosts_per_project=k)
            hosts = [host(n) for n in range(200)]
            placed = self.place(hosts, 'p', num_instances=6)
            load = collections.Counter(each[0] for each in placed)
            self.assertEqual([6 // k] * k, list(load.values()))

    def test_a_restart_changes_no_host_and_a_new_secret_does(self):
        def opened(secret, held=()):
            self.start(secret=secret)
            hosts = [host(n, *['p'] * (n in held)) for n in range(400)]
            return set(self.rank(hosts, 'p')[:2])

        own = opened('key')
        self.assertEqual(own, opened('key', own))
        self.assertEqual(set(), own & opened('another', own))

    def test_a_host_that_leaves_changes_no_other_hosts_place(self):
        self.start()
        hosts = [host(n) for n in range(50)]
        before = self.rank(hosts, 'p')[2:]
        gone = before.pop(7)
        del hosts[gone]
        self.assertEqual(before, self.rank(hosts, 'p')[2:])

    def test_bare_metal_needs_no_shard(self):
        self.start(spill='refuse')
        metal = {
            f'resources:{n}': '0' for n in ('VCPU', 'MEMORY_MB', 'DISK_GB')
        }
        metal['resources:CUSTOM_METAL'] = '1'
        hosts = [host(0, project_in(1))]
        self.assertEqual(
            [0], self.rank(hosts, project_in(2), extra_specs=metal)
        )


class SpillTest(ShardTestCase):
    def setUp(self):
        super().setUp()
        self.ours, self.theirs, self.third = map(project_in, range(3))
        self.hosts = [host(0, self.theirs), host(1, self.theirs, self.third)]

    def test_it_goes_to_a_mixed_host_first_and_is_logged_and_counted(self):
        self.start()
        self.assertEqual([1], self.rank(self.hosts, self.ours))
        self.assertEqual([0], self.rank(self.hosts[:1], self.ours))
        first, second = self.lines('Spill onto')
        self.assertRegex(first, f'host=1 .* project={self.ours} count=1$')
        self.assertRegex(second, 'host=0 .* count=2$')
        self.assertEqual(1, len(self.lines('Shards are sharing hosts')))

    def test_a_spill_mixes_one_host_and_not_k(self):
        self.start()
        hosts = [host(n, self.theirs) for n in range(9)]
        placed = self.place(hosts, self.ours, num_instances=6)
        self.assertEqual(1, len({each[0] for each in placed}))

    def test_no_alternate_is_a_spill_while_the_shard_has_room(self):
        self.start()
        hosts = [*self.hosts, host(2, self.ours)]
        self.assertEqual([[2]], self.place(hosts, self.ours))
        self.assertEqual(
            [[2], [2]], self.place(hosts, self.ours, num_instances=2)
        )

    def test_a_batch_that_fills_its_shard_gets_no_mixed_alternate(self):
        self.start()
        hosts = [*self.hosts, host(2, self.ours, vcpus=SLOTS - 2)]
        self.assertEqual(
            [[2], [2]], self.place(hosts, self.ours, num_instances=2)
        )

    def test_refuse_says_why_but_lets_an_administrator_name_a_host(self):
        self.start(spill='refuse')
        self.assertEqual([], self.rank(self.hosts, self.ours))
        (line,) = self.lines('Refused')
        self.assertIn('spill = refuse (0 and 1 more)', line)
        named = nova_objects.objects.Destination(host='0', node='0')
        self.assertEqual(
            [0], self.rank(self.hosts, self.ours, requested_destination=named)
        )

    def test_a_dedicated_project_neither_spills_nor_is_spilt_on(self):
        twin = project_in(0, but=[self.ours])
        for draw in 'sharded', 'uniform':
            self.start(
                {'projects': {self.ours: {'dedicated': True}}}, draw=draw
            )
            self.assertEqual([], self.rank([host(0, twin)], self.ours))
            hosts = [host(0, self.ours), host(1, self.ours, twin)]
            self.assertEqual([], self.rank(hosts, twin))
            self.assertEqual([0], self.rank(hosts, self.ours))


class HoardingTest(ShardTestCase):
    def hosts(self, lone):
        return [host(n, *['p'] * (n < lone)) for n in range(30)]

    def test_a_tenant_alone_on_many_sparse_hosts_opens_no_more(self):
        self.start()
        self.assertGreaterEqual(self.rank(self.hosts(11), 'p', SLOTS)[0], 11)
        self.assertLessEqual(
            set(self.rank(self.hosts(12), 'p', SLOTS)), set(range(12))
        )
        self.assertLess(self.rank(self.hosts(12), 'p')[0], 12)

    def test_hosts_that_it_shares_or_half_fills_do_not_count(self):
        self.start()
        friend = project_in(shard('p'))
        for hosts in (
            [host(n, 'p', friend) for n in range(20)],
            [host(n, 'p', vcpus=SLOTS // 2) for n in range(20)],
        ):
            self.assertEqual(20, self.rank([*hosts, host(20)], 'p', SLOTS)[0])

    def test_a_trusted_project_and_a_large_group_are_not_held_back(self):
        self.start({'projects': {'p': {'trusted': True}}})
        self.assertGreaterEqual(self.rank(self.hosts(20), 'p', SLOTS)[0], 20)
        self.start()
        members = [nova_objects.new_uuid() for _ in range(25)]
        group = nova_objects.group('anti-affinity', members)
        spec = nova_objects.spec(
            project='p', num_instances=25, instance_group=group
        )
        placed = self.running.place(self.hosts(12), spec, members)
        self.assertEqual(25, len({each[0] for each in placed}))


class StartTest(ShardTestCase):
    def assertStops(self, words, *args, **kwargs):
        error = self.assertRaises(
            exception.InvalidConfiguration, *args, **kwargs
        )
        self.assertIn(words, str(error))

    def test_settings_that_would_do_nothing_stop_the_scheduler(self):
        for option in {'spill': 'refuse'}, {'tenant': 'domain'}:
            self.assertStops(
                'does nothing', self.start, draw='uniform', **option
            )
        self.assertStops('needs Keystone', self.start, tenant='domain')
        dedicated = {'projects': {'p': {'dedicated': True}}}
        self.assertStops(
            '"dedicated"', self.labelled, dedicated, base.LABELS_ALONE
        )

    def test_without_labels_a_broken_policy_stops_it_only_if_it_dedicates(
        self,
    ):
        self.start('porjects: {}  # dedicated')
        self.assertEqual(1, len(self.lines('Running without a policy')))
        self.assertStops(
            'line 1', self.start, 'porjects: {p: {dedicated: true}}'
        )

    def test_without_labels_a_policy_that_comes_later_is_read(self):
        policy = self.useFixture(base.PolicyFile('projects: {}'))
        policy.path.unlink()
        self.start(policy_file=policy.path)
        self.assertEqual(1, len(self.lines('Running without a policy')))
        self.assertEqual([0], self.rank([host(0, 'other')], 'p'))
        policy.replace({'projects': {'p': {'dedicated': True}}})
        self.assertEqual([], self.rank([host(0, 'other')], 'p'))
