"""Find out whether a request's tenant hoards hosts."""

from __future__ import annotations

from collections.abc import Callable
from collections.abc import Sequence
import functools

from nova.scheduler import host_manager
import numpy as np

from clr_scheduler import placement
from clr_scheduler.nova_adapter import allocations
from clr_scheduler.nova_adapter import batch
from clr_scheduler.nova_adapter import databases
from clr_scheduler.nova_adapter import instances
from clr_scheduler.nova_adapter import occupancy as host_occupancy
from clr_scheduler.nova_adapter import residents
from clr_scheduler.nova_adapter import usage
from clr_scheduler.placement import hoarding
from clr_scheduler.placement import load
from clr_scheduler.placement import model

HostStates = Sequence[host_manager.HostState]


def test(
    state: batch.Batch, hosts: HostStates, members: Sequence[str]
) -> Callable[[], bool]:
    """Return a function that finds out, at most once for a request."""
    request, occupancy = state.request, state.occupancy
    shards = occupancy.shards
    if (
        not shards.matter
        or shards.settings.draw is not placement.Draw.SHARDED
        or shards.policy.project(request.project).trusted
    ):
        return lambda: False

    @functools.cache
    def is_hoarding() -> bool:
        limit = hoarding.limit(_living(members), shards.settings)
        if state.lone_hosts is None:
            state.lone_hosts = _lone_hosts(occupancy, request, hosts, limit)
        has_room = any(occupancy.shard(h.uuid) == shards.own for h in hosts)
        return hoarding.applies(
            *state.lone_hosts, request.demand, limit, has_room
        )

    return is_hoarding


def _living(members: Sequence[str]) -> int:
    """Count a group's members, of which Nova keeps the deleted ones too."""
    if len(members) > placement.GROUP_QUOTA and databases.configured():
        return instances.count_among(members)
    return len(members)


def _lone_hosts(
    occupancy: host_occupancy.Occupancy,
    request: placement.Request,
    hosts: HostStates,
    limit: int,
) -> tuple[model.Amounts, model.Amounts]:
    """Return the capacity and usage of the hosts that the tenant has alone.

    Fewer than ``limit`` may come back as none. Placement offers no host that
    the request does not fit, so ``hosts`` do only without a database.
    """
    shards, none = occupancy.shards, usage.vectors([], request.demand)
    if databases.configured():
        # A resize that is not confirmed holds two hosts.
        if shards.settings.tenant is placement.TenantKind.PROJECT and (
            2 * instances.count(request.project) < limit
        ):
            return none
        occupancy.add_the_rest()

    alone = occupancy.alone()
    if len(alone) < limit:
        return none
    if databases.configured():
        nodes, capacity, used = _from_placement(occupancy, alone)
    else:
        own = [host for host in hosts if host.uuid in alone]
        nodes = [host.uuid for host in own]
        capacity, used = usage.vectors(own, request.demand)
    cores = np.array([occupancy.nodes[node].cores for node in nodes])
    return load.comfortable(capacity, cores, shards.settings), used


def _from_placement(
    occupancy: host_occupancy.Occupancy, alone: set[str]
) -> tuple[list[str], model.Amounts, model.Amounts]:
    """Return those of the nodes that have room, and their vectors."""
    moves = [
        each
        for cell in occupancy.cells
        for each in residents.departures(cell)
        if each.source in alone
    ]
    known, left = allocations.summaries_with_room(), {m.source for m in moves}
    nodes = [node for node in alone - left if known.resources(node)]
    capacity, used = known.vectors(nodes)
    for node in left:
        more = _as_quota_counts(node, moves)
        nodes.append(node)
        capacity, used = (
            np.vstack([capacity, more[0]]),
            np.vstack([used, more[1]]),
        )
    return nodes, capacity, used


def _as_quota_counts(
    node: str, moves: Sequence[residents.Departure]
) -> tuple[model.Amounts, model.Amounts]:
    """Return a node's capacity and usage, with moves at their new size.

    A resize down that is never confirmed would otherwise hold a host for free.
    """
    leaving = {each.uuid: each for each in moves if each.source == node}
    sizes = [
        leaving[consumer].size
        if consumer in leaving
        else (claim.vcpus, claim.memory_mb)
        for consumer, claim in allocations.claimed(node).items()
    ]
    capacity, used = np.zeros((2, len(placement.RESOURCES)))
    # The other resources are not known here, and so must decide nothing.
    capacity[:] = np.inf
    capacity[:2] = next(iter(leaving.values())).capacity
    used[:2] = np.sum(sizes, axis=0)
    return capacity, used
