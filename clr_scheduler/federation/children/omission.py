"""Have Placement keep a peer's instances off the hosts that it may not use.

The hosts get a trait, and the peer gets private copies of the flavors that
forbid it. That needs no filter, and holds when an instance is moved. Only an
administrator can write either, so no tenant can use it to choose hosts.
"""

from collections.abc import Collection
from collections.abc import Iterator
import dataclasses
import json

from clr_scheduler.cloud import api as cloud_api
from clr_scheduler.cloud import instances
from clr_scheduler.cloud import providers
from clr_scheduler.federation import hosts
from clr_scheduler.federation import receipts
from clr_scheduler.federation.children import catalog

#: The first that lists providers by trait.
_PLACEMENT_VERSION = '1.18'
_TRIES = 3


class Api(cloud_api.Api):
    """A cloud's APIs, with writes to Placement."""

    def put_placement(
        self, path: str, body: cloud_api.Json | None = None
    ) -> None:
        """PUT to a path of Placement."""
        self._call(
            'placement',
            'PUT',
            path,
            json=body,
            microversion=_PLACEMENT_VERSION,
        )

    def delete_placement(self, path: str) -> None:
        """DELETE a path of Placement."""
        self._call(
            'placement', 'DELETE', path, microversion=_PLACEMENT_VERSION
        )


def _trait_prefix(issuer: receipts.Issuer) -> str:
    """Return the start of the name of each trait that one gateway makes."""
    return f'CUSTOM_CLR_OMITTED_{issuer.pseudonym("owner").upper()}_'


def _flavor_prefix(issuer: receipts.Issuer) -> str:
    """Return the start of the name of each flavor that one gateway makes."""
    return f'clr-gateway-{issuer.pseudonym("owner")}-'


def trait_for(issuer: receipts.Issuer, omitted: hosts.HostSet) -> str:
    """Name the trait of a list of hosts and aggregates.

    Each list has its own, so that to check an edited file takes nothing from
    the gateway that runs.
    """
    digest = issuer.pseudonym(
        'trait', *sorted(omitted.names), '', *sorted(omitted.aggregates)
    )
    return _trait_prefix(issuer) + digest.upper()


def mark_hosts(admin: Api, trait: str, nodes: Collection[str]) -> None:
    """Give a trait to the compute nodes with these UUIDs, and to no other."""
    admin.put_placement(f'traits/{trait}')
    listed = admin.placement(
        f'resource_providers?required={trait}', _PLACEMENT_VERSION
    )
    marked = {each['uuid'] for each in listed['resource_providers']}
    for node in marked.symmetric_difference(nodes):
        _set_trait(admin, node, trait, node in nodes)


def _set_trait(admin: Api, node: str, trait: str, wanted: bool) -> None:
    path = f'resource_providers/{node}/traits'
    for tries_left in reversed(range(_TRIES)):
        try:
            body = admin.placement(path, _PLACEMENT_VERSION)
            others = [each for each in body['traits'] if each != trait]
            body['traits'] = [*others, trait] if wanted else others
            admin.put_placement(path, body)
            return
        except cloud_api.ApiError as error:
            # A node that Placement does not know takes no instance.
            if error.status == 404:
                return
            if error.status != 409 or not tries_left:
                raise


def copy_flavor(
    admin: Api,
    issuer: receipts.Issuer,
    flavor: catalog.Flavor,
    trait: str,
    projects: Collection[str],
) -> catalog.Flavor:
    """Return a private copy of a flavor that forbids a trait.

    Whatever is missing of it is made, so a half-made one is completed.
    """
    specs = flavor.extra_specs | {f'trait:{trait}': 'forbidden'}
    # With the projects in its name, one that is no longer lent loses it.
    content = json.dumps(
        [flavor.id, flavor.amounts, specs, sorted(projects)], sort_keys=True
    )
    name = _flavor_prefix(issuer) + issuer.pseudonym('flavor', content)
    path = f'flavors/{name}'
    try:
        copy = admin.compute(path)['flavor']
    except cloud_api.ApiError as error:
        if error.status != 404:
            raise
        fields = flavor.amounts | {
            'id': name,
            'name': name,
            'description': f'Flavor {flavor.id}, kept off omitted hosts',
            'os-flavor-access:is_public': False,
        }
        copy = admin.compute('flavors', {'flavor': fields})['flavor']
    if not specs.items() <= copy.get('extra_specs', {}).items():
        admin.compute(f'{path}/os-extra_specs', {'extra_specs': specs})
    access = admin.compute(f'{path}/os-flavor-access')['flavor_access']
    for project in set(projects) - {each['tenant_id'] for each in access}:
        admin.compute(
            f'{path}/action', {'addTenantAccess': {'tenant': project}}
        )
    return dataclasses.replace(flavor, id=name, extra_specs=specs)


def remove_flavors(
    admin: Api, issuer: receipts.Issuer, wanted: Collection[str]
) -> None:
    """Delete this gateway's copies of flavors, but for those with these IDs.

    Their instances lose nothing, since Nova stores the flavor with each.
    """
    prefix = _flavor_prefix(issuer)
    for each in list(admin.listing('flavors', 'flavors', is_public='false')):
        if each['id'].startswith(prefix) and each['id'] not in wanted:
            admin.compute(f'flavors/{each["id"]}', method='DELETE')


def _all_servers(admin: Api) -> Iterator[cloud_api.Json]:
    """Yield every server, or raise if a cell that holds any is down."""
    roots = sorted(set(providers.roots(admin).values()))
    answers = cloud_api.in_parallel(
        roots,
        lambda uuid: admin.placement(f'resource_providers/{uuid}/allocations'),
    )
    held = {
        ('', uuid): each['allocations']
        for uuid, each in zip(roots, answers, strict=True)
    }
    return instances.listing(admin, held, lambda what, done: None)


class OldTraits:
    """Deletes one gateway's traits, once nothing needs them.

    An instance whose flavor names a missing trait could never be moved.
    """

    def __init__(self, issuer: receipts.Issuer) -> None:
        self._prefix = _trait_prefix(issuer)
        #: An instance that had each trait. It saves reading the whole cloud.
        self._users: dict[str, str] = {}

    def remove(self, admin: Api, wanted: Collection[str]) -> None:
        """Delete the traits that are not wanted, and that no instance has."""
        listed = admin.placement(
            f'traits?name=startswith:{self._prefix}', _PLACEMENT_VERSION
        )
        unused = set(listed['traits']).difference(wanted)

        def note(server: cloud_api.Json) -> None:
            for trait in list(unused):
                if f'trait:{trait}' in server['flavor']['extra_specs']:
                    self._users[trait] = server['id']
                    unused.remove(trait)

        for uuid in [self._users.pop(e) for e in unused if e in self._users]:
            if server := instances.find(admin, uuid):
                note(server)
        for server in _all_servers(admin) if unused else ():
            note(server)
        for trait in unused:
            mark_hosts(admin, trait, ())
            admin.delete_placement(f'traits/{trait}')
