"""Keep guests' console output, for when their instances are gone."""

import time

import sqlalchemy as sa

from clr_scheduler.federation import messages
from clr_scheduler.federation import records
from clr_scheduler.federation.gateway import database
from clr_scheduler.federation.gateway import schema

#: How many logs of released tasks are kept for each peer.
MAX_LOGS = 1000

_LOGS = schema.LOGS.c


def save(
    store: database.Store, attempt: records.Attempt, log: messages.Log
) -> None:
    """Store an attempt's output, unless its task's is already complete."""
    if load(store, attempt.task) == log:
        return
    mine = _LOGS.task == attempt.task
    with store.transaction() as db:
        db.execute(schema.LOGS.delete().where(mine, ~_LOGS.complete))
        if not db.scalar(sa.select(sa.exists().where(mine))):
            db.execute(
                schema.LOGS.insert().values(
                    task=attempt.task,
                    peer=attempt.peer,
                    saved=time.time(),
                    output=log.text.encode(errors='replace'),
                    complete=log.complete,
                )
            )


def load(store: database.Store, handle: str) -> messages.Log | None:
    """Return a task's stored output, or None."""
    query = sa.select(schema.LOGS).where(_LOGS.task == handle)
    with store.transaction() as db:
        row = db.execute(query).first()
    return messages.Log(row.output.decode(), row.complete) if row else None


def prune(store: database.Store, peer: str) -> None:
    """Delete the logs of the peer's oldest released tasks."""
    tasks = schema.TASKS.c
    unreleased = sa.exists().where(tasks.handle == _LOGS.task, ~tasks.released)
    with store.transaction() as db:
        old = db.scalars(
            sa.select(_LOGS.task)
            .where(_LOGS.peer == peer, ~unreleased)
            .order_by(_LOGS.saved.desc())
            .offset(MAX_LOGS)
            .limit(MAX_LOGS)
        ).all()
    if old:
        with store.transaction() as db:
            db.execute(schema.LOGS.delete().where(_LOGS.task.in_(old)))
