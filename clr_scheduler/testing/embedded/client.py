"""One project's view of the embedded cloud's compute API."""

from collections.abc import Iterator
from collections.abc import Mapping
import json
from typing import Any

from nova.tests.functional.api import client as nova_client

from clr_scheduler.common import exception
from clr_scheduler.common import polling

#: An image in Nova's stand-in for Glance.
IMAGE = '155d900f-4e14-4e4c-a73d-069cbf4541e6'
_TIMEOUT_SECONDS = 180

Json = dict[str, Any]


class ApiError(exception.ClrError):
    """The compute API answered with an error, or work did not end."""


class Client:
    """Calls the compute API as one project."""

    def __init__(self, url: str, project: str, admin: bool = False) -> None:
        self.project = project
        roles = ['reader', 'member', *(['admin'] if admin else [])]
        self._http = nova_client.TestOpenStackClient(
            project, url, project_id=project, roles=roles
        )
        self._http.microversion = '2.96'

    def call(self, method: str, path: str, body: Json | None = None) -> Json:
        """Make a call, and return its body. Raises ApiError."""
        response = self._http.api_request(
            path, method=method, body=body and json.dumps(body)
        )
        if not response.ok:
            raise ApiError(f'{method} {path}: {response.text}')
        return response.json() if response.content else {}

    def create_flavor(
        self,
        name: str,
        vcpus: int,
        memory_mb: int,
        disk_gb: int = 1,
        extra_specs: Mapping[str, str] | None = None,
    ) -> str:
        """Make a flavor whose ID is its name, and return that."""
        size = {'vcpus': vcpus, 'ram': memory_mb, 'disk': disk_gb}
        flavor = {'id': name, 'name': name, **size}
        self.call('POST', 'flavors', {'flavor': flavor})
        if extra_specs:
            body = {'extra_specs': dict(extra_specs)}
            self.call('POST', f'flavors/{name}/os-extra_specs', body)
        return name

    def create_aggregate(
        self, name: str, hosts: list[str], metadata: Mapping[str, str]
    ) -> str:
        """Make an aggregate, and return its path."""
        made = self.call(
            'POST', 'os-aggregates', {'aggregate': {'name': name}}
        )
        path = f'os-aggregates/{made["aggregate"]["id"]}'
        body = {'set_metadata': {'metadata': dict(metadata)}}
        self.call('POST', f'{path}/action', body)
        for host in hosts:
            self.call('POST', f'{path}/action', {'add_host': {'host': host}})
        return path

    def launch(
        self,
        flavor: str,
        count: int = 1,
        hints: Mapping[str, object] | None = None,
        **fields: object,
    ) -> list[Json]:
        """Launch a batch, and return it once each is ACTIVE or in ERROR."""
        server = {
            'name': 'server',
            'flavorRef': flavor,
            'imageRef': IMAGE,
            'networks': 'none',
            'min_count': count,
            'return_reservation_id': True,
            **fields,
        }
        body = {'server': server, 'os:scheduler_hints': dict(hints or {})}
        batch = self.call('POST', 'servers', body)['reservation_id']
        query = f'?reservation_id={batch}'
        for _ in _polls(f'building {batch}'):
            if not self.call('GET', f'servers{query}&status=BUILD')['servers']:
                break
        servers: list[Json] = self.call('GET', f'servers/detail{query}')[
            'servers'
        ]
        return servers

    def act(self, server: Json, action: str, body: Json | None = None) -> Json:
        """Run a server action, and return the server once it has ended."""
        self.call('POST', f'servers/{server["id"]}/action', {action: body})
        return self.show(server)

    def show(self, server: Json) -> Json:
        """Return the server, once no task is at work on it."""
        path = f'servers/{server["id"]}'
        for _ in _polls(path):
            server = self.call('GET', path)['server']
            if not server['OS-EXT-STS:task_state']:
                break
        return server

    def active_servers(self) -> list[Json]:
        """List every project's running servers. Only for an administrator."""
        path = 'servers/detail?all_tenants=1&status=ACTIVE'
        servers: list[Json] = []
        marker = ''
        while page := self.call('GET', path + marker)['servers']:
            servers += page
            marker = f'&marker={page[-1]["id"]}'
        return servers

    def delete(self, server: Json) -> None:
        """Delete a server, and wait until it is gone."""
        path = f'servers/{server["id"]}'
        self.call('DELETE', path)
        for _ in _polls(f'deleting {path}'):
            if not self._http.api_request(path).ok:
                return


def _polls(what: str) -> Iterator[float]:
    yield from polling.polls(_TIMEOUT_SECONDS)
    raise ApiError(f'Gave up after {_TIMEOUT_SECONDS} s on {what}.')
