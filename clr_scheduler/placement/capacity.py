"""Arithmetic on capacity vectors."""

import numpy as np

from clr_scheduler.placement import model


def room(
    hosts: model.Hosts, demand: model.Amounts, rows: model.Indexes
) -> model.Amounts:
    """How many more instances these hosts take, as far as can be told."""
    placed = 0 if hosts.placed is None else hosts.placed[rows]
    asked = demand > 0
    counted: model.Amounts
    if asked.any():
        capacity, used = hosts.vectors(rows)
        counted = np.floor((capacity - used)[:, asked] / demand[asked]).min(
            axis=1
        )
    else:
        # A bare-metal flavor asks for no vCPU, RAM or disk, but for a node.
        counted = np.ones(len(rows)) - placed

    if hosts.offered is not None:
        # If Placement offered a host that looked full even before the batch,
        # then the vector is wrong: usage lags, or the ratios are set only in
        # Placement. Such a host has room until a claim says otherwise.
        counted[hosts.offered[rows] & (counted + placed < 1)] = 1
    if hosts.refused is not None:
        counted[hosts.refused[rows]] = 0
    return np.maximum(counted, 0)


def fits(hosts: model.Hosts, demand: model.Amounts) -> model.Mask:
    """Which hosts have room for one, reading as few vectors as it can."""
    known = np.zeros(len(hosts), dtype=bool)
    if hosts.offered is not None:
        known |= hosts.offered
    for doubt in hosts.placed, hosts.refused:
        if doubt is not None:
            known &= doubt == 0
    if len(rows := np.flatnonzero(~known)):
        known[rows] = room(hosts, demand, rows) >= 1
    return known


def free_part(
    hosts: model.Hosts, demand: model.Amounts, rows: model.Indexes
) -> model.Amounts:
    """How much of each host is free, in the scarcest resource asked for."""
    capacity, used = hosts.vectors(rows)
    asked = demand > 0
    taken = used[:, asked] / np.maximum(capacity[:, asked], 1)
    free: model.Amounts = 1 - taken.max(axis=1, initial=0)
    # Never 0: Placement may offer a host that the vector shows as full.
    return np.maximum(free, 0.01)


def closed(
    hosts: model.Hosts, largest_flavor: model.Amounts, rows: model.Indexes
) -> model.Mask:
    """Step 3(c) of Figure 1: which hosts the largest flavor no longer fits."""
    capacity, used = hosts.vectors(rows)
    # A host with shared CPUs alone must not close for lack of dedicated ones.
    counted = (largest_flavor > 0) & (capacity > 0)
    short = capacity - used < largest_flavor
    return np.asarray((short & counted).any(axis=1))
