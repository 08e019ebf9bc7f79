"""The arguments and the output of ``clr plan``."""

import argparse
import dataclasses
import pathlib
import textwrap
from typing import Any

from clr_scheduler import placement
from clr_scheduler.analysis import odds
from clr_scheduler.analysis import planner
from clr_scheduler.cli import arguments
from clr_scheduler.cli import main
from clr_scheduler.cli import output
from clr_scheduler.cloud import snapshot
from clr_scheduler.common import exception

MOST_VMS = 10_000_000

_DEFAULTS = placement.Settings()
_MODELS = {
    placement.Draw.UNIFORM: 'The open set does not change meanwhile, and '
    'nobody uses server groups.',
    placement.Draw.SHARDED: 'The open set does not change meanwhile, and is '
    'λ hosts that are equally full. Nobody fills a host.',
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of ``clr plan`` to a parser."""
    vms = arguments.whole(1, MOST_VMS)
    hosts = arguments.whole(2, planner.MOST_OPEN_HOSTS)
    add = arguments.add_attack(parser, MOST_VMS)
    add(
        '--accounts',
        type=vms,
        default=1,
        metavar='N',
        help='how many projects the attacker has (default: 1)',
    )
    add(
        '--group-members',
        type=arguments.whole(1, 1000),
        metavar='N',
        help="the quota server_group_members (default: the snapshot's, or "
        f'{placement.GROUP_QUOTA})',
    )

    add = parser.add_argument_group('the settings').add_argument
    add(
        '--draw',
        type=str.lower,
        choices=[each.value for each in placement.Draw],
        help=f'default: {_DEFAULTS.draw}',
    )
    add(
        '--open-hosts',
        type=hosts,
        metavar='N',
        help=f'lambda (default: {_DEFAULTS.open_hosts})',
    )
    add(
        '--hosts-per-project',
        type=arguments.whole(1, 100),
        metavar='K',
        help=f'default: {_DEFAULTS.hosts_per_project}',
    )

    add = parser.add_argument_group(
        'to find the settings', 'Those that you give stay fixed.'
    ).add_argument
    add('--risk', type=arguments.share, help='the highest odds to tolerate')
    add(
        '--snapshot',
        type=pathlib.Path,
        metavar='FILE',
        help="take the fleet's size and its quota from this",
    )
    add('--hosts', type=hosts, metavar='N', help='the size of the fleet')
    add(
        '--goal',
        choices=odds.goals(1, 1),
        default='single',
        help='which odds --risk limits (default: single)',
    )


def run(args: argparse.Namespace) -> int:
    """Print the odds for some settings, or the settings for a risk."""
    quota = placement.GROUP_QUOTA
    if args.snapshot:
        cloud = snapshot.load(args.snapshot)
        args.hosts = args.hosts or sum(node.works for node in cloud.nodes)
        if args.hosts < 2:
            raise exception.ClrError(
                'The snapshot has fewer than two working hosts. Give --hosts.'
            )
        quota = cloud.group_members
    attack = odds.Attack(
        args.attack_vms, args.victim_vms, args.fraction, args.accounts
    )
    group = planner.largest_group(args.group_members or quota, attack)
    draw = placement.Draw(args.draw) if args.draw else None
    if draw is placement.Draw.UNIFORM and args.hosts_per_project:
        raise exception.ClrError(
            '--hosts-per-project is for the sharded draw. Leave it out.'
        )
    if args.risk is None:
        plan = planner.with_defaults(
            args.hosts, draw, args.open_hosts, args.hosts_per_project
        )
        report = _report(plan, attack, group)
    else:
        report = _search_report(args, draw, attack, group)
    if args.json:
        output.show_json(report)
    else:
        _show(report)
    return main.FINDINGS if 'reason' in report else main.FINE


def _search_report(
    args: argparse.Namespace,
    draw: placement.Draw | None,
    attack: odds.Attack,
    group: int,
) -> dict[str, Any]:
    if args.hosts is None or args.open_hosts:
        raise exception.ClrError(
            '--risk looks for --open-hosts. Give the size of the fleet with '
            '--hosts or --snapshot instead.'
        )
    found = planner.search(
        args.hosts,
        draw,
        args.hosts_per_project,
        attack=attack,
        group=group,
        goal=args.goal,
        risk=args.risk,
    )
    report = _report(found.plan, attack, group)
    if found.meets_risk:
        return report | {'nova_conf': _nova_conf(found.plan)}
    lowest = found.plan.odds(attack, group)[args.goal]
    needed = found.hosts_needed or f'over {planner.MOST_OPEN_HOSTS}'
    reason = (
        f'No settings bring {args.goal} co-location down to '
        f'{_chance(args.risk)}: with all {args.hosts} hosts open it is still '
        f'{_chance(lowest)}. It would take {needed} hosts, or an attacker '
        f'with fewer launches, accounts or group members.'
    )
    if draw is None and args.goal != 'single':
        reason += ' Try --draw uniform too.'
    return report | {'hosts_needed': found.hosts_needed, 'reason': reason}


def _nova_conf(plan: planner.Plan) -> str:
    lines = [
        f'{name} = {value}'
        for name, value in dataclasses.asdict(plan).items()
        if value
    ]
    return '\n'.join(['[clr_scheduler]', *lines, ''])


def _report(
    plan: planner.Plan, attack: odds.Attack, group: int
) -> dict[str, Any]:
    report: dict[str, Any] = {
        **dataclasses.asdict(plan),
        **{k: v for k, v in vars(attack).items() if k != 'apart'},
        'model': _MODELS[plan.draw],
        **plan.odds(attack),
    }
    if plan.draw is placement.Draw.SHARDED:
        report['with_groups'] = {'members': group, **plan.odds(attack, group)}
    report['bounds'] = [
        dataclasses.asdict(each) for each in planner.paper_bounds(plan, attack)
    ]
    return report


def _show(report: dict[str, Any]) -> None:
    title = (
        'draw = {draw}, λ = {open_hosts}'
        + (', k = {hosts_per_project}' if 'with_groups' in report else '')
        + ': q = {attack_vms} attack VMs'
        + (' in {accounts} accounts' if report['accounts'] > 1 else '')
        + ', t = {victim_vms} victim VMs'
    )
    columns = {'Exact odds': report}
    if grouped := report.get('with_groups'):
        columns[f'With groups of {grouped["members"]}, at most'] = grouped
    goals = odds.goals(report['victim_vms'], report['fraction'])
    output.show_table(
        title.format(**report),
        ['Co-location', 'VMs reached', *columns],
        (
            [goal, f'{least} or more' if goal != 'complete' else 'all']
            + [_chance(each[goal]) for each in columns.values()]
            for goal, least in goals.items()
        ),
    )
    output.show_table(
        "The paper's bounds",
        ['Source', 'On', 'At most', 'If'],
        (
            [each['source'], each['of'], _bound(each), each['condition']]
            for each in report['bounds']
        ),
    )
    print(
        textwrap.fill(
            f'{report["model"]} Up to {report["open_hosts"]} hosts run at any '
            f'load; "clr simulate" gives the cost of a workload.',
            79,
        )
    )
    if ending := report.get('nova_conf') or report.get('reason'):
        print()
        print(ending.strip() if '\n' in ending else textwrap.fill(ending, 79))


def _bound(bound: dict[str, Any]) -> str:
    if bound['value'] is None:
        return 'does not apply'
    if bound['of'] == 'cost':
        return f'{bound["value"]} times the least'
    return _chance(bound['value'])


def _chance(value: float) -> str:
    if value < 1e-300:
        return '< 1e-300'
    return f'{value:.4g}'
