"""Who is there to work, what each has been given, and who is overdue."""

import collections
from collections.abc import Collection
from collections.abc import Mapping
import dataclasses
import random
import statistics
import time
from typing import Generic
from typing import Protocol
from typing import TypeVar

from clr_scheduler.tenant.mapreduce import messages

TIMEOUT_SECONDS = 120
#: How long workers are awaited at the start, and how often one that is away
#: is called. Each timeout in a row makes its rest four times as long.
ROLL_CALL_SECONDS = 5
#: A worker is also too slow at this many times the stage's usual time, once
#: that is known, and past a floor.
_SLOWNESS, _SAMPLES, _FLOOR_SECONDS = 10, 9, 10

_T = TypeVar('_T')


class Fleet(Protocol):
    @property
    def clouds(self) -> Mapping[str, str | None]:
        """Each worker's cloud. None marks a verifier."""

    def send(self, worker: str, order: messages.Order) -> None: ...

    def receive(
        self, awaited: Collection[str]
    ) -> list[tuple[str, messages.Reply]]:
        """Waits no more than a moment. The sender is certain."""


@dataclasses.dataclass
class _Member(Generic[_T]):
    cloud: str | None
    backlog: collections.deque[tuple[messages.Order, _T]]
    #: When the first of the backlog was sent or, if away, when it was called.
    since: float = -float('inf')
    away: bool = True
    timeouts: int = 0


class Crew(Generic[_T]):
    """Each order comes back once, with its ticket, answered or not."""

    def __init__(
        self,
        fleet: Fleet,
        rng: random.Random,
        timeout: float = TIMEOUT_SECONDS,
    ) -> None:
        self._fleet, self._rng, self._timeout = fleet, rng, timeout
        self.clouds = fleet.clouds
        self._members: dict[str, _Member[_T]] = {
            name: _Member(cloud, collections.deque())
            for name, cloud in fleet.clouds.items()
        }
        self._done: list[tuple[_T, str, messages.Reply | None]] = []
        self._durations: collections.deque[float] = collections.deque(
            maxlen=99
        )
        #: Orders that have not come back.
        self.load = 0
        #: Why each worker last had its orders given to others.
        self.replaced: dict[str, str] = {}

    def roll_call(self) -> None:
        """Or else the quickest to answer would get all the first tasks."""
        start = time.monotonic()
        # Without a verifier there is no job, so one is awaited for longer.
        while time.monotonic() - start < ROLL_CALL_SECONDS * (
            1 if self._verifiers() else 3
        ):
            self.collect()
            if not any(each.away for each in self._members.values()):
                return
        for name, each in self._members.items():
            if each.away:
                self.replaced.setdefault(
                    name, 'it did not answer at the start'
                )
        if not self._verifiers():
            raise messages.JobError(
                'No verifier answers. Start one, on a machine that you trust.'
            )

    def forget_pace(self) -> None:
        self._durations.clear()

    def _limit(self, member: _Member[_T]) -> float:
        """Or else one worker who dawdles would set the pace of all."""
        if (
            member.cloud is None
            or member.backlog[0][0].deliver
            or len(self._durations) < _SAMPLES
        ):
            return self._timeout
        usual = statistics.median(self._durations)
        return min(max(_SLOWNESS * usual, _FLOOR_SECONDS), self._timeout)

    def new_id(self) -> str:
        return f'{self._rng.getrandbits(128):032x}'

    def is_present(self, worker: str) -> bool:
        return worker in self._members and not self._members[worker].away

    def draw(self, unlike: Collection[str] = ()) -> str | None:
        """Any worker outside these ones' clouds, however busy it is.

        If the idle came first, cheaters could choose to be drawn.
        """
        barred = {None, *(self.clouds.get(each) for each in unlike)}
        names = [
            name
            for name, each in self._members.items()
            if not each.away and each.cloud not in barred
        ]
        return self._rng.choice(names) if names else None

    def verifier(self) -> str:
        names = self._verifiers() or [
            name for name, cloud in self.clouds.items() if cloud is None
        ]
        name = min(
            names,
            key=lambda n: (
                self._members[n].timeouts,
                len(self._members[n].backlog),
            ),
        )
        if self._members[name].timeouts >= 2:
            raise messages.JobError(
                f'No verifier answers, or a task takes over '
                f'{self._timeout:g} s. Start one, or raise --timeout. The '
                f'same command then resumes the job.'
            )
        self._members[name].away = False
        return name

    def _verifiers(self) -> list[str]:
        """Those that are there."""
        members = self._members.items()
        return [n for n, e in members if e.cloud is None and not e.away]

    def assign(self, worker: str, order: messages.Order, ticket: _T) -> None:
        member = self._members[worker]
        member.backlog.append((order, ticket))
        self.load += 1
        if len(member.backlog) == 1:
            self._send(worker)

    def replace(self, worker: str, reason: str) -> None:
        """Hand back its orders, and give it none until it answers a call."""
        if member := self._members.get(worker):
            self.replaced[worker] = reason
            member.away, member.since = True, time.monotonic()
            self._hand_back(worker)

    def dismiss(self, worker: str) -> None:
        if worker in self._members:
            self._hand_back(worker)
            del self._members[worker]

    def collect(self) -> list[tuple[_T, str, messages.Reply | None]]:
        now = time.monotonic()
        awaited = []
        for name, member in self._members.items():
            rest = ROLL_CALL_SECONDS * 4 ** min(member.timeouts, 5)
            if member.away and now - member.since >= rest:
                member.since = now
                self._fleet.send(name, messages.Order('call'))
            if member.away or member.backlog:
                awaited.append(name)
        if not self._done:
            for name, reply in self._fleet.receive(awaited):
                self._hear(name, reply)
            # By the time before listening, so that no reply was just missed.
            for name in awaited:
                member = self._members[name]
                waited = now - member.since if member.backlog else 0
                if waited > min(_FLOOR_SECONDS, self._timeout) and (
                    waited > self._limit(member)
                ):
                    member.timeouts += 1
                    self.replace(name, f'it took over {waited:.0f} s')
        done, self._done = self._done, []
        self.load -= len(done)
        return done

    def _hear(self, worker: str, reply: messages.Reply) -> None:
        if not (member := self._members.get(worker)):
            return
        if reply.id == 'call' and reply.error:
            self.replaced[worker] = reply.error
        elif reply.id == 'call':
            member.away = False
        elif member.backlog and member.backlog[0][0].id == reply.id:
            member.timeouts = 0
            if not member.backlog[0][0].deliver:
                self._durations.append(time.monotonic() - member.since)
            self._done.append((member.backlog.popleft()[1], worker, reply))
            if member.backlog:
                self._send(worker)

    def _send(self, worker: str) -> None:
        member = self._members[worker]
        member.since = time.monotonic()
        self._fleet.send(worker, member.backlog[0][0])

    def _hand_back(self, worker: str) -> None:
        backlog = self._members[worker].backlog
        self._done += [(ticket, worker, None) for _, ticket in backlog]
        backlog.clear()
