"""Launch workers on different hosts of a cloud, and take them down.

Every resource carries the deployment's name, which is saved before any is
created. So all can be found again, even if the launch was cut short.
"""

import base64
from collections.abc import Callable
from collections.abc import Iterator
import contextlib
import dataclasses
import pathlib
import secrets
from typing import Annotated
from typing import Any
from typing import Literal

from keystoneauth1 import exceptions as auth_exceptions
import msgspec
from openstack import exceptions as sdk_exceptions

from clr_scheduler.cloud import api
from clr_scheduler.common import commands
from clr_scheduler.common import exception
from clr_scheduler.common import output_file
from clr_scheduler.common import polling
from clr_scheduler.common import text
from clr_scheduler.tenant.share import cloud_init
from clr_scheduler.tenant.share import fleet
from clr_scheduler.tenant.share import roster
from clr_scheduler.tenant.share import worker

TIMEOUT_SECONDS = 900
_SCHEDULING_SECONDS = 60
_RECORD = 'deployment.json'

Progress = Callable[[str, float], object]


@dataclasses.dataclass(frozen=True)
class Spec:
    """How many workers to launch, and with what."""

    count: int
    image: str
    flavor: str
    #: A name or an ID, or "none".
    network: str
    #: Who may reach the workers' port.
    allow: str


class Record(msgspec.Struct):
    """The contents of deployment.json, from which to find the resources."""

    version: Literal[1]
    cloud: str | None
    project: str
    name: Annotated[str, msgspec.Meta(pattern='^clr-share-[0-9a-f]{12}$')]
    count: int


@dataclasses.dataclass(frozen=True)
class Server:
    """The Nova server of one worker."""

    id: str
    host_id: str
    address: str | None


def launch(
    cloud: str | None, spec: Spec, folder: pathlib.Path, progress: Progress
) -> list[Server]:
    """Launch the workers, and write their keys and addresses to ``folder``.

    On any failure, delete all that was created.
    """
    if spec.count == 1:
        fleet.check_encryption()
    connection = api.connection(cloud)
    with _translate_errors():
        server_args: dict[str, Any] = {
            'image_id': _find(
                connection.image.find_image, 'image', spec.image
            ),
            'flavor_id': _find(
                connection.compute.find_flavor, 'flavor', spec.flavor
            ),
            'networks': 'none',
        }
        if spec.network != 'none':
            finder = connection.network.find_network
            server_args['networks'] = [
                {'uuid': _find(finder, 'network', spec.network)}
            ]
        name = f'clr-share-{secrets.token_hex(6)}'
        record = Record(
            1,
            connection.config.name,
            connection.current_project_id,
            name,
            spec.count,
        )
    try:
        folder.mkdir(0o700)
    except OSError as error:
        raise exception.ClrError(
            f'Cannot make {folder}: {error.strerror}. Name a new folder, or '
            f'take down the deployment that is there.'
        ) from None
    try:
        output_file.write(folder / _RECORD, msgspec.json.encode(record))
        with _translate_errors():
            return _build(
                connection, name, spec, server_args, folder, progress
            )
    except BaseException as failure:
        try:
            with commands.uninterrupted():
                _remove(connection, record, folder, progress)
        except exception.ClrError as error:
            raise exception.ClrError(
                f'{failure} Cleaning up failed too: {error} Later, run "clr '
                f'share down {folder}".'
            ) from None
        raise


def take_down(
    cloud: str | None, folder: pathlib.Path, progress: Progress
) -> int:
    """Delete a deployment, and return the number of servers deleted."""
    try:
        record = msgspec.json.decode(
            (folder / _RECORD).read_bytes(), type=Record
        )
    except (OSError, ValueError) as error:
        raise exception.ClrError(
            f'{folder} has no readable {_RECORD} ({error}). Name the folder '
            f'that "clr share deploy" made.'
        ) from None
    named = None if record.cloud == 'envvars' else record.cloud
    connection = api.connection(cloud or named)
    with _translate_errors():
        if connection.current_project_id != record.project:
            raise exception.ClrError(
                f'The workers are in project {record.project}. Give '
                f'--os-cloud an entry for that.'
            )
    return _remove(connection, record, folder, progress)


