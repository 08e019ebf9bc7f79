"""``clr borrow``: run instances through a partner's gateway."""

import argparse
from collections.abc import Callable
from collections.abc import Iterator
from collections.abc import Sequence
import contextlib
import math
import os
import pathlib
import re
import secrets

from cryptography import exceptions as crypto_exceptions
from cryptography.hazmat.primitives import serialization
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
from clr_scheduler.federation import records

_TIMEOUT_SECONDS = 600
#: More than any public key needs.
_MAX_KEY_BYTES = 8192
_CHARGED = *records.STARTED, messages.State.FINISHED
_GOING = set(records.LIVE) - set(records.HALTED)
_KEPT = (
    'It is kept, and holds its share until "clr borrow cancel {0}". The '
    'lender can start it again. "clr borrow log {0}" gives any output.'
)
_EXPLANATIONS = {
    messages.State.REFUSED: (
        'No system took it, and a gateway does not say why. Compare it with '
        '"clr borrow look", or give the owner the handle.'
    ),
    messages.State.FINISHED: '"clr borrow log {}" gives its output.',
    messages.State.STOPPED: f'Its instance has stopped. {_KEPT}',
    messages.State.ERROR: f'Its instance went into error. {_KEPT}',
}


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
                '--timeout',
                *(['--wait'] if run is cancel else []),
                type=arguments.whole(0, 10**8),
                metavar='SECONDS',
                help=f'the longest wait (default: {_TIMEOUT_SECONDS}'
                + (', or none with --wait)' if run is submit else ')'),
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
        '--ssh-key',
        type=pathlib.Path,
        metavar='FILE',
        help='a public key for the guest, such as ~/.ssh/id_ed25519.pub',
    )
    option(
        '--wait',
        nargs='?',
        const=True,
        type=arguments.whole(0, 10**8),
        metavar='SECONDS',
        help='run it as a --job, and wait for its end; with SECONDS, the '
        'same as --timeout',
    )
    option(
        '--job',
        action='store_true',
        help='delete the instance when its guest powers off',
    )
    option(
        '--key',
        type=_token,
        help='the same key again gives the same task (default: random)',
    )
    add(list_)('--all', action='store_true', help='ended ones too')
    for run in show, log, cancel:
        add(run)('handle', type=_token, metavar='HANDLE')


def look(args: argparse.Namespace) -> int:
    """show what a gateway offers you"""
    advert = _borrower(args).advert()
    if args.json:
        more = {'share': advert.share, 'sizes': advert.sizes}
        output.show_json(advert.vector.readable() | msgspec.to_builtins(more))
    else:
        federation.show_vector('On offer', advert.vector)
        if advert.sizes:
            output.show_table(
                'Sizes. A task is charged for the one that it gets.',
                ['--size', '--disk', 'vCPUs', 'MiB'],
                map(_size_row, advert.sizes),
            )
        output.say(f'You may hold {advert.share * 100:g}% of its capacity.')
    return main.FINE


def _size_row(size: messages.Size) -> tuple[object, ...]:
    gib = f'{size.memory_mb / 1024:.10f}'.rstrip('0').rstrip('.')
    return f'{size.vcpus}:{gib}', size.disk_gb, size.vcpus, size.memory_mb


def submit(args: argparse.Namespace) -> int:
    """ask for an instance"""
    if args.wait is not None and args.wait is not True:
        args.wait, args.timeout = False, args.wait
    borrower = _borrower(args)
    vcpus, memory_mb = args.size
    task = messages.Submission(
        args.key or secrets.token_hex(8),
        messages.Size(vcpus, memory_mb, args.disk),
        args.image,
        args.level,
        text.names(args.compartments) if args.compartments else [],
        _read_user_data(args.user_data) if args.user_data else b'',
        ssh_key=_read_ssh_key(args.ssh_key) if args.ssh_key else None,
        job=bool(args.job or args.wait),
    )
    status = borrower.submit(task)
    if args.wait:
        status = _wait_for_end(args, borrower, status)
    else:
        status = _wait_for(
            args, borrower, status, lambda s: s.state != messages.State.PENDING
        )
    _show(args, status)
    if status.state in _CHARGED and not args.wait:
        _tell_charge(status)
    if status.state in _EXPLANATIONS:
        output.warn(_EXPLANATIONS[status.state].format(status.handle))
    if args.wait and status.state in _GOING:
        output.warn('The time is up, and the task goes on.')
    good = messages.State.FINISHED, *(() if args.wait else _GOING)
    return main.FINE if status.state in good else main.FINDINGS


