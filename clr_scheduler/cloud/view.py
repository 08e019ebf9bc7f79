"""A cloud's state, laid out for the placement and label code."""

import collections
from collections.abc import Iterable
from collections.abc import Mapping
from collections.abc import Sequence
import dataclasses
import functools

import numpy as np

from clr_scheduler import placement
from clr_scheduler.cloud import state
from clr_scheduler.common import exception
from clr_scheduler.common import text
from clr_scheduler.labels import host_labels
from clr_scheduler.labels import lattice
from clr_scheduler.labels import policy as label_policy
from clr_scheduler.labels import system_vector
from clr_scheduler.placement import model


@dataclasses.dataclass(frozen=True)
class Host:
    host: str
    aggregates: Sequence[state.Aggregate]


class View:
    """Rows are nodes, in the order of their names."""

    def __init__(
        self, cloud: state.Cloud, policy: label_policy.Policy
    ) -> None:
        self.cloud, self.policy = cloud, policy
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

        aggregates = collections.defaultdict(list)
        for aggregate in cloud.aggregates:
            for name in aggregate.hosts:
                aggregates[name].append(aggregate)
        self.hosts = {
            name: Host(name, aggregates[name]) for name, _ in self.guests
        }
        #: Each host's label, or the reason why it can't be read.
        self.labels = {
            host.host: reading
            for reading, alike in host_labels.group(
                self.hosts.values(), policy.levels
            )
            for host in alike
        }

    def on(self, node: state.Node) -> list[state.Server]:
        return self.guests[node.host, node.name]

    # The next three count as a HostState does, and so as task filters do.

    @functools.cached_property
    def capacity(self) -> model.Amounts:
        return self._table('total') * self._table('allocation_ratio')

    @functools.cached_property
    def reserved(self) -> model.Amounts:
        return self._table('reserved')

    @functools.cached_property
    def used(self) -> model.Amounts:
        return self.reserved + self._table('used')

    @functools.cached_property
    def untrusted(self) -> model.Amounts:
        return self.sizes(
            [
                sum(
                    (
                        collections.Counter(each.resources)
                        for each in self.on(node)
                        if not self.policy.project(each.project).trusted
                    ),
                    collections.Counter(),
                )
                for node in self.nodes
            ]
        )

    @staticmethod
    def sizes(resources: Sequence[Mapping[str, float]]) -> model.Amounts:
        """A row of CPUs, RAM and disk for each."""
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

    def columns(
        self,
        rows: Iterable[int],
        instances: list[int],
        usage: tuple[model.Amounts, model.Amounts],
        untrusted: model.Amounts,
    ) -> system_vector.Columns:
        """These nodes as task filters would see them, under such a load."""
        hosts = [self.hosts[self.nodes[row].host] for row in rows]
        return system_vector.Columns(
            hosts, instances, lambda: usage, lambda: untrusted
        )

    def host_refusal(
        self, host: str, label: lattice.Label, project: str
    ) -> str | None:
        reading = self.labels[host]
        if isinstance(reading, str):
            return reading
        return reading.refusal(label, self.policy.project(project).tier)

    def describe(self, host: str) -> str:
        reading = self.labels[host]
        if isinstance(reading, str):
            return 'unreadable'
        return reading.describe(self.policy.levels)

    def project_name(self, project: str) -> str:
        return self.cloud.projects.get(project, project)


def find(kind: str, typed: str, names: Mapping[str, str]) -> str:
    """The ID that a user means by an ID or a name."""
    wanted = label_policy.project_id(typed)
    found = [
        key for key in names if label_policy.project_id(key) == wanted
    ] or [key for key, name in names.items() if name == typed]
    if typed in names:
        return typed
    if len(found) == 1:
        return found[0]
    raise exception.ClrError(
        f'{len(found)} {kind}s are named {text.quote(typed)}. Give an ID, '
        f'such as {found[0]}.'
        if found
        else f'No {kind} has the name or ID {text.quote(typed)}'
        + (' and is on a host' if kind == 'server' else '')
        + f'. "openstack {kind} list" shows them.'
    )
