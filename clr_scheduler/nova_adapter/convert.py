"""Turn HostState and RequestSpec into the types of ``placement``."""

from collections.abc import Container
from collections.abc import Sequence

from nova import objects
from nova.scheduler import host_manager
from nova.scheduler import utils as scheduler_utils
import numpy as np

from clr_scheduler import placement
from clr_scheduler.placement import model

_DISK = placement.RESOURCES.index('DISK_GB')


def is_rebuild(spec: objects.RequestSpec) -> bool:
    """Whether this is a rebuild in place, not a launch that claims to be."""
    # Anybody could send the hint, but only Nova or an administrator forces.
    return bool(scheduler_utils.request_is_rebuild(spec) and spec.force_hosts)


def is_directed(spec: objects.RequestSpec) -> bool:
    """Whether an administrator or a server group has fixed the host."""
    destination, group = spec.requested_destination, spec.instance_group
    return bool(
        spec.force_hosts
        or spec.force_nodes
        or (destination and 'host' in destination)
        or (group and group.policy == 'affinity' and group.hosts)
    )


def source_cell(spec: objects.RequestSpec) -> str | None:
    """The cell that a moving instance is in. None for a new instance."""
    destination = spec.requested_destination
    if destination and 'cell' in destination and destination.cell:
        return str(destination.cell.uuid)
    return None


def to_request(
    spec: objects.RequestSpec,
    hosts: Sequence[host_manager.HostState],
    alternates: int,
) -> placement.Request:
    # Nova's own sum knows about pinning, volumes, swap and extra specs.
    resources = scheduler_utils.ResourceRequest.from_request_spec(
        spec
    ).merged_resources()
    group = spec.instance_group
    return placement.Request(
        project=spec.project_id,
        demand=placement.vector(resources),
        # A moving instance keeps the size of the batch that it came in.
        count=1 if source_cell(spec) else spec.num_instances,
        group=placement.GroupPolicy(group.policy) if group else None,
        alternates=alternates,
        opaque=bool(resources.keys() - placement.RESOURCES)
        or any(
            len(candidate['allocations']) > 1
            for host in hosts
            for candidate in host.allocation_candidates[:1]
        ),
    )


def to_hosts(
    hosts: Sequence[host_manager.HostState],
    spec: objects.RequestSpec,
    request: placement.Request,
    refused: Container[str],
) -> placement.Hosts:
    table = np.array([_numbers(host) for host in hosts], dtype=float)
    # A node that has not reported yet has None for its ratios.
    table[np.isnan(table)] = 0
    total, ratio, used = table[:, 0:4], table[:, 4:8], table[:, 8:12]
    instances, placed, failed_builds, offers = table[:, 12:].T
    # Within a batch Nova adds to vCPU and RAM usage, but not to disk_mb_used.
    used[:, _DISK] += placed * request.demand[_DISK]

    cell = np.array([host.cell_uuid for host in hosts], dtype=np.bytes_)
    source = source_cell(spec)
    return placement.Hosts(
        node=np.array([host.uuid for host in hosts], dtype=np.bytes_),
        capacity=total * ratio,
        used=used,
        running=instances > 0,
        offered=offers > 0,
        refused=np.array([host.uuid in refused for host in hosts]),
        placed=placed,
        members=_members(hosts, spec),
        remote=cell != source.encode() if source else None,
        failed_builds=failed_builds,
        cell=cell,
    )


def placed_by_batch(host: host_manager.HostState) -> int:
    """How many instances of the current batch the host has taken."""
    # A batch adds to num_instances, but leaves the stats that it came from.
    stats = getattr(host, 'stats', None)
    if stats is None:
        return 0
    return int(host.num_instances) - int(stats.get('num_instances', 0))


def _numbers(host: host_manager.HostState) -> tuple[float | None, ...]:
    dedicated = pinned = 0
    if host.numa_topology is not None:
        for cell in host.numa_topology.cells:
            dedicated += len(cell.pcpuset)
            pinned += len(cell.pinned_cpus)
    return (
        host.vcpus_total,
        host.total_usable_ram_mb,
        host.total_usable_disk_gb,
        dedicated,
        host.cpu_allocation_ratio,
        host.ram_allocation_ratio,
        host.disk_allocation_ratio,
        1,
        # vcpus_total counts shared CPUs alone, but vcpus_used counts both.
        max(host.vcpus_used - pinned, 0),
        host.total_usable_ram_mb - host.free_ram_mb,
        # Not free_disk_mb: that is capped by the filesystem's free space,
        # which Placement does not look at.
        host.disk_mb_used / 1024,
        pinned,
        host.num_instances,
        placed_by_batch(host),
        host.failed_builds,
        len(host.allocation_candidates),
    )


def _members(
    hosts: Sequence[host_manager.HostState], spec: objects.RequestSpec
) -> model.Column | None:
    if not spec.instance_group:
        return None
    others = set(spec.instance_group.members or ()) - {spec.instance_uuid}
    return np.array([len(host.instances.keys() & others) for host in hosts])
