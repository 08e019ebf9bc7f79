"""Record the master's state, so that a killed job can resume."""

import pathlib
import sqlite3
from typing import Any

import msgspec

from clr_scheduler.tenant.mapreduce import messages


class Entry(msgspec.Struct, eq=False):
    """The state of one task."""

    #: What each worker committed to, in the order in which they ran it.
    votes: dict[str, messages.Commitment] = {}
    #: A verifier's result.
    truth: messages.Commitment | None = None
    #: It has been drawn for a verifier.
    audit: bool = False
    #: For each worker after the first, the chance that it was a colluder.
    draws: dict[int, float] = {}
    #: The last of those workers to be drawn.
    drawn: str | None = None
    #: The chance that a lie by its first worker would have stood.
    chance: float = 1
    #: Its workers agreed, and the draw for a verifier has been made.
    matched: bool = False
    #: It is no longer held for its worker's credit.
    cleared: bool = False
    #: What is in storage, and its parts there.
    stored: messages.Commitment | None = None
    parts: list[messages.Piece] = []


class Tally(msgspec.Struct):
    """The counts and the blacklist of a whole job."""

    worker_runs: int = 0
    verifier_runs: int = 0
    #: Accepted results that proved wrong, and were replaced.
    corrected: int = 0
    #: The blacklist, with the reasons.
    caught: dict[str, str] = {}
    #: How many had been caught when the job last proved repeatable.
    confirmed: int = 0


class Ledger:
    """Keeps the entries and the tally in memory only."""

    def __init__(self) -> None:
        self.tally = Tally()
        self.entries: dict[str, Entry] = {}

    def save(self, changed: set[str]) -> None:
        """Store the tally, and the entries that have these keys."""
        pass


class FileLedger(Ledger):
    """Keeps the ledger in SQLite, locked so two masters can't run one job."""

    def __init__(self, path: pathlib.Path) -> None:
        super().__init__()
        try:
            self._db = db = sqlite3.connect(path, timeout=0)
            db.executescript("""
                PRAGMA locking_mode = EXCLUSIVE;
                PRAGMA journal_mode = WAL;
                PRAGMA synchronous = NORMAL;
                CREATE TABLE IF NOT EXISTS ledger (key PRIMARY KEY, json);
            """)
            rows: dict[str, Any] = dict(db.execute('SELECT * FROM ledger'))
        except sqlite3.Error as error:
            raise messages.JobError(
                f'Cannot use {path}: {error}. Is the job running already? If '
                f'not, delete that folder.'
            ) from None
        if saved := rows.pop('tally', None):
            self.tally = msgspec.json.decode(saved, type=Tally)
        self.entries = {
            key: msgspec.json.decode(each, type=Entry)
            for key, each in rows.items()
        }

    def save(self, changed: set[str]) -> None:
        rows = {key: self.entries[key] for key in changed} | {
            'tally': self.tally
        }
        with self._db:
            self._db.executemany(
                'REPLACE INTO ledger VALUES (?, ?)',
                [
                    (key, msgspec.json.encode(each))
                    for key, each in rows.items()
                ],
            )

    def forget(self) -> None:
        """Delete all entries, and reset the tally."""
        self.tally, self.entries = Tally(), {}
        with self._db:
            self._db.execute('DELETE FROM ledger')

    def close(self) -> None:
        """Close the database, and release its lock."""
        self._db.close()
