"""Read and check gateway.yaml."""

from collections.abc import Callable
from collections.abc import Collection
import dataclasses
import os
import pathlib
import re
from typing import Any

from oslo_utils import uuidutils
import yaml

from clr_scheduler.common import text
from clr_scheduler.common import tls
from clr_scheduler.common import yaml_nodes
from clr_scheduler.federation import config
from clr_scheduler.federation import vectors
from clr_scheduler.labels import lattice
from clr_scheduler.labels import policy_file

MAX_TASKS = 10_000
#: The labels that a gateway works out by itself.
OWN_LABELS = 'level', 'compartments', 'tier', 'image'

_ADDRESS = r'([A-Za-z0-9_.-]+|\[[0-9A-Fa-f:.]+\])(:(?P<port>[0-9]{1,5}))?'


def load(path: pathlib.Path) -> config.Settings:
    """Read a gateway's settings. An error names the line and the remedy."""
    return yaml_nodes.load(path, _Reader(path.absolute()).read)


class _Reader:
    """Reads one file, and remembers what its later parts refer to."""

    def __init__(self, path: pathlib.Path) -> None:
        self._path = path
        self._levels: lattice.Levels = lattice.DEFAULT_LEVELS
        self._children: dict[str, config.Cloud | config.Gateway] = {}
        #: What two parties must not have in common, and who has it.
        self._owners: dict[object, str] = {}

    def read(self, root: yaml.Node) -> config.Settings:
        """Build the settings from the file's root node."""
        seconds = _whole_number(1, 86400)
        values = yaml_nodes.fields(
            root,
            ['children'],
            levels=self._read_levels,
            children=self._read_children,
            peers=lambda node: _named(node, self._peer),
            task_filters=lambda node: policy_file.read_filters(
                node, self._levels
            ),
            key=lambda node: yaml_nodes.scalar(node, self._resolve),
            database=self._database,
            listen=lambda node: yaml_nodes.scalar(node, tls.address),
            min_hosts=_whole_number(1, 10**6),
            usage_seconds=seconds,
            refresh_seconds=seconds,
            stale_seconds=seconds,
            launch_seconds=seconds,
        )
        values['filters'] = values.pop('task_filters', ())
        defaults: dict[str, Any] = {
            'key': self._resolve('gateway.key'),
            'database': f'sqlite:///{self._path.with_suffix(".db")}',
            'peers': {},
        }
        if 'refresh_seconds' in values:
            defaults['stale_seconds'] = 4 * values['refresh_seconds']
        made = config.Settings(**defaults | values)
        if made.stale_seconds < 2 * made.refresh_seconds:
            raise yaml_nodes.error(
                root,
                'vectors would go stale between refreshes. Make stale_seconds '
                'at least twice refresh_seconds.',
            )
        return made

    def _read_levels(self, node: yaml.Node) -> lattice.Levels:
        self._levels = policy_file.read_levels(node)
        return self._levels

    def _read_children(self, node: yaml.Node) -> object:
        self._children = _named(node, self._child)
        return self._children

    def _child(
        self, name: str, node: yaml.Node
    ) -> config.Cloud | config.Gateway:
        if {'url', 'certificate'} & yaml_nodes.mapping(
            node, str.casefold
        ).keys():
            return config.Gateway(
                name,
                **yaml_nodes.fields(
                    node,
                    ['url', 'certificate'],
                    url=lambda node: yaml_nodes.scalar(node, _url),
                    certificate=self._certificate,
                    clearance=self._clearance,
                ),
            )
        values = yaml_nodes.fields(
            node,
            ['cloud', 'flavors', 'images'],
            cloud=_text,
            flavors=_words,
            images=_images,
            clearance=self._clearance,
            network=lambda node: yaml_nodes.scalar(node, _network),
            zone=_text,
        )
        self._owners[values['cloud']] = 'the admin'
        return config.Cloud(name, values.pop('cloud'), **values)

    def _peer(self, name: str, node: yaml.Node) -> config.Peer:
        values = yaml_nodes.fields(
            node,
            ['certificate'],
            certificate=self._certificate,
            clearance=self._clearance,
            tier=lambda node: yaml_nodes.scalar(node, text.name),
            trusted=yaml_nodes.boolean,
            show_address=yaml_nodes.boolean,
            limits=_limits,
            clouds=lambda node: _named(
                node, lambda cloud, each: self._grant(name, cloud, each)
            ),
            gateways=self._gateways,
            omit_fields=_omitted_fields,
            omit_labels=_omitted_labels,
            pass_labels=lambda node: frozenset(yaml_nodes.names(node)),
            add_labels=lambda node: _named(
                node, lambda _, n: yaml_nodes.names(n)
            ),
        )
        pools = [len(g.projects) for g in values.get('clouds', {}).values()]
        limits = {'tenants': max(pools, default=1)} | values.pop('limits', {})
        peer = config.Peer(name, limits=config.Limits(**limits), **values)
        self._check_unshared(
            node, peer.certificate, f'peer {name}', 'certificate'
        )
        self._check_labels(node, peer)
        return peer

    def _check_labels(self, node: yaml.Node, peer: config.Peer) -> None:
        cleared = {
            'level': self._levels[: peer.clearance.level + 1],
            'compartments': peer.clearance.compartments,
        }
        for key, allowed in cleared.items():
            if above := set(peer.add_labels.get(key, ())) - set(allowed):
                raise yaml_nodes.error(
                    node,
                    f'add_labels offers {key} {min(above)}, which is outside '
                    f"{peer.name}'s clearance. Remove it, or raise that.",
                )
        known = vectors.unite([cleared, peer.add_labels, self._offered(peer)])
        # What a child gateway will offer can't be known here.
        passed = {'image', *peer.pass_labels} if peer.gateways else set()
        for each in sorted(peer.omit_labels):
            key, _, value = each.partition('=')
            values = known.get(key, ()) if key != 'level' else self._levels
            if key not in passed and (
                value not in values
                if value
                else key not in {*OWN_LABELS, *known}
            ):
                raise yaml_nodes.error(
                    node,
                    f'omit_labels has {each}, which is no label that '
                    f'{peer.name} could see. Write KEY or KEY=VALUE, with a '
                    f'key from {", ".join(sorted({*known, *passed}))}.',
                )

    def _offered(self, peer: config.Peer) -> vectors.Labels:
        clouds = [self._children[name] for name in peer.clouds]
        return {
            'image': [
                name
                for cloud in clouds
                if isinstance(cloud, config.Cloud)
                for name in cloud.images
            ],
            'tier': [peer.tier] if peer.tier else [],
        }

    def _grant(self, peer: str, name: str, node: yaml.Node) -> config.Grant:
        cloud = self._children.get(name)
        if not isinstance(cloud, config.Cloud):
            raise yaml_nodes.error(
                node,
                f'{name} is not a cloud among the children. Add it there, or '
                f'list it under "gateways".',
            )
        grant = config.Grant(
            **yaml_nodes.fields(
                node,
                ['projects'],
                projects=_words,
                omit_hosts=_words,
                omit_aggregates=_words,
            )
        )
        for each in grant.projects:
            self._check_unshared(node, each, f'peer {peer}', f'project {each}')
        return grant

    def _gateways(self, node: yaml.Node) -> tuple[str, ...]:
        known = [
            name
            for name, child in self._children.items()
            if isinstance(child, config.Gateway)
        ]
        return tuple(sorted(_among(node, known, 'a child gateway')))

    def _check_unshared(
        self, node: yaml.Node, thing: object, owner: str, what: str
    ) -> None:
        if self._owners.setdefault(thing, owner) != owner:
            raise yaml_nodes.error(
                node,
                f'{owner} has the same {what} as {self._owners[thing]}. Give '
                f'each its own.',
            )

    def _clearance(self, node: yaml.Node) -> lattice.Label:
        if isinstance(node, yaml.ScalarNode):
            raise yaml_nodes.error(node, 'write it like {level: secret}.')
        parts = yaml_nodes.record(node, ('level', 'compartments'))
        return policy_file.read_label(parts, self._levels, lattice.Label())

    def _certificate(self, node: yaml.Node) -> bytes:
        return yaml_nodes.scalar(
            node, lambda name: tls.read_certificate(self._resolve(name))
        )

    def _database(self, node: yaml.Node) -> str:
        # A path must not depend on where the command is run.
        url = _text(node)
        path = url.removeprefix('sqlite:///')
        return url if '://' in path else f'sqlite:///{self._resolve(path)}'

    def _resolve(self, name: str) -> pathlib.Path:
        """Resolve a path from the folder of the file."""
        # Path.expanduser raises if there is no such user.
        return self._path.parent / os.path.expanduser(name)  # noqa: PTH111


