"""Soft limits on a host's load. They change the order, and refuse nothing."""

import numpy as np

from clr_scheduler.placement import capacity
from clr_scheduler.placement import model

#: For how many more members of each affinity group a host keeps room.
MEMBERS_KEPT = 2
#: The most of a host that is kept for affinity groups to grow into.
MOST_FOR_GROUPS = 1 / 2

_VCPU = model.RESOURCES.index('VCPU')


def comfortable(
    total: model.Amounts, cores: model.Column | None, settings: model.Settings
) -> model.Amounts:
    """Cut capacity vectors down to ``vcpus_per_core``."""
    if cores is None or not settings.vcpus_per_core:
        return total
    cut = total.copy()
    cut[:, _VCPU] = np.minimum(cut[:, _VCPU], cores * settings.vcpus_per_core)
    return cut


def crowding(
    hosts: model.Hosts,
    demand: model.Amounts,
    settings: model.Settings,
    rows: model.Indexes,
) -> model.Amounts:
    """Return how full each host would be, where 1 is its soft limit.

    A host above 1 is crowded, and so is one that ``largest_flavor`` closes.
    """
    total, used = hosts.vectors(rows)
    cores = None if hosts.cores is None else hosts.cores[rows]
    limit = comfortable(total, cores, settings)
    parts = np.divide(
        used + demand,
        limit,
        out=np.zeros_like(total),
        where=(demand > 0) & (limit > 0),
    )
    found = np.asarray(parts.max(axis=1))
    if settings.largest_flavor is not None:
        found += capacity.closed(hosts, settings.largest_flavor, rows)
    return found


def reserved(
    hosts: model.Hosts, demand: model.Amounts, among: model.Mask
) -> tuple[model.Indexes, model.Amounts]:
    """Return the rows on which an instance would take groups' room.

    With them comes how much of that room it would take.
    """
    if hosts.growth is None:
        return hosts.rows[:0], np.zeros(0)
    rows = np.flatnonzero(among & hosts.growth.any(axis=1))
    total, used = hosts.vectors(rows)
    kept = np.minimum(
        MEMBERS_KEPT * hosts.growth[rows], MOST_FOR_GROUPS * total
    )
    taken = np.divide(
        used + demand + kept - total,
        kept,
        out=np.zeros_like(kept),
        where=(demand > 0) & (kept > 0),
    ).max(axis=1)
    return rows[taken > 0], taken[taken > 0]
