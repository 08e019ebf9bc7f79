"""Decide who makes a workload's launches, and in which server groups."""

import dataclasses
import itertools
import math
import random

from clr_scheduler import placement
from clr_scheduler.analysis import fleet
from clr_scheduler.analysis import workload

#: Returning tenants are this many projects, and every tenth one is new.
PROJECTS = 800
#: The part of the workload's tenants that are yet another new project.
NEWCOMERS = 0.03

_WEIGHTS = list(itertools.accumulate(1 / (n + 3) for n in range(PROJECTS)))
_GROUPS = placement.GroupPolicy.AFFINITY, placement.GroupPolicy.ANTI_AFFINITY


@dataclasses.dataclass
class Population:
    """Turns batches of a workload into requests."""

    rng: random.Random
    #: Gives the workload's tenants to projects that come again and again.
    returning: bool
    #: The part of the batches that get a server group, of those that could.
    group_share: float
    group_quota: int

    def __post_init__(self) -> None:
        self._groups = itertools.count()
        self._projects: dict[str, tuple[str, float]] = {}

    def request(self, batch: list[workload.Launch]) -> fleet.LaunchRequest:
        """Return the request for a batch of equal launches."""
        project, age_s = batch[0].tenant, math.inf
        if self.returning:
            if project not in self._projects:
                self._projects[project] = self._draw_project(project)
            project, age_s = self._projects[project]
        group = None
        if (
            self.group_share
            and 1 < len(batch) <= self.group_quota
            and self.rng.random() < self.group_share
        ):
            group = self.rng.choice(_GROUPS)
        size = fleet.Size(batch[0].vcpus, batch[0].memory_mb)
        return fleet.LaunchRequest(
            project,
            size,
            len(batch),
            group,
            age_s=age_s,
            group_id=str(next(self._groups)),
        )

    def _draw_project(self, tenant: str) -> tuple[str, float]:
        """Return a project, and its age at its first launch."""
        if self.rng.random() < NEWCOMERS:
            return tenant, 0
        (rank,) = self.rng.choices(range(PROJECTS), cum_weights=_WEIGHTS)
        return f'project {rank}', 0 if rank % 10 == 9 else math.inf
