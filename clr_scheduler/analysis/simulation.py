"""Replay a workload under one policy, with victims and their attackers.

An attacker's instances are load for as long as he holds them. Most attackers
hold them for an instant, so they can share a replay without disturbing each
other. One who stays needs a replay of his own.
"""

import collections
from collections.abc import Callable
from collections.abc import Sequence
import dataclasses
import functools
import heapq
import itertools
import math
import random

from clr_scheduler import placement
from clr_scheduler.analysis import attackers
from clr_scheduler.analysis import campaign
from clr_scheduler.analysis import fleet
from clr_scheduler.analysis import policies
from clr_scheduler.analysis import population
from clr_scheduler.analysis import workload

VICTIM_GAP_S = 1800
VICTIM_LIFE_S = 30600

# The order of events that happen at the same time.
_DELETE, _LAUNCH, _VICTIM, _ATTACK = range(4)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Experiment:
    """The fleet, workload and victim that every policy is tried on."""

    hosts: Sequence[fleet.Size]
    #: For each host, the instances that it holds from start to end.
    residents: Sequence[Sequence[fleet.LaunchRequest]] = ()
    launches: Sequence[workload.Launch]
    #: How many tenants make each launch of the workload.
    copies: int = 1
    settings: placement.Settings = dataclasses.field(
        default_factory=placement.Settings
    )
    victim: fleet.LaunchRequest = dataclasses.field(
        default=fleet.LaunchRequest('victim', fleet.Size(2, 3584), count=10)
    )
    attack_vms: int = 50
    limits: campaign.Limits = dataclasses.field(
        default_factory=campaign.Limits
    )
    #: How many hosts are in the zone that a zoned victim asks for.
    zone_hosts: int = 0
    #: As in ``population.Population``.
    returning: bool = False
    group_share: float = 0
    #: Stock Nova places the launches of the warm-up.
    start_spread: bool = False
    #: Nothing is measured for this long, while the cloud fills.
    warm_up_s: float = 86400

    @property
    def start_s(self) -> float:
        """The time at which measuring starts."""
        return self.launches[0].arrival_s + self.warm_up_s

    @property
    def end_s(self) -> float:
        """The time of the workload's last launch."""
        return self.launches[-1].arrival_s


@dataclasses.dataclass
class Outcome:
    """What one simulation counted."""

    #: Seconds of running hosts, and the least that could have held the load.
    server_s: float = 0
    least_server_s: float = 0
    #: Seconds of all hosts, running or not.
    fleet_s: float = 0
    launches: int = 0
    #: Launches for which no host had room.
    refused: int = 0
    #: Launches since the warm-up, and those of them that spilled.
    measured_launches: int = 0
    spills: int = 0
    #: Sightings of affinity groups, and those with no room for a new member.
    groups: int = 0
    stuck_groups: int = 0
    victims: int = 0
    #: For each victim that was placed, on how many hosts.
    victim_hosts: list[int] = dataclasses.field(default_factory=list)
    #: The sum, over those victims, of their share on their busiest host.
    busiest_shares: float = 0
    #: For each attacker, the trials in which he or the victim spilled.
    spilled: collections.Counter[str] = dataclasses.field(
        default_factory=collections.Counter
    )
    #: For each attacker and trial, how many of the victim's VMs he reached.
    reached: dict[str, list[int]] = dataclasses.field(
        default_factory=lambda: collections.defaultdict(list)
    )


