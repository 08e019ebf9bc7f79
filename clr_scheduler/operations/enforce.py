"""Turn an audit into a plan of live migrations."""

import collections
from collections.abc import Callable
from collections.abc import Iterator
from collections.abc import Mapping
from collections.abc import Sequence
import dataclasses

import numpy as np

from clr_scheduler import placement
from clr_scheduler.cloud import deployment as cloud_deployment
from clr_scheduler.cloud import state
from clr_scheduler.cloud import view as cloud_view
from clr_scheduler.common import exception
from clr_scheduler.conf import startup
from clr_scheduler.labels import lattice
from clr_scheduler.operations import audit
from clr_scheduler.operations import eligibility
from clr_scheduler.operations import moves
from clr_scheduler.operations import tenancy as cloud_tenancy
from clr_scheduler.operations.moves import Action
from clr_scheduler.placement import model

#: With so many shards, no two tenants are in one.
_SHARD_FOR_EACH = 2**50
#: Task filters are slow, so they judge so many of the best hosts at a time.
_JUDGED_AT_ONCE = 16


@dataclasses.dataclass(frozen=True, kw_only=True)
class Step(moves.Step):
    """What is to be done about a misplaced instance."""

    finding: audit.Finding


def selection(
    view: cloud_view.View,
    servers: Sequence[str],
    projects: Sequence[str],
    hosts: Sequence[str],
) -> Callable[[state.Server], bool]:
    """Return a test for the instances that these names or IDs select.

    An empty list selects all.
    """
    everyone = view.cloud.servers
    owners = {s.project: view.project_name(s.project) for s in everyone}
    wanted = {
        field: {cloud_view.find(kind, each, names) for each in typed}
        for field, kind, typed, names in (
            ('id', 'server', servers, {s.id: s.name for s in everyone}),
            ('project', 'project', projects, view.cloud.projects | owners),
        )
        if typed
    }
    if hosts:
        wanted['host'] = set(map(view.host, hosts))
    known = {
        each.id
        for each in everyone
        if all(getattr(each, field) in wanted[field] for field in wanted)
    }
    # By ID, so that one which has left a chosen host is still checked.
    return lambda server: not wanted or server.id in known


def notes(tenancy: cloud_tenancy.Tenancy) -> list[str]:
    """Return what a reader of a plan should know about the cloud's state."""
    found = [] if audit.sees_hints(tenancy.view.cloud) else [audit.NO_HINTS]
    if tenancy.settings.spill is placement.Spill.REFUSE:
        found += tenancy.notes()
        if tenancy.lacks_key:
            found.append(
                f'{cloud_tenancy.NO_KEY} So the plan counts on no host that '
                f'holds another tenant.'
            )
    return found


def plan(
    tenancy: cloud_tenancy.Tenancy,
    deployment: cloud_deployment.Deployment,
    chosen: Callable[[state.Server], bool],
    history: moves.History | None = None,
) -> list[Step]:
    """Decide what to do about each misplaced instance that is chosen.

    The moves are in the order in which to make them.
    """
    found = [f for f in audit.all_findings(tenancy) if chosen(f.server)]
    planner = _Planner(tenancy, deployment, history or moves.History())
    return list(planner.steps(found))


def outcome(results: Mapping[str, Step], left: Sequence[Step]) -> list[Step]:
    """Join what became of the moves to the plan for the cloud after them."""
    steps = {each.server.id: each for each in left}
    for uuid, step in results.items():
        if uuid in steps and step.action is Action.MOVED:
            detail = f'{step.detail}: {steps[uuid].finding.reason}'
            step = _row(step.finding, Action.FAILED, detail)
        steps[uuid] = step
    return list(steps.values())


@dataclasses.dataclass(frozen=True)
class _Move:
    finding: audit.Finding
    query: eligibility.Query
    label: lattice.Label
    #: The working nodes that its zone and label leave. Moves share these.
    permitted: model.Mask
    reserved: model.Mask
    #: Its label does not match its host's, so no one should come beside it.
    is_stranger: bool


