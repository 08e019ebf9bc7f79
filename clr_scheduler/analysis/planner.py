"""Find the settings that keep the odds of co-location within a given risk."""

import bisect
from collections.abc import Sequence
import dataclasses

from clr_scheduler import placement
from clr_scheduler.analysis import bounds
from clr_scheduler.analysis import claim
from clr_scheduler.analysis import odds
from clr_scheduler.analysis import spills

#: The search tries no larger fleet than this.
MOST_OPEN_HOSTS = 1_000_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plan:
    """Settings, with the attack and the fleet that they are meant for."""

    settings: placement.Settings
    attack: odds.Attack
    #: Empty if the fleet is not known.
    pools: Sequence[spills.Pool] = ()
    group_quota: int = placement.GROUP_QUOTA

    @property
    def sharded(self) -> bool:
        """Whether it is for the sharded draw."""
        return self.settings.draw is placement.Draw.SHARDED

    def odds(self) -> dict[str, float]:
        """Return the odds of each kind of co-location.

        They are exact for the uniform draw. For the sharded one they are an
        upper bound, which holds until a spill.
        """
        attack = self.attack
        if not self.sharded:
            return odds.uniform(self.settings.open_hosts, attack)
        return dict.fromkeys(
            odds.goals(attack.victim_vms, attack.fraction),
            claim.bound(self.settings.shards, attack.accounts),
        )

    def paper_bounds(self) -> list[bounds.Bound]:
        """Return the paper's bounds. They apply only to the uniform draw."""
        # The plugin counts vCPU, RAM and disk.
        found = bounds.all_bounds(
            self.settings.open_hosts, self.attack, resources=3
        )
        if not self.sharded:
            return found
        return [
            dataclasses.replace(each, condition='draw = uniform', value=None)
            for each in found
        ]

    def forecasts(self) -> list[spills.Forecast]:
        """Return the sharded draw's forecast for each pool, largest first."""
        return [
            spills.Forecast(
                pool=pool,
                settings=self.settings,
                group_quota=self.group_quota,
                accounts=self.attack.accounts,
            )
            for pool in sorted(self.pools, key=lambda each: -each.hosts)
        ]

    def with_open_hosts(self, open_hosts: int) -> 'Plan':
        """Return the plan with another λ."""
        settings = dataclasses.replace(self.settings, open_hosts=open_hosts)
        return dataclasses.replace(self, settings=settings)


@dataclasses.dataclass(frozen=True)
class SearchResult:
    """The best plan for a fleet, and whether it is good enough."""

    #: The cheapest plan that meets the risk, or else the nearest to it.
    plan: Plan
    meets_risk: bool
    #: If it does not, the size of a pool that would. None if none would.
    hosts_needed: int | None = None


def choose(plan: Plan, open_hosts: int) -> Plan:
    """Return the plan with this λ, as far as it takes effect.

    The uniform draw opens no more hosts than there are. The number of shards
    comes from the settings alone.
    """
    if plan.pools and not plan.sharded:
        open_hosts = min(open_hosts, _hosts(plan))
    return plan.with_open_hosts(open_hosts)


def recommend(plan: Plan) -> Plan:
    """Return the plan with the default λ, or a lower one for a small fleet.

    The largest pool decides, since a λ that suits a few labelled hosts would
    leave all other tenants with few shards.
    """
    if plan.pools and plan.sharded:
        return choose(plan, plan.forecasts()[0].recommended_open_hosts())
    return choose(plan, placement.Settings().open_hosts)


def search(plan: Plan, goal: str, risk: float) -> SearchResult:
    """Find the lowest λ at which the odds of ``goal`` are at most ``risk``.

    The plan must have a pool. Its other settings stay as they are.
    """
    if plan.sharded:
        return _search_sharded(plan, risk)
    return _search_uniform(plan, goal, risk)


def _search_sharded(plan: Plan, risk: float) -> SearchResult:
    k = plan.settings.hosts_per_project
    most = plan.forecasts()[0].most_open_hosts()
    shards = claim.shards_for(risk, plan.attack.accounts, MOST_OPEN_HOSTS // k)
    if shards is None:
        return SearchResult(plan.with_open_hosts(most), meets_risk=False)
    wanted = plan.with_open_hosts(shards * k)
    forecasts = wanted.forecasts()
    # With spill = refuse any λ keeps the claim, but past this one it does so
    # by refusing ordinary launches.
    if shards * k <= most and all(each.claim_holds for each in forecasts):
        return SearchResult(wanted, meets_risk=True)
    fullest = max(
        (each for each in forecasts if each.runs_out),
        key=lambda each: each.pool.load,
    )
    return SearchResult(
        plan.with_open_hosts(min(shards * k, most)),
        meets_risk=False,
        hosts_needed=fullest.safe_hosts(MOST_OPEN_HOSTS),
    )


def _search_uniform(plan: Plan, goal: str, risk: float) -> SearchResult:
    def safe(count: int) -> bool:
        # Rounding must not tip odds that are exactly the risk.
        return plan.with_open_hosts(count).odds()[goal] <= risk * (1 + 1e-12)

    def lowest(most: int) -> int | None:
        if not safe(most):
            return None
        return bisect.bisect_left(range(most), True, 2, key=safe)

    hosts = _hosts(plan)
    if found := lowest(hosts):
        return SearchResult(plan.with_open_hosts(found), meets_risk=True)
    return SearchResult(
        plan.with_open_hosts(hosts),
        meets_risk=False,
        hosts_needed=lowest(MOST_OPEN_HOSTS),
    )


def _hosts(plan: Plan) -> int:
    """Return the size of the largest pool, but at least the lowest λ."""
    return max(2, *(each.hosts for each in plan.pools))
