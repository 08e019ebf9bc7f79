"""``clr audit``: find misplaced instances, mixed hosts and neighbours."""

import argparse
import dataclasses

from clr_scheduler.cli import arguments
from clr_scheduler.cli import findings
from clr_scheduler.cli import main
from clr_scheduler.cli import output
from clr_scheduler.cli import source
from clr_scheduler.cloud import view as cloud_view
from clr_scheduler.operations import audit
from clr_scheduler.operations import exposure
from clr_scheduler.operations import metrics
from clr_scheduler.operations import page
from clr_scheduler.operations import report as audit_report
from clr_scheduler.operations.doctor import finding


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the verb's options."""
    source.add_cloud(parser)
    source.add_settings(parser)
    source.add_limit(parser)
    add = parser.add_argument
    add('--project', help='show only this one, and each of its neighbours')
    add('--html', type=arguments.new_file, metavar='FILE', help='write a page')
    add(
        '--prometheus',
        type=arguments.new_file,
        metavar='FILE',
        help='write gauges for a textfile collector',
    )


def run(args: argparse.Namespace) -> int:
    """Audit the cloud, and return the exit status."""
    try:
        deployment = source.deployment(args)
        tenancy = source.tenancy(args, deployment)
    except Exception:
        if args.prometheus:
            metrics.save_failure(args.prometheus)
        raise
    report = audit_report.make(tenancy, deployment)
    if args.prometheus:
        metrics.save(args.prometheus, report)
    if args.html:
        page.save(args.html, report)
    if args.project:
        report = report.of_project(args.project)
    if args.json:
        _show_json(report)
    else:
        _show(report, args)
    return main.FINDINGS if report.findings else main.FINE


def _show_json(report: audit_report.Report) -> None:
    view, mixed = report.view, report.mixed
    output.show_json(
        {
            'taken': source.time_of(view.cloud),
            'hosts': len(view.nodes),
            'instances': len(view.cloud.servers),
            'hints_visible': audit.sees_hints(view.cloud),
            'notes': report.notes,
            'findings': [findings.as_json(view, f) for f in report.findings],
            'mixed_hosts': None
            if mixed is None
            else list(map(dataclasses.asdict, mixed)),
            'exposure': list(map(vars, report.exposures)),
        }
    )


def _show(report: audit_report.Report, args: argparse.Namespace) -> None:
    view = report.view
    _show_exposure(view, report.exposures, args)
    if report.mixed:
        output.show_table(
            'Mixed hosts',
            ['Host', 'Node', 'Shards', 'Projects'],
            (
                [
                    each.host,
                    each.node,
                    each.shards,
                    finding.listed(map(view.project_name, each.projects)),
                ]
                for each in report.mixed
            ),
            args.limit,
        )
    if report.findings:
        findings.show('Findings', view, report.findings, args.limit)
    mixed = '' if report.mixed is None else f'mixed {len(report.mixed)}, '
    output.say(
        *report.notes,
        f'At {source.time_of(view.cloud)}: hosts {len(view.nodes)}, {mixed}'
        f'instances {len(view.cloud.servers)}, '
        f'findings {len(report.findings)}.',
    )


def _show_exposure(
    view: cloud_view.View,
    exposures: list[exposure.Exposure],
    args: argparse.Namespace,
) -> None:
    output.show_table(
        'Exposure',
        [
            'Project',
            'Instances',
            'Hosts',
            'Beside others',
            'Neighbours',
            'Nearest, and beside how many',
        ],
        (
            [
                each.name,
                each.instances,
                each.hosts,
                each.shared,
                len(each.neighbours),
                ', '.join(
                    f'{view.project_name(other)} ({count})'
                    for other, count in each.neighbours.most_common(3)
                ),
            ]
            for each in exposures
        ),
        args.limit,
    )
    for each in exposures if args.project else ():
        output.show_table(
            'Neighbours',
            ['Project', 'ID', 'Beside how many'],
            (
                [view.project_name(other), other, count]
                for other, count in each.neighbours.most_common()
            ),
            args.limit,
        )
