"""The arguments and the output of ``clr share``.

An action's docstring is its help. What is slow to import is imported where it
is used.
"""

import argparse
from collections.abc import Callable
import contextlib
import dataclasses
import inspect
import ipaddress
import pathlib
import signal
from typing import Any

import numpy as np

from clr_scheduler import placement
from clr_scheduler.cli import arguments
from clr_scheduler.cli import keys
from clr_scheduler.cli import main
from clr_scheduler.cli import output
from clr_scheduler.common import exception
from clr_scheduler.common import tls
from clr_scheduler.tenant import share
from clr_scheduler.tenant import user_code
from clr_scheduler.tenant.share import examples
from clr_scheduler.tenant.share import inputs
from clr_scheduler.tenant.share import numbers
from clr_scheduler.tenant.share import roster
from clr_scheduler.tenant.share import worker as share_worker

_EXAMPLES: dict[str, Callable[..., Any]] = {
    'mean': examples.mean,
    'variance': examples.variance,
    'score': examples.score,
}
_SHOWN = 50

_count = arguments.whole(1, roster.MAX_WORKERS)


def add_actions(add_action: main.AddAction) -> None:
    """Add the actions of ``clr share``, and their options."""
    add = add_action(run).add_argument
    add('function', help=f'{", ".join(_EXAMPLES)}, or FILE.py:NAME')
    add('file', type=pathlib.Path, metavar='FILE', help='CSV with a header')
    add(
        '--column',
        action='append',
        default=[],
        metavar='NAME',
        help='one for each argument of the function',
    )
    add(
        '--model',
        type=pathlib.Path,
        metavar='FILE',
        help='for score: CSV with "column" and "weight", and perhaps a row '
        'named intercept',
    )
    add(
        '--workers',
        type=_count_or_path,
        default=3,
        metavar='N|FILE',
        help="local ones (default: 3), or a list or a deployment's folder. "
        'One worker computes on ciphertexts.',
    )
    add(
        '--bound',
        type=float,
        default=numbers.BOUND,
        help=f'on the magnitude of values (default: {numbers.BOUND:.0e})',
    )
    add(
        '--fraction-bits',
        type=arguments.whole(0, 400),
        default=numbers.FRACTION_BITS,
        metavar='N',
        help=f'default: {numbers.FRACTION_BITS}',
    )
    add('--decimal', choices='.,', metavar='MARK', help='if it is ambiguous')
    add('--skip-missing', action='store_true', help='rows that lack a value')

    parser = add_action(deploy)
    _add_deployment(parser)
    add = parser.add_argument
    add('--workers', type=_count, default=3, metavar='T', help='default: 3')
    add('--image', required=True, help='Debian 12, Ubuntu 24.04 or later')
    add('--flavor', required=True)
    add('--network', required=True, help='one that this machine can reach')
    add(
        '--allow',
        type=ipaddress.IPv4Network,
        default='0.0.0.0/0',
        metavar='CIDR',
        help="who may reach the workers' TLS port (default: anyone)",
    )
    add = parser.add_argument_group(
        'for the odds', 'As in clr plan.'
    ).add_argument
    defaults = placement.Settings()
    add(
        '--draw', choices=list(map(str, placement.Draw)), default=defaults.draw
    )
    for name, default in (
        ('open-hosts', defaults.open_hosts),
        ('hosts-per-project', defaults.hosts_per_project),
        ('attack-vms', 50),
        ('accounts', 1),
    ):
        add(
            f'--{name}',
            type=arguments.whole(1, 10**6),
            default=default,
            metavar='N',
            help=f'default: {default}',
        )
    _add_deployment(add_action(down))

    keys.add_action(add_action, 'share.key')
    add = add_action(worker).add_argument
    add('--key', type=pathlib.Path, default='share.key', metavar='FILE')
    add(
        '--tenant',
        type=pathlib.Path,
        required=True,
        metavar='FILE',
        help="the tenant's certificate",
    )
    add(
        '--listen',
        default=f'127.0.0.1:{share_worker.PORT}',
        metavar='ADDRESS:PORT',
    )


def _count_or_path(text: str) -> int | pathlib.Path:
    return _count(text) if text.lstrip('-').isdigit() else pathlib.Path(text)


def _add_deployment(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        'folder',
        nargs='?',
        type=pathlib.Path,
        default='workers',
        metavar='FOLDER',
        help="for the deployment's keys and addresses (default: workers)",
    )
    parser.add_argument('--os-cloud', metavar='NAME', help='from clouds.yaml')


