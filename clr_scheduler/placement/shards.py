"""The sharded draw: Figure 1 in each shard, on hosts that no other shard has.

Hosts lie on a ring, by a keyed hash. Each shard's home is one arc of it.
"""

import dataclasses

import numpy as np

from clr_scheduler.placement import capacity
from clr_scheduler.placement import hashing
from clr_scheduler.placement import model
from clr_scheduler.placement import open_set
from clr_scheduler.placement import tenants
from clr_scheduler.placement.model import Step

#: The part of the ring that is home to the shards on probation.
PROBATION_SHARE = 0.25
#: A host is crowded once less than this part of it would stay free.
HEADROOM = 1 / 32
#: How much all projects lean to the start of a home, so that its end drains.
#: More would save hosts, but tell an attacker where in a shard to wait.
LEAN = 0.75
#: Empty hosts are scarce once they are less than this part of a pool.
SCARCE = 0.25


def order(
    hosts: model.Hosts, request: model.Request, settings: model.Settings
) -> open_set.Order:
    """Order the hosts for a request. The first k of them are open."""
    hashes = hosts.hashes(settings.secret)
    home, depth, distance = _homes(hashes, request.shard, settings)
    steps = _steps(hosts.shard, home, request.shard)
    empty, spill = hosts.shard == tenants.EMPTY, steps >= Step.MIXED
    share = empty.mean() if hosts.empty_share is None else hosts.empty_share
    scarce = share < SCARCE

    # A crowded host waits behind the empty ones, but never uses them up.
    turn = steps.astype(float)
    rows = np.flatnonzero(~empty & ~spill)
    crowded = capacity.crowded(hosts, request.demand, settings, rows, HEADROOM)
    turn[rows[crowded]] = Step.EMPTY + (-0.5 if scarce else 0.5)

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
    promised = empty & (False if hosts.promised is None else hosts.promised)
    turn[promised] = Step.EMPTY + 0.75
    # A spill keeps probation apart from the rest while it can.
    probation = settings.shards <= request.shard < tenants.FIRST_DEDICATED
    other_kind = tenants.on_probation(hosts.shard, settings) != probation
    place = np.where(spill, distance + other_kind, place)

    found = open_set.sort(
        hosts, request, [turn, place], spill=np.where(spill, steps, 0)
    )
    # No host is mixed, nor a promised or scarce one taken, to have k open.
    costly = (steps == Step.FOREIGN) | (scarce & (steps == Step.EMPTY))
    first = found.rows[: min(settings.hosts_per_project, found.best)]
    costly = (costly | promised)[first]
    count = 1 + int(np.argmax([*costly[1:], True]))
    return dataclasses.replace(found, open_count=count, steps=steps)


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
