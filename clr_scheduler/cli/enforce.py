"""``clr enforce``"""

import argparse
import collections
from collections.abc import Callable
import itertools

from clr_scheduler.cli import arguments
from clr_scheduler.cli import findings
from clr_scheduler.cli import main
from clr_scheduler.cli import output
from clr_scheduler.cli import source
from clr_scheduler.cloud import state
from clr_scheduler.cloud import view as cloud_view
from clr_scheduler.common import exception
from clr_scheduler.conf import startup
from clr_scheduler.operations import audit
from clr_scheduler.operations import enforce
from clr_scheduler.operations import mover


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source.add_cloud(parser)
    source.add_settings(parser)
    source.add_limit(parser)
    add = parser.add_argument
    add('--apply', action='store_true', help='move; without it, only plan')
    add(
        '--max-in-flight',
        type=arguments.whole(1, 100),
        default=2,
        metavar='N',
        help='the most moves at a time (default: 2)',
    )
    add(
        '--timeout',
        type=arguments.whole(1, 10**6),
        default=3600,
        metavar='SECONDS',
        help='how long to wait for one move (default: 3600)',
    )
    for name in 'server', 'project', 'host':
        add(
            f'--{name}',
            action='append',
            help=f'only this {name}; may be repeated',
        )


def run(args: argparse.Namespace) -> int:
    deployment = source.deployment(args)
    notes = list(deployment.notes)
    if deployment.lacks(startup.LABEL_FILTER):
        notes.append(
            f'{startup.LABEL_FILTER} is off, so the scheduler would not mind '
            f'labels. Turn it on before --apply.'
        )
        if args.apply:
            raise exception.ClrError(notes[-1])
    api = source.connect(args) if args.apply else None
    cloud = source.look(api) if api else source.cloud(args)
    view = cloud_view.View(cloud, deployment.policy)
    chosen = _chosen(view, args)
    if not audit.sees_hints(cloud):
        notes.append(audit.NO_HINTS)

    if api:
        looks = itertools.chain(
            [view],
            iter(lambda: cloud_view.View(source.look(api), view.policy), None),
        )
        worker = mover.Mover(
            api,
            looks.__next__,
            chosen,
            args.max_in_flight,
            args.timeout,
            _tell,
        )
        try:
            steps = worker.run()
        except (KeyboardInterrupt, exception.ClrError):
            output.warn(
                'Moves under way go on. Run this again to follow them.'
            )
            raise
        notes += [worker.halted] if worker.halted else []
    else:
        steps = enforce.plan(view, chosen)
        if any(step.action is enforce.Action.MOVE for step in steps):
            notes.append('Nothing was changed. --apply makes these moves.')

    if args.json:
        rows = [
            findings.as_json(view, step.finding)
            | {'action': step.action, 'detail': step.detail}
            for step in steps
        ]
        output.show_json(
            {'applied': args.apply, 'notes': notes, 'steps': rows}
        )
    else:
        _show(steps, notes, args)
    done = all(step.action is enforce.Action.MOVED for step in steps)
    return main.FINE if done else main.FINDINGS


def _chosen(
    view: cloud_view.View, args: argparse.Namespace
) -> Callable[[state.Server], bool]:
    servers = view.cloud.servers
    owners = {
        each.project: view.project_name(each.project) for each in servers
    }
    wanted = {
        field: {cloud_view.find(kind, each, names) for each in texts}
        for field, kind, texts, names in (
            ('id', 'server', args.server, {s.id: s.name for s in servers}),
            ('project', 'project', args.project, view.cloud.projects | owners),
            ('host', 'hypervisor', args.host, {h: h for h in view.hosts}),
        )
        if texts
    }
    known = {
        each.id
        for each in servers
        if all(getattr(each, field) in wanted[field] for field in wanted)
    }
    # By ID, so that one which has left a chosen host is still checked.
    return lambda server: not wanted or server.id in known


def _tell(step: enforce.Step) -> None:
    server = step.finding.server
    output.warn(f'{server.id} on {server.host}: {step.action}, {step.detail}')


def _show(
    steps: list[enforce.Step], notes: list[str], args: argparse.Namespace
) -> None:
    if steps:
        output.show_table(
            'Results' if args.apply else 'Plan',
            ['Instance', 'Name', 'Host', 'Action', 'Detail'],
            (
                [
                    step.finding.server.id,
                    step.finding.server.name,
                    step.finding.server.host,
                    step.action,
                    step.detail,
                ]
                # What needs a person comes first.
                for step in sorted(
                    steps, key=lambda s: s.action in ('move', 'moved')
                )
            ),
            args.limit,
        )
    counts = collections.Counter(step.action for step in steps)
    summary = ', '.join(f'{action}: {n}' for action, n in counts.items())
    output.say(*notes, f'{summary.capitalize() or "Nothing needs to move"}.')
