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
from clr_scheduler.federation.gateway import virtual_system

LOG = log.getLogger(__name__)


class TaskApi:
    """Accepts, shows and cancels peers' tasks.

    No answer depends on the children, so a refusal reveals nothing of them.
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

    def submit(
        self, peer: config.Peer, submission: messages.Submission
    ) -> messages.Status:
        """Accept a task within the peer's limits, or raise Rejected.

        A repeated submission returns the task that it first made.
        """
        submission = self._normalize(submission)
        with self._locks[peer.name]:
            if task := self._store.find_repeat(peer.name, submission):
                return task.status
            self._check_admission(peer, submission)
            task = self._store.add(peer.name, submission)
        LOG.info('Accepted task=%s peer=%s', task.handle, peer.name)
        self._wake()
        return task.status

    def tasks(self, peer: config.Peer) -> list[messages.Status]:
        """List the peer's tasks that are not yet released."""
        return [each.status for each in self._store.tasks(peer.name)]

    def show(self, peer: config.Peer, handle: str) -> messages.Status:
        """Return one of the peer's tasks, or raise Rejected."""
        task = self._store.task(handle) if handle.isalnum() else None
        if task is None or task.peer != peer.name:
            raise messages.Rejected(404, 'You have no task with this handle.')
        return task.status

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
