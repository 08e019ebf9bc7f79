"""Read a live cloud's instances."""

import bisect
from collections.abc import Callable
from collections.abc import Collection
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
#: Is given an instance as the API shows it, and its state.
Watcher = Callable[[cloud_api.Json, state.Server], object]

_HOST = 'OS-EXT-SRV-ATTR:host'
#: So many may start or move between the listing and Placement's answers.
_MOST_LATECOMERS = 500
#: The listing is cut into so many slices, within these bounds on their size.
_SLICES, _SMALLEST_SLICE, _LARGEST_SLICE = 16, 250, 1000
_SLICES_AT_ONCE = 4
_SMALLEST_PAGE = 25
#: These keep their hosts and disks until they are reclaimed.
_SOFT_DELETED: cloud_api.Json = {'deleted': True, 'status': 'SOFT_DELETED'}


def listing(
    api: cloud_api.Api,
    held: Allocations,
    progress: cloud_api.Progress,
    hosts: Collection[str] | None = None,
) -> Iterator[cloud_api.Json]:
    """Yield each instance that is not deleted, as the API shows it.

    With ``hosts``, only theirs are listed, and any other in ``held``.
    """
    unseen, seen = set[str]().union(*held.values()), set()
    if hosts is None:
        listings = [_in_slices(api, sorted(unseen)), _list(api, _SOFT_DELETED)]
    else:
        listings = [
            _list(api, kind | {'host': host})
            for host in hosts
            for kind in ({}, _SOFT_DELETED)
        ]
    for each in itertools.chain(*listings):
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
    return sorted(found, key=lambda each: (each.created, each.id))[
        -builds.MOST_FAILURES :
    ]


def _list(
    api: cloud_api.Api, query: cloud_api.Json
) -> Iterator[cloud_api.Json]:
    return api.listing('servers/detail', 'servers', all_tenants=1, **query)


def _in_slices(
    api: cloud_api.Api, consumers: list[str]
) -> Iterator[cloud_api.Json]:
    """List all instances by UUID, so that several of Nova's workers share it.

    Placement's consumers, sorted, tell where to cut. Some may come twice.
    """
    size = min(max(len(consumers) // _SLICES, _SMALLEST_SLICE), _LARGEST_SLICE)
    # A marker must be an instance that has reached a cell, and not a move.
    markers = [
        each
        for each in cloud_api.in_parallel(
            consumers[size - 1 : -1 : size], lambda uuid: find(api, uuid)
        )
        if each and each[_HOST]
    ]
    if not markers:
        yield from _list(api, {})
        return
    # A listing with no marker begins with those that wait for a host. If one
    # ended a page and then got its host, the next page would skip all lower
    # UUIDs. So they are listed apart, and the first slice goes backwards.
    yield from _list(api, {'status': 'BUILD'})
    yield markers[0]
    ends = [each['id'] for each in markers]
    first = {'sort_key': 'uuid', 'sort_dir': 'desc', 'marker': ends[0]}
    slices = [_list(api, first)] + [
        _slice(api, consumers, *each)
        for each in itertools.pairwise([*ends, ''])
    ]
    for found in cloud_api.in_parallel(slices, list, _SLICES_AT_ONCE):
        yield from found


def _slice(
    api: cloud_api.Api, consumers: list[str], start: str, end: str
) -> Iterator[cloud_api.Json]:
    """List the instances after ``start``, up to ``end`` unless that is ''."""
    query: cloud_api.Json = {'sort_key': 'uuid', 'sort_dir': 'asc'}
    used = {start}
    while True:
        if end:
            left = bisect.bisect(consumers, end) - bisect.bisect(
                consumers, start
            )
            query['limit'] = max(left, _SMALLEST_PAGE)
        page = api.compute(
            'servers/detail', all_tenants=1, marker=start, **query
        )['servers']
        yield from page
        # After a marker that is just entering its cell, those that wait for a
        # host come first, whatever the order asked for.
        if not (marker := cloud_api.next_marker(page, used)) or (
            end and any(e['id'] >= end and e.get(_HOST) for e in page)
        ):
            return
        start = marker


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
