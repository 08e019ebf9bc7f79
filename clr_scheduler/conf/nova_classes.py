"""The filters and weighers of Nova 31 to 34. A test keeps them in step."""

FILTERS = 'nova.scheduler.filters.'
WEIGHERS = 'nova.scheduler.weights.'
ALL_FILTERS = FILTERS + 'all_filters'
ALL_WEIGHERS = WEIGHERS + 'all_weighers'

#: Each filter's path under FILTERS.
FILTER_PATHS = (
    'affinity_filter.DifferentHostFilter',
    'affinity_filter.SameHostFilter',
    'affinity_filter.ServerGroupAffinityFilter',
    'affinity_filter.ServerGroupAntiAffinityFilter',
    'affinity_filter.SimpleCIDRAffinityFilter',
    'aggregate_image_properties_isolation.AggregateImagePropertiesIsolation',
    'aggregate_instance_extra_specs.AggregateInstanceExtraSpecsFilter',
    'aggregate_multitenancy_isolation.AggregateMultiTenancyIsolation',
    'all_hosts_filter.AllHostsFilter',
    'compute_capabilities_filter.ComputeCapabilitiesFilter',
    'compute_filter.ComputeFilter',
    'image_props_filter.ImagePropertiesFilter',
    'io_ops_filter.AggregateIoOpsFilter',
    'io_ops_filter.IoOpsFilter',
    'isolated_hosts_filter.IsolatedHostsFilter',
    'json_filter.JsonFilter',
    'metrics_filter.MetricsFilter',
    'num_instances_filter.AggregateNumInstancesFilter',
    'num_instances_filter.NumInstancesFilter',
    'numa_topology_filter.NUMATopologyFilter',
    'pci_passthrough_filter.PciPassthroughFilter',
    'type_filter.AggregateTypeAffinityFilter',
)

# The weighers, by their paths under WEIGHERS.
#: These mean "spread" or "pack", and give way. Each is with its option.
GIVE_WAY = {
    'cpu.CPUWeigher': 'cpu_weight_multiplier',
    'disk.DiskWeigher': 'disk_weight_multiplier',
    'io_ops.IoOpsWeigher': 'io_ops_weight_multiplier',
    'num_instances.NumInstancesWeigher': 'num_instances_weight_multiplier',
    'ram.RAMWeigher': 'ram_weight_multiplier',
}
SOFT_GROUPS = (
    'affinity.ServerGroupSoftAffinityWeigher',
    'affinity.ServerGroupSoftAntiAffinityWeigher',
)
#: The draw has a rule of its own for each of these.
BUILT_IN = (
    *SOFT_GROUPS,
    'compute.BuildFailureWeigher',
    'cross_cell.CrossCellWeigher',
    'pci.PCIWeigher',
)
VERSION = 'hypervisor_version.HypervisorVersionWeigher'
IMAGE = 'image_props.ImagePropertiesWeigher'
METRICS = 'metrics.MetricsWeigher'
WEIGHER_PATHS = *GIVE_WAY, *BUILT_IN, VERSION, IMAGE, METRICS
