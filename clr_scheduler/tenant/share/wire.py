"""What a tenant and a worker say to each other, as MessagePack over TLS."""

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
    INPUT = 'input'
    CONSTANT = 'constant'
    ADD = 'add'
    MULTIPLY = 'multiply'
    MATMUL = 'matmul'
    #: Over some axes, or over all the slots of a ciphertext.
    SUM = 'sum'
    #: Elements by their places in the flat array.
    TAKE = 'take'


class Step(msgspec.Struct, array_like=True):
    op: Op
    #: Earlier steps, by their places.
    operands: tuple[int, ...] = ()
    shape: tuple[int, ...] = ()
    axes: tuple[int, ...] = ()
    #: A constant's residues, or the places to take.
    data: bytes = b''


class Job(msgspec.Struct, kw_only=True, tag=True):
    """A whole program, modulo one prime."""

    prime: int
    steps: list[Step]
    outputs: list[int]

    def run(self, evaluate: Callable[[Step, list[_T]], _T]) -> list[_T]:
        """Gives the outputs. A value is dropped once nothing needs it."""
        last = {
            operand: place
            for place, step in enumerate(self.steps)
            for operand in step.operands
        }
        values: dict[int, _T] = {}
        outputs = set(self.outputs)
        for place, step in enumerate(self.steps):
            values[place] = evaluate(step, [values[n] for n in step.operands])
            for operand in set(step.operands) - outputs:
                if last[operand] == place:
                    del values[operand]
        return [values[each] for each in self.outputs]


class SharedJob(Job):
    seed: bytes
    #: One worker adds the public terms, and is sent what no seed can give.
    leads: bool


class EncryptedJob(Job):
    slots: int


class Channel:
    """Sends lists of byte strings, or a job."""

    def __init__(self, line: socket.socket, name: str) -> None:
        line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        line.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        self._line, self._reader, self.name = line, line.makefile('rb'), name

    def close(self) -> None:
        self._reader.close()
        self._line.close()

    def send(self, message: Job | Sequence[bytes] | str | int) -> None:
        """A string tells of a failure."""
        framed = bytearray(4)
        msgspec.msgpack.Encoder().encode_into(message, framed, 4)
        framed[:4] = (len(framed) - 4).to_bytes(4)
        try:
            self._line.sendall(framed)
        except OSError as error:
            raise self._lost(error) from None

    def parts(self) -> list[bytes]:
        return self.receive(list[bytes])

    def receive(self, kind: type[_T]) -> _T:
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
            f'has been silent for {self._line.gettimeout():g} s'
            if isinstance(error, TimeoutError) and self._line.gettimeout()
            else 'has died, or does not know your key'
        )
        return WorkerError(
            f'{self.name} {cause}. There is no result without every worker. '
            f'Check it, and run again.'
        )
