"""Where the local cloud keeps things, and what it is made of."""

import dataclasses
import pathlib
from typing import Literal

ADDRESS = '127.0.0.1'
PORTS = {
    'keystone': 15000,
    'glance': 19292,
    'neutron': 19696,
    'placement': 18778,
    'nova': 18774,
    'rabbitmq': 15673,
    'rabbitmq-cluster': 25673,
    'epmd': 14369,
}
#: Each compute node, and the MiB that it offers.
NODES = {'node1': 768, 'node2': 1024, 'node3': 768, 'node4': 1024}
#: Two shards with one open host each, which leaves two nodes to move to.
OPEN_HOSTS, HOSTS_PER_PROJECT = 2, 1

#: Nova alone, Nova with the plugin, or clr-nova-scheduler.
Scheduler = Literal['stock', 'plugin', 'fast']

USER = 'nobody'
CLOUD_NAME = 'clr-local'
SYSTEM_PYTHON = pathlib.Path('/usr/bin/python3')
SYSTEM_PATH = '/usr/sbin:/usr/bin:/sbin:/bin'


@dataclasses.dataclass(frozen=True)
class Layout:
    """The paths under the cloud's folder."""

    root: pathlib.Path

    @property
    def venv(self) -> pathlib.Path:
        """The services' software. It is kept from one cloud to the next."""
        return self.root / 'venv'

    @property
    def etc(self) -> pathlib.Path:
        """The configuration, which root writes and the services read."""
        return self.root / 'etc'

    @property
    def run(self) -> pathlib.Path:
        """The folder that the services write to."""
        return self.root / 'run'

    @property
    def log(self) -> pathlib.Path:
        """The services' logs, which outlast the cloud."""
        return self.root / 'log'

    @property
    def policy(self) -> pathlib.Path:
        """The scheduler's policy file."""
        return self.etc / 'clr-policy.yaml'

    @property
    def clouds_yaml(self) -> pathlib.Path:
        """The administrator's credentials."""
        return self.etc / 'clouds.yaml'

    def libvirt_uri(self, node: str) -> str:
        """Return the address of a node's libvirtd."""
        socket = self.run / node / 'libvirt/libvirt-sock'
        return f'qemu+unix:///session?socket={socket}'

    @property
    def environment(self) -> dict[str, str]:
        """All the variables that the services inherit."""
        return {
            'PATH': f'{self.venv}/bin:{SYSTEM_PATH}',
            'HOME': str(self.run),
            'TMPDIR': str(self.run),
            'LANG': 'C.UTF-8',
            'OPENBLAS_NUM_THREADS': '1',
            'PYTHONWARNINGS': 'ignore',
        }


def url(service: str) -> str:
    """Return the address of a service's API."""
    return f'http://{ADDRESS}:{PORTS[service]}'
