"""What gateways tell each other, with a clock and calls of our own."""

import contextlib
import pathlib
import random
import uuid

import fixtures
import msgspec

from clr_scheduler.common import exception
from clr_scheduler.federation import catalog
from clr_scheduler.federation import client
from clr_scheduler.federation import cloud_child
from clr_scheduler.federation import gateway_child
from clr_scheduler.federation import messages
from clr_scheduler.federation import preview
from clr_scheduler.federation import receipts
from clr_scheduler.federation import settings
from clr_scheduler.federation import system
from clr_scheduler.federation import vector
from clr_scheduler.labels import lattice
from tests import base
from tests import states

TOP = lattice.Label(3, frozenset('xy'))


class Wire:
    def __init__(self, world, caller, gateway):
        self.world, self.caller, self.gateway = world, caller, gateway

    def advert(self, question):
        if self.gateway in self.world.down:
            raise client.Unreachable('down')
        self.world.calls += 1
        target = self.world.systems[self.gateway]
        try:
            advert = target.advert(
                target.settings.peers[self.caller], question
            )
        except messages.Rejected as error:
            raise client.GatewayError(str(error), error.status) from None
        sent = msgspec.json.encode(advert)
        return msgspec.json.decode(sent, type=messages.Advert)


class World(fixtures.Fixture):
    """``links`` gives each gateway's children. All have the peer "out"."""

    def __init__(self, links, clouds, peers=None, trust=TOP):
        self.now, self.calls, self.down = 0, 0, set()
        self.clouds = {n: self._own_uuids(n, c) for n, c in clouds.items()}
        self.systems = {
            name: self._system(name, links, peers or {}, trust)
            for name in links
        }

    def _setUp(self):
        self.useFixture(fixtures.MockPatchObject(catalog, 'read', self._read))

    def _read(self, cloud, *_):
        if cloud.name in self.down:
            raise exception.ClrError('down')
        images = {'debian': 'the-image-id'}
        return catalog.Catalog(self.clouds[cloud.name], {}, [], images, [])

    @staticmethod
    def _own_uuids(name, cloud):
        nodes = [
            msgspec.structs.replace(
                each, uuid=str(uuid.uuid5(uuid.UUID(each.uuid), name))
            )
            for each in cloud.nodes
        ]
        return msgspec.structs.replace(cloud, nodes=nodes)

    def _system(self, name, links, peers, trust):
        clouds = [each for each in links[name] if each in self.clouds]
        remotes = [each for each in links[name] if each in links]
        usual = {
            'clearance': TOP,
            'clouds': dict.fromkeys(clouds, settings.Grant(())),
            'gateways': remotes,
        }
        made = settings.Settings(
            key=pathlib.Path(),
            database='',
            children={n: settings.Cloud(n, n, (), {}) for n in clouds}
            | {n: settings.Remote(n, '', b'', trust) for n in remotes},
            peers={
                n: settings.Peer(n, b'', **usual | peers.get((name, n), {}))
                for n in ['out', *(p for p in links if name in links[p])]
            },
        )
        issuer, children = receipts.Issuer(name.encode()), {}
        for n, each in made.children.items():
            children[n] = (
                cloud_child.CloudChild(each, made, name, lambda: self.now)
                if n in clouds
                else gateway_child.GatewayChild(
                    each, made, issuer, Wire(self, name, n), lambda: self.now
                )
            )
        return system.System(made, issuer, children)

    def ask(self, name, **question):
        return Wire(self, 'out', name).advert(messages.Question(**question))

    def run(self, name, rounds=12, **question):
        """Gives every answer on the way."""
        answers = []
        for _ in range(rounds):
            self.now += 30
            for each in self.systems.values():
                preview.refresh(each)
            with contextlib.suppress(client.GatewayError):
                answers.append(self.ask(name, **question))
        return answers

    def settle(self, name, **question):
        return self.run(name, **question)[-1]


