"""Track the shards of a simulated cloud's projects and hosts."""

import heapq

import numpy as np

from clr_scheduler import placement
from clr_scheduler.analysis import fleet
from clr_scheduler.analysis import workload
from clr_scheduler.placement import model
from clr_scheduler.placement import tenants


class Tenancy:
    """Knows each project's shard and whose each host is, as time passes."""

    def __init__(
        self, hosts: fleet.Fleet, settings: placement.Settings
    ) -> None:
        self._fleet, self._settings = hosts, settings
        self._now = 0.0
        self._projects: dict[str, int] = {}
        self._probation_ends: list[tuple[float, str, placement.Tenant]] = []
        self._hosts = np.full(len(hosts.node), tenants.EMPTY)

    def meet(self, request: fleet.LaunchRequest) -> None:
        """Give a request's project its shard, unless it has one."""
        if (project := request.project) in self._projects:
            return
        left_s = self._settings.probation_days * workload.DAY_S - request.age_s
        tenant = placement.Tenant(
            request.tenant or project, left_s > 0, request.dedicated
        )
        self._assign(project, tenant)
        if tenant.on_probation:
            end = self._now + left_s, project, tenant
            heapq.heappush(self._probation_ends, end)

    def advance(self, now: float) -> None:
        """Move the clock on, and end the probations that are due."""
        self._now = now
        while self._probation_ends and self._probation_ends[0][0] <= now:
            _, project, tenant = heapq.heappop(self._probation_ends)
            self._assign(project, tenant._replace(on_probation=False))

    def of(self, project: str) -> int:
        """Return a project's shard. One that was never met is established."""
        if project not in self._projects:
            self._assign(project, placement.Tenant(project))
        return self._projects[project]

    def hosts(self) -> model.Column:
        """Return whose each host is."""
        while self._fleet.changed:
            host = self._fleet.changed.pop()
            self._hosts[host] = placement.shard_of_host(
                map(self.of, self._fleet.projects[host]), self._settings
            )
        return self._hosts

    def _assign(self, project: str, tenant: placement.Tenant) -> None:
        self._projects[project] = placement.shard_of(tenant, self._settings)
        self._fleet.changed.update(self._fleet.held.get(project, ()))
