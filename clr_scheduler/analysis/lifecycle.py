"""Launch, move, resize and delete the instances of ordinary tenants."""

from collections.abc import Sequence
import dataclasses
import random

from clr_scheduler import placement
from clr_scheduler.analysis import events
from clr_scheduler.analysis import fleet
from clr_scheduler.analysis import outcomes
from clr_scheduler.analysis import scheduler
from clr_scheduler.analysis import workload
from clr_scheduler.analysis.events import Phase


@dataclasses.dataclass(frozen=True, kw_only=True)
class Changes:
    """What happens to instances between launch and deletion."""

    #: The part of them that move once. No member of an affinity group can.
    moves: float = 0
    #: The part that are resized once, to twice their size on another host.
    resizes: float = 0
    #: The part of the affinity groups that add one member.
    growth: float = 0


@dataclasses.dataclass(eq=False)
class _Instance:
    host: int
    request: fleet.LaunchRequest
    #: The living instances of its batch or group, itself included.
    peers: list['_Instance']


@dataclasses.dataclass
class Lifecycle:
    """Takes a workload's instances from launch to deletion."""

    #: Places what follows a launch.
    policy: scheduler.Policy
    clock: events.Events
    outcome: outcomes.Outcome
    changes: Changes
    group_quota: int
    #: For the policy's choices.
    rng: random.Random
    #: For the tenants' choices, which must be the same under every policy.
    tenants_rng: random.Random

    def launch(
        self,
        request: fleet.LaunchRequest,
        lifetimes: Sequence[float],
        policy: scheduler.Policy,
    ) -> None:
        """Launch a batch, and schedule all that happens to it later."""
        hosts = policy.launch(request, self.rng)
        self.outcome.launches += request.count
        self.outcome.refused += request.count - len(hosts)
        peers: list[_Instance] = []
        started = self._build(request, hosts, lifetimes, peers)
        if request.group is placement.GroupPolicy.AFFINITY:
            life = max(lifetimes)
            if (delay := self._delay(self.changes.growth, life)) is not None:
                time = self.clock.now + delay
                self.clock.schedule(
                    time, Phase.CHANGE, self._grow, peers, life - delay
                )
            return
        for number, life in enumerate(lifetimes):
            for share, factor in (
                (self.changes.moves, 1),
                (self.changes.resizes, 2),
            ):
                delay = self._delay(share, life)
                if delay is not None and number in started:
                    time, instance = self.clock.now + delay, started[number]
                    self.clock.schedule(
                        time, Phase.CHANGE, self._move, instance, factor
                    )

    def _delay(self, share: float, life: float) -> float | None:
        """Return when a change comes, within a day. None if it never does."""
        if not share or self.tenants_rng.random() >= share:
            return None
        return self.tenants_rng.random() * min(life, workload.DAY_S)

    def _build(
        self,
        request: fleet.LaunchRequest,
        hosts: list[int],
        lifetimes: Sequence[float],
        peers: list[_Instance],
    ) -> dict[int, _Instance]:
        """Return the instances that start, by their place in the batch."""
        built = self.policy.fleet.build(hosts, request)
        started = {
            number: _Instance(host, request, peers)
            for number, host in enumerate(hosts)
            if built[number]
        }
        peers += started.values()
        for number, instance in started.items():
            end = self.clock.now + lifetimes[number]
            self.clock.schedule(end, Phase.DELETE, self._delete, instance)
        self.outcome.builds += len(hosts)
        self.outcome.failed_builds += len(hosts) - len(started)
        return started

    def _delete(self, instance: _Instance) -> None:
        instance.peers.remove(instance)
        self.policy.fleet.remove(instance.host, instance.request)

    def _grow(self, peers: list[_Instance], life: float) -> None:
        if not 0 < len(peers) < self.group_quota:
            return
        request = dataclasses.replace(
            peers[0].request, count=1, members=tuple(p.host for p in peers)
        )
        hosts = self.policy.launch(request, self.rng)
        self._build(request, hosts, [life], peers)
        self.outcome.new_members += 1
        self.outcome.members_refused += not hosts

    def _move(self, instance: _Instance, factor: int) -> None:
        if instance not in instance.peers:
            return
        old = instance.request
        others = [p.host for p in instance.peers if p is not instance]
        request = dataclasses.replace(
            old,
            size=fleet.Size(*(factor * amount for amount in old.size)),
            count=1,
            members=tuple(others) if old.group else (),
            source=instance.host,
        )
        self.outcome.moves += 1
        if hosts := self.policy.launch(request, self.rng):
            self.policy.fleet.remove(instance.host, old)
            instance.host, instance.request = hosts[0], request
        else:
            self.outcome.moves_refused += 1
