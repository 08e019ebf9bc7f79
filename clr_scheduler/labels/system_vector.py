"""Work out the system vector of task filters, for many hosts at once."""

from collections.abc import Callable
from collections.abc import Sequence
import dataclasses
from typing import Any

import numpy as np
import numpy.typing as npt

from clr_scheduler.common import text
from clr_scheduler.labels import host_labels
from clr_scheduler.labels import vectors

#: A row for each host, and a column for each of vectors.AMOUNTS.
Table = npt.NDArray[np.float64]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Usage:
    """What hosts have and hold. Each is read only if a filter asks for it."""

    #: All that each host has, with allocation ratios applied.
    size: Callable[[], Table]
    #: What instances may have: the same, less what is reserved for the host.
    capacity: Callable[[], Table]
    #: What instances hold.
    used: Callable[[], Table]
    #: What instances of untrusted projects hold.
    untrusted: Callable[[], Table]
    #: How many instances each host has.
    instances: Callable[[], npt.NDArray[Any]]

    def seen_by(self, task: vectors.Task, ahead: Any = 0) -> 'Usage':
        """Return the usage once ``ahead`` instances like this one are placed.

        ``ahead`` is one number, or an array with one for each host.
        """
        size = np.array([task.vcpus, task.memory_mb, task.disk_gb], float)
        # Counting the task too keeps a large one from leaping a cap.
        untrusted = 0 if task.trusted else np.outer(ahead + 1, size)
        return dataclasses.replace(
            self,
            used=lambda: self.used() + np.outer(ahead, size),
            untrusted=lambda: self.untrusted() + untrusted,
            instances=lambda: self.instances() + ahead,
        )


def load(held: Table, capacity: Table) -> npt.NDArray[np.float64]:
    """Return the part of the CPUs or of the RAM, whichever is larger."""
    parts = held[:, :2] / np.maximum(capacity[:, :2], 1)
    return np.asarray(parts.max(axis=1, initial=0))


class Columns:
    """Gives each field for all hosts, and works it out at most once."""

    def __init__(
        self, hosts: Sequence[host_labels.Member], usage: Usage
    ) -> None:
        self._hosts, self._usage = hosts, usage
        self._known: dict[str, Sequence[Any]] = {}

    def __call__(self, field: str) -> Sequence[Any]:
        if field not in self._known:
            self._known[field] = self._column(field)
        return self._known[field]

    def _column(self, field: str) -> Sequence[Any]:
        usage = self._usage
        match field:
            case 'name':
                return [member.host for member in self._hosts]
            case 'aggregates':
                return self._by_aggregates(_names)
            case 'metadata':
                return self._by_aggregates(_metadata)
            case 'instances':
                return list(usage.instances().astype(int).tolist())
            case 'load':
                return list(load(usage.used(), usage.capacity()).tolist())
            case 'untrusted_share':
                return list(load(usage.untrusted(), usage.capacity()).tolist())
        table = (
            usage.capacity() - usage.used()
            if field.startswith('free_')
            else usage.size()
        )
        column = table[:, vectors.AMOUNTS.index(field.removeprefix('free_'))]
        return list(np.maximum(column, 0).astype(int).tolist())

    def _by_aggregates(
        self, read: Callable[[host_labels.Member], object]
    ) -> list[object]:
        """Read once for all the hosts that are in the same aggregates."""
        keys = [tuple(map(id, host.aggregates)) for host in self._hosts]
        some = dict(zip(keys, self._hosts, strict=True))
        values = {key: read(host) for key, host in some.items()}
        return [values[key] for key in keys]


def _names(host: host_labels.Member) -> list[str]:
    return sorted(text.normalize(each.name) for each in host.aggregates)


def _metadata(host: host_labels.Member) -> dict[str, list[str]]:
    merged: dict[str, list[str]] = {}
    for aggregate in host.aggregates:
        for key, value in aggregate.metadata.items():
            parts = map(text.normalize, value.split(','))
            merged.setdefault(text.normalize(key), []).extend(parts)
    return {key: sorted(set(parts)) for key, parts in merged.items()}
