"""``clr enforce``: live-migrate misplaced instances."""

import argparse
import collections

from clr_scheduler.cli import applying
from clr_scheduler.cli import findings
from clr_scheduler.cli import main
from clr_scheduler.cli import output
from clr_scheduler.cli import source
from clr_scheduler.common import exception
from clr_scheduler.conf import startup
from clr_scheduler.operations import enforce
from clr_scheduler.operations import moves


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the verb's options."""
    applying.add_arguments(parser)
    for name in 'server', 'project', 'host':
        parser.add_argument(
            f'--{name}',
            action='append',
            default=[],
            help=f'only this {name}; may be repeated',
        )


def run(args: argparse.Namespace) -> int:
    """Plan or make the moves, and return the exit status."""
    deployment = source.deployment(args)
    notes = list(deployment.notes)
    if why := deployment.why_idle(startup.LABEL_FILTER):
        notes.append(
            f'{why}, so the scheduler would not mind labels. Turn it on, with '
            f'label_mode = enforce, before --apply.'
        )
        if args.apply:
            raise exception.ClrError(notes[-1])
    tenancy = applying.read(args, deployment)
    view = tenancy.view
    chosen = enforce.selection(view, args.server, args.project, args.host)
    notes += enforce.notes(tenancy)

    if args.apply:
        worker, left = applying.run(
            args,
            deployment,
            tenancy,
            lambda now, history: enforce.plan(
                now,
                deployment,
                # Any instance that is moving takes up a place in flight.
                lambda each: chosen(each) or each.task == moves.MIGRATING,
                history,
            ),
        )
        steps = enforce.outcome(worker.results, left)
        if worker.halted:
            notes.append(worker.halted)
    else:
        steps = enforce.plan(tenancy, deployment, chosen)
        if any(step.action is moves.Action.MOVE for step in steps):
            notes.append(applying.NOT_APPLIED)

    if args.json:
        rows = [
            findings.as_json(view, step.finding)
            | {'action': step.action, 'detail': step.detail, 'to': step.to}
            for step in steps
        ]
        output.show_json(
            {'applied': args.apply, 'notes': notes, 'steps': rows}
        )
    else:
        _show(steps, notes, args)
    done = all(step.action is moves.Action.MOVED for step in steps)
    return main.FINE if done else main.FINDINGS


def _show(
    steps: list[enforce.Step], notes: list[str], args: argparse.Namespace
) -> None:
    if steps:
        output.show_table(
            'Results' if args.apply else 'Plan',
            ['Instance', 'Name', 'Host', 'Action', 'Detail'],
            (
                [
                    step.server.id,
                    step.server.name,
                    step.server.host,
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
