"""Track which workers are present, their orders, and their timeouts."""

import abc
import collections
from collections.abc import Collection
from collections.abc import Mapping
from collections.abc import Sequence
import dataclasses
import random
import statistics
import time
from typing import Generic
from typing import TypeVar

from clr_scheduler.tenant.mapreduce import messages

TIMEOUT_SECONDS = 120
#: How long to wait for workers at the start, and how often to ping an absent
#: one. Each timeout in a row makes the pause between pings four times as long.
PING_SECONDS = 5
#: A worker also times out at ``_SLOWNESS`` times the phase's median duration,
#: once there are ``_SAMPLES`` of those, but never before ``_FLOOR_SECONDS``.
_SLOWNESS = 10
_SAMPLES = 9
_FLOOR_SECONDS = 10
#: The ID of an order that only asks whether the worker is there.
_PING_ID = 'call'

_T = TypeVar('_T')


class Fleet(abc.ABC):
    """The transport between the master and its workers."""

    #: Whether one worker can be slower than another.
    uneven: bool = True

    #: Each worker's cloud. None marks a verifier.
    clouds: Mapping[str, str | None]

    @abc.abstractmethod
    def send(self, worker: str, order: messages.Order) -> None:
        """Send an order to a worker, without waiting for its reply."""

    @abc.abstractmethod
    def receive(
        self, awaited: Collection[str]
    ) -> list[tuple[str, messages.Reply]]:
        """Return the replies that have come, each with its sender.

        It blocks only briefly. A worker cannot forge the sender.
        """

    def is_queued(self, worker: str) -> bool:
        """Return whether a worker's order is still waiting for a core."""
        return False

    def is_connected(self, worker: str) -> bool:
        """Return whether a worker is still there to answer its order."""
        return True

    def cancel(self, worker: str) -> None:
        """Stop a worker's overdue order, if that can be done."""
        return


@dataclasses.dataclass
class _WorkerState(Generic[_T]):
    cloud: str | None
    backlog: collections.deque[tuple[messages.Order, _T]]
    #: When its current order was sent or, if absent, when it was last pinged.
    since: float = -float('inf')
    absent: bool = True
    timeouts: int = 0
    #: It has done a task, and so has imported what the job needs.
    warm: bool = False


