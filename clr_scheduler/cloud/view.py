"""A cloud's state, laid out for the placement and label code."""

import collections
from collections.abc import Callable
from collections.abc import Mapping
from collections.abc import Sequence
import contextlib
import functools

import msgspec
import numpy as np
import numpy.typing as npt

from clr_scheduler import placement
from clr_scheduler.cloud import nova_options
from clr_scheduler.cloud import state
from clr_scheduler.common import exception
from clr_scheduler.common import text
from clr_scheduler.labels import host_labels
from clr_scheduler.labels import lattice
from clr_scheduler.labels import policy as label_policy
from clr_scheduler.labels import system_vector
from clr_scheduler.placement import model


class View:
    """A cloud under a policy. Rows are nodes, in the order of their names."""

    def __init__(
        self,
        cloud: state.Cloud,
        policy: label_policy.Policy,
        options: nova_options.Options = nova_options.DEFAULTS,
    ) -> None:
        self.options = options
        self.cloud, self.policy = cloud, policy.with_parents(cloud.parents)
        #: Returns a project's entry in the policy.
        self.entry = functools.cache(self.policy.project)
        self.nodes = sorted(cloud.nodes, key=lambda n: (n.host, n.name))
        #: The instances on each host and node, oldest first. Nova may have
        #: lost the record of a node that still has some.
        self.guests: dict[tuple[str, str], list[state.Server]] = {
            (node.host, node.name): [] for node in self.nodes
        }
        for server in sorted(cloud.servers, key=lambda s: (s.created, s.id)):
            self.guests.setdefault((server.host, server.node), []).append(
                server
            )

        #: Each host's aggregates.
        self.aggregates: dict[str, list[state.Aggregate]] = (
            collections.defaultdict(list)
        )
        for aggregate in cloud.aggregates:
            for name in aggregate.hosts:
                self.aggregates[name].append(aggregate)
        self.hosts = {
            name: host_labels.Member(name, self.aggregates[name])
            for name, _ in self.guests
        }
        names = list(self.hosts)
        #: Each host's label, or the reason why it can't be read.
        self.labels = {
            names[row]: reading
            for reading, rows in host_labels.group(
                self.hosts.values(), policy.levels
            )
            for row in rows
        }
        #: The hosts whose compute service is down.
        self.down = {node.host for node in self.nodes if not node.up}
        #: The host of each row.
        self.members = [self.hosts[node.host] for node in self.nodes]

    def on(self, node: state.Node) -> list[state.Server]:
        """Return the instances on a node, oldest first."""
        return self.guests[node.host, node.name]

    @functools.cached_property
    def rows(self) -> dict[tuple[str, str], int]:
        """The row of each host and node."""
        return {(n.host, n.name): row for row, n in enumerate(self.nodes)}

    @functools.cached_property
    def migration_ends(self) -> list[tuple[int, str]]:
        """The row and the project of each end of an unfinished migration."""
        return [
            (self.rows[end], migration.project)
            for migration in self.cloud.migrations
            for end in dict.fromkeys(migration.nodes)
            if end in self.rows
        ]

    @functools.cached_property
    def uuids(self) -> npt.NDArray[np.bytes_]:
        """Each node's UUID, as ASCII bytes."""
        return np.array([node.uuid for node in self.nodes], dtype=np.bytes_)

    @functools.cached_property
    def first_launches(self) -> dict[str, int]:
        """When each project's oldest known instance was created."""
        if self.cloud.first_launches:
            return self.cloud.first_launches
        # A snapshot of version 1 has only the instances that are on hosts.
        found: dict[str, int] = {}
        for server in sorted(self.cloud.servers, key=lambda s: s.created):
            with contextlib.suppress(ValueError):
                found.setdefault(server.project, state.seconds(server.created))
        return found

    @functools.cached_property
    def vectors(self) -> tuple[model.Amounts, model.Amounts]:
        """Capacity and usage as Placement has them."""
        return self._table('capacity'), self._table('used')

    @functools.cached_property
    def cores(self) -> model.Amounts:
        """Each node's shared CPUs, before the allocation ratio."""
        return self._table('total')[:, placement.RESOURCES.index('VCPU')]

    @functools.cached_property
    def reported(self) -> tuple[model.Amounts, model.Amounts]:
        """Capacity and usage as on a HostState, where reserved means used."""
        return (
            self._table('total') * self._table('allocation_ratio'),
            self._table('reserved') + self._table('used'),
        )

    @functools.cached_property
    def usage(self) -> system_vector.Usage:
        """What the nodes have and hold, as task filters see it."""

        def once(
            read: Callable[[], model.Amounts],
        ) -> Callable[[], model.Amounts]:
            return functools.cache(lambda: placement.merge_cpus(read()))

        return system_vector.Usage(
            size=once(lambda: self.reported[0]),
            capacity=once(lambda: self._table('capacity')),
            used=once(lambda: self._table('used')),
            untrusted=functools.cache(self._untrusted),
            instances=functools.cache(
                lambda: np.array([len(self.on(node)) for node in self.nodes])
            ),
        )

    def _untrusted(self) -> model.Amounts:
        totals: list[dict[str, int]] = [{} for _ in self.nodes]
        for node, total in zip(self.nodes, totals, strict=True):
            for server in self.on(node):
                if not self.entry(server.project).trusted:
                    for name, amount in server.resources.items():
                        total[name] = total.get(name, 0) + amount
        return self.sizes(totals)

    @staticmethod
    def sizes(resources: Sequence[Mapping[str, float]]) -> model.Amounts:
        """Return a row of CPUs, RAM and disk for each set of resources."""
        numbers = [
            each.get(name, 0)
            for each in resources
            for name in placement.RESOURCES
        ]
        return placement.merge_cpus(
            np.array(numbers, float).reshape(-1, len(placement.RESOURCES))
        )

    def _table(self, field: str) -> model.Amounts:
        table = np.zeros((len(self.nodes), len(placement.RESOURCES)))
        for row, node in enumerate(self.nodes):
            table[row] = placement.vector(
                {k: getattr(each, field) for k, each in node.resources.items()}
            )
        return table

    def host_refusal(
        self, host: str, label: lattice.Label, project: str
    ) -> str | None:
        """Return why a host does not take such an instance, if it does not."""
        tier = self.entry(project).tier
        return host_labels.refusal(self.labels[host], label, tier)

    def describe(self, host: str) -> str:
        """Return a host's label in words."""
        reading = self.labels[host]
        if isinstance(reading, str):
            return 'unreadable'
        return reading.describe(self.policy.levels)

    def server(self, typed: str) -> state.Server:
        """Return the instance, on a host or not, that a user means."""
        everyone = *self.cloud.servers, *(self.cloud.unplaced or ())
        servers = {each.id: each for each in everyone}
        names = {key: each.name for key, each in servers.items()}
        whole = self.cloud.unplaced is not msgspec.UNSET
        return servers[find('server', typed, names, whole)]

    def host(self, typed: str) -> str:
        """Return the host that a user means by its own name or its node's."""
        if typed in self.hosts:
            return typed
        wanted = text.normalize(typed)
        found = {h for h in self.hosts if text.normalize(h) == wanted} or {
            node.host
            for node in self.nodes
            if wanted in (text.normalize(node.name), node.uuid)
        }
        if len(found) != 1:
            raise exception.ClrError(
                f'{text.quote(typed)} may mean {" or ".join(sorted(found))}. '
                f'Give one of those.'
                if found
                else f'No hypervisor or host has the name or ID '
                f'{text.quote(typed)}. "openstack hypervisor list" shows them.'
            )
        (host,) = found
        count = sum(node.host == host for node in self.nodes)
        if count > 1 and text.normalize(host) != wanted:
            raise exception.ClrError(
                f'{text.quote(typed)} is one of the {count} nodes of {host}, '
                f'and aggregates hold whole hosts. Give {host} to mean them '
                f'all.'
            )
        return host

    def image(self, typed: str) -> state.Image:
        """Return the image that a user means by an ID or a name."""
        if self.cloud.images is msgspec.UNSET:
            raise exception.ClrError(
                'No images are known: Glance did not list them, or the '
                'snapshot is too old. Check "openstack image list", and make '
                'any snapshot anew.'
            )
        images = {each.id: each for each in self.cloud.images}
        names = {key: each.name for key, each in images.items()}
        return images[find('image', typed, names)]

    def project(self, typed: str) -> str:
        """Return the project that a user means by an ID or a name."""
        owners = {each.project: each.project for each in self.cloud.servers}
        return find('project', typed, owners | self.cloud.projects)

    def project_name(self, project: str) -> str:
        """Return a project's name, or its ID if Keystone has none."""
        return self.cloud.projects.get(project, project)


def find(
    kind: str, typed: str, names: Mapping[str, str], whole: bool = False
) -> str:
    """Return the ID that a user means by an ID or a name.

    :param whole: The servers in ``names`` include those that are on no host.
    """
    wanted = label_policy.project_id(typed)
    found = [
        key for key in names if label_policy.project_id(key) == wanted
    ] or [key for key, name in names.items() if name == typed]
    if typed in names:
        return typed
    if len(found) == 1:
        return found[0]
    twins = sorted(n for n in names.values() if n.startswith(f'{typed}@'))
    if kind == 'project' and len(twins) > 1 and not found:
        raise exception.ClrError(
            f'{len(twins)} projects are named {text.quote(typed)}. Give an '
            f'ID, or add the domain: {", ".join(map(text.quote, twins[:5]))}.'
        )
    raise exception.ClrError(
        f'{len(found)} {kind}s are named {text.quote(typed)}. Give an ID, '
        f'such as {found[0]}.'
        if found
        else f'No {kind} has the name or ID {text.quote(typed)}'
        + (' and is on a host' if kind == 'server' and not whole else '')
        + f'. "openstack {kind} list" shows them.'
    )
