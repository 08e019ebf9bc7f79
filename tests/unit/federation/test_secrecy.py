"""What a peer can work out from vectors, under the default settings.

All noise comes from the fake clock and the clouds' names, so runs are alike.
"""

import dataclasses
import itertools
import math
import random

import msgspec

from clr_scheduler.federation import config
from clr_scheduler.federation import messages
from clr_scheduler.federation import records
from clr_scheduler.federation.children import catalog
from clr_scheduler.federation.gateway import routing
from clr_scheduler.labels import lattice
from tests import base
from tests import states
from tests.unit.federation import fakes

HOUR = 3600
#: A sixteenth of a host's vCPUs and memory, and a fiftieth of its disk.
LAUNCH = {'VCPU': 4, 'MEMORY_MB': 4096, 'DISK_GB': 20}


def load(rng, hosts=5):
    return [
        states.server(
            f'vm{host}',
            host,
            resources={
                k: rng.randint(1, v // 2) for k, v in states.HOST.items()
            },
        )
        for host in range(hosts)
    ]


def launch(host):
    return states.server('new', host, resources=LAUNCH)


def solve(stats):
    """Every five whole numbers that have these statistics."""
    least, most = stats.least, stats.most
    total = stats.total - least - most
    squares = stats.squares - least**2 - most**2
    for a in range(least, most + 1):
        gap = math.isqrt(max(2 * (squares - a * a) - (total - a) ** 2, 0))
        b, c = (total - a - gap) // 2, (total - a + gap) // 2
        if a <= b <= c <= most and a * a + b * b + c * c == squares:
            yield [least, a, b, c, most]


class Lender(fakes.FakeFederation):
    """One gateway over one cloud, with the peers "out" and "other"."""

    def __init__(self, cloud, name='c', **grant):
        peers = {('a', 'other'): {'clouds': {name: config.Grant((), **grant)}}}
        super().__init__({'a': [name], 'other': ['a']}, {name: cloud}, peers)
        self.name = name

    def look(self, cloud=None, after=HOUR):
        if cloud:
            self.clouds[self.name] = self._own_uuids(self.name, cloud)
        self.now += after - 30
        return self.settle('a', rounds=1).vector

    def ask_as_other(self):
        return fakes.FakeClient(self, 'other', 'a').advert(messages.Question())


class FlavoredLender(Lender):
    """Lends a small flavor that is labelled secret, and a larger one."""

    def _read(self, cloud, *_):
        amounts = {'ram': 1, 'disk': 1, 'OS-FLV-EXT-DATA:ephemeral': 0}
        flavors = [
            catalog.Flavor(
                '', amounts | {'vcpus': n}, {}, lattice.Label(level)
            )
            for n, level in ((1, 3), (2, 0))
        ]
        return dataclasses.replace(super()._read(cloud), flavors=flavors)

    def route(self, **fields):
        system, size = self.systems['a'], messages.Size(1, 1)
        system.children['c'].projects = lambda _: ['project']
        asked = messages.Submission('k', size, 'debian', **fields)
        task = records.Task('h', 'out', 'pending', False, asked, size, 0, '')
        return routing.choose(system, task, ['c'], [])[0]


class AttackTest(base.TestCase):
    def test_refusals_do_not_give_the_exact_capacity(self):
        cloud = states.cloud(5)
        for node in cloud.nodes:
            node.resources['DISK_GB'] = msgspec.structs.replace(
                node.resources['DISK_GB'], total=25
            )
        with FlavoredLender(cloud) as lender:
            shown = lender.look().overall('disk_gb').total
            # A task of 1 GiB just fits a tenth of this part of n GiB.
            found = next(
                n
                for n in range(110, 130)
                if lender.route(share=10 / n) is None
            )
        self.assertEqual((120, 120), (shown, found - 1))

    def test_a_cleared_gateway_passes_on_no_secret_flavor(self):
        with FlavoredLender(states.cloud(5)) as lender:
            lender.look()
            sizes = lender.ask('a', levels=['public']).sizes
            self.assertEqual([2], [each.vcpus for each in sizes])
            self.assertEqual(2, lender.route(via=['mark']).size.vcpus)
            self.assertEqual(1, lender.route().size.vcpus)

    def test_one_look_gives_no_hosts_free_disk(self):
        for seed in range(8):
            servers = load(random.Random(seed))
            free = sorted(1000 - each.resources['DISK_GB'] for each in servers)
            with Lender(states.cloud(5, servers)) as lender:
                shown = lender.look().overall('free_disk_gb')
            self.assertNotIn(free, list(solve(shown)))

    def test_one_look_gives_no_hosts_size(self):
        cloud, disks = states.cloud(5), [893, 931, 1117, 1788, 1863]
        for node, disk in zip(cloud.nodes, disks, strict=True):
            node.resources['DISK_GB'] = msgspec.structs.replace(
                node.resources['DISK_GB'], total=disk
            )
        with Lender(cloud) as lender:
            shown = lender.look().overall('disk_gb')
        self.assertEqual([[1280] * 5], list(solve(shown)))

    def test_two_looks_do_not_tell_which_host_took_a_launch(self):
        for seed in range(8):
            servers, seen = load(random.Random(seed)), []
            for host in 0, 3:
                with Lender(states.cloud(5, servers)) as lender:
                    lender.look()
                    after = states.cloud(5, [*servers, launch(host)])
                    seen.append(lender.look(after))
            self.assertEqual(*seen)

    def test_a_launch_seldom_shows_and_never_its_size(self):
        shows = 0
        for seed in range(60):
            servers, seen = load(random.Random(seed)), []
            for new in [], [launch(seed % 5)]:
                with Lender(states.cloud(5, servers), f'c{seed}') as lender:
                    before = lender.look().overall('free_vcpus').total
                    seen.append(lender.look(states.cloud(5, servers + new)))
            shows += seen[0] != seen[1]
            drop = before - seen[1].overall('free_vcpus').total
            self.assertNotEqual(LAUNCH['VCPU'], drop)
        self.assertLessEqual(shows, 6)

    def test_asking_often_shows_nothing_new_within_the_hour(self):
        servers = load(random.Random(0))
        with Lender(states.cloud(5, servers)) as lender:
            first = lender.look()
            for n in range(35):
                servers.append(launch(n % 5))
                now = lender.look(states.cloud(5, servers), after=100)
                self.assertEqual(first, now)
            later = lender.look()
        self.assertLess(
            later.overall('free_vcpus').total,
            first.overall('free_vcpus').total,
        )

    def test_days_of_looks_do_not_average_to_the_truth(self):
        def settled(used):
            size = LAUNCH | {'VCPU': used}
            servers = [states.server('vm', 0, resources=size)]
            with Lender(states.cloud(5, servers)) as lender:
                looks = [lender.look() for _ in range(48)]
            return sum(e.overall('free_vcpus').total for e in looks[24:])

        self.assertEqual(settled(12), settled(16))

    def test_two_peers_cannot_subtract_their_way_to_a_host(self):
        cloud = states.cloud(12, load(random.Random(0), 12))
        for omitted, hidden in (1, 0), (4, 0), (5, 5):
            names = tuple(f'h{n}' for n in range(omitted))
            with Lender(cloud, omit_hosts=names) as lender:
                whole, rest = lender.look(), lender.ask_as_other().vector
            self.assertEqual(12 - omitted, rest.count)
            self.assertEqual(hidden, whole.count - rest.count)
            if not hidden:
                self.assertEqual(whole, rest)

    def test_receipts_cannot_single_out_a_small_zone(self):
        cloud = states.cloud(7)
        cloud.nodes[0] = msgspec.structs.replace(cloud.nodes[0], zone='lone')
        links = {'a': ['c'], 'b': ['c']}
        with fakes.FakeFederation(links, {'c': cloud}) as federation:
            whole = federation.settle('a').vector.count
            gaps = {
                whole - federation.ask('a', skip=list(skip)).vector.count
                for skip in itertools.combinations(
                    federation.ask('b').receipts, 1
                )
            }
        self.assertEqual({0, 6}, gaps)
