"""Run ``clr simulate``: from its options to experiments, and to output."""

import argparse
import dataclasses
import itertools
import math
import os

from clr_scheduler import placement
from clr_scheduler.analysis import attackers
from clr_scheduler.analysis import campaign
from clr_scheduler.analysis import comparison
from clr_scheduler.analysis import experiments
from clr_scheduler.analysis import fleet
from clr_scheduler.analysis import lifecycle
from clr_scheduler.analysis import plot
from clr_scheduler.analysis import policies
from clr_scheduler.analysis import simulation
from clr_scheduler.cli import arguments
from clr_scheduler.cli import main
from clr_scheduler.cli import output
from clr_scheduler.cli import simulate_options
from clr_scheduler.cli import simulate_tables
from clr_scheduler.cloud import snapshot
from clr_scheduler.common import exception

add_arguments = simulate_options.add_arguments


def run(args: argparse.Namespace) -> int:
    """Run the simulations, and print or plot their results."""
    names = [
        name
        for name in dict.fromkeys(args.attacker or attackers.ATTACKERS)
        if name != simulate_options.NO_ATTACKER
    ]
    if args.plot and not names:
        raise exception.ClrError(
            '--plot draws the risk from attackers. Name one with --attacker.'
        )
    if args.growth and not args.groups:
        raise exception.ClrError(
            '--growth needs affinity groups. Add --groups, such as 20%.'
        )
    with output.progress() as show_progress:
        show_progress('Loading the workload', 0)
        parts = [_experiment(args, part) for part in dict.fromkeys(args.part)]
        results = comparison.compare(
            parts,
            comparison.list_variants(
                args.policy or policies.POLICIES,
                args.open_hosts or [placement.Settings().open_hosts],
            ),
            names,
            range(args.seed, args.seed + args.runs),
            args.fraction,
            args.jobs or len(os.sched_getaffinity(0)),
            lambda part: show_progress('Simulating', part),
        )
    span_s = max(each.end_s - each.launches[0].arrival_s for each in parts)
    setting = {
        'hosts': len(parts[0].hosts),
        'launches': sum(len(each.launches) for each in parts) * args.copies,
        'days': span_s / experiments.DAY_S,
        'attackers': len(names),
        'hosts_per_project': args.hosts_per_project,
        **{
            name: getattr(args, name)
            for name in (
                'attack_vms',
                'attack_share',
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


def _experiment(
    args: argparse.Namespace, part: tuple[int, int]
) -> simulation.Experiment:
    cloud = _cloud(args)
    for option, count in (
        ('--victim-zone', args.victim_zone),
        ('--faulty-hosts', args.faulty_hosts),
    ):
        if count > len(cloud.hosts):
            raise exception.ClrError(
                f'{option} is larger than the fleet. Give at most '
                f'{len(cloud.hosts)}, or add --hosts.'
            )
    experiment = experiments.build(
        cloud=cloud,
        workload_spec=experiments.WorkloadSpec(
            trace=args.trace,
            trace_format=simulate_options.trace_format(args),
            tell=output.warn,
            seed=args.seed,
            load=args.load,
            part=part,
            copies=args.copies,
            days=args.days,
        ),
        victim=fleet.LaunchRequest(
            'victim',
            args.victim_flavor,
            args.victim_vms,
            args.victim_group and placement.GroupPolicy(args.victim_group),
            age_s=0 if args.victim_account == 'new' else math.inf,
            dedicated=args.victim_account == 'dedicated',
            zoned=bool(args.victim_zone),
        ),
        attack_vms=args.attack_vms,
        hosts_per_project=args.hosts_per_project,
        largest_flavor=args.largest_flavor,
    )
    return dataclasses.replace(
        experiment,
        settings=dataclasses.replace(
            experiment.settings,
            spill=placement.Spill(args.spill),
            probation_days=args.probation_days,
            vcpus_per_core=args.vcpus_per_core,
        ),
        limits=campaign.Limits(
            share=args.attack_share,
            quota=args.attack_quota,
            group_quota=args.group_quota,
            new_accounts=args.attack_accounts == 'new',
        ),
        zone_hosts=args.victim_zone,
        faulty_hosts=args.faulty_hosts,
        changes=lifecycle.Changes(
            moves=args.moves, resizes=args.resizes, growth=args.growth
        ),
        returning=args.returning,
        group_share=args.groups,
        start_spread=args.start_spread,
    )


def _cloud(args: argparse.Namespace) -> experiments.Cloud:
    if not args.snapshot:
        return experiments.from_sizes(
            list(itertools.chain(*args.hosts or [arguments.hosts('400')])),
            args.cpu_ratio or 1,
        )
    if args.cpu_ratio:
        raise exception.ClrError(
            'A --snapshot has its own allocation ratios. Drop --cpu-ratio.'
        )
    cloud = snapshot.load(args.snapshot)
    nodes = {(n.host, n.name): n.resources for n in cloud.nodes if n.works}
    return experiments.from_cloud(
        {
            key: {name: each.capacity for name, each in resources.items()}
            for key, resources in nodes.items()
        },
        [
            sum(each[name].total for name in ('VCPU', 'PCPU') if name in each)
            for each in nodes.values()
        ],
        (
            ((each.host, each.node), each.project, each.resources)
            for each in cloud.servers
        ),
    )
