"""The options and the output of ``--apply``, for enforce and rebalance."""

import argparse
from collections.abc import Callable
from collections.abc import Sequence
import functools
import math
from typing import TypeVar

from clr_scheduler.cli import arguments
from clr_scheduler.cli import output
from clr_scheduler.cli import source
from clr_scheduler.cloud import deployment as cloud_deployment
from clr_scheduler.common import exception
from clr_scheduler.operations import mover
from clr_scheduler.operations import moves
from clr_scheduler.operations import tenancy as cloud_tenancy

NOT_APPLIED = 'Nothing was changed. --apply makes these moves.'

_Step = TypeVar('_Step', bound=moves.Step)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the cloud, the settings, --limit, and --apply with its limits."""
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


def read(
    args: argparse.Namespace, deployment: cloud_deployment.Deployment
) -> cloud_tenancy.Tenancy:
    """Read the cloud that the options name. With --apply it must be live."""
    if args.apply:
        return source.read_tenancy(source.connect(args), deployment)
    return source.tenancy(args, deployment)


def run(
    args: argparse.Namespace,
    deployment: cloud_deployment.Deployment,
    tenancy: cloud_tenancy.Tenancy,
    plan: Callable[[cloud_tenancy.Tenancy, moves.History], Sequence[_Step]],
    most_moves: int | None = None,
) -> tuple[mover.Mover[_Step], Sequence[_Step]]:
    """Make a plan's moves. Return the mover, and the plan for what is left."""
    api = source.connect(args)
    worker = mover.Mover(
        api,
        functools.partial(source.read_tenancy, api, deployment),
        plan,
        args.max_in_flight,
        args.timeout,
        _tell,
        most_moves or math.inf,
    )
    try:
        return worker, worker.run(tenancy)
    except (KeyboardInterrupt, exception.ClrError):
        output.warn('Moves under way go on. Run this again to follow them.')
        raise


def _tell(step: moves.Step) -> None:
    server = step.server
    output.warn(f'{server.id} on {server.host}: {step.action}, {step.detail}')