def _tell_charge(status: messages.Status) -> None:
    output.warn(f'Your share is charged for {status.size} until it ends.')


def _wait_for_end(
    args: argparse.Namespace,
    borrower: borrowing.Borrower,
    status: messages.Status,
) -> messages.Status:
    """Wait until a task is released or has halted, and tell each state."""
    last = None

    def is_over(now: messages.Status) -> bool:
        nonlocal last
        if now.state != last:
            output.warn(f'Task {now.handle}: {now.state}')
            if now.state in _CHARGED and last not in _CHARGED:
                _tell_charge(now)
            last = now.state
        return now.released or now.state in records.HALTED

    timeout = math.inf if args.timeout is None else args.timeout
    with _telling_handle(status):
        return borrower.wait_for(status, is_over, timeout, lambda *_: None)


def list_(args: argparse.Namespace) -> int:
    """list your tasks"""
    found = _borrower(args).tasks(args.all)
    if args.json:
        output.show_json({'tasks': msgspec.to_builtins(found)})
    elif found or args.all:
        _tabulate(found)
    else:
        output.say('You have no tasks. --all shows ended ones.')
    return main.FINE


def show(args: argparse.Namespace) -> int:
    """show one task"""
    _show(args, _borrower(args).show(args.handle))
    return main.FINE


def log(args: argparse.Namespace) -> int:
    """print the console output of a task's guest"""
    found = _borrower(args).log(args.handle)
    if args.json:
        output.show_json(msgspec.to_builtins(found))
    elif found.text:
        # A guest, or any gateway on the way, may have put escapes in it.
        for line in re.split(r'\r*\n', found.text.removesuffix('\n')):
            cells = line.rstrip('\r').split('\t')
            print(*map(text.printable, cells), sep='\t')
    if not found.complete:
        output.warn(
            'This was copied while the guest ran, so its last seconds may be '
            'missing. In a job, a pause before the power-off prevents that.'
        )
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
    timeout = _TIMEOUT_SECONDS if args.timeout is None else args.timeout
    with _telling_handle(status), output.progress() as progress:
        return borrower.wait_for(status, is_done, timeout, progress)


@contextlib.contextmanager
def _telling_handle(status: messages.Status) -> Iterator[None]:
    """Print a task's handle if the wait for it is cut short."""
    try:
        yield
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
        ['Handle', 'State', 'Size', 'Image', 'Label', 'Address'],
        [
            (
                each.handle,
                each.state,
                each.size,
                each.image,
                ' '.join([each.level, *each.compartments]),
                each.address or '',
            )
            for each in found
        ],
    )


def _read(path: pathlib.Path, most: int) -> bytes:
    try:
        # Path.expanduser raises if there is no such user.
        name = os.path.expanduser(path)  # noqa: PTH111
        with pathlib.Path(name).open('rb') as file:
            return file.read(most)
    except OSError as error:
        raise exception.ClrError(
            f'Cannot read {path}: {error.strerror}. Check the name.'
        ) from None


def _read_ssh_key(path: pathlib.Path) -> str:
    """Return the type and data of a public key, without its comment."""
    content = _read(path, _MAX_KEY_BYTES).decode('utf-8-sig', 'replace')
    if 'PRIVATE KEY' in content:
        raise exception.ClrError(
            f'{path} is a private key, which must stay with you. Give the '
            f'.pub file beside it.'
        )
    lines = [e for e in map(str.split, content.splitlines()) if e]
    keys = [' '.join(e[:2]) for e in lines if not e[0].startswith('#')]
    try:
        (key,) = keys
        serialization.load_ssh_public_key(key.encode())
    except (ValueError, crypto_exceptions.UnsupportedAlgorithm):
        raise exception.ClrError(
            f'{path} must be UTF-8 text with one OpenSSH public key, on one '
            f'line that starts like "ssh-ed25519 AAAA". "ssh-keygen -i" '
            f'converts other formats.'
        ) from None
    return key


def _read_user_data(path: pathlib.Path) -> bytes:
    content = _read(path, messages.MAX_USER_DATA + 1)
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
