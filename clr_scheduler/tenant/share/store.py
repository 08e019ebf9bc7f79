"""Keep a worker's shares of tables in an SQLite file.

A table has a current version and perhaps a staged one. The tenant stages a
change on every worker before it commits on any.
"""

from collections.abc import Iterator
import contextlib
import fcntl
import os
import pathlib
import shutil
import sqlite3
import threading
import zlib

import msgspec
import numpy as np

from clr_scheduler.common import exception
from clr_scheduler.tenant.share import field
from clr_scheduler.tenant.share import sharing
from clr_scheduler.tenant.share import wide
from clr_scheduler.tenant.share import wire

FORMAT = 1
_BUSY_SECONDS = 100
#: To delete parts, SQLite first copies them to its journal, which may so grow
#: to this many times the file.
_JOURNAL_RATIO = 1.1
#: The parts of the current version are those up to ``last_part``. Later ones
#: are staged.
_SCHEMA = f"""
PRAGMA auto_vacuum = FULL;
BEGIN;
CREATE TABLE tables (
    name TEXT PRIMARY KEY,
    manifest BLOB NOT NULL DEFAULT x'',
    last_part INTEGER NOT NULL DEFAULT 0,
    staged_manifest BLOB,
    staged_replaces INTEGER
);
CREATE TABLE parts (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL,
    col INTEGER NOT NULL,
    crc INTEGER NOT NULL,
    part BLOB NOT NULL
);
CREATE INDEX parts_by_column ON parts (name, col);
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_LAST_PART = 'coalesce((SELECT last_part FROM tables WHERE name = :name), 0)'


class Store:
    """A worker's file of shares, and the locks on its tables."""

    def __init__(self, path: pathlib.Path) -> None:
        self._path = path
        self._locked: set[str] = set()
        self._unlocked = threading.Condition()
        try:
            path.touch(0o600)
            with self._connect() as db:
                if not db.execute('SELECT 1 FROM sqlite_master').fetchall():
                    db.executescript(_SCHEMA)
                (found,) = db.execute('PRAGMA user_version').fetchone()
        except (OSError, sqlite3.Error) as error:
            raise exception.ClrError(
                f'Cannot keep shares in {path}: {error}. Choose another file.'
            ) from None
        if found != FORMAT:
            raise exception.ClrError(
                f'{path} is in format {found}, and this worker reads format '
                f'{FORMAT}. Run the release that wrote it, or a later one.'
            )
        # The locks on tables hold only within one process.
        lock = os.open(f'{path}.lock', os.O_CREAT | os.O_WRONLY, 0o600)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(lock)
            raise exception.ClrError(
                f'Another worker is using {path}. Stop it, or choose another '
                f'file.'
            ) from None

    def names(self) -> list[str]:
        """Return the names of the tables, be they current or staged."""
        with self._connect() as db:
            return [name for (name,) in db.execute('SELECT name FROM tables')]

    @contextlib.contextmanager
    def open(self, name: str, wait: float) -> Iterator['Table']:
        """Lock a table, which need not exist, and yield it."""
        with self._unlocked:
            if not self._unlocked.wait_for(
                lambda: name not in self._locked, wait
            ):
                raise exception.ClrError(
                    f'another command has been using {name} for over '
                    f'{wait:g} s. Try again when it has ended.'
                )
            self._locked.add(name)
        try:
            with self._connect() as db:
                yield Table(db, self._path, name)
        finally:
            with self._unlocked:
                self._locked.remove(name)
                self._unlocked.notify_all()

    @contextlib.contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        db = sqlite3.connect(self._path, _BUSY_SECONDS)
        with contextlib.closing(db):
            # Old shares must not outlive a refresh in the file's free pages.
            db.execute('PRAGMA secure_delete = ON')
            # A commit must outlast a power cut, as other workers act on it.
            db.execute('PRAGMA synchronous = EXTRA')
            yield db


