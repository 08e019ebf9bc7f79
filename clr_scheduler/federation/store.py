"""The tasks that a gateway has accepted, and its attempts to run them.

Each change is one transaction that names the state it starts from. So a kill
leaves a state that the dispatcher can go on from, and a command can revoke
while the gateway runs.
"""

from collections.abc import Collection
from collections.abc import Iterator
import contextlib
import dataclasses
import enum
import hashlib
import secrets
import time

import msgspec
import sqlalchemy as sa

from clr_scheduler.common import exception
from clr_scheduler.federation import messages
from clr_scheduler.federation import schema
from clr_scheduler.federation import settings as all_settings

#: How many released tasks are remembered for each peer.
KEPT = 10_000
#: Matches what any gateway names an attempt.
NAMES = '^clr-[0-9a-f]+-[0-9a-f]+$'
LIVE = messages.State.PENDING, messages.State.RUNNING

_TASKS, _ATTEMPTS = schema.TASKS.c, schema.ATTEMPTS.c


class Step(enum.StrEnum):
    NEW = 'new'
    #: Written before the child is called, so it may or may not have heard.
    SENT = 'sent'
    BUILDING = 'building'
    RUNNING = 'running'
    #: To be removed from the child.
    ABANDONED = 'abandoned'
    GONE = 'gone'
    #: Gone, as the child never heard of it. The child may be tried again.
    LOST = 'lost'


UNDER_WAY = Step.NEW, Step.SENT, Step.BUILDING
OVER = Step.GONE, Step.LOST


@dataclasses.dataclass(frozen=True)
class Task:
    handle: str
    peer: str
    state: messages.State
    released: bool
    request: messages.Submission
    size: messages.Size
    created: float
    #: For the owner alone.
    reason: str

    @property
    def tenant(self) -> str:
        return self.request.tenant or ''

    @property
    def status(self) -> messages.Status:
        request = self.request
        return messages.Status(
            self.handle,
            request.key,
            self.state,
            self.released,
            self.size,
            request.image,
            request.level or '',
            request.compartments,
        )


@dataclasses.dataclass(frozen=True)
class Attempt:
    #: The instance's name, or the task's key, at the child.
    name: str
    task: str
    peer: str
    tenant: str
    child: str
    #: Its project's ID, if the child is a cloud.
    project: str
    step: Step
    remote: str | None
    size: messages.Size
    created: float
    sent: float
    reason: str


