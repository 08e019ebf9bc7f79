"""Tell which nodes would take a request, as far as the APIs can tell."""

import collections
from collections.abc import Mapping
from collections.abc import Sequence
import dataclasses
import functools

import numpy as np

from clr_scheduler import placement
from clr_scheduler.cloud import state
from clr_scheduler.cloud import view as cloud_view
from clr_scheduler.common import exception
from clr_scheduler.common import text
from clr_scheduler.labels import admission
from clr_scheduler.labels import lattice
from clr_scheduler.operations import tenancy as cloud_tenancy
from clr_scheduler.operations.doctor import finding
from clr_scheduler.placement import model

#: For some rows, why each is out.
Reasons = dict[int, str]


@dataclasses.dataclass(frozen=True)
class Query:
    """A launch or a move that an operator asks about."""

    project: str
    resources: Mapping[str, int]
    extra_specs: Mapping[str, str]
    hints: Sequence[tuple[str, str]] = ()
    zone: str | None = None
    #: The instance, if it exists already and is to move.
    server: state.Server | None = None

    @classmethod
    def to_launch(
        cls,
        cloud: state.Cloud,
        project: str,
        flavor: str,
        hints: Sequence[tuple[str, str]] = (),
        zone: str | None = None,
    ) -> 'Query':
        """Return the query for a launch, given names or IDs."""
        project = cloud_view.find('project', project, cloud.projects)
        flavors = {each.id: each for each in cloud.flavors}
        names = {key: each.name for key, each in flavors.items()}
        found = flavors[cloud_view.find('flavor', flavor, names)]
        if found.projects is not None and project not in found.projects:
            raise exception.ClrError(
                f'The flavor {text.quote(found.name)} is private, and this '
                f'project has no access. Give it with "openstack flavor set '
                f'--project".'
            )
        zones = {node.zone for node in cloud.nodes}
        if zone and zone not in zones:
            raise exception.ClrError(
                f'No host is in the zone {text.quote(zone)}. Use one of '
                f'{finding.listed(zones, 20)}.'
            )
        return cls(project, found.resources, found.extra_specs, hints, zone)

    @classmethod
    def to_move(cls, server: state.Server) -> 'Query':
        """Return the query for migrating an instance."""
        return cls(
            server.project,
            server.resources,
            server.extra_specs,
            server.hints or (),
            server.zone,
            server,
        )


