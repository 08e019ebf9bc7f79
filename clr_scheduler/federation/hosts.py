"""Summarize a cloud's hosts, and build the vector that a viewer may see."""

import collections
from collections.abc import Callable
from collections.abc import Collection
from collections.abc import Iterable
from collections.abc import Sequence
import dataclasses

import numpy as np

from clr_scheduler.cloud import state
from clr_scheduler.cloud import view as cloud_view
from clr_scheduler.common import exception
from clr_scheduler.common import text
from clr_scheduler.federation import vectors
from clr_scheduler.labels import host_labels
from clr_scheduler.labels import lattice
from clr_scheduler.labels import policy


@dataclasses.dataclass(frozen=True, slots=True)
class HostSummary:
    """What a vector needs to know of one compute node."""

    uuid: str
    #: The names of its service and its node, normalized.
    names: frozenset[str]
    aggregates: frozenset[str]
    zone: str
    works: bool
    label: host_labels.Reading
    #: A value for each of vectors.FIELDS.
    amounts: Sequence[int]

    def has_room(self, size: Sequence[int]) -> bool:
        """Tell whether it works, and has this many vCPUs and MiB free."""
        free = dict(zip(vectors.FIELDS, self.amounts, strict=True))
        return (
            self.works
            and free['free_vcpus'] >= size[0]
            and free['free_memory_mb'] >= size[1]
        )


@dataclasses.dataclass(frozen=True)
class Viewer:
    """Whom a vector is for. The owner has no clearance, and sees all."""

    clearance: lattice.Label | None = None
    tier: str | None = None

    def may_use(self, host: host_labels.Reading) -> bool:
        """Tell whether such a host takes any label within the clearance."""
        if isinstance(host, str):
            return False
        return self.clearance is None or not host.refusal(
            _highest(host).meet(self.clearance), self.tier
        )


def protects(host: host_labels.Reading, label: lattice.Label) -> bool:
    """Tell whether a host's label is high enough for a task's."""
    return not isinstance(host, str) and _highest(host).dominates(label)


def _highest(host: lattice.HostLabel) -> lattice.Label:
    return lattice.Label(host.max_level, host.compartments)


def summarize(cloud: state.Cloud, levels: lattice.Levels) -> list[HostSummary]:
    """Return a summary of each of a cloud's compute nodes."""
    view = cloud_view.View(cloud, policy.Policy(levels))
    capacity, used = (
        view.sizes(
            [
                {name: getattr(each, part) for name, each in owned.items()}
                for owned in (node.resources for node in view.nodes)
            ]
        )
        for part in ('capacity', 'used')
    )
    table = np.hstack([capacity, capacity - used]).clip(0, vectors.MAX_AMOUNT)
    return [
        HostSummary(
            node.uuid,
            frozenset(map(text.normalize, [node.host, node.name])),
            frozenset(
                text.normalize(each.name)
                for each in view.hosts[node.host].aggregates
            ),
            node.zone,
            node.works and bool(node.resources),
            view.labels[node.host],
            amounts,
        )
        for node, amounts in zip(
            view.nodes, table.astype(int).tolist(), strict=True
        )
    ]


def select(
    cloud: state.Cloud, names: Collection[str], aggregates: Collection[str]
) -> 'HostSet':
    """Return the set of the named hosts and the named aggregates' hosts.

    An unknown name raises, since a typo could expose a host.
    """
    known = {
        'host': {
            text.normalize(n) for e in cloud.nodes for n in (e.host, e.name)
        },
        'aggregate': {text.normalize(each.name) for each in cloud.aggregates},
    }
    for kind, wanted in ('host', names), ('aggregate', aggregates):
        for name in wanted:
            if text.normalize(name) not in known[kind]:
                listing = 'hypervisor' if kind == 'host' else kind
                raise exception.ClrError(
                    f'The cloud has no {kind} {text.quote(name)}. '
                    f'"openstack {listing} list" shows the names.'
                )
    return HostSet.of(names, aggregates)


@dataclasses.dataclass(frozen=True)
class HostSet:
    """Hosts that are chosen by their own names or their aggregates'."""

    names: frozenset[str]
    aggregates: frozenset[str]

    @classmethod
    def of(cls, names: Iterable[str], aggregates: Iterable[str]) -> 'HostSet':
        """Build it from names in any spelling."""
        return cls(
            frozenset(map(text.normalize, names)),
            frozenset(map(text.normalize, aggregates)),
        )

    def __contains__(self, host: HostSummary) -> bool:
        return self.overlaps(host)

    def overlaps(self, host: 'HostSummary | HostSet') -> bool:
        """Tell whether the two have a name or an aggregate in common."""
        return not (
            self.names.isdisjoint(host.names)
            and self.aggregates.isdisjoint(host.aggregates)
        )


def describe(
    hosts: Iterable[HostSummary],
    levels: lattice.Levels,
    viewer: Viewer,
    min_hosts: int,
) -> vectors.Vector:
    """Build the exact vector of the working hosts that a viewer could use."""
    groups = collections.defaultdict(list)
    for host in hosts:
        if host.works and isinstance(host.label, lattice.HostLabel):
            groups[host.label].append(host.amounts)
    return merge_visible(
        (
            (label, vectors.condense(rows).hiding(min_hosts))
            for label, rows in groups.items()
        ),
        levels,
        viewer,
    )


def merge_visible(
    parts: Iterable[tuple[lattice.HostLabel, vectors.Vector]],
    levels: lattice.Levels,
    viewer: Viewer,
) -> vectors.Vector:
    """Label and merge the vectors of those hosts that a viewer could use."""
    return vectors.merge(
        [
            vector.labelled(_visible_labels(label, levels, viewer))
            for label, vector in parts
            if vector.classes and viewer.may_use(label)
        ]
    )


def owner_vector(
    cloud: state.Cloud,
    levels: lattice.Levels,
    *,
    names: Collection[str],
    aggregates: Collection[str],
    min_hosts: int,
    warn: Callable[[str], object],
) -> vectors.Vector:
    """Build the vector that the cloud's owner sees.

    Names or aggregates, if given, limit it to those hosts. ``warn`` is told of
    working hosts that are left out.
    """
    chosen = summarize(cloud, levels)
    if names or aggregates:
        selected = select(cloud, names, aggregates)
        chosen = [each for each in chosen if each in selected]
    vector = describe(chosen, levels, Viewer(), min_hosts)
    working = [each for each in chosen if each.works]
    unread = [each.label for each in working if isinstance(each.label, str)]
    if unread:
        warn(
            f'{len(unread)} hosts are left out, as {unread[0]} If the policy '
            f'has levels of its own, give --policy-file.'
        )
    if hidden := len(working) - len(unread) - vector.count:
        warn(
            f'{hidden} hosts are left out, as fewer than {min_hosts} have the '
            f'same label. --min-hosts 1 shows them.'
        )
    return vector


def _visible_labels(
    host: lattice.HostLabel, levels: lattice.Levels, viewer: Viewer
) -> dict[str, Iterable[str]]:
    """Return a host's labels as the viewer sees them."""
    best, tiers = _highest(host), host.tiers
    if viewer.clearance is not None:
        best = best.meet(viewer.clearance)
        tiers &= {viewer.tier}
    return {
        'level': levels[host.level : best.level + 1],
        'compartments': best.compartments,
        'tier': tiers,
    }
