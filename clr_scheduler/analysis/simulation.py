"""Replay a workload under one policy, with victims and their attackers.

Victims are part of the load. Attackers are not: whatever one launches is taken
back before anybody else does. So attackers don't disturb each other, and each
result is the same whichever others are tried.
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
from clr_scheduler.analysis import fleet
from clr_scheduler.analysis import policies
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
    launches: int = 0
    #: Launches for which no host had room.
    refused: int = 0
    spills: int = 0
    victims: int = 0
    #: For each victim that was placed, on how many hosts.
    victim_hosts: list[int] = dataclasses.field(default_factory=list)
    #: For each attacker and trial, how many of the victim's VMs he reached.
    reached: dict[str, list[int]] = dataclasses.field(
        default_factory=lambda: collections.defaultdict(list)
    )


@dataclasses.dataclass
class _Trial:
    attacker: str
    rng: random.Random
    victim_hosts: list[int] = dataclasses.field(default_factory=list)
    attacker_hosts: set[int] = dataclasses.field(default_factory=set)


class Simulation:
    """One run of an experiment, with one policy and one seed."""

    def __init__(
        self,
        experiment: Experiment,
        policy: str,
        attacker_names: Sequence[str],
        seed: int,
    ) -> None:
        self._experiment, self._attackers = experiment, attacker_names
        self._seed, self._rng = seed, random.Random(seed)
        self._fleet = fleet.Fleet(
            experiment.hosts, self._rng, experiment.residents
        )
        self._policy = policies.POLICIES[policy](
            self._fleet,
            dataclasses.replace(
                experiment.settings, secret=self._rng.randbytes(16)
            ),
        )
        self._events: list[tuple[float, int, int, Callable[[], object]]] = []
        self._numbers = itertools.count()
        self._now = experiment.launches[0].arrival_s
        self._outcome = Outcome()

    def run(
        self, progress: Callable[[float], object] | None = None
    ) -> Outcome:
        """Replay the workload, and return what was counted.

        ``progress`` is called now and then with the part that is done.
        """
        experiment = self._experiment
        self._schedule(experiment.start_s, _VICTIM, self._add_victim)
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
            self._now = until

    def _launch_batch(self, batch: list[workload.Launch]) -> None:
        size = fleet.Size(batch[0].vcpus, batch[0].memory_mb)
        request = fleet.LaunchRequest(batch[0].tenant, size, len(batch))
        before = self._policy.spills
        hosts = self._policy.launch(request, self._rng)
        self._outcome.spills += self._policy.spills - before
        self._delete_later(request, hosts, [each.lifetime_s for each in batch])
        self._outcome.launches += len(batch)
        self._outcome.refused += len(batch) - len(hosts)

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

    def _add_victim(self) -> None:
        self._schedule(self._now + VICTIM_GAP_S, _VICTIM, self._add_victim)
        victim = dataclasses.replace(
            self._experiment.victim, project=f'victim {self._now}'
        )
        early = [n for n in self._attackers if attackers.ATTACKERS[n].ambushes]
        for name in early:
            self._attack_before(name, victim)
        hosts = self._policy.launch(victim, self._rng)
        # Nova fails a batch as a whole.
        placed = len(hosts) == victim.count
        lifetime = VICTIM_LIFE_S if placed else 0
        self._delete_later(victim, hosts, [lifetime] * len(hosts))
        self._outcome.victims += 1
        if not placed:
            return
        self._outcome.victim_hosts.append(len(set(hosts)))
        for name in self._attackers:
            if name not in early:
                self._attack_after(name, victim, hosts)

    def _new_trial(
        self, name: str, victim: fleet.LaunchRequest
    ) -> tuple[_Trial, list[tuple[float, fleet.LaunchRequest]]]:
        project = f'{name} {self._now}'
        steps = attackers.ATTACKERS[name].requests(
            project, self._experiment.attack_vms, victim
        )
        rng = random.Random(f'{self._seed} {project}')
        return _Trial(name, rng), list(steps)

    def _attack_after(
        self, name: str, victim: fleet.LaunchRequest, hosts: list[int]
    ) -> None:
        trial, steps = self._new_trial(name, victim)
        trial.victim_hosts = hosts
        attacker = attackers.ATTACKERS[name]
        if attacker.patient or attacker.deletes:
            for delay, request in steps:
                self._schedule(
                    self._now + delay, _ATTACK, self._probe, trial, [request]
                )
        else:
            self._probe(trial, [request for _, request in steps])
        # A trial that the workload's end cuts short is never scored.
        self._schedule(self._now + steps[-1][0], _ATTACK, self._score, trial)

    def _attack_before(self, name: str, victim: fleet.LaunchRequest) -> None:
        trial, steps = self._new_trial(name, victim)
        # Use a copy of the victim under another name, since a policy may
        # remember where a project has been.
        stand_in = dataclasses.replace(
            victim, project=f'{victim.project} {name}'
        )
        *theirs, trial.victim_hosts = self._launch_and_undo(
            [*(request for _, request in steps), stand_in], trial.rng
        )
        trial.attacker_hosts.update(*theirs)
        if len(trial.victim_hosts) == victim.count:
            self._score(trial)

    def _probe(
        self, trial: _Trial, requests: list[fleet.LaunchRequest]
    ) -> None:
        trial.attacker_hosts.update(
            *self._launch_and_undo(requests, trial.rng)
        )

    def _launch_and_undo(
        self, requests: list[fleet.LaunchRequest], rng: random.Random
    ) -> list[list[int]]:
        """Launch the requests, delete them again, and return their hosts."""
        placed = [self._policy.launch(request, rng) for request in requests]
        for request, hosts in zip(requests, placed, strict=True):
            for host in hosts:
                self._fleet.remove(host, request)
        return placed

    def _score(self, trial: _Trial) -> None:
        # An attacker whose flavor found no room shows nothing of the policy.
        if trial.attacker_hosts:
            self._outcome.reached[trial.attacker].append(
                sum(
                    host in trial.attacker_hosts for host in trial.victim_hosts
                )
            )
