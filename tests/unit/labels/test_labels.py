"""SecurityLabelFilter, against a plain statement of the rules."""

import random

from tests import base
from tests.unit import nova_objects

LEVELS = ['public', 'internal', 'confidential', 'secret']
COMPARTMENTS = ['a', 'b', 'c']
TIERS = ['gold', 'silver']
CLEARED = {
    'projects': {
        'project': {
            'clearance': {'level': 'secret', 'compartments': ['a', 'b']}
        },
        'gold': {'label': {'tier': 'gold'}},
    }
}


def host(number, *metadata, **kwargs):
    return nova_objects.host(
        number, aggregates=map(nova_objects.aggregate, metadata), **kwargs
    )


def allowed(project, asked, aggregates):
    """The rules, on plain data. "junk" stands for an unknown key or value."""
    if any('junk' in each for each in asked + aggregates):
        return False
    labels = [project['label'], *asked]
    level = max(LEVELS.index(each.get('level', 'public')) for each in labels)
    wanted = {c for each in labels for c in each.get('compartments', [])}
    clearance = project['clearance']
    if level > LEVELS.index(clearance['level']):
        return False
    if wanted - set(clearance['compartments']):
        return False

    def highest(*keys):
        given = [a[key] for a in aggregates for key in keys if key in a]
        return max(map(LEVELS.index, given), default=0)

    offered = {c for a in aggregates for c in a.get('compartments', [])}
    tiers = {t for a in aggregates for t in a.get('tiers', [])}
    return (
        highest('level') <= level <= highest('level', 'max_level')
        and wanted <= offered
        and bool(wanted) == bool(offered)
        and (not tiers or project['label'].get('tier') in tiers)
    )


class Cases(random.Random):
    def some(self, names, chance):
        return [name for name in names if self.random() < chance]

    def project(self):
        low, high = sorted(self.choices(range(4), k=2))
        label = {
            'level': LEVELS[low],
            'compartments': self.some(COMPARTMENTS, 0.1),
        }
        if self.random() < 0.5:
            label['tier'] = self.choice(TIERS)
        more = label['compartments'] + self.some(COMPARTMENTS, 0.7)
        return {
            'label': label,
            'clearance': {'level': LEVELS[high], 'compartments': more},
        }

    def asked(self):
        fields = {
            'level': self.random() < 0.3 and self.choice(LEVELS),
            'compartments': self.some(COMPARTMENTS, 0.08),
            'junk': self.random() < 0.02,
        }
        return {key: value for key, value in fields.items() if value}

    def aggregate(self):
        low, high = sorted(self.choices(LEVELS, k=2), key=LEVELS.index)
        fields = {
            'level': self.random() < 0.5 and low,
            'max_level': self.random() < 0.6 and high,
            'compartments': self.some(COMPARTMENTS, 0.15),
            'tiers': self.some(TIERS, 0.1),
            'junk': self.random() < 0.02,
        }
        return {key: value for key, value in fields.items() if value}

    def typed(self, text):
        text = self.choice([str.lower, str.upper, str.title])(text)
        return self.choice(['', ' ']) + text + self.choice(['', ' '])

    def keys(self, plain):
        keys = {'unrelated': 'secret'}
        for key, value in plain.items():
            if key == 'junk':
                key, value = self.choice(
                    [
                        ('tier', 'gold'),
                        ('levels', 'public'),
                        ('level', 'sceret'),
                        ('level', ''),
                        ('compartments', ','),
                        ('compartments', 'a;b'),
                    ]
                )
            values = value if isinstance(value, list) else [value]
            keys[self.typed(f'clr:{key}')] = ','.join(map(self.typed, values))
        return keys


class PropertyTest(nova_objects.TestCase):
    def test_the_filter_admits_exactly_what_the_rules_allow(self):
        rng = Cases(1995)
        projects = {f'p{n}': rng.project() for n in range(100)}
        manager = self.labelled(
            {'projects': projects}, base.LABELS_ALONE
        ).host_manager
        projects['unlisted'] = {
            'label': {},
            'clearance': {'level': 'public', 'compartments': []},
        }
        pool = [rng.aggregate() for _ in range(120)]
        pool = [
            (plain, nova_objects.aggregate(rng.keys(plain))) for plain in pool
        ]
        fleet = {}
        for number in range(300):
            chosen = rng.sample(pool, rng.randint(0, 3))
            state = nova_objects.host(
                number, aggregates=[real for _, real in chosen]
            )
            fleet[state] = [plain for plain, _ in chosen]

        admitted = 0
        for _ in range(10_000):
            name = rng.choice(list(projects))
            flavor, hint = rng.asked(), rng.asked()
            hints = {key: [value] for key, value in rng.keys(hint).items()}
            if rng.random() < 0.2:
                hints['_nova_check_type'] = ['rebuild']
            request = nova_objects.spec(
                project=name,
                extra_specs=rng.keys(flavor),
                scheduler_hints=hints,
            )
            hosts = rng.sample(list(fleet), 10)
            expected = {
                h
                for h in hosts
                if allowed(projects[name], [flavor, hint], fleet[h])
            }
            self.assertEqual(
                expected, set(manager.get_filtered_hosts(hosts, request))
            )
            admitted += len(expected)
        self.assertTrue(5_000 < admitted < 50_000, admitted)


