"""Bytes that a process shares with the workers that it forks."""

from collections.abc import Callable
from collections.abc import Iterator
import contextlib
import fcntl
import json
import os
import struct
import tempfile
import threading
import time
from typing import Any
from typing import Generic
from typing import TypeVar
import weakref

#: How many times the value was written, and its length.
_HEADER = struct.Struct('QQ')
#: The room for each of two copies. The file is sparse.
_SLOT_BYTES = 2**28

Row = TypeVar('Row', bound=tuple[Any, ...])


class SharedValue:
    """Holds one value, which outlives any worker and goes with the service.

    Make it before the fork. Callers keep their own threads apart, since the
    lock here belongs to a whole process.
    """

    def __init__(self, value: bytes) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        os.pwrite(self._file.fileno(), _HEADER.pack(0, 0), 0)
        self.write(value)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other processes out. A process that dies lets go."""
        while not self._lock():
            time.sleep(0.001)
        try:
            yield
        finally:
            fcntl.lockf(self._file, fcntl.LOCK_UN)

    @property
    def version(self) -> int:
        """A number that every write changes. Reading it needs no lock."""
        return self._header()[0]

    def read(self) -> bytes:
        """Return the value. Hold the lock."""
        version, length = self._header()
        return os.pread(self._file.fileno(), length, _offset(version))

    def write(self, value: bytes) -> None:
        """Replace the value. Hold the lock."""
        # The old copy stays whole until the header names the new one, in
        # case this process is killed.
        version, descriptor = self.version + 1, self._file.fileno()
        if os.pwrite(descriptor, value, _offset(version)) < len(value):
            raise OSError('The folder for temporary files is full.')
        os.pwrite(descriptor, _HEADER.pack(version, len(value)), 0)

    def _lock(self) -> bool:
        # A call that blocks would stop all of eventlet's threads, and the
        # kernel would take two values' locks in two workers for a deadlock.
        try:
            fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            return False
        return True

    def _header(self) -> tuple[int, int]:
        return _HEADER.unpack(os.pread(self._file.fileno(), _HEADER.size, 0))


class _ForThreads:
    """A SharedValue with a lock that keeps a process's threads apart."""

    def __init__(self, value: bytes) -> None:
        self._shared = SharedValue(value)
        self._lock = threading.Lock()
        _ALL.add(self)


class SharedJson(_ForThreads):
    """Holds one JSON object for all threads of all workers."""

    def __init__(self, value: dict[str, Any]) -> None:
        super().__init__(json.dumps(value).encode())

    @contextlib.contextmanager
    def editing(self) -> Iterator[dict[str, Any]]:
        """Give the object to this thread alone, and keep its changes."""
        with self._lock, self._shared.locked():
            before = self._shared.read()
            value = json.loads(before)
            yield value
            if (after := json.dumps(value).encode()) != before:
                self._shared.write(after)


class SharedRows(_ForThreads, Generic[Row]):
    """Holds tuples by name for all threads of all workers.

    Only new rows are parsed or encoded. So replace a row, and never change a
    list or dict inside one.
    """

    def __init__(self, make: Callable[..., Row]) -> None:
        super().__init__(b'')
        self._make = make
        #: Each line of the value as last seen, with its name and row.
        self._lines: dict[bytes, tuple[str, Row]] = {}

    @contextlib.contextmanager
    def editing(self) -> Iterator[dict[str, Row]]:
        """Give the rows to this thread alone, and keep its changes."""
        with self._lock, self._shared.locked():
            before = self._lines = {
                line: self._lines.get(line) or self._parse(line)
                for line in self._shared.read().splitlines()
            }
            rows = dict(before.values())
            yield rows
            lines = {(n, id(row)): line for line, (n, row) in before.items()}
            self._lines = {
                lines.get((name, id(row)))
                or json.dumps([name, row]).encode(): (name, row)
                for name, row in rows.items()
            }
            if self._lines.keys() != before.keys():
                self._shared.write(b'\n'.join(self._lines))

    def _parse(self, line: bytes) -> tuple[str, Row]:
        name, fields = json.loads(line)
        return name, self._make(*fields)


def _unlock_all() -> None:
    # A thread that held a lock at the fork is not there to release it.
    for each in _ALL:
        each._lock = threading.Lock()


_ALL = weakref.WeakSet[_ForThreads]()
os.register_at_fork(after_in_child=_unlock_all)


def _offset(version: int) -> int:
    return _HEADER.size + version % 2 * _SLOT_BYTES
