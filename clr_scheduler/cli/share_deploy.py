"""The actions of ``clr share`` that start and stop workers.

An action's docstring is its help. What is slow to import is imported where it
is used.
"""

import argparse
import contextlib
import dataclasses
import ipaddress
import itertools
import pathlib
import signal
from typing import Any

from clr_scheduler import placement
from clr_scheduler.cli import arguments
from clr_scheduler.cli import keys
from clr_scheduler.cli import main
from clr_scheduler.cli import output
from clr_scheduler.common import exception
from clr_scheduler.common import tls
from clr_scheduler.tenant import share
from clr_scheduler.tenant.share import roster
from clr_scheduler.tenant.share import store
from clr_scheduler.tenant.share import worker as share_worker

NO_PROTECTION = (
    'Workers on this machine protect nothing. "clr share deploy" launches '
    'them on a cloud.'
)

_FOLDER: dict[str, Any] = {
    'nargs': '?',
    'type': pathlib.Path,
    'default': 'workers',
    'metavar': 'FOLDER',
    'help': "for the workers' keys and addresses (default: workers)",
}
_CLOUDS: dict[str, Any] = {
    'action': 'append',
    'default': [],
    'metavar': 'NAME',
    'help': 'from clouds.yaml',
}

count = arguments.whole(1, roster.MAX_WORKERS)


def add_actions(add_action: main.AddAction) -> None:
    """Add these actions, and their options."""
    add = add_action(local).add_argument
    add('folder', **_FOLDER)
    add('--workers', type=count, default=3, metavar='T', help='default: 3')

    parser = add_action(deploy)
    add = parser.add_argument
    add('folder', **_FOLDER)
    add('--workers', type=count, default=3, metavar='T', help='default: 3')
    add = parser.add_argument_group(
        'where',
        'Give --os-cloud once for each project. Give each other option once '
        'for all of them, or once for each.',
    ).add_argument
    add('--os-cloud', **_CLOUDS)
    for name, words in (
        ('image', 'Debian 12, Ubuntu 24.04 or later'),
        ('flavor', None),
        ('network', 'one that this machine can reach'),
    ):
        add(f'--{name}', action='append', required=True, help=words)
    add(
        '--allow',
        type=ipaddress.IPv4Network,
        action='append',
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

    add = add_action(down).add_argument
    add('folder', **_FOLDER)
    add('--os-cloud', **_CLOUDS)
    add('--force', action='store_true', help='even if they hold tables')

    keys.add_action(add_action, 'share.key')
    add = add_action(worker).add_argument
    add('--key', type=pathlib.Path, default='share.key', metavar='FILE')
    add(
        '--store',
        type=pathlib.Path,
        metavar='FILE',
        help="for its shares of tables (default: the key's name, with .db)",
    )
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


def local(args: argparse.Namespace) -> int:
    """run workers on this machine until Ctrl-C, to try things out"""
    with share.local(args.workers, args.folder):
        output.warn(NO_PROTECTION)
        output.warn(f'Use them with --workers {args.folder}')
        while True:
            signal.pause()


def deploy(args: argparse.Namespace) -> int:
    """launch workers on different hosts of one cloud or several"""
    from clr_scheduler.tenant.share import deployment
    from clr_scheduler.tenant.share import project
    from clr_scheduler.tenant.share import risk

    specs = [project.Spec(*each) for each in _for_each_project(args)]
    odds = risk.report(
        args.workers,
        draw=placement.Draw(args.draw),
        open_hosts=args.open_hosts,
        hosts_per_project=args.hosts_per_project,
        attack_vms=args.attack_vms,
        accounts=args.accounts,
        projects=len(specs),
    )
    for each in signal.SIGTERM, signal.SIGHUP:
        signal.signal(each, signal.default_int_handler)
    with output.progress() as progress:
        servers = deployment.launch(specs, args.workers, args.folder, progress)
    if args.json:
        output.show_json(
            {'workers': list(map(dataclasses.asdict, servers)), 'odds': odds}
        )
        return main.FINE
    output.show_table(
        'Workers, on different hosts within each project',
        ['Instance', 'Project', 'Address', 'hostId'],
        [(e.id, e.project, e.address or 'none', e.host_id) for e in servers],
    )
    output.say(
        risk.describe(odds)
        if len(servers) > 1
        else 'One worker holds only ciphertexts, wherever it is.',
        f'When cloud-init is done, use them with --workers '
        f'{args.folder}. "clr share down {args.folder}" deletes them.',
    )
    return main.FINE


def _for_each_project(args: argparse.Namespace) -> list[tuple[Any, ...]]:
    """Return each project's cloud, image, flavor, network and CIDR."""
    clouds = args.os_cloud or [None]
    if len(clouds) > args.workers:
        raise exception.ClrError(
            f'{len(clouds)} projects need as many workers. Raise --workers.'
        )
    options = {
        'image': args.image,
        'flavor': args.flavor,
        'network': args.network,
        'allow': list(map(str, args.allow or ['0.0.0.0/0'])),
    }
    for name, values in options.items():
        if len(values) not in (1, len(clouds)):
            raise exception.ClrError(
                f'Give --{name} once, or once for each --os-cloud.'
            )
    return list(
        zip(clouds, *map(itertools.cycle, options.values()), strict=False)
    )


def down(args: argparse.Namespace) -> int:
    """delete a deployment's workers, and its folder"""
    from clr_scheduler.tenant.share import deployment

    if not args.force and (names := _tables_at(args.folder)):
        raise exception.ClrError(
            f'The workers hold {", ".join(names):.300}, which would be lost. '
            f'Get and delete each table, or give --force.'
        )
    with output.progress() as progress:
        deleted = deployment.take_down(args.os_cloud, args.folder, progress)
    output.show_record('Taken down', {'workers': deleted}, args.json)
    return main.FINE


def _tables_at(folder: pathlib.Path) -> list[str]:
    """Return the tables that the first worker to answer holds."""
    try:
        listed = roster.load(folder)
    except exception.ClrError:
        # The launch was cut short, or its workers have no network.
        return []
    for each in listed.workers:
        with contextlib.suppress(exception.ClrError):
            return share.Fleet(roster.Roster(listed.key, [each])).names()
    return []


def worker(args: argparse.Namespace) -> int:
    """serve as a worker on this machine"""
    try:
        address = tls.address(args.listen)
        tenant = tls.read_certificate(args.tenant)
    except ValueError as error:
        raise exception.ClrError(str(error)) from None
    tls.secret(args.key)
    shares = store.Store(args.store or args.key.with_suffix('.db'))
    listener = tls.listen(*address)
    output.warn(f'Listening on {args.listen}')
    share_worker.serve(listener, args.key, tenant, shares)
    return main.FINE
