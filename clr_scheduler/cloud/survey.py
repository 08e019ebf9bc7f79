"""Read a live cloud's state: all of it, or an error."""

from collections.abc import Callable
from collections.abc import Iterable
from collections.abc import Iterator
from collections.abc import Sequence
from concurrent import futures
import itertools
import time
from typing import TypeVar

import msgspec

from clr_scheduler.cloud import api as cloud_api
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
    providers = _providers(api)
    known = [each.uuid for each in outline.nodes if each.uuid in providers]
    inventories = _of_providers(api, known, 'inventories', progress)
    allocations = _of_providers(api, known, 'allocations', progress)

    held = {
        (n.host, n.name): allocations.get(n.uuid, {}) for n in outline.nodes
    }
    consumers = {uuid for each in allocations.values() for uuid in each}
    servers = []
    first_launches: dict[str, int] = {}
    for each in _servers(api, consumers, progress):
        owner, created = each['tenant_id'], state.seconds(each['created'])
        first_launches[owner] = min(
            created, first_launches.get(owner, created)
        )
        if each[_HOST]:
            servers.append(_server(each, held))
    progress('Listing flavors and projects', 0)
    projects = _projects(api)
    cloud = msgspec.structs.replace(
        outline,
        nodes=[
            msgspec.structs.replace(
                node,
                resources=_inventories(
                    inventories.get(node.uuid, {}), held[node.host, node.name]
                ),
            )
            for node in outline.nodes
        ],
        flavors=list(_flavors(api)),
        servers=servers,
        migrations=list(_migrations(api, servers)),
        first_launches=first_launches,
        groups=list(_groups(api)),
        projects={key: each['name'] for key, each in projects.items()},
        parents={
            key: parent
            for key, each in projects.items()
            if (parent := each.get('parent_id') or each.get('domain_id'))
        },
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
        )
        # From 2.88, this listing would ask each compute node for its uptime.
        for each in api.listing('os-hypervisors/detail', 'hypervisors', 53)
    ]
    return state.Cloud(taken, nodes, aggregates(api), [], [], [], {}, 0)


def capacities(api: cloud_api.Api, progress: Progress) -> state.Cloud:
    """Read the nodes with what they have and use, but no instances."""
    outline = hosts_alone(api)
    # One call tells of every host that has any room.
    summaries = api.placement(
        'allocation_candidates?resources=MEMORY_MB:1', '1.27'
    )['provider_summaries']
    resources = {
        uuid: {
            name: state.Inventory(
                each['capacity'], 0, 1, each['capacity'], each['used']
            )
            for name, each in summary['resources'].items()
        }
        for uuid, summary in summaries.items()
    }
    if rest := {n.uuid for n in outline.nodes if n.works} - resources.keys():
        full = sorted(rest & _providers(api))
        usages = _of_providers(api, full, 'usages', progress)
        for uuid, owned in _of_providers(
            api, full, 'inventories', progress
        ).items():
            resources[uuid] = _inventories(
                owned, {uuid: {'resources': usages[uuid]}}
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


def _providers(api: cloud_api.Api) -> set[str]:
    listed = api.placement('resource_providers')['resource_providers']
    return {each['uuid'] for each in listed}


def _of_providers(
    api: cloud_api.Api, uuids: list[str], what: str, progress: Progress
) -> dict[str, cloud_api.Json]:
    answers = each_of(
        uuids,
        lambda uuid: api.placement(f'resource_providers/{uuid}/{what}')[what],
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
    server: cloud_api.Json, held: dict[tuple[str, str], cloud_api.Json]
) -> state.Server:
    place = server[_HOST], server['OS-EXT-SRV-ATTR:hypervisor_hostname'] or ''
    allocation = held.get(place, {}).get(server['id'])
    flavor, hints = server['flavor'], server.get('scheduler_hints')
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
        else _resources(flavor, flavor['ephemeral'], bool(server['image'])),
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


def _inventories(
    inventories: cloud_api.Json, allocations: cloud_api.Json
) -> dict[str, state.Inventory]:
    return {
        name: state.Inventory(
            each['total'],
            each['reserved'],
            each['allocation_ratio'],
            each['max_unit'],
            sum(a['resources'].get(name, 0) for a in allocations.values()),
        )
        for name, each in inventories.items()
    }


def _flavors(api: cloud_api.Api) -> Iterator[state.Flavor]:
    for each in api.listing('flavors/detail', 'flavors', is_public='None'):
        projects = None
        if not each['os-flavor-access:is_public']:
            access = api.compute(f'flavors/{each["id"]}/os-flavor-access')
            projects = [row['tenant_id'] for row in access['flavor_access']]
        yield state.Flavor(
            each['id'],
            each['name'],
            _resources(each, each['OS-FLV-EXT-DATA:ephemeral']),
            _ours(each['extra_specs'].items()),
            projects,
        )


def _resources(
    flavor: cloud_api.Json, ephemeral_gb: int, local_root: bool = True
) -> dict[str, int]:
    return state.flavor_resources(
        flavor['vcpus'],
        flavor['ram'],
        (flavor['disk'] if local_root else 0) + ephemeral_gb,
        flavor['swap'] or 0,
        flavor['extra_specs'],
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


def _projects(api: cloud_api.Api) -> dict[str, cloud_api.Json]:
    projects: dict[str, cloud_api.Json] = {}
    marker = ''
    while True:
        page = api.identity(f'projects{marker}')
        before = len(projects)
        projects |= {each['id']: each for each in page['projects']}
        if not (page.get('truncated') or page.get('links', {}).get('next')):
            return projects
        if not page['projects']:
            return projects
        if len(projects) == before:
            raise exception.ClrError(
                'Keystone cuts its list of projects short. Raise list_limit '
                'in keystone.conf.'
            )
        marker = f'?marker={page["projects"][-1]["id"]}'


def _storable(text: str) -> str:
    """Escape half a surrogate pair, which JSON can carry and UTF-8 can't."""
    return text.encode(errors='backslashreplace').decode()


def _ours(items: Iterable[tuple[str, _T]]) -> dict[str, _T]:
    """Keep the ``clr:`` keys as typed, so that two spellings stay two."""
    return {key: value for key, value in items if keys.is_ours(key)}
