"""Launch and delete a deployment's resources in one project of a cloud."""

import base64
from collections.abc import Callable
from collections.abc import Iterator
import contextlib
import dataclasses
from typing import Any

from keystoneauth1 import exceptions as auth_exceptions
from openstack import exceptions as sdk_exceptions

from clr_scheduler.cloud import api
from clr_scheduler.common import commands
from clr_scheduler.common import exception
from clr_scheduler.common import polling
from clr_scheduler.common import text
from clr_scheduler.tenant.share import worker

TIMEOUT_SECONDS = 900
_SCHEDULING_SECONDS = 60


@dataclasses.dataclass(frozen=True)
class Spec:
    """Where to launch workers, and with what."""

    #: An entry of clouds.yaml, or None for the environment's.
    cloud: str | None
    image: str
    flavor: str
    #: A name or an ID, or "none".
    network: str
    #: Who may reach the workers' port.
    allow: str


@dataclasses.dataclass(frozen=True)
class Server:
    """The Nova server of one worker."""

    id: str
    project: str
    #: Nova makes it from the project and the host.
    host_id: str
    address: str | None


class Project:
    """A connection to one project."""

    def __init__(self, cloud: str | None) -> None:
        self.connection = api.connection(cloud)
        self.cloud: str | None = self.connection.config.name
        with self.translate_errors():
            self.id: str = self.connection.current_project_id

    def remove(self, name: str) -> int:
        """Delete all that has a deployment's name, and count the servers."""
        connection = self.connection

        def servers() -> list[Any]:
            return [
                e
                for e in connection.compute.servers(name=name)
                if e.name.startswith(name)
            ]

        with self.translate_errors():
            compute = connection.compute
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
                        # A soft delete would keep its port in the group.
                        with contextlib.suppress(
                            sdk_exceptions.NotFoundException
                        ):
                            compute.delete_server(each, force=True)
                        deleted.add(each.id)
            for each in compute.server_groups():
                if each.name == name:
                    compute.delete_server_group(each)
            if connection.has_service('network'):
                for each in connection.network.security_groups(name=name):
                    connection.network.delete_security_group(each)
        return len(deleted)

    @contextlib.contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Turn the cloud's errors into ClrError."""
        try:
            yield
        except (
            sdk_exceptions.SDKException,
            auth_exceptions.ClientException,
        ) as error:
            cause = str(getattr(error, 'details', None) or error).rstrip('.')
            raise exception.ClrError(
                f'The cloud says: {cause:.400}. Check that, and your entry '
                f'{self.cloud} in clouds.yaml.'
            ) from None


class Launcher:
    """Launches workers in one project, each on a host of its own."""

    def __init__(self, spec: Spec) -> None:
        """Look up what the spec names. Nothing is created yet."""
        self.project, self._spec = Project(spec.cloud), spec
        self._hosts: set[str | None] = {'', None}
        connection = self.project.connection
        with self.project.translate_errors():
            self._args: dict[str, Any] = {
                'image_id': self._find(
                    connection.image.find_image, 'image', spec.image
                ),
                'flavor_id': self._find(
                    connection.compute.find_flavor, 'flavor', spec.flavor
                ),
                'networks': 'none',
            }
            if spec.network != 'none':
                finder = connection.network.find_network
                self._args['networks'] = [
                    {'uuid': self._find(finder, 'network', spec.network)}
                ]

    def create_groups(self, name: str) -> None:
        """Create the anti-affinity group and the security group."""
        connection = self.project.connection
        with self.project.translate_errors(), commands.uninterrupted():
            group = connection.compute.create_server_group(
                name=name, policy='anti-affinity'
            )
            self._args['scheduler_hints'] = {'group': group.id}
            if self._spec.network != 'none':
                opened = _open_port(connection.network, name, self._spec.allow)
                self._args['security_groups'] = [{'name': opened}]

    def launch(self, name: str, user_data: bytes) -> Server:
        """Create a server, and wait until it runs."""
        compute = self.project.connection.compute
        with self.project.translate_errors():
            with commands.uninterrupted():
                made = compute.create_server(
                    name=name,
                    user_data=base64.b64encode(user_data).decode(),
                    **self._args,
                )
            server = _wait_until_active(compute, made.id)
        address = _address(server)
        if self._spec.network != 'none' and not address:
            raise exception.ClrError(
                'A worker got no IPv4 address. Use a network that gives one.'
            )
        if server.host_id in self._hosts:
            raise exception.ClrError(
                'The cloud put two workers on one host. Ask its operator to '
                'turn on ServerGroupAntiAffinityFilter.'
            )
        self._hosts.add(server.host_id)
        return Server(server.id, self.project.id, server.host_id, address)

    def _find(self, finder: Callable[[str], Any], kind: str, name: str) -> str:
        if (found := finder(name)) is None:
            raise exception.ClrError(
                f'The cloud {self.project.cloud} has no {kind} '
                f'{text.quote(name)}. "openstack {kind} list" shows the names.'
            )
        return str(found.id)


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


def _address(server: Any) -> str | None:
    addresses = [
        f'{each["addr"]}:{worker.PORT}'
        for listed in (server.addresses or {}).values()
        for each in listed
        if each['version'] == 4
    ]
    return min(addresses, default=None)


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


def _polls_or_fail(what: str) -> Iterator[float]:
    yield from polling.polls(TIMEOUT_SECONDS, longest_pause=3)
    raise exception.ClrError(
        f'Waited {TIMEOUT_SECONDS} s for {what}. Ask the operator about it.'
    )
