"""Decide which shard keeps each node. The other instances there must leave."""

import collections
from collections.abc import Collection
from collections.abc import Iterator

import numpy as np

from clr_scheduler.operations.rebalance import layout as plan_layout
from clr_scheduler.operations.rebalance.layout import Guest
from clr_scheduler.placement import model
from clr_scheduler.placement import tenants

#: The owner of a node that takes the shards which get none of their own.
SHARED = tenants.MIXED
#: Candidates are handed out so many at a time.
_CHUNK = 8


class Owners:
    """Each node's owner: at first, the shard with which the fewest must move.

    :param stuck: Instances to take as fixed, since no way was found for them.
    """

    def __init__(
        self, layout: plan_layout.Layout, stuck: Collection[Guest]
    ) -> None:
        self._layout, self._stuck = layout, stuck
        size = len(layout.guests)

        def by_side() -> dict[int, model.Column]:
            return collections.defaultdict(lambda: np.zeros(size, dtype=int))

        #: What each side has on each node: in all, and that can't move.
        self._count, self._fixed = by_side(), by_side()
        self._total, self._all_fixed = np.zeros((2, size), dtype=int)
        #: What the owner has there.
        self._kept = np.zeros(size, dtype=int)
        for row, guests in enumerate(layout.guests):
            for side, count in layout.held[row].items():
                self._add(row, side, count, count)
            for guest in guests:
                self._add(row, guest.side, 1, self.is_fixed(guest))
        self.owner = [self._first_owner(row) for row in range(size)]
        for row, owner in enumerate(self.owner):
            self._kept[row] = layout.sides[row][owner]
        #: The plan counts on these nodes going to their owners.
        self.claimed = np.zeros(size, dtype=bool)

    def is_fixed(self, guest: Guest) -> bool:
        """Return whether an instance stays where it is."""
        return guest.is_fixed or guest in self._stuck

    def must_leave(self, guest: Guest) -> bool:
        """Return whether an instance is yet to leave another's node."""
        return guest.side != self.owner[guest.row] and not self.is_fixed(guest)

    def leavers(self, row: int) -> list[Guest]:
        """Return the instances that are yet to leave a node."""
        return list(filter(self.must_leave, self._layout.guests[row]))

    def leaver_count(self, row: int) -> int:
        """Count the instances that are yet to leave a node."""
        movable = self._total[row] - self._all_fixed[row]
        own = self._kept[row] - self._fixed[self.owner[row]][row]
        return int(movable - own)

    def fixed_strangers(self, shard: int, row: int) -> int:
        """Count what other sides have on a node for good."""
        return int(self._all_fixed[row] - self._fixed[shard][row])

    def held_for(self, shard: int, rows: Collection[int]) -> model.Amounts:
        """Return what these nodes would hold, once cleared for a shard."""
        held = self._layout.checks.usage.held[list(rows)]
        for place, row in enumerate(rows):
            if sizes := [
                each.size
                for each in self._layout.guests[row]
                if each.side != shard and not self.is_fixed(each)
            ]:
                held[place] -= np.sum(sizes, axis=0)
        return held

    def give(self, row: int, owner: int) -> None:
        """Claim a node for a shard or for SHARED. EMPTY gives it to none."""
        self.owner[row], self.claimed[row] = owner, owner != tenants.EMPTY
        self._kept[row] = self._layout.sides[row][owner]

    def record(self, move: plan_layout.Move) -> None:
        """Take in a move that the layout has made."""
        self._add(move.source, move.side, -1, 0)
        self._add(move.row, move.guest.side, 1, 1)
        for row in move.source, move.row:
            self._kept[row] = self._layout.sides[row][self.owner[row]]
        if not (self._total[move.source] or self.claimed[move.source]):
            self.give(move.source, tenants.EMPTY)

    @property
    def empty(self) -> model.Mask:
        """Which nodes hold nothing, and are not claimed."""
        return np.asarray((self._total == 0) & ~self.claimed)

    def cheapest_to_empty(self, count: int) -> set[int]:
        """Return up to ``count`` mixed nodes whose owners have least there."""
        # More would cost many moves for the sake of one empty node.
        most = max(1, np.ceil(self._total.mean() / 4))
        rows = np.flatnonzero(
            (self._kept < self._total)
            & (self._all_fixed == 0)
            & (self._kept <= most)
        )
        return set(rows[np.argsort(self._kept[rows], kind='stable')][:count])

    def candidates(
        self, guest: Guest, roomy: bool, needed: model.Mask
    ) -> Iterator[model.Indexes]:
        """Yield the nodes that its shard could claim, the cheapest first.

        :param roomy: It only wants more room, so nothing costly will do.
        :param needed: Nodes that their shards can't spare.
        """
        shard, total, kept = guest.shard, self._total, self._kept
        own = self._count[shard]
        lasting = self._all_fixed - self._fixed[shard]
        unmixed = (kept == total) & (total > 0)
        able = guest.permitted & np.where(unmixed, own == 0, ~self.claimed)
        able &= ~needed
        # An instance that stays beside a stranger must still gain by moving.
        able &= (lasting == 0) | (
            ~unmixed & (lasting < self._layout.strangers(shard, guest.row))
        )
        # These are the moves that the claim adds. A node that is in order
        # already may hold instances that an earlier run moved.
        cost = np.where(unmixed, 2 * total + 2, kept - own)
        if roomy:
            able &= (lasting == 0) & ~unmixed & (2 * cost <= total)
        if self._layout.scope.projects and guest.weight:
            # No one else would have had to move.
            cost = total - own + unmixed
        rows = np.flatnonzero(able)
        keys = total - own, -own, total == 0, cost, lasting > 0
        rows = rows[np.lexsort([key[rows] for key in keys])]
        for start in range(0, len(rows), _CHUNK):
            yield rows[start : start + _CHUNK]

    def _add(self, row: int, side: int, count: int, fixed: int) -> None:
        self._count[side][row] += count
        self._total[row] += count
        self._fixed[side][row] += fixed
        self._all_fixed[row] += fixed

    def _first_owner(self, row: int) -> int:
        layout = self._layout
        sides, guests = layout.sides[row], layout.guests[row]
        memory = collections.Counter[int]()
        lasting = set()
        for guest in guests:
            memory[guest.side] += guest.memory
            if self.is_fixed(guest) and not _is_busy(guest):
                lasting.add(guest.side)

        def claim(side: int) -> tuple[int, ...]:
            return (
                side in lasting,
                side in lasting and side >= tenants.FIRST_DEDICATED,
                # A task will soon end, so it drives no majority off a node.
                2 * sides[side] > sides.total(),
                self._fixed[side][row] > 0,
                sides[side],
                memory[side],
                side,
            )

        shards = sides.keys() - {plan_layout.MISPLACED}
        return max(shards, key=claim, default=tenants.EMPTY)


def _is_busy(guest: Guest) -> bool:
    server = guest.server
    return bool(server.task) and server.status != 'SOFT_DELETED'
