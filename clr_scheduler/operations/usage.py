"""Track what each node holds while moves are planned."""

import collections
from collections.abc import Sequence

import numpy as np

from clr_scheduler import placement
from clr_scheduler.cloud import state
from clr_scheduler.cloud import view as cloud_view
from clr_scheduler.labels import system_vector
from clr_scheduler.placement import model

_VECTOR = len(placement.RESOURCES)
#: Every node's row.
_ALL = slice(None)

Rows = model.Indexes | slice


class Usage:
    """What each node holds, as one row of numbers.

    A row has an amount for each resource class, those of a capacity vector
    first. Then come the CPUs, RAM and disk of untrusted projects, and the
    number of instances. A ``held`` argument stands in for the rows' own.
    """

    def __init__(self, view: cloud_view.View) -> None:
        self._view = view
        seen = sorted({name for n in view.nodes for name in n.resources})
        self._classes = list(dict.fromkeys([*placement.RESOURCES, *seen]))
        self._capacity = self._table('capacity', np.inf)
        self._max_unit = self._table('max_unit', np.inf)
        self.held = np.column_stack(
            [
                self._table('used', 0),
                view.usage.untrusted(),
                view.usage.instances(),
            ]
        )
        self._sizes: dict[object, model.Amounts] = {}
        self._instances: dict[str, collections.Counter[int]] = (
            collections.defaultdict(collections.Counter)
        )
        for row, node in enumerate(view.nodes):
            for server in view.on(node):
                self._instances[server.project][row] += 1

    def size(self, server: state.Server) -> model.Amounts:
        """Return what an instance adds to its node's row."""
        trusted = self._view.entry(server.project).trusted
        key = trusted, *server.resources.items()
        if key not in self._sizes:
            amounts = [server.resources.get(n, 0) for n in self._classes]
            (own,) = self._view.sizes([{} if trusted else server.resources])
            self._sizes[key] = np.array([*amounts, *own, 1])
        return self._sizes[key]

    def move(self, server: state.Server, source: int | None, row: int) -> None:
        """Count an instance as being on another node."""
        size, own = self.size(server), self._instances[server.project]
        self.held[row] += size
        own[row] += 1
        if source is not None:
            self.held[source] -= size
            own[source] -= 1

    def instances_of(self, project: str, rows: Sequence[int]) -> model.Column:
        """Count a project's instances on each of these nodes."""
        own = self._instances[project]
        return np.array([own.get(row, 0) for row in rows], int)

    def fits(
        self,
        size: model.Amounts,
        rows: Rows = _ALL,
        held: model.Amounts | None = None,
    ) -> model.Mask:
        """Return which of these nodes have room for an instance's ``size``."""
        asked = size[: len(self._classes)]
        short = (self._room(rows, held) < asked) & (asked > 0)
        return np.asarray(~short.any(axis=1))

    def vectors(
        self, rows: Rows = _ALL, held: model.Amounts | None = None
    ) -> model.Amounts:
        """Return the usage of these nodes, as capacity vectors."""
        return (self.held[rows] if held is None else held)[:, :_VECTOR]

    def for_task_filters(
        self, rows: model.Indexes, held: model.Amounts | None = None
    ) -> system_vector.Usage:
        """Return the usage of these nodes, as task filters see it."""
        fixed = self._view.usage
        table = self.held[rows] if held is None else held
        return system_vector.Usage(
            size=lambda: fixed.size()[rows],
            capacity=lambda: fixed.capacity()[rows],
            used=lambda: placement.merge_cpus(table[:, :_VECTOR]),
            untrusted=lambda: table[:, -4:-1],
            instances=lambda: table[:, -1],
        )

    def _room(self, rows: Rows, held: model.Amounts | None) -> model.Amounts:
        table = self.held[rows] if held is None else held
        free = self._capacity[rows] - table[:, : len(self._classes)]
        return np.asarray(np.minimum(free, self._max_unit[rows]))

    def _table(self, field: str, shared_disk: float) -> model.Amounts:
        # A node that was offered without disk of its own shares a pool.
        absent = {'DISK_GB': shared_disk}
        return np.array(
            [
                getattr(node.resources[name], field)
                if name in node.resources
                else absent.get(name, 0)
                for node in self._view.nodes
                for name in self._classes
            ],
            dtype=float,
        ).reshape(-1, len(self._classes))
