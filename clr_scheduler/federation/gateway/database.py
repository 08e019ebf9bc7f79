"""Store a gateway's tasks, and its attempts to run them.

Each change is one transaction that names the state it starts from. So a kill
leaves a state that the dispatcher can go on from, and a command can revoke
while the gateway runs.
"""

from collections.abc import Collection
from collections.abc import Iterator
import contextlib
import hashlib
import secrets
import time

import msgspec
import sqlalchemy as sa

from clr_scheduler.common import exception
from clr_scheduler.federation import config
from clr_scheduler.federation import messages
from clr_scheduler.federation import records
from clr_scheduler.federation.gateway import schema

#: How many released tasks are remembered for each peer.
MAX_RELEASED = 10_000
#: How many of those the peer can list.
MAX_LISTED = 1000

_TASKS, _ATTEMPTS = schema.TASKS.c, schema.ATTEMPTS.c


class Store:
    """Reads and changes the tasks and attempts in a gateway's database."""

    def __init__(self, url: str) -> None:
        self._engine, tag = schema.open_database(url)
        #: Starts the name of all that this store's gateway makes.
        self.prefix = f'clr-{tag}-'

    def close(self) -> None:
        """Close the connections."""
        self._engine.dispose()

    @contextlib.contextmanager
    def transaction(self) -> Iterator[sa.Connection]:
        """Yield a connection, and commit what was done with it."""
        try:
            with self._engine.begin() as connection:
                yield connection
        except sa.exc.OperationalError as error:
            raise exception.ClrError(
                f'The database failed: {error.orig}. Check it and its disk.'
            ) from None

    def check(self, settings: config.Settings) -> None:
        """Raise if a peer or child that is in use is not in the settings.

        A mistake in the file must neither strand instances nor delete them.
        """
        for peer in {e.peer for e in self.tasks() if e.state in records.LIVE}:
            if peer not in settings.peers:
                raise exception.ClrError(
                    f'Peer {peer} has tasks, but is not in the file. Put it '
                    f'back, or run "clr gateway revoke --peer {peer}".'
                )
        for child in {each.child for each in self.attempts()}:
            if child not in settings.children:
                raise exception.ClrError(
                    f'Child {child} holds instances, but is not in the file. '
                    f'Put it back, or if it is gone for good run "clr gateway '
                    f'forget {child}".'
                )

    def add(self, peer: str, submission: messages.Submission) -> records.Task:
        """Store a new, pending task."""
        handle = secrets.token_hex(16)
        with self.transaction() as db:
            db.execute(
                schema.TASKS.insert().values(
                    handle=handle,
                    identity=_identity(peer, submission.key),
                    digest=_digest(submission),
                    peer=peer,
                    state=messages.State.PENDING,
                    released=False,
                    request=_encode(
                        msgspec.structs.replace(submission, user_data=b'')
                    ),
                    user_data=submission.user_data,
                    size=_encode(submission.size),
                    created=time.time(),
                    reason='',
                )
            )
            return _task(_one(db, handle))

    def find_repeat(
        self, peer: str, submission: messages.Submission
    ) -> records.Task | None:
        """Return the task that an earlier copy of this submission made.

        Raises Rejected if the key was used for a different task.
        """
        with self.transaction() as db:
            row = db.execute(
                sa.select(schema.TASKS).where(
                    _TASKS.identity == _identity(peer, submission.key)
                )
            ).first()
        if row and row.digest != _digest(submission):
            raise messages.Rejected(
                409, 'You have used this key for another task. Use a new one.'
            )
        return _task(row) if row else None

    def task(self, handle: str) -> records.Task | None:
        """Return the task that has this handle, or None."""
        found = self._tasks(_TASKS.handle == handle)
        return found[0] if found else None

    def tasks(
        self, peer: str | None = None, released: bool = False
    ) -> list[records.Task]:
        """List tasks, oldest first. Released ones only if asked for."""
        return self._tasks(
            sa.true() if peer is None else _TASKS.peer == peer,
            sa.true() if released else _TASKS.released == sa.false(),
        )

    def latest(self, peer: str) -> list[records.Task]:
        """List a peer's tasks with its newest released ones, oldest first."""
        query = (
            sa.select(schema.TASKS)
            .where(_TASKS.peer == peer, _TASKS.released == sa.true())
            .order_by(_TASKS.created.desc())
            .limit(MAX_LISTED)
        )
        found = {each.handle: each for each in self.tasks(peer)}
        with self.transaction() as db:
            found |= {row.handle: _task(row) for row in db.execute(query)}
        return sorted(found.values(), key=lambda each: each.created)

    def tenants(self, peer: str) -> list[str]:
        """List the tenant of each of a peer's tasks that is not released."""
        return [each.tenant for each in self.tasks(peer)]

    def waiting(self) -> list[records.Task]:
        """List the pending tasks that no child is working on."""
        return self._tasks(
            _TASKS.state == messages.State.PENDING,
            ~sa.exists().where(
                _ATTEMPTS.task == _TASKS.handle,
                _ATTEMPTS.step.in_(records.UNDER_WAY),
            ),
        )

    def _tasks(
        self, *conditions: sa.ColumnElement[bool]
    ) -> list[records.Task]:
        query = (
            sa.select(schema.TASKS).where(*conditions).order_by(_TASKS.created)
        )
        with self.transaction() as db:
            return [_task(row) for row in db.execute(query)]

    def end(self, handle: str, state: messages.State, reason: str) -> None:
        """End a task and abandon its attempts, unless it has ended already."""
        with self.transaction() as db:
            _end(db, handle, state, reason)

    def report(self, handle: str, state: messages.State, address: str) -> None:
        """Update a task that has started, unless it has ended."""
        with self.transaction() as db:
            if _lock(db, handle) in records.STARTED:
                _update(db, handle, state=state, address=address)

    def add_attempt(
        self, task: records.Task, child: str, project: str, size: messages.Size
    ) -> None:
        """Store a new attempt at a child, if the task is still pending."""
        with self.transaction() as db:
            if _lock(db, task.handle) == messages.State.PENDING:
                db.execute(
                    schema.ATTEMPTS.insert().values(
                        name=self.prefix + secrets.token_hex(12),
                        task=task.handle,
                        peer=task.peer,
                        tenant=task.tenant,
                        child=child,
                        project=project,
                        step=records.Step.NEW,
                        size=_encode(size),
                        created=time.time(),
                        sent=0,
                        reason='',
                    )
                )

    def attempts(
        self,
        steps: Collection[records.Step] = frozenset(records.Step)
        - set(records.ENDED),
        **equal: str,
    ) -> list[records.Attempt]:
        """List attempts, oldest first, by step and by columns' values.

        By default, it lists those that may hold something at a child.
        """
        query = (
            sa.select(schema.ATTEMPTS)
            .where(_ATTEMPTS.step.in_(steps))
            .filter_by(**equal)
            .order_by(_ATTEMPTS.created)
        )
        with self.transaction() as db:
            return [_attempt(row) for row in db.execute(query)]

    def move(
        self,
        attempt: records.Attempt,
        step: records.Step,
        reason: str = '',
        remote: str | None = None,
        size: messages.Size | None = None,
        address: str = '',
    ) -> bool:
        """Move an attempt to a step, and update its task to match.

        Returns False, and changes nothing, if the attempt has moved meanwhile.
        """
        values = {
            'step': step,
            'reason': (reason or attempt.reason)[: schema.MAX_REASON],
            'remote': remote or attempt.remote,
            'size': _encode(size or attempt.size),
            'sent': time.time() if step == records.Step.SENT else attempt.sent,
        }
        with self.transaction() as db:
            _lock(db, attempt.task)
            if not db.execute(
                schema.ATTEMPTS.update()
                .where(_ATTEMPTS.name == attempt.name)
                .where(_ATTEMPTS.step == attempt.step)
                .values(values)
            ).rowcount:
                return False
            if step == records.Step.RUNNING:
                _update(
                    db,
                    attempt.task,
                    state=messages.State.RUNNING,
                    size=values['size'],
                    user_data=b'',
                    address=address,
                )
            elif attempt.step == records.Step.RUNNING:
                _end(db, attempt.task, messages.State.REVOKED, reason)
            elif step in records.ENDED:
                _release(db, attempt.task)
        return True

    def prune(self, peer: str) -> None:
        """Forget the peer's oldest released tasks."""
        old = _TASKS.peer == peer, _TASKS.released == sa.true()
        with self.transaction() as db:
            cutoff = db.scalar(
                sa.select(_TASKS.created)
                .where(*old)
                .order_by(_TASKS.created.desc())
                .offset(MAX_RELEASED)
                .limit(1)
            )
        if cutoff is not None:
            which = *old, _TASKS.created <= cutoff
            handles = sa.select(_TASKS.handle).where(*which)
            with self.transaction() as db:
                db.execute(
                    schema.ATTEMPTS.delete().where(_ATTEMPTS.task.in_(handles))
                )
                db.execute(schema.TASKS.delete().where(*which))


