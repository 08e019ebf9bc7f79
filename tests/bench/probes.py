"""Measure whom ``clr audit --since 24h`` lists: attackers, and real tenants.

It replays two days of a trace as the reference experiment does, and audits the
second day. Each attack is audited by itself, among that day's other tenants.
"""

import argparse
import collections
import dataclasses
import itertools
import pathlib
import random

from msgspec.structs import replace

from clr_scheduler.analysis import attackers
from clr_scheduler.analysis import campaign
from clr_scheduler.analysis import fleet
from clr_scheduler.analysis import population
from clr_scheduler.analysis import traces
from clr_scheduler.analysis import workload
from clr_scheduler.analysis.events import Phase
from clr_scheduler.analysis.workload import DAY_S
from clr_scheduler.cli import output
from clr_scheduler.cloud import history
from clr_scheduler.operations import probes
from tests import replays

HOSTS, PARTS = 400, 4
VICTIM = fleet.LaunchRequest('victim', fleet.Size(2, 3584), count=10)
#: The part of the returning tenants' batches that are in a server group.
GROUP_SHARE = 0.2
CANDIDATES = 2, 3, 4, 5, 6, 8, 10, 15, 20, 25, 30, 40, 50


class Fleet(replays.Fleet):
    """Keeps an attack's stays apart from those of the tenants."""

    def __init__(self, *args):
        #: The first launch of the attack, and whether he is clearing up.
        self.attack = self.is_over = None
        self._groups = {}
        super().__init__(*args)

    def time(self):
        # An attacker's steps take a second each, so that they have an order.
        self.now += self.attack is not None
        return super().time()

    def group_of(self, request):
        if not request.members:
            self._groups[request.tenant] = super().group_of(request)
        return self._groups[request.tenant]

    def end(self, number):
        # What he holds at the end, he keeps.
        if not self.is_over:
            super().end(number)


class Trials:
    """Runs every attacker against a number of victims."""

    def __init__(self, replay, launches, victims):
        self._replay, self._launches = replay, launches
        #: For each attack, its attacker and the numbers of its stays.
        self.attacks = []
        for number in range(victims):
            # The last has time left for the patient attackers.
            time = DAY_S + 60 + number * 48000 // victims
            replay.clock.schedule(time, Phase.VICTIM, self._attack, number)

    def _attack(self, number):
        replay, clock = self._replay, self._replay.clock
        for name, attacker in attackers.ATTACKERS.items():
            victim = dataclasses.replace(VICTIM, project=f'{name} {number}')
            attack = campaign.Campaign(
                name,
                replay.policy,
                victim,
                self._launches,
                campaign.Limits(new_accounts=not attacker.aged),
                replay.rng,
            )
            own = []
            self.attacks.append((name, victim.project, own))
            self._record(own, self._strike, attacker, attack)
            if attacker.patient:
                for delay, request in attacker.requests(attack):
                    step = self._record, own, self._probe, attack, request
                    clock.schedule(clock.now + delay, Phase.ATTACK, *step)

    def _record(self, own, action, *args):
        hosts = self._replay.fleet
        hosts.attack = len(hosts.stays)
        action(*args)
        own += range(hosts.attack, len(hosts.stays))
        hosts.attack, hosts.now = None, self._replay.clock.now

    def _strike(self, attacker, attack):
        replay = self._replay
        attacker.prepare(attack)
        hosts = replay.policy.launch(attack.victim, replay.rng)
        attack.see_victim(hosts)
        if not attacker.patient:
            attacker.strike(attack)
        replay.fleet.is_over = True
        attack.delete_all()
        for host in hosts:
            replay.fleet.remove(host, attack.victim)
        replay.fleet.is_over = False

    @staticmethod
    def _probe(attack, request):
        attack.launch(request)
        attack.delete_all()


def replayed(launches, part, returning, victims=0, attack_vms=0):
    """Return the replay of one part of a trace, and the attacks in it."""
    replay = replays.Replay(HOSTS, part, kind=Fleet)
    attacks = Trials(replay, attack_vms, victims).attacks
    people = population.Population(
        random.Random(part), returning, GROUP_SHARE * returning, 10
    )
    for batch in workload.batches(workload.part_of(launches, part, PARTS), 1):
        lives = [each.lifetime_s for each in batch]
        replay.launch(batch[0].arrival_s, people.request(batch), lives)
    return replay, attacks


def tenants_of(replay, attacks):
    """Return the day's tenancy without the attacks, its stays and start."""
    theirs = {number for *_, own in attacks for number in own}
    stays = [s for n, s in enumerate(replay.fleet.stays) if n not in theirs]
    cloud = replay.cloud(stays, DAY_S)
    tenancy = replays.audit(cloud).tenancy
    return tenancy, history.stays(cloud), history.start(cloud, DAY_S)


def sweep(launches, parts):
    """Print the part of the tenants that each threshold would list."""
    for returning in False, True:
        found = [
            each
            for part in parts
            for each in probes.activities(
                *tenants_of(*replayed(launches, part, returning))
            )
        ]
        output.show_table(
            f'Listed, of {len(found)} {_kind(returning)}',
            ['Threshold', *probes.Sign],
            (
                [least, *(_share(found, s, least) for s in probes.Sign)]
                for least in CANDIDATES
            ),
        )


def _share(found, sign, least):
    return f'{sum(a.signs[sign] >= least for a in found) / len(found):.2%}'


def measure(launches, parts, victims, attack_vms):
    """Print how many tenants, and how many attacks, are listed."""
    tenants = collections.defaultdict(collections.Counter)
    names = *attackers.ATTACKERS, 'all attackers'
    caught = {name: collections.Counter() for name in names}
    for part, returning in itertools.product(parts, (False, True)):
        replay, attacks = replayed(
            launches, part, returning, victims * returning, attack_vms
        )
        tenancy, stays, since = day = tenants_of(replay, attacks)
        counts = tenants[_kind(returning)]
        counts['all'] += len(list(probes.activities(*day)))
        for each in probes.find(*day):
            counts.update(['listed', *each.signs])
        for name, victim, numbers in attacks:
            own = [replay.fleet.stays[n] for n in numbers]
            own = [replace(s, server=f'{name} {s.server}') for s in own]
            accounts = {each.project for each in own} - {victim}
            signs = {
                sign
                for each in probes.find(tenancy, stays + own, since)
                if each.project in accounts
                for sign in each.signs
            }
            for row in name, 'all attackers':
                caught[row].update(['all', *['listed'] * bool(signs), *signs])
    columns = ['all', 'listed', *probes.Sign]
    for title, rows in ('Tenants', tenants), ('Attacks', caught):
        output.show_table(
            title,
            ['', *columns],
            ([name, *map(rows[name].__getitem__, columns)] for name in rows),
        )


def _kind(returning):
    return 'returning projects' if returning else "trace's tenants"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add('trace', type=pathlib.Path)
    add('--parts', type=int, nargs='+', choices=range(PARTS), default=[2, 3])
    add('--sweep', action='store_true', help='try thresholds on the tenants')
    add('--victims', type=int, default=4, help='in each part')
    add('--attack-vms', type=int, default=50)
    args = parser.parse_args()
    launches = list(
        itertools.takewhile(
            lambda each: each.arrival_s < 2 * DAY_S, traces.read(args.trace)
        )
    )
    if args.sweep:
        sweep(launches, args.parts)
    else:
        measure(launches, args.parts, args.victims, args.attack_vms)


if __name__ == '__main__':
    main()
