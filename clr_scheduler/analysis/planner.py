"""Find the settings that keep the odds of co-location within a given risk."""

import bisect
from collections.abc import Iterable
import dataclasses

from clr_scheduler import placement
from clr_scheduler.analysis import bounds
from clr_scheduler.analysis import odds

#: Plans try no more hosts for each project than this.
MOST_HOSTS_PER_PROJECT = 10
#: The search tries no larger fleet than this.
MOST_OPEN_HOSTS = 1_000_000

_DEFAULTS = placement.Settings()


@dataclasses.dataclass(frozen=True)
class Plan:
    """A choice of the settings that decide the odds."""

    draw: placement.Draw
    open_hosts: int
    #: None for the uniform draw.
    hosts_per_project: int | None

    def odds(self, attack: odds.Attack, group: int = 1) -> dict[str, float]:
        """Return the odds of each kind of co-location.

        ``group`` is the size of the attacker's anti-affinity groups.
        """
        if self.hosts_per_project is None:
            return odds.uniform(self.open_hosts, attack)
        return odds.sharded(
            self.open_hosts, self.hosts_per_project, attack, group
        )


@dataclasses.dataclass(frozen=True)
class SearchResult:
    """The best plan for a fleet, and whether it is good enough."""

    #: The cheapest plan that meets the risk, or else the safest of all.
    plan: Plan
    meets_risk: bool
    #: If it does not, the size of a fleet that would. None if none would.
    hosts_needed: int | None = None


def with_defaults(
    hosts: int | None,
    draw: placement.Draw | None,
    open_hosts: int | None,
    hosts_per_project: int | None,
) -> Plan:
    """Return the plan with these settings, and defaults for the others.

    It opens no more hosts than the fleet has.
    """
    open_hosts = open_hosts or _DEFAULTS.open_hosts
    if hosts:
        open_hosts = min(open_hosts, hosts)
    if draw is placement.Draw.UNIFORM:
        return Plan(draw, open_hosts, None)
    return Plan(
        draw or _DEFAULTS.draw,
        open_hosts,
        hosts_per_project or _DEFAULTS.hosts_per_project,
    )


def largest_group(quota: int, attack: odds.Attack) -> int:
    """Return the size of the largest server group that the attacker can fill.

    A negative quota sets no limit, as in Nova.
    """
    if quota < 0:
        return attack.attack_vms
    return min(max(quota, 1), attack.attack_vms)


def paper_bounds(plan: Plan, attack: odds.Attack) -> list[bounds.Bound]:
    """Return the paper's bounds. They apply only to the uniform draw."""
    # The plugin counts vCPU, RAM and disk.
    found = bounds.all_bounds(plan.open_hosts, attack, resources=3)
    if plan.draw is placement.Draw.UNIFORM:
        return found
    return [
        dataclasses.replace(each, condition='draw = uniform', value=None)
        for each in found
    ]


def search(
    hosts: int,
    draw: placement.Draw | None,
    hosts_per_project: int | None,
    *,
    attack: odds.Attack,
    group: int,
    goal: str,
    risk: float,
) -> SearchResult:
    """Find the lowest λ at which the odds of ``goal`` are at most ``risk``.

    ``draw`` and ``hosts_per_project`` stay fixed if they are given.
    """
    plans = candidates(hosts, draw, hosts_per_project)
    if plan := cheapest(plans, attack, group, goal, risk):
        return SearchResult(plan, meets_risk=True)
    safest = min(plans, key=lambda each: each.odds(attack, group)[goal])
    plans = candidates(MOST_OPEN_HOSTS, draw, hosts_per_project)
    larger = cheapest(plans, attack, group, goal, risk)
    return SearchResult(
        safest,
        meets_risk=False,
        hosts_needed=larger.open_hosts if larger else None,
    )


def candidates(
    hosts: int, draw: placement.Draw | None, hosts_per_project: int | None
) -> list[Plan]:
    """Return the plans to try, with all hosts open. Earlier ones win ties."""
    if draw is placement.Draw.UNIFORM:
        return [Plan(draw, hosts, None)]
    # A project on one host would lose everything with it.
    spreads = range(2, MOST_HOSTS_PER_PROJECT + 1)
    return [
        Plan(placement.Draw.SHARDED, hosts, k)
        for k in ([hosts_per_project] if hosts_per_project else spreads)
    ]


def cheapest(
    plans: Iterable[Plan],
    attack: odds.Attack,
    group: int,
    goal: str,
    risk: float,
) -> Plan | None:
    """Lower each plan's λ as far as the risk allows, and take the lowest."""

    def with_hosts(plan: Plan, count: int) -> Plan:
        return dataclasses.replace(plan, open_hosts=count)

    best = None
    for plan in plans:
        most = plan.open_hosts if best is None else best.open_hosts - 1

        def safe(count: int, plan: Plan = plan) -> bool:
            # Rounding must not tip odds that are exactly the risk.
            found = with_hosts(plan, count).odds(attack, group)[goal]
            return found <= risk * (1 + 1e-12)

        if most >= 2 and safe(most):
            best = with_hosts(
                plan, bisect.bisect_left(range(most), True, 2, key=safe)
            )
    return best
