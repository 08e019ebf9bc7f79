"""Copy the console output of a cloud's guests while they run.

With Nova's default console, the output can't be read once a guest is off.
"""

import contextlib
import time

from clr_scheduler.common import exception
from clr_scheduler.federation import messages
from clr_scheduler.federation import records
from clr_scheduler.federation.children import base
from clr_scheduler.federation.gateway import database
from clr_scheduler.federation.gateway import logs

#: Each guest is read this often, unless there are too many for that.
ROUND_SECONDS = 2
#: The pause after each read, which limits the load on Nova.
PAUSE_SECONDS = 0.1


class Collector:
    """Reads the consoles of the running tasks at one child, in turn."""

    def __init__(self, child: base.Child, store: database.Store) -> None:
        self._child, self._store = child, store

    def run_once(self) -> float:
        """Read each console once. Return the seconds until the next round."""
        start = time.monotonic()
        name = self._child.name
        for attempt in self._store.attempts(
            [records.Step.RUNNING], child=name
        ):
            # The reconciler reports a cloud or host that does not answer.
            with contextlib.suppress(exception.ClrError):
                self._copy(attempt)
            time.sleep(PAUSE_SECONDS)
        return start + ROUND_SECONDS - time.monotonic()

    def _copy(self, attempt: records.Attempt) -> None:
        task = self._store.task(attempt.task)
        # A host that is down would keep all the others waiting.
        if not (task and task.state == messages.State.RUNNING):
            return
        assert attempt.remote
        if (log := self._child.console(attempt.remote)) and log.text:
            logs.save(self._store, attempt, messages.Log(log.text, False))
