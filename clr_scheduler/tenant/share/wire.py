"""The messages between a tenant and a worker, as MessagePack over TLS."""

from collections.abc import Callable
from collections.abc import Sequence
import enum
import socket
from typing import TypeVar

import msgspec

from clr_scheduler.common import exception

VERSION = 1
MAX_MESSAGE_BYTES = 2**30

_T = TypeVar('_T')


class WorkerError(exception.ClrError):
    """A worker cannot be reached, has died, or has failed."""


class Op(enum.Enum):
    """The kinds of step in a job."""

    INPUT = 'input'
    CONSTANT = 'constant'
    ADD = 'add'
    MULTIPLY = 'multiply'
    MATMUL = 'matmul'
    #: Over some axes, or over all the slots of a ciphertext.
    SUM = 'sum'
    #: Elements by their indexes in the flat array.
    TAKE = 'take'


class Step(msgspec.Struct, array_like=True):
    """One operation of a job."""

    op: Op
    #: Earlier steps, by their indexes.
    operands: tuple[int, ...] = ()
    shape: tuple[int, ...] = ()
    axes: tuple[int, ...] = ()
    #: A constant's residues, or the indexes to take.
    data: bytes = b''


class Job(msgspec.Struct, kw_only=True, tag=True):
    """A whole program, modulo one prime."""

    prime: int
    steps: list[Step]
    outputs: list[int]

    def run(self, evaluate: Callable[[Step, list[_T]], _T]) -> list[_T]:
        """Evaluate each step in turn, and return the outputs.

        A value is dropped once no later step needs it.
        """
        last = {
            operand: index
            for index, step in enumerate(self.steps)
            for operand in step.operands
        }
        values: dict[int, _T] = {}
        outputs = set(self.outputs)
        for index, step in enumerate(self.steps):
            values[index] = evaluate(step, [values[n] for n in step.operands])
            for operand in set(step.operands) - outputs:
                if last[operand] == index:
                    del values[operand]
        return [values[each] for each in self.outputs]


class SharedJob(Job):
    """A job on additive shares. The class's name is its tag on the wire."""

    seed: bytes
    #: The leader adds the public terms, and is sent its shares of inputs.
    leads: bool


class EncryptedJob(Job):
    """A job on ciphertexts. The class's name is its tag on the wire."""

    slots: int


class Channel:
    """Sends and receives length-prefixed messages on a socket."""

    def __init__(self, sock: socket.socket, name: str) -> None:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        self._sock, self._reader, self.name = sock, sock.makefile('rb'), name

    def close(self) -> None:
        """Close the socket."""
        self._reader.close()
        self._sock.close()

    def send(self, message: Job | Sequence[bytes] | str | int) -> None:
        """Send a message. A string reports a failure."""
        framed = bytearray(4)
        msgspec.msgpack.Encoder().encode_into(message, framed, 4)
        framed[:4] = (len(framed) - 4).to_bytes(4)
        try:
            self._sock.sendall(framed)
        except OSError as error:
            raise self._lost(error) from None

    def receive_parts(self) -> list[bytes]:
        """Receive a list of byte strings."""
        return self.receive(list[bytes])

    def receive(self, kind: type[_T]) -> _T:
        """Receive a message of the given type, or raise WorkerError."""
        try:
            size = int.from_bytes(self._read(4))
            if size > MAX_MESSAGE_BYTES:
                raise msgspec.DecodeError('it is too long')
            message = msgspec.msgpack.decode(self._read(size), type=kind | str)
        except (OSError, EOFError) as error:
            raise self._lost(error) from None
        except (msgspec.DecodeError, UnicodeError) as error:
            message = f'its message is not valid, as {error}'
        if isinstance(message, str):
            raise WorkerError(f'{self.name} failed: {message:.300}')
        return message

    def _read(self, size: int) -> bytes:
        if len(content := self._reader.read(size)) < size:
            raise EOFError()
        return content

    def _lost(self, error: Exception) -> WorkerError:
        cause = (
            f'has been silent for {self._sock.gettimeout():g} s'
            if isinstance(error, TimeoutError) and self._sock.gettimeout()
            else 'has died, or does not know your key'
        )
        return WorkerError(
            f'{self.name} {cause}. There is no result without every worker. '
            f'Check it, and run again.'
        )
