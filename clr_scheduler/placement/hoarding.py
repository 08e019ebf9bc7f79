"""Keep one tenant from taking every empty host with tiny instances."""

import numpy as np

from clr_scheduler.placement import load
from clr_scheduler.placement import model


def limit(group_size: int, settings: model.Settings) -> int:
    """Return on how many sparse hosts of its own a tenant opens no more.

    That leaves room for a whole anti-affinity group, beside its other hosts.
    """
    return max(group_size, model.GROUP_QUOTA) + settings.hosts_per_project


def is_sparse(capacity: model.Amounts, used: model.Amounts) -> model.Mask:
    """Return which hosts are under half full in every resource."""
    return np.asarray(((2 * used < capacity) | (capacity == 0)).all(axis=1))


def is_spread(
    hosts: model.Hosts, request: model.Request, settings: model.Settings
) -> bool:
    """Return whether a project must open no host that it can do without.

    It may have more sparse hosts than these, in other zones or under its
    group's members. So this holds well before it would reach the limit.
    """
    if hosts.own is None:
        return False
    rows = np.flatnonzero((hosts.own > 0) & (hosts.shard == request.shard))
    most = (
        1 if request.group in model.APART else settings.hosts_per_project + 2
    )
    if len(rows) < most:
        return False
    capacity, used = hosts.vectors(rows)
    cores = None if hosts.cores is None else hosts.cores[rows]
    sparse = is_sparse(load.comfortable(capacity, cores, settings), used)
    return bool(sparse.sum() >= most)


def applies(
    capacity: model.Amounts,
    used: model.Amounts,
    demand: model.Amounts,
    most: int,
    has_room: bool,
) -> bool:
    """Return whether a tenant that is alone on these hosts opens no more.

    :param capacity: Theirs, cut down by ``load.comfortable``.
    :param most: Its ``limit``.
    :param has_room: One of its shard's hosts can take the request.
    """
    sparse = is_sparse(capacity, used)
    # A small request that none of them takes is for another pool, such as a
    # zone or the hosts with GPUs. Half a host may be a whole NUMA node.
    small = ((used + 2 * demand <= capacity) | (demand == 0))[sparse].all()
    return bool(sparse.sum() >= most and (has_room or not small))
