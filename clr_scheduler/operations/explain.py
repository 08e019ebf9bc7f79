"""Tell where a request may go, with what chance, and why not elsewhere."""

from collections.abc import Iterator
import dataclasses

import numpy as np

from clr_scheduler import placement
from clr_scheduler.cloud import deployment as cloud_deployment
from clr_scheduler.cloud import state
from clr_scheduler.cloud import view as cloud_view
from clr_scheduler.common import exception
from clr_scheduler.conf import startup
from clr_scheduler.operations import audit
from clr_scheduler.operations import blind_spots
from clr_scheduler.operations import eligibility
from clr_scheduler.operations import moves
from clr_scheduler.operations import tenancy as cloud_tenancy
from clr_scheduler.placement import model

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
    #: None if the node is not ruled out, and its chance can't be known.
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
class Unplaced:
    """What is known of an instance that is on no host."""

    status: str
    #: Nova's message on why it is in ERROR.
    fault: str | None
    #: The hosts that failed to build it.
    failed_on: list[str]
    #: What that means, and what to do.
    summary: str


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
    unplaced: Unplaced | None
    #: Why the hosts that are not ruled out have no chances.
    doubts: list[str]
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
    shape = query.shape or _shape_of(query)
    request = checks.offers.request(shape)
    if query.shape:
        query = dataclasses.replace(query, resources=request.resources)
    zone = query.zone or (None if query.is_move else view.options.default_zone)
    out = checks.service(zone)
    out = (
        checks.offers.refusals(query.project, shape)
        if query.shape
        else _without_trees(view, query)
    ) | out
    offered = len(view.nodes) - len(out)
    doubts = list(blind_spots.doubts(view, deployment, shape, offered))
    if tenancy.lacks_key:
        doubts.insert(0, cloud_tenancy.NO_KEY)
    out |= checks.group_and_source(query)

    label, admitted, refusal = None, None, request.fault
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
        judged = (
            _undecided(ranking, nodes, tenancy.lacks_key)
            if doubts
            else _verdicts(ranking, nodes, checks.hosts(query, np.array(rows)))
        )
        verdicts |= zip(rows, judged, strict=True)
        if len(ranking.rows) and not doubts:
            step = ranking.step(ranking.rows[0])
            spills = None if step is None else step >= placement.Step.MIXED
    hosts = sorted(
        (verdicts[row] for row in sorted(verdicts)),
        key=lambda each: (each.reason is not None, -(each.chance or 0)),
    )
    if not refusal and all(each.reason for each in hosts):
        refusal = 'every host is ruled out'
    server = query.server
    return Explanation(
        label.describe(view.policy.levels) if label else None,
        refusal,
        spills,
        tenancy.is_sharded and tenant.on_probation,
        hosts,
        _current(tenancy, server) if server and server.host else None,
        _unplaced(server, refusal) if server and not server.host else None,
        [] if refusal else doubts,
        list(blind_spots.unseen(view, deployment, query)),
        list(_notes(tenancy, deployment, query)),
    )


def _shape_of(query: eligibility.Query) -> state.Shape:
    """Return as much of a shape as a snapshot of version 1 or 2 has."""
    return state.Shape('', 0, tuple(query.resources.items()))


def _without_trees(
    view: cloud_view.View, query: eligibility.Query
) -> eligibility.Reasons:
    """Rule out nodes by their own inventories alone."""
    return {
        row: f'it has too little {name}'
        for row, node in enumerate(view.nodes)
        for name, amount in reversed(list(query.resources.items()))
        if (
            not node.resources[name].gives(amount)
            if name in node.resources
            else name in ('VCPU', 'PCPU', 'MEMORY_MB')
        )
    }


def _forbidden(ranking: placement.Ranking, sure: bool) -> eligibility.Reasons:
    return {
        row: reason
        for reason, rows in reversed(ranking.forbidden.items())
        # Hoarding depends on whether its own shard has room.
        if sure or reason != model.HOARDING
        for row in np.flatnonzero(rows).tolist()
    }


