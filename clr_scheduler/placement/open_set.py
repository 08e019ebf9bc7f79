"""The order of the hosts, and the open set at its head.

Two kinds of key make up the order. *Class* keys come first, and only the best
class is ever open: a launch must not go to a host that lacks room, or that
breaks a soft group, just to make up the number. *Preference* keys order the
hosts inside a class, and never shrink the open set below λ.
"""

import dataclasses

import numpy as np

from clr_scheduler.placement import capacity
from clr_scheduler.placement import model


@dataclasses.dataclass(frozen=True)
class Order:
    #: Every host's row, best first. The open set is the head of it.
    rows: model.Indexes
    #: The class at each place in ``rows``: 0 for the best, and rising.
    classes: model.Indexes
    open_count: int
    #: How many hosts with room the best class has.
    eligible_count: int
    #: The host just behind the open set is as good as the last in it.
    has_spare: bool


def order(
    hosts: model.Hosts, request: model.Request, settings: model.Settings
) -> Order:
    fits = capacity.fits(hosts, request.demand)
    class_keys = _class_keys(hosts, fits, request)
    preference_keys = [] if hosts.score is None else [-hosts.score]
    keys = [*class_keys, *preference_keys, ~hosts.running, hosts.node]
    rows = np.lexsort(keys[::-1])
    if settings.largest_flavor is not None:
        wanted = settings.max_open_hosts + request.count
        closed = _closed(hosts, rows, settings.largest_flavor, wanted)
        preference_keys.insert(0, closed)
        rows = rows[
            np.lexsort([key[rows] for key in [*class_keys, closed][::-1]])
        ]
    classes = _runs(class_keys, rows)

    best_class = int(np.searchsorted(classes, 1))
    open_count = min(settings.open_hosts, best_class)
    # These hosts are powered anyway, so a wider open set costs nothing.
    reach = rows[open_count - 1 : min(settings.max_open_hosts + 1, best_class)]
    as_good = reach[_runs(preference_keys, reach) == 0][1:]
    running = int(np.count_nonzero(hosts.running[as_good]))
    wider = min(running, settings.max_open_hosts - open_count)
    return Order(
        rows,
        classes,
        open_count + wider,
        eligible_count=best_class if fits[rows[0]] else 0,
        has_spare=wider < len(as_good),
    )


def _class_keys(
    hosts: model.Hosts, fits: model.Mask, request: model.Request
) -> list[model.Column]:
    musts: list[model.Column | None] = [hosts.refused, ~fits]
    wishes: list[model.Column | None] = [hosts.remote, hosts.fallback]
    members = np.zeros(len(hosts)) if hosts.members is None else hosts.members
    if request.group is model.GroupPolicy.SOFT_ANTI_AFFINITY:
        # While some host has no member, this class is exactly what the hard
        # policy's filter would leave.
        wishes.append(members)
    elif request.group in model.TOGETHER:
        # The first member picks the host for all that follow it.
        room = capacity.room(hosts, request.demand, hosts.rows)
        if hosts.allowance is not None:
            room = np.minimum(room, hosts.allowance)
        headroom = np.where(
            members > 0, np.inf, np.minimum(room, request.headroom)
        )
        if request.group is model.GroupPolicy.AFFINITY:
            musts.append(headroom < request.count)
        wishes += [-members, -headroom]
    return [key for key in musts + wishes if key is not None]


def _closed(
    hosts: model.Hosts,
    rows: model.Indexes,
    largest_flavor: model.Amounts,
    wanted: int,
) -> model.Mask:
    """Look down ``rows`` until enough hosts are not closed.

    The request can't get as far as the rest, so they count as closed unread.
    """
    closed = np.ones(len(hosts), dtype=bool)
    for start in range(0, len(rows), wanted):
        some = rows[start : start + wanted]
        closed[some] = capacity.closed(hosts, largest_flavor, some)
        if np.count_nonzero(~closed) >= wanted:
            break
    return closed


def _runs(keys: list[model.Column], rows: model.Indexes) -> model.Indexes:
    """Number the runs of rows on which all keys agree, from 0."""
    starts = np.zeros(len(rows), dtype=bool)
    for key in keys:
        values = key[rows]
        starts[1:] |= values[1:] != values[:-1]
    return np.cumsum(starts, dtype=np.intp)
