"""Tell where a request may go, with what chance, and why not elsewhere."""

from collections.abc import Iterator
import dataclasses

import numpy as np

from clr_scheduler import placement
from clr_scheduler.cloud import deployment as cloud_deployment
from clr_scheduler.cloud import view as cloud_view
from clr_scheduler.common import exception
from clr_scheduler.conf import startup
from clr_scheduler.labels import admission
from clr_scheduler.operations import eligibility

#: The filters whose work is done here too.
_SEEN = (
    'ComputeFilter',
    'ServerGroupAffinityFilter',
    'ServerGroupAntiAffinityFilter',
    startup.FILTER,
    startup.LABEL_FILTER,
)


@dataclasses.dataclass(frozen=True)
class Verdict:
    """One node's chance of getting the instance."""

    host: str
    node: str
    chance: float
    #: Why the chance is 0.
    reason: str | None


@dataclasses.dataclass(frozen=True)
class Explanation:
    """All that ``clr explain`` reports."""

    label: str | None
    #: Why no host at all would do.
    refusal: str | None
    hosts: list[Verdict]
    #: What may rule out more hosts, and so change the chances.
    unseen: list[str]
    notes: list[str]


def explain(
    view: cloud_view.View,
    deployment: cloud_deployment.Deployment,
    query: eligibility.Query,
) -> Explanation:
    """Work out each node's chance, with the scheduler's own code."""
    checks = eligibility.Checks(view)
    out = checks.service(query.zone) | checks.group_and_source(query)
    for name, short in checks.short_of(query.resources).items():
        for row in np.flatnonzero(short).tolist():
            out.setdefault(row, f'it has too little {name}')

    label, refusal, admitted = None, None, None
    if not deployment.lacks(startup.LABEL_FILTER):
        try:
            label = checks.label_of(query)
        except exception.Refused as reason:
            refusal = str(reason)
            out = dict.fromkeys(range(len(view.nodes)), refusal)
        else:
            admitted = checks.admit(query, label)
            out = admitted.vetoes | out

    chances = {}
    if rows := [row for row in range(len(view.nodes)) if row not in out]:
        ranking = _rank(
            view, checks, deployment.settings, query, rows, admitted
        )
        chances = {rows[at]: each for at, each in ranking.chances.items()}
        out |= {rows[at]: reason for at, reason in _passed_over(ranking)}
    verdicts = [
        Verdict(node.host, node.name, chances.get(row, 0), out.get(row))
        for row, node in enumerate(view.nodes)
    ]
    return Explanation(
        label.describe(view.policy.levels) if label else None,
        refusal or (None if chances else 'every host is ruled out'),
        sorted(verdicts, key=lambda each: -each.chance),
        list(_unseen(checks, deployment, query)),
        list(_notes(deployment, query)),
    )


def _rank(
    view: cloud_view.View,
    checks: eligibility.Checks,
    settings: placement.Settings,
    query: eligibility.Query,
    rows: list[int],
    admitted: admission.Result | None,
) -> placement.Ranking:
    nodes = [view.nodes[row] for row in rows]
    capacity, used = (table[rows] for table in view.reported)
    members = checks.members(query)
    hosts = placement.Hosts(
        node=np.array([node.uuid for node in nodes], dtype=np.bytes_),
        vectors=lambda some: (capacity[some], used[some]),
        running=np.array([bool(view.on(node)) for node in nodes]),
        offered=np.ones(len(rows), dtype=bool),
        own=np.array(
            [
                any(s.project == query.project for s in view.on(n))
                for n in nodes
            ]
        ),
        members=np.array([members[node.host] for node in nodes]),
    )
    if admitted:
        liked = admission.columns(list(map(admitted.preference, rows)))
        hosts = dataclasses.replace(hosts, **liked)
    return placement.rank(hosts, checks.request(query), settings)


def _passed_over(ranking: placement.Ranking) -> Iterator[tuple[int, str]]:
    order, chances = ranking.order, ranking.chances
    for place, row in enumerate(order.rows.tolist()):
        if row in chances:
            continue
        if place < order.open_count:
            yield row, "it is open, but not this project's turn"
        elif order.classes[place]:
            yield row, 'others suit the tier or the server group better'
        else:
            yield row, 'it is not open'


def _unseen(
    checks: eligibility.Checks,
    deployment: cloud_deployment.Deployment,
    query: eligibility.Query,
) -> Iterator[str]:
    if deployment.filters is None:
        yield "any other of Nova's filters"
    yield from (name for name in deployment.filters or () if name not in _SEEN)
    yield "traits, Nova's request filters and max_placement_results"
    yield from (
        f'the resource class {name}'
        for name in query.resources
        if checks.is_unseen(name)
    )
    if query.server:
        yield "cells, and the hypervisors' checks of a move"


def _notes(
    deployment: cloud_deployment.Deployment, query: eligibility.Query
) -> Iterator[str]:
    if deployment.filters is None:
        yield (
            'Without --config-file, the chances are for the default settings '
            'and no secret.'
        )
    if deployment.lacks(startup.FILTER):
        yield f'{startup.FILTER} is off. These are the chances with it on.'
    if deployment.lacks(startup.LABEL_FILTER):
        yield f'{startup.LABEL_FILTER} is off, so labels do not count.'
    if query.server and query.server.hints is None:
        yield (
            "The cloud does not show this server's scheduler hints. One may "
            'have raised its label.'
        )
