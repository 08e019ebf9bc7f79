"""Do the work of those of Nova's filters that read only aggregates."""

from collections.abc import Iterator
from collections.abc import Sequence

from clr_scheduler.cloud import nova_options
from clr_scheduler.cloud import placement_request
from clr_scheduler.cloud import state
from clr_scheduler.common import text

EXTRA_SPECS = 'AggregateInstanceExtraSpecsFilter'
TENANTS = 'AggregateMultiTenancyIsolation'
FLAVORS = 'AggregateTypeAffinityFilter'

_TENANT_KEY = 'filter_tenant_id'
_BY_TENANT = 'limit_tenants_to_placement_aggregate'
#: An extra spec whose first word is one of these is not compared as text.
_OPERATORS = frozenset(
    ['=', '==', '!=', '>=', '<=', '<in>', '<all-in>', '<or>']
    + [f's{each}' for each in ('==', '!=', '<', '<=', '>', '>=')]
)


def depend_on_project(options: nova_options.Options) -> bool:
    """Return whether two projects may get different answers."""
    return TENANTS in options.filters or _BY_TENANT in options.request_filters


def has_operator(shape: state.Shape) -> bool:
    """Return whether an extra spec for aggregates is more than plain text."""
    return any(map(_is_expression, _for_aggregates(shape).values()))


def refusals(
    aggregates: Sequence[state.Aggregate],
    hosts: set[str],
    options: nova_options.Options,
    project: str,
    shape: state.Shape,
    request: placement_request.Request,
) -> dict[str, str]:
    """Return why each of the hosts that they rule out is."""
    found = [
        *_request_filters(aggregates, hosts, options, project, request),
        *_filters(aggregates, hosts, options, project, shape),
    ]
    return {host: why for out, why in reversed(found) for host in out}


def _request_filters(
    aggregates: Sequence[state.Aggregate],
    hosts: set[str],
    options: nova_options.Options,
    project: str,
    request: placement_request.Request,
) -> Iterator[tuple[set[str], str]]:
    switches = options.request_filters
    if _BY_TENANT in switches:
        own = [
            each.hosts
            for each in aggregates
            for key, value in each.metadata.items()
            if key.startswith(_TENANT_KEY) and value == project
        ]
        if own or 'placement_aggregate_required_for_tenants' in switches:
            yield (
                hosts.difference(*own),
                'it is in no aggregate of the project',
            )
    if 'enable_isolated_aggregate_filtering' in switches:
        groups = request.groups.values()
        asked = {f'trait:{t}' for each in groups for t in each.required}
        for each in aggregates:
            for key in sorted(each.metadata.keys() - asked):
                if (
                    key.startswith('trait:')
                    and each.metadata[key] == 'required'
                ):
                    name = text.quote(each.name)
                    yield set(each.hosts), f'{name} is isolated for {key}'


def _filters(
    aggregates: Sequence[state.Aggregate],
    hosts: set[str],
    options: nova_options.Options,
    project: str,
    shape: state.Shape,
) -> Iterator[tuple[set[str], str]]:
    def having(key: str, value: str | None, prefix: bool = False) -> set[str]:
        """Return the hosts whose aggregates list a value, or any if None."""
        return {
            host
            for each in aggregates
            for name, listed in each.metadata.items()
            if (name.startswith(key) if prefix else name == key)
            and (value is None or value in map(str.strip, listed.split(',')))
            for host in each.hosts
        }

    for name, key, value, what in (
        (TENANTS, _TENANT_KEY, project, 'projects'),
        (FLAVORS, 'instance_type', shape.flavor, 'flavors'),
    ):
        if name in options.filters:
            prefix = name == TENANTS
            out = having(key, None, prefix) - having(key, value, prefix)
            yield out, f'{name} keeps it for other {what}'
    if EXTRA_SPECS in options.filters:
        for key, value in _for_aggregates(shape).items():
            passing = having(key, None if _is_expression(value) else value)
            yield hosts - passing, f'no aggregate of it has {key}={value}'


def _for_aggregates(shape: state.Shape) -> dict[str, str]:
    scope = 'aggregate_instance_extra_specs:'
    return {
        key.removeprefix(scope): value
        for key, value in shape.specs
        if ':' not in key or key.startswith(scope)
    }


def _is_expression(value: str) -> bool:
    return not _OPERATORS.isdisjoint(value.split()[:1])