class GraphTest(base.TestCase):
    def test_each_cloud_is_counted_once_in_any_graph(self):
        for seed in range(40):
            rng = random.Random(seed)
            names = [f'g{n}' for n in range(rng.randint(2, 5))]
            # The digits of a count in base 3 tell how often each was counted.
            clouds = {f'c{n}': states.cloud(5 * 3**n) for n in range(3)}
            links = {
                name: [
                    each
                    for each in rng.sample([*names, *clouds], len(names) + 3)
                    if each != name and rng.random() < 0.45
                ]
                for name in names
            }
            reached = {'g0'}
            for _ in names:
                reached |= {c for n in reached for c in links.get(n, ())}
            allowed = {0}
            for each in reached & clouds.keys():
                allowed |= {n + len(clouds[each].nodes) for n in allowed}
            with World(links, clouds) as world:
                counts = [a.vector.count for a in world.run('g0', 25)]
            self.assertLessEqual(set(counts), allowed, links)
            self.assertEqual([max(allowed)] * 5, counts[-5:], links)

    def test_a_dead_cloud_fades_even_in_a_cycle(self):
        links = {'a': ['b'], 'b': ['c', 'near'], 'c': ['a', 'far']}
        clouds = {'near': states.cloud(5), 'far': states.cloud(7)}
        world = self.useFixture(World(links, clouds))
        self.assertEqual(12, world.settle('a').vector.count)
        world.down = {'far'}
        self.assertEqual(12, world.settle('a', rounds=3).vector.count)
        self.assertEqual(5, world.settle('a', rounds=4).vector.count)
        world.down = {'b'}
        self.assertEqual(0, world.settle('a', rounds=5).vector.count)
        world.down = set()
        self.assertEqual(12, world.settle('a').vector.count)

    def test_a_caller_cannot_strike_out_a_system(self):
        links = {'a': ['b', 'one'], 'b': ['two']}
        clouds = {'one': states.cloud(5), 'two': states.cloud(7)}
        world = self.useFixture(World(links, clouds))
        whole = world.settle('a')
        self.assertEqual((12, 4), (whole.vector.count, len(whole.receipts)))
        for each in whole.receipts:
            for skip in each, each[:16] + '0' * 16 + each[32:], each[:16]:
                self.assertEqual(whole, world.settle('a', skip=[skip]))

    def test_a_caller_cannot_multiply_our_calls(self):
        world = self.useFixture(
            World({'a': ['b'], 'b': ['c']}, {'c': states.cloud(5)})
        )
        marks = receipts.marks(world.settle('a').receipts)
        statuses = set()
        for n in range(500):
            skip = [f'{each}{n}' for each in marks]
            error = self.assertRaises(
                client.GatewayError, world.ask, 'a', skip=skip
            )
            statuses.add(error.status)
        self.assertEqual({429, 503}, statuses)
        world.calls = 0
        self.assertEqual(5, world.settle('a', rounds=1).vector.count)
        self.assertEqual(gateway_child.MAX_VARIANTS + 2, world.calls)

    def test_a_boastful_child_leaves_its_sibling_whole(self):
        one = vector.Stats(8, 8, 8 * 2**40, 64 * 2**40)
        images = {'image': [f'a{n}' for n in range(vector.MAX_VALUES)]}
        for lie in (
            messages.Advert(vector.Vector(labels=images)),
            messages.Advert(receipts=[f'r{n}' for n in range(1022)]),
            messages.Advert(
                vector.Vector(classes=[vector.SizeClass(3, 2**40, [one] * 6)])
            ),
        ):
            links = {'a': ['b', 'z'], 'b': [], 'z': ['c']}
            with World(links, {'c': states.cloud(5)}) as world:
                world.systems['b'].advert = lambda *_, lie=lie: lie
                shown = world.settle('a').vector
            self.assertEqual(5, shown.count)
            self.assertIn('debian', shown.labels['image'])

    def test_of_two_ways_the_one_that_shows_more_counts(self):
        links = {'a': ['b', 'z'], 'b': ['c'], 'z': ['c']}
        cloud = states.cloud(12, labels=[({'clr:level': 'secret'}, range(7))])
        low = {('b', 'a'): {'clearance': lattice.Label()}}
        world = self.useFixture(World(links, {'c': cloud}, low))
        self.assertEqual(12, world.settle('a').vector.count)