def run(args: argparse.Namespace) -> int:
    """compute a function of a file's columns, which no worker sees"""
    function = _EXAMPLES.get(args.function.lower()) or user_code.load(
        args.function, _EXAMPLES
    )
    values = _read_inputs(args, function)
    with (
        share.local(args.workers)
        if isinstance(args.workers, int)
        else contextlib.nullcontext(share.connect(args.workers)) as fleet,
        output.progress() as progress,
    ):
        found = fleet.run(
            function,
            *values,
            progress=lambda part: progress('Computing', part),
        )
    parts = found if isinstance(found, tuple) else (found,)
    results = [np.asarray(each).tolist() for each in parts]
    if args.json:
        output.show_json(
            {
                'result': results if isinstance(found, tuple) else results[0],
                'workers': len(fleet.roster.workers),
            }
        )
        return main.FINE
    for each in results:
        if isinstance(each, list):
            output.show_table(
                args.function, ['Row', 'Value'], enumerate(each[:_SHOWN], 1)
            )
            if len(each) > _SHOWN:
                output.say(
                    f'These are {_SHOWN} of {len(each)}. --json gives all.'
                )
        else:
            output.say(f'{args.function}: {each:.15g}')
    return main.FINE


def _read_inputs(
    args: argparse.Namespace, function: Callable[..., Any]
) -> list[share.Input]:
    reader = inputs.Reader(args.decimal, args.bound, args.fraction_bits)
    if function is examples.score:
        if not args.model or args.column or args.skip_missing:
            raise exception.ClrError(
                'score takes --model, which names the columns. It gives a '
                'value for every row, so it takes no --column or '
                '--skip-missing.'
            )
        return reader.rows_and_model(args.file, args.model)
    signature = inspect.signature(function)
    if args.model or not args.column or not _accepts(signature, args.column):
        raise exception.ClrError(
            f'Give --column once for each argument of {args.function} '
            f'({", ".join(signature.parameters)}), and no --model.'
        )
    return reader.columns(args.file, args.column, args.skip_missing)


def _accepts(signature: inspect.Signature, columns: list[str]) -> bool:
    try:
        signature.bind(*columns)
    except TypeError:
        return False
    return True


def deploy(args: argparse.Namespace) -> int:
    """launch workers on different hosts of a cloud"""
    from clr_scheduler.tenant.share import deployment
    from clr_scheduler.tenant.share import risk

    odds = risk.report(
        args.workers,
        draw=placement.Draw(args.draw),
        open_hosts=args.open_hosts,
        hosts_per_project=args.hosts_per_project,
        attack_vms=args.attack_vms,
        accounts=args.accounts,
    )
    spec = deployment.Spec(
        args.workers, args.image, args.flavor, args.network, str(args.allow)
    )
    for each in signal.SIGTERM, signal.SIGHUP:
        signal.signal(each, signal.default_int_handler)
    with output.progress() as progress:
        servers = deployment.launch(args.os_cloud, spec, args.folder, progress)
    if args.json:
        output.show_json(
            {'workers': list(map(dataclasses.asdict, servers)), 'odds': odds}
        )
        return main.FINE
    output.show_table(
        'Workers, each on its own host',
        ['Instance', 'Address', 'hostId'],
        [(each.id, each.address or 'none', each.host_id) for each in servers],
    )
    output.say(
        risk.describe(odds)
        if len(servers) > 1
        else 'One worker holds only ciphertexts, wherever it is.',
        f'When cloud-init is done, give "clr share run" --workers '
        f'{args.folder}. "clr share down {args.folder}" deletes them.',
    )
    return main.FINE


def down(args: argparse.Namespace) -> int:
    """delete a deployment's workers, and its folder"""
    from clr_scheduler.tenant.share import deployment

    with output.progress() as progress:
        deleted = deployment.take_down(args.os_cloud, args.folder, progress)
    output.show_record('Taken down', {'workers': deleted}, args.json)
    return main.FINE


def worker(args: argparse.Namespace) -> int:
    """serve as a worker on this machine"""
    try:
        address = tls.address(args.listen)
        tenant = tls.read_certificate(args.tenant)
    except ValueError as error:
        raise exception.ClrError(str(error)) from None
    tls.secret(args.key)
    listener = tls.listen(*address)
    output.warn(f'Listening on {args.listen}')
    share_worker.serve(listener, args.key, tenant)
    return main.FINE
