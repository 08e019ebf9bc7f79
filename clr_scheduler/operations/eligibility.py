"""Tell which nodes would take a request, as far as the APIs can tell."""

import collections
from collections.abc import Mapping
from collections.abc import Sequence
import dataclasses
import functools
from typing import Any

import msgspec
import numpy as np

from clr_scheduler import placement
from clr_scheduler.cloud import state
from clr_scheduler.cloud import view as cloud_view
from clr_scheduler.common import exception
from clr_scheduler.common import text
from clr_scheduler.labels import admission
from clr_scheduler.labels import lattice
from clr_scheduler.operations import offers
from clr_scheduler.operations import tenancy as cloud_tenancy
from clr_scheduler.operations import usage as node_usage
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
    #: The instance, if it exists already.
    server: state.Server | None = None
    #: None if the snapshot is too old to tell.
    shape: state.Shape | None = None

    @property
    def is_move(self) -> bool:
        """Whether the instance has a host, or had one until it was shelved."""
        server = self.server
        return bool(server and (server.host or 'SHELVED' in server.status))

    @classmethod
    def to_launch(
        cls,
        cloud: state.Cloud,
        project: str,
        flavor: str,
        hints: Sequence[tuple[str, str]] = (),
        zone: str | None = None,
        image: state.Image | None = None,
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
        shape = found.shape or None
        if shape and image:
            shape = msgspec.structs.replace(
                shape, image=image.properties, image_seen=True
            )
        return cls(
            project,
            found.resources,
            found.extra_specs,
            hints,
            zone,
            shape=shape,
        )

    @classmethod
    def to_move(cls, server: state.Server) -> 'Query':
        """Return the query for an instance's next host."""
        return cls(
            server.project,
            server.resources,
            server.extra_specs,
            server.hints or (),
            server.zone,
            server,
            server.shape or None,
        )


class Checks:
    """Rules out and ranks nodes as Nova and the plugin would.

    ``move`` changes its answers, and the tenancy that it was given.
    """

    def __init__(self, tenancy: cloud_tenancy.Tenancy) -> None:
        view = tenancy.view
        self._view, self._tenancy = view, tenancy
        self.usage = node_usage.Usage(view)
        self.offers = offers.Offers(view)
        #: The host and the row of each instance. Nova may have lost its node.
        self._places = {
            each.id: (each.host, view.rows.get((each.host, each.node)))
            for each in view.cloud.servers
        }
        self._permitted: dict[object, tuple[model.Mask, model.Mask]] = {}

    def label_of(self, query: Query) -> lattice.Label:
        """Return the instance's label. Raises Refused if it may go nowhere."""
        policy = self._view.policy
        return policy.instance_label(
            self._view.entry(query.project),
            query.extra_specs.items(),
            query.hints,
            # An unshelve needs its clearance, as a launch does.
            migrating=bool(query.server and query.server.host),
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

    def permitted(
        self, server: state.Server, label: lattice.Label, zone: str | None
    ) -> tuple[model.Mask, model.Mask]:
        """Return the working nodes that a zone, a label and a flavor leave.

        The second mask has those that are reserved for the project's tier.
        """
        policy, project = self._view.policy, server.project
        unsuited = self.offers.unsuited(server)
        key = label, self._view.entry(project).tier, zone, unsuited
        if key not in self._permitted:
            task = policy.task(project, label, [0, 0, 0])
            result = admission.admit(policy, task, self._view.members, None)
            allowed, reserved = np.zeros((2, len(self._view.nodes)), bool)
            allowed[list(result.scores)] = True
            allowed[[*self.service(zone), *unsuited]] = False
            reserved[list(result.reserved)] = True
            self._permitted[key] = allowed, allowed & reserved
        return self._permitted[key]

    def admit(
        self,
        query: Query,
        label: lattice.Label,
        rows: model.Indexes,
        held: model.Amounts | None = None,
    ) -> admission.Result:
        """Judge rows by labels and task filters. It numbers them anew.

        :param held: What they are taken to hold, if not what they do.
        """
        view, request = self._view, self.request(query)
        task = view.policy.task(
            query.project,
            label,
            placement.merge_cpus(request.demand),
            moving=query.is_move,
        )
        return admission.admit(
            view.policy,
            task,
            [view.members[row] for row in rows.tolist()],
            self.usage.for_task_filters(rows, held),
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
            members_per_host=group.per_host if group else 1,
        )

    def loads(
        self,
        rows: model.Indexes,
        held: model.Amounts | None = None,
        **columns: Any,
    ) -> placement.Hosts:
        """Describe some rows' loads for placement, and any more columns."""
        view = self._view
        capacity, used = view.vectors[0][rows], self.usage.vectors(rows, held)
        return placement.Hosts(
            node=view.uuids[rows],
            vectors=lambda some: (capacity[some], used[some]),
            shard=self._tenancy.host_shards[rows],
            running=used.sum(axis=1) > 0,
            cores=view.cores[rows],
            **columns,
        )

    def hosts(self, query: Query, rows: model.Indexes) -> placement.Hosts:
        """Describe some rows with all that placement ranks them by."""
        view, numbers, members = self._view, rows.tolist(), self.members(query)
        return self.loads(
            rows,
            node_hash=self._tenancy.node_hashes[rows],
            offered=np.ones(len(rows), dtype=bool),
            growth=self._growth[rows],
            **self.offers.columns(query.project, rows),
            own=self.usage.instances_of(query.project, numbers),
            members=np.array([members[view.nodes[n].host] for n in numbers])
            if members
            else np.zeros(len(rows), dtype=int),
        )

    def rank(
        self,
        query: Query,
        rows: model.Indexes,
        preferences: Sequence[admission.Preference] = (),
        directed: bool = False,
    ) -> placement.Ranking:
        """Rank candidates as OpenServerFilter would. It numbers them anew.

        Ties are broken the same way each time, so that a plan can be repeated.
        """
        tenancy, hosts = self._tenancy, self.hosts(query, rows)
        if preferences:
            hosts = dataclasses.replace(
                hosts, **admission.columns(preferences)
            )
        group, plain = self.group_of(query), self.request(query)
        size = len(group.members) if group else 0
        request = dataclasses.replace(
            plain,
            directed=directed,
            is_hoarding=lambda: tenancy.is_hoarding(
                plain, rows, size, self.usage.vectors()
            ),
        )
        return placement.rank(hosts, request, tenancy.settings, bytes)

    def move(self, server: state.Server, row: int) -> None:
        """Count an instance as being on another node."""
        _, source = self._places[server.id]
        self._places[server.id] = self._view.nodes[row].host, row
        self._tenancy.move(server.project, source, row)
        self.usage.move(server, source, row)

    def group_of(self, query: Query) -> state.Group | None:
        """Return the instance's server group, if it has one."""
        return self._groups.get(query.server.id) if query.server else None

    def members(self, query: Query) -> collections.Counter[str]:
        """Count the other members of its server group on each host."""
        group = self.group_of(query)
        return collections.Counter(
            self._places[each][0]
            for each in (group.members if group else ())
            if each in self._places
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
        host, _ = self._places.get(query.server.id, ('', None))
        return reasons | dict.fromkeys(
            self._rows[host], 'the instance is there now'
        )

    @functools.cached_property
    def _groups(self) -> dict[str, state.Group]:
        groups = self._view.cloud.groups
        return {member: each for each in groups for member in each.members}

    @functools.cached_property
    def _growth(self) -> model.Amounts:
        """What it takes for each affinity group on a node to add a member."""
        growth = np.zeros_like(self._view.vectors[0])
        for row, node in enumerate(self._view.nodes):
            newest: dict[str, model.Amounts] = {}
            for server in self._view.on(node):
                group = self._groups.get(server.id)
                if group and group.policy == placement.GroupPolicy.AFFINITY:
                    newest[group.id] = placement.vector(server.resources)
            growth[row] = sum(newest.values())
        return growth

    @functools.cached_property
    def _rows(self) -> dict[str, list[int]]:
        rows = collections.defaultdict(list)
        for row, node in enumerate(self._view.nodes):
            rows[node.host].append(row)
        return rows
