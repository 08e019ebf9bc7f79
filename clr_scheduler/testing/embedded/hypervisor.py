"""The one simulated part of the embedded cloud: its hypervisors."""

from __future__ import annotations

from collections.abc import Mapping
import dataclasses
from typing import Any

from nova import exception
from nova import objects
from nova.virt import fake


@dataclasses.dataclass(frozen=True, kw_only=True)
class Machine:
    """The size of a simulated host."""

    vcpus: int = 16
    memory_mb: int = 32768
    disk_gb: int = 500
    #: Dedicated CPUs, besides the shared ones.
    pcpus: int = 0
    #: Inventory that only Placement counts.
    custom: Mapping[str, int] = dataclasses.field(default_factory=dict)


class Hypervisor(fake.FakeDriver):  # type: ignore[misc]
    """Nova's fake driver, with a size of our choosing and a way to break."""

    capabilities = {**fake.FakeDriver.capabilities, 'supports_pcpus': True}

    def __init__(self, virtapi: Any, machine: Machine, nodes: int) -> None:
        self.machine = machine
        self.vcpus = machine.vcpus
        self.memory_mb = machine.memory_mb
        self.local_gb = machine.disk_gb
        #: Builds fail, and Nova tries an alternate.
        self.broken = False
        #: Builds fail for good, as when a VIF can't be plugged.
        self.aborts = False
        self._node_count = nodes
        super().__init__(virtapi)

    def init_host(self, host: str) -> None:
        """Name the service's nodes."""
        super().init_host(host)
        if self._node_count > 1:
            self._set_nodes([f'{host}-{n}' for n in range(self._node_count)])

    def get_available_resource(self, nodename: str) -> dict[str, Any]:
        """Report the machine's size, and its NUMA cell if it pins CPUs."""
        resources: dict[str, Any] = super().get_available_resource(nodename)
        resources['disk_available_least'] = None
        if self.machine.pcpus:
            resources['numa_topology'] = _numa_topology(
                self.machine
            )._to_json()
        return resources

    def update_provider_tree(
        self, provider_tree: Any, nodename: str, allocations: Any = None
    ) -> None:
        """Add dedicated CPUs and custom classes to the inventory."""
        super().update_provider_tree(provider_tree, nodename, allocations)
        inventory = provider_tree.data(nodename).inventory
        extra = {'PCPU': self.machine.pcpus, **self.machine.custom}
        for name, total in extra.items():
            if total:
                inventory[name] = {'total': total, 'max_unit': total}
        provider_tree.update_inventory(nodename, inventory)

    def post_live_migration(
        self, context: Any, instance: Any, *_: Any, **__: Any
    ) -> None:
        """Remove the guest from the source."""
        # The parent keeps the guest, which then can't come back.
        self.destroy(context, instance, network_info=None)

    def spawn(self, *args: Any, **kwargs: Any) -> None:
        """Start a guest, or fail if ``broken`` or ``aborts`` is set."""
        if self.aborts:
            raise exception.VirtualInterfaceCreateException()
        if self.broken:
            raise exception.ComputeResourcesUnavailable(reason='broken host')
        super().spawn(*args, **kwargs)


def _numa_topology(machine: Machine) -> objects.NUMATopology:
    cpus = range(machine.vcpus + machine.pcpus)
    cell = objects.NUMACell(
        id=0,
        cpuset=set(cpus[: machine.vcpus]),
        pcpuset=set(cpus[machine.vcpus :]),
        memory=machine.memory_mb,
        cpu_usage=0,
        memory_usage=0,
        pinned_cpus=set(),
        siblings=[{cpu} for cpu in cpus],
        mempages=[
            objects.NUMAPagesTopology(
                size_kb=4, total=machine.memory_mb * 256, used=0
            )
        ],
        socket=0,
    )
    return objects.NUMATopology(cells=[cell])
