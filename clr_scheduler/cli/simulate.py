"""``clr simulate``"""

import argparse
import collections
from collections.abc import Iterator
from collections.abc import Mapping
import dataclasses
import itertools
import os
import pathlib
import re

from clr_scheduler import placement
from clr_scheduler.analysis import attackers
from clr_scheduler.analysis import comparison
from clr_scheduler.analysis import fleet
from clr_scheduler.analysis import plot
from clr_scheduler.analysis import policies
from clr_scheduler.analysis import simulation
from clr_scheduler.analysis import traces
from clr_scheduler.analysis import workload
from clr_scheduler.cli import arguments
from clr_scheduler.cli import main
from clr_scheduler.cli import output
from clr_scheduler.cli import simulate_tables
from clr_scheduler.cloud import snapshot
from clr_scheduler.cloud import state
from clr_scheduler.common import exception

DAY_S = 86400
MOST_DAYS = 400
MOST_LAUNCHES = 20_000_000
GENERATED_DAYS = 3.5

_DEFAULTS = placement.Settings()
_PLOT_KINDS = '.png', '.svg', '.pdf'


def add_arguments(parser: argparse.ArgumentParser) -> None:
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
        type=whole(2, arguments.MOST_HOSTS),
        nargs='+',
        action='extend',
        metavar='N',
        help=f'one or more values of lambda (default: {_DEFAULTS.open_hosts})',
    )
    add(
        '--hosts-per-project',
        type=whole(1, arguments.MOST_HOSTS),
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
        type=arguments.number(0.05, MOST_DAYS),
        help=f'default: the whole trace, or {GENERATED_DAYS} generated ones',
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
    names = list(dict.fromkeys(args.attacker or attackers.ATTACKERS))
    with output.progress() as tell:
        tell('Loading the workload', 0)
        experiment = _experiment(args)
        results = comparison.compare(
            experiment,
            _contestants(args),
            names,
            range(args.seed, args.seed + args.runs),
            args.fraction,
            args.jobs or len(os.sched_getaffinity(0)),
            lambda part: tell('Simulating', part),
        )
    setting = {
        'hosts': len(experiment.hosts),
        'launches': len(experiment.launches) * args.copies,
        'days': (experiment.end_s - experiment.launches[0].arrival_s) / DAY_S,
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


def _contestants(args: argparse.Namespace) -> list[comparison.Contestant]:
    sizes = sorted(set(args.open_hosts or [_DEFAULTS.open_hosts]))
    return [
        comparison.Contestant(name, size)
        for name in policies.POLICIES
        if name in (args.policy or policies.POLICIES)
        for size in (sizes if name in policies.USE_OPEN_HOSTS else [None])
    ]


def _experiment(args: argparse.Namespace) -> simulation.Experiment:
    hosts = list(itertools.chain(*args.hosts or [arguments.hosts('400')]))
    residents: list[list[fleet.Request]] = []
    if args.snapshot:
        hosts, residents = _fleet_of(snapshot.load(args.snapshot))
    if len(hosts) > arguments.MOST_HOSTS:
        raise exception.ClrError(
            f'--hosts adds up to more than {arguments.MOST_HOSTS}. Simulate '
            f'one cell or zone.'
        )
    if not any(
        host.vcpus >= args.victim_flavor.vcpus
        and host.memory_mb >= args.victim_flavor.memory_mb
        for host in hosts
    ):
        raise exception.ClrError(
            '--victim-flavor fits none of the hosts. Sizes are VCPUS:GIB.'
        )
    taken = sum(each.size.vcpus for some in residents for each in some)
    launches = list(_launches(args, sum(host.vcpus for host in hosts) - taken))
    span = launches[-1].arrival_s - launches[0].arrival_s if launches else 0
    if not span:
        raise exception.ClrError(
            'The workload has no two launches at different times. Give a '
            'longer one, or more of it with --part, --days or --load.'
        )
    return simulation.Experiment(
        hosts=hosts,
        residents=residents,
        launches=launches,
        copies=args.copies,
        settings=placement.Settings(
            hosts_per_project=args.hosts_per_project,
            largest_flavor=args.largest_flavor
            and policies.demand(args.largest_flavor),
        ),
        victim=fleet.Request(
            'victim',
            args.victim_flavor,
            args.victim_vms,
            args.victim_group and placement.GroupPolicy(args.victim_group),
        ),
        attack_vms=args.attack_vms,
        warm_up_s=min(DAY_S, span / 3),
    )


def _fleet_of(
    cloud: state.Cloud,
) -> tuple[list[fleet.Size], list[list[fleet.Request]]]:
    def size(resources: Mapping[str, int]) -> fleet.Size:
        vcpus, memory_mb, _ = placement.merge_cpus(placement.vector(resources))
        return fleet.Size(int(vcpus), int(memory_mb))

    guests = collections.defaultdict(list)
    for each in cloud.servers:
        guests[each.host, each.node].append(
            fleet.Request(each.project, size(each.resources))
        )
    working = [node for node in cloud.nodes if node.works]
    return [
        size({name: each.capacity for name, each in node.resources.items()})
        for node in working
    ], [guests[node.host, node.name] for node in working]


def _launches(
    args: argparse.Namespace, free_vcpus: int
) -> Iterator[workload.Launch]:
    days = args.days
    if args.trace:
        source = traces.read(args.trace)
    else:
        source = workload.generate(args.seed, args.load * max(free_vcpus, 1))
        days = days or GENERATED_DAYS
    start = None
    for count, launch in enumerate(workload.part_of(source, *args.part), 1):
        start = launch.arrival_s if start is None else start
        if launch.arrival_s - start > (days or MOST_DAYS) * DAY_S:
            if days:
                return
            raise exception.ClrError(
                f'The trace is longer than {MOST_DAYS} days. Check that '
                f'arrival_s is in seconds, or give --days.'
            )
        if count * args.copies > MOST_LAUNCHES:
            raise exception.ClrError(
                f'The workload has more than {MOST_LAUNCHES} launches. Cut it '
                f'with --days or --part.'
            )
        yield launch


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
