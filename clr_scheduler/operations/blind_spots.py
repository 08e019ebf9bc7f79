"""Name what decides a placement, and no API shows."""

from collections.abc import Iterator

import msgspec

from clr_scheduler import placement
from clr_scheduler.cloud import deployment as cloud_deployment
from clr_scheduler.cloud import placement_request
from clr_scheduler.cloud import state
from clr_scheduler.cloud import view as cloud_view
from clr_scheduler.conf import startup
from clr_scheduler.operations import eligibility
from clr_scheduler.operations import nova_filters

#: The filters whose work is done here too.
_SEEN = (
    'AllHostsFilter',
    'ComputeFilter',
    'ServerGroupAffinityFilter',
    'ServerGroupAntiAffinityFilter',
    nova_filters.EXTRA_SPECS,
    nova_filters.FLAVORS,
    nova_filters.TENANTS,
    startup.FILTER,
    startup.LABEL_FILTER,
)
#: These filters pass every host, unless the request has such a key.
_READS = {
    'ComputeCapabilitiesFilter': ('capabilities:', 'hw:maxphysaddr_bits'),
    'DifferentHostFilter': ('different_host',),
    'ImagePropertiesFilter': (
        'hw_architecture',
        'hw_maxphysaddr_bits',
        'hw_vm_mode',
        'img_hv_',
    ),
    'JsonFilter': ('query',),
    'NUMATopologyFilter': tuple(
        f'hw{mark}{key}'
        for mark in ':_'
        for key in ('cpu_policy', 'mem_page_size', 'numa_', 'pmem')
    ),
    'PciPassthroughFilter': (placement_request.PCI_ALIAS,),
    'SameHostFilter': ('same_host',),
    'SimpleCIDRAffinityFilter': ('build_near_host_ip',),
}


def doubts(
    view: cloud_view.View,
    deployment: cloud_deployment.Deployment,
    shape: state.Shape,
    offered: int,
) -> Iterator[str]:
    """Yield each reason why chances for this request can't be given."""
    options, settings = view.options, placement_request.Settings(shape)
    if view.cloud.providers is msgspec.UNSET:
        yield (
            'This snapshot is too old to hold traits, images and nested '
            'providers. Make a new one.'
        )
    yield from _filters(view, shape)
    compared = nova_filters.EXTRA_SPECS in options.filters
    if compared and nova_filters.has_operator(shape):
        yield f'The flavor has an operator for {nova_filters.EXTRA_SPECS}.'
    if settings.specs.get(placement_request.DEVICE_PROFILE):
        yield "Only Cyborg knows what the flavor's device profile asks for."
    if offered > options.max_placement_results:
        yield (
            f'Placement offers only {options.max_placement_results} of '
            f'{offered} hosts. Raise max_placement_results.'
        )
    sharded = deployment.settings.draw is placement.Draw.SHARDED
    if sharded and deployment.weighs_hosts:
        yield 'A weigher in weight_classes reads what no API shows.'
    if _lacks_devices(view, shape):
        yield 'No API shows which hosts have the PCI devices that it asks for.'
    elif (
        sharded
        and options.spares_devices
        and any(_lacks_devices(view, f.shape) for f in view.cloud.flavors)
    ):
        yield (
            'Hosts with a free PCI device open last, and no API shows them '
            'unless pci_in_placement is on.'
        )


def unseen(
    view: cloud_view.View,
    deployment: cloud_deployment.Deployment,
    query: eligibility.Query,
) -> Iterator[str]:
    """Yield what else may count, though nothing shows that it does."""
    if deployment.filters is None:
        yield "any other of Nova's filters"
    yield from (name for name in deployment.filters or () if name not in _SEEN)
    if not (query.shape and query.shape.image_seen):
        yield (
            "its image's traits"
            if query.server
            else "an image's traits and properties, without --image"
        )
    routed = 'query_placement_for_routed_network_aggregates'
    yield (
        'what its ports and routed networks ask for'
        if routed in view.options.request_filters
        else 'what its ports ask for'
    )
    yield 'launches in flight, and older or retried failed builds'
    if query.is_move:
        yield "cells, and the hypervisors' checks of a move"


def _filters(view: cloud_view.View, shape: state.Shape) -> Iterator[str]:
    keys = [
        key
        for key, value in (*shape.specs, *shape.image)
        if not (key.endswith('cpu_policy') and value == 'shared')
    ] + list(shape.hints)
    alike = len({(node.kind, node.version) for node in view.nodes}) < 2
    same_kind = len({node.kind for node in view.nodes}) < 2
    for name in sorted(view.options.filters.difference(_SEEN)):
        if name not in _READS:
            yield f'{name} runs only in the scheduler.'
            continue
        read = [key for key in keys if key.startswith(_READS[name])]
        if name == 'ImagePropertiesFilter' and same_kind:
            # It passes all such hosts, or none.
            read = [
                key
                for key in read
                if key == 'hw_maxphysaddr_bits'
                or (key == 'img_hv_requested_version' and not alike)
            ]
        if read and name != 'PciPassthroughFilter':
            yield f'{name} judges {read[0]} by what no API shows.'


def _lacks_devices(
    view: cloud_view.View, shape: state.Shape | msgspec.UnsetType
) -> bool:
    """Return whether a shape needs a PCI device that Placement can't find."""
    devices = placement_request.Settings(shape).pci_devices if shape else []
    return any(name not in view.options.pci_aliases for name, _ in devices)
