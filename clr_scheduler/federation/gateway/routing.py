"""Choose the child that a task is offered to next."""

import collections
from collections.abc import Iterable
from collections.abc import Sequence
import dataclasses
import enum

import numpy as np

from clr_scheduler.cloud import state
from clr_scheduler.common import exception
from clr_scheduler.federation import config
from clr_scheduler.federation import messages
from clr_scheduler.federation import records
from clr_scheduler.federation import vectors
from clr_scheduler.federation.children import base
from clr_scheduler.federation.gateway import virtual_system
from clr_scheduler.labels import host_labels
from clr_scheduler.labels import system_vector
from clr_scheduler.labels import task_filters
from clr_scheduler.labels import vectors as label_vectors


class Fit(enum.IntEnum):
    """How well a child seems to suit a task, from worst to best."""

    NOT_OFFERED = enum.auto()
    #: A blurred vector shows the average host, so another may have room.
    NO_ROOM_SHOWN = enum.auto()
    NO_HOSTS_SHOWN = enum.auto()
    ROOM = enum.auto()


@dataclasses.dataclass(frozen=True)
class Route:
    """A child that could take a task, with the project and size there."""

    child: str
    project: str
    size: messages.Size
    advert: messages.Advert
    #: This gateway's attempts that hold something at the child.
    held: Sequence[records.Attempt]


def choose(
    system: virtual_system.VirtualSystem,
    task: records.Task,
    names: Iterable[str],
    held: Sequence[records.Attempt],
) -> tuple[Route | None, dict[str, str]]:
    """Return the best of the named children, and why any was ruled out."""
    settings, routes, reasons = system.settings, [], {}
    peer = settings.peers[task.peer]
    for name in names:
        try:
            routes.append(_route(system, peer, task, name, held))
        except (base.Declined, exception.InvalidLabel) as error:
            reasons[name] = str(error)
    if not routes:
        return None, reasons

    columns = _columns(settings, peer, routes)
    seen = settings.policy.task(
        peer.name,
        task.submission.label(settings.levels),
        task.submission.size.amounts,
    )
    result = task_filters.apply(
        settings.filters, seen, columns, range(len(routes))
    )
    reasons |= {routes[row].child: why for row, why in result.vetoes.items()}
    best = max(
        result.scores,
        key=lambda row: (
            result.scores[row],
            _fit(routes[row].advert, task.submission),
            -columns('load')[row] - _unseen_load(system, routes[row]),
        ),
        default=None,
    )
    return None if best is None else routes[best], reasons


def exceeds_share(
    peer: config.Peer,
    task: records.Task,
    capacity: Sequence[float],
    held: Iterable[records.Attempt],
    size: messages.Size,
) -> str | None:
    """Return why a task would exceed its peer's or tenant's share, or None.

    A tenant's share is checked here because the calling gateway cannot see
    totals that are hidden from it.
    """
    peers = [each for each in held if each.peer == peer.name]
    tenants = [each for each in peers if each.tenant == task.tenant]
    for whose, attempts, part in (
        ('peer', peers, 1.0),
        ('tenant', tenants, task.submission.share),
    ):
        sizes = [size, *(each.size for each in attempts)]
        for field, total in zip(label_vectors.AMOUNTS, capacity, strict=True):
            # Hosts on shared storage have no disk of their own.
            if not total:
                continue
            most = part * peer.limits.share * total
            if sum(getattr(each, field) for each in sizes) > most + 1e-6:
                return f"it is past the {whose}'s share of {most:.1f} {field}"
    return None


def _route(
    system: virtual_system.VirtualSystem,
    peer: config.Peer,
    task: records.Task,
    name: str,
    held: Sequence[records.Attempt],
) -> Route:
    child = system.children[name]
    if not child.fresh:
        raise base.Declined('its vector is stale')
    if not peer.clearance.dominates(
        task.submission.label(system.settings.levels)
    ):
        raise base.Declined("the peer's clearance has been lowered")
    size, advert = child.size_for(task), child.full_advert(peer)
    there = [each for each in held if each.child == name]
    if why := exceeds_share(peer, task, child.capacity(peer), there, size):
        raise base.Declined(why)
    pool = child.projects(peer)
    project = '' if pool is None else _project(pool, task, held)
    return Route(name, project, size, advert, there)


def _project(
    pool: list[str], task: records.Task, held: Iterable[records.Attempt]
) -> str:
    """Choose the tenant's own project, or else a free one.

    A project holds one tenant at a time, as its instances share hosts.
    """
    users = collections.defaultdict(set)
    for each in held:
        users[each.project].add((each.peer, each.tenant))
    for wanted in {(task.peer, task.tenant)}, set():
        for project in pool:
            if users[project] == wanted:
                return project
    raise base.Declined(
        "other tenants hold all of the peer's projects"
        if pool
        else "none of the peer's projects can be used"
    )


def _fit(advert: messages.Advert, submission: messages.Submission) -> Fit:
    """Rank what a child's advert says of its room for a task."""
    vector, sizes = advert.vector, advert.sizes
    wanted: vectors.Labels = {
        'image': [submission.image],
        'level': [submission.level or ''],
        'compartments': submission.compartments,
    }
    if any(
        not set(values).issubset(vector.labels.get(key, values))
        for key, values in wanted.items()
    ) or (sizes and not any(each.holds(submission.size) for each in sizes)):
        return Fit.NOT_OFFERED
    if not vector.classes:
        return Fit.NO_HOSTS_SHOWN
    columns = {
        vector.fields.index(f'free_{field}'): getattr(submission.size, field)
        for field in label_vectors.AMOUNTS
        if f'free_{field}' in vector.fields
    }
    fits = any(
        all(each.stats[n].most >= amount for n, amount in columns.items())
        for each in vector.classes
    )
    return Fit.ROOM if fits else Fit.NO_ROOM_SHOWN


def _unseen_load(system: virtual_system.VirtualSystem, route: Route) -> float:
    """Return the part of a child's vCPUs that our tasks may hold unseen.

    Otherwise all tasks would go to one child until its vector changes.
    """
    stats = route.advert.vector.overall('vcpus')
    if not (system.children[route.child].is_blurred and stats and stats.total):
        return 0
    held = sum(each.size.vcpus for each in route.held)
    return (held + route.size.vcpus) / stats.total


def _columns(
    settings: config.Settings,
    peer: config.Peer,
    routes: Sequence[Route],
) -> system_vector.Columns:
    """Present each child to task filters as one large host.

    That host is in an aggregate that has the child's name.
    """

    def totals(prefix: str) -> system_vector.Table:
        stats = [
            [
                each.advert.vector.overall(prefix + field)
                for field in label_vectors.AMOUNTS
            ]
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

    def host(route: Route) -> host_labels.Member:
        labels = {
            k: ','.join(v) for k, v in route.advert.vector.labels.items()
        }
        aggregate = state.Aggregate(0, route.child, [], labels)
        return host_labels.Member(route.child, [aggregate])

    usage = system_vector.Usage(
        size=lambda: totals(''),
        capacity=lambda: totals(''),
        used=lambda: totals('') - totals('free_'),
        untrusted=lambda: np.array(list(map(untrusted, routes)), float),
        instances=lambda: np.array([len(each.held) for each in routes]),
    )
    return system_vector.Columns(list(map(host, routes)), usage)
