"""Ask Nova for servers, and interpret what it says of them."""

from collections.abc import Iterator
import contextlib

from clr_scheduler.cloud import api as cloud_api
from clr_scheduler.federation import messages
from clr_scheduler.federation.children import base

HOST = 'OS-EXT-SRV-ATTR:host'
NODE = 'OS-EXT-SRV-ATTR:hypervisor_hostname'

_STOPPED = 'PAUSED', 'SUSPENDED', 'SHELVED', 'SHELVED_OFFLOADED', 'RESCUE'
#: The power states NOSTATE and PAUSED, with which Nova still says ACTIVE.
_NOT_SEEN_RUNNING = 0, 3


def request(
    name: str, flavor: str, image: str, network: str | None, zone: str | None
) -> cloud_api.Json:
    """Return the ``server`` of a request to launch."""
    return {
        'name': name,
        'flavorRef': flavor,
        'imageRef': image,
        'networks': [{'uuid': network}] if network else 'none',
    } | ({'availability_zone': zone} if zone else {})


def delete(api: cloud_api.Api, uuid: str) -> None:
    """Start to delete a server, unless it is gone."""
    _delete(api, f'servers/{uuid}')


def _delete(api: cloud_api.Api, path: str) -> None:
    try:
        api.compute(path, method='DELETE')
    except cloud_api.ApiError as error:
        if error.status != 404:
            raise


@contextlib.contextmanager
def key_pair(
    api: cloud_api.Api, prefix: str, suffix: str, public_key: str
) -> Iterator[str]:
    """Import a public key for one launch, and yield its name.

    Nova copies the key into the instance, so the pair is not needed for long.
    Any with this prefix that a crash left behind is deleted first.
    """
    for each in api.compute('os-keypairs')['keypairs']:
        if (old := each['keypair']['name']).startswith(prefix):
            _delete(api, f'os-keypairs/{old}')
    name = prefix + suffix
    pair = {'name': name, 'public_key': public_key}
    api.compute('os-keypairs', {'keypair': pair})
    try:
        yield name
    finally:
        # An error here must not pass for a refusal of the launch.
        with contextlib.suppress(cloud_api.ApiError):
            _delete(api, f'os-keypairs/{name}')


def console(admin: cloud_api.Api, uuid: str) -> messages.Log | None:
    """Return the end of a server's console output, if Nova gives any."""
    body: cloud_api.Json = {'os-getConsoleOutput': {}}
    try:
        output = admin.compute(f'servers/{uuid}/action', body)['output']
    except cloud_api.ApiError as error:
        if error.status in (404, 409, 501):
            return None
        raise
    return messages.Log(output[-messages.MAX_LOG :])


def observe(server: cloud_api.Json) -> base.Observation:
    """Interpret a server, as an administrator is shown it."""
    phase = _phase(server)
    fault = server.get('fault', {}).get('message', 'it is in ERROR')
    deleted = phase == base.Phase.LEAVING
    return base.Observation(
        server['id'],
        phase,
        reason='it was deleted' if deleted else f'Nova says: {fault}',
        address=_address(server),
    )


def _phase(server: cloud_api.Json) -> base.Phase:
    status, under_way = server['status'], server['OS-EXT-STS:task_state']
    if under_way == 'deleting':
        return base.Phase.LEAVING
    if status == 'BUILD':
        return base.Phase.BUILDING
    if status == 'ERROR' and not server.get('OS-SRV-USG:launched_at'):
        return base.Phase.NOT_BUILT
    if server.get('host_status') in ('DOWN', 'UNKNOWN'):
        return base.Phase.UNKNOWN
    if status == 'ERROR':
        return base.Phase.ERROR
    if status == 'SHUTOFF':
        return base.Phase.STOPPED if under_way else base.Phase.OFF
    if status in _STOPPED:
        return base.Phase.STOPPED
    if not under_way and server['OS-EXT-STS:power_state'] in _NOT_SEEN_RUNNING:
        return base.Phase.UNKNOWN
    return base.Phase.RUNNING


def _address(server: cloud_api.Json) -> str:
    """Return a server's floating address, or else its first, or else ''."""
    listed = [e for each in server['addresses'].values() for e in each]
    listed.sort(key=lambda e: e.get('OS-EXT-IPS:type') != 'floating')
    return str(listed[0]['addr']) if listed else ''
