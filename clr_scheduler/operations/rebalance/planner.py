"""Make the plan of a rebalance, and say what it leaves mixed."""

from collections.abc import Iterator
import dataclasses
import functools
import itertools

import msgspec
import numpy as np

from clr_scheduler import placement
from clr_scheduler.cloud import api as cloud_api
from clr_scheduler.cloud import state
from clr_scheduler.common import exception
from clr_scheduler.operations import exposure
from clr_scheduler.operations import moves
from clr_scheduler.operations import tenancy as cloud_tenancy
from clr_scheduler.operations.moves import Action
from clr_scheduler.operations.rebalance import destinations as node_choice
from clr_scheduler.operations.rebalance import layout as plan_layout
from clr_scheduler.operations.rebalance import outcome
from clr_scheduler.operations.rebalance import owners as node_owners
from clr_scheduler.operations.rebalance import scope as plan_scope
from clr_scheduler.operations.rebalance import shortcut
from clr_scheduler.operations.rebalance import sweep
from clr_scheduler.operations.rebalance.layout import Guest

#: Limits on the search, in a pool where hosts stay mixed.
_MOST_SWEEPS = 6
_MOST_RERUNS = 4


@dataclasses.dataclass(frozen=True)
class Plan:
    """The moves of a rebalance in order, and what they can't mend."""

    steps: list[moves.Step]
    #: The instances that keep hosts mixed after all the moves, each with why.
    left: list[moves.Step]
    #: For each move, whether its host holds another shard: then, and for good.
    beside_strangers: list[bool]
    stays_mixed: list[bool]
    #: How many moves a second run would add. Some move an instance again.
    second_run: int
    #: The hosts that an unfinished migration keeps mixed.
    held: list[str]


def plan(
    tenancy: cloud_tenancy.Tenancy,
    scope: plan_scope.Scope,
    history: moves.History | None = None,
    progress: cloud_api.Progress = lambda *_: None,
) -> Plan:
    """Plan a rebalance. The same cloud always gives the same plan."""
    if tenancy.lacks_key:
        raise exception.ClrError(
            f'{cloud_tenancy.NO_KEY} Give --os-cloud. Or plan on a snapshot '
            f"with a copy of nova.conf whose secret is that aggregate's UUID."
        )
    progress('Planning', 0)
    history = history or moves.History()
    pools, layouts, second_run = scope.pools(tenancy.view), [], 0
    for nodes in pools:
        part = tenancy if len(pools) == 1 else _part(tenancy, nodes)
        layout, more = _final(part, scope, history, progress)
        layouts.append(layout)
        second_run += more
    # A stretch that cuts the most for its length is first, whatever its pool.
    ordered = [
        (layout, move)
        for _, layout, stretch in sorted(
            (each for layout in layouts for each in _stretches(layout)),
            key=lambda each: each[0],
        )
        for move in stretch
    ]
    return Plan(
        [_step(layout, move) for layout, move in ordered],
        [step for layout in layouts for step in _left(layout)],
        [move.strangers > 0 for _, move in ordered],
        [layout.is_beside_strangers(move.guest) for layout, move in ordered],
        second_run,
        [host for layout in layouts for host in _held(layout)],
    )


def under_way(tenancy: cloud_tenancy.Tenancy) -> list[moves.Step]:
    """Return a step for each live migration that has not ended."""
    view = tenancy.view
    return [
        step
        for server in view.cloud.servers
        if (step := moves.obstacle(view, server))
        and step.action is Action.WAIT
    ]


def _part(
    tenancy: cloud_tenancy.Tenancy, nodes: list[state.Node]
) -> cloud_tenancy.Tenancy:
    """Return a cloud of these nodes alone, with the same tenants."""
    view = tenancy.view
    kept = {each.id for node in nodes for each in view.on(node)}
    groups = [g for g in view.cloud.groups if not kept.isdisjoint(g.members)]
    kept.update(member for each in groups for member in each.members)
    cloud = msgspec.structs.replace(
        view.cloud,
        nodes=nodes,
        servers=[each for each in view.cloud.servers if each.id in kept],
        groups=groups,
        first_launches=view.first_launches,
    )
    return tenancy.of(cloud)


def _final(
    tenancy: cloud_tenancy.Tenancy,
    scope: plan_scope.Scope,
    history: moves.History,
    progress: cloud_api.Progress,
) -> tuple[plan_layout.Layout, int]:
    """Plan one pool. Also return how many moves a second run would add.

    Where hosts stay mixed, that run may find a better end, by moving some
    instances again. Going straight there leaves it nothing to do.
    """
    layout = _planned(tenancy, scope, history, progress)
    reruns_left = _MOST_RERUNS
    while layout.moves and layout.exposure:
        steps = [_step(layout, move) for move in layout.moves]
        after = outcome.after(tenancy, steps)
        more = _planned(after, scope, history, progress).moves
        if not (more and reruns_left and shortcut.join(layout, more)):
            return layout, len(more)
        reruns_left -= 1
    return layout, 0


def _stretches(
    layout: plan_layout.Layout,
) -> list[tuple[float, plan_layout.Layout, list[plan_layout.Move]]]:
    """Cut the moves into stretches, each of which gains less than the last.

    Each comes with its change in exposure for one move.
    """
    curve = [layout.first_exposure, *(each.exposure for each in layout.moves)]

    def slope(start: int, end: int) -> float:
        return (curve[end] - curve[start]) / (end - start)

    cuts = [0]
    for end in range(1, len(curve)):
        while len(cuts) > 1 and slope(cuts[-1], end) <= slope(*cuts[-2:]):
            cuts.pop()
        cuts.append(end)
    return [
        (slope(start, end), layout, layout.moves[start:end])
        for start, end in itertools.pairwise(cuts)
    ]


