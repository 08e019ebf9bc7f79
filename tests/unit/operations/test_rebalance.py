"""``clr rebalance`` on snapshots, against the rules in ``replay``."""

import collections
import itertools

from msgspec.structs import replace

from clr_scheduler.cloud import state
from tests import base
from tests import states
from tests.states import project
from tests.unit.operations import operator_base
from tests.unit.operations import replay
from tests.unit.operations.test_tenancy import MATE
from tests.unit.operations.test_tenancy import RIVAL

#: The letters of ``drawn``. a is in the shard of A.
OWNERS = {'A': 1, 'a': MATE, 'B': RIVAL}


def drawn(*hosts, slots=8, **fields):
    """A cloud in which each letter is an instance, named as in A0-2."""
    servers = [
        states.server(f'{letter}{host}-{place}', host, OWNERS[letter])
        for host, letters in enumerate(hosts)
        for place, letter in enumerate(letters)
    ]
    size = states.HOST | {'VCPU': slots}
    return states.cloud(len(hosts), servers, size=size, **fields)


def change(cloud, name, /, **fields):
    (n,) = (n for n, each in enumerate(cloud.servers) if each.name == name)
    cloud.servers[n] = replace(cloud.servers[n], **fields)


def group(cloud, policy, *names):
    members = [each.id for each in cloud.servers if each.name in names]
    cloud.groups.append(state.Group(policy, policy, members))


class TestCase(operator_base.TestCase):
    def plan(self, world, words='', **options):
        """The report for a world or a cloud. Its moves must keep the rules."""
        if isinstance(world, state.Cloud):
            world = replay.World(world)
        projects = collections.defaultdict(dict)
        for each in world.dedicated:
            projects[each]['dedicated'] = True
        for each in world.secret & world.cloud.projects.keys():
            projects[each]['label'] = {'level': 'secret'}
        settings = {
            'secret': replay.KEY,
            'open_hosts': 2 * world.shards,
            'spill': world.spill,
        }
        filters = [replay.FILTER] * world.filtered
        self.given(world.cloud, projects, filters, **settings | options)
        if world.cells:
            rows = (f'| cell | {c} | {h} |\n' for h, c in world.cells.items())
            (self.folder / 'cells').write_text('+---+\n' + ''.join(rows))
            words += f' --cells {self.folder / "cells"}'
        report = self.report(f'rebalance {words}')
        self.assertEqual([], list(world.broken_rules(report['moves'])))
        self.after = world.after(report['moves'])
        return report

    def moves(self, *args, **options):
        found = self.plan(*args, **options)['moves']
        return [f'{each["name"]} {each["to"]}' for each in found]


