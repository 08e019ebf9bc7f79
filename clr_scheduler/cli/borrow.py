"""``clr borrow``"""

import argparse
from collections.abc import Callable
from collections.abc import Sequence
import pathlib
import re
import secrets
import time
from typing import TypeVar

import msgspec

from clr_scheduler.cli import arguments
from clr_scheduler.cli import federation
from clr_scheduler.cli import main
from clr_scheduler.cli import output
from clr_scheduler.common import exception
from clr_scheduler.common import text
from clr_scheduler.federation import client as clients
from clr_scheduler.federation import messages
from clr_scheduler.federation import settings as all_settings
from clr_scheduler.federation import settings_file

_RETRY_SECONDS = 30

_T = TypeVar('_T')


def add_actions(add_action: main.AddAction) -> None:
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
    client = _Lender(args).client
    advert = _patiently(lambda: client.advert(messages.Question()))
    if args.json:
        output.show_json(advert.vector.readable() | {'share': advert.share})
    else:
        federation.show_vector('On offer', advert.vector)
        output.say(f'You may hold {advert.share * 100:g}% of its capacity.')
    return main.FINE


def submit(args: argparse.Namespace) -> int:
    """ask for an instance"""
    lender = _Lender(args)
    vcpus, memory_mb = args.size
    task = messages.Submission(
        args.key or secrets.token_hex(8),
        messages.Size(vcpus, memory_mb, args.disk),
        args.image,
        args.level,
        text.names(args.compartments) if args.compartments else [],
        _read(args.user_data) if args.user_data else b'',
    )
    lender.check_clearance(task)
    try:
        status = _patiently(lambda: lender.client.submit(task))
    except clients.GatewayError as error:
        if error.status or isinstance(error, clients.Unreachable):
            raise
        raise exception.ClrError(
            f'{error} To repeat this with no risk of a second instance, add '
            f'--key {task.key}.'
        ) from None
    status = _follow(
        args, lender, status, lambda s: s.state != messages.State.PENDING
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
    found = _patiently(_Lender(args).client.tasks)
    if args.json:
        output.show_json({'tasks': msgspec.to_builtins(found)})
    else:
        _tabulate(found)
    return main.FINE


def show(args: argparse.Namespace) -> int:
    """show one task"""
    client = _Lender(args).client
    _show(args, _patiently(lambda: client.show(args.handle)))
    return main.FINE


def cancel(args: argparse.Namespace) -> int:
    """end a task, and have its instance deleted"""
    lender = _Lender(args)
    status = _patiently(lambda: lender.client.cancel(args.handle))
    _show(args, _follow(args, lender, status, lambda s: s.released))
    return main.FINE


class _Lender:
    def __init__(self, args: argparse.Namespace) -> None:
        settings = settings_file.load(args.file)
        remotes = {
            name: each
            for name, each in settings.children.items()
            if isinstance(each, all_settings.Remote)
        }
        if not args.lender and len(remotes) != 1:
            raise exception.ClrError(
                f'Give --from with one of {", ".join(remotes)}.'
                if remotes
                else f'{args.file} has no child with a "url". Add the lender.'
            )
        self._levels = settings.levels
        self._remote = federation.pick(
            'gateway', args.lender or min(remotes), remotes
        )
        self.client = clients.Client(self._remote, settings.key)

    def check_clearance(self, task: messages.Submission) -> None:
        label = task.label(self._levels)
        if not self._remote.clearance.dominates(label):
            raise exception.ClrError(
                f'Your file does not trust {self._remote.name} with '
                f'{label.describe(self._levels)}. If you do, give that child '
                f'a "clearance".'
            )


def _patiently(call: Callable[[], _T]) -> _T:
    deadline = time.monotonic() + _RETRY_SECONDS
    while True:
        try:
            return call()
        except clients.GatewayError as error:
            if error.status not in (429, 503) or time.monotonic() > deadline:
                raise
        time.sleep(0.3)


def _follow(
    args: argparse.Namespace,
    lender: _Lender,
    status: messages.Status,
    settled: Callable[[messages.Status], bool],
) -> messages.Status:
    start, handle = time.monotonic(), status.handle
    try:
        with output.progress() as tell:
            while not settled(status) and (
                (waited := time.monotonic() - start) < args.wait
            ):
                tell(f'Waiting for task {handle}', waited / args.wait)
                time.sleep(min(0.1 + waited / 10, 2))
                status = _patiently(lambda: lender.client.show(handle))
    except (clients.GatewayError, KeyboardInterrupt):
        output.warn(f'The task goes on. Its handle is {handle}.')
        raise
    return status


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


def _read(path: pathlib.Path) -> bytes:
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


def _token(typed: str) -> str:
    if not re.fullmatch(messages.TOKEN, typed := typed.strip()):
        raise argparse.ArgumentTypeError(
            f'{typed!r} must be up to 128 letters, digits and _.:-'
        )
    return typed
