"""Choose the child that a task is offered to next."""

import collections
from collections.abc import Iterable
from collections.abc import Sequence
import dataclasses

import numpy as np

from clr_scheduler.cloud import state
from clr_scheduler.cloud import view
from clr_scheduler.common import exception
from clr_scheduler.federation import child as children
from clr_scheduler.federation import messages
from clr_scheduler.federation import settings as all_settings
from clr_scheduler.federation import store
from clr_scheduler.federation import system as systems
from clr_scheduler.federation import vector as vectors
from clr_scheduler.labels import system_vector
from clr_scheduler.labels import task_filters
from clr_scheduler.labels.vectors import AMOUNTS


@dataclasses.dataclass(frozen=True)
class Route:
    child: str
    project: str
    size: messages.Size
    vector: vectors.Vector
    #: What this gateway has there now.
    held: Sequence[store.Attempt]


def choose(
    system: systems.System,
    task: store.Task,
    names: Iterable[str],
    held: Sequence[store.Attempt],
) -> tuple[Route | None, dict[str, str]]:
    """The best of these children, and why each one that is out is out."""
    settings, routes, reasons = system.settings, [], {}
    peer = settings.peers[task.peer]
    for name in names:
        try:
            routes.append(_route(system, peer, task, name, held))
        except (children.Declined, exception.InvalidLabel) as error:
            reasons[name] = str(error)
    if not routes:
        return None, reasons

    columns = _columns(settings, peer, routes)
    seen = settings.policy.task(
        peer.name,
        task.request.label(settings.levels),
        task.request.size.amounts,
    )
    result = task_filters.apply(
        settings.filters, seen, columns, range(len(routes))
    )
    reasons |= {routes[row].child: why for row, why in result.vetoes.items()}
    best = max(
        result.scores,
        key=lambda row: (
            result.scores[row],
            _promise(routes[row].vector, task.request),
            -columns('load')[row],
        ),
        default=None,
    )
    return None if best is None else routes[best], reasons


def exceeds_share(
    peer: all_settings.Peer,
    task: store.Task,
    advert: messages.Advert,
    held: Iterable[store.Attempt],
    size: messages.Size,
) -> str | None:
    """A parent can't see hidden totals, so its tenants' shares count here."""
    peers = [each for each in held if each.peer == peer.name]
    tenants = [each for each in peers if each.tenant == task.tenant]
    for whose, attempts, part in (
        ('peer', peers, 1.0),
        ('tenant', tenants, task.request.share),
    ):
        sizes = [size, *(each.size for each in attempts)]
        for field in AMOUNTS:
            stats = advert.vector.overall(field)
            # Hosts on shared storage have no disk of their own.
            if not stats or not stats.total:
                continue
            most = part * peer.limits.share * advert.share * stats.total
            if sum(getattr(each, field) for each in sizes) > most + 1e-6:
                return f"it is past the {whose}'s share of {most:.1f} {field}"
    return None


def _route(
    system: systems.System,
    peer: all_settings.Peer,
    task: store.Task,
    name: str,
    held: Sequence[store.Attempt],
) -> Route:
    child = system.children[name]
    if not child.fresh:
        raise children.Declined('its vector is stale')
    if not peer.clearance.dominates(
        task.request.label(system.settings.levels)
    ):
        raise children.Declined("the peer's clearance has been lowered")
    size, advert = child.quote(task), child.outlook(peer)
    there = [each for each in held if each.child == name]
    if why := exceeds_share(peer, task, advert, there, size):
        raise children.Declined(why)
    pool = child.projects(peer)
    project = '' if pool is None else _project(pool, task, held)
    return Route(name, project, size, advert.vector, there)


def _project(
    pool: list[str], task: store.Task, held: Iterable[store.Attempt]
) -> str:
    """A project holds one tenant at a time, as its instances share hosts."""
    users = collections.defaultdict(set)
    for each in held:
        users[each.project].add((each.peer, each.tenant))
    for wanted in {(task.peer, task.tenant)}, set():
        for project in pool:
            if users[project] == wanted:
                return project
    raise children.Declined(
        "other tenants hold all of the peer's projects"
        if pool
        else "none of the peer's projects can be used"
    )


def _promise(vector: vectors.Vector, request: messages.Submission) -> int:
    """2 if the vector shows a fit, 1 if it shows too little, or else 0."""
    wanted: vectors.Labels = {
        'image': [request.image],
        'level': [request.level or ''],
        'compartments': request.compartments,
    }
    if any(
        not set(values).issubset(vector.labels.get(key, values))
        for key, values in wanted.items()
    ):
        return 0
    if not vector.classes:
        return 1
    columns = {
        vector.fields.index(f'free_{field}'): getattr(request.size, field)
        for field in AMOUNTS
        if f'free_{field}' in vector.fields
    }
    return 2 * any(
        all(each.stats[n].most >= amount for n, amount in columns.items())
        for each in vector.classes
    )


def _columns(
    settings: all_settings.Settings,
    peer: all_settings.Peer,
    routes: Sequence[Route],
) -> system_vector.Columns:
    """Each child as one large host, in an aggregate of its own name."""

    def totals(prefix: str) -> system_vector.Table:
        stats = [
            [each.vector.overall(prefix + field) for field in AMOUNTS]
            for each in routes
        ]
        return np.array(
            [[s.total if s else 0 for s in r] for r in stats], float
        )

    def untrusted(route: Route) -> list[int]:
        sizes = [
            each.size.amounts
            for each in route.held
            if not settings.policy.project(each.peer).trusted
        ] + [(0, 0, 0) if peer.trusted else route.size.amounts]
        return list(map(sum, zip(*sizes, strict=True)))

    def host(route: Route) -> view.Host:
        labels = {k: ','.join(v) for k, v in route.vector.labels.items()}
        aggregate = state.Aggregate(0, route.child, [], labels)
        return view.Host(route.child, [aggregate])

    return system_vector.Columns(
        list(map(host, routes)),
        [len(each.held) for each in routes],
        lambda: (totals(''), totals('') - totals('free_')),
        lambda: np.array(list(map(untrusted, routes)), float),
    )
