"""The policy: levels, what each project may do, and the task filters."""

from collections.abc import Iterable
from collections.abc import Mapping
import dataclasses
import functools
import re

from clr_scheduler.common import exception
from clr_scheduler.labels import keys
from clr_scheduler.labels import lattice
from clr_scheduler.labels import task_filters
from clr_scheduler.labels import vectors

_KEYSTONE_ID = re.compile(r'[0-9a-f]{32}')


@functools.lru_cache(maxsize=2**16)
def project_id(text: str) -> str:
    """The one spelling of a project ID: lower case, and a UUID undashed."""
    folded = text.strip().lower()
    bare = folded.replace('-', '')
    return bare if is_keystone_id(bare) else folded


def is_keystone_id(text: str) -> bool:
    return bool(_KEYSTONE_ID.fullmatch(text))


@dataclasses.dataclass(frozen=True, slots=True)
class Project:
    label: lattice.Label = dataclasses.field(default_factory=lattice.Label)
    clearance: lattice.Label = dataclasses.field(default_factory=lattice.Label)
    tier: str | None = None
    trusted: bool = False


_UNLISTED = Project()


@dataclasses.dataclass(frozen=True)
class Policy:
    levels: lattice.Levels = lattice.DEFAULT_LEVELS
    projects: Mapping[str, Project] = dataclasses.field(default_factory=dict)
    filters: tuple[task_filters.TaskFilter, ...] = ()

    def project(self, text: str) -> Project:
        # Nearly always the ID is spelt right already.
        found = self.projects.get(text)
        return found or self.projects.get(project_id(text), _UNLISTED)

    def instance_label(
        self,
        project: Project,
        extra_specs: keys.Items,
        hints: keys.Items,
        resized_from: keys.Items | None = None,
    ) -> lattice.Label:
        """The label of an instance. Raises Refused if it may go nowhere.

        ``resized_from`` is the extra specs that a resize leaves behind.
        """
        fixed = project.label.join(self.asked(hints, 'a scheduler hint'))
        label = fixed.join(self.asked(extra_specs, 'the flavor'))
        if not project.clearance.dominates(label):
            raise exception.Refused(
                f'the label {label.describe(self.levels)} is above the '
                f"project's clearance "
                f'{project.clearance.describe(self.levels)}'
            )
        if resized_from is not None:
            before = fixed.join(self.asked(resized_from, 'the current flavor'))
            if not label.dominates(before):
                raise exception.Refused(
                    f'the resize would lower the label from '
                    f'{before.describe(self.levels)} to '
                    f'{label.describe(self.levels)}'
                )
        return label

    def task(
        self,
        project: str,
        label: lattice.Label,
        size: Iterable[float],
        count: int = 1,
        moving: bool = False,
    ) -> vectors.Task:
        """What task filters see of a request. ``size`` follows AMOUNTS."""
        vcpus, memory_mb, disk_gb = map(int, size)
        entry = self.project(project)
        return vectors.Task(
            vcpus=vcpus,
            memory_mb=memory_mb,
            disk_gb=disk_gb,
            count=count,
            project=project_id(project),
            trusted=entry.trusted,
            moving=moving,
            level=self.levels[label.level],
            rank=label.level,
            compartments=sorted(label.compartments),
            tier=entry.tier or '',
        )

    def asked(self, items: keys.Items, source: str) -> lattice.Label:
        try:
            return keys.instance_label(items, self.levels)
        except exception.InvalidLabel as error:
            raise exception.Refused(f'in {source}, {error}') from None
