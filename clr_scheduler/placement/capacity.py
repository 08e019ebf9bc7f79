"""Arithmetic on capacity vectors."""

import numpy as np

from clr_scheduler.placement import model


def room(hosts: model.Hosts, demand: model.Amounts) -> model.Amounts:
    """How many more instances each host takes, as far as can be told."""
    placed = 0 if hosts.placed is None else hosts.placed
    asked = demand > 0
    counted: model.Amounts
    if asked.any():
        free = (hosts.capacity - hosts.used)[:, asked]
        counted = np.floor(free / demand[asked]).min(axis=1)
    else:
        # A bare-metal flavor asks for no vCPU, RAM or disk, but for a node.
        counted = np.ones(len(hosts)) - placed

    if hosts.offered is not None:
        # If Placement offered a host that looked full even before the batch,
        # then the vector is wrong: usage lags, or the ratios are set only in
        # Placement. Such a host has room until a claim says otherwise.
        counted[hosts.offered & (counted + placed < 1)] = 1
    if hosts.refused is not None:
        counted[hosts.refused] = 0
    return np.maximum(counted, 0)


def closed(hosts: model.Hosts, largest_flavor: model.Amounts) -> model.Mask:
    """Step 3(c) of Figure 1: which hosts the largest flavor no longer fits."""
    # A host with shared CPUs alone must not close for lack of dedicated ones.
    counted = (largest_flavor > 0) & (hosts.capacity > 0)
    short = hosts.capacity - hosts.used < largest_flavor
    return np.asarray((short & counted).any(axis=1))