def _step(ranking: placement.Ranking, row: int) -> str | None:
    step = ranking.step(row)
    return None if step is None else STEPS[step]


def _undecided(
    ranking: placement.Ranking, nodes: list[state.Node], lacks_key: bool
) -> Iterator[Verdict]:
    forbidden = _forbidden(ranking, sure=False)
    for row, node in enumerate(nodes):
        yield Verdict(
            node.host,
            node.name,
            0 if row in forbidden else None,
            forbidden.get(row),
            None if lacks_key else _step(ranking, row),
        )


def _verdicts(
    ranking: placement.Ranking, nodes: list[state.Node], hosts: placement.Hosts
) -> Iterator[Verdict]:
    chances = ranking.chances
    reasons = dict(_passed_over(ranking, hosts)) | _forbidden(ranking, True)
    for row, node in enumerate(nodes):
        yield Verdict(
            node.host,
            node.name,
            chances.get(row, 0),
            reasons.get(row),
            _step(ranking, row),
        )


def _passed_over(
    ranking: placement.Ranking, hosts: placement.Hosts
) -> Iterator[tuple[int, str]]:
    order, chances = ranking.order, ranking.chances

    def is_worse(column: model.Column | None, row: int) -> bool:
        return column is not None and column[row] > column[order.rows[0]]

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
        elif step is not None and is_worse(hosts.health, row):
            yield row, 'its last known build failed, so it waits for a trial'
        elif step is not None and is_worse(hosts.devices, row):
            yield row, 'it has devices, and hosts with fewer open first'
        else:
            yield row, 'others suit the tier or the server group better'


def _unplaced(server: state.Server, refusal: str | None) -> Unplaced:
    fault, tried = server.fault or None, server.failed_on or []
    if 'SHELVED' in server.status:
        summary = 'It is shelved, and on no host. This is for its unshelving.'
    elif server.status == 'BUILD':
        summary = 'It is still waiting for a host.'
    elif server.status != 'ERROR':
        summary = f'It is {server.status}, and on no host.'
    elif tried or (fault and not fault.startswith(state.NO_VALID_HOST)):
        where = f' on {", ".join(tried)}' if tried else ''
        log = "nova-compute's log there" if tried else "Nova's logs"
        summary = (
            f'Its build failed{where}: see {log}. This is for a new launch '
            f'like it.'
        )
    elif refusal:
        summary = 'It got no host, and a launch like it would get none now.'
    else:
        summary = (
            'It got no host, but not every host is ruled out now. The cloud '
            'has changed since, it was one of a batch that did not all fit, '
            'its host was named, or the cause is not seen here. Search the '
            f"scheduler's log for {server.id}."
        )
    return Unplaced(server.status, fault, tried, summary)


def _current(tenancy: cloud_tenancy.Tenancy, server: state.Server) -> Current:
    reasons = (
        each.reason
        for each in audit.all_findings(tenancy, [server.host])
        if each.server is server
    )
    return Current(server.host, next(reasons, None))


def _notes(
    tenancy: cloud_tenancy.Tenancy,
    deployment: cloud_deployment.Deployment,
    query: eligibility.Query,
) -> Iterator[str]:
    yield from deployment.notes
    server = query.server
    if server and server.host:
        if server.fault:
            yield f"Nova's fault for it: {server.fault}"
        if obstacle := moves.obstacle(tenancy.view, server):
            yield f'It cannot be live-migrated now: {obstacle.detail}'
    yield from tenancy.notes()
    if deployment.filters is None:
        yield (
            'Without --config-file, the chances are for the default settings.'
        )
    if why := deployment.why_idle(startup.FILTER):
        yield f'{why}. These are the chances once it is in force.'
    if why := deployment.why_idle(startup.LABEL_FILTER):
        yield f'{why}, so labels do not count.'
    if server and server.hints is None:
        yield (
            "The cloud does not show this server's scheduler hints. One may "
            'have raised its label.'
        )