def _one(db: sa.Connection, handle: str) -> schema.Row:
    query = sa.select(schema.TASKS).where(_TASKS.handle == handle)
    return db.execute(query).one()


def _update(db: sa.Connection, handle: str, **values: object) -> None:
    db.execute(
        schema.TASKS.update().where(_TASKS.handle == handle).values(values)
    )


def _lock(db: sa.Connection, handle: str) -> str:
    """Lock the task until the transaction ends, and return its state."""
    # SQLite has no SELECT FOR UPDATE, but every database locks on a write.
    _update(db, handle, state=_TASKS.state)
    query = sa.select(_TASKS.state).where(_TASKS.handle == handle)
    return str(db.scalar(query))


def _end(
    db: sa.Connection, handle: str, state: messages.State, reason: str
) -> None:
    if _lock(db, handle) not in records.LIVE:
        return
    reason = reason[: schema.MAX_REASON]
    _update(db, handle, state=state, reason=reason, user_data=b'', address='')
    mine = schema.ATTEMPTS.update().where(_ATTEMPTS.task == handle)
    db.execute(
        mine.where(_ATTEMPTS.step == records.Step.NEW).values(
            step=records.Step.GONE
        )
    )
    db.execute(
        mine.where(_ATTEMPTS.step.not_in(records.ENDED)).values(
            step=records.Step.ABANDONED
        )
    )
    _release(db, handle)