def _build(
    connection: Any,
    name: str,
    spec: Spec,
    server_args: dict[str, Any],
    folder: pathlib.Path,
    progress: Progress,
) -> list[Server]:
    compute = connection.compute
    tenant, keys = roster.make_keys(folder, spec.count)
    with commands.uninterrupted():
        group = compute.create_server_group(name=name, policy='anti-affinity')
        if spec.network != 'none':
            server_args['security_groups'] = [
                {'name': _open_port(connection.network, name, spec.allow)}
            ]
    servers = []
    for index, key in enumerate(keys):
        progress('Launching workers', index / len(keys))
        data = cloud_init.user_data(
            key, tenant.with_suffix('.crt'), encrypts=len(keys) == 1
        )
        with commands.uninterrupted():
            made = compute.create_server(
                name=f'{name}-{index + 1}',
                scheduler_hints={'group': group.id},
                user_data=base64.b64encode(data).decode(),
                **server_args,
            )
        key.unlink()
        # One at a time, since a server's host can change until it runs.
        servers.append(_summarize(_wait_until_active(compute, made.id)))
        if spec.network != 'none' and not servers[-1].address:
            raise exception.ClrError(
                'A worker got no IPv4 address. Use a network that gives one.'
            )
    if len({each.host_id for each in servers} - {'', None}) < len(servers):
        raise exception.ClrError(
            'The cloud put two workers on one host. Ask its operator to turn '
            'on ServerGroupAntiAffinityFilter.'
        )
    listed = roster.to_yaml([each.address or '' for each in servers])
    output_file.write(folder / 'workers.yaml', listed)
    return servers


def _open_port(network: Any, name: str, allow: str) -> str:
    group = network.create_security_group(name=name)
    network.create_security_group_rule(
        security_group_id=group.id,
        direction='ingress',
        protocol='tcp',
        port_range_min=worker.PORT,
        port_range_max=worker.PORT,
        remote_ip_prefix=allow,
    )
    return str(group.id)


def _summarize(server: Any) -> Server:
    addresses = [
        f'{each["addr"]}:{worker.PORT}'
        for listed in (server.addresses or {}).values()
        for each in listed
        if each['version'] == 4
    ]
    return Server(server.id, server.host_id, min(addresses, default=None))


def _wait_until_active(compute: Any, uuid: str) -> Any:
    for _ in _polls_or_fail(f'server {uuid} to start'):
        server = compute.get_server(uuid)
        if server.status == 'ERROR':
            cause = (server.fault or {}).get('message', '').rstrip('. ')
            raise exception.ClrError(
                f'A worker did not start: {cause}. '
                f'Each needs a host of its own, so try fewer or smaller ones.'
            )
        if server.status == 'ACTIVE':
            break
    return server


def _remove(
    connection: Any, record: Record, folder: pathlib.Path, progress: Progress
) -> int:
    compute, name = connection.compute, record.name

    def servers() -> list[Any]:
        return [
            e for e in compute.servers(name=name) if e.name.startswith(name)
        ]

    progress('Deleting workers', 0)
    with _translate_errors():
        deleted = set()
        for waited in _polls_or_fail('the workers to go'):
            if not (left := servers()):
                break
            for each in left:
                # A server deleted before it has a host can come back.
                early = each.status == 'BUILD' and not each.host_id
                if each.task_state != 'deleting' and (
                    not early or waited > _SCHEDULING_SECONDS
                ):
                    # A soft delete would keep its port in the security group.
                    with contextlib.suppress(sdk_exceptions.NotFoundException):
                        compute.delete_server(each, force=True)
                    deleted.add(each.id)
        for each in compute.server_groups():
            if each.name == name:
                compute.delete_server_group(each)
        if connection.has_service('network'):
            for each in connection.network.security_groups(name=name):
                connection.network.delete_security_group(each)
    for key in roster.key_paths(folder, record.count):
        key.unlink(missing_ok=True)
        key.with_suffix('.crt').unlink(missing_ok=True)
    for file in 'workers.yaml', _RECORD:
        (folder / file).unlink(missing_ok=True)
    if not any(folder.iterdir()):
        folder.resolve().rmdir()
    return len(deleted)


def _find(finder: Callable[[str], Any], kind: str, name: str) -> str:
    if (found := finder(name)) is None:
        raise exception.ClrError(
            f'The cloud has no {kind} {text.quote(name)}. "openstack '
            f'{kind} list" shows the names.'
        )
    return str(found.id)


def _polls_or_fail(what: str) -> Iterator[float]:
    yield from polling.polls(TIMEOUT_SECONDS, longest_pause=3)
    raise exception.ClrError(
        f'Waited {TIMEOUT_SECONDS} s for {what}. Ask the operator about it.'
    )


@contextlib.contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except (
        sdk_exceptions.SDKException,
        auth_exceptions.ClientException,
    ) as error:
        cause = str(getattr(error, 'details', None) or error).rstrip('.')
        raise exception.ClrError(
            f'The cloud says: {cause:.400}. Check that, and your entry in '
            f'clouds.yaml.'
        ) from None
