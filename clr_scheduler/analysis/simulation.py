"""Replay a workload under one policy, with victims and their attackers.

An attacker's instances are load for as long as he holds them. Most attackers
hold them for an instant, so they can share a replay without disturbing each
other. One who stays, or whose builds fail, needs a replay of his own.
"""

import collections
from collections.abc import Callable
from collections.abc import Sequence
import dataclasses
import itertools
import random

from clr_scheduler import placement
from clr_scheduler.analysis import attackers
from clr_scheduler.analysis import campaign
from clr_scheduler.analysis import events
from clr_scheduler.analysis import fleet
from clr_scheduler.analysis import lifecycle
from clr_scheduler.analysis import outcomes
from clr_scheduler.analysis import policies
from clr_scheduler.analysis import population
from clr_scheduler.analysis import workload
from clr_scheduler.analysis.events import Phase

VICTIM_GAP_S = 1800
VICTIM_LIFE_S = 30600


@dataclasses.dataclass(frozen=True, kw_only=True)
class Experiment:
    """The fleet, workload and victim that every policy is tried on."""

    hosts: Sequence[fleet.Size]
    #: For each host, the instances that it holds from start to end.
    residents: Sequence[Sequence[fleet.LaunchRequest]] = ()
    #: Each host's vCPUs before the allocation ratio, if that is not 1.
    cores: Sequence[float] = ()
    #: How many hosts abort every build.
    faulty_hosts: int = 0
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
    changes: lifecycle.Changes = dataclasses.field(
        default_factory=lifecycle.Changes
    )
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
            experiment.cores,
            experiment.faulty_hosts,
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
        self._clock = events.Events(
            experiment.launches[0].arrival_s, experiment.end_s, self._advance
        )
        self._outcome = outcomes.Outcome()
        self._lifecycle = lifecycle.Lifecycle(
            self._policy,
            self._clock,
            self._outcome,
            experiment.changes,
            experiment.limits.group_quota,
            self._rng,
            random.Random(f'{seed} changes'),
        )
        self._advance(self._clock.now)

    def run(
        self, progress: Callable[[float], object] | None = None
    ) -> outcomes.Outcome:
        """Replay the workload, and return what was counted.

        ``progress`` is called now and then with the part that is done.
        """
        experiment = self._experiment
        self._clock.schedule(
            max(experiment.start_s - VICTIM_GAP_S, self._clock.now),
            Phase.VICTIM,
            self._expect_victim,
            experiment.start_s,
        )
        total, reported = len(experiment.launches) * experiment.copies, 0
        for batch in workload.batches(experiment.launches, experiment.copies):
            self._clock.run_until(batch[0].arrival_s, Phase.LAUNCH)
            self._launch_batch(batch)
            percent = 100 * self._outcome.launches // total
            if progress and percent > reported:
                reported = percent
                progress(percent / 100)
        self._clock.run_until(experiment.end_s, Phase.END)
        return self._outcome

    def _advance(self, until: float) -> None:
        span = max(until - max(self._clock.now, self._experiment.start_s), 0)
        self._outcome.server_s += span * self._fleet.running
        self._outcome.least_server_s += span * self._fleet.fewest_hosts()
        self._outcome.fleet_s += span * len(self._fleet.node)
        self._fleet.builds.advance(until)
        self._policy.advance(until)

    def _launch_batch(self, batch: list[workload.Launch]) -> None:
        request = self._population.request(batch)
        measured = self._clock.now >= self._experiment.start_s
        self._policy.meet(request)
        policy = self._policy if measured else self._first_policy
        spills = policy.spills
        self._lifecycle.launch(
            request, [each.lifetime_s for each in batch], policy
        )
        if measured:
            self._outcome.measured_launches += len(batch)
            self._outcome.spills += policy.spills - spills

    def _sample_hosts(self) -> None:
        groups = self._fleet.affinity_groups
        self._outcome.groups += len(groups)
        self._outcome.stuck_groups += sum(
            not self._fleet.fits(host, sizes[-1])
            for (host, _, _), sizes in groups.items()
        )
        self._outcome.vcpus_per_core += self._fleet.busiest_vcpus_per_core()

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
        self._clock.schedule(
            time, Phase.VICTIM, self._add_victim, victim, waiting
        )

    def _add_victim(
        self,
        victim: fleet.LaunchRequest,
        waiting: dict[str, campaign.Campaign],
    ) -> None:
        self._sample_hosts()
        for name, attacker in self._attackers.items():
            if attacker.is_early and not attacker.stays:
                self._ambush(name, victim)
        hosts, spilled = self._launch_victim(victim, self._rng)
        for host in hosts:
            end = self._clock.now + VICTIM_LIFE_S
            self._clock.schedule(
                end, Phase.DELETE, self._fleet.remove, host, victim
            )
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
        self._expect_victim(self._clock.now + VICTIM_GAP_S)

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
        started = itertools.compress(hosts, self._fleet.build(hosts, victim))
        return list(started), self._policy.spills > spills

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
                time = self._clock.now + delay
                self._clock.schedule(
                    time, Phase.ATTACK, self._probe, attack, request
                )
            # A trial that the workload's end cuts short is never scored.
            self._clock.schedule(time, Phase.ATTACK, self._score, name, attack)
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
