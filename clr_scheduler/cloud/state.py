"""What is known of a cloud at one time. A snapshot holds exactly this.

Only the fields named here are kept, so no credential, metadata or user data
gets in. A change to them needs a new version in ``snapshot``.
"""

import collections
from collections.abc import Mapping
import datetime
import math
from typing import Annotated

import msgspec

Amount = Annotated[int, msgspec.Meta(ge=0, le=2**53)]
#: Seconds since 1970.
Time = Annotated[int, msgspec.Meta(ge=0, le=2**34)]
Uuid = Annotated[str, msgspec.Meta(pattern='^[0-9a-fA-F-]{32,36}$')]
Pairs = tuple[tuple[str, str], ...]

#: How Nova's fault starts when the scheduler found no host.
NO_VALID_HOST = 'No valid host'
#: For so long, a failed build is taken to tell of its host.
FAILURE_SECONDS = 86400

_TYING_SPECS = (
    'pci_passthrough:alias',
    'accel:device_profile',
    'hw:mem_encryption',
)


class Inventory(msgspec.Struct, frozen=True, omit_defaults=True):
    """How much a node has and uses of one resource class."""

    total: Amount
    reserved: Amount
    allocation_ratio: Annotated[float, msgspec.Meta(ge=0, le=1e12)]
    max_unit: Amount
    used: Amount
    min_unit: Amount = 1
    step_size: Annotated[int, msgspec.Meta(ge=1)] = 1

    @property
    def capacity(self) -> int:
        """How much Placement lets instances take."""
        return int((self.total - self.reserved) * self.allocation_ratio)

    def gives(self, amount: int) -> bool:
        """Return whether Placement would grant one claim of this size."""
        most = min(self.max_unit, self.capacity - self.used)
        return self.min_unit <= amount <= most and not amount % self.step_size


class Node(msgspec.Struct, frozen=True, omit_defaults=True):
    """A compute node."""

    uuid: Uuid
    host: str
    name: str
    zone: str
    enabled: bool
    up: bool
    #: Those of its root provider in Placement, by class.
    resources: dict[str, Inventory]
    traits: list[str] = []
    #: Its hypervisor's type and its CPUs' architecture.
    kind: str = ''
    #: Its hypervisor's version.
    version: Amount = 0

    @property
    def works(self) -> bool:
        """Whether its service is enabled and up."""
        return self.enabled and self.up


class Provider(msgspec.Struct, frozen=True):
    """A resource provider that is nested in a node, or shared among some."""

    #: The UUIDs of the nodes that can use it.
    nodes: list[str]
    traits: list[str]
    resources: dict[str, Inventory]
    shared: bool = False


class Aggregate(msgspec.Struct, frozen=True):
    """A host aggregate, without its UUID, which may be the shards' key."""

    id: int
    name: str
    hosts: list[str]
    metadata: dict[str, str]


