"""``clr borrow``: run instances through a partner's gateway."""

import argparse
from collections.abc import Callable
from collections.abc import Sequence
import pathlib
import re
import secrets

import msgspec

from clr_scheduler.cli import arguments
from clr_scheduler.cli import federation
from clr_scheduler.cli import main
from clr_scheduler.cli import output
from clr_scheduler.common import exception
from clr_scheduler.common import text
from clr_scheduler.federation import borrowing
from clr_scheduler.federation import client
from clr_scheduler.federation import config
from clr_scheduler.federation import config_file
from clr_scheduler.federation import messages


def add_actions(add_action: main.AddAction) -> None:
    """Add the verb's actions and their options."""

    def add(run: main.Run) -> Callable[..., argparse.Action]:
        parser = federation.add_file(add_action(run))
        parser.add_argument(
            '--from',
            dest='lender',
            metavar='CHILD',
            help='needed if the file has several gateways',
        )
        if run in (submit, cancel):
            parser.add_argument(
                '--wait',
                type=arguments.whole(0, 86400),
                default=600,
                metavar='SECONDS',
                help='for the outcome (default: 600)',
            )
        return parser.add_argument

    add(look)
    option = add(submit)
    option('--image', required=True, metavar='NAME')
    option(
        '--size',
        type=arguments.size,
        required=True,
        metavar='VCPUS:GIB',
        help='at least this much, such as 2:4',
    )
    option(
        '--disk', type=arguments.whole(0, 2**31 - 1), default=0, metavar='GIB'
    )
    option('--level', help='default: the lowest')
    option('--compartments', metavar='A,B')
    option('--user-data', type=pathlib.Path, metavar='FILE')
    option(
        '--key',
        type=_token,
        help='the same key again gives the same task (default: random)',
    )
    add(list_)
    for run in show, cancel:
        add(run)('handle', type=_token, metavar='HANDLE')


def look(args: argparse.Namespace) -> int:
    """show what a gateway offers you"""
    advert = _borrower(args).advert()
    if args.json:
        output.show_json(advert.vector.readable() | {'share': advert.share})
    else:
        federation.show_vector('On offer', advert.vector)
        output.say(f'You may hold {advert.share * 100:g}% of its capacity.')
    return main.FINE


def submit(args: argparse.Namespace) -> int:
    """ask for an instance"""
    borrower = _borrower(args)
    vcpus, memory_mb = args.size
    task = messages.Submission(
        args.key or secrets.token_hex(8),
        messages.Size(vcpus, memory_mb, args.disk),
        args.image,
        args.level,
        text.names(args.compartments) if args.compartments else [],
        _read_user_data(args.user_data) if args.user_data else b'',
    )
    status = borrower.submit(task)
    status = _wait_for(
        args, borrower, status, lambda s: s.state != messages.State.PENDING
    )
    _show(args, status)
    if status.state == messages.State.REFUSED:
        output.warn(
            'No system took it, and a gateway does not say why. Compare it '
            'with "clr borrow look", or give the owner the handle.'
        )
    return (
        main.FINE if status.state in ('pending', 'running') else main.FINDINGS
    )


def list_(args: argparse.Namespace) -> int:
    """list your tasks"""
    found = _borrower(args).tasks()
    if args.json:
        output.show_json({'tasks': msgspec.to_builtins(found)})
    else:
        _tabulate(found)
    return main.FINE


def show(args: argparse.Namespace) -> int:
    """show one task"""
    _show(args, _borrower(args).show(args.handle))
    return main.FINE


def cancel(args: argparse.Namespace) -> int:
    """end a task, and have its instance deleted"""
    borrower = _borrower(args)
    status = borrower.cancel(args.handle)
    _show(args, _wait_for(args, borrower, status, lambda s: s.released))
    return main.FINE


def _borrower(args: argparse.Namespace) -> borrowing.Borrower:
    settings = config_file.load(args.file)
    lenders = {
        name: each
        for name, each in settings.children.items()
        if isinstance(each, config.Gateway)
    }
    if not args.lender and len(lenders) != 1:
        raise exception.ClrError(
            f'Give --from with one of {", ".join(lenders)}.'
            if lenders
            else f'{args.file} has no child with a "url". Add the lender.'
        )
    lender = federation.pick('gateway', args.lender or min(lenders), lenders)
    return borrowing.Borrower(settings, lender)


def _wait_for(
    args: argparse.Namespace,
    borrower: borrowing.Borrower,
    status: messages.Status,
    is_done: Callable[[messages.Status], bool],
) -> messages.Status:
    try:
        with output.progress() as progress:
            return borrower.wait_for(status, is_done, args.wait, progress)
    except (client.GatewayError, KeyboardInterrupt):
        output.warn(f'The task goes on. Its handle is {status.handle}.')
        raise


def _show(args: argparse.Namespace, status: messages.Status) -> None:
    if args.json:
        output.show_json(msgspec.to_builtins(status))
    else:
        _tabulate([status])


def _tabulate(found: Sequence[messages.Status]) -> None:
    output.show_table(
        'Tasks',
        ['Handle', 'State', 'Size', 'Image', 'Label'],
        [
            (
                each.handle,
                each.state,
                each.size,
                each.image,
                ' '.join([each.level, *each.compartments]),
            )
            for each in found
        ],
    )


def _read_user_data(path: pathlib.Path) -> bytes:
    try:
        with path.open('rb') as file:
            content = file.read(messages.MAX_USER_DATA + 1)
    except OSError as error:
        raise exception.ClrError(
            f'Cannot read {path}: {error.strerror}. Check the name.'
        ) from None
    if len(content) > messages.MAX_USER_DATA:
        raise exception.ClrError(
            f'{path} is over {messages.MAX_USER_DATA} bytes, the most that '
            f'Nova takes. Compress it with gzip, which cloud-init reads.'
        )
    return content


def _token(argument: str) -> str:
    token = argument.strip()
    if not re.fullmatch(messages.TOKEN, token):
        raise argparse.ArgumentTypeError(
            f'{token!r} must be up to 128 letters, digits and _.:-'
        )
    return token
