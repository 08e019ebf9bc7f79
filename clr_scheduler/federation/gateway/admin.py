"""What a gateway's owner can do to tasks, whether or not it is running."""

from collections.abc import Iterable

from clr_scheduler.common import exception
from clr_scheduler.common import text
from clr_scheduler.federation import config
from clr_scheduler.federation import messages
from clr_scheduler.federation import records
from clr_scheduler.federation.gateway import database


def list_tasks(
    store: database.Store, peer: str | None, released: bool
) -> list[tuple[records.Task, records.Attempt | None]]:
    """List tasks, each with its latest attempt that may hold something."""
    latest = {each.task: each for each in store.attempts()}
    tasks = store.tasks(peer and text.normalize(peer), released)
    return [(task, latest.get(task.handle)) for task in tasks]


def revoke_task(store: database.Store, handle: str) -> list[str]:
    """Revoke one task, and return its handle in a list."""
    task = store.task(handle.strip().lower())
    return _revoke(store, [task] if task else [])


def revoke_peer(store: database.Store, peer: str) -> list[str]:
    """Revoke all of a peer's tasks, and return their handles."""
    return _revoke(store, store.tasks(text.normalize(peer)))


def _revoke(store: database.Store, tasks: Iterable[records.Task]) -> list[str]:
    live = [each.handle for each in tasks if each.state in records.LIVE]
    if not live:
        raise exception.ClrError(
            'No such task is under way. "clr gateway tasks" lists them.'
        )
    for handle in live:
        store.end(handle, messages.State.REVOKED, 'by the owner')
    return live


def forget_child(settings: config.Settings, child: str) -> list[str]:
    """End the attempts at a child that is no longer in the file.

    Returns the names of their instances, which are not deleted.
    """
    name = text.normalize(child)
    if name in settings.children:
        raise exception.ClrError(
            f'Child {name} is in the file, so the gateway can still clear it. '
            f'Use "clr gateway revoke", or take it out first.'
        )
    store = database.Store(settings.database)
    left = store.attempts(child=name)
    if not left:
        raise exception.ClrError(
            f'No child {name} holds anything. "clr gateway tasks" lists '
            f'those that do.'
        )
    for attempt in left:
        store.move(attempt, records.Step.GONE, 'the child was forgotten')
    return [each.name for each in left]