class LabelTest(nova_objects.TestCase):
    def test_lambda_is_kept_inside_a_label_class(self):
        hosts = [nova_objects.running(n) for n in range(8)]
        hosts += [host(n, {'clr:level': 'secret'}) for n in range(8, 14)]
        firsts = self.firsts_of_projects(
            {'label': {'level': 'secret'}}, hosts, open_hosts=4
        )
        self.assertUniform(range(8, 12), firsts)

    def test_lambda_is_kept_inside_a_tier(self):
        hosts = [nova_objects.running(n) for n in range(200)]
        hosts += [host(n, {'clr:tiers': 'gold'}) for n in range(200, 206)]
        firsts = self.firsts_of_projects(
            {'label': {'tier': 'gold'}}, hosts, open_hosts=4
        )
        self.assertUniform(range(200, 204), firsts)

    def firsts_of_projects(self, entry, hosts, **options):
        projects = {nova_objects.new_uuid(): entry for _ in range(400)}
        scheduler = self.labelled(
            {'projects': projects}, draw='uniform', **options
        )
        return [
            scheduler.choose(hosts, nova_objects.spec(project=p))
            for p in projects
        ]

    def test_a_tier_falls_back_only_once_its_hosts_are_full(self):
        hosts = [nova_objects.running(0), host(1, {'clr:tiers': 'silver'})]
        hosts.append(host(2, {'clr:tiers': 'silver,gold'}, size=(3, 9999, 99)))
        placed = self.labelled(CLEARED).place(
            hosts, nova_objects.spec(project='gold', num_instances=5)
        )
        self.assertEqual([2, 2, 2, 0, 0], [each[0] for each in placed])
        self.assertEqual(1, len(self.lines('Only 1 hosts were eligible')))

    def test_each_value_of_a_hint_counts(self):
        hosts = [
            host(0, {'clr:level': 'secret', 'clr:compartments': 'a'}),
            host(1, {'clr:level': 'secret', 'clr:compartments': 'a,b'}),
            host(2, {'clr:level': 'internal', 'clr:compartments': 'a,b'}),
        ]
        hints = {
            'clr:level': ['secret', 'internal'],
            'clr:compartments': ['a', 'b'],
        }
        scheduler = self.labelled(CLEARED)
        self.assertEqual(
            [1],
            scheduler.rank(hosts, nova_objects.spec(scheduler_hints=hints)),
        )
        empty = nova_objects.spec(scheduler_hints={'clr:level': []})
        self.assertEqual([], scheduler.rank([host(0)], empty))

    def test_an_inverted_range_takes_nothing_and_warns_once(self):
        hosts = [host(0, {'clr:level': 'secret', 'clr:max_level': 'public'})]
        scheduler = self.labelled(CLEARED)
        for level in LEVELS:
            request = nova_objects.spec(extra_specs={'clr:level': level})
            self.assertEqual([], scheduler.rank(hosts, request))
        (line,) = self.lines('Host 0 takes no instances')
        self.assertIn("aggregate 'aggregate', clr:max_level is below", line)

    def test_a_move_is_refused_if_its_flavor_cannot_be_read(self):
        request = nova_objects.spec(requested_destination=nova_objects.move())
        self.assertEqual([], self.labelled(CLEARED).rank([host(0)], request))
        self.assertEqual(
            1, len(self.lines('current flavor could not be read'))
        )

    def test_novas_extra_spec_filters_pass_our_keys_by(self):
        scheduler = self.labelled(
            CLEARED,
            'enabled_filters = ComputeCapabilitiesFilter,'
            'AggregateInstanceExtraSpecsFilter,SecurityLabelFilter,'
            'OpenServerFilter',
        )
        hosts = [
            host(0, {'clr:max_level': 'secret', 'clr:compartments': 'a,b'})
        ]
        asked = {'clr:level': 'internal', 'clr:compartments': 'b'}
        self.assertEqual(
            [0], scheduler.rank(hosts, nova_objects.spec(extra_specs=asked))
        )


class ReasonTest(nova_objects.TestCase):
    def reason(self, hosts, **kwargs):
        request = nova_objects.spec(**kwargs)
        self.assertEqual([], self.labelled(CLEARED).rank(hosts, request))
        (line,) = self.lines(request.instance_uuid)
        return line.split(': ', 1)[1]

    def test_above_clearance(self):
        self.assertEqual(
            "the label secret[c] is above the project's clearance secret[a,b]",
            self.reason(
                [host(0)],
                extra_specs={'clr:level': 'secret', 'clr:compartments': 'c'},
            ),
        )

    def test_no_matching_host(self):
        hosts = [host(n) for n in range(3)]
        hosts.append(host(3, {'clr:level': 'secret', 'clr:tiers': 'gold'}))
        self.assertEqual(
            'no host takes the label secret: host level is lower (0 and 2 '
            'more); host is reserved for another tier (3)',
            self.reason(hosts, extra_specs={'clr:level': 'secret'}),
        )

    def test_a_tenants_text_stays_on_one_short_line(self):
        forged = 'x\nERROR \x1b[31m' + 'y' * 9999
        for hints in {'clr:level': [forged]}, {f'clr:{forged}': ['x']}:
            reason = self.reason([host(0)], scheduler_hints=hints)
            self.assertTrue(reason.isprintable())
            self.assertLess(len(reason), 200)
        self.assertEqual(
            [], [x for x in self.lines('') if x.startswith('ERROR')]
        )
