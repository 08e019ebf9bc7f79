"""Read a live cloud's state: all of it, or an error."""

from collections.abc import Collection
from collections.abc import Container
from collections.abc import Iterable
from collections.abc import Iterator
import functools
import time

import msgspec

from clr_scheduler.cloud import api as cloud_api
from clr_scheduler.cloud import builds
from clr_scheduler.cloud import instances
from clr_scheduler.cloud import projects
from clr_scheduler.cloud import providers
from clr_scheduler.cloud import shapes
from clr_scheduler.cloud import state
from clr_scheduler.conf import options

#: From 2.88, this listing would ask each compute node for its uptime.
_HYPERVISORS = 'os-hypervisors/detail', 'hypervisors', 53
#: Up to so many hosts are asked for one by one, whatever the cloud's size.
_FEW_HOSTS = 50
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


def survey(
    api: cloud_api.Api,
    progress: cloud_api.Progress,
    watcher: instances.Watcher | None = None,
) -> state.Cloud:
    """Read a cloud's whole state, but for its deleted instances."""
    progress('Listing hosts', 0)
    outline = hosts_alone(api)
    fetch = functools.partial(_of_providers, api, progress)
    root_of = providers.roots(api)
    nodes, held = _with_resources(outline.nodes, root_of, fetch)
    known = {each.uuid for each in nodes} & root_of.keys()
    trees = providers.trees(api, root_of, known, fetch)
    progress('Listing images', 0)
    images = shapes.images(api)
    by_id = {each.id: each for each in images or ()}

    everyone, unbuilt = {}, []
    first_launches: dict[str, int] = {}
    for each in instances.listing(api, held, progress):
        owner, created = each['tenant_id'], state.seconds(each['created'])
        first_launches[owner] = min(
            created, first_launches.get(owner, created)
        )
        server = everyone[each['id']] = instances.parse(each, held, by_id)
        if watcher:
            watcher(each, server)
        if server.status == 'ERROR' and not each.get('OS-SRV-USG:launched_at'):
            unbuilt.append(server)
    for server in instances.newest_failures(unbuilt, outline.taken):
        everyone[server.id] = instances.with_failure(api, server)
    # Times are whole seconds, and the listing's own order depends on its cuts.
    newest_first = sorted(
        everyone.values(), key=lambda e: (e.created, e.id), reverse=True
    )
    servers = [each for each in newest_first if each.host]
    progress('Listing flavors and projects', 0)
    names, parents = projects.read(api)
    cloud = msgspec.structs.replace(
        outline,
        nodes=[
            msgspec.structs.replace(n, traits=trees.traits.get(n.uuid, []))
            for n in nodes
        ],
        flavors=list(_flavors(api)),
        servers=servers,
        unplaced=[each for each in newest_first if not each.host],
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


def hosts_alone(
    api: cloud_api.Api, wanted: Collection[str] = ()
) -> state.Cloud:
    """Read only nodes and aggregates, which takes a few calls at any size.

    If some hosts are ``wanted``, the nodes of others may be left out.
    """
    taken, services = int(time.time()), _services(api)
    # Nova takes two queries for each hypervisor that it lists.
    hypervisors = _hypervisors_of(api, set(wanted), services) or api.listing(
        *_HYPERVISORS
    )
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
        for each in hypervisors
    ]
    return state.Cloud(taken, nodes, aggregates(api), [], [], [], {}, 0)


def with_instances(
    api: cloud_api.Api,
    outline: state.Cloud,
    hosts: Collection[str],
    progress: cloud_api.Progress,
) -> state.Cloud:
    """Add to ``hosts_alone`` what it takes to judge some hosts' instances.

    That is those instances, their nodes' resources and the projects. One that
    is on its way to such a host counts as there. Other hosts' nodes are
    dropped.
    """
    nodes, held = _with_resources(
        [each for each in outline.nodes if each.host in hosts],
        providers.roots(api),
        functools.partial(_of_providers, api, progress),
    )
    is_most = len(hosts) > max(_FEW_HOSTS, len(outline.nodes) / 2)
    listed = instances.listing(api, held, progress, None if is_most else hosts)
    places = {uuid: place for place, some in held.items() for uuid in some}
    servers = []
    for each in listed:
        server = instances.parse(each, held, {})
        # Without a task, its allocation is only left over from an evacuation.
        if server.host not in hosts and server.task and server.id in places:
            host, node = places[server.id]
            server = msgspec.structs.replace(server, host=host, node=node)
        servers.append(server)
    names, parents = projects.read(api)
    _services(api)
    return msgspec.structs.replace(
        outline,
        nodes=nodes,
        servers=[each for each in servers if each.host in hosts],
        projects=names,
        parents=parents,
    )


def capacities(
    api: cloud_api.Api, progress: cloud_api.Progress
) -> state.Cloud:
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


def _hypervisors_of(
    api: cloud_api.Api, hosts: set[str], services: Collection[str]
) -> list[cloud_api.Json]:
    """Search for a few hosts' hypervisors. Return [] if any may be missed."""
    if len(hosts) > _FEW_HOSTS or not hosts.issubset(services):
        return []
    # A search finds every name that has the host's in it.
    if (
        sum(host in each for host in hosts for each in services)
        > len(services) / 2
    ):
        return []
    path, key, version = _HYPERVISORS
    try:
        found = [
            each
            for host in sorted(hosts)
            for each in api.compute(
                path, version=version, hypervisor_hostname_pattern=host
            )[key]
            if each['service']['host'] == host
        ]
    except cloud_api.ApiError as error:
        if error.status == 404:
            return []
        raise
    # Only Ironic has several nodes for a host, under names of their own.
    single = [each for each in found if each['hypervisor_type'] != 'ironic']
    return found if {e['service']['host'] for e in single} == hosts else []


def _kind(hypervisor: cloud_api.Json) -> str:
    architecture = (hypervisor['cpu_info'] or {}).get('arch', '')
    return f'{hypervisor["hypervisor_type"]} {architecture}'


def _with_resources(
    nodes: list[state.Node], known: Container[str], fetch: providers.Fetch
) -> tuple[list[state.Node], instances.Allocations]:
    """Read the inventories and allocations of the nodes that Placement has."""
    uuids = [each.uuid for each in nodes if each.uuid in known]
    inventories = fetch(uuids, 'inventories')
    allocations = fetch(uuids, 'allocations')
    held = {(n.host, n.name): allocations.get(n.uuid, {}) for n in nodes}
    return [
        msgspec.structs.replace(
            node,
            resources=providers.inventories(
                inventories.get(node.uuid, {}),
                [a['resources'] for a in held[node.host, node.name].values()],
            ),
        )
        for node in nodes
    ], held


def _of_providers(
    api: cloud_api.Api,
    progress: cloud_api.Progress,
    uuids: list[str],
    what: str,
) -> dict[str, cloud_api.Json]:
    answers = cloud_api.each_of(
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
        raise cloud_api.cell_is_down(f'host {lost[0]}')
    return {each['host']: each for each in listed}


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
            shapes.ours(each['extra_specs'].items()),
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