def _release(db: sa.Connection, handle: str) -> None:
    holding = _ATTEMPTS.task == handle, _ATTEMPTS.step.not_in(records.ENDED)
    db.execute(
        schema.TASKS.update()
        .where(_TASKS.handle == handle, _TASKS.state.not_in(records.LIVE))
        .where(~sa.exists().where(*holding))
        .values(released=True)
    )


def _task(row: schema.Row) -> records.Task:
    submission = msgspec.json.decode(row.request, type=messages.Submission)
    return records.Task(
        row.handle,
        row.peer,
        messages.State(row.state),
        row.released,
        msgspec.structs.replace(submission, user_data=row.user_data),
        _size(row.size),
        row.created,
        row.reason,
        row.address,
    )


def _attempt(row: schema.Row) -> records.Attempt:
    read = {'step': records.Step(row.step), 'size': _size(row.size)}
    return records.Attempt(**row._asdict() | read)


def _size(encoded: str) -> messages.Size:
    return msgspec.json.decode(encoded, type=messages.Size)


def _encode(message: msgspec.Struct) -> str:
    return msgspec.json.encode(message).decode()


def _identity(peer: str, key: str) -> str:
    """Hash a peer and key, since some databases ignore case in text."""
    return hashlib.sha256(f'{peer}\0{key}'.encode()).hexdigest()


def _digest(submission: messages.Submission) -> str:
    return hashlib.sha256(msgspec.json.encode(submission)).hexdigest()
