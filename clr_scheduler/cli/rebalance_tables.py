"""The tables and the JSON of ``clr rebalance``."""

import collections
from collections.abc import Callable
from collections.abc import Sequence
import dataclasses

from clr_scheduler.cli import output
from clr_scheduler.cloud import view as cloud_view
from clr_scheduler.operations import moves
from clr_scheduler.operations.doctor import finding
from clr_scheduler.operations.rebalance import outcome
from clr_scheduler.operations.rebalance import planner

_MEASURES = {
    'mixed_hosts': 'Mixed hosts',
    'exposed_instances': 'Instances beside another shard',
    'instance_pairs': 'Pairs of such instances',
    'project_pairs': 'Pairs of their projects',
    'large_projects_share': 'Chance that two large projects share a host',
    'empty_hosts': 'Empty hosts',
}


@dataclasses.dataclass(frozen=True)
class Report:
    """The moves of a run, and what they change."""

    #: Planned or, with --apply, tried.
    steps: Sequence[moves.Step]
    #: How many moves of the whole plan remain after those.
    later: int
    #: What stays mixed after all of them.
    plan: planner.Plan
    before: outcome.Exposure
    after: outcome.Exposure
    emptied: list[str]
    notes: list[str]


def show_json(report: Report, applied: bool) -> None:
    """Print the whole report as JSON."""

    def row(step: moves.Step) -> dict[str, object]:
        return {
            'server': step.server.id,
            'name': step.server.name,
            'project': step.server.project,
            'host': step.server.host,
            'action': step.action,
            'detail': step.detail,
        }

    output.show_json(
        {
            'applied': applied,
            'notes': report.notes,
            'moves': [row(each) | {'to': each.to} for each in report.steps],
            'later_moves': report.later,
            'left': list(map(row, report.plan.left)),
            'before': dataclasses.asdict(report.before),
            'after': dataclasses.asdict(report.after),
            'emptied_hosts': report.emptied,
        }
    )


def show(
    report: Report, view: cloud_view.View, applied: bool, limit: int
) -> None:
    """Print the report as tables, of at most ``limit`` rows each."""

    def table(
        title: str,
        steps: Sequence[moves.Step],
        last: str,
        cell: Callable[[moves.Step], object],
    ) -> None:
        if steps:
            output.show_table(
                title,
                ['Instance', 'Name', 'Project', 'Host', last],
                (
                    [
                        step.server.id,
                        step.server.name,
                        view.project_name(step.server.project),
                        step.server.host,
                        cell(step),
                    ]
                    for step in steps
                ),
                limit,
            )

    if applied:
        # What needs a person comes first.
        tried = sorted(report.steps, key=lambda s: s.action == 'moved')
        table('Results', tried, 'Result', lambda s: f'{s.action}, {s.detail}')
    else:
        table('Plan', report.steps, 'To', lambda step: step.to)
    table(
        'Left on mixed hosts',
        report.plan.left,
        'Why',
        lambda step: step.detail,
    )
    output.show_table(
        'Exposure',
        ['', 'Before', 'After'],
        (
            [name]
            + [
                _figure(getattr(e, field))
                for e in (report.before, report.after)
            ]
            for field, name in _MEASURES.items()
        ),
    )
    if report.emptied:
        output.say(
            f'Hosts that end empty, and can be powered off: '
            f'{finding.listed(report.emptied, limit)}. New tenants need '
            f'some empty hosts.'
        )
    counts: dict[str, int] = collections.Counter(
        s.action for s in report.steps
    )
    counts = {
        **counts,
        'for later runs': report.later,
        'left': len(report.plan.left),
    }
    summary = ', '.join(f'{name}: {n}' for name, n in counts.items() if n)
    output.say(
        *report.notes, f'{summary.capitalize() or "Nothing needs to move"}.'
    )


def _figure(value: float | None) -> str:
    if value is None:
        return '-'
    return f'{value:.1%}' if isinstance(value, float) else f'{value:,}'
