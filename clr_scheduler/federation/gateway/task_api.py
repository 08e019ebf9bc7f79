"""The operations that a peer has on its tasks."""

from collections.abc import Callable
import threading

import msgspec
from oslo_log import log

from clr_scheduler.common import exception
from clr_scheduler.common import text
from clr_scheduler.federation import config
from clr_scheduler.federation import messages
from clr_scheduler.federation import records
from clr_scheduler.federation.gateway import database
from clr_scheduler.federation.gateway import logs
from clr_scheduler.federation.gateway import virtual_system

LOG = log.getLogger(__name__)


class TaskApi:
    """Accepts, shows and cancels peers' tasks.

    No refusal repeats a child's words, so it reveals nothing of them.
    """

    def __init__(
        self,
        system: virtual_system.VirtualSystem,
        store: database.Store,
        wake: Callable[[], None],
    ) -> None:
        self.system, self._store, self._wake = system, store, wake
        self._locks = {
            name: threading.Lock() for name in system.settings.peers
        }
        self._reading_log = {name: threading.Lock() for name in self._locks}

    def submit(
        self, peer: config.Peer, submission: messages.Submission
    ) -> messages.Status:
        """Accept a task within the peer's limits, or raise Rejected.

        A repeated submission returns the task that it first made.
        """
        submission = self._normalize(submission)
        with self._locks[peer.name]:
            if task := self._store.find_repeat(peer.name, submission):
                return task.status(peer.show_address)
            self._check_admission(peer, submission)
            task = self._store.add(peer.name, submission)
        LOG.info('Accepted task=%s peer=%s', task.handle, peer.name)
        self._wake()
        return task.status(peer.show_address)

    def tasks(
        self, peer: config.Peer, released: bool = False
    ) -> list[messages.Status]:
        """List the peer's tasks. Recently released ones if asked for."""
        find = self._store.latest if released else self._store.tasks
        return [each.status(peer.show_address) for each in find(peer.name)]

    def show(self, peer: config.Peer, handle: str) -> messages.Status:
        """Return one of the peer's tasks, or raise Rejected."""
        task = self._store.task(handle) if handle.isalnum() else None
        if task is None or task.peer != peer.name:
            raise messages.Rejected(404, 'You have no task with this handle.')
        return task.status(peer.show_address)

    def log(self, peer: config.Peer, handle: str) -> messages.Log:
        """Return the console output of a task, or raise Rejected."""
        state = self.show(peer, handle).state
        if state == messages.State.PENDING:
            raise messages.Rejected(409, 'The task has not started. Wait.')
        found = logs.load(self._store, handle)
        if state in records.LIVE or not (
            found or state == messages.State.REFUSED
        ):
            try:
                newer = self._childs_log(peer, handle)
            except messages.Rejected as error:
                # Its host may stay down, and then the copy is all there is.
                if error.status != 503 or not found:
                    raise
                newer = None
            # A guest that is off may show nothing, though there is a copy.
            found = newer if newer and newer.text else found or newer
        if not found:
            raise messages.Rejected(
                410,
                f'There is no output of this task, which is {state}. Its '
                f'guest wrote none in time, or {logs.MAX_LOGS} later tasks '
                f'have taken its place.',
            )
        return found

    def _childs_log(
        self, peer: config.Peer, handle: str
    ) -> messages.Log | None:
        """Ask the child of a task's last attempt for the output."""
        attempts = self._store.attempts(list(records.Step), task=handle)
        if not (attempts and (remote := attempts[-1].remote)):
            return None
        if not (child := self.system.children.get(attempts[-1].child)):
            return None
        # A slow child must not let one peer tie up the server's threads.
        if not (lock := self._reading_log[peer.name]).acquire(blocking=False):
            raise messages.Rejected(429, 'Read one log at a time.')
        try:
            return child.console(remote)
        except exception.ClrError as error:
            LOG.info(
                'No output for task=%s %s', handle, text.printable(str(error))
            )
            raise messages.Rejected(
                503, 'The output cannot be read now. Try again later.'
            ) from None
        finally:
            lock.release()

    def cancel(self, peer: config.Peer, handle: str) -> messages.Status:
        """End one of the peer's tasks. Its instance is deleted afterwards."""
        if self.show(peer, handle).state in records.LIVE:
            self._store.end(handle, messages.State.CANCELLED, 'by the peer')
            LOG.info('Cancelled task=%s peer=%s', handle, peer.name)
            self._wake()
        return self.show(peer, handle)

    def _normalize(
        self, submission: messages.Submission
    ) -> messages.Submission:
        try:
            return msgspec.structs.replace(
                submission,
                image=text.name(submission.image),
                level=text.name(
                    submission.level or self.system.settings.levels[0]
                ),
                compartments=sorted(
                    set(map(text.name, submission.compartments))
                ),
            )
        except exception.InvalidLabel as error:
            raise messages.Rejected(400, str(error)) from None

    def _check_admission(
        self, peer: config.Peer, submission: messages.Submission
    ) -> None:
        limits, levels = peer.limits, self.system.settings.levels
        # An unknown level gets the same answer as one that is too high.
        if submission.level not in levels[: peer.clearance.level + 1] or (
            not peer.clearance.compartments.issuperset(submission.compartments)
        ):
            raise messages.Rejected(
                403,
                f'The label is outside your clearance, which is '
                f'{peer.clearance.describe(levels)}. Ask for less.',
            )
        if not limits.size.holds(submission.size):
            raise messages.Rejected(
                403, f'Your limit for a task is {limits.size}. Ask for less.'
            )
        if self.system.issuer.mark in submission.via:
            raise messages.Rejected(409, 'The task has been here before.')
        tenants = self._store.tenants(peer.name)
        if len(tenants) >= limits.tasks:
            raise messages.Rejected(
                403, f'Your limit is {limits.tasks} tasks. Cancel one first.'
            )
        if len({*tenants, submission.tenant or ''}) > limits.tenants:
            raise messages.Rejected(
                403,
                f'Your limit on tenants at a time is {limits.tenants}. Cancel '
                f"another tenant's tasks, or ask for a higher limit.",
            )
