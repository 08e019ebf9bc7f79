"""Give each waiting task to a child, or refuse it when none is left."""

import collections
from collections.abc import Iterable
from collections.abc import Sequence
import itertools
import time
from typing import TypeVar

from oslo_log import log

from clr_scheduler.common import text
from clr_scheduler.federation import messages
from clr_scheduler.federation import records
from clr_scheduler.federation.gateway import database
from clr_scheduler.federation.gateway import routing
from clr_scheduler.federation.gateway import virtual_system

LOG = log.getLogger(__name__)
#: How often a child is asked, if the request keeps getting lost.
MAX_TRIES = 3
#: How long routing waits for the first refresh of a slow child.
_FIRST_REFRESH_SECONDS = 5
_LAUNCHED = records.Step.SENT, records.Step.BUILDING, records.Step.RUNNING

_T = TypeVar('_T', records.Task, records.Attempt)


class Dispatcher:
    """Makes an attempt for each waiting task, and gives up on slow ones."""

    def __init__(
        self, system: virtual_system.VirtualSystem, store: database.Store
    ) -> None:
        self._system, self._store = system, store
        self._started = time.time()

    def run_once(self) -> bool:
        """Expire and route once. Return whether a child has new work."""
        for attempt in self._store.attempts(records.UNDER_WAY):
            self._expire(attempt)
        waiting = self._store.waiting()
        held = self._store.attempts() if waiting else []
        before = len(held)
        for task in round_robin(waiting):
            try:
                self._route(task, held)
            except messages.NotReady:
                continue
        return len(held) > before

    def _age(self, created: float) -> float:
        """Return the seconds since then, or since this gateway started.

        The time that the gateway was down does not count against a child.
        """
        return time.time() - max(created, self._started)

    def _expire(self, attempt: records.Attempt) -> None:
        settings = self._system.settings
        unsent = attempt.step == records.Step.NEW
        since = attempt.created if unsent else attempt.sent
        late = self._age(since) > settings.launch_seconds
        if late and unsent:
            # It may be queued behind the peer's other launches, so count from
            # the latest of those.
            ahead = self._store.attempts(
                _LAUNCHED, child=attempt.child, peer=attempt.peer
            )
            since = max((each.sent for each in ahead), default=since)
            late = self._age(since) > settings.launch_seconds
        silent = not self._system.children[attempt.child].fresh
        if late or (silent and self._age(0) > settings.stale_seconds):
            self._store.move(
                attempt,
                records.Step.GONE if unsent else records.Step.ABANDONED,
                'it went silent' if silent else 'it took too long',
            )

    def _route(self, task: records.Task, held: list[records.Attempt]) -> None:
        system, store = self._system, self._store
        reasons = _failures(
            store.attempts(list(records.Step), task=task.handle)
        )
        left = [
            system.children[name]
            for name in system.settings.peers[task.peer].children
            if name not in reasons
        ]
        if self._age(0) < _FIRST_REFRESH_SECONDS and not all(
            c.refreshed for c in left
        ):
            return
        missing = [each for each in left if not each.reachable]
        route, more = routing.choose(
            system, task, [c.name for c in left if c not in missing], held
        )
        if route:
            store.add_attempt(task, route.child, route.project, route.size)
            held += store.attempts([records.Step.NEW], task=task.handle)
            return
        # A child may be restarting, or come up later than this gateway.
        starting = self._age(0) <= system.settings.stale_seconds
        if any(starting or each.fresh for each in missing):
            return
        reasons |= {c.name: ' '.join(c.faults) or 'no answer' for c in missing}
        why = '; '.join(f'{k}: {v}' for k, v in (reasons | more).items())
        why = why or 'the peer has no clouds or gateways'
        store.end(task.handle, messages.State.REFUSED, why)
        LOG.info(
            'Refused task=%s peer=%s %s',
            task.handle,
            task.peer,
            text.printable(why),
        )


def round_robin(items: Iterable[_T]) -> list[_T]:
    """Order items by taking one from each peer in turn, so none starves."""
    queues = collections.defaultdict(list)
    for each in items:
        queues[each.peer].append(each)
    rounds = itertools.zip_longest(*queues.values())
    return [each for turn in rounds for each in turn if each]


def _failures(attempts: Sequence[records.Attempt]) -> dict[str, str]:
    """Return the children that are not to be tried again, with the reasons."""
    tries = collections.Counter(each.child for each in attempts)
    return {
        each.child: each.reason
        for each in attempts
        if each.step != records.Step.LOST or tries[each.child] >= MAX_TRIES
    }
