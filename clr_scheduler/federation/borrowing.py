"""Borrow instances from a gateway: retry calls, and wait for outcomes."""

from collections.abc import Callable
from typing import TypeVar

from clr_scheduler.common import exception
from clr_scheduler.common import polling
from clr_scheduler.federation import client
from clr_scheduler.federation import config
from clr_scheduler.federation import messages

_RETRY_SECONDS = 30
#: A long wait outlasts a gateway that is down for so long.
_OUTAGE_SECONDS = 300

_T = TypeVar('_T')


class Borrower:
    """Calls one gateway, and tries again while it is busy or not ready."""

    def __init__(
        self, settings: config.Settings, lender: config.Gateway
    ) -> None:
        self._levels, self._lender = settings.levels, lender
        self._client = client.Client(lender, settings.key)

    def advert(self) -> messages.Advert:
        """Fetch what the lender offers."""
        return _retry(lambda: self._client.advert(messages.Question()))

    def submit(self, task: messages.Submission) -> messages.Status:
        """Submit a task, if the lender is trusted with its label."""
        label = task.label(self._levels)
        if not self._lender.clearance.dominates(label):
            raise exception.ClrError(
                f'Your file does not trust {self._lender.name} with '
                f'{label.describe(self._levels)}. If you do, give that child '
                f'a "clearance".'
            )
        try:
            return _retry(lambda: self._client.submit(task))
        except client.GatewayError as error:
            if error.status or isinstance(error, client.Unreachable):
                raise
            raise exception.ClrError(
                f'{error} To repeat this with no risk of a second instance, '
                f'add --key {task.key}.'
            ) from None

    def tasks(self, released: bool) -> list[messages.Status]:
        """List the tasks. Recently released ones if asked for."""
        return _retry(lambda: self._client.tasks(released))

    def log(self, handle: str) -> messages.Log:
        """Fetch the console output of a task's guest."""
        return _retry(lambda: self._client.log(handle))

    def show(self, handle: str) -> messages.Status:
        """Fetch one task's status."""
        return _retry(lambda: self._client.show(handle))

    def cancel(self, handle: str) -> messages.Status:
        """Cancel a task. Its instance is deleted afterwards."""
        return _retry(lambda: self._client.cancel(handle))

    def wait_for(
        self,
        status: messages.Status,
        is_done: Callable[[messages.Status], bool],
        timeout: float,
        progress: Callable[[str, float], object],
    ) -> messages.Status:
        """Poll a task until it is done or time is up. Return its status."""
        handle, heard = status.handle, 0.0
        for waited in polling.polls(timeout):
            try:
                if waited > 0:
                    status, heard = self.show(handle), waited
            except client.GatewayError as error:
                too_long = waited - heard > _OUTAGE_SECONDS
                if error.status or too_long or waited >= timeout:
                    raise
            if is_done(status) or waited >= timeout:
                break
            progress(f'Waiting for task {handle}', waited / timeout)
        return status


def _retry(call: Callable[[], _T]) -> _T:
    for _ in polling.polls(_RETRY_SECONDS, longest_pause=0.3):
        try:
            return call()
        except client.GatewayError as error:
            if not error.is_temporary:
                raise
            last_error = error
    raise last_error
