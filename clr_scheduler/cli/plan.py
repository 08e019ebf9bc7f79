"""The arguments and the output of ``clr plan``."""

import argparse
import dataclasses
import pathlib
import textwrap

from clr_scheduler import placement
from clr_scheduler.analysis import advice
from clr_scheduler.analysis import odds
from clr_scheduler.analysis import planner
from clr_scheduler.analysis import spills
from clr_scheduler.cli import arguments
from clr_scheduler.cli import main
from clr_scheduler.cli import output
from clr_scheduler.cloud import snapshot
from clr_scheduler.cloud import view as cloud_view
from clr_scheduler.common import exception
from clr_scheduler.common import text
from clr_scheduler.labels import policy as label_policy
from clr_scheduler.labels import policy_file
from clr_scheduler.operations.doctor import pools

MOST_VMS = 10_000_000

_DEFAULTS = placement.Settings()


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
        help='how many tenants the attacker has (default: 1)',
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
        help=f'lambda (default: {_DEFAULTS.open_hosts}, or less for a small '
        'fleet)',
    )
    add(
        '--hosts-per-project',
        type=arguments.whole(1, 100),
        metavar='K',
        help=f'default: {_DEFAULTS.hosts_per_project}',
    )
    add(
        '--spill',
        type=str.lower,
        choices=[each.value for each in placement.Spill],
        help=f'default: {_DEFAULTS.spill}',
    )
    add(
        '--probation-days',
        type=arguments.number(0, 3650),
        metavar='DAYS',
        help=f'0 turns probation off (default: {_DEFAULTS.probation_days})',
    )

    add = parser.add_argument_group('the fleet').add_argument
    add('--hosts', type=hosts, metavar='N', help='the size of the fleet')
    add(
        '--load',
        type=arguments.share,
        help="the part of it that is in use (default: the snapshot's, or "
        f'{spills.DEFAULT_LOAD})',
    )
    add(
        '--snapshot',
        type=pathlib.Path,
        metavar='FILE',
        help='take the pools, their load and the group quota from this',
    )
    add(
        '--policy-file',
        type=pathlib.Path,
        metavar='FILE',
        help="the policy, if the snapshot's labels use levels of its own",
    )

    add = parser.add_argument_group(
        'to find the settings', 'Those that you give stay fixed.'
    ).add_argument
    add('--risk', type=arguments.share, help='the highest odds to tolerate')
    add(
        '--goal',
        choices=odds.goals(1, 1),
        default='single',
        help='which odds --risk limits (default: single)',
    )


def run(args: argparse.Namespace) -> int:
    """Print the odds for some settings, or the settings for a risk."""
    fleet, quota = _fleet(args)
    plan = planner.Plan(
        settings=_settings(args),
        attack=odds.Attack(
            args.attack_vms, args.victim_vms, args.fraction, args.accounts
        ),
        pools=fleet,
        group_quota=args.group_members or quota,
    )
    if args.risk is not None:
        if not fleet or args.open_hosts:
            raise exception.ClrError(
                '--risk looks for --open-hosts. Give the size of the fleet '
                'with --hosts or --snapshot instead.'
            )
        report = advice.search_report(plan, args.goal, args.risk)
    elif args.open_hosts:
        report = advice.report(planner.choose(plan, args.open_hosts))
    else:
        report = advice.recommendation(plan)
    if args.json:
        output.show_json(report)
    else:
        _show(report)
    return main.FINDINGS if 'reason' in report else main.FINE


def _settings(args: argparse.Namespace) -> placement.Settings:
    draw = placement.Draw(args.draw or _DEFAULTS.draw)
    for name in 'hosts_per_project', 'spill', 'probation_days', 'load':
        if draw is placement.Draw.UNIFORM and getattr(args, name) is not None:
            raise exception.ClrError(
                f'--{name.replace("_", "-")} is for the sharded draw. Leave '
                f'it out.'
            )
    days = args.probation_days
    return placement.Settings(
        draw=draw,
        hosts_per_project=args.hosts_per_project
        or _DEFAULTS.hosts_per_project,
        spill=placement.Spill(args.spill or _DEFAULTS.spill),
        probation_days=_DEFAULTS.probation_days if days is None else days,
    )


