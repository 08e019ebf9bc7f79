"""Bring the local cloud up, stage by stage."""

from collections.abc import Callable
from concurrent import futures
import contextlib
import pathlib
import socket
from typing import Any

import openstack
from openstack import connection
import requests
import uv

from clr_scheduler.testing.local import configure
from clr_scheduler.testing.local import layout
from clr_scheduler.testing.local import processes as local_processes

_DATABASES = 'keystone glance neutron placement nova nova_api nova_cell0'
_CATALOG = {
    'image': layout.url('glance'),
    'network': layout.url('neutron'),
    'placement': layout.url('placement'),
    'compute': layout.url('nova') + '/v2.1',
}


class Builder:
    """Installs, configures and starts the services."""

    def __init__(
        self,
        paths: layout.Layout,
        source: pathlib.Path,
        scheduler: layout.Scheduler,
    ) -> None:
        self._paths, self._source, self._scheduler = paths, source, scheduler
        self._processes = local_processes.Processes(paths)
        self._passwords: dict[str, str] = {}

    @property
    def stages(self) -> dict[str, Callable[[], None]]:
        """The steps in order, by their titles."""
        return {
            'Installing OpenStack': self._install,
            'Starting MariaDB and RabbitMQ': self._start_backends,
            'Making the databases': self._make_databases,
            'Starting Keystone': self._start_keystone,
            'Starting Glance, Neutron, Placement and Nova': self._start_apis,
            'Starting the compute nodes': self._start_nodes,
        }

    def _install(self) -> None:
        tool, venv = uv.find_uv_bin(), self._paths.venv
        # The services' user may not be able to read another Python.
        local_processes.run(
            tool, 'venv', '--allow-existing', '-p', layout.SYSTEM_PYTHON, venv
        )
        local_processes.run(
            *(tool, 'pip', 'install', '-p', venv, '--compile-bytecode'),
            *('--link-mode=copy', '--reinstall-package=clr-scheduler'),
            *('-r', pathlib.Path(__file__).with_name('requirements.txt')),
            self._source,
        )

    def _start_backends(self) -> None:
        self._passwords = configure.write(self._paths, self._scheduler)
        self._processes.supervise()
        self._processes.start('epmd', 'rabbitmq')
        self._processes.as_service(
            'mariadb-install-db',
            '--no-defaults',
            '--skip-test-db',
            f'--datadir={self._paths.run}/mariadb',
            f'--auth-root-socket-user={layout.USER}',
        )
        self._processes.start('mariadb')
        self._processes.wait(
            'MariaDB', (self._paths.run / 'mariadb.sock').exists
        )
        self._processes.wait('RabbitMQ', lambda: _listens('rabbitmq'))

    def _make_databases(self) -> None:
        self._processes.as_service(
            *('mariadb', '--no-defaults', '-u', layout.USER),
            *('-S', self._paths.run / 'mariadb.sock'),
            '-e',
            ''.join(f'CREATE DATABASE {name};' for name in _DATABASES.split()),
        )
        keystone = layout.url('keystone') + '/v3'
        chains = {
            ('neutron-db-manage', 'neutron'): ['upgrade heads'],
            ('keystone-manage', 'keystone'): [
                'db_sync',
                'fernet_setup',
                'credential_setup',
                f'bootstrap --bootstrap-region-id RegionOne '
                f'--bootstrap-public-url {keystone} '
                f'--bootstrap-internal-url {keystone}',
            ],
            ('nova-manage', 'nova'): [
                'api_db sync',
                'cell_v2 map_cell0',
                'cell_v2 create_cell --name cell1',
                'db sync',
            ],
            ('glance-manage', 'glance-api'): ['db_sync'],
            ('placement-manage', 'placement'): ['db sync'],
        }
        with futures.ThreadPoolExecutor(3) as pool:
            for job in [
                pool.submit(self._manage, *tool, *steps)
                for tool, steps in chains.items()
            ]:
                job.result()

    def _manage(self, tool: str, config: str, *steps: str) -> None:
        for step in steps:
            self._processes.as_service(
                *(tool, '--config-file', self._paths.etc / f'{config}.conf'),
                *step.split(),
                # Unlike an argument, this does not show in ps.
                OS_BOOTSTRAP_PASSWORD=self._passwords['admin'],
            )

    def _start_keystone(self) -> None:
        self._start_web('keystone')
        identity: Any = connect(self._paths).identity
        project = identity.create_project(name='service', domain_id='default')
        user = identity.create_user(
            name='service',
            domain_id='default',
            password=self._passwords['service'],
        )
        for role in 'admin', 'service':
            identity.assign_project_role_to_user(
                project, user, identity.find_role(role)
            )
        for kind, url in _CATALOG.items():
            service = identity.create_service(name=kind, type=kind)
            for interface in 'public', 'internal':
                identity.create_endpoint(
                    service_id=service.id,
                    interface=interface,
                    url=url,
                    region_id='RegionOne',
                )

    def _start_apis(self) -> None:
        self._start_web('placement')
        self._processes.start('conductor', 'scheduler')
        self._start_web('glance', 'neutron', 'nova')
        # A fresh Neutron fails on ports until some other query has run.
        list(connect(self._paths).network.networks())

    def _start_web(self, *names: str) -> None:
        self._processes.start(*names)
        self._processes.wait(
            ' and '.join(names), lambda: all(map(answers, names))
        )

    def _start_nodes(self) -> None:
        self._processes.start(*(f'libvirtd-{node}' for node in layout.NODES))
        self._processes.wait(
            'libvirtd',
            lambda: (
                len(list(self._paths.run.glob('*/libvirt/libvirt-sock')))
                == len(layout.NODES)
            ),
        )
        self._processes.start(*(f'compute-{node}' for node in layout.NODES))
        placement = connect(self._paths).placement
        self._processes.wait(
            'the compute nodes',
            lambda: (
                len(list(placement.resource_providers(resources='VCPU:1')))
                == len(layout.NODES)
            ),
        )
        self._manage('nova-manage', 'nova', 'cell_v2 discover_hosts')


def connect(paths: layout.Layout) -> connection.Connection:
    """Connect as the administrator, whatever OS_* variables may be set."""
    config = openstack.config.OpenStackConfig(
        config_files=[str(paths.clouds_yaml)], load_envvars=False
    )
    return connection.Connection(config=config.get_one(layout.CLOUD_NAME))


def _listens(service: str) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((layout.ADDRESS, layout.PORTS[service])) == 0


def answers(service: str) -> bool:
    """Return whether a service's API is up."""
    with contextlib.suppress(requests.RequestException):
        return requests.get(layout.url(service), timeout=5).ok
    return False
