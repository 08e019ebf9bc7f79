"""The options of ``clr simulate``."""

import argparse
import pathlib
import re

from clr_scheduler import placement
from clr_scheduler.analysis import attackers
from clr_scheduler.analysis import campaign
from clr_scheduler.analysis import experiments
from clr_scheduler.analysis import fleet
from clr_scheduler.analysis import policies
from clr_scheduler.analysis import traces
from clr_scheduler.cli import arguments
from clr_scheduler.cli import table_options
from clr_scheduler.common import exception

#: As ``--attacker``, leaves only the figures of cost and of tenants.
NO_ATTACKER = 'none'

_DEFAULTS = placement.Settings()
_LIMITS = campaign.Limits()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of ``clr simulate`` to a parser."""
    _add_cloud(parser)
    _add_workload(parser)
    table_options.add(
        parser,
        "the trace's own name for a column, such as tenant=project",
        'NAME=THEIRS',
        skip_missing=False,
    )
    _add_attack(parser)
    _add_run(parser)


def _add_cloud(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group('the cloud')
    add = group.add_mutually_exclusive_group().add_argument
    add(
        '--snapshot',
        type=pathlib.Path,
        metavar='FILE',
        help="a cloud's working hosts, whose instances stay throughout",
    )
    add(
        '--hosts',
        type=arguments.hosts,
        nargs='+',
        action='extend',
        metavar='COUNT[xVCPUS:GIB]',
        help='one or more kinds of host, with allocation ratios applied '
        'unless --cpu-ratio is given (default: 400x64:256)',
    )
    add = group.add_argument
    add(
        '--cpu-ratio',
        type=arguments.number(1, 64),
        metavar='RATIO',
        help="Nova's cpu_allocation_ratio; the VCPUS of --hosts are then "
        'cores (default: 1)',
    )
    add(
        '--faulty-hosts',
        type=arguments.whole(0, fleet.MOST_HOSTS),
        default=0,
        metavar='N',
        help='this many hosts abort every build',
    )
    add(
        '--policy',
        choices=policies.POLICIES,
        nargs='+',
        action='extend',
        metavar='NAME',
        help='any of %(choices)s (default: all)',
    )
    add(
        '--open-hosts',
        type=arguments.whole(2, fleet.MOST_HOSTS),
        nargs='+',
        action='extend',
        metavar='N',
        help=f'one or more values of lambda (default: {_DEFAULTS.open_hosts})',
    )
    add(
        '--hosts-per-project',
        type=arguments.whole(1, fleet.MOST_HOSTS),
        default=_DEFAULTS.hosts_per_project,
        metavar='K',
        help='default: %(default)s',
    )
    add(
        '--largest-flavor',
        type=arguments.size,
        metavar='VCPUS:GIB',
        help='as in nova.conf',
    )
    add(
        '--spill',
        choices=[each.value for each in placement.Spill],
        default=_DEFAULTS.spill.value,
        help='as in nova.conf (default: %(default)s)',
    )
    add(
        '--probation-days',
        type=arguments.number(0, 3650),
        default=_DEFAULTS.probation_days,
        metavar='DAYS',
        help='as in nova.conf (default: %(default)s)',
    )
    add(
        '--vcpus-per-core',
        type=arguments.number(0, 64),
        default=_DEFAULTS.vcpus_per_core,
        metavar='N',
        help='as in nova.conf (default: %(default)s)',
    )
    add(
        '--group-quota',
        type=arguments.whole(1, 10_000),
        default=_LIMITS.group_quota,
        metavar='N',
        help="Nova's server_group_members (default: %(default)s)",
    )
    add(
        '--start-spread',
        action='store_true',
        help='let stock Nova place the launches of the warm-up',
    )


def _add_workload(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group('the workload')
    add = group.add_mutually_exclusive_group().add_argument
    add(
        '--trace',
        type=pathlib.Path,
        metavar='FILE',
        help=f'CSV with the columns {", ".join(traces.COLUMNS)}, or '
        f"Azure's vmtable; plain or *.gz",
    )
    add(
        '--load',
        type=arguments.share,
        default=0.3,
        help='the part of the free vCPUs that a generated workload holds '
        '(default: 0.3)',
    )
    add = group.add_argument
    add(
        '--part',
        type=_part,
        nargs='+',
        default=[(0, 1)],
        metavar='I/N',
        help='replay every Nth tenant, starting from number I; several parts '
        'are replayed apart, and their results pooled',
    )
    add(
        '--copies',
        type=arguments.whole(1, 1000),
        default=1,
        metavar='N',
        help='replay each tenant under N names',
    )
    add(
        '--days',
        type=arguments.number(0.05, experiments.MOST_DAYS),
        help=f'default: the whole trace, or {experiments.GENERATED_DAYS} '
        f'generated ones',
    )
    add(
        '--returning',
        action='store_true',
        help='give the launches to projects that come again, some of them '
        'on probation',
    )
    add(
        '--groups',
        type=arguments.share,
        default=0,
        metavar='SHARE',
        help='put this part of the small batches in server groups, half '
        'affinity and half anti-affinity',
    )
    for option, text in (
        ('--growth', 'the affinity groups add one member'),
        ('--moves', 'the instances move once'),
        ('--resizes', 'the instances double in size once'),
    ):
        add(
            option,
            type=arguments.share,
            default=0,
            metavar='SHARE',
            help=f'this part of {text}',
        )


def _add_attack(parser: argparse.ArgumentParser) -> None:
    add = arguments.add_attack(parser, 10_000)
    add(
        '--attacker',
        choices=[*attackers.ATTACKERS, NO_ATTACKER],
        nargs='+',
        action='extend',
        metavar='NAME',
        help=f'any of those below, or {NO_ATTACKER} (default: all)',
    )
    add(
        '--attack-share',
        type=arguments.share,
        default=_LIMITS.share,
        metavar='SHARE',
        help="the part of the fleet's vCPUs and RAM that an attacker may "
        'hold at once (default: %(default)s)',
    )
    add(
        '--attack-quota',
        type=_quota,
        metavar='VMS:VCPUS:GIB',
        help="the quota of each of his projects; Nova's default is 10:20:50 "
        '(default: none)',
    )
    add(
        '--attack-accounts',
        choices=['established', 'new'],
        default='established',
        help='new ones are on probation (default: %(default)s)',
    )
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.epilog = 'attackers:' + ''.join(
        f'\n  {name:17}{each.summary}'
        for name, each in attackers.ATTACKERS.items()
    )
    add(
        '--victim-flavor',
        type=arguments.size,
        default='2:3.5',
        metavar='VCPUS:GIB',
        help='default: %(default)s',
    )
    add(
        '--victim-group',
        choices=['affinity', 'anti-affinity'],
        help="a server group for the victim's VMs",
    )
    add(
        '--victim-account',
        choices=['established', 'new', 'dedicated'],
        default='established',
        help='a new one is on probation (default: %(default)s)',
    )
    add(
        '--victim-zone',
        type=arguments.whole(1, fleet.MOST_HOSTS),
        default=0,
        metavar='HOSTS',
        help='victims and attackers ask for a zone of this many hosts',
    )


def _add_run(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group('the run').add_argument
    add('--seed', type=arguments.whole(0, 2**63), default=0, help='default: 0')
    add(
        '--runs',
        type=arguments.whole(1, 1000),
        default=1,
        metavar='N',
        help='repeat with N seeds, for narrower intervals',
    )
    add(
        '--jobs',
        type=arguments.whole(1, 1024),
        metavar='N',
        help='default: all cores',
    )
    add(
        '--plot',
        type=arguments.plot_file,
        metavar='FILE',
        help='draw risk against cost, as .png, .svg or .pdf',
    )


def _quota(text: str) -> campaign.Quota:
    count, _, size = text.partition(':')
    try:
        return campaign.Quota(
            arguments.whole(1, 10**6)(count), *arguments.size(size)
        )
    except argparse.ArgumentTypeError:
        raise argparse.ArgumentTypeError(
            f'{text!r} must be VMS:VCPUS:GIB, all above 0, such as 10:20:50'
        ) from None


def _part(text: str) -> tuple[int, int]:
    match = re.fullmatch(r'(\d{1,6})/(\d{1,6})', text)
    if not match or int(match[1]) >= int(match[2]):
        raise argparse.ArgumentTypeError(
            f'{text!r} must be I/N with I from 0 to N - 1, such as 0/4'
        )
    return int(match[1]), int(match[2])


def trace_format(args: argparse.Namespace) -> traces.Format:
    """Return what the options say about how the trace is written."""
    names = {}
    for each in args.column:
        ours, _, theirs = each.partition('=')
        if ours.lower() not in traces.COLUMNS or not theirs:
            raise exception.ClrError(
                f'Give --column one of {", ".join(traces.COLUMNS)}, then = '
                f"and the file's name for it, such as tenant=project."
            )
        names[ours.lower()] = theirs
    form = traces.Format(names, table_options.options(args))
    if not args.trace and form != traces.Format():
        raise exception.ClrError(
            'The options for reading a table are for --trace. Give that too.'
        )
    return form
