"""Move the instances of a layout to nodes of their own shards, in order.

A node is *ready* once no instance is yet to leave it. Instances go to their
shard's ready nodes, those that cut the most exposure first. A shard that runs
out of room claims another node, and the instances that must leave that one go
ahead of all others. Only when no such move is left does an instance go to a
node that is not ready.
"""

import collections
from collections.abc import Callable
from collections.abc import Collection
from collections.abc import Mapping
import heapq

import numpy as np

from clr_scheduler import placement
from clr_scheduler.operations.rebalance import destinations as node_choice
from clr_scheduler.operations.rebalance import layout as plan_layout
from clr_scheduler.operations.rebalance import owners as node_owners
from clr_scheduler.operations.rebalance.layout import Guest
from clr_scheduler.placement import model
from clr_scheduler.placement import tenants

#: Instances of one shard, size and set of nodes, with their places in the
#: order. The next one is last.
_Queue = list[tuple[int, Guest]]


class Sweep:
    """One pass over a layout.

    :param rank: Each instance's place in the order of moves.
    :param tell: Is told of the part that is done.
    """

    def __init__(
        self,
        layout: plan_layout.Layout,
        destinations: node_choice.Destinations,
        rank: Mapping[Guest, int],
        stuck: Collection[Guest],
        tell: Callable[[float], object],
    ) -> None:
        self._layout, self._destinations = layout, destinations
        self._rank, self._tell, self._first = rank, tell, len(layout.moves)
        owners = self._owners = node_owners.Owners(layout, stuck)
        self._may_spill = (
            layout.tenancy.settings.spill is placement.Spill.ALLOW
        )
        #: Each shard's ready nodes, and its claimed ones that are not ready.
        self._ready: dict[int, list[int]] = collections.defaultdict(list)
        self._pending: dict[int, list[int]] = collections.defaultdict(list)
        #: The pending nodes that are being cleared, oldest claim first.
        self._clearing: dict[int, None] = {}
        #: The instances on those: to try now, and to try with a new node.
        self._urgent: collections.deque[Guest] = collections.deque()
        self._waiting: dict[int, list[Guest]] = collections.defaultdict(list)
        self._heads: list[tuple[int, _Queue]] = []
        self._parked: dict[int, list[_Queue]] = collections.defaultdict(list)
        #: Kinds of instance with no node to claim: for more room, or at all.
        self._crowding: set[object] = set()
        self._homeless: set[object] = set()
        #: Ready nodes that can't be emptied until their shard gets another.
        self._needed = np.zeros(len(layout.guests), dtype=bool)

        rows = range(len(layout.guests))
        for row in rows:
            if len(layout.sides[row]) == 1 and owners.owner[row] >= 0:
                self._ready[owners.owner[row]].append(row)
        self._works = np.array([n.works for n in layout.view.nodes], bool)
        self._wanted_empty = int(layout.scope.keep_empty * self._works.sum())
        # Some will be claimed, or have no room to move to.
        self._to_empty = owners.cheapest_to_empty(2 * self._lack_of_empty())
        self._todo = [
            guest
            for row in rows
            if layout.is_exposed(row)
            for guest in layout.guests[row]
            if guest.weight and owners.must_leave(guest)
        ]
        self._enqueue(self._todo)
        if layout.scope.projects:
            self._protect()

    def run(self) -> set[Guest]:
        """Plan moves until none is left. Return those that block a node."""
        while self._clear() or self._next() or self._force():
            done = 1 + len(self._layout.moves) - self._first
            self._tell(min(done / max(len(self._todo), 1), 1))
        # Some have waited for a node that never became ready.
        for guest in sorted(self._todo, key=self._rank.__getitem__):
            if self._owners.must_leave(guest) and not self._place(guest):
                self._place(guest, roomy=False)
        return {g for row in self._clearing for g in self._owners.leavers(row)}

    # The order

    def _enqueue(self, guests: list[Guest]) -> None:
        queues: dict[object, _Queue] = collections.defaultdict(list)
        for guest in sorted(guests, key=self._rank.__getitem__, reverse=True):
            key = guest.shard, id(guest.permitted), id(guest.size)
            queues[key].append((self._rank[guest], guest))
        for queue in queues.values():
            self._resume(queue)

    def _resume(self, queue: _Queue) -> None:
        if queue:
            heapq.heappush(self._heads, (queue[-1][0], queue))

    def _protect(self) -> None:
        """Clear the nodes that the chosen projects keep, or move them off."""
        layout, owners = self._layout, self._owners
        for row, guests in enumerate(layout.guests):
            owner = owners.owner[row]
            ours = [each for each in guests if each.weight]
            kept = [each for each in ours if each.side == owner]
            if not (kept and layout.is_exposed(row)):
                continue
            if any(map(owners.is_fixed, kept)) or (
                len(kept) >= owners.leaver_count(row)
                and not owners.fixed_strangers(owner, row)
            ):
                self._claim(row, owner, clear=True)
            else:
                owners.give(row, tenants.EMPTY)
                self._todo += kept
                self._enqueue(kept)

    def _clear(self) -> bool:
        """Try to move one instance off a node that is being cleared."""
        if not self._urgent:
            return False
        guest = self._urgent.popleft()
        if self._owners.must_leave(guest) and not self._place_or_claim(guest):
            self._waiting[guest.shard].append(guest)
        return True

    def _next(self) -> bool:
        """Try to move the instance that cuts the most exposure."""
        if not self._heads:
            return False
        _, queue = heapq.heappop(self._heads)
        guest = queue[-1][1]
        if (
            not self._owners.must_leave(guest)
            or self._place_or_claim(guest)
            or self._kind(guest) in self._homeless
        ):
            queue.pop()
            self._resume(queue)
        else:
            self._parked[guest.shard].append(queue)
        return True

    def _force(self) -> bool:
        """Clear a node, though some of its instances have no ready one."""
        rows = sorted(self._clearing, key=self._cost_of_clearing)
        if any(self._take_empty(row) for row in rows):
            return True
        for means in self._to_pending, self._to_new, self._to_avoided:
            for row in rows:
                before = len(self._layout.moves)
                leavers = self._owners.leavers(row)
                for guest in sorted(leavers, key=lambda g: -g.memory):
                    stays = not self._owners.must_leave(guest)
                    if row in self._clearing and not (
                        stays or self._place(guest)
                    ):
                        means(guest)
                if len(self._layout.moves) > before:
                    return True
        return False

    def _cost_of_clearing(self, row: int) -> float:
        """Return a node's leavers for each instance that waits for it."""
        owners = self._owners
        waiting = self._waiting[owners.owner[row]]
        return owners.leaver_count(row) / (
            0.5 + sum(map(owners.must_leave, waiting))
        )

    # Moves to ready nodes

    def _place(self, guest: Guest, roomy: bool = True) -> bool:
        """Move an instance to a ready node, if one takes it."""
        row = self._ready_row(
            guest, roomy and self._kind(guest) not in self._crowding
        )
        if row is not None:
            self._move(guest, row)
        return row is not None

    def _ready_row(self, guest: Guest, roomy: bool) -> int | None:
        if not (ready := self._ready[guest.shard]):
            return None
        rows = self._destinations.taking(guest, ready, roomy=roomy)
        if not len(rows):
            return None
        sides = self._layout.sides
        unmixed = [len(sides[row]) < 2 for row in rows.tolist()]
        rows = rows[unmixed] if any(unmixed) else self._gainful(guest, rows)
        return self._destinations.best(guest, rows) if len(rows) else None

    def _place_or_claim(self, guest: Guest) -> bool:
        """Move an instance to a ready node, or see that one will take it."""
        kind = self._kind(guest)
        while kind not in self._homeless:
            if not self._owners.must_leave(guest) or self._place(guest):
                return True
            roomy = kind not in self._crowding
            if self._is_awaited(guest, roomy):
                return False
            if not self._claim_for(guest, roomy):
                (self._crowding if roomy else self._homeless).add(kind)
        return self._place(guest)

    def _is_awaited(self, guest: Guest, roomy: bool) -> bool:
        """Return whether a pending node will take it, once that is cleared."""
        rows = self._pending[guest.shard]
        held = self._owners.held_for(guest.shard, rows)
        taking = self._destinations.taking(guest, rows, held, roomy)
        return bool(len(self._gainful(guest, taking)))

    def _gainful(self, guest: Guest, rows: model.Indexes) -> model.Indexes:
        """Leave out nodes where it would stay beside too many strangers."""
        layout = self._layout

        def gains(row: int) -> bool:
            lasting = self._owners.fixed_strangers(guest.shard, row)
            return not lasting or (
                self._may_spill
                and not self._layout.must_avoid(guest, row)
                and lasting < layout.strangers(guest.shard, guest.row)
            )

        return np.fromiter(filter(gains, rows.tolist()), np.intp)

    def _kind(self, guest: Guest) -> object:
        """Return a key that is the same for instances with the same nodes."""
        layout, server = self._layout, guest.server
        group = layout.checks.group_of(guest.query)
        return (
            guest.shard,
            id(guest.permitted),
            id(guest.size),
            group and group.id,
            bool(layout.view.policy.filters) and server.project,
            server.id in layout.history.refused and server.id,
        )

    # Claims

    def _claim_for(self, guest: Guest, roomy: bool) -> bool:
        """Claim the cheapest node that will take an instance, if any will."""
        owners, shard = self._owners, guest.shard
        for rows in owners.candidates(guest, roomy, self._needed):
            held = owners.held_for(shard, rows.tolist())
            taking = self._destinations.taking(guest, rows, held, roomy)
            able = set(self._gainful(guest, taking).tolist())
            if guest.side == shard and not owners.fixed_strangers(
                shard, guest.row
            ):
                able.add(guest.row)
            for row in filter(able.__contains__, rows.tolist()):
                is_ready = row in self._ready[owners.owner[row]]
                if not is_ready or self._vacate(row, roomy=False):
                    self._claim(row, shard, clear=guest.weight > 0)
                    return True
                self._needed[row] = True
        return False

    def _claim(self, row: int, shard: int, clear: bool) -> None:
        self._owners.give(row, shard)
        self._pending[shard].append(row)
        if clear:
            self._clearing[row] = None
            self._urgent += sorted(
                self._owners.leavers(row), key=self._rank.__getitem__
            )
        self._review(row)

    def _vacate(self, row: int, roomy: bool) -> bool:
        """Empty a ready node into its shard's others, if all would fit."""
        layout, before = self._layout, len(self._layout.moves)
        guests = sorted(layout.guests[row], key=lambda each: -each.memory)
        if layout.held[row] or any(map(self._owners.is_fixed, guests)):
            return False
        for guest in guests:
            if (to := self._ready_row(guest, roomy)) is None:
                layout.cut(before)
                return False
            layout.move(guest, to)
        self._ready[self._owners.owner[row]].remove(row)
        for move in layout.moves[before:]:
            self._owners.record(move)
        self._owners.give(row, tenants.EMPTY)
        return True

    def _move(self, guest: Guest, row: int) -> None:
        source = guest.row
        self._layout.move(guest, row)
        self._owners.record(self._layout.moves[-1])
        self._review(source)

    def _review(self, row: int) -> None:
        """Open a node to its owner, if the last stranger has left it."""
        owners, owner = self._owners, self._owners.owner[row]
        if owner < 0 or owners.leaver_count(row):
            return
        if owners.claimed[row]:
            self._pending[owner].remove(row)
            self._clearing.pop(row, None)
        elif len(self._layout.sides[row]) > 1:
            return
        self._ready[owner].append(row)
        if not (
            row in self._to_empty
            and not owners.claimed[row]
            and self._lack_of_empty()
            and self._vacate(row, roomy=True)
        ):
            self._wake(owner)

    def _wake(self, shard: int) -> None:
        self._needed[self._ready[shard]] = False
        self._urgent += self._waiting.pop(shard, ())
        for queue in self._parked.pop(shard, ()):
            self._resume(queue)

    def _lack_of_empty(self) -> int:
        if self._layout.scope.projects:
            return 0
        empty = np.count_nonzero(self._owners.empty & self._works)
        return max(self._wanted_empty - int(empty), 0)

    # Moves for when no ready node has room

    def _take_empty(self, row: int) -> bool:
        """Move one instance off a node, to one that is empty."""
        empty = np.flatnonzero(self._owners.empty)
        for guest in self._owners.leavers(row) if len(empty) else ():
            if len(rows := self._destinations.taking(guest, empty)):
                to = self._destinations.best(guest, rows)
                self._claim(to, guest.shard, clear=False)
                self._move(guest, to)
                return True
        return False

    def _to_pending(self, guest: Guest, anyhow: bool = False) -> bool:
        """Move an instance to a node that its shard is yet to get alone."""
        if self._place(guest, roomy=False):
            return True
        if self._kind(guest) in self._homeless:
            return self._spill(guest)
        rows = self._destinations.taking(guest, self._pending[guest.shard])
        able = [
            row
            for row in self._gainful(guest, rows).tolist()
            if anyhow or not self._layout.must_avoid(guest, row)
        ]
        if able:
            self._move(guest, min(able, key=self._owners.leaver_count))
        return bool(able)

    def _to_new(self, guest: Guest) -> bool:
        """Claim a mixed node that has room now, and move an instance there."""
        layout = self._layout
        for rows in self._owners.candidates(guest, False, self._needed):
            taking = self._destinations.taking(guest, rows)
            for row in self._gainful(guest, taking).tolist():
                if len(layout.sides[row]) > 1 and not self._layout.must_avoid(
                    guest, row
                ):
                    self._claim(row, guest.shard, clear=guest.weight > 0)
                    self._move(guest, row)
                    return True
        return False

    def _to_avoided(self, guest: Guest) -> bool:
        """Move an instance to a node that it would rather avoid for now."""
        return not guest.is_dedicated and self._to_pending(guest, anyhow=True)

    def _spill(self, guest: Guest) -> bool:
        """Move an instance that gets no node to one that stays mixed."""
        layout, owners = self._layout, self._owners
        if not self._may_spill:
            return False
        mixed = [
            row
            for row, sides in enumerate(layout.sides)
            if len(sides) > 1
            and not self._layout.must_avoid(guest, row)
            and not (layout.scope.projects and layout.is_exposed(row))
        ]
        rows = self._destinations.taking(guest, mixed).tolist()
        if not rows:
            return False

        def cost(row: int) -> tuple[int, ...]:
            return (
                owners.owner[row] != node_owners.SHARED,
                not owners.fixed_strangers(owners.owner[row], row),
                -layout.sides[row][guest.shard],
                layout.sides[row][owners.owner[row]],
                -owners.leaver_count(row),
            )

        row = min(rows, key=cost)
        if (owner := owners.owner[row]) != node_owners.SHARED:
            for nodes in self._ready[owner], self._pending[owner]:
                if row in nodes:
                    nodes.remove(row)
            self._clearing.pop(row, None)
            owners.give(row, node_owners.SHARED)
            self._wake(owner)
        self._move(guest, row)
        return True
