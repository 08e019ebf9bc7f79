"""Read a live cloud's instances."""

from collections.abc import Iterable
from collections.abc import Iterator
from collections.abc import Mapping
import itertools

import msgspec

from clr_scheduler.cloud import api as cloud_api
from clr_scheduler.cloud import builds
from clr_scheduler.cloud import shapes
from clr_scheduler.cloud import state
from clr_scheduler.common import exception

#: Placement's allocations by consumer, for each host and node.
Allocations = Mapping[tuple[str, str], cloud_api.Json]

_HOST = 'OS-EXT-SRV-ATTR:host'
#: So many may start or move between the listing and Placement's answers.
_MOST_LATECOMERS = 500


def listing(
    api: cloud_api.Api, held: Allocations, progress: cloud_api.Progress
) -> Iterator[cloud_api.Json]:
    """Yield each instance that is not deleted, as the API shows it."""
    unseen, seen = set[str]().union(*held.values()), set()
    path = 'servers/detail', 'servers', None
    for each in itertools.chain(
        api.listing(*path, all_tenants=1),
        # These keep their hosts and disks until they are reclaimed.
        api.listing(*path, all_tenants=1, deleted=True, status='SOFT_DELETED'),
    ):
        if each['id'] not in seen and each['status'] != 'DELETED':
            seen.add(each['id'])
            yield _whole(each)
        unseen.discard(each['id'])
        if len(seen) % 1000 == 1:
            progress(
                'Listing instances', len(seen) / (len(seen) + len(unseen))
            )

    # Nova leaves a slow cell out of a page without a word. Placement knows of
    # its instances, though also of moves and of instances that are gone.
    found = 0
    for uuid in unseen:
        if server := find(api, uuid):
            if (found := found + 1) > _MOST_LATECOMERS:
                raise exception.ClrError(
                    f"Nova's listing left out over {_MOST_LATECOMERS} "
                    f'instances, so a cell is slow or failing. Check the log '
                    f'of nova-api, and try again.'
                )
            yield server


def parse(
    server: cloud_api.Json,
    held: Allocations,
    images: Mapping[str, state.Image],
) -> state.Server:
    """Return an instance's state. With no allocation, its flavor sizes it."""
    _whole(server)
    place = (
        server[_HOST] or '',
        server['OS-EXT-SRV-ATTR:hypervisor_hostname'] or '',
    )
    allocation = held.get(place, {}).get(server['id'])
    flavor, hints = server['flavor'], server.get('scheduler_hints')
    shape = shapes.of_server(server, images)
    return state.Server(
        id=server['id'],
        name=server['name'] or '',
        project=server['tenant_id'],
        host=place[0],
        node=place[1],
        created=server['created'],
        status=server['status'],
        task=server['OS-EXT-STS:task_state'],
        # During a move, the allocation on the source belongs to the move.
        resources=allocation['resources']
        if allocation
        else dict(shape.resources),
        extra_specs=shapes.ours(flavor['extra_specs'].items()),
        hints=None
        if hints is None
        else [
            (_storable(key), _storable(value))
            for key in shapes.ours(hints.items())
            # As in the scheduler, an empty list is an empty value.
            for value in hints[key] or ['']
        ],
        zone=server.get('pinned_availability_zone'),
        tied_by=state.tied_by(flavor['extra_specs']),
        shape=shape,
        fault=_fault(server),
    )


def find(api: cloud_api.Api, uuid: str) -> cloud_api.Json | None:
    """Return an instance as the API shows it, or None if it is gone."""
    try:
        server: cloud_api.Json = api.compute(f'servers/{uuid}')['server']
    except cloud_api.ApiError as error:
        if error.status == 404:
            return None
        raise
    return _whole(server)


def with_failure(api: cloud_api.Api, server: state.Server) -> state.Server:
    """Return an instance with its fault, and the hosts that failed it."""
    # A listing may lack the faults of those that got no host.
    shown = None if server.fault else find(api, server.id)
    return msgspec.structs.replace(
        server,
        fault=_fault(shown) if shown else server.fault,
        failed_on=[host for _, host in builds.tries(api, server.id)],
    )


def newest_failures(
    unbuilt: Iterable[state.Server], now: int
) -> list[state.Server]:
    """Return the last few of these that got a host, and failed on it."""
    found = [
        each
        for each in unbuilt
        if each.created_since(now - state.FAILURE_SECONDS)
        and not (each.fault or '').startswith(state.NO_VALID_HOST)
    ]
    return sorted(found, key=lambda each: each.created)[
        -builds.MOST_FAILURES :
    ]


def _whole(server: cloud_api.Json) -> cloud_api.Json:
    if 'name' not in server:
        raise cloud_api.cell_is_down(f'instance {server["id"]}')
    if _HOST not in server or 'extra_specs' not in server['flavor']:
        raise exception.ClrError(
            "Nova hides instances' hosts or extra specs from this user. Use "
            'credentials that have the admin role.'
        )
    return server


def _fault(server: cloud_api.Json) -> str | msgspec.UnsetType:
    # Its details would be a traceback.
    return server.get('fault', {}).get('message') or msgspec.UNSET


def _storable(text: str) -> str:
    """Escape half a surrogate pair, which JSON can carry and UTF-8 can't."""
    return text.encode(errors='backslashreplace').decode()
