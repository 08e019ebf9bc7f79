"""The hosts that a request has not looked at, as their reports show them.

Each is given the benefit of every doubt: Placement offers it, it passes all
filters, and it holds no member of the request's group. So it can only fall in
the order once it is looked at.
"""

from __future__ import annotations

from collections.abc import Iterable
from collections.abc import Sequence
import dataclasses
import functools
from typing import Any

from nova import objects
import numpy as np

from clr_scheduler import placement
from clr_scheduler.labels import admission
from clr_scheduler.nova_adapter import batch
from clr_scheduler.nova_adapter import convert
from clr_scheduler.nova_adapter.fast import node_index
from clr_scheduler.placement import model
from clr_scheduler.placement import open_set
from clr_scheduler.placement import tenants

_VCPU = placement.RESOURCES.index('VCPU')
_COLUMNS = [
    field.name
    for field in dataclasses.fields(placement.Hosts)
    if field.name
    not in ('vectors', 'weigh', 'empty_share', 'usual_devices', 'node_hash')
]


class Unseen:
    """Every node of some cells, in order. Rows are struck off as they go."""

    def __init__(
        self,
        cells: Sequence[node_index.Cell],
        state: batch.Batch,
        spec: objects.RequestSpec,
        version_multiplier: float,
    ) -> None:
        self._multiplier = version_multiplier
        self.nodes = [n for each in cells for n in each.nodes.values()]
        self.uuids = [uuid for each in cells for uuid in each.nodes]
        self.versions = np.array([n.hypervisor_version for n in self.nodes])
        request, settings = state.request, state.occupancy.shards.settings
        self.hosts = self._lay_out(cells, state, convert.source_cell(spec))
        if settings.draw is placement.Draw.UNIFORM:
            # Any host might be the first to pass, so none may go unread.
            settings = dataclasses.replace(
                settings, open_hosts=len(self.uuids)
            )
        order = placement.order(self.hosts, request, settings)
        self._order, self._kind = order.rows, self._kinds(order, cells)
        self.spill = _steps(order) >= placement.Step.MIXED
        self.empty = self.hosts.shard == tenants.EMPTY
        #: By its report, it has room for an instance.
        self.fits = (
            (self.used + request.demand <= self.capacity)
            | (request.demand == 0)
        ).all(axis=1)
        self.left = np.ones(len(self.uuids), dtype=bool)

    def strike(self, rows: model.Column) -> None:
        """Note that some hosts were looked at, or are of no use."""
        self.left[rows] = False
        vars(self).pop('frontier', None)

    @functools.cached_property
    def frontier(self) -> model.Indexes:
        """The best row of each kind. No other can come before them all."""
        rows = self.in_order(self.left)
        _, firsts = np.unique(self._kind[rows], return_index=True)
        return np.asarray(rows[np.sort(firsts)])

    def in_order(self, among: model.Mask) -> model.Indexes:
        """Return those of some rows that are left, best first."""
        return np.asarray(self._order[(among & self.left)[self._order]])

    def like(self, rows: model.Indexes) -> model.Mask:
        """Mark all hosts of the kinds that these are."""
        return np.isin(self._kind, self._kind[rows])

    def first(self, among: model.Mask, count: int) -> model.Indexes:
        """Return the best rows, up to so many that seem to have room."""
        rows = self.in_order(among)
        return rows[: np.searchsorted(np.cumsum(self.fits[rows]), count) + 1]

    def best_of_each_kind(self, count: int) -> model.Indexes:
        """Return a few rows of each kind that has room and is no spill."""
        rows = self.in_order(self.fits & ~self.spill)
        kinds = self._kind[rows]
        found = [rows[kinds == kind][:count] for kind in np.unique(kinds)]
        return np.concatenate([rows[:0], *found])

    def marked(self, uuids: Iterable[str]) -> model.Mask:
        """Mark the rows of these nodes."""
        wanted = set(uuids)
        return np.fromiter(map(wanted.__contains__, self.uuids), dtype=bool)

    def on(self, names: Iterable[str]) -> model.Mask:
        """Mark the nodes of these hosts."""
        wanted = set(names)
        return np.array([node.host in wanted for node in self.nodes])

    def after(
        self, seen: placement.Hosts, versions: Sequence[int], tiered: bool
    ) -> placement.Hosts:
        """Return some hosts that were seen, and the frontier below them."""
        rows, count = self.frontier, len(seen)
        # A column that is None has these values, or else zeros.
        plain = admission.Preference()._asdict()
        hoped = plain | {'fallback': not tiered}
        if seen.score is not None:
            hoped['score'] = seen.score.max()
        columns: dict[str, Any] = {}
        for name in _COLUMNS:
            above, below = getattr(seen, name), getattr(self.hosts, name)
            if above is None and below is None:
                if plain.get(name) == hoped.get(name):
                    continue
                above = np.full(count, plain[name])
            if below is None:
                below = _filled(above, len(rows), hoped.get(name, 0))
            else:
                below = below[rows]
            if above is None:
                above = _filled(below, count, 0)
            columns[name] = np.concatenate([above, below])
        capacity, used = (
            np.concatenate([above, below[rows]])
            for above, below in zip(
                seen.vectors(seen.rows),
                (self.capacity, self.used),
                strict=True,
            )
        )
        weights = self._multiplier * np.append(versions, self.versions[rows])
        return dataclasses.replace(
            seen,
            vectors=lambda rows: (capacity[rows], used[rows]),
            weigh=weights.__getitem__,
            **columns,
        )

    def _lay_out(
        self,
        cells: Sequence[node_index.Cell],
        state: batch.Batch,
        source: str | None,
    ) -> placement.Hosts:
        self.capacity, self.used = node_index.vectors(cells)
        # A report counts pinned CPUs among the used vCPUs. So on a node that
        # may have some, all vCPUs are taken to be free.
        if any((classes := state.conditions.classes).values()):
            self.used[[bool(classes.get(n)) for n in self.uuids], _VCPU] = 0
        capacity, used = self.capacity, self.used
        cell = np.repeat(
            np.array([each.uuid for each in cells], dtype=np.bytes_),
            [len(each.nodes) for each in cells],
        )
        weights = self._multiplier * self.versions.astype(float)
        return placement.Hosts(
            node=np.concatenate([each.node for each in cells]),
            node_hash=np.concatenate([each.node_hash for each in cells]),
            vectors=lambda rows: (capacity[rows], used[rows]),
            running=np.array([bool(node.projects) for node in self.nodes]),
            offered=np.ones(len(cell), dtype=bool),
            weigh=weights.__getitem__ if state.conditions.weighed else None,
            remote=cell != source.encode() if source else None,
            cell=cell,
            **state.columns(self.uuids),
        )

    def _kinds(
        self, order: open_set.Order, cells: Sequence[node_index.Cell]
    ) -> model.Column:
        """Number the kinds of host, inside which the order never changes.

        A batch can move whole kinds, such as all empty hosts once the others
        are busy.
        """
        hosts = self.hosts
        classes = np.empty_like(order.classes)
        classes[order.rows] = order.classes
        sizes = [len(each.nodes) for each in cells]
        traits = [
            classes,
            _steps(order),
            np.repeat(np.arange(len(cells)), sizes),
            np.unique(self.versions, return_inverse=True)[1],
            hosts.shard == tenants.EMPTY,
            tenants.is_dedicated(hosts.shard),
            hosts.health,
        ]
        kind = np.zeros(len(hosts), dtype=int)
        for each in traits:
            if each is not None:
                kind = kind * (int(each.max()) + 1) + each
        return kind


def _steps(order: open_set.Order) -> model.Column:
    return 0 * order.rows if order.steps is None else order.steps


def _filled(like: model.Column, rows: int, value: Any) -> model.Column:
    return np.full((rows, *like.shape[1:]), value, np.result_type(like, value))