def _named(
    node: yaml.Node, read: Callable[[str, yaml.Node], Any]
) -> dict[str, Any]:
    listed = yaml_nodes.mapping(node, text.name)
    return {name: read(name, each) for name, each in listed.items()}


def _images(node: yaml.Node) -> dict[str, str]:
    if not isinstance(node, yaml.MappingNode):
        raise yaml_nodes.error(
            node,
            "pair each name for peers with the cloud's, as in "
            '{debian: debian-12}.',
        )
    return _named(node, lambda _, each: _text(each))


def _limits(node: yaml.Node) -> dict[str, Any]:
    readers = {
        each.name: _whole_number(
            1, 2**20 if each.name == 'vcpus' else 2**31 - 1
        )
        for each in dataclasses.fields(config.Limits)
    }
    readers['tasks'] = _whole_number(0, MAX_TASKS)
    readers['share'] = lambda node: yaml_nodes.scalar(node, _share)
    return yaml_nodes.fields(node, [], **readers)


def _text(node: yaml.Node) -> str:
    return yaml_nodes.scalar(node, str.strip)


def _words(node: yaml.Node) -> tuple[str, ...]:
    """Read a list of names, and keep their spelling, as a cloud needs."""
    if isinstance(node, yaml.SequenceNode):
        return tuple(map(_text, node.value))
    return tuple(filter(None, map(str.strip, _text(node).split(','))))


