"""Read and write the list of a tenant's workers, and make their keys."""

from collections.abc import Sequence
import dataclasses
import pathlib
import re

import yaml

from clr_scheduler.common import exception
from clr_scheduler.common import tls
from clr_scheduler.common import yaml_nodes

MAX_WORKERS = 64


@dataclasses.dataclass(frozen=True)
class Worker:
    """A worker's address, and the certificate that it must show."""

    host: str
    port: int
    certificate: bytes


@dataclasses.dataclass(frozen=True)
class Roster:
    """The contents of workers.yaml."""

    #: The tenant's private key.
    key: pathlib.Path
    workers: Sequence[Worker]

    @property
    def is_local(self) -> bool:
        """Whether every worker has a loopback address."""
        return all(
            re.fullmatch(r'localhost|::1|127(\.\d+){3}', each.host)
            for each in self.workers
        )


def key_paths(folder: pathlib.Path, count: int) -> list[pathlib.Path]:
    """Return the paths of the tenant's key and then of each worker's."""
    names = ['tenant', *(f'worker{n}' for n in range(1, count + 1))]
    return [folder / f'{name}.key' for name in names]


def make_keys(
    folder: pathlib.Path, count: int
) -> tuple[pathlib.Path, list[pathlib.Path]]:
    """Create keys and certificates. Return the tenant's and the workers'."""
    if count not in range(1, MAX_WORKERS + 1):
        raise exception.ClrError(f'Use 1 to {MAX_WORKERS} workers.')
    keys = key_paths(folder, count)
    for key in keys:
        tls.create(key)
    return keys[0], keys[1:]


def to_yaml(addresses: Sequence[str]) -> bytes:
    """Return a workers.yaml for these addresses and ``make_keys``' files."""
    workers = [
        {'address': address, 'certificate': f'worker{n}.crt'}
        for n, address in enumerate(addresses, 1)
    ]
    return yaml.safe_dump({'key': 'tenant.key', 'workers': workers}).encode()


def load(path: pathlib.Path) -> Roster:
    """Read a list of workers, from a file or a deployment's folder."""
    if path.is_dir():
        path /= 'workers.yaml'
    seen: set[bytes] = set()

    def beside(name: str) -> pathlib.Path:
        return path.absolute().parent / pathlib.Path(name).expanduser()

    def worker(node: yaml.Node) -> Worker:
        values = yaml_nodes.fields(
            node,
            ['address', 'certificate'],
            address=lambda node: yaml_nodes.scalar(node, tls.address),
            certificate=lambda node: yaml_nodes.scalar(
                node, lambda name: tls.read_certificate(beside(name))
            ),
        )
        if values['certificate'] in seen:
            raise yaml_nodes.error(
                node,
                'two workers have one certificate, so either could take both '
                'shares. Give each its own key.',
            )
        seen.add(values['certificate'])
        host, port = values['address']
        return Worker(host, port, values['certificate'])

    def read(root: yaml.Node) -> Roster:
        return Roster(
            **yaml_nodes.fields(
                root,
                ['key', 'workers'],
                key=lambda node: yaml_nodes.scalar(node, beside),
                workers=lambda node: list(
                    map(worker, yaml_nodes.sequence(node))
                ),
            )
        )

    return yaml_nodes.load(path, read)
