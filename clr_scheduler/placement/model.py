"""What placement knows about the hosts, the request and its settings."""

from collections.abc import Callable
from collections.abc import Mapping
import dataclasses
import enum
from typing import Any

import numpy as np
import numpy.typing as npt

from clr_scheduler.placement import hashing

Amounts = npt.NDArray[np.float64]
Indexes = npt.NDArray[np.intp]
Mask = npt.NDArray[np.bool_]
Column = npt.NDArray[Any]

#: The dimensions of a capacity vector, under their names in Placement.
RESOURCES = ('VCPU', 'MEMORY_MB', 'DISK_GB', 'PCPU')
#: A host with any other class has a device.
PLAIN_CLASSES = frozenset(['VCPU', 'MEMORY_MB', 'DISK_GB'])
_MERGE_CPUS = np.array(
    [[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 0, 0]], dtype=float
)


def vector(amounts: Mapping[str, float]) -> Amounts:
    """Lay out amounts by resource class, leaving out all other classes."""
    return np.array([amounts.get(name, 0) for name in RESOURCES], dtype=float)


def merge_cpus(amounts: Amounts) -> Amounts:
    """Sum capacity vectors into CPUs of both kinds, RAM and disk."""
    return np.asarray(amounts @ _MERGE_CPUS)


class Draw(enum.StrEnum):
    """The values of ``draw``."""

    SHARDED = 'sharded'
    UNIFORM = 'uniform'


class Spill(enum.StrEnum):
    """The values of ``spill``."""

    ALLOW = 'allow'
    REFUSE = 'refuse'


class TenantKind(enum.StrEnum):
    """The values of ``tenant``."""

    PROJECT = 'project'
    DOMAIN = 'domain'


class Step(enum.IntEnum):
    """What a host is to a shard. The sharded draw tries them in this order."""

    #: A home host that holds only this shard.
    HOME = 1
    EMPTY_HOME = 2
    #: A host of another home that holds only this shard.
    BORROWED = 3
    #: An empty host of another home.
    EMPTY = 4
    #: It holds several shards already. This and the next are a spill.
    MIXED = 5
    #: It holds one other shard.
    FOREIGN = 6


class Health(enum.IntEnum):
    """What a host's failed builds mean to one tenant."""

    #: Its last build succeeded, or it is due for another try.
    GOOD = 0
    #: It failed a build, for one other tenant as far as is known.
    SUSPECT = 1
    #: It failed this tenant's build.
    FAILED = 2
    #: It failed the builds of two tenants.
    BROKEN = 3
    #: It failed those of ``failures.WITNESSES`` established tenants.
    DEAD = 4


class GroupPolicy(enum.StrEnum):
    """The policies of Nova's server groups."""

    AFFINITY = 'affinity'
    ANTI_AFFINITY = 'anti-affinity'
    SOFT_AFFINITY = 'soft-affinity'
    SOFT_ANTI_AFFINITY = 'soft-anti-affinity'

    @classmethod
    def parse(cls, name: str | None) -> 'GroupPolicy | None':
        """Return the policy of that name. An old group can lack one."""
        return cls(name) if name and name in list(cls) else None


