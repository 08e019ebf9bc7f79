"""The harness's command line."""

import argparse
import collections
from collections.abc import Sequence
import contextlib
import dataclasses
import json
import pathlib
import sys
import time
from typing import Any

from keystoneauth1 import exceptions as auth_exceptions
import openstack
from openstack import exceptions as sdk_exceptions
from rich import box
from rich import console
from rich import table
from rich import text

from clr_scheduler import placement
from clr_scheduler.common import commands
from clr_scheduler.common import exception
from clr_scheduler.testing.harness import hooks
from clr_scheduler.testing.harness import scenarios
from clr_scheduler.testing.harness import workbench

_API_ERRORS = sdk_exceptions.SDKException, auth_exceptions.ClientException
_FAILURES = hooks.Failure, exception.ClrError, *_API_ERRORS
_STYLES = {'passed': 'green', 'failed': 'red', 'skipped': 'yellow'}


@dataclasses.dataclass(frozen=True)
class Result:
    scenario: str
    outcome: str
    detail: str
    seconds: int


def main(argv: Sequence[str] | None = None) -> int:
    args = _parse(argv)
    target = hooks.Target(
        open_hosts=args.open_hosts,
        hosts_per_project=args.hosts_per_project
        if args.draw == 'sharded'
        else None,
        policy_file=args.policy_file,
        control=hooks.command(args.control) if args.control else None,
        hosts=tuple(args.host),
    )
    try:
        admin = openstack.connect(args.os_cloud)
        list(admin.compute.services())
    except _API_ERRORS as error:
        raise exception.ClrError(
            f'Cannot use the cloud: {error}\nGive --os-cloud an entry of '
            f'clouds.yaml that has the admin role.'
        ) from None
    return run(admin, target, args)


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    defaults = placement.Settings()
    parser = argparse.ArgumentParser(
        prog='tox -e harness --',
        description='Check the plugin on a live cloud. Give the settings of '
        "the cloud's nova.conf, which no API tells.",
    )
    add = parser.add_argument
    add(
        '--os-cloud',
        metavar='NAME',
        help='from clouds.yaml (default: $OS_CLOUD)',
    )
    add('--open-hosts', type=int, default=defaults.open_hosts, metavar='N')
    add(
        '--draw',
        choices=[each.value for each in placement.Draw],
        default=defaults.draw.value,
    )
    add(
        '--hosts-per-project',
        type=int,
        default=defaults.hosts_per_project,
        metavar='N',
    )
    add(
        '--policy-file',
        type=pathlib.Path,
        metavar='FILE',
        help="the scheduler's policy, to be edited and then restored",
    )
    add(
        '--control',
        metavar='COMMAND',
        help='kills and starts services, like devstack/control',
    )
    add(
        '--host',
        action='append',
        default=[],
        help='label only this host; repeat for more (default: any empty one)',
    )
    add_report_arguments(parser)
    return parser.parse_args(argv)


def add_report_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        '--only',
        action='append',
        choices=scenarios.ALL,
        help='run only this scenario; repeat for more',
    )
    parser.add_argument('--json', action='store_true', help='print JSON')


def run(admin: Any, target: hooks.Target, args: argparse.Namespace) -> int:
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


if __name__ == '__main__':
    commands.run(main)