class Simulation:
    """One run of an experiment, with one policy and one seed."""

    def __init__(
        self,
        experiment: Experiment,
        policy: str,
        attacker_names: Sequence[str],
        seed: int,
    ) -> None:
        self._experiment = experiment
        self._attackers = {n: attackers.ATTACKERS[n] for n in attacker_names}
        self._seed, self._rng = seed, random.Random(seed)
        self._fleet = fleet.Fleet(
            experiment.hosts,
            self._rng,
            experiment.residents,
            experiment.zone_hosts,
        )
        self._policy = policies.POLICIES[policy](
            self._fleet,
            dataclasses.replace(
                experiment.settings, secret=self._rng.randbytes(16)
            ),
        )
        self._first_policy = self._policy
        if experiment.start_spread:
            self._first_policy = policies.POLICIES['spread'](
                self._fleet, experiment.settings
            )
        self._population = population.Population(
            random.Random(f'{seed} tenants'),
            experiment.returning,
            experiment.group_share,
            experiment.limits.group_quota,
        )
        self._affinity_groups: list[tuple[float, int, fleet.Size]] = []
        self._events: list[tuple[float, int, int, Callable[[], object]]] = []
        self._numbers = itertools.count()
        self._now = experiment.launches[0].arrival_s
        self._policy.advance(self._now)
        self._outcome = Outcome()

    def run(
        self, progress: Callable[[float], object] | None = None
    ) -> Outcome:
        """Replay the workload, and return what was counted.

        ``progress`` is called now and then with the part that is done.
        """
        experiment = self._experiment
        self._schedule(
            max(experiment.start_s - VICTIM_GAP_S, self._now),
            _VICTIM,
            self._expect_victim,
            experiment.start_s,
        )
        total, reported = len(experiment.launches) * experiment.copies, 0
        for batch in workload.batches(experiment.launches, experiment.copies):
            self._run_until(batch[0].arrival_s, _LAUNCH)
            self._launch_batch(batch)
            percent = 100 * self._outcome.launches // total
            if progress and percent > reported:
                reported = percent
                progress(percent / 100)
        self._run_until(experiment.end_s, math.inf)
        return self._outcome

    def _schedule(
        self,
        time: float,
        phase: int,
        action: Callable[..., object],
        *args: object,
    ) -> None:
        if time <= self._experiment.end_s:
            event: Callable[[], object] = functools.partial(action, *args)
            heapq.heappush(
                self._events, (time, phase, next(self._numbers), event)
            )

    def _run_until(self, time: float, phase: float) -> None:
        while self._events and self._events[0][:2] < (time, phase):
            when, _, _, action = heapq.heappop(self._events)
            self._advance_clock(when)
            action()
        self._advance_clock(time)

    def _advance_clock(self, until: float) -> None:
        if until > self._now:
            span = max(until - max(self._now, self._experiment.start_s), 0)
            self._outcome.server_s += span * self._fleet.running
            self._outcome.least_server_s += span * self._fleet.fewest_hosts()
            self._outcome.fleet_s += span * len(self._fleet.node)
            self._now = until
            self._policy.advance(until)

    def _launch_batch(self, batch: list[workload.Launch]) -> None:
        request, outcome = self._population.request(batch), self._outcome
        measured = self._now >= self._experiment.start_s
        self._policy.meet(request)
        policy = self._policy if measured else self._first_policy
        spills = policy.spills
        hosts = policy.launch(request, self._rng)
        lifetimes = [each.lifetime_s for each in batch]
        self._delete_later(request, hosts, lifetimes)
        outcome.launches += len(batch)
        outcome.refused += len(batch) - len(hosts)
        if measured:
            outcome.measured_launches += len(batch)
            outcome.spills += policy.spills - spills
        if hosts and request.group is placement.GroupPolicy.AFFINITY:
            end = self._now + max(lifetimes[: len(hosts)])
            self._affinity_groups.append((end, hosts[0], request.size))

    def _delete_later(
        self,
        request: fleet.LaunchRequest,
        hosts: list[int],
        lifetimes: list[float],
    ) -> None:
        for host, life in zip(hosts, lifetimes, strict=False):
            self._schedule(
                self._now + life, _DELETE, self._fleet.remove, host, request
            )

    def _count_stuck_groups(self) -> None:
        groups = [g for g in self._affinity_groups if g[0] > self._now]
        self._affinity_groups = groups
        self._outcome.groups += len(groups)
        self._outcome.stuck_groups += sum(
            not self._fleet.fits(host, size) for _, host, size in groups
        )

    def _expect_victim(self, time: float) -> None:
        """Schedule a victim, and let an attacker who stays move in."""
        victim = dataclasses.replace(
            self._experiment.victim, project=f'victim {time}'
        )
        waiting = {
            name: self._begin(name, victim)
            for name, attacker in self._attackers.items()
            if attacker.stays
        }
        self._schedule(time, _VICTIM, self._add_victim, victim, waiting)

    def _add_victim(
        self,
        victim: fleet.LaunchRequest,
        waiting: dict[str, campaign.Campaign],
    ) -> None:
        self._count_stuck_groups()
        for name, attacker in self._attackers.items():
            if attacker.is_early and not attacker.stays:
                self._ambush(name, victim)
        hosts, spilled = self._launch_victim(victim, self._rng)
        self._delete_later(victim, hosts, [VICTIM_LIFE_S] * len(hosts))
        self._outcome.victims += 1
        if hosts:
            counts = collections.Counter(hosts)
            self._outcome.victim_hosts.append(len(counts))
            self._outcome.busiest_shares += max(counts.values()) / len(hosts)
        for name, attacker in self._attackers.items():
            if attacker.stays:
                self._finish(name, waiting[name], hosts, spilled)
            elif not attacker.is_early:
                self._finish(name, self._begin(name, victim), hosts, spilled)
        self._expect_victim(self._now + VICTIM_GAP_S)

    def _launch_victim(
        self, victim: fleet.LaunchRequest, rng: random.Random
    ) -> tuple[list[int], bool]:
        """Return the victim's hosts, and whether it spilled."""
        spills = self._policy.spills
        hosts = self._policy.launch(victim, rng)
        if len(hosts) < victim.count:
            # Nova fails a batch as a whole.
            while hosts:
                self._fleet.remove(hosts.pop(), victim)
        return hosts, self._policy.spills > spills

    def _ambush(self, name: str, victim: fleet.LaunchRequest) -> None:
        attack = self._begin(name, victim)
        # Use a copy of the victim under another name, since a policy may
        # remember where a project has been.
        stand_in = dataclasses.replace(
            victim, project=f'{victim.project} {name}', tenant=victim.project
        )
        hosts, spilled = self._launch_victim(
            stand_in, random.Random(f'{self._seed} {stand_in.project}')
        )
        self._finish(name, attack, hosts, spilled)
        for host in hosts:
            self._fleet.remove(host, stand_in)

    def _begin(
        self, name: str, victim: fleet.LaunchRequest
    ) -> campaign.Campaign:
        """Start an attack, and make the moves that come before the victim."""
        experiment, attacker = self._experiment, self._attackers[name]
        attack = campaign.Campaign(
            name,
            self._policy,
            victim,
            experiment.attack_vms,
            experiment.limits,
            random.Random(f'{self._seed} {name} {victim.project}'),
        )
        if attacker.aged:
            attack.age_s = experiment.settings.probation_days * workload.DAY_S
        attacker.prepare(attack)
        return attack

    def _finish(
        self,
        name: str,
        attack: campaign.Campaign,
        victim_hosts: list[int],
        spilled: bool,
    ) -> None:
        """Make the moves that follow the victim, and score the attack."""
        attacker = self._attackers[name]
        attack.see_victim(victim_hosts)
        attack.spilled |= spilled
        if victim_hosts and attacker.patient:
            for delay, request in attacker.requests(attack):
                time = self._now + delay
                self._schedule(time, _ATTACK, self._probe, attack, request)
            # A trial that the workload's end cuts short is never scored.
            self._schedule(time, _ATTACK, self._score, name, attack)
        elif victim_hosts:
            attacker.strike(attack)
            self._score(name, attack)
        attack.delete_all()

    @staticmethod
    def _probe(
        attack: campaign.Campaign, request: fleet.LaunchRequest
    ) -> None:
        attack.launch(request)
        attack.delete_all()

    def _score(self, name: str, attack: campaign.Campaign) -> None:
        # An attacker whose flavor found no room shows nothing of the policy.
        if attack.landed:
            self._outcome.reached[name].append(
                sum(host in attack.reached for host in attack.victim_hosts)
            )
            self._outcome.spilled[name] += attack.spilled
