"""Find the projects whose launches look like a search for a neighbour."""

import bisect
import collections
from collections.abc import Iterator
from collections.abc import Mapping
from collections.abc import Sequence
import dataclasses
import enum

import numpy as np

from clr_scheduler import placement
from clr_scheduler.cloud import state
from clr_scheduler.operations import tenancy as cloud_tenancy
from clr_scheduler.operations import timeline
from clr_scheduler.placement import tenants

#: An instance that is gone within so many seconds had a short life.
SHORT_SECONDS = 600
#: Projects whose first launches are within so many seconds come in a burst.
BURST_SECONDS = 600
#: A burst has at least so many times the new projects that are usual.
BURST_FACTOR = 5


class Sign(enum.StrEnum):
    """A way to look like a probe."""

    SHORT_LIVES = 'short-lives'
    GROUPS = 'groups'
    SPILLS = 'spills'
    #: Such instances use up the empty hosts, which forces spills.
    HALF_HOSTS = 'half-hosts'
    NEW_PROJECTS = 'new-projects'


#: The count from which each sign is listed. The manual says how they were set.
THRESHOLDS: Mapping[Sign, int] = {
    Sign.SHORT_LIVES: 25,
    Sign.GROUPS: 3,
    Sign.SPILLS: 3,
    Sign.HALF_HOSTS: 5,
    Sign.NEW_PROJECTS: 6,
}
_WORDS = {
    Sign.SHORT_LIVES: f'instances gone within {SHORT_SECONDS // 60} minutes',
    Sign.GROUPS: 'server groups',
    Sign.SPILLS: 'hosts mixed by its launches',
    Sign.HALF_HOSTS: 'instances of over half a host',
    Sign.NEW_PROJECTS: f'new projects within {BURST_SECONDS // 60} minutes',
}


@dataclasses.dataclass(frozen=True)
class Activity:
    """What a project did in some time."""

    project: str
    launches: int
    #: The count of each sign that it shows.
    signs: dict[Sign, int]

    def describe(self) -> str:
        """Return its signs in words."""
        return ', '.join(f'{n} {_WORDS[s]}' for s, n in self.signs.items())


def find(
    tenancy: cloud_tenancy.Tenancy, stays: Sequence[state.Stay], since: int
) -> list[Activity]:
    """Return the projects that look like probes, the plainest first."""
    found = [
        dataclasses.replace(each, signs=signs)
        for each in activities(tenancy, stays, since)
        if (
            signs := {
                s: n for s, n in each.signs.items() if n >= THRESHOLDS[s]
            }
        )
        and not tenancy.view.entry(each.project).trusted
    ]
    return sorted(found, key=lambda a: (-len(a.signs), -a.launches, a.project))


def activities(
    tenancy: cloud_tenancy.Tenancy, stays: Sequence[state.Stay], since: int
) -> Iterator[Activity]:
    """Yield the counts of each project that has launched since a time."""
    launches = collections.defaultdict(list)
    for stay in stays:
        if stay.start >= since and not stay.moved_in:
            launches[stay.project].append(stay)
    spills = _spills(tenancy, stays, since)
    bursts = _bursts(tenancy, launches, since)
    view = tenancy.view
    # Disks are left out, since they may be shared.
    halves = (placement.merge_cpus(view.vectors[0])[:, :2] / 2).tolist()

    def is_large(stay: state.Stay) -> bool:
        if (row := view.rows.get((stay.host, stay.node))) is None:
            return False
        size, (cpus, memory) = stay.resources, halves[row]
        return bool(
            size.get('VCPU', 0) + size.get('PCPU', 0) > cpus > 0
            or size.get('MEMORY_MB', 0) > memory > 0
        )

    for project, own in launches.items():
        short = sum(map(_is_short, own))
        groups = [each.group for each in own if each.group]
        signs = {
            # A busy project has many of both, but among many other launches.
            Sign.SHORT_LIVES: short if 2 * short >= len(own) else 0,
            Sign.GROUPS: len(set(groups))
            if 2 * len(groups) >= len(own)
            else 0,
            Sign.SPILLS: spills[project],
            Sign.HALF_HOSTS: sum(map(is_large, own)),
            Sign.NEW_PROJECTS: bursts.get(project, 0),
        }
        yield Activity(project, len(own), signs)


def _is_short(stay: state.Stay) -> bool:
    return (
        stay.end is not None
        and not stay.moved_out
        and stay.end - stay.start <= SHORT_SECONDS
    )


def _spills(
    tenancy: cloud_tenancy.Tenancy, stays: Sequence[state.Stay], since: int
) -> collections.Counter[str]:
    """Count each project's launches onto hosts of one other shard.

    Hosts that were mixed already are left out: after stock Nova, all are.
    """
    found: collections.Counter[str] = collections.Counter()
    if tenancy.lacks_key or not tenancy.is_sharded:
        return found
    past, count = timeline.Timeline(tenancy, stays), tenancy.settings.shards
    for stay, row in past.launches(since):
        if stay.project not in past.projects[row]:
            held = past.shard(row)
            # A probation may have ended since, so its shards count as one.
            other = (held - tenancy.shard(stay.project)) % count
            found[stay.project] += held > tenants.EMPTY and other != 0
    return found


def _bursts(
    tenancy: cloud_tenancy.Tenancy,
    launches: Mapping[str, Sequence[state.Stay]],
    since: int,
) -> dict[str, int]:
    """Return, for each new project in a burst, how many came with it."""
    view = tenancy.view
    firsts = sorted(
        (first, project)
        for project, own in launches.items()
        if (first := min(each.start for each in own))
        <= view.first_launches.get(project, first)
    )
    times = [time for time, _ in firsts]
    rest = max(view.cloud.taken - since - BURST_SECONDS, BURST_SECONDS)
    sizes = np.zeros(len(times), dtype=int)
    for start, time in enumerate(times):
        end = bisect.bisect_right(times, time + BURST_SECONDS)
        usual = (len(times) - (end - start)) * BURST_SECONDS / rest
        if end - start >= BURST_FACTOR * usual:
            np.maximum(sizes[start:end], end - start, out=sizes[start:end])
    return {
        project: size
        for (_, project), size in zip(firsts, sizes.tolist(), strict=True)
    }
