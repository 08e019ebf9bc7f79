"""Decide which hosts may take an instance, by label and by task filter.

The scheduler, ``clr explain`` and ``clr enforce`` all ask here.
"""

from collections.abc import Collection
from collections.abc import Sequence
import dataclasses
import math
from typing import Any
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from clr_scheduler.labels import host_labels
from clr_scheduler.labels import lattice
from clr_scheduler.labels import policy as label_policy
from clr_scheduler.labels import system_vector
from clr_scheduler.labels import task_filters
from clr_scheduler.labels import vectors


class Preference(NamedTuple):
    """What orders the admitted hosts. These are columns of placement.Hosts."""

    #: It is not reserved for the instance's tier.
    fallback: bool = True
    score: float = 0
    #: How many members of an affinity group it would take.
    allowance: float = math.inf


def columns(preferences: Sequence[Preference]) -> dict[str, Any]:
    """Turn some hosts' preferences into arrays, but for unused ones."""
    default, fields = Preference(), zip(*preferences, strict=True)
    return {
        name: np.array(values)
        for name, values in zip(Preference._fields, fields, strict=True)
        if set(values) != {getattr(default, name)}
    }


@dataclasses.dataclass
class Result(task_filters.Result):
    """The verdict on each row. Those with a score are admitted."""

    #: Those of the reasons that are unreadable host labels.
    unreadable: set[str] = dataclasses.field(default_factory=set)
    #: The rows that are reserved for the instance's tier.
    reserved: set[int] = dataclasses.field(default_factory=set)
    #: For an affinity group: how many members each admitted row would take.
    allowance: dict[int, int] = dataclasses.field(default_factory=dict)

    def preference(self, row: int) -> Preference:
        """Return how much an admitted row is liked."""
        return Preference(
            row not in self.reserved,
            self.scores[row],
            self.allowance.get(row, math.inf),
        )


def admit(
    policy: label_policy.Policy,
    task: vectors.Task,
    hosts: Sequence[host_labels.Member],
    usage: system_vector.Usage | None,
    ahead: npt.ArrayLike = 0,
    group_sizes: Collection[int] = (),
) -> Result:
    """Judge each host for the next instance of a request.

    :param usage: None to skip the task filters, as for a rebuild.
    :param ahead: How many of the batch each host has taken since ``usage``.
    :param group_sizes: The sizes of affinity group that it should look ahead
        to. Packing would otherwise strand a group just short of a veto.
    """
    result = _match_labels(policy, task, hosts)
    if usage is None or not policy.filters:
        return result

    def apply(rows: Collection[int], more: int) -> task_filters.Result:
        seen = usage.seen_by(task, np.add(ahead, more))
        table = system_vector.Columns(hosts, seen)
        return task_filters.apply(policy.filters, task, table, rows)

    filtered = apply(result.scores, 0)
    result.scores, result.errors = filtered.scores, filtered.errors
    result.vetoes |= filtered.vetoes
    if group_sizes:
        result.allowance = dict.fromkeys(rows := result.scores, 1)
        for members in sorted(set(group_sizes) - {1}):
            rows = apply(rows, members - 1).scores
            result.allowance |= dict.fromkeys(rows, members)
    return result


def _match_labels(
    policy: label_policy.Policy,
    task: vectors.Task,
    hosts: Sequence[host_labels.Member],
) -> Result:
    label = lattice.Label(task.rank, frozenset(task.compartments))
    result = Result({})
    for reading, rows in host_labels.group(hosts, policy.levels):
        if reason := host_labels.refusal(reading, label, task.tier):
            result.vetoes |= dict.fromkeys(rows, reason)
        else:
            result.scores |= dict.fromkeys(rows, 0.0)
        if isinstance(reading, str):
            result.unreadable.add(reading)
        elif reading.tiers and not reason:
            result.reserved.update(rows)
    return result
