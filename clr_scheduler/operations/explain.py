"""Tell where a request may go, with what chance, and why not elsewhere."""

from collections.abc import Iterator
import dataclasses

import numpy as np

from clr_scheduler import placement
from clr_scheduler.cloud import deployment as cloud_deployment
from clr_scheduler.cloud import state
from clr_scheduler.common import exception
from clr_scheduler.conf import startup
from clr_scheduler.operations import audit
from clr_scheduler.operations import eligibility
from clr_scheduler.operations import tenancy as cloud_tenancy
from clr_scheduler.placement import model

#: The filters whose work is done here too.
_SEEN = (
    'ComputeFilter',
    'ServerGroupAffinityFilter',
    'ServerGroupAntiAffinityFilter',
    startup.FILTER,
    startup.LABEL_FILTER,
)
#: What a host is to the instance's shard, in words.
STEPS = {
    placement.Step.HOME: 'a home host that holds only its shard',
    placement.Step.EMPTY_HOME: 'an empty home host',
    placement.Step.BORROWED: 'a borrowed host that holds only its shard',
    placement.Step.EMPTY: 'an empty host of another home',
    placement.Step.MIXED: 'a host that is mixed already',
    placement.Step.FOREIGN: "another shard's host",
}


@dataclasses.dataclass(frozen=True)
class Verdict:
    """One node's chance of getting the instance."""

    host: str
    node: str
    #: None if the node is not ruled out, and the key is not known.
    chance: float | None
    #: Why the chance is 0.
    reason: str | None
    #: One of STEPS, if the node got as far as the sharded draw.
    step: str | None = None


@dataclasses.dataclass(frozen=True)
class Current:
    """Where an existing instance is, and what is wrong with that."""

    host: str
    finding: str | None


@dataclasses.dataclass(frozen=True)
class Explanation:
    """All that ``clr explain`` reports."""

    label: str | None
    #: Why no host at all would do.
    refusal: str | None
    #: Whether it would share a host with another shard. None if there are no
    #: shards, no key or no host.
    spills: bool | None
    on_probation: bool
    hosts: list[Verdict]
    current: Current | None
    #: What may rule out more hosts, and so change the chances.
    unseen: list[str]
    notes: list[str]


def explain(
    tenancy: cloud_tenancy.Tenancy,
    deployment: cloud_deployment.Deployment,
    query: eligibility.Query,
) -> Explanation:
    """Work out each node's chance, with the scheduler's own code."""
    view, tenant = tenancy.view, tenancy.tenant(query.project)
    # What is forbidden even with one shard is forbidden under any key.
    checks = eligibility.Checks(
        tenancy.with_shards(1) if tenancy.lacks_key else tenancy
    )
    out = checks.service(query.zone) | checks.group_and_source(query)
    for name, short in checks.usage.short_of(query.resources).items():
        for row in np.flatnonzero(short).tolist():
            out.setdefault(row, f'it has too little {name}')

    label, admitted, refusal = None, None, None
    if not deployment.why_idle(startup.LABEL_FILTER):
        try:
            label = checks.label_of(query)
        except exception.Refused as reason:
            refusal = str(reason)
        else:
            admitted = checks.admit(query, label, np.arange(len(view.nodes)))
            out = admitted.vetoes | out
    if refusal:
        out = dict.fromkeys(range(len(view.nodes)), refusal)

    verdicts = {
        row: Verdict(view.nodes[row].host, view.nodes[row].name, 0, reason)
        for row, reason in out.items()
    }
    spills = None
    if rows := [row for row in range(len(view.nodes)) if row not in out]:
        liked = list(map(admitted.preference, rows)) if admitted else []
        ranking = checks.rank(query, np.array(rows), liked)
        nodes = [view.nodes[row] for row in rows]
        judged = _verdicts(ranking, nodes, tenancy.lacks_key)
        verdicts |= zip(rows, judged, strict=True)
        if len(ranking.rows) and not tenancy.lacks_key:
            step = ranking.step(ranking.rows[0])
            spills = None if step is None else step >= placement.Step.MIXED
    hosts = sorted(
        (verdicts[row] for row in sorted(verdicts)),
        key=lambda each: (each.reason is not None, -(each.chance or 0)),
    )
    if not refusal and all(each.reason for each in hosts):
        refusal = 'every host is ruled out'
    return Explanation(
        label.describe(view.policy.levels) if label else None,
        refusal,
        spills,
        tenancy.is_sharded and tenant.on_probation,
        hosts,
        _current(tenancy, query.server) if query.server else None,
        list(_unseen(checks, deployment, query)),
        list(_notes(tenancy, deployment, query)),
    )


def _verdicts(
    ranking: placement.Ranking, nodes: list[state.Node], lacks_key: bool
) -> Iterator[Verdict]:
    forbidden = {
        row: reason
        for reason, rows in reversed(ranking.forbidden.items())
        # Hoarding depends on whether its own shard has room.
        if not (lacks_key and reason == model.HOARDING)
        for row in np.flatnonzero(rows).tolist()
    }
    chances, reasons = ranking.chances, dict(_passed_over(ranking)) | forbidden
    for row, node in enumerate(nodes):
        if lacks_key:
            chance = 0 if row in forbidden else None
            yield Verdict(node.host, node.name, chance, forbidden.get(row))
        else:
            step = ranking.step(row)
            yield Verdict(
                node.host,
                node.name,
                chances.get(row, 0),
                reasons.get(row),
                None if step is None else STEPS[step],
            )


def _passed_over(ranking: placement.Ranking) -> Iterator[tuple[int, str]]:
    order, chances = ranking.order, ranking.chances
    for place, row in enumerate(order.rows.tolist()):
        if row in chances:
            continue
        step = ranking.step(row)
        if place < order.open_count:
            yield row, "it is open, but not this project's turn"
        elif not order.classes[place]:
            yield row, 'it is not open'
        elif step is not None and step >= placement.Step.MIXED:
            yield row, 'that would be a spill, and there are better hosts'
        else:
            yield row, 'others suit the tier or the server group better'


def _current(tenancy: cloud_tenancy.Tenancy, server: state.Server) -> Current:
    reasons = (
        each.reason
        for each in audit.all_findings(tenancy)
        if each.server is server
    )
    return Current(server.host, next(reasons, None))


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
        if checks.usage.is_unseen(name)
    )
    if query.server:
        yield "cells, and the hypervisors' checks of a move"


def _notes(
    tenancy: cloud_tenancy.Tenancy,
    deployment: cloud_deployment.Deployment,
    query: eligibility.Query,
) -> Iterator[str]:
    if tenancy.lacks_key:
        yield (
            f'{cloud_tenancy.NO_KEY} So there are no chances, and more hosts '
            f'may be ruled out.'
        )
    yield from tenancy.notes()
    if deployment.filters is None:
        yield (
            'Without --config-file, the chances are for the default settings.'
        )
    if why := deployment.why_idle(startup.FILTER):
        yield f'{why}. These are the chances once it is in force.'
    if why := deployment.why_idle(startup.LABEL_FILTER):
        yield f'{why}, so labels do not count.'
    if query.server and query.server.hints is None:
        yield (
            "The cloud does not show this server's scheduler hints. One may "
            'have raised its label.'
        )
