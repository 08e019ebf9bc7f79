"""Read a live cloud's state: all of it, or an error."""

from collections.abc import Callable
from collections.abc import Iterable
from collections.abc import Iterator
from collections.abc import Mapping
from collections.abc import Sequence
from concurrent import futures
import functools
import itertools
import time
from typing import TypeVar

import msgspec

from clr_scheduler.cloud import api as cloud_api
from clr_scheduler.cloud import builds
from clr_scheduler.cloud import projects
from clr_scheduler.cloud import providers
from clr_scheduler.cloud import shapes
from clr_scheduler.cloud import state
from clr_scheduler.common import exception
from clr_scheduler.conf import options
from clr_scheduler.labels import keys

#: Is told what is being done, and which part of it is done.
Progress = Callable[[str, float], object]

_HOST = 'OS-EXT-SRV-ATTR:host'
_THREADS = 8
#: So many may start or move between the listing and Placement's answers.
_MOST_LATECOMERS = 500
#: The API filters migrations by one status, and keeps those that have ended.
_UNFINISHED = (
    'accepted',
    'queued',
    'preparing',
    'pre-migrating',
    'migrating',
    'running',
    'post-migrating',
    'finished',
    'confirming',
    'reverting',
)

_T = TypeVar('_T')
_U = TypeVar('_U')


def survey(api: cloud_api.Api, progress: Progress) -> state.Cloud:
    """Read a cloud's whole state, but for its deleted instances."""
    progress('Listing hosts', 0)
    outline = hosts_alone(api)
    fetch = functools.partial(_of_providers, api, progress)
    root_of = providers.roots(api)
    known = [each.uuid for each in outline.nodes if each.uuid in root_of]
    inventories = fetch(known, 'inventories')
    allocations = fetch(known, 'allocations')
    trees = providers.trees(api, root_of, set(known), fetch)
    progress('Listing images', 0)
    images = shapes.images(api)
    by_id = {each.id: each for each in images or ()}

    held = {
        (n.host, n.name): allocations.get(n.uuid, {}) for n in outline.nodes
    }
    consumers = {uuid for each in allocations.values() for uuid in each}
    everyone, unbuilt = {}, []
    first_launches: dict[str, int] = {}
    for each in _servers(api, consumers, progress):
        owner, created = each['tenant_id'], state.seconds(each['created'])
        first_launches[owner] = min(
            created, first_launches.get(owner, created)
        )
        server = everyone[each['id']] = _server(each, held, by_id)
        if server.status == 'ERROR' and not each.get('OS-SRV-USG:launched_at'):
            unbuilt.append(server)
    for server in _newest_failures(unbuilt, outline.taken):
        everyone[server.id] = with_failure(api, server)
    servers = [each for each in everyone.values() if each.host]
    progress('Listing flavors and projects', 0)
    names, parents = projects.read(api)
    cloud = msgspec.structs.replace(
        outline,
        nodes=[
            msgspec.structs.replace(
                node,
                resources=providers.inventories(
                    inventories.get(node.uuid, {}),
                    [
                        a['resources']
                        for a in held[node.host, node.name].values()
                    ],
                ),
                traits=trees.traits.get(node.uuid, []),
            )
            for node in outline.nodes
        ],
        flavors=list(_flavors(api)),
        servers=servers,
        unplaced=[each for each in everyone.values() if not each.host],
        deleted_builds=builds.of_deleted(api, outline.taken) or msgspec.UNSET,
        providers=trees.providers,
        images=images,
        migrations=list(_migrations(api, servers)),
        first_launches=first_launches,
        groups=list(_groups(api)),
        projects=names,
        parents=parents,
        group_members=api.compute('os-quota-class-sets/default')[
            'quota_class_set'
        ]['server_group_members'],
    )
    _services(api)
    return cloud