class _Planner:
    def __init__(
        self,
        tenancy: cloud_tenancy.Tenancy,
        deployment: cloud_deployment.Deployment,
        history: moves.History,
    ) -> None:
        self._view, self._history = tenancy.view, history
        # A copy, since planned moves are added to it. Without the key, any
        # other tenant may be of another shard.
        self._checks = eligibility.Checks(
            tenancy.with_shards(_SHARD_FOR_EACH)
            if tenancy.lacks_key
            else tenancy.copy()
        )
        self._no_placement = deployment.why_idle(startup.FILTER)
        self._bad = np.array(
            [node.host in history.bad_hosts for node in self._view.nodes], bool
        )
        #: How many strangers are yet to leave each node.
        self._strangers = np.zeros(len(self._view.nodes), dtype=int)

    def steps(self, findings: Sequence[audit.Finding]) -> Iterator[Step]:
        """Yield a step for each finding. Hosts lose strangers, then fill."""
        todo, stuck = [], []
        for finding in findings:
            move = self._prepare(finding)
            if isinstance(move, Step):
                yield move
            elif obstacle := moves.obstacle(self._view, finding.server):
                stuck.append((move, obstacle))
            elif tried := self._history.obstacle(finding.server):
                stuck.append((move, tried))
            else:
                todo.append(move)
                self._count(move, 1)

        yield from self._in_order(todo)
        for move, obstacle in stuck:
            found = self._destination(move)
            yield (
                _row(move.finding, Action.NOWHERE, found)
                if isinstance(found, str)
                else _row(move.finding, obstacle.action, obstacle.detail)
            )

    def _in_order(self, todo: list[_Move]) -> Iterator[Step]:
        """Yield a step for each move, clearing one host after another."""
        had_strangers, nowhere = self._strangers > 0, []
        masks = {id(move.permitted): move.permitted for move in todo}
        after = {
            key: frozenset(
                self._view.nodes[row].host
                for row in np.flatnonzero(mask & had_strangers)
            )
            for key, mask in masks.items()
        }
        forced = None
        while todo:
            risky = {k: self._strangers[m].any() for k, m in masks.items()}
            left = collections.Counter(m.finding.server.host for m in todo)
            todo.sort(
                key=lambda m: (
                    risky[id(m.permitted)],
                    left[m.finding.server.host],
                )
            )
            later: list[_Move] = []
            no_room: set[tuple[int, int]] = set()
            for move in todo:
                may_risk = move.finding.server.host == forced
                found = self._try(move, may_risk, no_room)
                if found is None:
                    later.append(move)
                elif isinstance(found, str):
                    nowhere.append(move)
                else:
                    yield self._step(move, *found, after[id(move.permitted)])
            # If each would land beside a stranger, one host's go anyhow.
            is_stuck = len(later) == len(todo)
            forced = later[0].finding.server.host if is_stuck else None
            todo = later
        # The other moves may have made room.
        for move in nowhere:
            found = self._destination(move)
            if isinstance(found, str):
                yield _row(move.finding, Action.NOWHERE, found)
            else:
                yield self._step(move, *found, after[id(move.permitted)])

    def _try(
        self, move: _Move, may_risk: bool, no_room: set[tuple[int, int]]
    ) -> tuple[int, bool] | str | None:
        """Return a destination, or None to wait for strangers to leave."""
        usage = self._checks.usage
        size = usage.size(move.finding.server)
        if not may_risk:
            # Ranking is slow, and needless while no clear host has room.
            if (kind := (id(move.permitted), id(size))) in no_room:
                return None
            clear = move.permitted & (self._strangers == 0)
            is_risky = self._strangers[move.permitted].any()
            if is_risky and not (clear & usage.fits(size)).any():
                no_room.add(kind)
                return None
        found = self._destination(move)
        if may_risk or isinstance(found, str):
            return found
        return None if self._strangers[found[0]] else found

    def _count(self, move: _Move, change: int) -> None:
        server = move.finding.server
        row = self._view.rows.get((server.host, server.node))
        if move.is_stranger and row is not None:
            self._strangers[row] += change

    def _prepare(self, finding: audit.Finding) -> _Move | Step:
        """Return a move to find a host for, or else what to do instead."""
        server = finding.server
        if finding.kind is audit.Kind.UNDETERMINED:
            why = f'it may be in order: {finding.reason}.'
            return _row(finding, Action.LEAVE, why)
        obstacle = moves.obstacle(self._view, server)
        if obstacle and (
            obstacle.action is Action.WAIT or server.status == 'SOFT_DELETED'
        ):
            return _row(finding, obstacle.action, obstacle.detail)
        if finding.kind is audit.Kind.DEDICATED and self._no_placement:
            return _row(
                finding,
                Action.LEAVE,
                f'{self._no_placement}, so it could land beside others again. '
                f'Change that first.',
            )
        query = eligibility.Query.to_move(server)
        try:
            label = self._checks.label_of(query)
        except exception.Refused:
            return _row(
                finding,
                Action.NOWHERE,
                'no host may take it. Correct the policy, or ask its owner to '
                'remove it.',
            )
        refusal = self._view.host_refusal(server.host, label, server.project)
        if finding.kind is audit.Kind.CLEARANCE and not refusal:
            return _row(
                finding,
                Action.NOWHERE,
                'no move would help. Clear its project in the policy, or ask '
                'its owner to remove it.',
            )
        masks = self._checks.permitted(server, label, server.zone)
        return _Move(finding, query, label, *masks, bool(refusal))

    def _step(
        self, move: _Move, row: int, named: bool, after: frozenset[str]
    ) -> Step:
        finding, server = move.finding, move.finding.server
        self._checks.move(server, row)
        self._count(move, -1)
        if not named:
            detail = 'to a host that the scheduler chooses'
            return Step(
                server, Action.MOVE, detail, None, after, finding=finding
            )
        host = self._view.nodes[row].host
        detail = f'to {host}, since others hold instances that must leave'
        return Step(
            server,
            Action.MOVE,
            detail,
            host,
            frozenset([host]),
            finding=finding,
        )

    def _destination(self, move: _Move) -> tuple[int, bool] | str:
        """Return a row and whether to name it, or else why there is none."""
        checks, server = self._checks, move.finding.server
        allowed = move.permitted.copy()
        if not allowed.any():
            if checks.offers.unsuited(server):
                return (
                    f'no working host suits both its label and its flavor. '
                    f'See "clr explain --server {server.id}".'
                )
            return 'no working host may take it. Label one.'
        allowed[list(checks.group_and_source(move.query))] = False
        if not allowed.any():
            return (
                'its server group, or its being there now, rules out every '
                'host that may take it. Add a host, or move the group by hand.'
            )
        allowed &= checks.usage.fits(checks.usage.size(server))
        if not allowed.any():
            return 'the hosts that may take it are full. Add one.'
        rows = np.flatnonzero(allowed)
        ranking = checks.rank(move.query, rows)
        if not len(ranking.rows):
            reasons = ', or '.join(ranking.forbidden)
            return (
                f'every host with room is forbidden: {reasons}. Add a host, '
                f'or empty one.'
            )
        # A tier comes before all else.
        order = ranking.rows[
            np.argsort(~move.reserved[rows[ranking.rows]], kind='stable')
        ]
        ranked, steps = rows[order], ranking.order.steps
        safe = self._strangers[ranked] == 0
        # A named host may fail where the scheduler would find another.
        if not (safe.all() or server.id in self._history.refused):
            safe &= ~self._bad[ranked]
            if steps is not None and steps[order[0]] < placement.Step.MIXED:
                # A spill would last, and the stranger will soon be gone.
                safe &= steps[order] < placement.Step.MIXED
            if (row := self._first_admitted(move, ranked[safe])) is not None:
                return row, True
        if (row := self._first_admitted(move, ranked)) is not None:
            return row, False
        return 'task filters veto every host with room. Add one.'

    def _first_admitted(self, move: _Move, rows: model.Indexes) -> int | None:
        if not self._view.policy.filters:
            return int(rows[0]) if len(rows) else None
        for start in range(0, len(rows), _JUDGED_AT_ONCE):
            some = rows[start : start + _JUDGED_AT_ONCE]
            scores = self._checks.admit(move.query, move.label, some).scores
            if scores:
                return int(some[max(sorted(scores), key=scores.__getitem__)])
        return None


def _row(finding: audit.Finding, action: Action, detail: str) -> Step:
    return Step(finding.server, action, detail, finding=finding)
