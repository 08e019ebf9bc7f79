"""What is known of a cloud at one time. A snapshot holds exactly this.

Only the fields named here are kept, so no credential, metadata or user data
gets in. A change to them needs a new version in ``snapshot``.
"""

from collections.abc import Mapping
import math
from typing import Annotated

import msgspec

Amount = Annotated[int, msgspec.Meta(ge=0, le=2**53)]
Uuid = Annotated[str, msgspec.Meta(pattern='^[0-9a-fA-F-]{32,36}$')]


class Inventory(msgspec.Struct, frozen=True):
    total: Amount
    reserved: Amount
    allocation_ratio: Annotated[float, msgspec.Meta(ge=0, le=1e12)]
    max_unit: Amount
    used: Amount

    @property
    def capacity(self) -> int:
        return int((self.total - self.reserved) * self.allocation_ratio)


class Node(msgspec.Struct, frozen=True):
    uuid: Uuid
    host: str
    name: str
    zone: str
    enabled: bool
    up: bool
    #: Those of its root provider in Placement, by class.
    resources: dict[str, Inventory]

    @property
    def works(self) -> bool:
        return self.enabled and self.up


class Aggregate(msgspec.Struct, frozen=True):
    id: int
    name: str
    hosts: list[str]
    metadata: dict[str, str]


class Flavor(msgspec.Struct, frozen=True):
    id: str
    name: str
    resources: dict[str, Amount]
    #: Its ``clr:`` extra specs.
    extra_specs: dict[str, str]
    #: Who may use it. None if it is public.
    projects: list[str] | None = None


class Server(msgspec.Struct, frozen=True):
    """An instance that is on a host."""

    id: str
    name: str
    project: str
    host: str
    node: str
    created: str
    status: str
    #: Nova's task state, if a task is at work.
    task: str | None
    resources: dict[str, Amount]
    #: The ``clr:`` extra specs that its flavor had at launch.
    extra_specs: dict[str, str]
    #: Its ``clr:`` hints. None if the API does not show hints.
    hints: list[tuple[str, str]] | None
    #: The zone that it must stay in.
    zone: str | None = None


class Group(msgspec.Struct, frozen=True):
    id: str
    policy: str
    members: list[str]
    per_host: Amount = 1


class Cloud(msgspec.Struct, frozen=True):
    #: Seconds since 1970.
    taken: Annotated[int, msgspec.Meta(ge=0, le=2**34)]
    nodes: list[Node]
    aggregates: list[Aggregate]
    flavors: list[Flavor]
    servers: list[Server]
    groups: list[Group]
    #: Names by ID.
    projects: dict[str, str]
    #: The default quota on a server group's members. -1 is no limit.
    group_members: int
    #: Each project's parent. That of a top one is its domain.
    parents: dict[str, str] = {}


def flavor_resources(
    vcpus: int,
    memory_mb: int,
    disk_gb: int,
    swap_mb: int,
    extra_specs: Mapping[str, str],
) -> dict[str, int]:
    """What Nova asks of Placement for a flavor, whatever the image."""
    pinned = extra_specs.get('hw:cpu_policy') == 'dedicated'
    asked = {
        key.removeprefix('resources:'): int(value)
        for key, value in extra_specs.items()
        if key.startswith('resources:') and value.isdecimal()
    }
    if not asked.keys() & {'VCPU', 'PCPU'}:
        asked['PCPU' if pinned else 'VCPU'] = vcpus
    sizes = {
        'MEMORY_MB': memory_mb,
        'DISK_GB': disk_gb + math.ceil(swap_mb / 1024),
    }
    return {name: n for name, n in (sizes | asked).items() if n}
