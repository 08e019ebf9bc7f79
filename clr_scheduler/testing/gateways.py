"""Embedded clouds and real gateways on loopback, for the demo and tests."""

from collections.abc import Callable
from collections.abc import Mapping
from collections.abc import Sequence
import contextlib
import importlib
import json
import multiprocessing
import os
import pathlib
import socket
import subprocess
import sys
import tempfile
from typing import Any
from typing import TypeVar

import yaml

from clr_scheduler.common import exception
from clr_scheduler.common import polling
from clr_scheduler.common import tls
from clr_scheduler.federation import client
from clr_scheduler.federation import config
from clr_scheduler.testing import nova_conf

#: An image in Nova's stand-in for Glance.
IMAGE = '155d900f-4e14-4e4c-a73d-069cbf4541e6'
FLAVORS = {'small': (1, 512, 1), 'medium': (4, 4096, 20)}

#: Imported once for all gateways, since that is most of a start's time.
_PRELOADED = [
    __name__,
    'clr_scheduler.cli.gateway',
    'clr_scheduler.federation.gateway.server',
]

_T = TypeVar('_T')


class Testbed(contextlib.ExitStack):
    """Runs clouds and gateways as processes, and stops them when it closes.

    Each party has a name, and its files are NAME.key, .crt, .yaml and .log in
    one temporary folder.
    """

    def __init__(self) -> None:
        super().__init__()
        self.folder = pathlib.Path(
            self.enter_context(tempfile.TemporaryDirectory())
        )
        self.clouds_yaml = self.folder / 'clouds.yaml'
        self.environment = os.environ | {
            'OS_CLIENT_CONFIG_FILE': str(self.clouds_yaml),
            'PYTHONWARNINGS': 'ignore',
            'TMPDIR': str(self.folder),
            'no_proxy': '127.0.0.1',
        }
        self._clouds: dict[str, subprocess.Popen[str]] = {}
        self._gateways: dict[str, multiprocessing.process.BaseProcess] = {}
        self._entries: dict[str, object] = {}
        self._ports: dict[str, int] = {}

    def start_cloud(
        self,
        name: str,
        hosts: Mapping[str, Mapping[str, int]],
        aggregates: Mapping[str, object] | None = None,
        policy: Mapping[str, object] | None = None,
        module: str = 'clr_scheduler.testing.embedded.served',
    ) -> None:
        """Start an embedded cloud. Call ``wait_for_cloud`` before using it."""
        path = self.folder / f'{name}-policy.yaml'
        path.write_text(yaml.safe_dump({'projects': policy or {}}))
        blueprint = {
            'nova_conf': f'{nova_conf.WITH_LABELS}\npolicy_file = {path}\n'
            f'[DEFAULT]\ncpu_allocation_ratio = 1',
            'hosts': hosts,
            'aggregates': aggregates or {},
            'flavors': FLAVORS,
        }
        with (self.folder / f'{name}.log').open('a') as log:
            process = subprocess.Popen(
                [sys.executable, '-m', module],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=self.environment,
                text=True,
            )
        self._clouds[name] = self.enter_context(process)
        self.callback(process.kill)
        print(json.dumps(blueprint), file=process.stdin, flush=True)

    def wait_for_cloud(self, name: str, projects: Sequence[str]) -> None:
        """Wait until a cloud is up, and add it to clouds.yaml.

        The entries are NAME-admin, and NAME-PROJECT for each project.
        """
        pipe = self._clouds[name].stdout
        if not (url := pipe and pipe.readline().strip()):
            raise self._failure(name)
        for project in 'admin', *projects:
            self._entries[f'{name}-{project}'] = {
                'auth_type': 'v3password',
                'auth': {
                    'auth_url': f'{url}/identity/v3',
                    'user_id': project,
                    'password': 'any',
                    'project_id': project,
                },
            }
        self.clouds_yaml.write_text(yaml.safe_dump({'clouds': self._entries}))

    def certificate(self, name: str) -> str:
        """Return the name of a party's certificate file, made if need be."""
        path = self.folder / f'{name}.crt'
        if not path.exists():
            tls.create(path.with_suffix('.key'))
        return path.name

    def port(self, name: str) -> int:
        """Return a gateway's port, which is chosen on first use."""
        if name not in self._ports:
            with socket.create_server(('127.0.0.1', 0)) as probe:
                self._ports[name] = probe.getsockname()[1]
        return self._ports[name]

    def child_entry(self, name: str) -> dict[str, Any]:
        """Return the entry that lists a gateway among another's children."""
        return {
            'url': f'https://127.0.0.1:{self.port(name)}',
            'certificate': self.certificate(name),
        }

    def write(self, name: str, **document: object) -> pathlib.Path:
        """Write a party's gateway.yaml, with its key and address filled in."""
        self.certificate(name)
        path = self.folder / f'{name}.yaml'
        own = {'key': f'{name}.key', 'listen': f'127.0.0.1:{self.port(name)}'}
        path.write_text(yaml.safe_dump(own | document))
        return path

    def start_gateway(self, name: str, prelude: str = '') -> None:
        """Start a gateway from its file, and wait until it listens.

        ``prelude`` is Python code that its process runs first.
        """
        # Under eventlet, there is no fork server.
        forks = 'forkserver' in multiprocessing.get_all_start_methods()
        context: Any = multiprocessing.get_context(
            'forkserver' if forks else 'spawn'
        )
        context.set_forkserver_preload(_PRELOADED)
        path = self.folder / f'{name}.yaml'
        (self.folder / f'{name}.log').touch()
        process = self._gateways[name] = context.Process(
            target=_serve, args=(path, prelude, self.environment)
        )
        process.start()
        self.callback(self.kill, name)

        def listens() -> bool:
            if not process.is_alive():
                raise self._failure(name)
            with socket.socket() as probe:
                return not probe.connect_ex(('127.0.0.1', self.port(name)))

        wait_for(listens, f'gateway {name} to start')

    def client(self, caller: str, gateway: str) -> client.Client:
        """Return a client that calls a gateway with the caller's key."""
        entry = self.child_entry(gateway)
        child = config.Gateway(
            gateway,
            entry['url'],
            tls.read_certificate(self.folder / entry['certificate']),
        )
        key = (self.folder / self.certificate(caller)).with_suffix('.key')
        return self.enter_context(
            contextlib.closing(client.Client(child, key))
        )

    def log(self, name: str) -> str:
        """Return what a process has logged so far."""
        return (self.folder / f'{name}.log').read_text()

    def kill(self, name: str) -> None:
        """Kill a gateway, and wait until it is gone."""
        self._gateways[name].kill()
        self._gateways[name].join()

    def _failure(self, name: str) -> exception.ClrError:
        last = self.log(name).strip().splitlines()[-1:]
        return exception.ClrError(f'{name} did not start: {"".join(last)}')


def _serve(
    path: pathlib.Path, prelude: str, environment: Mapping[str, str]
) -> None:
    """Run ``clr gateway serve`` in this process, with its output in a log."""
    os.environ.clear()
    os.environ.update(environment)
    with path.with_suffix('.log').open('a') as log:
        for stream in 1, 2:
            os.dup2(log.fileno(), stream)
    exec(prelude, {})
    # The command is a layer above this one.
    command = importlib.import_module('clr_scheduler.cli.main')
    sys.exit(command.main(['gateway', 'serve', '--file', str(path)]))


def wait_for(
    check: Callable[[], _T | None], what: str, seconds: float = 120
) -> _T:
    """Call ``check`` until it returns a true value, and return that.

    A gateway that is down, busy or not ready counts as a false value.
    """
    last_error = ''
    for _ in polling.polls(seconds, longest_pause=0.1):
        try:
            if found := check():
                return found
        except client.GatewayError as error:
            if error.status is not None and not error.is_temporary:
                raise
            last_error = str(error)
    raise exception.ClrError(f'Waited {seconds} s for {what}. {last_error}')
