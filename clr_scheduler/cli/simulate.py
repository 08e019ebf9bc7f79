"""The arguments and the output of ``clr simulate``."""

import argparse
import dataclasses
import itertools
import os
import pathlib
import re

from clr_scheduler import placement
from clr_scheduler.analysis import attackers
from clr_scheduler.analysis import comparison
from clr_scheduler.analysis import experiments
from clr_scheduler.analysis import fleet
from clr_scheduler.analysis import plot
from clr_scheduler.analysis import policies
from clr_scheduler.analysis import simulation
from clr_scheduler.analysis import traces
from clr_scheduler.cli import arguments
from clr_scheduler.cli import main
from clr_scheduler.cli import output
from clr_scheduler.cli import simulate_tables
from clr_scheduler.cloud import snapshot
from clr_scheduler.common import exception

_DEFAULTS = placement.Settings()
_PLOT_KINDS = '.png', '.svg', '.pdf'


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of ``clr simulate`` to a parser."""
    whole = arguments.whole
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
        '(default: 400x64:256)',
    )
    add = group.add_argument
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
        type=whole(2, fleet.MOST_HOSTS),
        nargs='+',
        action='extend',
        metavar='N',
        help=f'one or more values of lambda (default: {_DEFAULTS.open_hosts})',
    )
    add(
        '--hosts-per-project',
        type=whole(1, fleet.MOST_HOSTS),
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
        default=(0, 1),
        metavar='I/N',
        help='replay every Nth tenant, starting from number I',
    )
    add(
        '--copies',
        type=whole(1, 1000),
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

    add = arguments.add_attack(parser, 10_000)
    add(
        '--attacker',
        choices=attackers.ATTACKERS,
        nargs='+',
        action='extend',
        metavar='NAME',
        help='any of those below (default: all)',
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

    add = parser.add_argument_group('the run').add_argument
    add('--seed', type=whole(0, 2**63), default=0, help='default: 0')
    add(
        '--runs',
        type=whole(1, 1000),
        default=1,
        metavar='N',
        help='repeat with N seeds, for narrower intervals',
    )
    add('--jobs', type=whole(1, 1024), metavar='N', help='default: all cores')
    add(
        '--plot',
        type=_plot_path,
        metavar='FILE',
        help=f'draw risk against cost, as {", ".join(_PLOT_KINDS)}',
    )


def run(args: argparse.Namespace) -> int:
    """Run the simulations, and print or plot their results."""
    names = list(dict.fromkeys(args.attacker or attackers.ATTACKERS))
    with output.progress() as show_progress:
        show_progress('Loading the workload', 0)
        experiment = _experiment(args)
        results = comparison.compare(
            experiment,
            comparison.list_variants(
                args.policy or policies.POLICIES,
                args.open_hosts or [_DEFAULTS.open_hosts],
            ),
            names,
            range(args.seed, args.seed + args.runs),
            args.fraction,
            args.jobs or len(os.sched_getaffinity(0)),
            lambda part: show_progress('Simulating', part),
        )
    span_s = experiment.end_s - experiment.launches[0].arrival_s
    setting = {
        'hosts': len(experiment.hosts),
        'launches': len(experiment.launches) * args.copies,
        'days': span_s / experiments.DAY_S,
        'attackers': len(names),
        'hosts_per_project': args.hosts_per_project,
        **{
            name: getattr(args, name)
            for name in (
                'attack_vms',
                'victim_vms',
                'fraction',
                'seed',
                'runs',
            )
        },
    }
    if args.json:
        output.show_json(
            setting | {'results': list(map(dataclasses.asdict, results))}
        )
    else:
        simulate_tables.show(setting, results)
    if args.plot:
        try:
            plot.save(results, args.plot)
        except OSError as error:
            raise exception.ClrError(
                f'Cannot save the plot: {error}'
            ) from None
    return main.FINE


def _experiment(args: argparse.Namespace) -> simulation.Experiment:
    hosts = list(itertools.chain(*args.hosts or [arguments.hosts('400')]))
    residents: list[list[fleet.LaunchRequest]] = []
    if args.snapshot:
        cloud = snapshot.load(args.snapshot)
        hosts, residents = experiments.from_cloud(
            {
                (node.host, node.name): {
                    name: each.capacity
                    for name, each in node.resources.items()
                }
                for node in cloud.nodes
                if node.works
            },
            (
                ((each.host, each.node), each.project, each.resources)
                for each in cloud.servers
            ),
        )
    return experiments.build(
        hosts=hosts,
        residents=residents,
        workload_spec=experiments.WorkloadSpec(
            trace=args.trace,
            seed=args.seed,
            load=args.load,
            part=args.part,
            copies=args.copies,
            days=args.days,
        ),
        victim=fleet.LaunchRequest(
            'victim',
            args.victim_flavor,
            args.victim_vms,
            args.victim_group and placement.GroupPolicy(args.victim_group),
        ),
        attack_vms=args.attack_vms,
        hosts_per_project=args.hosts_per_project,
        largest_flavor=args.largest_flavor,
    )


def _part(text: str) -> tuple[int, int]:
    match = re.fullmatch(r'(\d{1,6})/(\d{1,6})', text)
    if not match or int(match[1]) >= int(match[2]):
        raise argparse.ArgumentTypeError(
            f'{text!r} must be I/N with I from 0 to N - 1, such as 0/4'
        )
    return int(match[1]), int(match[2])


def _plot_path(text: str) -> pathlib.Path:
    if not text.lower().endswith(_PLOT_KINDS):
        raise argparse.ArgumentTypeError(
            f'{text!r} must end in {", ".join(_PLOT_KINDS)}'
        )
    return arguments.new_file(text)
