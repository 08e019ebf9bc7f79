"""Keep the console output of tasks whose instances are gone."""

import time

import sqlalchemy as sa

from clr_scheduler.federation import messages
from clr_scheduler.federation import records
from clr_scheduler.federation.gateway import database
from clr_scheduler.federation.gateway import schema

#: How many logs are kept for each peer.
MAX_LOGS = 1000

_LOGS = schema.LOGS.c


def tail(output: str) -> str:
    """Return as much of the end of some output as a peer is given."""
    return output[-messages.MAX_LOG :]


def save(store: database.Store, attempt: records.Attempt, output: str) -> None:
    """Store the output of an attempt as that of its task."""
    with store.transaction() as db:
        db.execute(schema.LOGS.delete().where(_LOGS.task == attempt.task))
        db.execute(
            schema.LOGS.insert().values(
                task=attempt.task,
                peer=attempt.peer,
                saved=time.time(),
                output=tail(output).encode(errors='replace'),
            )
        )


def load(store: database.Store, handle: str) -> str | None:
    """Return a task's stored output, or None."""
    with store.transaction() as db:
        found = db.scalar(sa.select(_LOGS.output).where(_LOGS.task == handle))
    return None if found is None else str(found, 'utf-8')


def prune(store: database.Store, peer: str) -> None:
    """Delete the peer's oldest logs."""
    with store.transaction() as db:
        cutoff = db.scalar(
            sa.select(_LOGS.saved)
            .where(_LOGS.peer == peer)
            .order_by(_LOGS.saved.desc())
            .offset(MAX_LOGS)
            .limit(1)
        )
    if cutoff is not None:
        old = _LOGS.peer == peer, _LOGS.saved <= cutoff
        with store.transaction() as db:
            db.execute(schema.LOGS.delete().where(*old))
