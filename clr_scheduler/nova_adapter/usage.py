"""Read a host's capacity and usage from its HostState."""

from collections.abc import Iterable
from collections.abc import Mapping
from collections.abc import Sequence

from nova.scheduler import host_manager
import numpy as np

from clr_scheduler import placement
from clr_scheduler.placement import model

_COUNTED = frozenset(placement.RESOURCES)
_PROJECT = 'num_proj_'
DISK = placement.RESOURCES.index('DISK_GB')

Known = dict[host_manager.HostState, tuple[float, ...]]


def vectors(
    hosts: Sequence[host_manager.HostState],
    demand: model.Amounts,
    known: Known | None = None,
) -> tuple[model.Amounts, model.Amounts]:
    """Return capacity and usage, in a batch whose instances take ``demand``.

    A host that is in ``known`` is not read again, and the others are added.
    """
    known = {} if known is None else known
    disk = float(demand[DISK])
    numbers: list[float] = []
    for host in hosts:
        if host not in known:
            known[host] = _read(host, disk)
        numbers += known[host]
    table = np.array(numbers, dtype=float).reshape(-1, 2, len(demand))
    return table[:, 0], np.maximum(table[:, 1], 0)


def _read(host: host_manager.HostState, disk: float) -> tuple[float, ...]:
    dedicated = pinned = 0
    if host.numa_topology is not None:
        for cell in host.numa_topology.cells:
            if pcpus := cell.pcpuset:
                dedicated += len(pcpus)
                pinned += len(cell.pinned_cpus)
    return (
        # A node that has not reported yet has no ratios.
        host.vcpus_total * (host.cpu_allocation_ratio or 0),
        host.total_usable_ram_mb * (host.ram_allocation_ratio or 0),
        host.total_usable_disk_gb * (host.disk_allocation_ratio or 0),
        dedicated,
        # vcpus_total counts shared CPUs alone, but vcpus_used counts both.
        host.vcpus_used - pinned,
        host.total_usable_ram_mb - host.free_ram_mb,
        # A batch changes only free_disk_mb, which is no use: it counts root
        # volumes, and is capped by the filesystem's free space.
        host.disk_mb_used / 1024 + placed_by_batch(host) * disk,
        pinned,
    )


def projects(host: host_manager.HostState) -> dict[str, int]:
    """Return how many instances of each project the host last reported."""
    return counts(getattr(host, 'stats', {}))


def counts(stats: Mapping[str, str]) -> dict[str, int]:
    """Return the number of instances by project in a compute node's stats."""
    return {
        key[len(_PROJECT) :]: number
        for key, count in stats.items()
        if key.startswith(_PROJECT) and (number := int(count)) > 0
    }


def placed_by_batch(host: host_manager.HostState) -> int:
    """Return how many instances of the current batch the host has taken."""
    # A batch adds to num_instances, but leaves the stats that it came from.
    try:
        reported = int(host.stats.get('num_instances', 0))
    except AttributeError:
        # A node that has not reported yet has no stats.
        return 0
    count: int = host.num_instances
    return count - reported


def vectors_cover_offers(hosts: Iterable[host_manager.HostState]) -> bool:
    """Whether the vectors cover all that Placement offers on these hosts.

    They miss other resource classes, and providers that hosts may share: one
    exhausted storage pool can void any number of offers.
    """
    for host in hosts:
        for offer in host.allocation_candidates[:1]:
            for provider, taken in offer['allocations'].items():
                if (
                    provider != host.uuid
                    or taken['resources'].keys() - _COUNTED
                ):
                    return False
    return True