#: The policies that put a group's members on one host.
TOGETHER = GroupPolicy.AFFINITY, GroupPolicy.SOFT_AFFINITY
#: The policies that put them on different hosts.
APART = GroupPolicy.ANTI_AFFINITY, GroupPolicy.SOFT_ANTI_AFFINITY
#: Nova's default quota on the members of a server group.
GROUP_QUOTA = 10
#: Why a tenant that hoards is kept off a host.
HOARDING = 'its tenant is alone on many hosts that are under half full'


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """The options of ``[clr_scheduler]`` that placement uses."""

    #: λ
    open_hosts: int = 32
    draw: Draw = Draw.SHARDED
    #: k
    hosts_per_project: int = 2
    secret: bytes = dataclasses.field(default=b'', repr=False)
    #: The paper's unit vector. A host closes once it no longer fits.
    largest_flavor: Amounts | None = None
    spill: Spill = Spill.ALLOW
    tenant: TenantKind = TenantKind.PROJECT
    #: 0 turns probation off.
    probation_days: float = 7
    #: A host with more is crowded. 0 packs hosts fully.
    vcpus_per_core: float = 2
    #: Nova's ``max_concurrent_builds``. A host with so many is busy.
    concurrent_builds: int = 10

    @property
    def shards(self) -> int:
        """S: how many shards the established tenants are in."""
        return max(self.open_hosts // self.hosts_per_project, 1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Request:
    """The instance that is being placed."""

    project: str
    #: Its tenant's, from ``tenants.shard_of``.
    shard: int = 0
    #: What one instance takes.
    demand: Amounts
    #: How many instances the batch holds.
    count: int = 1
    group: GroupPolicy | None = None
    group_id: str = ''
    #: How many members of an anti-affinity group one host may hold.
    members_per_host: int = 1
    #: How many earlier members of a group that keeps apart have no host yet.
    ahead: int = 0
    #: An administrator has named the host, so nothing forbids it.
    directed: bool = False
    #: Whether its tenant has reached ``hoarding.limit``. That takes hosts that
    #: the request does not fit, so it can't be told from the Hosts.
    is_hoarding: Callable[[], bool] = lambda: False
    #: How many hosts a failed build may go on to.
    alternates: int = 0

    @property
    def headroom(self) -> int:
        """How many members the first of an affinity group wants room for."""
        return max(GROUP_QUOTA, self.count)

    @property
    def group_sizes(self) -> tuple[int, ...]:
        """How many instances one host may have to take: now, and in time."""
        return (self.count, self.headroom) if self.group in TOGETHER else ()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Hosts:
    """The hosts that every other filter passed, one row each.

    An optional column that is None is zero or false for every host.
    """

    #: Node UUIDs, as ASCII bytes.
    node: npt.NDArray[np.bytes_]
    #: Gives the capacity and the usage of some rows, with allocation ratios
    #: applied and this batch included. Reading them is most of the cost of a
    #: decision, and few rows need it.
    vectors: Callable[[Indexes], tuple[Amounts, Amounts]]
    #: Whose each host is, from ``tenants.shard_of_host``, this batch included.
    shard: Column
    running: Mask
    #: ``hashing.of_nodes``, if the caller has kept it.
    node_hash: hashing.Hashes | None = None
    #: It looks empty, but was lately drawn for another shard.
    promised: Mask | None = None
    #: The part of the pool that is empty, if these are only some of its hosts.
    empty_share: float | None = None
    #: Placement had room for one instance before the batch began.
    offered: Mask | None = None
    #: Placement has since turned down a claim by this batch.
    refused: Mask | None = None
    #: How many instances of this batch the host has taken.
    placed: Column | None = None
    #: How many of the project's instances it holds, this batch included.
    own: Column | None = None
    #: How many other members of the request's server group it holds or awaits.
    members: Column | None = None
    #: How many members the task filters would let it take.
    allowance: Column | None = None
    #: It is outside the cell that a moving instance comes from.
    remote: Mask | None = None
    #: It is not one of the hosts reserved for the instance's tier.
    fallback: Mask | None = None
    #: Hosts with higher scores open first.
    score: Column | None = None
    #: Gives the sum of the operator's weighers for some rows.
    weigh: Callable[[Indexes], Amounts] | None = None
    #: As the node reports them. They order retries, alternates and bare metal.
    failed_builds: Column | None = None
    #: Its Health, from ``failures``.
    health: Column | None = None
    #: How many builds it has in flight, this batch included.
    builds: Column | None = None
    #: Its shared CPUs, before the allocation ratio.
    cores: Column | None = None
    #: How many kinds of device it has. All have those that are asked for.
    devices: Column | None = None
    #: How many kinds three quarters of the pool have.
    usual_devices: int = 0
    #: What it takes for each affinity group on it to add a member.
    growth: Amounts | None = None
    #: Equal values mean the same cell.
    cell: Column | None = None

    def __len__(self) -> int:
        return len(self.node)

    @property
    def rows(self) -> Indexes:
        """The index of every row."""
        return np.arange(len(self))

    def hashes(self, secret: bytes) -> hashing.Hashes:
        """Return each node's keyed hash."""
        if self.node_hash is None:
            return hashing.of_nodes(secret, self.node)
        return self.node_hash
