"""A tenant's workers, and running a function on them."""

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
from clr_scheduler.tenant.share import circuit as circuits
from clr_scheduler.tenant.share import dealer
from clr_scheduler.tenant.share import field
from clr_scheduler.tenant.share import numbers
from clr_scheduler.tenant.share import roster
from clr_scheduler.tenant.share import tracing
from clr_scheduler.tenant.share import wire
from clr_scheduler.tenant.share.wire import Op

TIMEOUT_SECONDS = 120
_CONNECT_SECONDS = 10

#: A local worker ends with its tenant, however that ends.
_LOCAL_WORKER = """
import os, signal, threading
signal.signal(signal.SIGINT, signal.SIG_IGN)
def watch(): os.read(0, 1), os._exit(0)
threading.Thread(target=watch, daemon=True).start()
from clr_scheduler.tenant.share import worker
worker.main()
"""

_Tell = Callable[[float], object]
_Lane = Callable[[Sequence[wire.Channel], int, _Tell], list[field.Residues]]


class Fleet:
    """With two or more workers it shares secrets. With one, it encrypts."""

    def __init__(self, listed: roster.Roster) -> None:
        self.roster = listed

    def run(
        self,
        function: Callable[..., Any],
        *inputs: Any,
        timeout: float = TIMEOUT_SECONDS,
        progress: _Tell = lambda _: None,
    ) -> Any:
        """What ``function(*inputs)`` gives. ``timeout`` is for each answer."""
        program = tracing.trace(function, inputs)
        lane = (_shared if len(self.roster.workers) > 1 else _encrypted)(
            program
        )
        primes = numbers.primes(max(each.bound for each in program.outputs))
        lanes: dict[int, list[field.Residues]] = {}
        with contextlib.ExitStack() as stack:
            channels = [
                stack.enter_context(self._open(each, timeout))
                for each in self.roster.workers
            ]
            for prime in primes:
                lanes[prime] = lane(
                    channels,
                    prime,
                    lambda part: progress((len(lanes) + part) / len(primes)),
                )
        results = tuple(
            numbers.decode(
                {prime: found[place] for prime, found in lanes.items()},
                each.unit,
                each.whole,
            )
            for place, each in enumerate(program.outputs)
        )
        return results if program.several else results[0]

    @contextlib.contextmanager
    def _open(
        self, worker: roster.Worker, timeout: float
    ) -> Iterator[wire.Channel]:
        name = f'Worker {worker.host}:{worker.port}'
        context = tls.context(self.roster.key, [worker.certificate], False)
        try:
            line = context.wrap_socket(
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
        line.settimeout(timeout)
        with contextlib.closing(wire.Channel(line, name)) as channel:
            if line.getpeercert(True) != worker.certificate:
                raise wire.WorkerError(f'{name} is an impostor. Check it.')
            if channel.receive(int) != wire.VERSION:
                raise wire.WorkerError(
                    f'{name} is of another release. Deploy it again.'
                )
            yield channel


def connect(path: str | os.PathLike[str]) -> Fleet:
    """The workers that a file lists."""
    return Fleet(roster.load(pathlib.Path(path)))


@contextlib.contextmanager
def local(count: int = 3) -> Iterator[Fleet]:
    """Workers as processes on this machine, which protects nothing."""
    with contextlib.ExitStack() as stack:
        folder = pathlib.Path(
            stack.enter_context(tempfile.TemporaryDirectory())
        )
        tenant, keys = roster.make_keys(folder, count)
        processes = []
        for key in keys:
            words = '127.0.0.1', '0', key, tenant.with_suffix('.crt')
            process = subprocess.Popen(
                [sys.executable, '-P', '-c', _LOCAL_WORKER, *words],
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


def _shared(program: tracing.Program) -> _Lane:
    public = [n for n in program.nodes if n.op in (Op.CONSTANT, Op.TAKE)]
    if (
        4 * sum(math.prod(n.shape) for n in public)
        > wire.MAX_MESSAGE_BYTES / 2
    ):
        raise numbers.Unsupported(
            "The function's public arrays and indexing take over 512 MiB. Run "
            'it on a part of the data at a time.'
        )
    return lambda workers, prime, tell: dealer.Dealer(workers, prime).run(
        program, tell
    )


def check_encryption() -> None:
    if not importlib.util.find_spec('tenseal'):
        raise exception.ClrError(
            'One worker needs TenSEAL. In a checkout of clr-scheduler, run: '
            "pip install '.[share,homomorphic]'"
        )


def _encrypted(program: tracing.Program) -> _Lane:
    check_encryption()
    from clr_scheduler.tenant.share import encryption

    circuit = circuits.Circuit.fitting(program)

    def lane(
        workers: Sequence[wire.Channel], prime: int, tell: _Tell
    ) -> list[field.Residues]:
        holder = encryption.Keyholder(circuit.slots, prime)
        rows = holder.run(circuit.job(prime), circuit.inputs, workers[0], tell)
        return circuit.assemble(rows)

    return lane
