"""The messages between a tenant and a worker, as MessagePack over TLS."""

from collections.abc import Callable
from collections.abc import Sequence
import enum
import selectors
import socket
import sys
from typing import TypeVar

import msgspec

from clr_scheduler.common import exception

VERSION = 2
MAX_MESSAGE_BYTES = 2**31
#: The column under which a table's moments are stored.
MOMENTS = -1
_KEEPALIVE_SECONDS = 10

_T = TypeVar('_T')


class WorkerError(exception.ClrError):
    """A worker cannot be reached, has died, or has failed."""


class Tampered(WorkerError):
    """A worker has changed or lost its share, or has changed its answer."""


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
    #: Of the open table.
    COLUMNS = 'columns'
    MOMENTS = 'moments'


class Step(msgspec.Struct, array_like=True):
    """One operation of a job."""

    op: Op
    #: Earlier steps, by their indexes.
    operands: tuple[int, ...] = ()
    shape: tuple[int, ...] = ()
    #: The axes to sum over, or the columns to read.
    axes: tuple[int, ...] = ()
    #: A constant's residues, or the indexes to take.
    data: bytes = b''


class Request(msgspec.Struct, tag=True):
    """What a tenant asks for. A class's name is its tag on the wire."""


class Job(Request, kw_only=True):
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
    """A job on additive shares."""

    seed: bytes
    #: The leader is sent its shares of inputs, where others draw theirs.
    leads: bool


class EncryptedJob(Job):
    """A job on ciphertexts."""

    slots: int


class ListTables(Request):
    """Asks for the names of the tables."""


class Open(Request):
    """Locks a table for the requests that follow, and asks for its State."""

    name: str
    #: Seconds to wait for the lock.
    wait: float


class Close(Request):
    """Unlocks the table, as hanging up does. It has no answer."""


class State(msgspec.Struct):
    """A table's encrypted manifests. An empty one means no table."""

    current: bytes
    staged: bytes | None


class Part(msgspec.Struct, array_like=True):
    """One worker's shares of some cells of a column. It is stored as it is."""

    column: int
    cells: int
    limbs: int
    #: Whether ``data`` is a seed, or the shares themselves.
    seeded: bool
    data: bytes


class Write(Request):
    """Adds parts to the version that is being staged."""

    parts: list[Part]


class Stage(Request):
    """Completes the staged version."""

    manifest: bytes
    #: Whether its parts replace the current ones, or follow them.
    replaces: bool


class Settle(Request):
    """Commits the staged version, or discards it."""

    commit: bool


class Channel:
    """Sends and receives length-prefixed messages on a socket."""

    def __init__(self, sock: socket.socket, name: str) -> None:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        if sys.platform == 'linux':
            # Or a tenant that vanished would hold a table's lock for hours.
            for option in socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL:
                sock.setsockopt(socket.IPPROTO_TCP, option, _KEEPALIVE_SECONDS)
        self._sock, self._reader, self.name = sock, sock.makefile('rb'), name

    def close(self) -> None:
        """Close the socket."""
        self._reader.close()
        self._sock.close()

    def set_timeout(self, seconds: float) -> None:
        """Set how long to wait for the other side."""
        self._sock.settimeout(seconds)

    def is_idle(self) -> bool:
        """Return whether the other side is silent, and has not hung up."""
        with selectors.DefaultSelector() as selector:
            selector.register(self._sock, selectors.EVENT_READ)
            return not selector.select(0)

    def fail(self, cause: str) -> None:
        """Report a failure, and wait for the other side to hang up.

        To close with its messages unread would lose the report.
        """
        self.send(cause)
        while self._reader.read(2**16):
            pass

    def send(
        self, message: Request | State | Sequence[bytes] | str | int
    ) -> None:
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
