"""Have Placement keep a peer's instances off the hosts that it may not use.

The hosts get a trait, and the peer gets private copies of the flavors that
forbid it. That needs no filter, and holds when an instance is moved. Only an
administrator can write either, so no tenant can use it to choose hosts.
"""

from collections.abc import Collection
import dataclasses
import json

from clr_scheduler.cloud import api as cloud_api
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
    content = json.dumps([flavor.id, flavor.amounts, specs], sort_keys=True)
    name = f'clr-gateway-{issuer.pseudonym("flavor", content)}'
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
