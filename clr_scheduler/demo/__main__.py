"""The demo's command line."""

import argparse
from collections.abc import Sequence
import dataclasses
import itertools
import json
import pathlib

from rich import console

from clr_scheduler.analysis import traces
from clr_scheduler.analysis import workload
from clr_scheduler.common import commands
from clr_scheduler.demo import display
from clr_scheduler.demo import runs
from clr_scheduler.demo import scenario as demo_scenario
from clr_scheduler.demo import scores

MAX_BACKGROUND = 2000


def main(argv: Sequence[str] | None = None) -> int:
    """Run the demo, and print its results."""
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

    outcomes, label_results = runs.run_all(scenario, status)
    if args.json:
        schedulers = {
            name: dataclasses.asdict(scores.score(outcome))
            | dataclasses.asdict(outcome)
            for name, outcome in outcomes.items()
        }
        labels = [dataclasses.asdict(each) for each in label_results]
        print(json.dumps({'schedulers': schedulers, 'labels': labels}))
    else:
        console.Console(highlight=False).print(
            display.results(outcomes),
            display.picture(outcomes),
            display.labels(label_results),
        )


if __name__ == '__main__':
    commands.run(main)