class Store:
    def __init__(self, url: str) -> None:
        self._engine, tag = schema.open_database(url)
        #: Starts the name of all that this store's gateway makes.
        self.prefix = f'clr-{tag}-'

    def close(self) -> None:
        self._engine.dispose()

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sa.Connection]:
        try:
            with self._engine.begin() as connection:
                yield connection
        except sa.exc.OperationalError as error:
            raise exception.ClrError(
                f'The database failed: {error.orig}. Check it and its disk.'
            ) from None

    def check(self, settings: all_settings.Settings) -> None:
        """A slip in the file must neither strand instances nor delete them."""
        for peer in {e.peer for e in self.tasks() if e.state in LIVE}:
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

    def add(self, peer: str, request: messages.Submission) -> Task:
        handle = secrets.token_hex(16)
        with self._transaction() as db:
            db.execute(
                schema.TASKS.insert().values(
                    handle=handle,
                    identity=_identity(peer, request.key),
                    digest=_digest(request),
                    peer=peer,
                    state=messages.State.PENDING,
                    released=False,
                    request=_encode(
                        msgspec.structs.replace(request, user_data=b'')
                    ),
                    user_data=request.user_data,
                    size=_encode(request.size),
                    created=time.time(),
                    reason='',
                )
            )
            return _task(_one(db, handle))

    def repeated(self, peer: str, request: messages.Submission) -> Task | None:
        """The task that has this key. Raises if it is another task."""
        with self._transaction() as db:
            row = db.execute(
                sa.select(schema.TASKS).where(
                    _TASKS.identity == _identity(peer, request.key)
                )
            ).first()
        if row and row.digest != _digest(request):
            raise messages.Rejected(
                409, 'You have used this key for another task. Use a new one.'
            )
        return _task(row) if row else None

    def task(self, handle: str) -> Task | None:
        found = self._tasks(_TASKS.handle == handle)
        return found[0] if found else None

    def tasks(
        self, peer: str | None = None, released: bool = False
    ) -> list[Task]:
        """Oldest first. Released ones only if asked for."""
        return self._tasks(
            sa.true() if peer is None else _TASKS.peer == peer,
            sa.true() if released else _TASKS.released == sa.false(),
        )

    def tenants(self, peer: str) -> list[str]:
        """One for each of the peer's tasks that is not released."""
        return [each.tenant for each in self.tasks(peer)]

    def waiting(self) -> list[Task]:
        """The pending tasks that no child is working on."""
        return self._tasks(
            _TASKS.state == messages.State.PENDING,
            ~sa.exists().where(
                _ATTEMPTS.task == _TASKS.handle, _ATTEMPTS.step.in_(UNDER_WAY)
            ),
        )

    def _tasks(self, *tests: sa.ColumnElement[bool]) -> list[Task]:
        query = sa.select(schema.TASKS).where(*tests).order_by(_TASKS.created)
        with self._transaction() as db:
            return [_task(row) for row in db.execute(query)]

    def end(self, handle: str, state: messages.State, reason: str) -> None:
        """Does nothing to a task that has ended."""
        with self._transaction() as db:
            _end(db, handle, state, reason)

    def attempt(
        self, task: Task, child: str, project: str, size: messages.Size
    ) -> None:
        with self._transaction() as db:
            if _lock(db, task.handle) == messages.State.PENDING:
                db.execute(
                    schema.ATTEMPTS.insert().values(
                        name=self.prefix + secrets.token_hex(12),
                        task=task.handle,
                        peer=task.peer,
                        tenant=task.tenant,
                        child=child,
                        project=project,
                        step=Step.NEW,
                        size=_encode(size),
                        created=time.time(),
                        sent=0,
                        reason='',
                    )
                )

    def attempts(
        self,
        steps: Collection[Step] = frozenset(Step) - set(OVER),
        **equal: str,
    ) -> list[Attempt]:
        """Oldest first. By default, those that may hold something."""
        query = (
            sa.select(schema.ATTEMPTS)
            .where(_ATTEMPTS.step.in_(steps))
            .filter_by(**equal)
            .order_by(_ATTEMPTS.created)
        )
        with self._transaction() as db:
            return [_attempt(row) for row in db.execute(query)]

    def move(
        self,
        attempt: Attempt,
        step: Step,
        reason: str = '',
        remote: str | None = None,
        size: messages.Size | None = None,
    ) -> bool:
        """Move it, and its task with it. False if it has moved meanwhile."""
        values = {
            'step': step,
            'reason': (reason or attempt.reason)[: schema.MAX_REASON],
            'remote': remote or attempt.remote,
            'size': _encode(size or attempt.size),
            'sent': time.time() if step == Step.SENT else attempt.sent,
        }
        with self._transaction() as db:
            _lock(db, attempt.task)
            if not db.execute(
                schema.ATTEMPTS.update()
                .where(_ATTEMPTS.name == attempt.name)
                .where(_ATTEMPTS.step == attempt.step)
                .values(values)
            ).rowcount:
                return False
            if step == Step.RUNNING:
                _update(
                    db,
                    attempt.task,
                    state=messages.State.RUNNING,
                    size=values['size'],
                    user_data=b'',
                )
            elif attempt.step == Step.RUNNING:
                _end(db, attempt.task, messages.State.REVOKED, reason)
            elif step in OVER:
                _release(db, attempt.task)
        return True

    def prune(self, peer: str) -> None:
        """Forget the peer's oldest released tasks."""
        old = _TASKS.peer == peer, _TASKS.released == sa.true()
        with self._transaction() as db:
            edge = db.scalar(
                sa.select(_TASKS.created)
                .where(*old)
                .order_by(_TASKS.created.desc())
                .offset(KEPT)
                .limit(1)
            )
        if edge is not None:
            which = *old, _TASKS.created <= edge
            handles = sa.select(_TASKS.handle).where(*which)
            with self._transaction() as db:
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
    """Hold the task until the transaction ends, and give its state."""
    # SQLite has no SELECT FOR UPDATE, but every database locks on a write.
    _update(db, handle, state=_TASKS.state)
    query = sa.select(_TASKS.state).where(_TASKS.handle == handle)
    return str(db.scalar(query))


def _end(
    db: sa.Connection, handle: str, state: messages.State, reason: str
) -> None:
    if _lock(db, handle) not in LIVE:
        return
    reason = reason[: schema.MAX_REASON]
    _update(db, handle, state=state, reason=reason, user_data=b'')
    mine = schema.ATTEMPTS.update().where(_ATTEMPTS.task == handle)
    db.execute(mine.where(_ATTEMPTS.step == Step.NEW).values(step=Step.GONE))
    db.execute(
        mine.where(_ATTEMPTS.step.not_in(OVER)).values(step=Step.ABANDONED)
    )
    _release(db, handle)


def _release(db: sa.Connection, handle: str) -> None:
    holding = _ATTEMPTS.task == handle, _ATTEMPTS.step.not_in(OVER)
    db.execute(
        schema.TASKS.update()
        .where(_TASKS.handle == handle, _TASKS.state.not_in(LIVE))
        .where(~sa.exists().where(*holding))
        .values(released=True)
    )


def _task(row: schema.Row) -> Task:
    request = msgspec.json.decode(row.request, type=messages.Submission)
    return Task(
        row.handle,
        row.peer,
        messages.State(row.state),
        row.released,
        msgspec.structs.replace(request, user_data=row.user_data),
        _size(row.size),
        row.created,
        row.reason,
    )


def _attempt(row: schema.Row) -> Attempt:
    read = {'step': Step(row.step), 'size': _size(row.size)}
    return Attempt(**row._asdict() | read)


def _size(text: str) -> messages.Size:
    return msgspec.json.decode(text, type=messages.Size)


def _encode(message: msgspec.Struct) -> str:
    return msgspec.json.encode(message).decode()


def _identity(peer: str, key: str) -> str:
    """A hash, since some databases compare text without regard to case."""
    return hashlib.sha256(f'{peer}\0{key}'.encode()).hexdigest()


def _digest(request: messages.Submission) -> str:
    return hashlib.sha256(msgspec.json.encode(request)).hexdigest()
