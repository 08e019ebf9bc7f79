"""Connect to a tenant's workers, and run functions on them."""

from collections.abc import Callable
from collections.abc import Iterator
from collections.abc import Sequence
import contextlib
import importlib.util
import math
import os
import pathlib
import socket
import subprocess
import sys
import tempfile
from typing import Any

from clr_scheduler.common import exception
from clr_scheduler.common import tls
from clr_scheduler.tenant.share import circuit
from clr_scheduler.tenant.share import dealer
from clr_scheduler.tenant.share import field
from clr_scheduler.tenant.share import numbers
from clr_scheduler.tenant.share import roster
from clr_scheduler.tenant.share import tracing
from clr_scheduler.tenant.share import wire
from clr_scheduler.tenant.share.wire import Op

TIMEOUT_SECONDS = 120
_CONNECT_SECONDS = 10

#: A local worker exits when its stdin closes, so it can't outlive its tenant.
_LOCAL_WORKER = """
import os, signal, threading
signal.signal(signal.SIGINT, signal.SIG_IGN)
def watch():
    os.read(0, 1)
    os._exit(0)
threading.Thread(target=watch, daemon=True).start()
from clr_scheduler.tenant.share import worker
worker.main()
"""

_Progress = Callable[[float], object]
#: Runs a program on the workers, modulo one prime.
_Runner = Callable[
    [Sequence[wire.Channel], int, _Progress], list[field.Residues]
]


class Fleet:
    """Runs functions on workers that do not see the inputs.

    Two or more workers get secret shares. A single one gets ciphertexts.
    """

    def __init__(self, listed: roster.Roster) -> None:
        self.roster = listed

    def run(
        self,
        function: Callable[..., Any],
        *inputs: Any,
        timeout: float = TIMEOUT_SECONDS,
        progress: _Progress = lambda _: None,
    ) -> Any:
        """Compute ``function(*inputs)`` on the workers, and return it.

        ``timeout`` is the seconds to wait for each message from a worker.
        ``progress`` is called now and then with the part that is done.
        """
        program = tracing.trace(function, inputs)
        if len(self.roster.workers) > 1:
            run_modulo = _shared_runner(program)
        else:
            run_modulo = _encrypted_runner(program)
        primes = numbers.primes(max(each.bound for each in program.outputs))
        by_prime: dict[int, list[field.Residues]] = {}
        with contextlib.ExitStack() as stack:
            channels = [
                stack.enter_context(self._open(each, timeout))
                for each in self.roster.workers
            ]
            for prime in primes:
                by_prime[prime] = run_modulo(
                    channels,
                    prime,
                    lambda part: progress(
                        (len(by_prime) + part) / len(primes)
                    ),
                )
        results = tuple(
            numbers.decode(
                {prime: found[index] for prime, found in by_prime.items()},
                each.unit,
                each.whole,
            )
            for index, each in enumerate(program.outputs)
        )
        return results if program.several else results[0]

    @contextlib.contextmanager
    def _open(
        self, worker: roster.Worker, timeout: float
    ) -> Iterator[wire.Channel]:
        name = f'Worker {worker.host}:{worker.port}'
        context = tls.context(self.roster.key, [worker.certificate], False)
        try:
            sock = context.wrap_socket(
                socket.create_connection(
                    (worker.host, worker.port), min(timeout, _CONNECT_SECONDS)
                )
            )
        except OSError as error:
            raise wire.WorkerError(
                f'{name} shows another certificate than the one on file. '
                f'Check its address.'
                if 'CERTIFICATE_VERIFY_FAILED' in str(error)
                else f'{name} cannot be reached: {error}. Check that it is up.'
            ) from None
        sock.settimeout(timeout)
        with contextlib.closing(wire.Channel(sock, name)) as channel:
            if sock.getpeercert(True) != worker.certificate:
                raise wire.WorkerError(f'{name} is an impostor. Check it.')
            if channel.receive(int) != wire.VERSION:
                raise wire.WorkerError(
                    f'{name} is of another release. Deploy it again.'
                )
            yield channel


def connect(path: str | os.PathLike[str]) -> Fleet:
    """Return the fleet that a file, or a deployment's folder, lists."""
    return Fleet(roster.load(pathlib.Path(path)))


@contextlib.contextmanager
def local(count: int = 3) -> Iterator[Fleet]:
    """Start workers as local processes, and yield their fleet.

    This is for trying things out: it protects nothing.
    """
    with contextlib.ExitStack() as stack:
        folder = pathlib.Path(
            stack.enter_context(tempfile.TemporaryDirectory())
        )
        tenant, keys = roster.make_keys(folder, count)
        processes = []
        for key in keys:
            arguments = '127.0.0.1', '0', key, tenant.with_suffix('.crt')
            process = subprocess.Popen(
                [sys.executable, '-P', '-c', _LOCAL_WORKER, *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                # Several processes already fill the cores.
                env=os.environ | {'OPENBLAS_NUM_THREADS': '1'},
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        workers = []
        for key, process in zip(keys, processes, strict=True):
            if not (port := process.stdout and process.stdout.readline()):
                raise wire.WorkerError('A worker did not start. See above.')
            certificate = tls.read_certificate(key.with_suffix('.crt'))
            workers.append(roster.Worker('127.0.0.1', int(port), certificate))
        yield Fleet(roster.Roster(tenant, workers))


def _shared_runner(program: tracing.Program) -> _Runner:
    public = [n for n in program.nodes if n.op in (Op.CONSTANT, Op.TAKE)]
    if (
        4 * sum(math.prod(n.shape) for n in public)
        > wire.MAX_MESSAGE_BYTES / 2
    ):
        raise numbers.Unsupported(
            "The function's public arrays and indexing take over 512 MiB. Run "
            'it on a part of the data at a time.'
        )
    return lambda workers, prime, progress: dealer.Dealer(workers, prime).run(
        program, progress
    )


def check_encryption() -> None:
    """Raise ClrError unless TenSEAL, which one worker needs, is installed."""
    if not importlib.util.find_spec('tenseal'):
        raise exception.ClrError(
            'One worker needs TenSEAL. In a checkout of clr-scheduler, run: '
            "pip install '.[share,homomorphic]'"
        )


def _encrypted_runner(program: tracing.Program) -> _Runner:
    check_encryption()
    from clr_scheduler.tenant.share import encryption

    compiled = circuit.Circuit.compile(program)

    def run_modulo(
        workers: Sequence[wire.Channel], prime: int, progress: _Progress
    ) -> list[field.Residues]:
        holder = encryption.Keyholder(compiled.slots, prime)
        rows = holder.run(
            compiled.job(prime), compiled.inputs, workers[0], progress
        )
        return compiled.assemble(rows)

    return run_modulo
