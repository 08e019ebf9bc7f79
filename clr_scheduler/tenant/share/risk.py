"""Compute the odds that an attacker gets beside all of a tenant's workers."""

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

    Each worker is on its own host. Under the sharded draw they are all in one
    shard, so more workers do not lower the bound. ``with_more_accounts`` gives
    the attacker five times the accounts.
    """
    sharded = draw is placement.Draw.SHARDED
    settings = placement.Settings(
        draw=draw,
        # A group takes as many hosts as it needs, but makes no more shards.
        open_hosts=open_hosts if sharded else max(open_hosts, workers, 2),
        hosts_per_project=hosts_per_project,
    )

    def complete(count: int) -> float:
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
        'complete': complete(accounts),
        'with_more_accounts': complete(5 * accounts),
    }


def describe(found: dict[str, Any]) -> str:
    """Put the result of ``report`` into words."""
    if found['shards']:
        words = (
            'If the cloud places with draw = sharded and λ = {open_hosts}, '
            'they are all in one of {shards} shard(s). Until a spill, an '
            'attacker with {accounts} account(s) gets beside all of them '
            'with odds of at most {complete:.3g}, whatever he launches, '
        )
    else:
        words = (
            'If the cloud places with draw = uniform and λ = {open_hosts}, '
            'an attacker with {attack_vms} VMs in {accounts} account(s) gets '
            'beside all of them with odds of {complete:.3g}, '
        )
    return (
        words + 'and with five times the accounts {with_more_accounts:.3g}. '
        'By Theorem 6.2, those bound his odds of learning anything. They '
        'leave out the ways round the draw that '
        'docs/concepts/threat-model.md lists.'
    ).format(**found)
