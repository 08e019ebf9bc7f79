"""Read nodes' traits, and their nested and sharing providers."""

from collections.abc import Callable
from collections.abc import Collection
from typing import NamedTuple

from clr_scheduler.cloud import api as cloud_api
from clr_scheduler.cloud import state

#: Gets one kind of thing, such as 'traits', for each of some providers.
Fetch = Callable[[list[str], str], dict[str, cloud_api.Json]]

#: The first whose summaries have whole trees, with traits.
VERSION = '1.29'


class Trees(NamedTuple):
    """What Placement has beside the nodes' own inventories."""

    #: Each node's traits, by its UUID.
    traits: dict[str, list[str]]
    providers: list[state.Provider]


def roots(api: cloud_api.Api, query: str = '') -> dict[str, str]:
    """Return the root of each provider that a query finds."""
    listed = api.placement(f'resource_providers{query}', VERSION)
    return {
        each['uuid']: each['root_provider_uuid']
        for each in listed['resource_providers']
    }


def summaries(api: cloud_api.Api) -> dict[str, cloud_api.Json]:
    """Return, in one call, the providers of every host that has any room."""
    found = api.placement(
        'allocation_candidates?resources=MEMORY_MB:1', VERSION
    )
    return dict(found['provider_summaries'])


def summed_up(summary: cloud_api.Json) -> dict[str, state.Inventory]:
    """Return a provider's inventories, as far as its summary tells."""
    return {
        name: state.Inventory(
            each['capacity'], 0, 1, each['capacity'], each['used']
        )
        for name, each in summary['resources'].items()
    }


def inventories(
    owned: cloud_api.Json, used: Collection[cloud_api.Json]
) -> dict[str, state.Inventory]:
    """Return a provider's inventories, given the amounts that are in use."""
    return {
        name: state.Inventory(
            each['total'],
            each['reserved'],
            each['allocation_ratio'],
            each['max_unit'],
            sum(amounts.get(name, 0) for amounts in used),
            each['min_unit'],
            each['step_size'],
        )
        for name, each in owned.items()
    }


def in_full(
    uuids: list[str], fetch: Fetch
) -> dict[str, dict[str, state.Inventory]]:
    """Read some providers' inventories, with two calls for each."""
    usages = fetch(uuids, 'usages')
    return {
        uuid: inventories(owned, [usages[uuid]])
        for uuid, owned in fetch(uuids, 'inventories').items()
    }


def trees(
    api: cloud_api.Api, root_of: dict[str, str], nodes: set[str], fetch: Fetch
) -> Trees:
    """Read these nodes' trees, and the providers that share with them."""
    serves = {
        uuid: {root}
        for uuid, root in root_of.items()
        if root in nodes and uuid != root
    }
    sharing = list(roots(api, '?required=MISC_SHARES_VIA_AGGREGATE'))
    for uuid, aggregates in fetch(sharing, 'aggregates').items():
        members = (
            roots(api, f'?member_of={each}').values() for each in aggregates
        )
        # Without this, the snapshot would need the aggregates' UUIDs.
        if served := nodes.intersection(set().union(*members)) - {uuid}:
            serves.setdefault(uuid, set()).update(served)

    known = summaries(api)
    rest = sorted((nodes | serves.keys()) - known.keys())
    traits = {uuid: each['traits'] for uuid, each in known.items()}
    traits |= fetch(rest, 'traits')
    resources = in_full([each for each in rest if each in serves], fetch)
    return Trees(
        {uuid: sorted(traits[uuid]) for uuid in nodes},
        [
            state.Provider(
                sorted(served),
                sorted(traits[uuid]),
                summed_up(known[uuid]) if uuid in known else resources[uuid],
                shared=uuid in sharing,
            )
            for uuid, served in sorted(serves.items())
        ],
    )
