"""Run a traced program on open channels, modulo each prime that it needs."""

from collections.abc import Callable
from collections.abc import Sequence
import importlib.util
from typing import Any

import numpy as np

from clr_scheduler.common import exception
from clr_scheduler.tenant.share import circuit
from clr_scheduler.tenant.share import dealer
from clr_scheduler.tenant.share import field
from clr_scheduler.tenant.share import graph
from clr_scheduler.tenant.share import numbers
from clr_scheduler.tenant.share import tracing
from clr_scheduler.tenant.share import wire
from clr_scheduler.tenant.share.wire import Op

Progress = Callable[[float], object]
#: Runs a program on the workers, modulo one prime.
Backend = Callable[
    [Sequence[wire.Channel], int, Progress], list[field.Residues]
]

_MAX_PUBLIC_BYTES = 2**29


def run(
    program: tracing.Program,
    backend: Backend,
    workers: Sequence[wire.Channel],
    progress: Progress,
) -> Any:
    """Return what the program's function would on the plain inputs."""
    by_prime = residues(program, backend, workers, progress)
    return program.result(
        numbers.decode(
            {prime: found[index] for prime, found in by_prime.items()},
            each.unit,
            each.whole,
        )
        for index, each in enumerate(program.outputs)
    )


def residues(
    program: tracing.Program,
    backend: Backend,
    workers: Sequence[wire.Channel],
    progress: Progress,
) -> dict[int, list[field.Residues]]:
    """Return the program's outputs modulo each prime that they need."""
    bounds = [each.bound for each in program.outputs]
    primes = numbers.primes(max(bounds)) if bounds else []
    by_prime: dict[int, list[field.Residues]] = {}
    for prime in primes:
        by_prime[prime] = backend(
            workers,
            prime,
            lambda part: progress((len(by_prime) + part) / len(primes)),
        )
    return by_prime


def on_shares(steps: graph.Graph, mac_key: int) -> Backend:
    """Return the backend for two or more workers."""
    public = [n for n in steps.nodes if n.op in (Op.CONSTANT, Op.TAKE)]
    if 4 * sum(each.size for each in public) > _MAX_PUBLIC_BYTES:
        raise numbers.Unsupported(
            "The function's public arrays and indexing take over 512 MiB. Run "
            'it on a part of the data at a time.'
        )
    return lambda workers, prime, progress: dealer.Dealer(
        workers, prime, mac_key
    ).run(steps, progress)


def check_encryption() -> None:
    """Raise ClrError unless TenSEAL, which one worker needs, is installed."""
    if not importlib.util.find_spec('tenseal'):
        raise exception.ClrError(
            'One worker needs TenSEAL. In a checkout of clr-scheduler, run: '
            "pip install '.[share,homomorphic]'"
        )


def on_ciphertexts(program: tracing.Program) -> Backend:
    """Return the backend for one worker."""
    check_encryption()
    from clr_scheduler.tenant.share import encryption

    compiled = circuit.Circuit.compile(program)

    def run_modulo(
        workers: Sequence[wire.Channel], prime: int, progress: Progress
    ) -> list[field.Residues]:
        holder = encryption.Keyholder(compiled.slots, prime)
        rows = holder.run(
            compiled.job(prime), compiled.inputs, workers[0], progress
        )
        found = compiled.assemble(rows)
        # The tenant has the inputs, and this costs far less than encrypting.
        if not all(map(np.array_equal, found, program.graph.evaluate(prime))):
            raise wire.Tampered(
                f'{workers[0].name} gave a wrong answer. Replace it.'
            )
        return found

    return run_modulo