def _planned(
    tenancy: cloud_tenancy.Tenancy,
    scope: plan_scope.Scope,
    history: moves.History,
    progress: cloud_api.Progress,
) -> plan_layout.Layout:
    """Return a layout with the moves that leave the least exposure."""
    layout = plan_layout.Layout(tenancy, scope, history)
    by_gain = _by_gain(layout)
    _sweep(layout, by_gain, False, progress)
    if _is_unfinished(layout):
        # Where room is short, packing counts for more than the order of gains.
        first, reached = list(layout.moves), _score(layout)
        layout.cut(0)
        _sweep(layout, _by_size(layout, by_gain), True, progress)
        if _score(layout) >= reached:
            layout.restore(first)
    return layout


def _sweep(
    layout: plan_layout.Layout,
    order: list[Guest],
    tight: bool,
    progress: cloud_api.Progress,
) -> None:
    """Sweep the layout for as long as that cuts its exposure."""
    rank = {guest: place for place, guest in enumerate(order)}
    destinations = node_choice.Destinations(layout, tight)
    tell = functools.partial(
        progress, 'Planning a tighter packing' if tight else 'Planning'
    )
    may_spill = layout.tenancy.settings.spill is placement.Spill.ALLOW
    stuck: set[Guest] = set()
    for _ in range(_MOST_SWEEPS):
        if not layout.exposure:
            return
        count, before = len(layout.moves), layout.exposure
        blockers = sweep.Sweep(layout, destinations, rank, stuck, tell).run()
        # Moves that made way for others, which then found none, are dropped.
        ends = {
            move.exposure: place
            for place, move in enumerate(layout.moves[count:], count + 1)
            if may_spill or move.is_settled
        } | {before: count}
        layout.cut(ends[min(ends)])
        if min(ends) < before:
            stuck = set()
        elif blockers:
            stuck |= blockers
        else:
            return


def _by_gain(layout: plan_layout.Layout) -> list[Guest]:
    """Order the instances by how many pairs of projects their moves part.

    A pair that meets through several instances is parted only by all of them,
    so each counts for a share.
    """
    tenancy = layout.tenancy
    beside = {
        e.project: e.neighbours for e in exposure.by_project(layout.view)
    }
    gains: dict[Guest, float] = {}
    for guests in layout.guests:
        shards = {each.server.project: each.shard for each in guests}
        of_project = {
            project: sum(
                1 / beside[project][other]
                for other, theirs in shards.items()
                if theirs != tenancy.shard(project)
            )
            for project in shards
        }
        for guest in guests:
            gains[guest] = guest.weight * of_project[guest.server.project]
    return sorted(
        gains,
        key=lambda each: (each.side != plan_layout.MISPLACED, -gains[each]),
    )


def _by_size(layout: plan_layout.Layout, order: list[Guest]) -> list[Guest]:
    """Put first the instances that are hardest to place."""
    total = np.maximum(layout.checks.usage.vectors().sum(axis=0), 1)
    return sorted(
        order,
        key=lambda each: (
            layout.checks.group_of(each.query) is None,
            -(each.size[: len(total)] / total).max(),
        ),
    )


def _score(layout: plan_layout.Layout) -> tuple[int, int]:
    return layout.exposure, len(layout.moves)


def _strangers(layout: plan_layout.Layout) -> Iterator[Guest]:
    """Yield the instances that would have to move for no host to be mixed."""
    owners = node_owners.Owners(layout, ())
    for row, guests in enumerate(layout.guests):
        if layout.is_exposed(row):
            owner = owners.owner[row]
            guards = any(g.weight for g in guests if g.side == owner)
            for guest in guests:
                if guest.side != owner and (guards or guest.weight):
                    yield guest


def _is_unfinished(layout: plan_layout.Layout) -> bool:
    return any(
        each.obstacle is None and each.permitted.any()
        for each in _strangers(layout)
    )


def _step(layout: plan_layout.Layout, move: plan_layout.Move) -> moves.Step:
    to = layout.view.nodes[move.row].host
    return moves.Step(
        move.guest.server, Action.MOVE, f'to {to}', to, frozenset([to])
    )


def _left(layout: plan_layout.Layout) -> Iterator[moves.Step]:
    for guest in _strangers(layout):
        step = guest.obstacle or moves.Step(
            guest.server, Action.NOWHERE, _why_nowhere(layout, guest)
        )
        node = layout.view.nodes[guest.row]
        there = msgspec.structs.replace(
            guest.server, host=node.host, node=node.name
        )
        yield dataclasses.replace(step, server=there)


def _held(layout: plan_layout.Layout) -> list[str]:
    return [
        node.host
        for row, node in enumerate(layout.view.nodes)
        if layout.held[row].keys() - {each.side for each in layout.guests[row]}
        and layout.is_exposed(row)
    ]


def _why_nowhere(layout: plan_layout.Layout, guest: Guest) -> str:
    if guest.side == plan_layout.MISPLACED:
        return (
            'its label forbids this host, and its shard has no other. Run '
            '"clr enforce".'
        )
    if np.count_nonzero(guest.permitted) <= guest.permitted[guest.row]:
        return (
            'no other working host of its zone, cell and label may take it. '
            'Add one.'
        )
    if layout.history.refused.get(guest.server.id):
        return 'its move failed, and no other host of its shard takes it.'
    causes = ['room']
    if layout.checks.group_of(guest.query):
        causes.append('its server group')
    if layout.view.policy.filters:
        causes.append('task filters')
    return (
        f'no host could be freed for its shard, given {" and ".join(causes)}. '
        f'Add hosts, or lower open_hosts.'
    )
