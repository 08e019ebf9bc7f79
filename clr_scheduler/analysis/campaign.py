"""What a simulated attacker can do and see, and the limits that he has."""

import collections
import dataclasses
import itertools
import math
import random
from typing import NamedTuple

import numpy as np

from clr_scheduler import placement
from clr_scheduler.analysis import fleet
from clr_scheduler.analysis import scheduler


class Quota(NamedTuple):
    """The most that Nova lets one project have."""

    instances: int
    vcpus: int
    memory_mb: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class Limits:
    """What every attacker is held to."""

    #: The part of the fleet's vCPUs and RAM that all his accounts may hold.
    share: float = 0.1
    quota: Quota | None = None
    #: The most members of a server group.
    group_quota: int = placement.GROUP_QUOTA
    #: His accounts have had no instance before.
    new_accounts: bool = False


@dataclasses.dataclass(eq=False)
class Instance:
    """One of an attacker's allocations."""

    host: int
    request: fleet.LaunchRequest
    #: Its new size, if this is what an unconfirmed resize has left behind.
    resized_to: fleet.Size | None = None


class Campaign:
    """One attacker's attempt on one victim. His instances are real load."""

    def __init__(
        self,
        name: str,
        policy: scheduler.Policy,
        victim: fleet.LaunchRequest,
        launches: int,
        limits: Limits,
        rng: random.Random,
    ) -> None:
        self.victim, self.limits = victim, limits
        #: The launches that he has yet to spend. A refused one is spent too.
        self.left = launches
        #: What he holds, oldest first.
        self.instances: list[Instance] = []
        #: The hosts that he has been on since the victim came.
        self.reached: set[int] = set()
        self.victim_hosts: list[int] = []
        #: Whether any launch of his found a host.
        self.landed = False
        #: Whether he or the victim spilled.
        self.spilled = False
        #: How long his accounts have had instances.
        self.age_s = 0 if limits.new_accounts else math.inf
        self.host_size = policy.fleet.usual_size
        self._name, self._policy, self._rng = name, policy, rng
        self._allowance = [limits.share * n for n in policy.fleet.total]
        self._used: dict[str, list[int]] = collections.defaultdict(
            lambda: [0, 0, 0]
        )
        self._groups = itertools.count()
        self._alternates: list[tuple[int, fleet.Size]] = []

    def request(
        self,
        size: fleet.Size,
        count: int = 1,
        group: placement.GroupPolicy | None = None,
        members: tuple[int, ...] = (),
        account: int = 0,
        hasty: bool = False,
    ) -> fleet.LaunchRequest:
        """Return a request from one of his accounts, in the victim's zone."""
        return fleet.LaunchRequest(
            f'{self._name} {account} on {self.victim.project}',
            size,
            count,
            group,
            hasty,
            members,
            age_s=self.age_s,
            zoned=self.victim.zoned,
            # All attackers get the same shards. Otherwise the best of them
            # would merely be the luckiest.
            tenant=f'account {account} on {self.victim.project}',
            group_id='' if members else str(next(self._groups)),
        )

    def allowed(self, request: fleet.LaunchRequest) -> int:
        """Return how many of a request's instances his limits allow now."""
        size = request.size
        counts = [
            request.count,
            self.left,
            self._allowance[0] // size.vcpus,
            self._allowance[1] // size.memory_mb,
        ]
        if request.group:
            counts.append(self.limits.group_quota - len(request.members))
        if self.limits.quota:
            counts += [
                (most - used) // each
                for most, used, each in zip(
                    self.limits.quota,
                    self._used[request.project],
                    (1, *size),
                    strict=True,
                )
            ]
        return max(int(min(counts)), 0)

    def launch(self, request: fleet.LaunchRequest) -> list[Instance]:
        """Launch as much of a request as he may, and return what started."""
        hosts = self._place(request)
        built = self._policy.fleet.build(hosts, request)
        return [
            self._hold(h, request) for h in itertools.compress(hosts, built)
        ]

    def launch_to_abort(self, request: fleet.LaunchRequest) -> None:
        """Fail a request's builds, and wait until their hosts report it.

        He is credited with those hosts.
        """
        hosts = self._place(request)
        self._policy.fleet.build(hosts, request, aborts=True)
        self._policy.fleet.builds.report_all()
        self.reached.update(hosts)
        self.landed |= bool(hosts)

    def launch_to_fail(self, request: fleet.LaunchRequest) -> list[Instance]:
        """Launch one instance, whose build he can fail when he likes.

        He is credited with its host and with every alternate, though only
        one of them could run it in the end.
        """
        if not self.allowed(request):
            return []
        self.left -= 1
        spills = self._policy.spills
        hosts = self._policy.launch_with_alternates(request, self._rng)
        self.spilled |= self._policy.spills > spills
        self._alternates += [(host, request.size) for host in hosts[1:]]
        if self.victim_hosts:
            self._claim_alternates()
        return [self._hold(host, request) for host in hosts[:1]]

    def resize(self, instance: Instance, size: fleet.Size) -> list[Instance]:
        """Resize and never confirm, so that he holds both hosts."""
        request = dataclasses.replace(
            instance.request,
            size=size,
            count=1,
            group=None,
            members=(),
            source=instance.host,
        )
        # Nova's quota counts only the new flavor.
        self._charge_quota(instance.request, -1)
        if moved := [self._hold(h, request) for h in self._place(request)]:
            instance.resized_to = size
            self._count_surplus(instance, 1)
        else:
            self._charge_quota(instance.request, 1)
        return moved

    def delete(self, instance: Instance) -> None:
        """Delete one of his instances."""
        self.instances.remove(instance)
        self._policy.fleet.remove(instance.host, instance.request)
        self._charge(instance, -1)
        self._count_surplus(instance, -1)

    def delete_all(self) -> None:
        """Delete all that he holds."""
        while self.instances:
            self.delete(self.instances[0])
        self._policy.promised.clear()

    def is_alone(self, instance: Instance) -> bool:
        """Return whether no other project is on an instance's host."""
        return len(self._policy.fleet.projects[instance.host]) == 1

    def meets_victim(self, instance: Instance) -> bool:
        """Return whether the victim is on an instance's host."""
        return instance.host in self.victim_hosts

    def see_victim(self, hosts: list[int]) -> None:
        """Take note that the victim has launched, on these hosts."""
        self.victim_hosts = hosts
        self.reached = {each.host for each in self.instances}
        self._claim_alternates()

    def _place(self, request: fleet.LaunchRequest) -> list[int]:
        if not (count := self.allowed(request)):
            return []
        if count < request.count:
            request = dataclasses.replace(request, count=count)
        self.left -= count
        spills = self._policy.spills
        hosts = self._policy.launch(request, self._rng)
        self.spilled |= self._policy.spills > spills
        return hosts

    def _claim_alternates(self) -> None:
        fits = self._policy.fleet.fits
        self.reached.update(
            host for host, size in self._alternates if fits(host, size)
        )
        self._alternates.clear()
        self._policy.promised.clear()

    def _count_surplus(self, instance: Instance, count: int) -> None:
        if instance.resized_to:
            surplus = np.subtract(instance.request.size, instance.resized_to)
            self._policy.fleet.surplus[:, instance.host] += count * surplus

    def _hold(self, host: int, request: fleet.LaunchRequest) -> Instance:
        instance = Instance(host, request)
        self.instances.append(instance)
        self.reached.add(host)
        self.landed = True
        self._charge(instance, 1)
        return instance

    def _charge(self, instance: Instance, count: int) -> None:
        for resource, amount in enumerate(instance.request.size):
            self._allowance[resource] -= count * amount
        if not instance.resized_to:
            self._charge_quota(instance.request, count)

    def _charge_quota(self, request: fleet.LaunchRequest, count: int) -> None:
        used = self._used[request.project]
        for resource, amount in enumerate((1, *request.size)):
            used[resource] += count * amount
