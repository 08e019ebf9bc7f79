"""Run scenarios, and print their results."""

import argparse
import collections
import contextlib
import dataclasses
import json
import sys
import time
from typing import Any

from keystoneauth1 import exceptions as auth_exceptions
from openstack import exceptions as sdk_exceptions
from rich import box
from rich import console
from rich import table
from rich import text

from clr_scheduler.common import commands
from clr_scheduler.common import exception
from clr_scheduler.testing.harness import hooks
from clr_scheduler.testing.harness import scenarios
from clr_scheduler.testing.harness import workbench

API_ERRORS = sdk_exceptions.SDKException, auth_exceptions.ClientException
_FAILURES = hooks.Failure, exception.ClrError, *API_ERRORS
_STYLES = {'passed': 'green', 'failed': 'red', 'skipped': 'yellow'}


@dataclasses.dataclass(frozen=True)
class Result:
    """What became of one scenario."""

    scenario: str
    outcome: str
    detail: str
    seconds: int


def add_report_arguments(parser: argparse.ArgumentParser) -> None:
    """Add --only and --json."""
    parser.add_argument(
        '--only',
        action='append',
        choices=scenarios.ALL,
        help='run only this scenario; repeat for more',
    )
    parser.add_argument('--json', action='store_true', help='print JSON')


def run(admin: Any, target: hooks.Target, args: argparse.Namespace) -> int:
    """Run the chosen scenarios, print a report, and return the exit status."""
    results = []
    for name in args.only or scenarios.ALL:
        print(f'{name}: {scenarios.ALL[name].__doc__}', file=sys.stderr)
        results.append(_play(name, admin, target))
    counts = collections.Counter(result.outcome for result in results)

    if args.json:
        print(json.dumps([dataclasses.asdict(each) for each in results]))
    else:
        grid = table.Table(
            'scenario', 'outcome', 'seconds', 'detail', box=box.SIMPLE_HEAD
        )
        for each in results:
            outcome = text.Text(each.outcome, _STYLES[each.outcome])
            grid.add_row(
                each.scenario,
                outcome,
                str(each.seconds),
                text.Text(each.detail),
            )
        console.Console().print(grid)
        print('Scenarios:', ', '.join(f'{counts[o]} {o}' for o in _STYLES))
    if counts['failed']:
        return 1
    # Nothing was shown if every scenario was skipped.
    return 0 if counts['passed'] else 2


def _play(name: str, admin: Any, target: hooks.Target) -> Result:
    start = time.monotonic()
    undo = contextlib.ExitStack()
    try:
        bench = workbench.Workbench(admin, target, undo)
        outcome, detail = 'passed', scenarios.ALL[name](bench)
        bench.check_guests()
    except hooks.Skip as reason:
        outcome, detail = 'skipped', str(reason)
    except _FAILURES as error:
        outcome, detail = 'failed', str(error)
    finally:
        with commands.uninterrupted():
            try:
                undo.close()
            except _FAILURES as error:
                # Raising would hide a Ctrl-C.
                outcome = 'failed'
                detail = f'Remove what is left of {bench.name}: {error}'
                print(detail, file=sys.stderr)
    return Result(name, outcome, detail, round(time.monotonic() - start))
