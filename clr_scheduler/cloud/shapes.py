"""Read what flavors and images ask of a host, and keep nothing else."""

from collections.abc import Iterable
from collections.abc import Iterator
from collections.abc import Mapping
import re
from typing import TypeVar
from urllib import parse

import msgspec

from clr_scheduler.cloud import api as cloud_api
from clr_scheduler.cloud import state
from clr_scheduler.labels import keys

#: The extra specs that Nova's scheduler reads. Its filters read unscoped ones.
_SPEC = re.compile(
    r'[^:]*$|(resources[\w-]*|trait[\w-]*|hw|os|accel|pci_passthrough'
    r'|capabilities|aggregate_instance_extra_specs):'
)
_PROPERTY = re.compile(r'hw_|img_hv_|trait:|(os_secure_boot|disk_format)$')
_OLD_NAMES = {
    'architecture': 'hw_architecture',
    'hypervisor_type': 'img_hv_type',
    'hypervisor_version_requires': 'img_hv_requested_version',
    'vm_mode': 'hw_vm_mode',
}
#: The hints that Nova's own filters read, but for the server group.
_HINTS = 'build_near_host_ip', 'different_host', 'query', 'same_host'

_T = TypeVar('_T')


def images(api: cloud_api.Api) -> list[state.Image] | msgspec.UnsetType:
    """List every project's images. UNSET if Glance does not answer."""
    try:
        return [
            state.Image(each['id'], each['name'] or '', _properties(each))
            for hidden in ('false', 'true')
            for each in _listing(api, hidden)
        ]
    except cloud_api.ApiError:
        # No audit depends on them, and explain says what it has not seen.
        return msgspec.UNSET


def of_flavor(flavor: cloud_api.Json, local_root: bool = True) -> state.Shape:
    """Return the shape of a listed flavor, or of an instance's copy of one."""
    specs = flavor['extra_specs']
    ephemeral = flavor.get(
        'OS-FLV-EXT-DATA:ephemeral', flavor.get('ephemeral')
    )
    resources = state.flavor_resources(
        flavor['vcpus'],
        flavor['ram'],
        (flavor['disk'] if local_root else 0) + (ephemeral or 0),
        flavor['swap'] or 0,
        specs,
    )
    return state.Shape(
        flavor.get('name') or flavor.get('original_name') or '',
        flavor['vcpus'],
        tuple(resources.items()),
        tuple(sorted(pair for pair in specs.items() if _SPEC.match(pair[0]))),
    )


def of_server(
    server: cloud_api.Json, known: Mapping[str, state.Image]
) -> state.Shape:
    """Return an instance's shape, given the images by ID."""
    shown = server['image'] or {}
    image = known.get(shown.get('id', ''))
    properties = dict(image.properties if image else ())
    if 'properties' in shown:
        # These are as at its launch, but Nova shows no traits among them.
        properties = {
            key: value
            for key, value in properties.items()
            if key.startswith(('trait:', 'disk_format'))
        } | dict(_properties(shown['properties']))
    hints = server.get('scheduler_hints') or ()
    return msgspec.structs.replace(
        of_flavor(server['flavor'], local_root=bool(shown)),
        image=tuple(sorted(properties.items())),
        image_seen=image is not None,
        hints=tuple(each for each in _HINTS if each in hints),
    )


def ours(items: Iterable[tuple[str, _T]]) -> dict[str, _T]:
    """Keep the ``clr:`` keys as typed, so that two spellings stay two."""
    return {key: value for key, value in items if keys.is_ours(key)}


def _properties(image: cloud_api.Json) -> state.Pairs:
    renamed = {
        new: image[old] for old, new in _OLD_NAMES.items() if old in image
    }
    return tuple(
        (key, str(value))
        for key, value in sorted((renamed | image).items())
        if _PROPERTY.match(key) and value is not None
    )


def _listing(api: cloud_api.Api, hidden: str) -> Iterator[cloud_api.Json]:
    query = {'visibility': 'all', 'os_hidden': hidden, 'limit': '1000'}
    while query:
        page = api.image('images', **query)
        yield from page['images']
        query = dict(
            parse.parse_qsl(parse.urlsplit(page.get('next', '')).query)
        )