def hosts_alone(api: cloud_api.Api) -> state.Cloud:
    """Read only nodes and aggregates, which takes a few calls at any size."""
    taken, services = int(time.time()), _services(api)
    nodes = [
        state.Node(
            uuid=each['id'],
            host=each['service']['host'],
            name=each['hypervisor_hostname'],
            zone=services.get(each['service']['host'], {}).get('zone', ''),
            enabled=each['status'] == 'enabled',
            up=each['state'] == 'up',
            resources={},
            kind=_kind(each),
            version=each['hypervisor_version'] or 0,
        )
        # From 2.88, this listing would ask each compute node for its uptime.
        for each in api.listing('os-hypervisors/detail', 'hypervisors', 53)
    ]
    return state.Cloud(taken, nodes, aggregates(api), [], [], [], {}, 0)


def capacities(api: cloud_api.Api, progress: Progress) -> state.Cloud:
    """Read the nodes with what they have and use, but no instances."""
    outline = hosts_alone(api)
    resources = {
        uuid: providers.summed_up(summary)
        for uuid, summary in providers.summaries(api).items()
    }
    if rest := {n.uuid for n in outline.nodes if n.works} - resources.keys():
        resources |= providers.in_full(
            sorted(rest & providers.roots(api).keys()),
            functools.partial(_of_providers, api, progress),
        )
    return msgspec.structs.replace(
        outline,
        nodes=[
            msgspec.structs.replace(n, resources=resources.get(n.uuid, {}))
            for n in outline.nodes
        ],
    )


def each_of(
    items: Sequence[_T],
    call: Callable[[_T], _U],
    what: str,
    progress: Progress,
) -> list[_U]:
    """Make a call for each item, a few at a time."""
    results: list[_U] = []
    with futures.ThreadPoolExecutor(_THREADS) as pool:
        for result in pool.map(call, items):
            results.append(result)
            progress(what, len(results) / len(items))
    return results


def aggregates(api: cloud_api.Api) -> list[state.Aggregate]:
    """List the host aggregates."""
    return [
        state.Aggregate(
            each['id'],
            each['name'],
            each['hosts'] or [],
            each['metadata'] or {},
        )
        for each in api.compute('os-aggregates')['aggregates']
    ]


def key(api: cloud_api.Api) -> bytes:
    """Return the key that a scheduler made for its shards, or else b''."""
    for each in api.compute('os-aggregates')['aggregates']:
        if each['name'] == options.KEY_AGGREGATE:
            return str(each['uuid']).encode()
    return b''


def find_server(api: cloud_api.Api, uuid: str) -> cloud_api.Json | None:
    """Return an instance as the API shows it, or None if it is gone."""
    try:
        server: cloud_api.Json = api.compute(f'servers/{uuid}')['server']
    except cloud_api.ApiError as error:
        if error.status == 404:
            return None
        raise
    return _whole(server)


def listed_server(server: cloud_api.Json) -> state.Server:
    """Return an item of a listing of instances, sized by its flavor."""
    return _server(_whole(server), {}, {})


def with_failure(api: cloud_api.Api, server: state.Server) -> state.Server:
    """Return an instance with its fault, and the hosts that failed it."""
    # A listing may lack the faults of those that got no host.
    shown = None if server.fault else find_server(api, server.id)
    return msgspec.structs.replace(
        server,
        fault=_fault(shown) if shown else server.fault,
        failed_on=[host for _, host in builds.tries(api, server.id)],
    )


def _newest_failures(
    unbuilt: Iterable[state.Server], now: int
) -> list[state.Server]:
    found = [
        each
        for each in unbuilt
        if each.created_since(now - state.FAILURE_SECONDS)
        and not (each.fault or '').startswith(state.NO_VALID_HOST)
    ]
    return sorted(found, key=lambda each: each.created)[
        -builds.MOST_FAILURES :
    ]


def _kind(hypervisor: cloud_api.Json) -> str:
    architecture = (hypervisor['cpu_info'] or {}).get('arch', '')
    return f'{hypervisor["hypervisor_type"]} {architecture}'


def _fault(server: cloud_api.Json) -> str | msgspec.UnsetType:
    # Its details would be a traceback.
    return server.get('fault', {}).get('message') or msgspec.UNSET


def _of_providers(
    api: cloud_api.Api, progress: Progress, uuids: list[str], what: str
) -> dict[str, cloud_api.Json]:
    answers = each_of(
        uuids,
        lambda uuid: api.placement(
            f'resource_providers/{uuid}/{what}', providers.VERSION
        )[what],
        f'Reading {what}',
        progress,
    )
    return dict(zip(uuids, answers, strict=True))


