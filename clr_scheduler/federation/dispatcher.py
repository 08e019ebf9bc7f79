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
from clr_scheduler.federation import routing
from clr_scheduler.federation import store as stores
from clr_scheduler.federation import system as systems

LOG = log.getLogger(__name__)
#: How often a child is asked, if the request keeps getting lost.
MAX_TRIES = 3
#: How long a slow child's first vector is awaited, if others have answered.
_FIRST_SECONDS = 5
_LAUNCHED = stores.Step.SENT, stores.Step.BUILDING, stores.Step.RUNNING

_T = TypeVar('_T', stores.Task, stores.Attempt)


class Dispatcher:
    def __init__(self, system: systems.System, store: stores.Store) -> None:
        self._system, self._store = system, store
        self._started = time.time()

    def step(self) -> bool:
        """Gives whether there is new work for a child."""
        for attempt in self._store.attempts(stores.UNDER_WAY):
            self._expire(attempt)
        waiting = self._store.waiting()
        held = self._store.attempts() if waiting else []
        before = len(held)
        for task in in_turn(waiting):
            try:
                self._route(task, held)
            except messages.NotReady:
                continue
        return len(held) > before

    def _age(self, created: float) -> float:
        """The time that this gateway was down is not the child's fault."""
        return time.time() - max(created, self._started)

    def _expire(self, attempt: stores.Attempt) -> None:
        settings = self._system.settings
        unsent = attempt.step == stores.Step.NEW
        since = attempt.created if unsent else attempt.sent
        late = self._age(since) > settings.launch_seconds
        if late and unsent:
            # It may wait behind the peer's own launches while those move.
            ahead = self._store.attempts(
                _LAUNCHED, child=attempt.child, peer=attempt.peer
            )
            since = max((each.sent for each in ahead), default=since)
            late = self._age(since) > settings.launch_seconds
        silent = not self._system.children[attempt.child].fresh
        if late or (silent and self._age(0) > settings.stale_seconds):
            self._store.move(
                attempt,
                stores.Step.GONE if unsent else stores.Step.ABANDONED,
                'it went silent' if silent else 'it took too long',
            )

    def _route(self, task: stores.Task, held: list[stores.Attempt]) -> None:
        system, store = self._system, self._store
        reasons = _failures(
            store.attempts(list(stores.Step), task=task.handle)
        )
        left = [
            system.children[name]
            for name in system.settings.peers[task.peer].children
            if name not in reasons
        ]
        if self._age(0) < _FIRST_SECONDS and not all(c.asked for c in left):
            return
        missing = [each for each in left if not each.answers]
        route, more = routing.choose(
            system, task, [c.name for c in left if c not in missing], held
        )
        if route:
            store.attempt(task, route.child, route.project, route.size)
            held += store.attempts([stores.Step.NEW], task=task.handle)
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


def in_turn(items: Iterable[_T]) -> list[_T]:
    """One from each peer, then another from each, so that none is starved."""
    queues = collections.defaultdict(list)
    for each in items:
        queues[each.peer].append(each)
    rounds = itertools.zip_longest(*queues.values())
    return [each for turn in rounds for each in turn if each]


def _failures(attempts: Sequence[stores.Attempt]) -> dict[str, str]:
    """The children that have had their chance, and how each took it."""
    tries = collections.Counter(each.child for each in attempts)
    return {
        each.child: each.reason
        for each in attempts
        if each.step != stores.Step.LOST or tries[each.child] >= MAX_TRIES
    }