def _fleet(args: argparse.Namespace) -> tuple[list[spills.Pool], int]:
    """Return the pools and the group quota. Flags outrank the snapshot."""
    found, quota = [], placement.GROUP_QUOTA
    if args.snapshot:
        view = cloud_view.View(snapshot.load(args.snapshot), _policy(args))
        found = pools.find(view, pools.offered(view))
        quota = view.cloud.group_members
        for reason in {v for v in view.labels.values() if isinstance(v, str)}:
            output.warn(
                f'Some hosts are left out: {reason} If the policy has levels '
                f'of its own, give --policy-file.'
            )
        if sum(each.hosts for each in found) < 2 and not args.hosts:
            raise exception.ClrError(
                'The snapshot has fewer than two working hosts. Give --hosts.'
            )
    elif args.policy_file:
        raise exception.ClrError(
            "--policy-file is for a snapshot's labels. Give --snapshot too."
        )
    if args.hosts:
        largest = max(found, key=lambda each: each.hosts, default=None)
        load = largest.load if largest else spills.DEFAULT_LOAD
        found = [spills.Pool(hosts=args.hosts, load=load)]
    if args.load:
        if not found:
            raise exception.ClrError(
                '--load is a part of a fleet. Give --hosts or --snapshot too.'
            )
        found = [dataclasses.replace(each, load=args.load) for each in found]
    return found, quota


def _policy(args: argparse.Namespace) -> label_policy.Policy:
    if not args.policy_file:
        return label_policy.Policy()
    try:
        return policy_file.parse(policy_file.read(args.policy_file))
    except exception.InvalidPolicy as error:
        raise exception.ClrError(
            f'The policy file is {args.policy_file}, but {error}'
        ) from None


def _show(report: advice.Report) -> None:
    if report['draw'] is placement.Draw.SHARDED:
        _show_sharded(report)
    else:
        _show_uniform(report)
    if 'reason' in report:
        _paragraph(report['reason'])
    print(report.get('nova_conf', ''), end='')


def _show_sharded(report: advice.Report) -> None:
    print(
        'draw = sharded, λ = {open_hosts}, k = {hosts_per_project}, '
        'S = {shards}\n'.format(**report)
    )
    accounts = report['accounts']
    _paragraph(
        f'Until a spill, an attacker with {accounts} '
        f'account{"s" if accounts > 1 else ""} meets a given victim with a '
        f'chance of at most {advice.chance(report["single"])}, whatever '
        f'either of them launches.'
    )
    if not report['pools']:
        _paragraph('Give --hosts or --snapshot to learn whether shards spill.')
        return
    output.show_table(
        'Empty hosts',
        ['Pool', 'Hosts', 'Load', 'May be taken', 'Runs out'],
        (
            [
                each['name'],
                each['hosts'],
                f'{each["load"]:.0%}',
                sum(each['need'].values()),
                'it may' if each['runs_out'] else 'no',
            ]
            for each in report['pools']
        ),
    )
    for each in report['pools']:
        if each['runs_out']:
            _paragraph(f'{each["problem"]} {each["remedy"]}')
    best = report['recommended_open_hosts']
    too_high = report['pools'][0]['runs_out'] and best < report['open_hosts']
    if too_high and 'nova_conf' not in report:
        _paragraph(f'For a cloud of this size, use open_hosts = {best}.')


def _show_uniform(report: advice.Report) -> None:
    goals = odds.goals(report['victim_vms'], report['fraction'])
    output.show_table(
        'draw = uniform, λ = {open_hosts}: q = {attack_vms} attack VMs, '
        't = {victim_vms} victim VMs'.format(**report),
        ['Co-location', 'VMs reached', 'Exact odds'],
        (
            [
                goal,
                f'{least} or more' if goal != 'complete' else 'all',
                advice.chance(report[goal]),
            ]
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
    _paragraph(
        f'{report["model"]} Up to {report["open_hosts"]} hosts run at any '
        f'load; "clr simulate" gives the cost of a workload.'
    )


def _bound(bound: advice.Report) -> str:
    if bound['value'] is None:
        return 'does not apply'
    if bound['of'] == 'cost':
        return f'{bound["value"]} times the least'
    return advice.chance(bound['value'])


def _paragraph(words: str) -> None:
    print(textwrap.fill(text.printable(words), 79), end='\n\n')