class Shape(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a flavor, an image and some hints ask of a host, labels aside."""

    #: The flavor's name.
    flavor: str
    vcpus: Amount
    #: From ``flavor_resources``.
    resources: tuple[tuple[str, Amount], ...]
    #: The extra specs and image properties that Nova's scheduler reads.
    specs: Pairs = ()
    image: Pairs = ()
    #: Whether the image's traits are known.
    image_seen: bool = False
    #: The names of the hints that are for Nova's own filters.
    hints: tuple[str, ...] = ()


class Image(msgspec.Struct, frozen=True):
    """An image, with the properties that Nova's scheduler reads."""

    id: str
    name: str
    properties: Pairs


class Flavor(msgspec.Struct, frozen=True):
    """A flavor, with the resources that it asks of Placement."""

    id: str
    name: str
    resources: dict[str, Amount]
    #: Its ``clr:`` extra specs.
    extra_specs: dict[str, str]
    #: Who may use it. None if it is public.
    projects: list[str] | None = None
    shape: Shape | msgspec.UnsetType = msgspec.UNSET


class Server(msgspec.Struct, frozen=True):
    """An instance. Its host and node are empty if it is on none."""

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
    #: The extra spec of its flavor that rules out live migration, if any.
    tied_by: str | msgspec.UnsetType = msgspec.UNSET
    shape: Shape | msgspec.UnsetType = msgspec.UNSET
    #: Nova's message on why it is in ERROR.
    fault: str | msgspec.UnsetType = msgspec.UNSET
    #: The hosts that failed to build it, if that was looked up.
    failed_on: list[str] | msgspec.UnsetType = msgspec.UNSET

    def created_since(self, time: float) -> bool:
        """Return whether it is known to be no older than that."""
        try:
            return seconds(self.created) >= time
        except ValueError:
            return False


class Group(msgspec.Struct, frozen=True):
    """A server group that has members."""

    id: str
    policy: str
    members: list[str]
    per_host: Amount = 1


class Migration(msgspec.Struct, frozen=True):
    """A move that has not ended, such as a resize that is not confirmed."""

    project: str
    #: The host and node of its source and, once chosen, of its destination.
    nodes: list[tuple[str, str]]


class Build(msgspec.Struct, frozen=True):
    """One try to build an instance on a host."""

    #: When the instance was asked for, as ``Server.created`` has it.
    created: str
    host: str
    project: str
    failed: bool


class Stay(msgspec.Struct, frozen=True):
    """The time that an instance spent on one node."""

    server: str
    project: str
    #: Both are empty if it has no node, as after a failed build.
    host: str
    node: str
    start: Time
    #: None if it is still there.
    end: Time | None
    resources: dict[str, Amount]
    #: It came by a move, and not by its launch.
    moved_in: bool = False
    #: It left by a move, and not by its deletion.
    moved_out: bool = False
    #: The ID of its server group, if any.
    group: str = ''
    #: Its flavor asks for something that only some hosts may have.
    special: bool = False


class Recent(msgspec.Struct, frozen=True):
    """The stays of each instance that was launched, moved or deleted."""

    since: Time
    stays: list[Stay]


class Cloud(msgspec.Struct, frozen=True):
    """The state of a whole cloud."""

    taken: Time
    nodes: list[Node]
    aggregates: list[Aggregate]
    flavors: list[Flavor]
    servers: list[Server]
    groups: list[Group]
    #: Names by ID, with ``@domain`` after those that are not unique.
    projects: dict[str, str]
    #: The default quota on a server group's members. -1 is no limit.
    group_members: int
    #: Each project's parent. That of a top one is its domain.
    parents: dict[str, str] = {}
    migrations: list[Migration] = []
    #: When each project's oldest known instance was created.
    first_launches: dict[str, Time] = {}
    #: Deleted instances count there for projects with none older than this.
    history_days: Annotated[float, msgspec.Meta(ge=0)] = 0
    recent: Recent | msgspec.UnsetType = msgspec.UNSET
    #: UNSET if neither these nor traits and shapes are known.
    providers: list[Provider] | msgspec.UnsetType = msgspec.UNSET
    #: UNSET if Glance did not answer.
    images: list[Image] | msgspec.UnsetType = msgspec.UNSET
    #: The instances that are on no host. ``servers`` has the others.
    unplaced: list[Server] | msgspec.UnsetType = msgspec.UNSET
    #: Recent builds of deleted instances, if any of those failed.
    deleted_builds: list[Build] | msgspec.UnsetType = msgspec.UNSET


def moved(cloud: Cloud, to: Mapping[str, Node]) -> Cloud:
    """Return a cloud with some instances, given by ID, on other nodes."""
    replace, servers = msgspec.structs.replace, []
    change = collections.Counter[tuple[str, str, str]]()
    for each in cloud.servers:
        if node := to.get(each.id):
            for name, amount in each.resources.items():
                change[each.host, each.node, name] -= amount
                change[node.host, node.name, name] += amount
            each = replace(each, host=node.host, node=node.name)
        servers.append(each)
    nodes = [
        replace(
            node,
            resources={
                name: replace(
                    each, used=each.used + change[node.host, node.name, name]
                )
                for name, each in node.resources.items()
            },
        )
        for node in cloud.nodes
    ]
    return replace(cloud, servers=servers, nodes=nodes)


def told_apart(
    names: Mapping[str, str],
    parents: Mapping[str, str],
    domains: Mapping[str, str],
) -> dict[str, str]:
    """Return projects' names, with ``@domain`` after each that is not unique.

    A domain whose name is not known goes by its ID.
    """
    counts = collections.Counter(names.values())

    def domain(key: str) -> str:
        seen = set()
        while key in parents and key not in seen:
            seen.add(key)
            key = parents[key]
        return domains.get(key, key)

    return {
        key: name if counts[name] == 1 else f'{name}@{domain(key)}'
        for key, name in names.items()
    }


def seconds(timestamp: str) -> int:
    """Turn one of the compute API's times into seconds since 1970."""
    return int(datetime.datetime.fromisoformat(timestamp).timestamp())


def tied_by(extra_specs: Mapping[str, str]) -> str | msgspec.UnsetType:
    """Return an extra spec with which Nova does not live-migrate, if any."""
    for key in _TYING_SPECS:
        if extra_specs.get(key, '').lower() not in ('', 'false', 'no', '0'):
            return key
    # With the other kinds of security, Nova can take the vTPM's secret along.
    security = extra_specs.get('hw:tpm_secret_security', 'user')
    if extra_specs.get('hw:tpm_version') and security == 'user':
        return 'hw:tpm_version'
    return msgspec.UNSET


def flavor_resources(
    vcpus: int,
    memory_mb: int,
    disk_gb: int,
    swap_mb: int,
    extra_specs: Mapping[str, str],
) -> dict[str, int]:
    """Return what Nova asks of Placement for a flavor, whatever the image."""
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
