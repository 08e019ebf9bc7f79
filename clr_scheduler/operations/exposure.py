"""Count which projects share hosts with which."""

import collections
import dataclasses

from clr_scheduler.cloud import view as cloud_view


@dataclasses.dataclass
class Exposure:
    """How many of a project's instances are beside other projects."""

    project: str
    name: str
    instances: int = 0
    hosts: int = 0
    #: How many of its instances share a host with any other project.
    shared: int = 0
    #: For each other project, how many of these instances it is beside.
    neighbours: collections.Counter[str] = dataclasses.field(
        default_factory=collections.Counter
    )


def by_project(view: cloud_view.View) -> list[Exposure]:
    """Return each project's exposure, the most exposed first."""
    found: dict[str, Exposure] = {}
    for servers in view.guests.values():
        counts = collections.Counter(each.project for each in servers)
        present = list(counts)
        for project, count in counts.items():
            if project not in found:
                found[project] = Exposure(project, view.project_name(project))
            entry = found[project]
            entry.instances += count
            entry.hosts += 1
            if len(counts) > 1:
                entry.shared += count
            # Counter is far quicker with a list than with a mapping.
            entry.neighbours.update(present * count)
    for project, entry in found.items():
        del entry.neighbours[project]
    return sorted(found.values(), key=lambda e: (-e.shared, e.project))