class PropertyTest(TestCase):
    def test_every_move_keeps_the_rules_and_every_mixed_host_is_told(self):
        moves = mixed = 0
        for seed in range(25):
            report = self.plan(world := replay.world(seed))
            ends = {
                host for m in world.cloud.migrations for host, _ in m.nodes
            }
            told = {each['host'] for each in report['left']}
            self.assertEqual(set(), self.after.mixed() - told - ends, seed)
            self.assertEqual(
                [len(world.pairs()), len(self.after.pairs())],
                [report[k]['project_pairs'] for k in ('before', 'after')],
            )
            # Only a move for a label's sake may make things worse.
            if not world.secret:
                self.assertLessEqual(self.after.mixed(), world.mixed(), seed)
            moves += len(report['moves'])
            mixed += len(self.after.mixed())
        self.assertTrue(moves > 500 and mixed > 20, (moves, mixed))

    def test_with_room_it_finishes_in_one_run_or_in_many(self):
        for seed in range(6):
            world, moved = replay.world(seed, hard=False), []
            self.assertEqual(bool(world.mixed()), bool(self.moves(world)))
            self.assertEqual(set(), self.after.mixed())
            self.assertEqual([], self.moves(self.after))
            while night := self.plan(world, '--max-moves 7')['moves']:
                self.assertLessEqual(len(night), 7)
                moved += (each['server'] for each in night)
                self.assertEqual(len(moved), len(set(moved)), seed)
                world = self.after
            self.assertEqual(set(), world.mixed())

    def test_a_second_run_finds_nothing_where_hosts_stay_mixed(self):
        # These are clouds in which one pass of the planner is not the best.
        for seed in 9, 13, 16:
            self.assertNotEqual([], self.moves(replay.world(seed)))
            self.assertNotEqual(set(), self.after.mixed())
            self.assertEqual([], self.moves(self.after), seed)

    def test_one_project_is_protected_with_a_part_of_the_moves(self):
        world = replay.World(states.spread(40, 0.4))
        sizes = collections.Counter(s.project for s in world.cloud.servers)
        for chosen, size in sizes.most_common()[:30:6]:
            report = self.plan(world, f'--project {chosen}')
            self.assertIn(chosen, itertools.chain(*world.pairs()))
            self.assertNotIn(chosen, itertools.chain(*self.after.pairs()))
            self.assertLess(len(report['moves']), 2 * size + 12)
            self.assertEqual([], self.moves(self.after, f'--project {chosen}'))

    def test_a_hundred_spread_hosts(self):
        world = replay.World(states.spread(100, 0.4))
        report = self.plan(world)
        moves, before, after = (
            report[k] for k in ('moves', 'before', 'after')
        )
        self.assertEqual(set(), self.after.mixed())
        self.assertGreater(before['large_projects_share'], 0.9)
        self.assertLess(after['large_projects_share'], 0.1)
        sizes = collections.Counter(s.project for s in world.cloud.servers)
        large = [each for each, size in sizes.items() if size >= 10]
        held = list(map(set, self.after.held().values()))
        meet = [
            any(set(pair) <= each for each in held)
            for pair in itertools.combinations(large, 2)
        ]
        self.assertEqual(sum(meet) / len(meet), after['large_projects_share'])

        self.assertLess(len(moves), 1.05 * world.fewest_moves())
        half = world.after(moves[: len(moves) // 2])
        self.assertLess(len(half.pairs()), len(world.pairs()) / 3)
        empty = sorted(k for k, v in self.after.held().items() if not v)
        self.assertEqual((10, empty), (len(empty), report['emptied_hosts']))

    def test_a_cloud_that_is_nine_tenths_full(self):
        sizes = (16, 64), (32, 128), (64, 256)
        self.plan(replay.World(states.spread(30, 0.9, sizes=sizes), shards=4))
        self.assertEqual(set(), self.after.mixed())


class OrderTest(TestCase):
    def test_a_host_is_cleared_before_it_is_filled(self):
        self.assertEqual(
            ['B0-2 h2', 'A1-2 h0'], self.moves(drawn('AAB', 'BBA', 'B'))
        )

    def test_an_empty_host_spares_a_move_beside_a_stranger(self):
        first, _ = self.moves(drawn('AAB', 'BBA', ''))
        self.assertIn(first, ['B0-2 h2', 'A1-2 h2'])
        self.assertIn('1 of the moves', str(self.plan(drawn('AAB', 'BBA'))))

    def test_the_move_that_parts_the_most_projects_is_first(self):
        cloud = drawn('AAB', 'AAB', 'AaB', 'B')
        self.assertEqual(['B2-2 h3'], self.moves(cloud, '--max-moves 1'))
        self.assertEqual(2, self.plan(cloud, '--max-moves 1')['later_moves'])

    def test_a_host_that_is_in_order_is_emptied_if_nothing_else_helps(self):
        cloud = drawn('AAAAAAB', 'A', 'AA')
        self.assertEqual(['A1-0 h2', 'B0-6 h1'], self.moves(cloud))

    def test_no_host_is_crowded_while_another_has_room(self):
        cloud = states.spread(40, 0.15, sizes=[(16, 256)], ratio=8)
        for limit, packed in (2, False), (0, True):
            self.plan(replay.World(cloud), vcpus_per_core=limit)
            most = max(
                n.resources['VCPU'].used for n in self.after.cloud.nodes
            )
            self.assertEqual(packed, most > 2 * 16, most)

    def test_soft_groups_are_kept_where_there_is_a_choice(self):
        for host in 1, 2:
            for policy, to in ('affinity', host), ('anti-affinity', 3 - host):
                cloud = drawn('AAB', 'B', 'B')
                group(cloud, f'soft-{policy}', 'B0-2', f'B{host}-0')
                self.assertEqual([f'B0-2 h{to}'], self.moves(cloud))

    def test_no_move_crosses_an_aggregate_that_is_named(self):
        for host in 1, 2:
            cloud = drawn('AAB', 'B', 'B', labels=[({}, [0, host])])
            self.assertEqual(
                [f'B0-2 h{host}'], self.moves(cloud, '--within "agg*"')
            )


class ChangeTest(TestCase):
    def test_a_new_key_or_a_new_count_of_shards(self):
        self.plan(replay.World(states.spread(24, 0.3), shards=2))
        done = self.after.cloud
        self.assertEqual([], self.moves(replay.World(done, shards=2)))
        self.assertNotEqual([], self.moves(replay.World(done, shards=4)))
        self.assertEqual(set(), self.after.mixed())
        self.patch(replay, 'KEY', 'another')
        self.assertNotEqual([], self.moves(replay.World(done, shards=2)))
        self.assertEqual(set(), self.after.mixed())

    def test_the_end_of_one_probation(self):
        cloud = drawn('Aaa', '')
        cloud.first_launches.update(dict.fromkeys(cloud.projects, states.NOW))
        self.assertEqual([], self.moves(cloud))
        cloud.first_launches[project(1)] = 0
        self.assertEqual(['A0-0 h1'], self.moves(cloud))

    def test_a_dedicated_project_that_is_on_every_host(self):
        for hosts in ['Aaa', 'ABB', 'AB'], ['Aaa', 'Aa']:
            self.plan(replay.World(drawn(*hosts), dedicated={project(1)}))
            self.assertEqual(set(), self.after.mixed())

    def test_the_uniform_draw_parts_only_dedicated_projects(self):
        world = replay.World(drawn('ABB', 'aB', ''), dedicated={project(1)})
        self.assertEqual(['A0-0 h2'], self.moves(world, draw='uniform'))


class LeftTest(TestCase):
    def why(self, cloud):
        report = self.plan(cloud)
        self.assertEqual(1, self.clr('rebalance')[0])
        return {each['name']: each['detail'] for each in report['left']}

    def test_a_stopped_instance_keeps_its_host_but_a_busy_one_waits(self):
        cloud = drawn('AAB', 'A', 'B')
        change(cloud, 'B0-2', status='SHUTOFF')
        self.assertEqual(['A0-0 h1', 'A0-1 h1'], self.moves(cloud))
        change(cloud, 'B0-2', status='ACTIVE', task='image_snapshot')
        self.assertEqual([], self.moves(cloud))
        self.assertIn('again later', self.why(cloud)['B0-2'])

    def test_an_instance_that_has_moved_lately_can_be_spared(self):
        cloud, day = drawn('AAB', 'A', 'B'), 86400
        b = cloud.servers[2]
        stay = state.Stay(
            b.id, b.project, 'h0', 'h0', states.NOW - 2 * day, None, {}, True
        )
        recent = state.Recent(states.NOW - 3 * day, [stay])
        cloud = replace(cloud, recent=recent)
        self.assertEqual(['B0-2 h2'], self.moves(cloud, '--spare-moved 1d'))
        self.assertEqual(
            ['A0-0 h1', 'A0-1 h1'], self.moves(cloud, '--spare-moved 3d')
        )
        self.assertRefused('--since', self.clr('rebalance --spare-moved 4d'))

    def test_an_unfinished_migration_holds_its_source(self):
        resize = state.Migration(project(RIVAL), [('h0', 'h0'), ('h1', 'h1')])
        cloud = drawn('AAA', 'B', '', migrations=[resize])
        self.assertEqual({}, self.why(cloud))
        self.assertIn('keeps h0 mixed', self.clr('rebalance')[1])
        cloud = drawn('', 'B', 'BBA', migrations=[resize])
        self.assertNotIn('A2-2 h0', self.moves(cloud))

    def test_what_the_operator_skips_is_left_out(self):
        cloud = drawn('AAB', 'A', 'B', 'BB')
        for words in '--skip-server B0-2', f'--skip-project p{RIVAL}':
            self.assertEqual(['A0-0 h1', 'A0-1 h1'], self.moves(cloud, words))
        self.assertEqual([], self.moves(cloud, '--skip-host h0'))
        for host, other in ('h2', 'h3'), ('h3', 'h2'):
            self.assertEqual(
                [f'B0-2 {other}'], self.moves(cloud, f'--skip-host {host}')
            )

    def test_under_refuse_no_move_ends_beside_a_stranger(self):
        cloud = states.spread(8, 0.4, instances=120)
        for spill, joins in ('allow', True), ('refuse', False):
            report = self.plan(replay.World(cloud, spill=spill))
            hosts = {each['to'] for each in report['moves']}
            self.assertEqual(joins, bool(hosts & self.after.mixed()))
            self.assertEqual(joins, 'stays mixed' in str(report['notes']))

    def test_each_reason(self):
        for fields, words in (
            ({'status': 'SHUTOFF'}, 'openstack server migrate'),
            ({'tied_by': 'pci_passthrough:alias'}, 'has pci_passthrough'),
            ({'status': 'VERIFY_RESIZE'}, 'Confirm'),
            ({'task': 'migrating'}, 'being migrated'),
            ({'zone': 'far'}, 'outside the zone'),
            ({'resources': {'VCPU': 8}}, 'Add hosts'),
        ):
            cloud = drawn('AAB', 'B')
            change(cloud, 'A0-0', status='SHUTOFF')
            change(cloud, 'B0-2', **fields)
            self.assertIn(words, self.why(cloud)['B0-2'])
        cloud = drawn('AAABB', 'B')
        group(cloud, 'affinity', 'B0-3', 'B0-4')
        change(cloud, 'A0-0', status='SHUTOFF')
        self.assertIn('affinity group', self.why(cloud)['B0-3'])
        self.assertIn('is down', self.why(drawn('AAB', '', down=[0]))['B0-2'])

    def test_with_fewer_hosts_than_shards_most_are_still_parted(self):
        world = replay.World(states.spread(8, 0.4, instances=200))
        self.plan(world)
        self.assertEqual(8, len(world.mixed()))
        self.assertLess(0, len(self.after.mixed()))
        self.assertLess(len(self.after.mixed()), 5)

    def test_which_flavors_tie_an_instance_to_its_host(self):
        for key, value, ties in (
            ('pci_passthrough:alias', 'gpu:1', True),
            ('hw:mem_encryption', 'True', True),
            ('hw:mem_encryption', 'False', False),
            ('hw:cpu_policy', 'dedicated', False),
        ):
            self.assertEqual(ties, state.tied_by({key: value}) == key)


class CommandTest(TestCase):
    def test_the_tables_the_plot_and_the_status(self):
        cloud = drawn('AAB', 'BBA')
        change(cloud, 'B0-2', name='[red]\x1b[2J')
        self.plan(cloud)
        plot = self.folder / 'plot.svg'
        status, out, _ = self.clr(f'rebalance --plot {plot}')
        self.assertEqual(1, status)
        self.assertRegex(out, r'Mixed hosts +2 +0')
        self.assertIn('[red]', out)
        self.assertNotIn('\x1b', out)
        self.assertIn('Mixed hosts (2 now)', plot.read_text())
        self.plan(self.after)
        status, out, _ = self.clr(f'rebalance --plot {plot}')
        self.assertEqual((0, True), (status, 'Nothing needs' in out))

    def test_a_cloud_with_nothing_in_it(self):
        for hosts in 0, 2:
            self.assertEqual([], self.moves(states.cloud(hosts)))

    def test_refusals(self):
        self.given(drawn('AB'))
        self.assertRefused('key of the shards', self.clr('rebalance'))
        self.given(drawn('AB'), secret='key')
        for words, error in (
            ('--apply', 'cannot be changed'),
            ('--project nobody', 'No project'),
            ('--within nothing', 'No aggregate'),
            (f'--cells {self.conf}', "no cell for the host 'h0'"),
            (f'--cells {self.folder}', 'Cannot read'),
            ('--max-moves 0', 'whole number'),
            ('--plot plot.txt', 'must end in'),
        ):
            self.assertRefused(error, self.clr(f'rebalance {words}'))
        line = f'--snapshot {self.snapshot} --policy-file {self.policy.path}'
        self.assertRefused('--config-file', base.clr(f'rebalance {line}'))
        self.given(drawn('AB'), mode='shadow', label_mode='shadow')
        for verb in 'rebalance', 'enforce':
            self.assertRefused('mode = shadow', self.clr(f'{verb} --apply'))


class EnforceOrderTest(operator_base.TestCase):
    def test_a_stranger_leaves_a_host_before_another_instance_comes(self):
        servers = [
            states.server('secret', 0, extra_specs=operator_base.SECRET),
            states.server('stranger', 1),
        ]
        self.given(
            states.cloud(3, servers, [(operator_base.SECRET, [1])]),
            {project(1): operator_base.CLEARED},
            secret=replay.KEY,
        )
        self.assertEqual(
            [('stranger', 'h2'), ('secret', None)],
            [(s['name'], s['to']) for s in self.report('enforce')['steps']],
        )

    def test_one_host_is_cleared_after_another(self):
        # Four hosts are full of strangers, and the fifth is empty.
        servers = [
            states.server(f's{host}{n}', host, extra_specs=specs)
            for n in range(2)
            for host, specs in enumerate([{}, {}, *[operator_base.SECRET] * 2])
        ]
        size = states.HOST | {'VCPU': 2}
        self.given(
            states.cloud(5, servers, [(operator_base.SECRET, [0, 1])], size),
            {project(1): operator_base.CLEARED},
        )
        steps = self.report('enforce')['steps']
        self.assertEqual({'move'}, {each['action'] for each in steps})
        hosts = [each['host'] for each in steps]
        self.assertEqual(hosts[::2], hosts[1::2])

    def test_task_filters_count_the_moves_before(self):
        servers = [states.server(f's{n}', 0) for n in range(4)]
        self.given(
            states.cloud(2, servers, [(operator_base.SECRET, [0])]),
            filters=['host.instances < 3'],
        )
        self.assertEqual(
            ['move', 'move', 'move', 'nowhere'],
            [each['action'] for each in self.report('enforce')['steps']],
        )
