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
    """Normalize a project's ID: lower case, and a UUID without dashes."""
    lowered = text.strip().lower()
    bare = lowered.replace('-', '')
    return bare if _KEYSTONE_ID.fullmatch(bare) else lowered


@dataclasses.dataclass(frozen=True, slots=True)
class Project:
    """What the policy says of a project, or of all in a domain."""

    label: lattice.Label = dataclasses.field(default_factory=lattice.Label)
    clearance: lattice.Label = dataclasses.field(default_factory=lattice.Label)
    tier: str | None = None
    trusted: bool = False
    #: It shares no host with any other project.
    dedicated: bool = False

    @property
    def confines(self) -> bool:
        """Whether it may keep instances off hosts that unlisted ones get."""
        return (
            self.dedicated or bool(self.tier) or self.label != lattice.Label()
        )


_UNLISTED = Project()


@dataclasses.dataclass(frozen=True)
class Policy:
    """A policy file's content, and what is known of Keystone's projects."""

    levels: lattice.Levels = lattice.DEFAULT_LEVELS
    projects: Mapping[str, Project] = dataclasses.field(default_factory=dict)
    filters: tuple[task_filters.TaskFilter, ...] = ()
    domains: Mapping[str, Project] = dataclasses.field(default_factory=dict)
    #: Each project's parent in Keystone. That of a top one is its domain.
    parents: Mapping[str, str] = dataclasses.field(default_factory=dict)
    #: The distinct entries of all projects and domains.
    kinds: frozenset[Project] = frozenset()

    def __post_init__(self) -> None:
        # with_parents() hands them on, since a policy may list many projects.
        if not self.kinds:
            entries = *self.projects.values(), *self.domains.values()
            object.__setattr__(self, 'kinds', frozenset(entries))

    def with_parents(self, parents: Mapping[str, str]) -> 'Policy':
        """Return this policy for a cloud with such a tree of projects."""
        return dataclasses.replace(self, parents=parents)

    def project(self, project: str) -> Project:
        """Return a project's entry, or that of its nearest listed ancestor."""
        for key in map(project_id, self._lineage(project)):
            if entry := self.projects.get(key) or self.domains.get(key):
                return entry
        return _UNLISTED

    def domain(self, project: str) -> str | None:
        """Return a project's domain, or None if its parent is not known."""
        *ancestors, top = self._lineage(project)
        return top if ancestors else None

    @property
    def dedicates(self) -> bool:
        """Whether any project may be dedicated."""
        return any(each.dedicated for each in self.kinds)

    def _lineage(self, project: str) -> list[str]:
        lineage = [project]
        while (
            parent := self.parents.get(lineage[-1], project)
        ) not in lineage:
            lineage.append(parent)
        return lineage

    def may_inherit(self, project: str) -> bool:
        """Return whether a project's entry depends on its ancestors."""
        lists_some = bool(self.projects or self.domains)
        return lists_some and project_id(project) not in self.projects

    def unlike_ids(self) -> list[str]:
        """Return the listed projects and domains that seem to be names."""
        # The one domain that Keystone makes by itself has the ID "default".
        listed = [*self.projects, *(self.domains.keys() - {'default'})]
        return [each for each in listed if not _KEYSTONE_ID.fullmatch(each)]

    def instance_label(
        self,
        project: Project,
        extra_specs: keys.Items,
        hints: keys.Items,
        resized_from: keys.Items | None = None,
        migrating: bool = False,
    ) -> lattice.Label:
        """Return an instance's label. Raises Refused if it may go nowhere.

        :param resized_from: The extra specs that a resize leaves behind.
        :param migrating: It is only being migrated or evacuated. That gives
            its project nothing new, so the clearance does not count.
        """
        fixed = project.label.join(self.asked(hints, 'a scheduler hint'))
        label = fixed.join(self.asked(extra_specs, 'the flavor'))
        if not (migrating or project.clearance.dominates(label)):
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
        """Return what task filters see. ``size`` follows vectors.AMOUNTS."""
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
        """Return the label that a flavor or hints ask for."""
        try:
            return keys.instance_label(items, self.levels)
        except exception.InvalidLabel as error:
            raise exception.Refused(f'in {source}, {error}') from None
