"""Tell which tenants each node holds, by the scheduler's own rules."""

import collections
from collections.abc import Iterable
import dataclasses
import functools
import math

import numpy as np

from clr_scheduler import placement
from clr_scheduler.cloud import api as cloud_api
from clr_scheduler.cloud import deployment as cloud_deployment
from clr_scheduler.cloud import history
from clr_scheduler.cloud import instances
from clr_scheduler.cloud import state
from clr_scheduler.cloud import survey
from clr_scheduler.cloud import view as cloud_view
from clr_scheduler.conf import options
from clr_scheduler.nova_adapter import tenant_rules
from clr_scheduler.placement import hashing
from clr_scheduler.placement import hoarding
from clr_scheduler.placement import load
from clr_scheduler.placement import model
from clr_scheduler.placement import tenants

NO_KEY = (
    f'The key of the shards is not known: nova.conf sets no secret, and the '
    f'aggregate {options.KEY_AGGREGATE} is read only from a live cloud on '
    f'which the plugin has run.'
)


@dataclasses.dataclass(frozen=True)
class MixedHost:
    """A node that holds tenants of several shards."""

    host: str
    node: str
    shards: int
    projects: list[str]


class Tenancy:
    """The tenants and shards of a cloud. Rows are those of its view."""

    def __init__(
        self, view: cloud_view.View, settings: placement.Settings
    ) -> None:
        self.view, self.settings = view, settings
        self._rules = tenant_rules.Rules(
            view.policy, settings, view.first_launches, view.cloud.taken
        )
        self._tenants: dict[str, placement.Tenant] = {}
        self._shards: dict[str, int] = {}
        #: How many instances and unfinished migrations each project has on
        #: each node.
        self.projects = [
            collections.Counter(each.project for each in view.on(node))
            for node in view.nodes
        ]
        for row, project in view.migration_ends:
            self.projects[row][project] += 1

    @property
    def is_sharded(self) -> bool:
        """Whether the draw has shards."""
        return self.settings.draw is placement.Draw.SHARDED

    @property
    def lacks_key(self) -> bool:
        """Whether there are shards, and it is not known who is in which."""
        return self.is_sharded and not self.settings.secret

    def with_shards(self, count: int) -> 'Tenancy':
        """Return the same cloud as if it had so many shards."""
        open_hosts = count * self.settings.hosts_per_project
        return Tenancy(
            self.view,
            dataclasses.replace(self.settings, open_hosts=open_hosts),
        )

    def copy(self) -> 'Tenancy':
        """Return the cloud as it was read, for planning moves in."""
        return Tenancy(self.view, self.settings)

    def of(self, cloud: state.Cloud) -> 'Tenancy':
        """Return another state of the cloud, under the same settings."""
        view = cloud_view.View(cloud, self.view.policy, self.view.options)
        return Tenancy(view, self.settings)

    def tenant(self, project: str) -> placement.Tenant:
        """Return a project's tenant."""
        if project not in self._tenants:
            # A project that Keystone has deleted is a tenant of its own.
            found = self._rules.tenant(project) or placement.Tenant(project)
            self._tenants[project] = found
        return self._tenants[project]

    def shard(self, project: str) -> int:
        """Return a project's shard."""
        if project not in self._shards:
            tenant = self.tenant(project)
            self._shards[project] = (
                placement.shard_of(tenant, self.settings)
                if self.is_sharded or tenant.dedicated
                else 0
            )
        return self._shards[project]

    @functools.cached_property
    def host_shards(self) -> model.Column:
        """Whose each node is, as ``placement.Hosts.shard`` has it."""
        return np.array(list(map(self._whose, self.projects)), dtype=np.int64)

    @functools.cached_property
    def node_hashes(self) -> hashing.Hashes:
        """Each node's keyed hash."""
        return hashing.of_nodes(self.settings.secret, self.view.uuids)

    @functools.cached_property
    def _shard_counts(self) -> list[collections.Counter[int]]:
        return [
            collections.Counter(map(self.shard, each.elements()))
            for each in self.projects
        ]

    def move(self, project: str, source: int | None, row: int) -> None:
        """Count one of a project's instances as being on another node."""
        shard, shard_counts = self.shard(project), self._shard_counts
        for end, change in (source, -1), (row, 1):
            if end is not None:
                projects, shards = self.projects[end], shard_counts[end]
                projects[project] += change
                shards[shard] += change
                if not projects[project]:
                    del projects[project]
                if not shards[shard]:
                    del shards[shard]
                self.host_shards[end] = placement.shard_of_host(
                    shards, self.settings
                )

    def mixed_hosts(self) -> list[MixedHost] | None:
        """Return the mixed nodes, or None without shards or their key."""
        if self.lacks_key or not self.is_sharded:
            return None
        return [
            MixedHost(
                node.host,
                node.name,
                len(set(map(self.shard, projects))),
                sorted(projects),
            )
            for node, projects, shard in zip(
                self.view.nodes, self.projects, self.host_shards, strict=True
            )
            if shard <= tenants.MIXED
        ]

    def is_hoarding(
        self,
        request: placement.Request,
        rows: model.Indexes,
        group_size: int,
        used: model.Amounts,
    ) -> bool:
        """Return whether a request with these candidates may open no host."""
        if self.view.entry(request.project).trusted:
            return False
        tenant = self.tenant(request.project)
        alone = [
            row
            for row in np.flatnonzero(self.host_shards == request.shard)
            if all(self.tenant(each) == tenant for each in self.projects[row])
        ]
        capacity, _ = self.view.vectors
        return hoarding.applies(
            load.comfortable(
                capacity[alone], self.view.cores[alone], self.settings
            ),
            used[alone],
            request.demand,
            hoarding.limit(group_size, self.settings),
            request.shard in self.host_shards[rows],
        )

    def notes(self) -> list[str]:
        """Return what a reader should know of how shards were found."""
        wanted = self.settings.probation_days
        if not self.is_sharded or self.view.cloud.history_days >= wanted:
            return []
        return [
            f'This snapshot may lack deleted instances that end a probation. '
            f'Make one with --probation-days {math.ceil(wanted)}.'
        ]

    def _whose(self, projects: Iterable[str]) -> int:
        return placement.shard_of_host(
            map(self.shard, projects), self.settings
        )


