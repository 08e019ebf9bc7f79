"""Read fleet.yaml, which lists the workers and their storage."""

import dataclasses
import pathlib
import re

import yaml

from clr_scheduler.common import yaml_nodes
from clr_scheduler.tenant.mapreduce import urls

MASTER = 'master'
MAX_WORKERS = 1000


@dataclasses.dataclass(frozen=True)
class Roster:
    """The contents of fleet.yaml."""

    storage: str
    #: Each worker's cloud. None marks a verifier.
    clouds: dict[str, str | None]


def load(path: pathlib.Path) -> Roster:
    """Read and check a fleet.yaml."""
    clouds: dict[str, str | None] = {}

    def add_workers(node: yaml.Node, cloud: str | None) -> list[str]:
        for name in (names := yaml_nodes.names(node)):
            if not re.fullmatch(r'[a-z0-9][a-z0-9_-]{0,62}', name):
                raise yaml_nodes.error(
                    node,
                    f'"{name}" must be letters, digits, - and _. Put commas '
                    f'between names.',
                )
            if name in clouds or name == MASTER:
                raise yaml_nodes.error(
                    node, f'{name} is taken. Use another name.'
                )
            clouds[name] = cloud
        return names

    def read(root: yaml.Node) -> Roster:
        values = yaml_nodes.fields(
            root,
            ['storage', 'verifiers', 'clouds'],
            storage=lambda node: yaml_nodes.scalar(node, _storage),
            verifiers=lambda node: add_workers(node, None),
            clouds=lambda node: [
                add_workers(each, cloud)
                for cloud, each in yaml_nodes.mapping(
                    node, str.casefold
                ).items()
            ],
        )
        if len(set(clouds.values())) < 3 or len(clouds) > MAX_WORKERS:
            raise yaml_nodes.error(
                root,
                f'list workers in two or more clouds, and no more than '
                f'{MAX_WORKERS} in all.',
            )
        return Roster(values['storage'], clouds)

    return yaml_nodes.load(path, read)


def _storage(text: str) -> str:
    if '://' not in text and not text.startswith('/'):
        raise ValueError(
            'give a URL, or a full path that is the same on every machine.'
        )
    if urls.PASSWORD.search(text):
        raise ValueError(
            'every worker is sent this URL, so leave the password out. Give '
            "each machine its own in fsspec's configuration."
        )
    return text.rstrip('/')
