"""What a peer may do with tasks. No answer here depends on the children."""

from collections.abc import Callable
import threading

import msgspec
from oslo_log import log

from clr_scheduler.common import exception
from clr_scheduler.common import text
from clr_scheduler.federation import messages
from clr_scheduler.federation import settings
from clr_scheduler.federation import store as stores
from clr_scheduler.federation import system as systems

LOG = log.getLogger(__name__)


class Desk:
    def __init__(
        self,
        system: systems.System,
        store: stores.Store,
        wake: Callable[[], None],
    ) -> None:
        self.system, self._store, self._wake = system, store, wake
        self._locks = {
            name: threading.Lock() for name in system.settings.peers
        }

    def submit(
        self, peer: settings.Peer, request: messages.Submission
    ) -> messages.Status:
        request = self._spelt(request)
        with self._locks[peer.name]:
            if task := self._store.repeated(peer.name, request):
                return task.status
            self._admit(peer, request)
            task = self._store.add(peer.name, request)
        LOG.info('Accepted task=%s peer=%s', task.handle, peer.name)
        self._wake()
        return task.status

    def tasks(self, peer: settings.Peer) -> list[messages.Status]:
        return [each.status for each in self._store.tasks(peer.name)]

    def show(self, peer: settings.Peer, handle: str) -> messages.Status:
        task = self._store.task(handle) if handle.isalnum() else None
        if task is None or task.peer != peer.name:
            raise messages.Rejected(404, 'You have no task with this handle.')
        return task.status

    def cancel(self, peer: settings.Peer, handle: str) -> messages.Status:
        if self.show(peer, handle).state in stores.LIVE:
            self._store.end(handle, messages.State.CANCELLED, 'by the peer')
            LOG.info('Cancelled task=%s peer=%s', handle, peer.name)
            self._wake()
        return self.show(peer, handle)

    def _spelt(self, request: messages.Submission) -> messages.Submission:
        try:
            return msgspec.structs.replace(
                request,
                image=text.name(request.image),
                level=text.name(
                    request.level or self.system.settings.levels[0]
                ),
                compartments=sorted(set(map(text.name, request.compartments))),
            )
        except exception.InvalidLabel as error:
            raise messages.Rejected(400, str(error)) from None

    def _admit(
        self, peer: settings.Peer, request: messages.Submission
    ) -> None:
        limits, levels = peer.limits, self.system.settings.levels
        # An unknown level gets the same answer as one that is too high.
        if request.level not in levels[: peer.clearance.level + 1] or (
            not peer.clearance.compartments.issuperset(request.compartments)
        ):
            raise messages.Rejected(
                403,
                f'The label is outside your clearance, which is '
                f'{peer.clearance.describe(levels)}. Ask for less.',
            )
        if not limits.size.holds(request.size):
            raise messages.Rejected(
                403, f'Your limit for a task is {limits.size}. Ask for less.'
            )
        if self.system.issuer.mark in request.via:
            raise messages.Rejected(409, 'The task has been here before.')
        tenants = self._store.tenants(peer.name)
        if len(tenants) >= limits.tasks:
            raise messages.Rejected(
                403, f'Your limit is {limits.tasks} tasks. Cancel one first.'
            )
        if len({*tenants, request.tenant or ''}) > limits.tenants:
            raise messages.Rejected(
                403,
                f'Your limit on tenants at a time is {limits.tenants}. Cancel '
                f"another tenant's tasks, or ask for a higher limit.",
            )
