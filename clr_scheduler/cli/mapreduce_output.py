"""What ``clr mapreduce`` prints for people."""

from collections.abc import Sequence
import heapq
import math
from typing import Any

from clr_scheduler.cli import output

_SHOWN = 20
_SPAN = '{0.value:.1%} ({0.low:.1%} to {0.high:.1%})'.format


def show_result(result: Any) -> None:
    """Print a job's result, or its first keys."""
    if not isinstance(result, dict):
        output.say(str(result))
        return
    rows = list(result.items())
    if all(isinstance(each, int | float) for each in result.values()):
        rows = heapq.nlargest(_SHOWN, rows, key=lambda pair: pair[1])
    output.show_table(
        'Result',
        ['Key', 'Value'],
        [(key, f'{value!s:.400}') for key, value in rows[:_SHOWN]],
    )
    if len(result) > _SHOWN:
        output.say(f'These are {_SHOWN} of {len(result)}. --json gives all.')


def show_report(report: dict[str, Any]) -> None:
    """Print who was caught, the risk that is left, and what checking cost."""
    if 'columns' in report:
        output.say(f'The columns were {", ".join(report["columns"]):.400}.')
    for name, why in report['caught'].items():
        output.say(f'Caught {name}: {why}.')
    for name, why in report['replaced'].items():
        output.say(f'Replaced {name}, not blacklisted: {why}.')
    if not report['caught']:
        output.say('No worker was caught.')
    if 'cheaters' in report:
        names = ', '.join(report['cheaters']) or 'none'
        output.say(f'The cheaters were {names}.')
    output.say(
        '{tasks} tasks took {worker_runs} runs on workers and '
        '{verifier_runs} on verifiers, an overhead of '
        '{overhead:.0%}.'.format(**report['cost']),
        describe_risk(report),
    )


def describe_risk(report: dict[str, Any]) -> str:
    """Say how likely a job's result is to be wrong."""
    risk, caught = report['risk'], len(report['caught'])
    if not risk['unverified_tasks']:
        return 'Verifiers did every task, so no worker changed the result.'
    undone = f'Verifiers did not do {risk["unverified_tasks"]} tasks.'
    if caught > risk['colluders']:
        return (
            f'{undone} The risk is stated for {risk["colluders"]} colluders, '
            f'but {caught} were caught, so the result may well be wrong. Run '
            f'again with --risk, and more --colluders.'
        )
    advice = ' --risk lowers that.' if risk['at_most'] else ''
    return (
        f'{undone} If up to {risk["colluders"]} of the {risk["workers"]} '
        f'workers collude, the chance of a wrong result is at most '
        f'{_percent(risk["at_most"])}.{advice}'
    )


def _percent(bound: float) -> str:
    """Round a bound up, to two digits."""
    if not bound:
        return '0%'
    scale = 10 ** (1 - math.floor(math.log10(bound)))
    return f'{math.ceil(bound * scale - 1e-6) / scale * 100:.3g}%'


def show_poster(title: str, outcomes: Sequence[Any]) -> None:
    """Print the outcomes of ``experiment.run``."""
    output.show_table(
        title,
        [
            *('Malicious', 'Cheating', 'Scheme', 'N', 'Errors'),
            *('Runs with any', 'Overhead', 'On verifiers'),
        ],
        (
            [
                f'{e.malicious:.0%}',
                f'{e.rate:.0%}',
                e.scheme,
                e.credit,
                e.errors,
                *map(_SPAN, [e.spoilt, e.overhead, e.on_verifiers]),
            ]
            for e in outcomes
        ),
    )


def show_risks(title: str, outcomes: Sequence[Any]) -> None:
    """Print the outcomes of ``risk_experiment.run``."""
    output.show_table(
        title,
        [
            *('Colluders', '--risk', 'Replicas', 'Lies', 'Reported'),
            *('Wrong jobs', 'Overhead', 'On verifiers'),
        ],
        (
            [
                f'{e.colluders} of {e.workers}',
                '' if e.risk == 1 else f'{e.risk:.0%}',
                e.replicas,
                e.lies,
                _percent(e.reported),
                _SPAN(e.spoilt),
                f'{e.overhead:.0%}',
                f'{e.on_verifiers:.0%}',
            ]
            for e in outcomes
        ),
    )
