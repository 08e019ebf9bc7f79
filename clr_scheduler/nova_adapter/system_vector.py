"""The system vector of task filters, worked out from HostStates."""

from collections.abc import Callable
from collections.abc import Sequence
import dataclasses
import functools
from typing import Any

from nova.scheduler import host_manager
import numpy as np

from clr_scheduler.labels import lattice
from clr_scheduler.labels import vectors
from clr_scheduler.nova_adapter import untrusted
from clr_scheduler.nova_adapter import usage
from clr_scheduler.placement import model

#: Folds a capacity vector into CPUs of both kinds, RAM and disk.
_FOLD = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 0, 0]])
_AMOUNTS = ('vcpus', 'memory_mb', 'disk_gb')


def amounts(demand: model.Amounts) -> dict[str, Any]:
    """A request's size, under the names that task filters use."""
    folded = (demand @ _FOLD).astype(int).tolist()
    return dict(zip(_AMOUNTS, folded, strict=True))


@dataclasses.dataclass
class Columns:
    """Gives each field for all hosts, and works it out at most once."""

    hosts: Sequence[host_manager.HostState]
    task: vectors.Task
    demand: model.Amounts
    is_trusted: Callable[[str], bool]
    #: Carries what the database said across a batch.
    held_before: untrusted.Usage
    #: Show each host as if it had taken this many more of the instance.
    ahead: int = 0

    def __post_init__(self) -> None:
        self._known: dict[str, Sequence[Any]] = {}

    def __call__(self, field: str) -> Sequence[Any]:
        if field not in self._known:
            self._known[field] = self._column(field)
        return self._known[field]

    def _column(self, field: str) -> Sequence[Any]:
        match field:
            case 'name':
                return [host.host for host in self.hosts]
            case 'instances':
                return [host.num_instances + self.ahead for host in self.hosts]
            case 'aggregates':
                return [
                    sorted(lattice.fold(each.name) for each in host.aggregates)
                    for host in self.hosts
                ]
            case 'metadata':
                return [_metadata(host) for host in self.hosts]
            case 'load':
                return self._share(self._table[1][:, :2])
            case 'untrusted_share':
                return self._share(self._held_by_untrusted())
        capacity, used = self._table
        table = capacity - used if field.startswith('free_') else capacity
        column = table[:, _AMOUNTS.index(field.removeprefix('free_'))]
        return list(np.maximum(column, 0).astype(int).tolist())

    @functools.cached_property
    def _table(self) -> tuple[model.Amounts, model.Amounts]:
        capacity, used = usage.vectors(self.hosts, self.demand)
        return capacity @ _FOLD, (used + self.ahead * self.demand) @ _FOLD

    def _share(self, held: model.Amounts) -> list[float]:
        """The larger of the part of the CPUs and the part of the RAM."""
        capacity = np.maximum(self._table[0][:, :2], 1)
        return list((held / capacity).max(axis=1).tolist())

    def _held_by_untrusted(self) -> model.Amounts:
        if new := [
            host for host in self.hosts if host not in self.held_before
        ]:
            self.held_before.update(untrusted.usage(new, self.is_trusted))
        size = np.array([self.task.vcpus, self.task.memory_mb])
        placed = (
            np.array(list(map(usage.placed_by_batch, self.hosts))) + self.ahead
        )
        # Where the database did not answer, assume the worst.
        everything = self._table[1][:, :2] - np.outer(placed, size)
        held = np.array(
            [
                self.held_before[host] or worst
                for host, worst in zip(
                    self.hosts, everything.tolist(), strict=True
                )
            ],
            dtype=float,
        )
        if not self.task.trusted:
            # Counting this instance too keeps a large one from leaping a cap.
            held += np.outer(placed + 1, size)
        return held


def _metadata(host: host_manager.HostState) -> dict[str, list[str]]:
    merged: dict[str, list[str]] = {}
    for aggregate in host.aggregates:
        for key, value in aggregate.metadata.items():
            parts = (lattice.fold(part) for part in value.split(','))
            merged.setdefault(lattice.fold(key), []).extend(parts)
    return {key: sorted(set(parts)) for key, parts in merged.items()}
