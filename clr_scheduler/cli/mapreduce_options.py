"""The options of ``clr mapreduce``."""

import argparse
import contextlib
import json
import pathlib
from typing import Any

from clr_scheduler.cli import arguments
from clr_scheduler.cli import table_options
from clr_scheduler.tenant.mapreduce import job_loader
from clr_scheduler.tenant.mapreduce import risk
from clr_scheduler.tenant.mapreduce import roster
from clr_scheduler.tenant.mapreduce import schemes
from clr_scheduler.tenant.mapreduce import worker_pool

LOCAL_WORKERS = 6


def add_run(parser: argparse.ArgumentParser) -> None:
    """Add the options of ``run``."""
    add = parser.add_argument
    add('job', help=f'{", ".join(job_loader.BUILT_IN)}, or a Python file')
    add('inputs', nargs='+', metavar='FILE', help='a path or a URL')
    add(
        '--set',
        type=_option,
        action='append',
        default=[],
        metavar='NAME=VALUE',
        help='an option of the job, such as k=3; read as JSON if it can be',
    )
    add(
        '--output',
        type=arguments.new_file,
        metavar='FILE',
        help='write the result there, a line of JSON for each key',
    )
    add('--fresh', action='store_true', help='do not resume')
    add(
        '--timeout',
        type=arguments.number(1, 86400),
        default=worker_pool.TIMEOUT_SECONDS,
        metavar='SECONDS',
        help=f'for a worker to do a task '
        f'(default: {worker_pool.TIMEOUT_SECONDS})',
    )
    table_options.add(
        parser,
        'of a built-in job: once for each coordinate, or for bayes the label '
        'and then the text',
    )
    add = parser.add_argument_group('checking').add_argument
    add(
        '--risk',
        type=_part,
        metavar='CHANCE',
        help='of a wrong result that you tolerate, such as 1%%',
    )
    add(
        '--colluders',
        type=arguments.share,
        default=risk.COLLUDERS,
        metavar='PART',
        help='of the workers, for which the risk is stated (default: 1/3)',
    )
    add(
        '--verify-seconds',
        type=arguments.number(0, 10**7),
        metavar='SECONDS',
        help=f'verify the whole job if it takes no longer '
        f'(default: {schemes.Scheme.verify_seconds})',
    )
    add('--scheme', choices=schemes.SCHEMES, default='default')
    add(
        '--credit',
        type=arguments.whole(1, 1000),
        metavar='N',
        help='default: 9',
    )
    add(
        '--audit',
        type=_part,
        metavar='PART',
        help='of the matches, that a verifier does again (default: 0.05)',
    )
    add = parser.add_argument_group('local workers').add_argument
    add(
        '--workers',
        type=arguments.whole(2, roster.MAX_WORKERS),
        metavar='N',
        help=f'default: {LOCAL_WORKERS}',
    )
    add('--cheaters', type=_part, metavar='PART', help='that collude')
    add(
        '--cheat-rate',
        type=arguments.share,
        metavar='PART',
        help='of the tasks, that they cheat on (default: 1)',
    )
    add(
        '--cheat-tasks',
        type=arguments.whole(1, roster.MAX_WORKERS),
        metavar='N',
        help='cheat on no more than N tasks, and on one for each cheater',
    )
    add_fleet(parser.add_argument_group('a real fleet'), required=False)


def add_experiment(parser: argparse.ArgumentParser) -> None:
    """Add the options of ``experiment``."""
    add = parser.add_argument
    add(
        '--runs',
        type=arguments.whole(2, 10**5),
        default=200,
        help='default: 200',
    )
    add(
        '--tasks',
        type=arguments.whole(1, 10**5),
        default=200,
        help='default: 200',
    )
    add('--seed', type=arguments.whole(0, 2**32), default=1)
    add = parser.add_mutually_exclusive_group().add_argument
    add(
        '--plot',
        type=arguments.plot_file,
        metavar='FILE',
        help='.png, .svg or .pdf',
    )
    add(
        '--risks',
        action='store_true',
        help='only check the reported risk, against very rare cheats',
    )


def add_broker(parser: argparse._ActionsContainer, required: bool) -> None:
    """Add ``--broker``."""
    parser.add_argument(
        '--broker',
        required=required,
        metavar='URL',
        help='or a file that holds it',
    )


def add_fleet(parser: argparse._ActionsContainer, required: bool) -> None:
    """Add ``--broker`` and ``--fleet``."""
    add_broker(parser, required)
    parser.add_argument(
        '--fleet',
        type=pathlib.Path,
        metavar='FILE',
        help='default: fleet.yaml',
    )


def _part(text: str) -> float:
    return 0 if text in ('0', '0.0', '0%') else arguments.share(text)


def _option(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition('=')
    if not equals:
        raise argparse.ArgumentTypeError(f'{text!r} must be NAME=VALUE')
    with contextlib.suppress(ValueError):
        return name, json.loads(f'0{value}' if value[:1] == '.' else value)
    return name, value