class Table:
    """One worker's shares of one table. Each change is one transaction."""

    def __init__(
        self, db: sqlite3.Connection, path: pathlib.Path, name: str
    ) -> None:
        self._db, self._path, self._name = db, path, name

    def state(self) -> wire.State:
        """Return the manifests of the current and the staged version."""
        row = self._execute(
            'SELECT manifest, staged_manifest FROM tables WHERE name = :name'
        ).fetchone()
        return wire.State(*row or (b'', None))

    def write(self, parts: list[wire.Part]) -> None:
        """Add parts to the version that is being staged."""
        self._check_room(sum(len(each.data) for each in parts))
        with self._db:
            self._create()
            for part in parts:
                content = msgspec.msgpack.encode(part)
                self._execute(
                    'INSERT INTO parts (name, col, crc, part) '
                    'VALUES (:name, :col, :crc, :part)',
                    col=part.column,
                    crc=zlib.crc32(content),
                    part=content,
                )

    def stage(self, manifest: bytes, replaces: bool) -> None:
        """Record that the staged version is complete."""
        with self._db:
            self._create()
            self._execute(
                'UPDATE tables SET staged_manifest = :manifest, '
                'staged_replaces = :replaces WHERE name = :name',
                manifest=manifest,
                replaces=replaces,
            )

    def settle(self, commit: bool) -> None:
        """Make the staged version the current one, or else discard it."""
        with self._db:
            if commit:
                self._execute(
                    f'DELETE FROM parts WHERE name = :name '
                    f'AND id <= {_LAST_PART} AND '
                    f'(SELECT staged_replaces FROM tables WHERE name = :name)'
                )
                self._execute(
                    'UPDATE tables SET manifest = staged_manifest, '
                    'last_part = (SELECT coalesce(max(id), 0) FROM parts '
                    'WHERE name = :name) WHERE name = :name'
                )
            self._execute(
                f'DELETE FROM parts WHERE name = :name AND id > {_LAST_PART}'
            )
            self._execute(
                'UPDATE tables SET staged_manifest = NULL '
                'WHERE name = :name AND staged_manifest IS NOT NULL'
            )
            self._execute(
                "DELETE FROM tables WHERE name = :name AND manifest = x''"
            )

    def read(self, step: wire.Step, prime: int) -> sharing.Value:
        """Return the shares that a step names, modulo a prime."""
        if step.op == wire.Op.MOMENTS:
            # Each put or append brought the moments of its own rows.
            both = field.reduce(sum(self._parts(wire.MOMENTS, prime)), prime)
        else:
            columns = [
                np.concatenate(list(self._parts(each, prime)), axis=1)
                for each in step.axes
            ]
            both = np.stack(columns, axis=-1)
        return list(both.reshape(2, *step.shape))

    def _parts(self, column: int, prime: int) -> Iterator[field.Residues]:
        ids = self._execute(
            f'SELECT id FROM parts WHERE name = :name AND col = :col '
            f'AND id <= {_LAST_PART} ORDER BY id',
            col=column,
        )
        # One by one, since an open query would hold up other tables' writes.
        for (each,) in ids.fetchall():
            ((crc, content),) = self._execute(
                'SELECT crc, part FROM parts WHERE id = :id', id=each
            )
            if zlib.crc32(content) != crc:
                raise exception.ClrError(
                    f'its share of {self._name} is damaged. Restore its disk, '
                    f'or put the table again.'
                )
            part = msgspec.msgpack.decode(content, type=wire.Part)
            yield wide.reduce(part, prime)

    def _check_room(self, added: int) -> None:
        """Refuse to fill the disk so far that nothing could be deleted."""
        journal = _JOURNAL_RATIO * (self._path.stat().st_size + added)
        if shutil.disk_usage(self._path).free < added + journal:
            raise exception.ClrError(
                f'its disk is too full, so {self._name} is unchanged. Delete '
                f'a table, or enlarge the disk.'
            )

    def _create(self) -> None:
        self._execute('INSERT OR IGNORE INTO tables (name) VALUES (:name)')

    def _execute(self, statement: str, **values: object) -> sqlite3.Cursor:
        return self._db.execute(statement, {'name': self._name, **values})
