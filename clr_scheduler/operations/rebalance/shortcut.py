"""Join two plans into one in which no instance moves twice."""

import collections
from collections.abc import Sequence

from clr_scheduler.operations.rebalance import destinations as node_choice
from clr_scheduler.operations.rebalance import layout as plan_layout
from clr_scheduler.operations.rebalance.layout import Guest


def join(
    layout: plan_layout.Layout, later: Sequence[plan_layout.Move]
) -> bool:
    """Make a layout's moves end where later ones would take the instances.

    If no order is found in which each move fits, return False and leave the
    layout as it was.
    """
    first = list(layout.moves)
    layout.cut(0)
    guests = {g.server.id: g for on_node in layout.guests for g in on_node}
    ends = {guests[m.guest.server.id]: m for m in (*first, *later)}
    ends = {g: move for g, move in ends.items() if move.row != g.row}
    leaving = collections.Counter(guest.row for guest in ends)
    destinations = node_choice.Destinations(layout, tight=True)
    waiting: dict[int, list[Guest]] = collections.defaultdict(list)

    def move_all(todo: collections.deque[Guest], patient: bool) -> None:
        while todo:
            guest = todo.popleft()
            source, row = guest.row, ends[guest].row
            # It waits for strangers to leave, if it did so in its own plan.
            early = leaving[row] and not ends[guest].strangers
            if (early and (patient or layout.must_avoid(guest, row))) or (
                not len(destinations.taking(guest, [row]))
            ):
                waiting[row].append(guest)
            else:
                layout.move(guest, row)
                leaving[source] -= 1
                todo.extendleft(reversed(waiting.pop(source, ())))

    move_all(collections.deque(ends), patient=True)
    rest = collections.deque(g for each in waiting.values() for g in each)
    waiting.clear()
    move_all(rest, patient=False)
    if waiting:
        layout.restore(first)
    return not waiting
