"""From a tolerated risk back to the settings that keep within it."""

import bisect
from collections.abc import Iterable
import dataclasses

from clr_scheduler import placement
from clr_scheduler.analysis import odds

#: Plans try no more hosts for each project than this.
MOST_HOSTS_PER_PROJECT = 10


@dataclasses.dataclass(frozen=True)
class Plan:
    draw: placement.Draw
    open_hosts: int
    #: None for the uniform draw.
    hosts_per_project: int | None

    def odds(self, attack: odds.Attack, group: int = 1) -> dict[str, float]:
        if self.hosts_per_project is None:
            return odds.uniform(self.open_hosts, attack)
        return odds.sharded(
            self.open_hosts, self.hosts_per_project, attack, group
        )


def candidates(
    hosts: int, draw: placement.Draw | None, hosts_per_project: int | None
) -> list[Plan]:
    """Each kind of plan, with every host open. Earlier ones win ties."""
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
