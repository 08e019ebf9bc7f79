"""Run one scenario in a process of its own, as each embedded cloud needs."""

from collections.abc import Callable
import gc
import importlib
import pickle
import subprocess
import sys
import tempfile
from typing import Any

from clr_scheduler.common import exception


def run(
    module_name: str,
    arguments: tuple[Any, ...],
    advance: Callable[[int], None],
) -> Any:
    """Call ``run(*arguments, advance)`` of the named module, in a child.

    multiprocessing won't do: its queues and locks predate eventlet's patching
    in the child. Both ends of the pipes are this module, so pickle is safe.
    """
    with (
        tempfile.TemporaryFile('w+') as log,
        subprocess.Popen(
            [sys.executable, '-m', __name__, module_name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
        ) as child,
    ):
        assert child.stdin and child.stdout
        with child.stdin:
            pickle.dump(arguments, child.stdin)
        try:
            while isinstance(message := pickle.load(child.stdout), int):
                advance(message)
        except EOFError:
            child.wait()
            log.seek(0)
            raise exception.ClrError(
                f'The embedded cloud failed:\n{log.read()[-3000:]}'
            ) from None
    if isinstance(message, exception.ClrError):
        raise message
    return message


def _serve() -> None:
    pipe, sys.stdout = sys.stdout.buffer, sys.stderr

    def send(message: object) -> None:
        pickle.dump(message, pipe)
        pipe.flush()

    module = importlib.import_module(sys.argv[1])
    # Nova makes many short-lived objects, and the process is brief.
    gc.set_threshold(100_000)
    try:
        send(module.run(*pickle.load(sys.stdin.buffer), send))
    except exception.ClrError as error:
        send(error)


if __name__ == '__main__':
    _serve()
