"""Carry out a plan of live migrations.

Nothing is stored. A run that is killed leaves its moves to Nova, and the next
one finds them under way or done.
"""

import collections
from collections.abc import Callable
from collections.abc import Sequence
import dataclasses
import math
import time
from typing import Generic
from typing import TypeVar

import msgspec

from clr_scheduler.cloud import api as cloud_api
from clr_scheduler.cloud import instances
from clr_scheduler.cloud import state
from clr_scheduler.cloud import view as cloud_view
from clr_scheduler.common import polling
from clr_scheduler.operations import audit
from clr_scheduler.operations import moves
from clr_scheduler.operations import tenancy as cloud_tenancy
from clr_scheduler.operations.moves import Action

POLL_SECONDS = 1
#: How long a source may take to give up its room after the instance has left.
CLEAN_UP_SECONDS = 120
#: An instance is tried on so many named hosts.
TRIES = 2
#: A host is given up after so many failed moves to it, or from it to so many.
HOST_FAILURES = 3
#: The run halts once so many moves to named hosts have failed in a row.
RUN_FAILURES = 10
#: How long an API may be away before the run ends.
OUTAGE_SECONDS = 120

_HOST = 'OS-EXT-SRV-ATTR:host'
_TASK = 'OS-EXT-STS:task_state'

_T = TypeVar('_T')
_Step = TypeVar('_Step', bound=moves.Step)


@dataclasses.dataclass
class _Flight(Generic[_Step]):
    step: _Step
    deadline: float
    #: When Nova first showed that the instance's task had ended.
    landed: float | None = None


