"""Tell which of some nodes would take an instance, and which is best."""

from collections.abc import Sequence

import numpy as np

from clr_scheduler import placement
from clr_scheduler.operations.rebalance import layout as plan_layout
from clr_scheduler.operations.rebalance.layout import Guest
from clr_scheduler.placement import load
from clr_scheduler.placement import model
from clr_scheduler.placement import shards


class Destinations:
    """Asks the scheduler's code about the nodes of a layout.

    :param tight: Fill the fullest node, and mind no soft limit.
    """

    def __init__(self, layout: plan_layout.Layout, tight: bool) -> None:
        self._layout, self._checks, self.tight = layout, layout.checks, tight
        self._settings = layout.tenancy.settings
        self._capacity = np.maximum(layout.view.vectors[0], 1)
        self._most_crowding = self._crowding_when_scarce()

    def taking(
        self,
        guest: Guest,
        among: Sequence[int] | model.Indexes,
        held: model.Amounts | None = None,
        roomy: bool = False,
    ) -> model.Indexes:
        """Return the rows that Placement and the filters would leave.

        :param held: What they are taken to hold, if not what they do.
        :param roomy: Leave out those that it would crowd.
        """
        checks, query = self._checks, guest.query
        rows = np.asarray(among, dtype=np.intp)
        held = checks.usage.held[rows] if held is None else held
        kept = checks.usage.fits(guest.size, rows, held)
        kept &= guest.permitted[rows] & (rows != guest.row)
        if kept.any() and (barred := self._barred(guest)):
            kept &= [row not in barred for row in rows.tolist()]
        rows, held = rows[kept], held[kept]
        if len(rows) and roomy and not self.tight:
            kept = self._crowding(guest, rows, held) <= self._most_crowding
            rows, held = rows[kept], held[kept]
        if len(rows) and self._layout.view.policy.filters:
            scores = checks.admit(query, guest.label, rows, held).scores
            rows = rows[sorted(scores)]
        return rows

    def best(self, guest: Guest, rows: model.Indexes) -> int:
        """Return the one of these rows that the scheduler would choose."""
        if len(rows) == 1:
            return int(rows[0])
        checks, policy = self._checks, self._layout.view.policy
        if self.tight and not checks.group_of(guest.query):
            parts = checks.usage.vectors(rows) / self._capacity[rows]
            return int(rows[parts.max(axis=1).argmax()])
        liked = []
        if policy.filters or policy.project(guest.server.project).tier:
            admitted = checks.admit(guest.query, guest.label, rows)
            liked = list(map(admitted.preference, range(len(rows))))
        ranking = checks.rank(guest.query, rows, liked, directed=True)
        return int(rows[ranking.rows[0]])

    def _barred(self, guest: Guest) -> set[int]:
        """Return the rows that its group, or a failed move, rules out."""
        layout, server = self._layout, guest.server
        barred: set[int] = set()
        if group := self._checks.group_of(guest.query):
            barred.update(self._checks.group_and_source(guest.query))
            if group.policy == placement.GroupPolicy.ANTI_AFFINITY:
                # The project's instance on its way there may be a member.
                barred.update(
                    row
                    for row, project in layout.view.migration_ends
                    if project == server.project
                )
        if hosts := layout.history.refused.get(server.id):
            nodes = enumerate(layout.view.nodes)
            barred.update(row for row, node in nodes if node.host in hosts)
        return barred

    def _crowding(
        self, guest: Guest, rows: model.Indexes, held: model.Amounts
    ) -> model.Amounts:
        hosts = self._checks.loads(rows, held)
        demand = guest.size[: len(placement.RESOURCES)]
        return load.crowding(hosts, demand, self._settings, hosts.rows)

    def _crowding_when_scarce(self) -> float:
        """Return how far the scheduler would crowd this cloud's nodes.

        It goes past the soft limit, which is 1, to keep some of them empty.
        """
        layout, usage = self._layout, self._checks.usage
        rows = np.flatnonzero([node.works for node in layout.view.nodes])
        if not (any(layout.guests) and len(rows)):
            return 1
        hosts = self._checks.loads(rows)
        least = np.minimum(usage.vectors(rows).sum(axis=0), 1e-9)
        crowding = load.crowding(hosts, least, self._settings, hosts.rows)
        mean = np.average(crowding, weights=self._capacity[rows, 1])
        return max(1, float(mean) / (1 - shards.SCARCE))
