"""Find the instances that task filters would have kept off their hosts.

No API tells in which order a host got its instances, or how. So an instance is
listed only if every order of arrival would have been vetoed.
"""

from collections.abc import Iterator
from collections.abc import Sequence
import dataclasses
from typing import Any
from typing import NamedTuple

import numpy as np

from clr_scheduler.cloud import state
from clr_scheduler.cloud import view as cloud_view
from clr_scheduler.labels import lattice
from clr_scheduler.labels import system_vector
from clr_scheduler.labels import task_filters
from clr_scheduler.labels import vectors
from clr_scheduler.placement import model

#: Sizes of batch that are tried before a veto is taken to hold for any.
_BATCHES = *range(2, 17), 20, 32, 50, 100, 1000


class Guest(NamedTuple):
    """An instance whose label matches its host, and that host's row."""

    row: int
    server: state.Server
    label: lattice.Label


class Veto(NamedTuple):
    """A task filter's objection to an instance."""

    guest: Guest
    reason: str
    #: It would have passed as a part of some batch.
    depends_on_batch: bool


def find(view: cloud_view.View, guests: Sequence[Guest]) -> Iterator[Veto]:
    """Yield the instances that no order of arrival lets onto their hosts.

    An instance is excused if the filters would admit it beside all the others
    that are not yet excused. The rest are admitted anew, the smallest and
    oldest first. So on a host that is over a limit, only those are listed that
    take it over.
    """
    loads = _Loads(view, guests)
    rows, sizes = loads.rows, loads.sizes
    totals = np.zeros((len(view.nodes), sizes.shape[1]))
    suspects, before = list(range(len(guests))), None
    while suspects and len(suspects) != before:
        some, before = np.array(suspects), len(suspects)
        totals[:] = 0
        np.add.at(totals, rows[some], sizes[some])
        suspects = list(loads.vetoes(some, totals[rows[some]] - sizes[some]))

    parts = sizes[:, :2] / np.maximum(loads.capacity[rows, :2], 1)
    queues: dict[int, list[int]] = {}
    for number in sorted(suspects, key=lambda n: parts[n].max()):
        queues.setdefault(guests[number].row, []).append(number)
    totals[:] = 0
    for turn in range(max(map(len, queues.values()), default=0)):
        some = np.array([q[turn] for q in queues.values() if turn < len(q)])
        vetoes = loads.vetoes(some, totals[rows[some]], try_batches=True)
        yield from vetoes.values()
        admitted = some[~np.isin(some, list(vetoes))]
        totals[rows[admitted]] += sizes[admitted]


class _Loads:
    def __init__(self, view: cloud_view.View, guests: Sequence[Guest]) -> None:
        self._view, self._guests = view, guests
        self.rows = np.array([each.row for each in guests], dtype=np.intp)
        self.capacity = view.usage.capacity()
        own = view.sizes([each.server.resources for each in guests])
        risky = np.array(
            [not view.entry(g.server.project).trusted for g in guests]
        )
        #: What each adds to its host: three amounts, the same three again if
        #: it is untrusted, and one instance.
        self.sizes = np.hstack(
            [own, own * risky[:, None], np.ones((len(guests), 1))]
        )

    def vetoes(
        self,
        numbers: model.Indexes,
        others: model.Amounts,
        try_batches: bool = False,
    ) -> dict[int, Veto]:
        """Judge these guests, each beside that much on its host."""
        policy, rows = self._view.policy, self.rows[numbers]
        sizes = self.sizes[numbers]
        columns = system_vector.Columns(
            [self._view.members[row] for row in rows.tolist()],
            system_vector.Usage(
                size=lambda: self._view.usage.size()[rows],
                capacity=lambda: self.capacity[rows],
                used=lambda: others[:, :3],
                untrusted=lambda: others[:, 3:6] + sizes[:, 3:6],
                instances=lambda: others[:, 6],
            ),
        )

        def veto(at: int, task: vectors.Task, **changes: Any) -> str | None:
            task = dataclasses.replace(task, **changes) if changes else task
            result = task_filters.apply(policy.filters, task, columns, [at])
            return result.vetoes.get(at)

        found = {}
        for at, size in enumerate(sizes[:, :3].tolist()):
            guest = self._guests[number := int(numbers[at])]
            task = policy.task(guest.server.project, guest.label, size)
            if (reason := veto(at, task)) and veto(at, task, moving=True):
                doubt = try_batches and not all(
                    veto(at, task, count=count) for count in _BATCHES
                )
                found[number] = Veto(guest, reason, doubt)
        return found
