"""Arithmetic on capacity vectors."""

import numpy as np

from clr_scheduler.placement import model


def room(
    hosts: model.Hosts, demand: model.Amounts, rows: model.Indexes
) -> model.Amounts:
    """Return how many more instances these hosts take, as far as is known."""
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
    """Return which hosts have room for one, reading few vectors."""
    known = np.zeros(len(hosts), dtype=bool)
    if hosts.offered is not None:
        known |= hosts.offered
    for doubt in hosts.placed, hosts.refused:
        if doubt is not None:
            known &= doubt == 0
    if len(rows := np.flatnonzero(~known)):
        known[rows] = room(hosts, demand, rows) >= 1
    return known


def closed(
    hosts: model.Hosts, largest_flavor: model.Amounts, rows: model.Indexes
) -> model.Mask:
    """Return which hosts the largest flavor no longer fits: Figure 1, 3(c)."""
    capacity, used = hosts.vectors(rows)
    # A host with shared CPUs alone must not close for lack of dedicated ones.
    counted = (largest_flavor > 0) & (capacity > 0)
    short = capacity - used < largest_flavor
    return np.asarray((short & counted).any(axis=1))