class WorkerPool(Generic[_T]):
    """Picks workers, queues their orders, and suspends those that time out.

    ``collect`` returns each assigned order's context exactly once, whether or
    not the worker replied.
    """

    def __init__(
        self,
        fleet: Fleet,
        rng: random.Random,
        timeout: float = TIMEOUT_SECONDS,
    ) -> None:
        self._fleet, self._rng, self._timeout = fleet, rng, timeout
        self.clouds = fleet.clouds
        self._workers: dict[str, _WorkerState[_T]] = {
            name: _WorkerState(cloud, collections.deque())
            for name, cloud in fleet.clouds.items()
        }
        self._done: list[tuple[_T, str, messages.Reply | None]] = []
        self._durations: collections.deque[float] = collections.deque(
            maxlen=99
        )
        #: How long verifiers' tasks took, but for those that loaded the job.
        self.verifier_seconds: list[float] = []
        #: The number of orders that ``collect`` has yet to return.
        self.outstanding = 0
        #: Why each worker last had its orders given to others.
        self.replaced: dict[str, str] = {}

    def wait_for_workers(self) -> None:
        """Ping all workers, and wait a short time for them to answer.

        Otherwise the quickest to answer would get all the first tasks.
        """
        start = time.monotonic()
        # Without a verifier there is no job, so one is awaited for longer.
        while time.monotonic() - start < PING_SECONDS * (
            1 if self.present_verifiers() else 3
        ):
            self.collect()
            if not any(each.absent for each in self._workers.values()):
                return
        for name, each in self._workers.items():
            if each.absent:
                self.replaced.setdefault(
                    name, 'it did not answer at the start'
                )
        if not self.present_verifiers():
            raise messages.JobError(
                'No verifier answers. Start one, on a machine that you trust.'
            )

    def reset_durations(self) -> None:
        """Forget how long tasks took, as a new phase begins."""
        self._durations.clear()

    def _time_limit(self, state: _WorkerState[_T]) -> float:
        """Return the seconds that a worker may take over its current order.

        The limit follows the median, so one slow worker can't delay the job.
        """
        if (
            state.cloud is None
            or not self._fleet.uneven
            or state.backlog[0][0].deliver
            or len(self._durations) < _SAMPLES
        ):
            return self._timeout
        usual = statistics.median(self._durations)
        return min(max(_SLOWNESS * usual, _FLOOR_SECONDS), self._timeout)

    def new_id(self) -> str:
        """Return a random ID for an order."""
        return f'{self._rng.getrandbits(128):032x}'

    def is_present(self, worker: str) -> bool:
        """Return whether a worker can be given orders."""
        return worker in self._workers and not self._workers[worker].absent

    def candidates(self, voters: Sequence[str]) -> list[str]:
        """Return the workers who may do a task after ``voters`` have.

        The second must be in another cloud than the first.
        """
        barred = self.clouds.get(voters[0]) if len(voters) == 1 else None
        return [
            name
            for name, each in self._workers.items()
            if not each.absent
            and each.cloud not in (None, barred)
            and name not in voters
        ]

    def pick_verifier(self) -> str:
        """Pick the verifier with the fewest timeouts, then the least work."""
        names = self.present_verifiers() or [
            name for name, cloud in self.clouds.items() if cloud is None
        ]
        name = min(
            names,
            key=lambda n: (
                self._workers[n].timeouts,
                len(self._workers[n].backlog),
            ),
        )
        if self._workers[name].timeouts >= 2:
            raise messages.JobError(
                f'No verifier answers, or a task takes over '
                f'{self._timeout:g} s. Start one, or raise --timeout. The '
                f'same command then resumes the job.'
            )
        self._workers[name].absent = False
        return name

    def present_verifiers(self) -> list[str]:
        """Return the verifiers that can be given orders."""
        workers = self._workers.items()
        return [n for n, e in workers if e.cloud is None and not e.absent]

    def assign(self, worker: str, order: messages.Order, context: _T) -> None:
        """Queue an order for a worker, which is sent one at a time."""
        state = self._workers[worker]
        state.backlog.append((order, context))
        self.outstanding += 1
        if len(state.backlog) == 1:
            self._send(worker)

    def suspend(self, worker: str, reason: str) -> None:
        """Take back a worker's orders, and give none until it answers."""
        if state := self._workers.get(worker):
            self.replaced[worker] = reason
            state.absent, state.since = True, time.monotonic()
            self._return_orders(worker)

    def remove(self, worker: str) -> None:
        """Take back a worker's orders, and never use it again."""
        if worker in self._workers:
            self._return_orders(worker)
            del self._workers[worker]

    def collect(self) -> list[tuple[_T, str, messages.Reply | None]]:
        """Return the context, worker and reply of each order that has ended.

        The reply is None for an order that was taken back. This also pings
        absent workers, and suspends those that are overdue.
        """
        now = time.monotonic()
        awaited = []
        for name, state in self._workers.items():
            pause = PING_SECONDS * 4 ** min(state.timeouts, 5)
            if state.absent and now - state.since >= pause:
                state.since = now
                self._fleet.send(name, messages.Order(_PING_ID))
            if state.absent or state.backlog:
                awaited.append(name)
        if not self._done:
            for name, reply in self._fleet.receive(awaited):
                self._on_reply(name, reply)
            # Use the time from before receiving, so that a reply that came
            # meanwhile is not counted as late.
            for name in awaited:
                if self._workers[name].backlog:
                    self._check_overdue(name, now)
        done, self._done = self._done, []
        self.outstanding -= len(done)
        return done

    def _check_overdue(self, worker: str, now: float) -> None:
        state = self._workers[worker]
        if self._fleet.is_queued(worker):
            state.since = time.monotonic()
        waited = now - state.since
        if waited > min(_FLOOR_SECONDS, self._timeout) and (
            waited > self._time_limit(state)
        ):
            reason = f'it took over {waited:.0f} s'
        elif waited > PING_SECONDS and not self._fleet.is_connected(worker):
            reason = 'it left the broker'
        else:
            return
        state.timeouts += 1
        self._fleet.cancel(worker)
        self.suspend(worker, reason)

    def _on_reply(self, worker: str, reply: messages.Reply) -> None:
        if not (state := self._workers.get(worker)):
            return
        if reply.id == _PING_ID and reply.error:
            self.replaced[worker] = reply.error
        elif reply.id == _PING_ID:
            state.absent = False
        elif state.backlog and state.backlog[0][0].id == reply.id:
            state.timeouts = 0
            if not (order := state.backlog[0][0]).deliver:
                self._durations.append(time.monotonic() - state.since)
                if state.cloud is None and state.warm and not order.reload:
                    self.verifier_seconds.append(self._durations[-1])
                state.warm = True
            self._done.append((state.backlog.popleft()[1], worker, reply))
            if state.backlog:
                self._send(worker)

    def _send(self, worker: str) -> None:
        state = self._workers[worker]
        state.since = time.monotonic()
        self._fleet.send(worker, state.backlog[0][0])

    def _return_orders(self, worker: str) -> None:
        backlog = self._workers[worker].backlog
        self._done += [(context, worker, None) for _, context in backlog]
        backlog.clear()
