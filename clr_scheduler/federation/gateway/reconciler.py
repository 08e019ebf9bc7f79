"""Launch attempts at a child, and keep the database in step with it."""

import collections
import dataclasses
import time

from oslo_log import log

from clr_scheduler.common import exception
from clr_scheduler.common import text
from clr_scheduler.federation import config
from clr_scheduler.federation import messages
from clr_scheduler.federation import records
from clr_scheduler.federation.children import base
from clr_scheduler.federation.gateway import database
from clr_scheduler.federation.gateway import dispatcher
from clr_scheduler.federation.gateway import logs
from clr_scheduler.federation.gateway import routing

LOG = log.getLogger(__name__)
#: How long to look for the instance of a launch that got no answer. One that
#: appears after that is removed.
GRACE_SECONDS = 15
#: How many of one peer's instances may be starting or stopping at a time.
MAX_IN_FLIGHT = 5
#: How often running instances are looked at, unless refreshes come sooner.
FOLLOW_SECONDS = 5

Step = records.Step
Phase = base.Phase


class Reconciler:
    """Launches, follows and removes the instances of one child."""

    def __init__(
        self,
        child: base.Child,
        settings: config.Settings,
        store: database.Store,
    ) -> None:
        self._child, self._settings, self._store = child, settings, store
        self._last_listed = 0.0
        self._warned: set[str] = set()
        #: The state and address that were last stored for each running task.
        self._reported: dict[str, tuple[messages.State, str]] = {}

    def run_once(self) -> bool:
        """Check on attempts and launch new ones. Return whether any moved."""
        store, name = self._store, self._child.name
        if not self._child.refreshed:
            return False
        moved = False
        unsettled = Step.SENT, Step.BUILDING, Step.ABANDONED
        busy = store.attempts(unsettled, child=name)
        if busy or self._is_due():
            moved = self._reconcile()
        new = dispatcher.round_robin(store.attempts([Step.NEW], child=name))
        in_flight = collections.Counter(
            each.peer
            for each in busy
            # A removal that is stuck must not block new launches.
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

    def _is_due(self) -> bool:
        """Tell whether it is time to list the child's instances again."""
        waited = abs(time.time() - self._last_listed)
        return waited > self._settings.refresh_seconds or (
            waited > FOLLOW_SECONDS and bool(self._reported)
        )

    def _send(self, attempt: records.Attempt) -> bool:
        """Launch one attempt. Return False if the child is busy."""
        task = self._store.task(attempt.task)
        if not task or not self._store.move(attempt, Step.SENT):
            return True
        sent = dataclasses.replace(attempt, step=Step.SENT, sent=time.time())
        try:
            remote = self._child.launch(sent, task)
        except base.Busy:
            self._store.move(sent, Step.NEW)
            return False
        except base.Declined as error:
            self._move(sent, Step.GONE, str(error))
        except base.NotDelivered as error:
            self._child.mark_unreachable()
            self._move(sent, Step.LOST, str(error))
        else:
            self._store.move(sent, Step.BUILDING, remote=remote)
        return True

    def _reconcile(self) -> bool:
        """Compare attempts with the child's instances, and act on each."""
        store, child = self._store, self._child
        attempts = store.attempts(child=child.name)
        running = {e.task for e in attempts if e.step == Step.RUNNING}
        self._reported = {
            k: v for k, v in self._reported.items() if k in running
        }
        try:
            seen, moved, faults = child.list_instances(), False, []
        except exception.ClrError:
            if not child.fresh:
                for handle in running:
                    self._report(handle, messages.State.UNKNOWN, '')
            raise
        self._last_listed = time.time()
        for attempt in attempts:
            try:
                moved |= self._reconcile_attempt(
                    attempt, seen.pop(attempt.name, None)
                )
            except exception.ClrError as error:
                # One instance in a cell that is down must not stop the rest.
                faults.append(str(error))
                if attempt.step == Step.RUNNING:
                    self._report(attempt.task, messages.State.UNKNOWN, '')
        for name, observed in seen.items():
            if observed.phase == Phase.LEAVING:
                continue
            ended = store.attempts(records.ENDED, name=name)
            # Nova can bring back, in ERROR, what was deleted very early.
            failed = observed.phase in (Phase.NOT_BUILT, Phase.ERROR)
            if ended and (failed or not ended[0].remote):
                LOG.warning('Removing %s, which came too late', name)
                child.remove(observed.remote)
            elif not store.attempts(name=name):
                faults.append(
                    f'{name} belongs to no task here. Delete it, unless the '
                    f'gateway has been given the wrong database.'
                )
        for each in set(faults) - self._warned:
            LOG.warning('Child %s: %s', child.name, text.printable(each))
        self._warned = set(faults)
        return moved

    def _reconcile_attempt(
        self, attempt: records.Attempt, observed: base.Observation | None
    ) -> bool:
        if attempt.step == Step.NEW:
            return False
        if attempt.remote and not (
            observed and observed.remote == attempt.remote
        ):
            observed = self._child.find(attempt)
        if observed is None:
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
            return self._store.move(attempt, step, remote=observed.remote)
        match attempt.step, observed.phase:
            case Step.ABANDONED, phase if phase != Phase.LEAVING:
                self._child.remove(observed.remote)
            case (Step.BUILDING, Phase.NOT_BUILT) | (
                (Step.BUILDING | Step.RUNNING),
                Phase.LEAVING,
            ):
                return self._move(attempt, Step.ABANDONED, observed.reason)
            case Step.BUILDING, phase if phase in base.STATES:
                return self._accept(attempt, observed)
            case Step.RUNNING, phase if phase in base.STATES:
                return self._follow(attempt, observed)
        return False

    def _follow(
        self, attempt: records.Attempt, observed: base.Observation
    ) -> bool:
        """Bring a started task up to date. Return whether it has ended."""
        if not self._has_finished(attempt, observed):
            state = base.STATES[observed.phase]
            self._report(attempt.task, state, observed.address)
            return False
        # Ending the task deletes the instance, and its output with it.
        log = self._child.console(observed.remote)
        # Nova gives '' if it has lost the file, which must not undo a copy.
        if log and (log.text or not logs.load(self._store, attempt.task)):
            logs.save(self._store, attempt, log)
        self._store.end(
            attempt.task, messages.State.FINISHED, 'the guest powered off'
        )
        LOG.info('Finished task=%s', attempt.task)
        return True

    def _has_finished(
        self, attempt: records.Attempt, observed: base.Observation
    ) -> bool:
        """Tell whether a task is a job whose guest has powered itself off."""
        if observed.phase != Phase.OFF:
            return observed.phase == Phase.FINISHED
        task = self._store.task(attempt.task)
        # A peer who was told that it is kept may rely on that.
        if not (task and task.submission.job) or task.state in records.HALTED:
            return False
        if why := self._child.why_off(observed.remote):
            LOG.info('Keeping task=%s, which is off: %s', task.handle, why)
        return not why

    def _report(
        self, handle: str, state: messages.State, address: str
    ) -> None:
        if self._reported.get(handle) != (state, address):
            self._store.report(handle, state, address)
            self._reported[handle] = state, address

    def _accept(
        self, attempt: records.Attempt, observed: base.Observation
    ) -> bool:
        """Mark a started instance as running, unless it breaks a rule."""
        task = self._store.task(attempt.task)
        assert task
        peer, size = self._settings.peers[task.peer], observed.size
        why = self._child.placement_fault(observed.remote, task)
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
                peer, task, self._child.capacity(peer), others, size
            )
            if not (size.holds(attempt.size) and peer.limits.size.holds(size)):
                why = f'it was given {size}'
        if why:
            return self._move(attempt, Step.ABANDONED, why)
        LOG.info('Running task=%s child=%s', attempt.task, attempt.child)
        address = observed.address
        if self._store.move(attempt, Step.RUNNING, size=size, address=address):
            self._reported[attempt.task] = messages.State.RUNNING, address
            self._follow(attempt, observed)
        return True

    def _move(self, attempt: records.Attempt, step: Step, reason: str) -> bool:
        if attempt.step != Step.ABANDONED:
            LOG.info(
                'Ended an attempt at task=%s child=%s %s',
                attempt.task,
                attempt.child,
                text.printable(reason),
            )
        return self._store.move(attempt, step, reason)
