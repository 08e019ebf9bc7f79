"""Turn HostState and RequestSpec into the types of ``placement``."""

from __future__ import annotations

from collections.abc import Sequence

from nova import objects
from nova.scheduler import host_manager
from nova.scheduler import utils as scheduler_utils
import numpy as np

from clr_scheduler import placement
from clr_scheduler.nova_adapter import batch
from clr_scheduler.nova_adapter import per_request
from clr_scheduler.nova_adapter import preferences
from clr_scheduler.nova_adapter import summaries
from clr_scheduler.nova_adapter import usage
from clr_scheduler.nova_adapter import weighers
from clr_scheduler.placement import model

_DEMAND = per_request.PerRequest[model.Amounts | None](lambda: None)


def is_rebuild(spec: objects.RequestSpec) -> bool:
    """Whether this is a rebuild in place, not a launch that claims to be."""
    # Anybody could send the hint, but only Nova or an administrator forces.
    return bool(scheduler_utils.request_is_rebuild(spec) and spec.force_hosts)


def is_directed(spec: objects.RequestSpec) -> bool:
    """Whether an administrator has named the host."""
    destination = spec.requested_destination
    named = destination and 'host' in destination and destination.host
    return bool(spec.force_hosts or spec.force_nodes or named)


def has_fixed_host(spec: objects.RequestSpec) -> bool:
    """Whether an administrator or an affinity group has fixed the host."""
    together = _group_policy(spec) in placement.TOGETHER
    return is_directed(spec) or bool(together and spec.instance_group.hosts)


def group_members(spec: objects.RequestSpec) -> list[str]:
    """Return the members of the request's server group, deleted ones too."""
    return (
        list(spec.instance_group.members or ()) if spec.instance_group else []
    )


def is_move(spec: objects.RequestSpec) -> bool:
    """Whether this is a migration, resize, evacuation or unshelve."""
    # Only a move sets the field, though it may set it to None.
    destination = spec.requested_destination
    return bool(destination and 'cell' in destination)


def source_cell(spec: objects.RequestSpec) -> str | None:
    """Return the cell that a moving instance would rather stay in."""
    cell = spec.requested_destination.cell if is_move(spec) else None
    return str(cell.uuid) if cell else None


def to_request(
    spec: objects.RequestSpec, alternates: int
) -> placement.Request:
    """Describe a RequestSpec in the terms of placement."""
    if (demand := _DEMAND[spec]) is None:
        # Nova's own sum knows about pinning, volumes, swap and extra specs.
        resources = scheduler_utils.ResourceRequest.from_request_spec(spec)
        demand = _DEMAND[spec] = placement.vector(resources.merged_resources())
    group, policy = spec.instance_group, _group_policy(spec)
    rules = (group.rules if policy else None) or {}
    return placement.Request(
        project=spec.project_id,
        demand=demand,
        # A moving instance keeps the size of the batch that it came in.
        count=1 if is_move(spec) else spec.num_instances,
        group=policy,
        group_id=group.uuid if policy and 'uuid' in group else '',
        members_per_host=int(rules.get('max_server_per_host', 1)),
        directed=is_directed(spec),
        alternates=alternates,
    )


def to_hosts(
    hosts: Sequence[host_manager.HostState],
    spec: objects.RequestSpec,
    state: batch.Batch,
    operators: weighers.Weighers,
) -> placement.Hosts:
    """Lay out HostStates as the columns that placement ranks."""
    request, refused = state.request, state.refused
    nodes = [host.uuid for host in hosts]
    cell = np.array([host.cell_uuid for host in hosts], dtype=np.bytes_)
    source = source_cell(spec)
    placed = np.array([usage.placed_by_batch(host) for host in hosts])
    known = summaries.OF[spec]

    def vectors(rows: model.Indexes) -> tuple[model.Amounts, model.Amounts]:
        if known is None:
            return usage.vectors(
                [hosts[row] for row in rows.tolist()],
                request.demand,
                state.vectors,
            )
        return capacity[rows], used[rows]

    def weigh(rows: model.Indexes) -> model.Amounts:
        return operators.weigh([hosts[row] for row in rows.tolist()], spec)

    if known is None:
        running = np.array([host.num_instances > 0 for host in hosts])
    else:
        running = known.running(nodes) | (placed > 0)
        capacity, used = known.vectors(nodes)
        used = used + np.outer(placed, request.demand)
    return placement.Hosts(
        node=np.array(nodes, dtype=np.bytes_),
        vectors=vectors,
        running=running,
        offered=np.array([bool(host.allocation_candidates) for host in hosts]),
        refused=np.array([n in refused for n in nodes]) if refused else None,
        placed=placed,
        **state.columns(nodes),
        members=_members(hosts, spec, state) if spec.instance_group else None,
        weigh=weigh if state.conditions.weighed else None,
        remote=cell != source.encode() if source else None,
        failed_builds=np.array([host.failed_builds for host in hosts]),
        cell=cell,
        **preferences.OF[spec].columns(hosts),
    )


def _group_policy(spec: objects.RequestSpec) -> placement.GroupPolicy | None:
    group = spec.instance_group
    return placement.GroupPolicy.parse(group.policy if group else None)


def _members(
    hosts: Sequence[host_manager.HostState],
    spec: objects.RequestSpec,
    state: batch.Batch,
) -> model.Column:
    others = set(spec.instance_group.members or ()) - {spec.instance_uuid}
    coming = state.conditions.members()
    return np.array(
        [
            len(
                (host.instances.keys() & others).union(
                    coming.get(host.uuid, ())
                )
            )
            for host in hosts
        ]
    )
