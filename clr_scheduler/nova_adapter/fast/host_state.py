"""A HostState that parses its NUMA topology only if somebody reads it."""

from __future__ import annotations

import functools

from nova import objects
from nova.scheduler import host_manager


class LazyHostState(host_manager.HostState):  # type: ignore[misc]
    """Parses NUMA only on demand, since that is most of a HostState's cost."""

    def __init__(
        self, host: str, node: str, cell: str, **unused: object
    ) -> None:
        super().__init__(host, node, cell)

    @functools.cached_property
    def numa_topology(self) -> objects.NUMATopology:
        return objects.NUMATopology.obj_from_db_obj(self._stored_topology)

    def _update_from_compute_node(self, compute: objects.ComputeNode) -> None:
        stored = compute.numa_topology
        # PCI pools keep a reference to the topology from the start.
        if not stored or compute.pci_device_pools:
            super()._update_from_compute_node(compute)
            return
        compute.numa_topology = None
        super()._update_from_compute_node(compute)
        compute.numa_topology = self._stored_topology = stored
        del self.numa_topology

    def _locked_consume_from_request(self, spec: objects.RequestSpec) -> None:
        # Nova reads the host's topology even if the guest has none.
        if unread := not (spec.numa_topology or 'numa_topology' in vars(self)):
            self.numa_topology = None
        try:
            super()._locked_consume_from_request(spec)
        finally:
            if unread:
                del self.numa_topology
