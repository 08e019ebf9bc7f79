"""``clr audit``"""

import argparse

from clr_scheduler.cli import arguments
from clr_scheduler.cli import findings
from clr_scheduler.cli import main
from clr_scheduler.cli import output
from clr_scheduler.cli import source
from clr_scheduler.cloud import view as cloud_view
from clr_scheduler.conf import startup
from clr_scheduler.operations import audit
from clr_scheduler.operations import exposure
from clr_scheduler.operations import metrics
from clr_scheduler.operations import page


def add_arguments(parser: argparse.ArgumentParser) -> None:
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
    try:
        deployment = source.deployment(args)
        view = cloud_view.View(source.cloud(args), deployment.policy)
    except Exception:
        if args.prometheus:
            metrics.save_failure(args.prometheus)
        raise
    found, exposures = audit.findings(view), exposure.by_project(view)
    notes = list(deployment.notes)
    if not audit.sees_hints(view.cloud):
        notes.append(audit.NO_HINTS)
    if found and deployment.lacks(startup.LABEL_FILTER):
        notes.append(f'{startup.LABEL_FILTER} is off, so more may follow.')
    if args.prometheus:
        metrics.save(args.prometheus, view, found, exposures)
    if args.html:
        page.save(args.html, view, found, exposures, notes)

    if args.project:
        names = {each.project: each.name for each in exposures}
        project = cloud_view.find(
            'project', args.project, view.cloud.projects | names
        )
        found = [each for each in found if each.server.project == project]
        exposures = [each for each in exposures if each.project == project]
    if args.json:
        output.show_json(
            {
                'taken': source.time_of(view.cloud),
                'hosts': len(view.nodes),
                'instances': len(view.cloud.servers),
                'hints_visible': audit.sees_hints(view.cloud),
                'notes': notes,
                'findings': [findings.as_json(view, each) for each in found],
                'exposure': list(map(vars, exposures)),
            }
        )
    else:
        _show_exposure(view, exposures, args)
        if found:
            findings.show('Findings', view, found, args.limit)
        output.say(
            *notes,
            f'At {source.time_of(view.cloud)}: hosts {len(view.nodes)}, '
            f'instances {len(view.cloud.servers)}, findings {len(found)}.',
        )
    return main.FINDINGS if found else main.FINE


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
