"""What the command lines of this package share."""

from collections.abc import Callable
from collections.abc import Iterator
import contextlib
import signal
import sys
from typing import NoReturn

from clr_scheduler.common import exception

_STOPS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP


def run(main: Callable[[], int]) -> NoReturn:
    """Exit with main's status, 2 if it could not run, or 130 if stopped."""

    def stop(*_: object) -> None:
        # tox follows Ctrl-C with signals of its own, which must not cut short
        # the cleaning up that the first one began.
        for each in _STOPS:
            signal.signal(each, lambda *_: None)
        raise KeyboardInterrupt

    for each in _STOPS:
        signal.signal(each, stop)
    try:
        sys.exit(main())
    except exception.ClrError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Put off Ctrl-C until the end of the block."""
    caught: list[int] = []
    before = {
        each: signal.signal(each, lambda number, _: caught.append(number))
        for each in _STOPS
    }
    try:
        yield
    finally:
        for each, handler in before.items():
            signal.signal(each, handler)
    if caught:
        signal.raise_signal(caught[0])
