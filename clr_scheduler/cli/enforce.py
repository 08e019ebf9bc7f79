"""``clr enforce``: live-migrate misplaced instances."""

import argparse
import collections
import functools

from clr_scheduler.cli import arguments
from clr_scheduler.cli import findings
from clr_scheduler.cli import main
from clr_scheduler.cli import output
from clr_scheduler.cli import source
from clr_scheduler.common import exception
from clr_scheduler.conf import startup
from clr_scheduler.operations import enforce
from clr_scheduler.operations import mover


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the verb's options."""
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
            default=[],
            help=f'only this {name}; may be repeated',
        )


def run(args: argparse.Namespace) -> int:
    """Plan or make the moves, and return the exit status."""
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
    if api:
        tenancy = source.read_tenancy(api, deployment)
    else:
        tenancy = source.tenancy(args, deployment)
    view = tenancy.view
    chosen = enforce.selection(view, args.server, args.project, args.host)
    notes += enforce.notes(tenancy)

    if api:
        worker = mover.Mover(
            api,
            deployment,
            functools.partial(source.read_tenancy, api, deployment),
            chosen,
            args.max_in_flight,
            args.timeout,
            _tell,
        )
        try:
            steps = worker.run(tenancy)
        except (KeyboardInterrupt, exception.ClrError):
            output.warn(
                'Moves under way go on. Run this again to follow them.'
            )
            raise
        if worker.halted:
            notes.append(worker.halted)
    else:
        steps = enforce.plan(tenancy, deployment, chosen)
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