@dataclasses.dataclass
class Mover(Generic[_Step]):
    """Live-migrates instances in a plan's order, a few at a time."""

    api: cloud_api.Api
    #: Reads the cloud afresh.
    look: Callable[[], cloud_tenancy.Tenancy]
    plan: Callable[[cloud_tenancy.Tenancy, moves.History], Sequence[_Step]]
    most_in_flight: int
    timeout_s: float
    #: Is told of each move as it starts and ends.
    tell: Callable[[_Step], object]
    most_moves: float = math.inf

    def __post_init__(self) -> None:
        self.history = moves.History()
        #: The last result for each instance that was tried, in order.
        self.results: dict[str, _Step] = {}
        #: Why no more moves are started.
        self.halted: str | None = None
        self._started = 0
        #: The ends of failed moves, until the same end has a move that works.
        self._failed_to: list[tuple[str, str]] = []
        self._failed_from: dict[str, set[str]] = collections.defaultdict(set)
        #: The sources of the moves that have failed since one last worked.
        self._streak: list[str] = []
        #: Hosts that an instance has not left, though the plan counts on it.
        self._blocked: set[str] = set()

    def run(self, tenancy: cloud_tenancy.Tenancy) -> Sequence[_Step]:
        """Make the moves, and return the plan for the cloud that they leave.

        It plans anew whenever the cloud turns out other than planned, and at
        the end, since a move can make room for another.
        """
        while True:
            steps = self.plan(tenancy, self.history)
            todo = collections.deque(
                step
                for action in (Action.WAIT, Action.MOVE)
                for step in steps
                if step.action is action
                and step.server.id not in self.history.settled
            )
            if not (todo and self._may_go_on(todo[0])):
                return steps
            self._move_all(tenancy, todo)
            tenancy = self.look()

    def _may_go_on(self, step: _Step) -> bool:
        return not self.halted and (
            step.action is Action.WAIT or self._started < self.most_moves
        )

    def _move_all(
        self, tenancy: cloud_tenancy.Tenancy, todo: collections.deque[_Step]
    ) -> None:
        """Make moves until the plan ends, or no longer holds."""
        flying: list[_Flight[_Step]] = []
        expected = {(s.id, s.host) for s in tenancy.view.cloud.servers}
        expected |= {(each.server.id, each.to or '') for each in todo}
        self._blocked.clear()
        drawn = False
        while flying or todo:
            while todo and not self._must_wait(todo[0], flying):
                step = todo.popleft()
                if (
                    not self._may_go_on(step)
                    or (
                        step.action is Action.MOVE
                        and self._blocked & step.after
                    )
                    or step.to in self.history.bad_hosts
                    or self._is_cut_off(step)
                    # The plan only guessed where the scheduler put the others.
                    or (step.to and drawn)
                    or (
                        step.to
                        and _patiently(
                            self._has_newcomer, tenancy, step, expected
                        )
                    )
                ):
                    todo.clear()
                elif self._start(step):
                    drawn |= step.action is Action.MOVE and not step.to
                    deadline = time.monotonic() + self.timeout_s
                    flying.append(_Flight(step, deadline))
            if flying:
                time.sleep(POLL_SECONDS)
            flying = [
                f
                for f in flying
                if not _patiently(self._is_over, tenancy.view, f)
            ]

    def _is_cut_off(self, step: _Step) -> bool:
        sources = self.history.bad_sources
        return step.action is Action.MOVE and step.server.host in sources

    def _must_wait(self, step: _Step, flying: list[_Flight[_Step]]) -> bool:
        return step.action is Action.MOVE and (
            len(flying) >= self.most_in_flight
            or any(each.step.server.host in step.after for each in flying)
        )

    def _has_newcomer(
        self,
        tenancy: cloud_tenancy.Tenancy,
        step: _Step,
        expected: set[tuple[str, str]],
    ) -> bool:
        """Return whether another shard has come to a host since the plan."""
        shard = tenancy.shard(step.server.project)
        return any(
            each[_HOST] == step.to
            and (each['id'], step.to) not in expected
            and tenancy.shard(each['tenant_id']) != shard
            for each in self.api.listing(
                'servers/detail', 'servers', all_tenants=1, host=step.to
            )
        )

    def _start(self, step: _Step) -> bool:
        server = step.server
        # The plan may be hours old by now.
        now = _patiently(instances.find, self.api, server.id)
        if (
            step.action is Action.MOVE
            and now
            and now[_HOST] == server.host
            and now[_TASK] != moves.MIGRATING
        ):
            self._started += 1
            body = {'host': step.to, 'block_migration': 'auto'}
            try:
                self.api.compute(
                    f'servers/{server.id}/action', {'os-migrateLive': body}
                )
            except cloud_api.ApiError as error:
                if error.status not in (400, 404, 409):
                    raise
                # The fault is the instance's, and not the host's.
                self._end(step, Action.FAILED, str(error))
                self._add_to_streak(step)
                return False
        self.tell(step)
        return True

    def _is_over(self, view: cloud_view.View, flight: _Flight[_Step]) -> bool:
        step, server = flight.step, flight.step.server
        now = instances.find(self.api, server.id)
        if now and now[_TASK] == moves.MIGRATING:
            if time.monotonic() < flight.deadline:
                return False
            self._halt(step, f'it is still moving after {self.timeout_s:g} s')
        elif now is None or not now[_HOST]:
            gone = dataclasses.replace(step, to=None)
            self._end(gone, Action.MOVED, 'it was deleted or shelved')
        elif now['status'] == 'ERROR':
            self._halt(step, f'it went into ERROR: {self._cause(server)}')
        elif self._is_cleaning_up(flight):
            return False
        elif now[_HOST] == server.host:
            self._fail(step)
        elif _breaks_label(view, server, now[_HOST]):
            self._halt(
                step,
                f'the scheduler sent it to {now[_HOST]}, which its label '
                f"forbids too. Check that this is the scheduler's policy",
            )
        else:
            self._streak.clear()
            self._failed_from.pop(server.host, None)
            self._failed_to = [
                e for e in self._failed_to if e[1] != now[_HOST]
            ]
            there = dataclasses.replace(step, to=now[_HOST])
            self._end(there, Action.MOVED, f'now on {now[_HOST]}')
        return True

    def _is_cleaning_up(self, flight: _Flight[_Step]) -> bool:
        """Return whether the migration still holds room on the source."""
        flight.landed = flight.landed or time.monotonic()
        if time.monotonic() > flight.landed + CLEAN_UP_SECONDS:
            return False
        newest = self.api.compute(
            'os-migrations', instance_uuid=flight.step.server.id, limit=1
        )['migrations']
        return any(
            self.api.placement(f'allocations/{each["uuid"]}')['allocations']
            for each in newest
        )

    def _cause(self, server: state.Server) -> str:
        path = f'servers/{server.id}/os-instance-actions'
        for action in self.api.compute(path)['instanceActions']:
            if action['action'] == 'live-migration':
                shown = self.api.compute(f'{path}/{action["request_id"]}')
                for event in shown['instanceAction'].get('events', ()):
                    if event['result'] == 'Error' and event.get('details'):
                        return str(event['details'])
                break
        return "Nova left it where it was. See the compute service's log."

    def _fail(self, step: _Step) -> None:
        """Record a move that left its instance where it was."""
        uuid, cause = step.server.id, self._cause(step.server)
        if not step.to:
            self._end(step, Action.FAILED, cause)
            return
        self._end(step, Action.FAILED, f'it did not reach {step.to}: {cause}')
        self.history.refused[uuid].add(step.to)
        if len(self.history.refused[uuid]) < TRIES:
            del self.history.settled[uuid]
        self._blame(step.server.host, step.to)
        self._add_to_streak(step)

    def _blame(self, source: str, to: str) -> None:
        """Give up a host that keeps failing, at either end of the moves."""
        history = self.history
        self._failed_to.append((source, to))
        self._failed_from[source].add(to)
        if len(self._failed_from[source]) >= HOST_FAILURES:
            history.bad_sources.add(source)
        counts = collections.Counter(
            end
            for start, end in self._failed_to
            if start not in history.bad_sources
        )
        history.bad_hosts = {h for h in counts if counts[h] >= HOST_FAILURES}

    def _add_to_streak(self, step: _Step) -> None:
        if not step.to:
            return
        self._streak.append(step.server.host)
        # A source that is given up counts once.
        known = self.history.bad_sources.intersection(self._streak)
        count = len(known) + sum(each not in known for each in self._streak)
        if count >= RUN_FAILURES:
            self.halted = (
                f'No more moves were started, as {len(self._streak)} failed '
                f'in a row. Check that the hosts can migrate to each other.'
            )

    def _halt(self, step: _Step, why: str) -> None:
        self.halted = f'No more moves were started. {step.server.id}: {why}.'
        self._end(step, Action.FAILED, why)

    def _end(self, step: _Step, action: Action, detail: str) -> None:
        ended = dataclasses.replace(step, action=action, detail=detail)
        self.results[step.server.id] = ended
        self.history.settled[step.server.id] = ended
        if action is Action.FAILED:
            self._blocked.add(step.server.host)
        self.tell(ended)


def _patiently(read: Callable[..., _T], *args: object) -> _T:
    """Call a function that only reads, and again while an API is away."""
    for _ in polling.polls(OUTAGE_SECONDS, 10):
        try:
            return read(*args)
        except cloud_api.ApiError as error:
            if error.status and error.status < 500:
                raise
    return read(*args)


def _breaks_label(
    view: cloud_view.View, server: state.Server, host: str
) -> bool:
    there = msgspec.structs.replace(server, host=host)
    alone = msgspec.structs.replace(view.cloud, nodes=[], servers=[there])
    return any(
        each.kind is audit.Kind.LABEL
        for each in audit.findings(cloud_view.View(alone, view.policy))
    )
