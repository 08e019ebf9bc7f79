"""Estimate whether a pool runs out of empty hosts, which makes shards spill.

This is a rule of thumb that tests hold against the simulator, and no proof.
``clr doctor`` uses it too, so it must not import SciPy.
"""

import bisect
import dataclasses
import math
from typing import NamedTuple

from clr_scheduler import placement
from clr_scheduler.placement import hoarding
from clr_scheduler.placement import shards

#: The part of a pool that is in use, where nothing tells it.
DEFAULT_LOAD = 0.3
#: How full the load leaves its hosts, after headroom and deletions.
FULL = 7 / 8
#: The part of a pool's capacity that the attacker can pay for.
ATTACKER_SHARE = 0.1
#: One shard keeps nobody apart.
FEWEST_SHARDS = 2


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pool:
    """Hosts that a request can be confined to, such as those of a zone."""

    name: str = 'the fleet'
    hosts: int
    #: The part of its scarcest resource that is in use.
    load: float = DEFAULT_LOAD
    #: How many of its hosts hold an instance now, if that is known.
    running: int = 0


class Need(NamedTuple):
    """How many hosts of a pool may be taken, and by what."""

    #: Filled by the load.
    load: int
    #: Open or part-full: k in each shard, those on probation too.
    open: int
    #: What anti-affinity groups add, with one at the quota in every
    #: established shard and in a quarter of those on probation.
    groups: int
    #: Running now, beyond all of the above.
    scattered: int
    #: Filled by the attacker.
    filled: int
    #: As many again if he leaves his hosts half full, which is not hoarding
    #: yet, and what his accounts hoard with small instances up to the limit.
    hoarded: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class Forecast:
    """What a pool must hold under some settings, and whether it can."""

    pool: Pool
    settings: placement.Settings
    #: The quota on a server group's members. Negative is no limit, as in Nova.
    group_quota: int = placement.GROUP_QUOTA
    #: How many tenants the attacker has.
    accounts: int = 1

    @property
    def need(self) -> Need:
        """The hosts that may be taken."""
        pool, settings = self.pool, self.settings
        k, count = settings.hosts_per_project, settings.shards
        group = pool.hosts if self.group_quota < 0 else self.group_quota
        load = _round_up(pool.hosts * pool.load / FULL)
        opened = k * count
        # An established shard's groups share hosts with its load.
        groups = max(count * group - load, 0)
        if settings.probation_days:
            opened *= 2
            groups += group * _round_up(count * shards.PROBATION_SHARE)
        filled = _round_up(pool.hosts * ATTACKER_SHARE)
        return Need(
            load=load,
            open=opened,
            groups=groups,
            scattered=max(pool.running - load - opened - groups, 0),
            filled=filled,
            hoarded=filled + self.accounts * hoarding.limit(group, settings),
        )

    @property
    def runs_out(self) -> bool:
        """Whether the pool may be left with no empty host."""
        return sum(self.need) > self.pool.hosts

    @property
    def claim_holds(self) -> bool:
        """Whether no spill is to be expected."""
        refuses = self.settings.spill is placement.Spill.REFUSE
        return refuses or not self.runs_out

    def most_open_hosts(self) -> int:
        """Return the highest λ that leaves room if nobody groups or hoards.

        Where the claim can't be kept, this is the compromise: fewer shards
        put the attacker in the victim's more often, and more of them spill
        without his help. It gives two shards at the least.
        """
        need, settings = self.need, self.settings
        room = self.pool.hosts - need.load - need.filled
        count = room // (need.open // settings.shards)
        return max(count, FEWEST_SHARDS) * settings.hosts_per_project

    def recommended_open_hosts(self) -> int:
        """Return the default λ, or a lower one for a small pool."""
        least = FEWEST_SHARDS * self.settings.hosts_per_project
        default = max(placement.Settings().open_hosts, least)
        return min(default, self.most_open_hosts())

    def safe_open_hosts(self) -> int | None:
        """Return the highest λ, up to this one, at which the pool lasts."""
        k = self.settings.hosts_per_project
        tried = range(FEWEST_SHARDS * k, self.settings.open_hosts + 1, k)
        count = bisect.bisect(
            tried, False, key=lambda n: self.with_open_hosts(n).runs_out
        )
        return tried[count - 1] if count else None

    def safe_group_quota(self) -> int | None:
        """Return the highest group quota at which the pool lasts."""
        tried = range(1, self.pool.hosts + 1)
        count = bisect.bisect(
            tried,
            False,
            key=lambda n: dataclasses.replace(self, group_quota=n).runs_out,
        )
        return count or None

    def safe_hosts(self, most: int) -> int | None:
        """Return the size of a pool that lasts, if it is as full as this one.

        Return None if that takes more than ``most`` hosts.
        """

        def lasts(hosts: int) -> bool:
            pool = Pool(hosts=hosts, load=self.pool.load)
            return not dataclasses.replace(self, pool=pool).runs_out

        if not lasts(most):
            return None
        return bisect.bisect_left(range(most), True, 1, key=lasts)

    def with_open_hosts(self, open_hosts: int) -> 'Forecast':
        """Return the forecast for another λ."""
        settings = dataclasses.replace(self.settings, open_hosts=open_hosts)
        return dataclasses.replace(self, settings=settings)

    def problem(self) -> str:
        """Say what becomes of a pool that runs out."""
        pool = self.pool
        outcome = (
            'Launches are then refused'
            if self.claim_holds
            else 'Spills then void the bound on co-location'
        )
        return (
            f'At open_hosts = {self.settings.open_hosts} and {pool.load:.0%} '
            f'full, {pool.name} may run out of empty hosts: it has '
            f'{pool.hosts}, and its shards and an attacker can take '
            f'{sum(self.need)}. {outcome}.'
        )

    def remedy(self) -> str:
        """Name each change that would mend a pool that runs out."""
        ways = []
        if self.need.scattered:
            ways.append('migrate instances to empty some hosts')
        if open_hosts := self.safe_open_hosts():
            ways.append(f'lower open_hosts to {open_hosts}')
        if quota := self.safe_group_quota():
            ways.append(f'lower the quota server_group_members to {quota}')
        if not self.claim_holds:
            ways.append('set spill = refuse')
        listed = ', or '.join([*ways, 'add hosts'])
        return f'{listed[0].upper()}{listed[1:]}.'


def _round_up(hosts: float) -> int:
    # In doubles, a tenth of 30 is a little more than 3.
    return math.ceil(round(hosts, 6))