class Checks:
    """Rules out and ranks nodes as Nova and the plugin would."""

    def __init__(self, tenancy: cloud_tenancy.Tenancy) -> None:
        view = tenancy.view
        self._view, self._tenancy = view, tenancy
        self._classes = {name for n in view.nodes for name in n.resources}
        self._free: dict[str, model.Amounts] = {}

    def label_of(self, query: Query) -> lattice.Label:
        """Return the instance's label. Raises Refused if it may go nowhere."""
        policy = self._view.policy
        return policy.instance_label(
            policy.project(query.project),
            query.extra_specs.items(),
            query.hints,
            migrating=query.server is not None,
        )

    def service(self, zone: str | None) -> Reasons:
        """Rule out nodes that are down, disabled or in another zone."""
        reasons = {}
        for row, node in enumerate(self._view.nodes):
            if not node.works:
                problem = 'disabled' if node.up else 'down'
                reasons[row] = f'its compute service is {problem}'
            elif zone and node.zone not in map(str.strip, zone.split(',')):
                reasons[row] = 'it is in another zone'
        return reasons

    def admit(self, query: Query, label: lattice.Label) -> admission.Result:
        """Judge every row by labels and task filters, as the filter would."""
        view, request = self._view, self.request(query)
        task = view.policy.task(
            query.project,
            label,
            placement.merge_cpus(request.demand),
            moving=query.server is not None,
        )
        return admission.admit(
            view.policy,
            task,
            view.members,
            view.usage,
            group_sizes=request.group_sizes,
        )

    def request(self, query: Query) -> placement.Request:
        """Describe the query in the terms of placement."""
        group = self.group_of(query)
        return placement.Request(
            project=query.project,
            shard=self._tenancy.shard(query.project),
            demand=placement.vector(query.resources),
            group=placement.GroupPolicy.parse(group.policy if group else None),
            group_id=group.id if group else '',
        )

    def rank(
        self,
        query: Query,
        rows: model.Indexes,
        admitted: admission.Result | None = None,
    ) -> placement.Ranking:
        """Rank candidates as OpenServerFilter would. It numbers them anew."""
        view, tenancy = self._view, self._tenancy
        capacity, used = view.vectors
        members = np.zeros(len(view.nodes), dtype=int)
        for host, count in self.members(query).items():
            members[self._rows[host]] = count
        own = np.zeros(len(view.nodes), dtype=int)
        np.add.at(own, self._rows_of_instances[query.project], 1)
        hosts = placement.Hosts(
            node=view.uuids[rows],
            node_hash=tenancy.node_hashes[rows],
            vectors=lambda some: (capacity[rows[some]], used[rows[some]]),
            shard=tenancy.host_shards[rows],
            running=used[rows].sum(axis=1) > 0,
            offered=np.ones(len(rows), dtype=bool),
            own=own[rows],
            members=members[rows],
        )
        if admitted:
            liked = list(map(admitted.preference, rows.tolist()))
            hosts = dataclasses.replace(hosts, **admission.columns(liked))
        group, plain = self.group_of(query), self.request(query)
        size = len(group.members) if group else 0
        request = dataclasses.replace(
            plain, is_hoarding=lambda: tenancy.is_hoarding(plain, rows, size)
        )
        return placement.rank(hosts, request, tenancy.settings)

    def short_of(self, resources: Mapping[str, int]) -> dict[str, model.Mask]:
        """Return the nodes that lack room, for each class that is seen."""
        return {
            name: np.minimum(*self._room(name)) < amount
            for name, amount in resources.items()
            if not self.is_unseen(name)
        }

    def is_unseen(self, resource_class: str) -> bool:
        """Return whether only nested or shared providers have a class."""
        return resource_class not in {
            *self._classes,
            'VCPU',
            'PCPU',
            'MEMORY_MB',
        }

    def take(self, row: int, query: Query) -> None:
        """Count an instance's resources and its tenant as being on a node."""
        self._tenancy.add(row, query.project)
        for name, amount in query.resources.items():
            self._room(name)[0, row] -= amount

    def _room(self, name: str) -> model.Amounts:
        """Return a row of what is free, and a row of each node's max_unit."""
        if name not in self._free:
            # A node that was offered without disk of its own shares a pool.
            absent = [np.inf if name == 'DISK_GB' else 0] * 2
            self._free[name] = (
                np.array(
                    [
                        (each.capacity - each.used, each.max_unit)
                        if (each := node.resources.get(name))
                        else absent
                        for node in self._view.nodes
                    ],
                    dtype=float,
                )
                .reshape(-1, 2)
                .T
            )
        return self._free[name]

    def group_of(self, query: Query) -> state.Group | None:
        """Return the instance's server group, if it has one."""
        return self._groups.get(query.server.id) if query.server else None

    def members(self, query: Query) -> collections.Counter[str]:
        """Count the other members of its server group on each host."""
        group = self.group_of(query)
        return collections.Counter(
            self._host_of[each]
            for each in (group.members if group else ())
            if each in self._host_of
            and query.server
            and each != query.server.id
        )

    def group_and_source(self, query: Query) -> Reasons:
        """Rule out the instance's own host, and those its group forbids."""
        if query.server is None:
            return {}
        group, members = self.group_of(query), self.members(query)
        reasons = {}
        if group and group.policy == placement.GroupPolicy.ANTI_AFFINITY:
            reasons = {
                row: 'it has a member of the anti-affinity group'
                for host, count in members.items()
                if count >= group.per_host
                for row in self._rows[host]
            }
        elif (
            members
            and group
            and group.policy == placement.GroupPolicy.AFFINITY
        ):
            reasons = {
                row: 'the rest of the affinity group is elsewhere'
                for row, node in enumerate(self._view.nodes)
                if node.host not in members
            }
        return reasons | dict.fromkeys(
            self._rows[query.server.host], 'the instance is there now'
        )

    @functools.cached_property
    def _groups(self) -> dict[str, state.Group]:
        groups = self._view.cloud.groups
        return {member: each for each in groups for member in each.members}

    @functools.cached_property
    def _host_of(self) -> dict[str, str]:
        return {each.id: each.host for each in self._view.cloud.servers}

    @functools.cached_property
    def _rows_of_instances(self) -> dict[str, list[int]]:
        rows = collections.defaultdict(list)
        for row, node in enumerate(self._view.nodes):
            for server in self._view.on(node):
                rows[server.project].append(row)
        return rows

    @functools.cached_property
    def _rows(self) -> dict[str, list[int]]:
        rows = collections.defaultdict(list)
        for row, node in enumerate(self._view.nodes):
            rows[node.host].append(row)
        return rows
