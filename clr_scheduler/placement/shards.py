"""The sharded draw: Figure 1 in each shard, on hosts that no other shard has.

Hosts lie on a ring, by a keyed hash. Each shard's home is one arc of it.
"""

import dataclasses
import enum

import numpy as np

from clr_scheduler.placement import hashing
from clr_scheduler.placement import hoarding
from clr_scheduler.placement import load
from clr_scheduler.placement import model
from clr_scheduler.placement import open_set
from clr_scheduler.placement import tenants
from clr_scheduler.placement.model import Health
from clr_scheduler.placement.model import Step

#: The part of the ring that is home to the shards on probation.
PROBATION_SHARE = 0.25
#: How much all projects lean to the start of a home, so that its end drains.
#: More would save hosts, but tell an attacker where in a shard to wait.
LEAN = 0.75
#: Empty hosts are scarce once they are less than this part of a pool.
SCARCE = 0.25
#: An empty host opens for builds once the shard's others have so many rounds
#: of them. Sooner, each large batch would leave part-full hosts running.
BUILD_ROUNDS = 2


class _Turn(enum.IntEnum):
    """How long a host waits. That comes before its weight and its step."""

    READY = enum.auto()
    #: It has as many builds as it runs at once, or is empty beside one.
    BUSY = enum.auto()
    #: It is empty, and not to be opened for its weight or to spread builds.
    SPARED = enum.auto()
    CROWDED = enum.auto()
    #: It failed another tenant's build, but empty hosts are scarce.
    SUSPECT = enum.auto()
    #: It is one of the scarce empty hosts, in another home.
    SCARCE = enum.auto()
    #: The instance would take the room that its affinity groups keep.
    RESERVED = enum.auto()
    PROMISED = enum.auto()


def order(
    hosts: model.Hosts, request: model.Request, settings: model.Settings
) -> open_set.Order:
    """Order the hosts for a request. The first k of them are open."""
    hashes = hosts.hashes(settings.secret)
    home, depth, distance = _homes(hashes, request.shard, settings)
    steps = _steps(hosts.shard, home, request.shard)
    empty, spill = hosts.shard == tenants.EMPTY, steps >= Step.MIXED
    share = empty.mean() if hosts.empty_share is None else hosts.empty_share
    scarce = bool(share < SCARCE)

    weight = _weights(hosts, home | ~spill)
    turn, excess = _turns(hosts, request, settings, steps, scarce)
    # A spill keeps probation apart from the rest while it can.
    probation = settings.shards <= request.shard < tenants.FIRST_DEDICATED
    other_kind = tenants.on_probation(hosts.shard, settings) != probation

    # Inside a step, each project has its own order of its shard's hosts. All
    # of a shard open empty hosts in one order, and so share them.
    place = hashing.shuffled(hashes, settings.secret, request.project)
    place += LEAN * depth
    if hosts.own is not None:
        place -= (1 + LEAN) * (hosts.own > 0)
    borrowing = hashing.shuffled(hashes, settings.secret, str(request.shard))
    place = np.where(empty, depth, place)
    # The first half of a home is what its shard opens next.
    place = np.where(steps == Step.EMPTY, borrowing + (depth < 0.5), place)
    place = np.where(spill, distance, place)

    broken, failing = _failing(hosts.health, empty, spill, scarce)
    found = open_set.sort(
        hosts,
        request,
        [turn, excess, None if weight is None else -weight, steps, place],
        open_set.Avoided(
            broken=broken,
            # A promised host may yet be a spill, so it is the last before one.
            spill=np.where(
                spill, 2 * steps + other_kind, turn == _Turn.PROMISED
            ),
            failing=failing,
            devices=_devices(hosts, turn),
        ),
    )
    # Members that are launched at once each take their own place in the order.
    if request.ahead:
        best = found.rows[: found.best]
        best[:] = np.roll(best, -request.ahead)

    # No host is mixed, nor one taken that is kept back, to have k open.
    first = found.rows[: min(settings.hosts_per_project, found.best)]
    costly = (steps[first] == Step.FOREIGN) | (turn[first] >= _Turn.SCARCE)
    count = 1 + int(np.argmax([*costly[1:], True]))
    if weight is not None:
        weight[turn > _Turn.READY] = -np.inf
    return dataclasses.replace(
        found, open_count=count, steps=steps, weights=weight
    )


def ignores_scarcity(
    hosts: model.Hosts, found: open_set.Order, head: model.Indexes
) -> bool:
    """Return whether the head of an order would stay if empty hosts ran short.

    Scarcity moves only hosts that are empty or failing, and empty ones down.
    """
    assert found.steps is not None
    held_back = [Step.EMPTY, Step.EMPTY_HOME][: 2 if hosts.weigh else 1]
    return not (
        (hosts.health is not None and hosts.health.any())
        or set(held_back).intersection(found.steps[head].tolist())
    )