def _services(api: cloud_api.Api) -> dict[str, cloud_api.Json]:
    listed = api.compute('os-services', binary='nova-compute')['services']
    if lost := [
        each['host'] for each in listed if each['status'] == 'UNKNOWN'
    ]:
        raise _cell_is_down(f'host {lost[0]}')
    return {each['host']: each for each in listed}


def _servers(
    api: cloud_api.Api, consumers: set[str], progress: Progress
) -> Iterator[cloud_api.Json]:
    unseen, seen = set(consumers), set()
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
        if server := find_server(api, uuid):
            if (found := found + 1) > _MOST_LATECOMERS:
                raise exception.ClrError(
                    f"Nova's listing left out over {_MOST_LATECOMERS} "
                    f'instances, so a cell is slow or failing. Check the log '
                    f'of nova-api, and try again.'
                )
            yield server


def _whole(server: cloud_api.Json) -> cloud_api.Json:
    if 'name' not in server:
        raise _cell_is_down(f'instance {server["id"]}')
    if _HOST not in server or 'extra_specs' not in server['flavor']:
        raise exception.ClrError(
            "Nova hides instances' hosts or extra specs from this user. Use "
            'credentials that have the admin role.'
        )
    return server


def _cell_is_down(what: str) -> exception.ClrError:
    return exception.ClrError(
        f'The cell of {what} does not answer, so a part of the cloud is '
        f"hidden. Mend that cell's database, and try again."
    )


def _server(
    server: cloud_api.Json,
    held: dict[tuple[str, str], cloud_api.Json],
    images: Mapping[str, state.Image],
) -> state.Server:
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
        extra_specs=_ours(flavor['extra_specs'].items()),
        hints=None
        if hints is None
        else [
            (_storable(key), _storable(value))
            for key in _ours(hints.items())
            # As in the scheduler, an empty list is an empty value.
            for value in hints[key] or ['']
        ],
        zone=server.get('pinned_availability_zone'),
        tied_by=state.tied_by(flavor['extra_specs']),
        shape=shape,
        fault=_fault(server),
    )


def _migrations(
    api: cloud_api.Api, servers: Iterable[state.Server]
) -> Iterator[state.Migration]:
    owners = {each.id: each.project for each in servers}
    for status in _UNFINISHED:
        for each in api.listing('os-migrations', 'migrations', status=status):
            if project := owners.get(each['instance_uuid']):
                ends = [
                    (each[f'{end}_compute'], each[f'{end}_node'])
                    for end in ('source', 'dest')
                ]
                yield state.Migration(project, list(filter(all, ends)))


def _flavors(api: cloud_api.Api) -> Iterator[state.Flavor]:
    for each in api.listing('flavors/detail', 'flavors', is_public='None'):
        allowed, shape = None, shapes.of_flavor(each)
        if not each['os-flavor-access:is_public']:
            access = api.compute(f'flavors/{each["id"]}/os-flavor-access')
            allowed = [row['tenant_id'] for row in access['flavor_access']]
        yield state.Flavor(
            each['id'],
            each['name'],
            dict(shape.resources),
            _ours(each['extra_specs'].items()),
            allowed,
            shape,
        )


def _groups(api: cloud_api.Api) -> Iterator[state.Group]:
    # This listing has no links, and stops at Nova's page size.
    offset = 0
    while page := api.compute(
        'os-server-groups', all_projects=1, offset=offset
    )['server_groups']:
        offset += len(page)
        for each in page:
            if each['members']:
                yield state.Group(
                    each['id'],
                    each['policy'] or '',
                    each['members'],
                    int(each['rules'].get('max_server_per_host', 1)),
                )


def _storable(text: str) -> str:
    """Escape half a surrogate pair, which JSON can carry and UTF-8 can't."""
    return text.encode(errors='backslashreplace').decode()


def _ours(items: Iterable[tuple[str, _T]]) -> dict[str, _T]:
    """Keep the ``clr:`` keys as typed, so that two spellings stay two."""
    return {key: value for key, value in items if keys.is_ours(key)}
