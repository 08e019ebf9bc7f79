"""Compute the odds that an attacker gets beside all of a tenant's workers."""

import dataclasses
from typing import Any

from clr_scheduler import placement
from clr_scheduler.analysis import odds
from clr_scheduler.analysis import planner


def report(
    workers: int,
    *,
    draw: placement.Draw,
    open_hosts: int,
    hosts_per_project: int,
    attack_vms: int,
    accounts: int,
) -> dict[str, Any]:
    """Return the odds of complete co-location, with what they assume.

    Each worker is on its own host, and the attacker uses the largest server
    groups that the default quota allows. ``with_more_accounts`` gives him
    five times the accounts.
    """
    plan = planner.Plan(
        draw,
        max(open_hosts, workers, 2),
        hosts_per_project if draw is placement.Draw.SHARDED else None,
    )

    def complete(count: int) -> float:
        attack = odds.Attack(attack_vms, workers, accounts=count, apart=True)
        return plan.odds(attack, placement.GROUP_QUOTA)['complete']

    return dataclasses.asdict(plan) | {
        'attack_vms': attack_vms,
        'accounts': accounts,
        'complete': complete(accounts),
        'with_more_accounts': complete(5 * accounts),
    }
