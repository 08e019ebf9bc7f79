"""What gateways tell each other of their children."""

import random

from clr_scheduler.federation import config
from clr_scheduler.federation import messages
from clr_scheduler.federation import vectors
from clr_scheduler.labels import lattice
from tests import base
from tests import states
from tests.unit.federation import fakes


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
            with fakes.FakeFederation(links, clouds) as federation:
                counts = [a.vector.count for a in federation.run('g0', 25)]
            self.assertLessEqual(set(counts), allowed, links)
            self.assertEqual([max(allowed)] * 5, counts[-5:], links)

    def test_a_caller_cannot_strike_out_a_system(self):
        links = {'a': ['b', 'one'], 'b': ['two']}
        clouds = {'one': states.cloud(5), 'two': states.cloud(7)}
        federation = self.useFixture(fakes.FakeFederation(links, clouds))
        whole = federation.settle('a')
        self.assertEqual((12, 4), (whole.vector.count, len(whole.receipts)))
        for each in whole.receipts:
            for skip in each, each[:16] + '0' * 16 + each[32:], each[:16]:
                self.assertEqual(whole, federation.settle('a', skip=[skip]))

    def test_a_child_that_exaggerates_leaves_its_sibling_whole(self):
        one = vectors.Stats(8, 8, 8 * 2**40, 64 * 2**40)
        images = {'image': [f'a{n}' for n in range(vectors.MAX_VALUES)]}
        for lie in (
            messages.Advert(vectors.Vector(labels=images)),
            messages.Advert(receipts=[f'r{n}' for n in range(1022)]),
            messages.Advert(
                vectors.Vector(
                    classes=[vectors.SizeClass(3, 2**40, [one] * 6)]
                )
            ),
        ):
            links = {'a': ['b', 'z'], 'b': [], 'z': ['c']}
            with fakes.FakeFederation(
                links, {'c': states.cloud(5)}
            ) as federation:
                federation.systems['b'].advert = lambda *_, lie=lie: lie
                shown = federation.settle('a').vector
            self.assertEqual(5, shown.count)
            self.assertIn('debian', shown.labels['image'])

    def test_of_two_ways_the_one_that_shows_more_counts(self):
        links = {'a': ['b', 'z'], 'b': ['c'], 'z': ['c']}
        cloud = states.cloud(12, labels=[({'clr:level': 'secret'}, range(7))])
        low = {('b', 'a'): {'clearance': lattice.Label()}}
        federation = self.useFixture(
            fakes.FakeFederation(links, {'c': cloud}, low)
        )
        self.assertEqual(12, federation.settle('a').vector.count)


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

    def seen(self, outer=None, inner=None, trust=fakes.TOP, **question):
        peers = {('a', 'out'): outer or {}, ('b', 'a'): inner or {}}
        links = {'a': ['b'], 'b': ['c']}
        with fakes.FakeFederation(
            links, {'c': self.CLOUD}, peers, trust
        ) as federation:
            return federation.settle('a', **question).vector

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
            vectors.condense([[8] * 6]).labelled(
                {'level': ['secret'], 'tier': ['gold'], 'host': ['h1']}
            )
        )
        with fakes.FakeFederation(
            {'a': ['b'], 'b': []}, {}, trust=lattice.Label()
        ) as federation:
            federation.systems['b'].advert = lambda *_: lie
            shown = federation.settle('a').vector
        self.assertEqual((0, {}), (shown.count, shown.labels))

    def test_omitted_hosts(self):
        grant = config.Grant((), ('H39', 'h38'), ('agg4', 'agg0'))
        shown = self.seen(inner={'clouds': {'c': grant}})
        self.assertEqual(31 - 2 - 3 - 5, shown.count)

    def test_a_mistake_in_an_omission_shows_nothing(self):
        grant = config.Grant((), ('h399',))
        self.assertEqual(
            vectors.Vector(), self.seen(inner={'clouds': {'c': grant}})
        )

    def test_omitted_fields_and_labels(self):
        shown = self.seen(
            {
                'omit_fields': {'disk_gb'},
                'omit_labels': {'image', 'level=secret'},
            },
            {'omit_fields': set(vectors.FIELDS[3:])},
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