def _weights(hosts: model.Hosts, ours: model.Mask) -> model.Amounts | None:
    """Return the weights of the shard's hosts. All others weigh least.

    A weigher may read the request, so it must not lead a spill from home.
    """
    if hosts.weigh is None:
        return None
    weight = np.full(len(hosts), -np.inf)
    weight[ours] = hosts.weigh(np.flatnonzero(ours))
    return weight


def _turns(
    hosts: model.Hosts,
    request: model.Request,
    settings: model.Settings,
    steps: model.Column,
    scarce: bool,
) -> tuple[model.Column, model.Amounts]:
    """Return each host's _Turn, and its load if that is why it waits."""
    empty = hosts.shard == tenants.EMPTY
    turn, excess = np.full(len(hosts), _Turn.READY.value), np.zeros(len(hosts))
    if hosts.builds is not None:
        busy = hosts.builds >= settings.concurrent_builds
        turn[busy], excess[busy] = _Turn.BUSY, hosts.builds[busy] + 1
        if (busy & (steps < Step.MIXED)).any():
            turn[empty] = _Turn.BUSY
            excess[empty] = BUILD_ROUNDS * settings.concurrent_builds

    rows = np.flatnonzero(~empty)
    count = request.count if request.group in model.TOGETHER else 1
    crowding = load.crowding(hosts, count * request.demand, settings, rows)
    crowded = rows[crowding > 1]
    turn[crowded], excess[crowded] = _Turn.CROWDED, crowding[crowding > 1]

    # None of that may use up the empty hosts, or make a hoarder of a tenant.
    if (scarce and hosts.weigh) or hoarding.is_spread(
        hosts, request, settings
    ):
        turn[empty] = _Turn.SPARED
    if scarce:
        turn[steps == Step.EMPTY] = _Turn.SCARCE
        if hosts.health is not None:
            turn[~empty & (hosts.health == Health.SUSPECT)] = _Turn.SUSPECT
    rows, short = load.reserved(hosts, request.demand, ~empty)
    turn[rows], excess[rows] = _Turn.RESERVED, short
    if hosts.promised is not None:
        turn[empty & hosts.promised] = _Turn.PROMISED
    return turn, excess


def _failing(
    health: model.Column | None,
    empty: model.Mask,
    spill: model.Mask,
    scarce: bool,
) -> tuple[model.Mask | None, model.Column | None]:
    """Return which hosts are worse than a spill, and how each fails."""
    if health is None:
        return None, None
    # Two accounts can fail builds on every host, to bring on spills. They are
    # believed only where one anti-affinity group would spill anyway.
    few = scarce and np.count_nonzero(~spill) < model.GROUP_QUOTA
    broken = health >= np.where(spill | few, Health.BROKEN, Health.DEAD)
    # Nor may one account make his shard borrow: see _Turn.SUSPECT.
    waits = scarce & ~empty & (health == Health.SUSPECT)
    return broken, np.where(waits, Health.GOOD, health)


def _devices(hosts: model.Hosts, turn: model.Column) -> model.Column | None:
    """Count devices, so that none is spared by overloading a few hosts."""
    if hosts.devices is None:
        return None
    floor = np.where(turn == _Turn.CROWDED, hosts.usual_devices, 0)
    return np.asarray(np.maximum(hosts.devices, floor))


def _steps(shard: model.Column, home: model.Mask, own: int) -> model.Column:
    steps = np.where(shard < 0, Step.MIXED.value, Step.FOREIGN.value)
    steps[shard == own] = Step.BORROWED
    steps[shard == tenants.EMPTY] = Step.EMPTY
    # Step.HOME and Step.EMPTY_HOME are two ahead of those.
    steps[home & (steps < Step.MIXED)] -= 2
    return steps


def _homes(
    hashes: hashing.Hashes, shard: int, settings: model.Settings
) -> tuple[model.Mask, model.Amounts, model.Amounts]:
    """Return which hosts are the shard's home, and two numbers for each.

    They are how far into its own home a host lies, from 0 to 1, and how far
    round the ring it is from the shard's.
    """
    count, angle = settings.shards, hashing.fraction(hashes)
    if settings.probation_days:
        where = np.interp(
            angle, [0, 1 - PROBATION_SHARE, 1], [0, count, 2 * count]
        )
        count *= 2
    else:
        where = angle * count
    number = np.floor(where)
    away = np.abs(where - (shard % count + 0.5))
    return (
        number == shard,
        where - number,
        np.minimum(away, count - away) / count,
    )