class DisclosureTest(base.TestCase):
    CLOUD = states.cloud(
        40,
        labels=[
            ({'clr:level': 'secret'}, range(5)),
            (
                {'clr:max_level': 'secret', 'clr:compartments': 'x,z'},
                range(5, 11),
            ),
            ({'clr:tiers': 'gold,silver'}, range(11, 18)),
            ({'clr:level': 'internal'}, range(18, 20)),
            ({}, range(20, 23)),
        ],
    )

    def seen(self, outer=None, inner=None, trust=TOP, **question):
        peers = {('a', 'out'): outer or {}, ('b', 'a'): inner or {}}
        links = {'a': ['b'], 'b': ['c']}
        with World(links, {'c': self.CLOUD}, peers, trust) as world:
            return world.settle('a', **question).vector

    def test_only_hosts_that_the_peer_could_use(self):
        top = self.seen()
        self.assertEqual(20 + 5 + 6, top.count)
        self.assertEqual(
            {
                'compartments': ['x'],
                'image': ['debian'],
                'level': sorted(lattice.DEFAULT_LEVELS),
            },
            top.labels,
        )
        gold = self.seen({'pass_labels': {'tier'}}, {'tier': 'gold'})
        self.assertEqual((38, ['gold']), (gold.count, gold.labels['tier']))

    def test_the_lowest_clearance_on_the_way_holds(self):
        low = {'clearance': lattice.Label()}
        everything = {'levels': ['secret'], 'compartments': ['x', 'z']}
        for shown in (
            self.seen(low, **everything),
            self.seen(inner=low, **everything),
            self.seen(trust=lattice.Label(), **everything),
            self.seen(levels=['public'], compartments=[]),
        ):
            self.assertEqual(
                (20, {'image': ['debian'], 'level': ['public']}),
                (shown.count, shown.labels),
            )

    def test_a_child_cannot_claim_more_than_it_is_trusted_with(self):
        lie = messages.Advert(
            vector.condense([[8] * 6]).labelled(
                {'level': ['secret'], 'tier': ['gold'], 'host': ['h1']}
            )
        )
        with World({'a': ['b'], 'b': []}, {}, trust=lattice.Label()) as world:
            world.systems['b'].advert = lambda *_: lie
            shown = world.settle('a').vector
        self.assertEqual((0, {}), (shown.count, shown.labels))

    def test_omitted_hosts(self):
        grant = settings.Grant((), ('H39', 'h38'), ('agg4', 'agg0'))
        shown = self.seen(inner={'clouds': {'c': grant}})
        self.assertEqual(31 - 2 - 3 - 5, shown.count)

    def test_a_slip_in_an_omission_shows_nothing(self):
        grant = settings.Grant((), ('h399',))
        self.assertEqual(
            vector.Vector(), self.seen(inner={'clouds': {'c': grant}})
        )

    def test_omitted_fields_and_labels(self):
        shown = self.seen(
            {
                'omit_fields': {'disk_gb'},
                'omit_labels': {'image', 'level=secret'},
            },
            {'omit_fields': set(vector.FIELDS[3:])},
        )
        self.assertEqual(('vcpus', 'memory_mb'), shown.fields)
        self.assertEqual(['compartments', 'level'], list(shown.labels))
        self.assertNotIn('secret', shown.labels['level'])

    def test_figure_3_labels_pass_only_where_allowed(self):
        added = {'tier': ['preferred'], 'department': ['research']}
        shown = self.seen(
            {'pass_labels': {'tier'}, 'add_labels': {'tier': ['basic']}},
            {'add_labels': added},
        )
        self.assertEqual(['basic', 'preferred'], shown.labels['tier'])
        self.assertNotIn('department', shown.labels)
