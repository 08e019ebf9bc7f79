"""Put tenants into shards, and tell whose a host is."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from clr_scheduler.placement import hashing
from clr_scheduler.placement import model

# A host has the number of the one shard that it holds, or else one of these.
EMPTY = -1
MIXED = -2
#: Mixed, with a tenant on probation.
MIXED_PROBATION = -3
#: Mixed, with a dedicated project.
MIXED_DEDICATED = -4

#: With S shards, probation has those from S to 2S - 1. Dedicated projects
#: have numbers from here up.
FIRST_DEDICATED = 2**62


class Tenant(NamedTuple):
    """A project or a domain, as far as its shard depends on it."""

    id: str
    on_probation: bool = False
    dedicated: bool = False


def shard_of(tenant: Tenant, settings: model.Settings) -> int:
    """Return a tenant's shard. It depends on no host and no other tenant."""
    number = hashing.number(settings.secret, f'tenant {tenant.id}')
    if tenant.dedicated:
        return FIRST_DEDICATED + (number >> 3)
    shard = number * settings.shards >> 64
    if tenant.on_probation and settings.probation_days:
        return settings.shards + shard
    return shard


def shard_of_host(shards: Iterable[int], settings: model.Settings) -> int:
    """Return whose a host is, given the shards of the tenants on it.

    Those may be earlier results too. MIXED stands for an unknown tenant.
    """
    held = set(shards) - {EMPTY}
    if len(held) < 2:
        return held.pop() if held else EMPTY
    last = max(held)
    if last >= FIRST_DEDICATED or MIXED_DEDICATED in held:
        return MIXED_DEDICATED
    if last < settings.shards and MIXED_PROBATION not in held:
        return MIXED
    # Probations end at different times, and the host waits for the last.
    twins = last >= settings.shards and held == {last, last - settings.shards}
    return last if twins else MIXED_PROBATION


def is_dedicated(shard: model.Column) -> model.Mask:
    """Return which of these hosts hold a dedicated project."""
    return np.asarray((shard >= FIRST_DEDICATED) | (shard == MIXED_DEDICATED))


def may_share(shard: int, other: int, settings: model.Settings) -> bool:
    """Return whether a shard may spill onto a host that is so held."""
    dedicated = is_dedicated(np.array([shard, other])).any()
    return settings.spill is model.Spill.ALLOW and not dedicated


def on_probation(shard: model.Column, settings: model.Settings) -> model.Mask:
    """Return which of these hosts hold a tenant on probation."""
    numbered = (shard >= settings.shards) & (shard < FIRST_DEDICATED)
    return np.asarray(numbered | (shard == MIXED_PROBATION))
