"""The options of Nova's own that decide which hosts a request can get."""

from collections.abc import Iterable
from collections.abc import Mapping
import contextlib
import dataclasses
import json

from oslo_config import cfg

VERSION_KEY = 'hypervisor_version_weight_multiplier'
DEFAULT_ZONE = cfg.StrOpt('default_schedule_zone')
#: The switches of ``[scheduler]`` for the optional request filters.
REQUEST_FILTERS = (
    'enable_isolated_aggregate_filtering',
    'image_metadata_prefilter',
    'limit_tenants_to_placement_aggregate',
    'placement_aggregate_required_for_tenants',
    'query_placement_for_image_type_support',
    'query_placement_for_routed_network_aggregates',
)

_VERSION_WEIGHERS = (
    'nova.scheduler.weights.all_weighers',
    'nova.scheduler.weights.hypervisor_version.HypervisorVersionWeigher',
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """Their values. By default, no filter is on."""

    #: The names in ``enabled_filters``.
    filters: frozenset[str] = frozenset()
    #: Those of REQUEST_FILTERS that are on.
    request_filters: frozenset[str] = frozenset()
    default_zone: str | None = None
    max_placement_results: int = 1000
    spares_devices: bool = True
    #: None if the hypervisor version's weigher is not loaded.
    version_multiplier: float | None = 1
    #: Each PCI alias by its name, if Placement counts such devices.
    pci_aliases: Mapping[str, Mapping[str, object]] = dataclasses.field(
        default_factory=dict
    )


DEFAULTS = Options()


def read(conf: cfg.ConfigOpts) -> Options:
    """Return the options of a nova.conf."""
    section = conf.filter_scheduler
    weighs = set(_VERSION_WEIGHERS) & set(section.weight_classes)
    return Options(
        filters=frozenset(section.enabled_filters),
        request_filters=frozenset(
            name for name in REQUEST_FILTERS if conf.scheduler[name]
        ),
        default_zone=conf.default_schedule_zone,
        max_placement_results=conf.scheduler.max_placement_results
        or Options.max_placement_results,
        spares_devices=section.pci_weight_multiplier > 0,
        version_multiplier=section[VERSION_KEY] if weighs else None,
        pci_aliases=_aliases(
            conf.pci.alias if section.pci_in_placement else ()
        ),
    )


def _aliases(lines: Iterable[str]) -> dict[str, Mapping[str, object]]:
    found = {}
    for line in lines:
        # A flavor that names an alias which can't be read gets no chances.
        with contextlib.suppress(ValueError, TypeError, KeyError):
            alias = json.loads(line)
            found[str(alias['name']).strip()] = alias
    return found