def _among(
    node: yaml.Node, known: Collection[str], what: str
) -> frozenset[str]:
    names = frozenset(yaml_nodes.names(node))
    if unknown := names - set(known):
        raise yaml_nodes.error(
            node,
            f'{min(unknown)} is not {what}. '
            + (f'Use {" or ".join(known)}.' if known else 'Add it as one.'),
        )
    return names


def _omitted_fields(node: yaml.Node) -> frozenset[str]:
    """Read omit_fields, and add the free part of each field.

    On an idle host, the free part would reveal the whole.
    """
    named = _among(node, vectors.FIELDS, 'a field')
    return named | {f'free_{each}' for each in named}


def _omitted_labels(node: yaml.Node) -> frozenset[str]:
    return frozenset(
        '='.join(map(text.normalize, each.split('=', 1)))
        for each in _words(node)
    )


def _whole_number(least: int, most: int) -> yaml_nodes.Reader:
    def convert(digits: str) -> int:
        if (
            re.fullmatch(r'[0-9]{1,10}', digits)
            and least <= int(digits) <= most
        ):
            return int(digits)
        raise ValueError(
            f'{text.quote(digits)} must be a whole number from {least} to '
            f'{most}, in digits alone.'
        )

    return lambda node: yaml_nodes.scalar(node, convert)


def _share(fraction: str) -> float:
    if match := re.fullmatch(r'([0-9]*\.?[0-9]+) ?(%?)', fraction):
        value = float(match[1]) / (100 if match[2] else 1)
        if 0 < value <= 1:
            return value
    raise ValueError(
        f'{text.quote(fraction)} must be above 0 and at most 1, such as 0.25 '
        f'or 25%.'
    )


def _network(network_id: str) -> str:
    if not uuidutils.is_uuid_like(network_id):
        raise ValueError('give the ID that "openstack network list" shows.')
    return network_id


def _url(url: str) -> str:
    match = re.fullmatch(f'https://{_ADDRESS}/?', url, re.IGNORECASE)
    if not match or not 0 < int(match['port'] or 443) < 65536:
        raise ValueError(
            f'{text.quote(url)} must be https://HOST:PORT, with no path. '
            f'Gateways always use TLS.'
        )
    return url.rstrip('/')
