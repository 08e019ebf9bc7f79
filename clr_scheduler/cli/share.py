"""``clr share``. What is slow to import is imported where it is used."""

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
from clr_scheduler.tenant.share import numbers
from clr_scheduler.tenant.share import roster
from clr_scheduler.tenant.share import table
from clr_scheduler.tenant.share import worker as workers

_EXAMPLES: dict[str, Callable[..., Any]] = {
    'mean': examples.mean,
    'variance': examples.variance,
    'score': examples.score,
}
_INTERCEPT = 'intercept'
_SHOWN = 50

_count = arguments.whole(1, roster.MAX_WORKERS)


def add_actions(add_action: main.AddAction) -> None:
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
        type=lambda t: (
            _count(t) if t.lstrip('-').isdigit() else pathlib.Path(t)
        ),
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
    usual = placement.Settings()
    add('--draw', choices=list(map(str, placement.Draw)), default=usual.draw)
    for name, default in (
        ('open-hosts', usual.open_hosts),
        ('hosts-per-project', usual.hosts_per_project),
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
        '--listen', default=f'127.0.0.1:{workers.PORT}', metavar='ADDRESS:PORT'
    )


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
    arrays = (
        _scored(args)
        if function is examples.score
        else _columns(args, function)
    )
    inputs = [share.Input(e, args.bound, args.fraction_bits) for e in arrays]
    if function is examples.score:
        # A tiny weight matters beside a large value.
        bits = min(args.fraction_bits + numbers.FRACTION_BITS, 400)
        inputs[1:] = [share.Input(e, args.bound, bits) for e in arrays[1:]]
    with (
        share.local(args.workers)
        if isinstance(args.workers, int)
        else contextlib.nullcontext(share.connect(args.workers)) as fleet,
        output.progress() as tell,
    ):
        found = fleet.run(
            function, *inputs, progress=lambda part: tell('Computing', part)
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


def _columns(
    args: argparse.Namespace, function: Callable[..., Any]
) -> list[numbers.Array]:
    signature = inspect.signature(function)
    try:
        signature.bind(*args.column)
    except TypeError:
        args.column = []
    if not args.column or args.model:
        raise exception.ClrError(
            f'Give --column once for each argument of {args.function} '
            f'({", ".join(signature.parameters)}), and no --model.'
        )
    data = table.read(args.file, args.column, args.skip_missing)
    return [data.numbers(name, args.decimal) for name in args.column]


def _scored(args: argparse.Namespace) -> list[Any]:
    if not args.model or args.column or args.skip_missing:
        raise exception.ClrError(
            'score takes --model, which names the columns. It gives a value '
            'for every row, so it takes no --column or --skip-missing.'
        )
    model = table.read(args.model, ['column', 'weight'])
    names = [each.casefold() for each in model.columns['column']]
    weights = dict(
        zip(names, model.numbers('weight', args.decimal), strict=True)
    )
    if len(weights) < len(names) or set(names) == {_INTERCEPT}:
        raise exception.ClrError(
            f'{args.model} must name some columns, each once. Mend it.'
        )
    intercept = weights.pop(_INTERCEPT, 0.0)
    data = table.read(args.file, list(weights))
    rows = np.column_stack([data.numbers(n, args.decimal) for n in weights])
    return [rows, list(weights.values()), intercept]


def deploy(args: argparse.Namespace) -> int:
    """launch workers on different hosts of a cloud"""
    from clr_scheduler.tenant.share import deployment

    odds = _odds(args)
    order = deployment.Order(
        args.workers, args.image, args.flavor, args.network, str(args.allow)
    )
    for each in signal.SIGTERM, signal.SIGHUP:
        signal.signal(each, signal.default_int_handler)
    with output.progress() as tell:
        members = deployment.launch(args.os_cloud, order, args.folder, tell)
    if args.json:
        output.show_json(
            {'workers': list(map(dataclasses.asdict, members)), 'odds': odds}
        )
        return main.FINE
    output.show_table(
        'Workers, each on its own host',
        ['Instance', 'Address', 'hostId'],
        [(each.id, each.address or 'none', each.host_id) for each in members],
    )
    output.say(
        'If the cloud places with draw = {draw} and λ = {open_hosts}, an '
        'attacker with {attack_vms} VMs in {accounts} account(s) gets beside '
        'all of them with odds of {complete:.3g}, and with five times the '
        'accounts {with_more_accounts:.3g}. By Theorem 6.2, those bound his '
        'odds of learning anything. They leave out the ways round the draw '
        'that docs/threat-model.md lists.'.format(**odds)
        if len(members) > 1
        else 'One worker holds only ciphertexts, wherever it is.',
        f'When cloud-init is done, give "clr share run" --workers '
        f'{args.folder}. "clr share down {args.folder}" deletes them.',
    )
    return main.FINE


def _odds(args: argparse.Namespace) -> dict[str, Any]:
    from clr_scheduler.analysis import odds
    from clr_scheduler.analysis import planner

    draw = placement.Draw(args.draw)
    plan = planner.Plan(
        draw,
        max(args.open_hosts, args.workers, 2),
        args.hosts_per_project if draw is placement.Draw.SHARDED else None,
    )
    attack = odds.Attack(
        args.attack_vms, args.workers, accounts=args.accounts, apart=True
    )
    more = dataclasses.replace(attack, accounts=5 * attack.accounts)
    return dataclasses.asdict(plan) | {
        'attack_vms': attack.attack_vms,
        'accounts': attack.accounts,
        'complete': plan.odds(attack, placement.GROUP_QUOTA)['complete'],
        'with_more_accounts': plan.odds(more, placement.GROUP_QUOTA)[
            'complete'
        ],
    }


def down(args: argparse.Namespace) -> int:
    """delete a deployment's workers, and its folder"""
    from clr_scheduler.tenant.share import deployment

    with output.progress() as tell:
        deleted = deployment.take_down(args.os_cloud, args.folder, tell)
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
    workers.serve(listener, args.key, tenant)
    return main.FINE
