"""Gather what makes some of a shard's hosts better than others."""

from __future__ import annotations

import collections
from collections.abc import Mapping
from collections.abc import Sequence
import itertools
from typing import Any

from nova import objects
import numpy as np
from oslo_config import cfg
from oslo_log import log as logging

from clr_scheduler import placement
from clr_scheduler.common import exception
from clr_scheduler.nova_adapter import databases
from clr_scheduler.nova_adapter import devices
from clr_scheduler.nova_adapter import failed_builds
from clr_scheduler.nova_adapter import groups
from clr_scheduler.nova_adapter import occupancy as host_occupancy
from clr_scheduler.nova_adapter import reservations as host_reservations
from clr_scheduler.nova_adapter import residents
from clr_scheduler.nova_adapter import summaries
from clr_scheduler.nova_adapter import weighers
from clr_scheduler.placement import model

LOG = logging.getLogger(__name__)

Counts = collections.Counter[str]


class Sources:
    """What a scheduler keeps between requests. Make it before the fork."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self.failed_builds = failed_builds.FailedBuilds(conf)
        self.classes = devices.Classes()
        self.growth = groups.Growth()
        self.weighers = weighers.Weighers(conf)
        self.spares_devices = conf.filter_scheduler.pci_weight_multiplier > 0


class Conditions:
    """One request's view of failures, builds, devices and groups."""

    def __init__(
        self,
        sources: Sources,
        request: placement.Request,
        occupancy: host_occupancy.Occupancy,
        reservations: host_reservations.Reservations,
    ) -> None:
        self._sources, self._request = sources, request
        self._occupancy, self._reservations = occupancy, reservations
        shards = occupancy.shards
        project = request.project
        self._tenant = shards.tenants.get(project) or placement.Tenant(project)
        self._apply = (
            shards.matter and shards.settings.draw is placement.Draw.SHARDED
        )
        #: The request's candidates by UUID, once they are surveyed.
        self.nodes: dict[str, residents.Node] = {}
        #: Whether the operator's weighers can tell those apart.
        self.weighed = sources.weighers.matter(())
        self._health: dict[str, model.Health] = {}
        #: How many special resource classes each node has.
        self.classes: dict[str, int] = {}
        self._growth: dict[str, model.Amounts] = {}
        self._members = groups.Members()
        self._building: dict[str, str] = {}
        #: Others' builds as last counted, and the counts.
        self._counted: tuple[object, Counts, Counts] | None = None
        self._settled: set[str] = set()

    def survey(self, uuids: Sequence[str], spec: objects.RequestSpec) -> None:
        """Look up all about the candidates, once."""
        if self.nodes or not self._apply:
            return
        sources, known = self._sources, self._occupancy.nodes
        nodes = self.nodes = {u: known[u] for u in uuids if u in known}
        self._health = sources.failed_builds.begin(nodes, self._tenant)
        self.weighed = sources.weighers.matter(
            {node.hypervisor_version for node in nodes.values()}
        )
        try:
            self._look_up(spec)
        except exception.Unavailable as error:
            # None of it keeps shards apart, so it is worth no refusal.
            LOG.warning('Placing with less knowledge of the hosts: %s', error)

    def _look_up(self, spec: objects.RequestSpec) -> None:
        sources, nodes = self._sources, self.nodes
        self._building = self._occupancy.building()
        self._growth = sources.growth.on(nodes, but=self._request.group_id)
        if not databases.configured():
            self._members = groups.Members(waiting=self._unlisted(spec))
            return
        # clr-nova-scheduler has Placement's answers, and sets these itself.
        if sources.spares_devices and not summaries.OF[spec]:
            self.classes = sources.classes.of(nodes)
        if (
            self._request.group in placement.APART
            and len(spec.instance_group.members or ()) > 1
        ):
            self._members = groups.members(
                self._request, spec.instance_uuid, nodes
            )

    @property
    def ahead(self) -> int:
        """How many earlier members of the group have no host yet."""
        drawn = self._reservations.builds
        return sum(each not in drawn for each in self._members.waiting)

    def members(self) -> dict[str, set[str]]:
        """Return the group's members that are on each node, or on the way."""
        found = collections.defaultdict(set)
        if self._request.group in placement.APART:
            for instance, nodes in self._members.nodes.items():
                for node in nodes:
                    found[node].add(instance)
            for instance, build in self._reservations.builds.items():
                if build.group and build.group == self._request.group_id:
                    found[build.node].add(instance)
        return dict(found)

    def columns(
        self, uuids: Sequence[str], taken: collections.Counter[str]
    ) -> dict[str, Any]:
        """Return arguments for placement.Hosts, given the batch's claims."""
        if not self._apply:
            return {}
        nodes = [self.nodes.get(each, residents.UNKNOWN) for each in uuids]
        rows = dict(zip(uuids, itertools.count()))

        def column(*values: Mapping[str, Any], like: Any = 0) -> model.Column:
            # Few nodes of a large cloud have any value.
            found = np.zeros(
                (len(uuids), *np.shape(like)), np.result_type(like)
            )
            for each in values:
                for node in each.keys() & rows.keys():
                    found[rows[node]] += each[node]
            return found

        builds, own = self._in_flight()
        found = {
            'cores': np.array([node.cores for node in nodes]),
            'builds': column(builds, taken),
            'own': column(self._occupancy.own, own),
        }
        if self._health:
            found['health'] = column(self._health)
        if self._sources.spares_devices:
            found['devices'] = column(self.classes) + np.array(
                [node.pci_kinds for node in nodes], dtype=int
            )
        if self._growth:
            found['growth'] = column(self._growth, like=placement.vector({}))
        return found

    def draw(self, node: str, regardless: bool = False) -> bool:
        """Tell other requests that the next instance goes to a node.

        False means that one of them has just sent a build there too, and the
        hosts must be ranked again.
        """
        if not self._apply:
            return True
        # Without a database, only a member can be told from its later report.
        tracked = databases.configured() or self._request.group
        return not tracked or self._reservations.build(node, regardless)

    def settle(self, node: str, instance: str) -> None:
        """Note the node on which Nova is about to claim."""
        # A batch's first build on a node stands for all that follow it there.
        if node in self.nodes and node not in self._settled:
            self._settled.add(node)
            sources, request = self._sources, self._request
            self._health = sources.failed_builds.draw(
                self.nodes[node], self._tenant, instance
            )
            if request.group is placement.GroupPolicy.AFFINITY:
                sources.growth.draw(request, node)

    def _in_flight(
        self,
    ) -> tuple[Counts, Counts]:
        """Count each node's builds, and the project's that it can't report."""
        others = self._reservations.builds
        if self._counted is None or self._counted[0] is not others:
            own = collections.Counter[str]()
            builds = collections.Counter(self._building.values())
            if not databases.configured():
                builds.update(
                    {u: n.io_operations for u, n in self.nodes.items()}
                )
                return builds, own
            for instance, build in others.items():
                if instance not in self._building:
                    builds[build.node] += 1
                    own[build.node] += build.project == self._request.project
            self._counted = others, builds, own
        return self._counted[1:]

    def _unlisted(self, spec: objects.RequestSpec) -> list[str]:
        """Guess from the RequestSpec which earlier members have no host."""
        if self._request.group not in placement.APART:
            return []
        group = spec.instance_group
        joined = list(group.members or ())
        if spec.instance_uuid not in joined:
            return []
        return joined[
            len(group.hosts or ()) : joined.index(spec.instance_uuid)
        ]
