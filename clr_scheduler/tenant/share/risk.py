"""Compute the odds that an attacker gets beside all of a tenant's workers."""

import math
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
    projects: int = 1,
) -> dict[str, Any]:
    """Return the odds of complete co-location, with what they assume.

    Under the sharded draw a project's workers are all in one shard, so more
    workers do not lower the bound, but more projects do. Under the uniform one
    only a project's own are sure to be on different hosts, so those of the
    largest are counted. ``with_more_accounts`` gives the attacker five times
    the accounts.
    """
    sharded = draw is placement.Draw.SHARDED
    workers = math.ceil(workers / projects)
    settings = placement.Settings(
        draw=draw,
        # A group takes as many hosts as it needs, but makes no more shards.
        open_hosts=open_hosts if sharded else max(open_hosts, workers, 2),
        hosts_per_project=hosts_per_project,
    )

    def complete(count: int) -> float:
        if sharded and projects > 1:
            # Accounts and projects fall on shards as VMs do on open hosts.
            attack = odds.Attack(count, projects)
            return odds.uniform(settings.shards, attack)['complete']
        attack = odds.Attack(attack_vms, workers, accounts=count, apart=True)
        plan = planner.Plan(settings=settings, attack=attack)
        return plan.odds()['complete']

    return {
        'draw': draw,
        'open_hosts': settings.open_hosts,
        'hosts_per_project': hosts_per_project if sharded else None,
        'shards': settings.shards if sharded else None,
        'attack_vms': attack_vms,
        'accounts': accounts,
        'projects': projects,
        'complete': complete(accounts),
        'with_more_accounts': complete(5 * accounts),
    }


def describe(found: dict[str, Any]) -> str:
    """Put the result of ``report`` into words."""
    if found['shards']:
        words = (
            'If the cloud places with draw = sharded and λ = {open_hosts}, '
            "a project's workers are all in one of {shards} shard(s). "
            + (
                'Each project must count as a tenant of its own. '
                if found['projects'] > 1
                else ''
            )
            + 'Until a spill, an '
            'attacker with {accounts} account(s) gets beside all of them '
            'with odds of at most {complete:.3g}, whatever he launches, '
        )
    else:
        words = (
            'If the cloud places with draw = uniform and λ = {open_hosts}, '
            'an attacker with {attack_vms} VMs in {accounts} account(s) gets '
            'beside all of them with odds of at most {complete:.3g}, '
        )
    return (
        words + 'and with five times the accounts {with_more_accounts:.3g}. '
        'By Theorem 6.2, those bound his odds of learning anything. They '
        'leave out the ways round the draw that '
        'docs/concepts/threat-model.md lists.'
    ).format(**found)
