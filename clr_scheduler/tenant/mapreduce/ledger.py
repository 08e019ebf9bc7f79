"""What the master knows, kept so that it can be killed and go on."""

import pathlib
import sqlite3
from typing import Any

import msgspec

from clr_scheduler.tenant.mapreduce import messages


class Entry(msgspec.Struct, eq=False):
    """One task."""

    #: What each worker committed to. The first had the original.
    votes: dict[str, messages.Commitment] = {}
    #: What a verifier made of it.
    truth: messages.Commitment | None = None
    #: It has been drawn for a verifier.
    audit: bool = False
    #: Two workers agreed, and the draw for a verifier has been made.
    matched: bool = False
    #: It is no longer held for its worker's credit.
    cleared: bool = False
    #: What is in storage, and its parts there.
    stored: messages.Commitment | None = None
    parts: list[messages.Piece] = []


class Tally(msgspec.Struct):
    worker_runs: int = 0
    verifier_runs: int = 0
    #: Accepted results that proved wrong, and were replaced.
    corrected: int = 0
    #: The blacklist, with the reasons.
    caught: dict[str, str] = {}


class Ledger:
    """This one is in memory alone."""

    def __init__(self) -> None:
        self.tally = Tally()
        self.entries: dict[str, Entry] = {}

    def save(self, changed: set[str]) -> None:
        pass


class FileLedger(Ledger):
    """It holds a lock, so two masters can't run one job."""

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
        self.tally, self.entries = Tally(), {}
        with self._db:
            self._db.execute('DELETE FROM ledger')

    def close(self) -> None:
        self._db.close()
