"""Carry attempts to one child, and keep the store true to what is there."""

import collections
import dataclasses
import time

from oslo_log import log

from clr_scheduler.common import exception
from clr_scheduler.common import text
from clr_scheduler.federation import child as children
from clr_scheduler.federation import dispatcher
from clr_scheduler.federation import routing
from clr_scheduler.federation import settings as all_settings
from clr_scheduler.federation import store as stores

LOG = log.getLogger(__name__)
#: How long a launch whose answer never came is awaited. One that lands later
#: still is removed when it is seen.
GRACE_SECONDS = 15
#: How many of one peer's instances may be starting or stopping at a time.
MAX_IN_FLIGHT = 5

Step = stores.Step
Phase = children.Phase


class Courier:
    def __init__(
        self,
        child: children.Child,
        settings: all_settings.Settings,
        store: stores.Store,
    ) -> None:
        self._child, self._settings, self._store = child, settings, store
        self._looked = 0.0
        self._warned: set[str] = set()

    def step(self) -> bool:
        """Gives whether any attempt moved."""
        store, name = self._store, self._child.name
        if not self._child.asked:
            return False
        moved = False
        unsettled = Step.SENT, Step.BUILDING, Step.ABANDONED
        busy = store.attempts(unsettled, child=name)
        if busy or (
            abs(time.time() - self._looked) > self._settings.refresh_seconds
        ):
            moved = self._reconcile()
        new = dispatcher.in_turn(store.attempts([Step.NEW], child=name))
        in_flight = collections.Counter(
            each.peer
            for each in busy
            # One that is stuck on its way out must not block the rest.
            if each.step != Step.ABANDONED
            or time.time() - each.sent < GRACE_SECONDS
        )
        for attempt in new:
            in_flight[attempt.peer] += 1
            if in_flight[attempt.peer] <= MAX_IN_FLIGHT:
                if not self._send(attempt):
                    break
                moved = True
        return moved

    def _send(self, attempt: stores.Attempt) -> bool:
        """Gives False if the child wants a rest."""
        task = self._store.task(attempt.task)
        if not task or not self._store.move(attempt, Step.SENT):
            return True
        sent = dataclasses.replace(attempt, step=Step.SENT, sent=time.time())
        try:
            remote = self._child.launch(sent, task)
        except children.Busy:
            self._store.move(sent, Step.NEW)
            return False
        except children.Declined as error:
            self._move(sent, Step.GONE, str(error))
        except children.Absent as error:
            self._child.doubt()
            self._move(sent, Step.LOST, str(error))
        else:
            self._store.move(sent, Step.BUILDING, remote=remote)
        return True

    def _reconcile(self) -> bool:
        store, child = self._store, self._child
        attempts = store.attempts(child=child.name)
        seen, moved, troubles = child.look(), False, []
        self._looked = time.time()
        for attempt in attempts:
            try:
                moved |= self._follow(attempt, seen.pop(attempt.name, None))
            except exception.ClrError as error:
                # One instance in a cell that is down must not stop the rest.
                troubles.append(str(error))
        for name, sighting in seen.items():
            if sighting.phase == Phase.LEAVING:
                continue
            ended = store.attempts(stores.OVER, name=name)
            # Nova can bring back, in ERROR, what was deleted very early.
            failed = sighting.phase == Phase.FAILED
            if ended and (failed or not ended[0].remote):
                LOG.warning('Removing %s, which came too late', name)
                child.remove(sighting.remote)
            elif not store.attempts(name=name):
                troubles.append(
                    f'{name} belongs to no task here. Delete it, unless the '
                    f'gateway has been given the wrong database.'
                )
        for each in set(troubles) - self._warned:
            LOG.warning('Child %s: %s', child.name, text.printable(each))
        self._warned = set(troubles)
        return moved

    def _follow(
        self, attempt: stores.Attempt, sighting: children.Sighting | None
    ) -> bool:
        if attempt.step == Step.NEW:
            return False
        if attempt.remote and not (
            sighting and sighting.remote == attempt.remote
        ):
            sighting = self._child.find(attempt)
        if sighting is None:
            if attempt.remote:
                return self._move(
                    attempt, Step.GONE, attempt.reason or 'the child ended it'
                )
            return abs(time.time() - attempt.sent) > GRACE_SECONDS and (
                self._move(
                    attempt,
                    Step.LOST if attempt.step == Step.SENT else Step.GONE,
                    attempt.reason or 'the request got lost',
                )
            )
        if not attempt.remote:
            step = Step.BUILDING if attempt.step == Step.SENT else attempt.step
            return self._store.move(attempt, step, remote=sighting.remote)
        match attempt.step, sighting.phase:
            case Step.ABANDONED, phase if phase != Phase.LEAVING:
                self._child.remove(sighting.remote)
            case (Step.BUILDING, Phase.FAILED) | (
                (Step.BUILDING | Step.RUNNING),
                Phase.LEAVING,
            ):
                return self._move(attempt, Step.ABANDONED, sighting.reason)
            case Step.BUILDING, Phase.RUNNING:
                return self._accept(attempt, sighting)
        return False

    def _accept(
        self, attempt: stores.Attempt, sighting: children.Sighting
    ) -> bool:
        task = self._store.task(attempt.task)
        assert task
        peer, size = self._settings.peers[task.peer], sighting.size
        why = self._child.objection(sighting.remote, task)
        # A child gateway rounds up to a flavor that we could not foresee.
        if not why and size and size != attempt.size:
            others = [
                each
                for each in self._store.attempts(
                    child=attempt.child, peer=attempt.peer
                )
                if each.name != attempt.name
            ]
            why = routing.exceeds_share(
                peer, task, self._child.outlook(peer), others, size
            )
            if not (size.holds(attempt.size) and peer.limits.size.holds(size)):
                why = f'it was given {size}'
        if why:
            return self._move(attempt, Step.ABANDONED, why)
        LOG.info('Running task=%s child=%s', attempt.task, attempt.child)
        return self._store.move(attempt, Step.RUNNING, size=size)

    def _move(self, attempt: stores.Attempt, step: Step, reason: str) -> bool:
        if attempt.step != Step.ABANDONED:
            LOG.info(
                'Ended an attempt at task=%s child=%s %s',
                attempt.task,
                attempt.child,
                text.printable(reason),
            )
        return self._store.move(attempt, step, reason)
