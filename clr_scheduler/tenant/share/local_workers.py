"""Start workers as local processes, for trying things out."""

from collections.abc import Iterator
import contextlib
import os
import pathlib
import subprocess
import sys
import tempfile

from clr_scheduler.common import exception
from clr_scheduler.common import output_file
from clr_scheduler.tenant.share import fleet
from clr_scheduler.tenant.share import roster
from clr_scheduler.tenant.share import wire

#: A local worker exits when its stdin closes, so it can't outlive its tenant.
_PROGRAM = """
import os, signal, threading
signal.signal(signal.SIGINT, signal.SIG_IGN)
def watch():
    os.read(0, 1)
    os._exit(0)
threading.Thread(target=watch, daemon=True).start()
from clr_scheduler.tenant.share import worker
worker.main()
"""


@contextlib.contextmanager
def local(
    count: int = 3, folder: str | os.PathLike[str] | None = None
) -> Iterator[fleet.Fleet]:
    """Start workers as local processes, and yield their fleet.

    This protects nothing. With a ``folder``, their keys and tables last until
    the next time, and others can connect to it meanwhile.
    """
    with contextlib.ExitStack() as stack:
        home = pathlib.Path(
            folder or stack.enter_context(tempfile.TemporaryDirectory())
        )
        tenant, keys = _keys(home, count)
        processes = []
        for key in keys:
            files = key, tenant.with_suffix('.crt'), key.with_suffix('.db')
            process = subprocess.Popen(
                [
                    sys.executable,
                    '-P',
                    '-c',
                    _PROGRAM,
                    '127.0.0.1',
                    '0',
                    *files,
                ],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                # Several processes already fill the cores.
                env=os.environ | {'OPENBLAS_NUM_THREADS': '1'},
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        addresses = []
        for process in processes:
            if not (port := process.stdout and process.stdout.readline()):
                raise wire.WorkerError('A worker did not start. See above.')
            addresses.append(f'127.0.0.1:{int(port)}')
        output_file.write(home / 'workers.yaml', roster.to_yaml(addresses))
        yield fleet.connect(home)


def _keys(
    home: pathlib.Path, count: int
) -> tuple[pathlib.Path, list[pathlib.Path]]:
    """Return the tenant's key and the workers', made now if there are none."""
    try:
        home.mkdir(0o700, exist_ok=True)
    except OSError as error:
        raise exception.ClrError(
            f'Cannot make {home}: {error.strerror}. Name another folder.'
        ) from None
    if not any(home.iterdir()):
        return roster.make_keys(home, count)
    tenant, *keys = roster.key_paths(home, count)
    if set(home.glob('*.key')) != {tenant, *keys}:
        raise exception.ClrError(
            f'{home} is not empty, nor the folder of {count} local workers. '
            f'Name a new one.'
        )
    return tenant, keys