def of_snapshot(
    cloud: state.Cloud, deployment: cloud_deployment.Deployment
) -> Tenancy:
    """Return a saved cloud's tenancy. Only ``secret`` can give its key."""
    view = cloud_view.View(cloud, deployment.policy, deployment.nova)
    return Tenancy(view, deployment.settings)


def read(
    api: cloud_api.Api,
    deployment: cloud_deployment.Deployment,
    progress: cloud_api.Progress,
    project: str | None = None,
    watcher: instances.Watcher | None = None,
) -> Tenancy:
    """Read a live cloud, with its key and its tenants' ages.

    ``project`` is the name or ID of one that counts though it is on no host.
    """
    cloud, settings = (
        survey.survey(api, progress, watcher),
        deployment.settings,
    )
    if not settings.secret:
        settings = dataclasses.replace(settings, secret=survey.key(api))
    deployment = dataclasses.replace(deployment, settings=settings)
    found = of_snapshot(cloud, deployment)
    if not found.is_sharded:
        return found

    present = {s.project for s in cloud.unplaced or ()}.union(*found.projects)
    if project:
        present.add(cloud_view.find('project', project, cloud.projects))
    new = {t for t in map(found.tenant, present) if t.on_probation}
    # Any project of a domain may have had its first instance.
    doubtful = [
        each
        for each in present | cloud.projects.keys()
        if found.tenant(each) in new
    ]
    cloud = history.with_deleted(
        api, cloud, settings.probation_days, progress, doubtful
    )
    return of_snapshot(cloud, deployment)
