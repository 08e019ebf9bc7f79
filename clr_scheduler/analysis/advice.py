"""Put a plan into words, and into the document that ``clr plan`` prints."""

import dataclasses
from typing import Any

from clr_scheduler import placement
from clr_scheduler.analysis import planner
from clr_scheduler.analysis import spills

Report = dict[str, Any]

_MODELS = {
    placement.Draw.UNIFORM: 'The open set does not change meanwhile, and '
    'nobody uses server groups. An attacker who fills hosts or waits does '
    'better than these odds.',
    placement.Draw.SHARDED: 'Until a spill, the attacker meets the victim '
    "only from the victim's shard, whatever either of them launches.",
}


def report(plan: planner.Plan) -> Report:
    """Return a plan's settings, its odds, and what the odds depend on."""
    settings = plan.settings
    found: Report = {
        'draw': settings.draw,
        'open_hosts': settings.open_hosts,
        'hosts_per_project': (
            settings.hosts_per_project if plan.sharded else None
        ),
        **{k: v for k, v in vars(plan.attack).items() if k != 'apart'},
        'model': _MODELS[settings.draw],
        **plan.odds(),
        'bounds': list(map(dataclasses.asdict, plan.paper_bounds())),
    }
    if plan.sharded:
        found |= _sharded_report(plan)
    return found


def recommendation(plan: planner.Plan) -> Report:
    """Return the report of the recommended λ, with lines for nova.conf."""
    plan = planner.recommend(plan)
    if not plan.pools:
        return report(plan)
    return report(plan) | {'nova_conf': _nova_conf(plan)}


def search_report(plan: planner.Plan, goal: str, risk: float) -> Report:
    """Return the report of the best λ for a risk.

    It has a ``reason`` if the risk is out of reach.
    """
    found = planner.search(plan, goal, risk)
    best = report(found.plan) | {'nova_conf': _nova_conf(found.plan)}
    if found.meets_risk:
        return best
    return best | {
        'hosts_needed': found.hosts_needed,
        'reason': _reason(found, goal, risk),
    }


def chance(value: float) -> str:
    """Format a chance, which may be too small for a double."""
    return '< 1e-300' if value < 1e-300 else f'{value:.4g}'


def _sharded_report(plan: planner.Plan) -> Report:
    forecasts, quota = plan.forecasts(), plan.group_quota
    members = plan.attack.attack_vms
    if quota >= 0:
        members = min(max(quota, 1), members)
    found: Report = {
        'shards': plan.settings.shards,
        'spill': plan.settings.spill,
        'with_groups': {'members': members, **plan.odds()},
        'pools': [_pool_report(each) for each in forecasts],
        'claim_holds': None,
    }
    if forecasts:
        found['claim_holds'] = all(each.claim_holds for each in forecasts)
        found['recommended_open_hosts'] = forecasts[0].recommended_open_hosts()
    return found


def _pool_report(forecast: spills.Forecast) -> Report:
    found = dataclasses.asdict(forecast.pool) | {
        'need': forecast.need._asdict(),
        'runs_out': forecast.runs_out,
    }
    if forecast.runs_out:
        found |= {'problem': forecast.problem(), 'remedy': forecast.remedy()}
    return found


def _reason(found: planner.SearchResult, goal: str, risk: float) -> str:
    plan, needed = found.plan, found.hosts_needed
    lowest = chance(plan.odds()[goal])
    reason = f'No λ brings {goal} co-location down to {chance(risk)}'
    if not plan.sharded:
        return (
            f'{reason}: with all {plan.settings.open_hosts} hosts open it is '
            f'still {lowest}. It would take '
            f'{needed or f"over {planner.MOST_OPEN_HOSTS}"} hosts, or an '
            f'attacker with fewer launches.'
        )
    reason += ' and leaves enough empty hosts. '
    if needed:
        reason += f'At this load it would take {needed} hosts in each pool. '
    else:
        reason += (
            f'At this load and group quota, no pool of up to '
            f'{planner.MOST_OPEN_HOSTS} hosts would do. '
        )
    reason += f'The best settings give {lowest} until a spill.'
    if plan.attack.accounts > 1:
        reason += (
            ' Against many accounts, keep probation_days above 0, so that '
            'new ones reach no established tenant, and set tenant = domain, '
            "so that a customer's projects count as one."
        )
    if goal != 'single':
        reason += ' Try --draw uniform too.'
    return reason


def _nova_conf(plan: planner.Plan) -> str:
    settings, defaults = plan.settings, placement.Settings()
    lines = [f'draw = {settings.draw}', f'open_hosts = {settings.open_hosts}']
    if plan.sharded:
        lines.append(f'hosts_per_project = {settings.hosts_per_project}')
    if settings.spill is not defaults.spill:
        lines.append(f'spill = {settings.spill}')
    if settings.probation_days != defaults.probation_days:
        lines.append(f'probation_days = {settings.probation_days:g}')
    return '\n'.join(['[clr_scheduler]', *lines, ''])
