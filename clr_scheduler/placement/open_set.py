"""The order of the hosts, and the open set at its head.

Two kinds of key make up the order. *Class* keys come first, and only the best
class is ever open: a launch must not go to a host that lacks room, or that
breaks a soft group, just to make up the number. *Preference* keys order the
hosts inside a class.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from clr_scheduler.placement import capacity
from clr_scheduler.placement import model


@dataclasses.dataclass(frozen=True)
class Order:
    """The hosts in order, before anything is left to chance."""

    #: Every host's row, best first. The open set is the head of it.
    rows: model.Indexes
    #: The class at each place in ``rows``: 0 for the best, and rising.
    classes: model.Indexes
    #: How many hosts have room and suit the request best, avoided or not.
    eligible_count: int
    open_count: int = 0
    #: Under the sharded draw, each row's model.Step.
    steps: model.Column | None = None
    #: And each row's weight, if the weighers count and it need not wait.
    weights: model.Amounts | None = None

    @property
    def best(self) -> int:
        """How many hosts the best class has."""
        return int(np.searchsorted(self.classes, 1))

    @property
    def open_rows(self) -> model.Indexes:
        """The rows of the open set."""
        return self.rows[: self.open_count]


class Avoided(NamedTuple):
    """The class keys that the uniform draw lacks. Lower is better."""

    #: Hosts that are worse than a spill.
    broken: model.Mask | None = None
    spill: model.Column | None = None
    failing: model.Column | None = None
    devices: model.Column | None = None


def uniform(
    hosts: model.Hosts, request: model.Request, settings: model.Settings
) -> Order:
    """Order the hosts as Figure 1 does. The first λ of them are open."""
    found = sort(hosts, request, [~hosts.running, hosts.node])
    rows = found.rows
    if settings.largest_flavor is not None:
        wanted = settings.open_hosts + request.count
        closed = _closed(hosts, rows, settings.largest_flavor, wanted)
        rows = rows[np.lexsort((closed[rows], found.classes))]
    return dataclasses.replace(
        found,
        rows=rows,
        open_count=min(settings.open_hosts, found.best),
    )


def bare_metal(
    hosts: model.Hosts, request: model.Request, settings: model.Settings
) -> Order:
    """Order nodes that are never shared by failures and weight, as Nova."""
    weight = hosts.weigh(hosts.rows) if hosts.weigh else np.zeros(len(hosts))
    found = sort(
        hosts,
        request,
        [-weight, hosts.node],
        Avoided(failing=hosts.failed_builds),
    )
    best = weight[found.rows[: min(settings.open_hosts, found.best)]]
    count = int(np.count_nonzero(best == best[:1]))
    return dataclasses.replace(found, open_count=count)


def sort(
    hosts: model.Hosts,
    request: model.Request,
    preferences: list[model.Column | None],
    avoided: Avoided | None = None,
) -> Order:
    """Sort the hosts by class, then by score, and then by these keys.

    A spill is avoided before all that a tenant can wish for, but his tier.
    """
    fits = capacity.fits(hosts, request.demand)
    musts: list[model.Column | None] = [hosts.refused, ~fits]
    group: model.Column | None = None
    room: model.Column | None = None
    if request.group is model.GroupPolicy.SOFT_ANTI_AFFINITY:
        # While some host has no member, this class is exactly what the hard
        # policy's filter would leave.
        group = hosts.members
    elif request.group in model.TOGETHER:
        members, headroom = _headroom(hosts, request)
        if request.group is model.GroupPolicy.AFFINITY:
            musts.append(headroom < request.count)
        group, room = -members, -headroom
    elif request.group and hosts.members is not None:
        # Nova's filter misses members in flight, and its late check does not.
        musts.append(hosts.members >= request.members_per_host)

    wishes = [hosts.remote, hosts.fallback, group, room]
    if avoided:
        wishes = [
            *(avoided.broken, hosts.fallback, avoided.spill, avoided.failing),
            *(hosts.remote, group, avoided.devices, room),
        ]
    class_keys = [key for key in musts + wishes if key is not None]
    score = None if hosts.score is None else -hosts.score
    keys = [key for key in (score, *preferences) if key is not None]
    rows = np.lexsort([*class_keys, *keys][::-1])
    eligible = fits.copy()
    for key in *musts, hosts.remote, hosts.fallback, group, room:
        if key is not None:
            eligible &= key == key[rows[0]]
    return Order(
        rows, _runs(class_keys, rows), int(np.count_nonzero(eligible))
    )


def _headroom(
    hosts: model.Hosts, request: model.Request
) -> tuple[model.Column, model.Amounts]:
    """Return each host's members of the group, and its room for more."""
    members = np.zeros(len(hosts)) if hosts.members is None else hosts.members
    # The first member picks the host for all that follow it.
    room = capacity.room(hosts, request.demand, hosts.rows)
    if hosts.allowance is not None:
        room = np.minimum(room, hosts.allowance)
    room = np.minimum(room, request.headroom)
    return members, np.where(members > 0, np.inf, room)


def _closed(
    hosts: model.Hosts,
    rows: model.Indexes,
    largest_flavor: model.Amounts,
    wanted: int,
) -> model.Mask:
    """Return which hosts are closed, looking down ``rows`` for enough others.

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
