"""A cloud's hosts, and the vector that shows some of them."""

import collections
from collections.abc import Collection
from collections.abc import Iterable
from collections.abc import Sequence
import dataclasses

import numpy as np

from clr_scheduler.cloud import state
from clr_scheduler.cloud import view as cloud_view
from clr_scheduler.common import exception
from clr_scheduler.common import text
from clr_scheduler.federation import vector
from clr_scheduler.labels import host_labels
from clr_scheduler.labels import lattice
from clr_scheduler.labels import policy


@dataclasses.dataclass(frozen=True, slots=True)
class Host:
    #: Its service's and its node's, folded.
    names: frozenset[str]
    aggregates: frozenset[str]
    zone: str
    works: bool
    label: host_labels.Reading
    #: A value for each of vector.FIELDS.
    amounts: Sequence[int]


@dataclasses.dataclass(frozen=True)
class Viewer:
    """Who is looking. The owner has no clearance, and sees every label."""

    clearance: lattice.Label | None = None
    tier: str | None = None


def of(cloud: state.Cloud, levels: lattice.Levels) -> list[Host]:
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
    table = np.hstack([capacity, capacity - used]).clip(0, vector.MAX_AMOUNT)
    return [
        Host(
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


def chooser(
    cloud: state.Cloud, names: Collection[str], aggregates: Collection[str]
) -> 'Choice':
    """Raises for an unknown name, since a slip could expose a host."""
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
    return Choice(
        frozenset(map(text.normalize, names)),
        frozenset(map(text.normalize, aggregates)),
    )


@dataclasses.dataclass(frozen=True)
class Choice:
    names: frozenset[str]
    aggregates: frozenset[str]

    def __contains__(self, host: Host) -> bool:
        return not (
            self.names.isdisjoint(host.names)
            and self.aggregates.isdisjoint(host.aggregates)
        )


def describe(
    hosts: Iterable[Host],
    levels: lattice.Levels,
    viewer: Viewer,
    min_hosts: int,
) -> vector.Vector:
    """The working hosts that could take one of the viewer's instances."""
    groups = collections.defaultdict(list)
    for host in hosts:
        if host.works and isinstance(host.label, lattice.HostLabel):
            groups[host.label].append(host.amounts)
    parts = []
    for label, rows in groups.items():
        # A viewer may ask at each clearance and subtract, so each label's
        # hosts must hide one another.
        part = vector.condense(rows).hiding(min_hosts)
        if part.classes and (offer := _offer(label, levels, viewer)):
            parts.append(part.labelled(offer))
    return vector.merge(parts)


def _offer(
    host: lattice.HostLabel, levels: lattice.Levels, viewer: Viewer
) -> dict[str, Iterable[str]] | None:
    best = lattice.Label(host.max_level, host.compartments)
    tiers = host.tiers
    if viewer.clearance is not None:
        best = best.meet(viewer.clearance)
        if host.refusal(best, viewer.tier):
            return None
        tiers &= {viewer.tier}
    return {
        'level': levels[host.level : best.level + 1],
        'compartments': best.compartments,
        'tier': tiers,
    }
