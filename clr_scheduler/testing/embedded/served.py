"""An embedded cloud on a loopback port, for clients in other processes.

It reads a blueprint as one line of JSON, prints its URL, and serves until its
input closes. Any password is right, so it is for demos and tests alone.
"""

# This chooses eventlet or threads, so it comes first.
import clr_scheduler.testing.embedded  # noqa: F401  # isort: skip

from collections.abc import Iterable
import json
import os
import socketserver
import sys
import threading
from typing import Any
from wsgiref import simple_server
from wsgiref import types
from wsgiref import util

from placement import deploy

from clr_scheduler.testing.embedded import cloud as embedded_cloud
from clr_scheduler.testing.embedded import hypervisor


class _Server(socketserver.ThreadingMixIn, simple_server.WSGIServer):
    daemon_threads = True
    request_queue_size = 64


class Front:
    """Nova and Placement, behind the least of Keystone that a client needs."""

    #: The catalog: each service's path, by its type.
    services = {'compute': '/v2.1', 'placement': '/placement'}

    def __init__(self, cloud: embedded_cloud.EmbeddedCloud) -> None:
        self._compute: types.WSGIApplication = cloud.compute_app
        self._placement: types.WSGIApplication = deploy.loadapp(
            cloud.placement.fixture.conf_fixture.conf
        )

    def __call__(
        self, environ: types.WSGIEnvironment, start: types.StartResponse
    ) -> Iterable[bytes]:
        if environ['PATH_INFO'] == '/identity/v3/auth/tokens':
            return self._log_in(environ, start)
        if environ['PATH_INFO'].startswith('/placement'):
            util.shift_path_info(environ)
            return self._placement(environ, start)
        project = environ.get('HTTP_X_AUTH_TOKEN', 'nobody')
        roles = (
            'reader,member,admin' if project == 'admin' else 'reader,member'
        )
        environ['HTTP_X_AUTH_USER'] = project
        environ['HTTP_X_AUTH_PROJECT_ID'] = project
        environ['HTTP_X_ROLES'] = roles
        return self._compute(environ, start)

    def _log_in(
        self, environ: types.WSGIEnvironment, start: types.StartResponse
    ) -> Iterable[bytes]:
        body = environ['wsgi.input'].read(int(environ['CONTENT_LENGTH']))
        project = json.loads(body)['auth']['scope']['project']['id']
        url = f'http://{environ["HTTP_HOST"]}'
        token = {
            'expires_at': '2999-01-01T00:00:00Z',
            'project': {'id': project},
            'catalog': [
                {
                    'type': kind,
                    'endpoints': [{'interface': 'public', 'url': url + path}],
                }
                for kind, path in self.services.items()
            ],
        }
        start('201 Created', [('X-Subject-Token', project)])
        return [json.dumps({'token': token}).encode()]


def _build(
    cloud: embedded_cloud.EmbeddedCloud, blueprint: dict[str, Any]
) -> None:
    for name, machine in blueprint['hosts'].items():
        cloud.add_host(name, hypervisor.Machine(**machine))
    for name, (hosts, metadata) in blueprint['aggregates'].items():
        cloud.admin.create_aggregate(name, hosts, metadata)
    for name, size in blueprint['flavors'].items():
        cloud.admin.create_flavor(name, *size)


def _serve() -> None:
    pipe, sys.stdout = sys.stdout, sys.stderr
    blueprint = json.loads(sys.stdin.readline())
    with embedded_cloud.EmbeddedCloud(blueprint['nova_conf']) as cloud:
        _build(cloud, blueprint)
        server = simple_server.make_server(
            '127.0.0.1', 0, Front(cloud), _Server
        )
        threading.Thread(target=server.serve_forever, daemon=True).start()
        print(f'http://127.0.0.1:{server.server_port}', file=pipe, flush=True)
        # Unlike sys.stdin, this lets eventlet's other threads run.
        os.read(0, 1)
        # Stopping the services is slow, and their files are in our folder.
        os._exit(0)


if __name__ == '__main__':
    _serve()
