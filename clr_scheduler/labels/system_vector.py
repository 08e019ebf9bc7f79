"""Work out the system vector of task filters, for many hosts at once."""

from collections.abc import Callable
from collections.abc import Sequence
from typing import Any
from typing import Protocol

import numpy as np
import numpy.typing as npt

from clr_scheduler.common import text
from clr_scheduler.labels import host_labels
from clr_scheduler.labels import vectors

#: A row for each host, and a column for each of vectors.AMOUNTS.
Table = npt.NDArray[np.float64]


class Host(host_labels.Member, Protocol):
    @property
    def host(self) -> str: ...


class Columns:
    """Gives each field for all hosts, and works it out at most once."""

    def __init__(
        self,
        hosts: Sequence[Host],
        instances: Sequence[int],
        usage: Callable[[], tuple[Table, Table]],
        untrusted: Callable[[], Table],
    ) -> None:
        """``usage`` gives what the hosts have and what is in use.

        ``untrusted`` gives the part of that use which untrusted projects
        would have with the new instance.
        """
        self._hosts, self._usage, self._untrusted = hosts, usage, untrusted
        self._known: dict[str, Sequence[Any]] = {'instances': instances}

    def __call__(self, field: str) -> Sequence[Any]:
        if field not in self._known:
            self._known[field] = self._column(field)
        return self._known[field]

    def _column(self, field: str) -> Sequence[Any]:
        match field:
            case 'name':
                return [host.host for host in self._hosts]
            case 'aggregates':
                return self._by_aggregates(_names)
            case 'metadata':
                return self._by_aggregates(_metadata)
        capacity, used = self._usage()
        if field in ('load', 'untrusted_share'):
            held = used if field == 'load' else self._untrusted()
            # The larger of the part of the CPUs and the part of the RAM.
            parts = held[:, :2] / np.maximum(capacity[:, :2], 1)
            return list(parts.max(axis=1).tolist())
        table = capacity - used if field.startswith('free_') else capacity
        column = table[:, vectors.AMOUNTS.index(field.removeprefix('free_'))]
        return list(np.maximum(column, 0).astype(int).tolist())

    def _by_aggregates(self, read: Callable[[Host], object]) -> list[object]:
        """Read once for all the hosts that are in the same aggregates."""
        keys = [tuple(map(id, host.aggregates)) for host in self._hosts]
        some = dict(zip(keys, self._hosts, strict=True))
        values = {key: read(host) for key, host in some.items()}
        return [values[key] for key in keys]


def _names(host: Host) -> list[str]:
    return sorted(text.normalize(each.name) for each in host.aggregates)


def _metadata(host: Host) -> dict[str, list[str]]:
    merged: dict[str, list[str]] = {}
    for aggregate in host.aggregates:
        for key, value in aggregate.metadata.items():
            parts = (text.normalize(part) for part in value.split(','))
            merged.setdefault(text.normalize(key), []).extend(parts)
    return {key: sorted(set(parts)) for key, parts in merged.items()}
