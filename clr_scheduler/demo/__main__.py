"""The demo's command line."""

import argparse
from collections.abc import Sequence
from concurrent import futures
import dataclasses
import functools
import itertools
import json
import pathlib
from typing import Any

from rich import console
from rich import progress

from clr_scheduler.analysis import traces
from clr_scheduler.analysis import workload
from clr_scheduler.common import commands
from clr_scheduler.demo import display
from clr_scheduler.demo import labelled
from clr_scheduler.demo import scenario as demo_scenario
from clr_scheduler.demo import scores
from clr_scheduler.demo import worker

MAX_BACKGROUND = 2000


def main(argv: Sequence[str] | None = None) -> int:
    _demo(_parse(argv))
    return 0


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog='tox -e demo --',
        description='Watch real Nova place victims and attackers, with and '
        'without clr-scheduler.',
    )
    parser.add_argument(
        '--trace',
        type=pathlib.Path,
        metavar='FILE',
        help='take the background load from the start of this CSV file, '
        f'plain or *.gz, with the columns {", ".join(traces.COLUMNS)}',
    )
    parser.add_argument(
        '--background',
        type=int,
        default=30,
        metavar='N',
        help='how many instances other tenants launch (default: %(default)s)',
    )
    parser.add_argument(
        '--json', action='store_true', help='print the results as JSON'
    )
    args = parser.parse_args(argv)
    if not 0 <= args.background <= MAX_BACKGROUND:
        parser.error(f'--background must be from 0 to {MAX_BACKGROUND}')
    return args


def _demo(args: argparse.Namespace) -> None:
    launches = traces.read(args.trace) if args.trace else workload.generate(0)
    scenario = demo_scenario.Scenario(
        background=list(itertools.islice(launches, args.background))
    )
    status = console.Console(stderr=True, highlight=False)
    source = args.trace.name if args.trace else 'a generated workload'
    status.print(display.introduction(scenario, source))

    outcomes, answers = play(scenario, status)
    if args.json:
        schedulers = {
            name: dataclasses.asdict(scores.score(outcome))
            | dataclasses.asdict(outcome)
            for name, outcome in outcomes.items()
        }
        labels = [dataclasses.asdict(answer) for answer in answers]
        print(json.dumps({'schedulers': schedulers, 'labels': labels}))
    else:
        console.Console(highlight=False).print(
            display.results(outcomes),
            display.picture(outcomes),
            display.labels(answers),
        )


def play(
    scenario: demo_scenario.Scenario, status: console.Console
) -> tuple[dict[str, demo_scenario.Outcome], list[labelled.Answer]]:
    """Play the scenario under every scheduler, and the labelled scene."""
    with (
        progress.Progress(console=status) as bars,
        futures.ThreadPoolExecutor(len(demo_scenario.SCHEDULERS) + 1) as pool,
    ):

        def start(
            title: str, steps: int, stage: str, *arguments: object
        ) -> futures.Future[Any]:
            advance = functools.partial(
                bars.advance, bars.add_task(title, total=steps)
            )
            return pool.submit(
                worker.run, f'{__package__}.{stage}', arguments, advance
            )

        plays = {
            name: start(name, scenario.steps, 'stage', scenario, nova_conf)
            for name, nova_conf in demo_scenario.SCHEDULERS.items()
        }
        labels = start('labels', len(labelled.REQUESTS), 'labelled_stage')
        while futures.wait([*plays.values(), labels], timeout=10).not_done:
            # Bars are drawn only on a terminal.
            if not status.is_terminal:
                done = min(task.percentage for task in bars.tasks)
                status.print(f'{done:.0f}% done')
    return {
        name: each.result() for name, each in plays.items()
    }, labels.result()


if __name__ == '__main__':
    commands.run(main)
