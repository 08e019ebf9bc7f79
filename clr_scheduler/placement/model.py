"""What placement knows about the hosts, the request and its settings."""

from collections.abc import Callable
from collections.abc import Mapping
import dataclasses
import enum
from typing import Any
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

Amounts = npt.NDArray[np.float64]
Indexes = npt.NDArray[np.intp]
Mask = npt.NDArray[np.bool_]
Column = npt.NDArray[Any]

#: The dimensions of a capacity vector, under their names in Placement.
RESOURCES = ('VCPU', 'MEMORY_MB', 'DISK_GB', 'PCPU')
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
    SHARDED = 'sharded'
    UNIFORM = 'uniform'


class GroupPolicy(enum.StrEnum):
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
#: Nova's default quota on the members of a server group.
GROUP_QUOTA = 10


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    #: λ
    open_hosts: int = 32
    draw: Draw = Draw.SHARDED
    #: k
    hosts_per_project: int = 2
    secret: bytes = dataclasses.field(default=b'', repr=False)
    #: The paper's unit vector. A host closes once it no longer fits.
    largest_flavor: Amounts | None = None

    @property
    def max_open_hosts(self) -> int:
        """The largest size that the open set can take."""
        # The cap lets the hosts behind it drain when load falls.
        return self.open_hosts * (3 if self.draw is Draw.SHARDED else 1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Request:
    project: str
    #: What one instance takes.
    demand: Amounts
    #: How many instances the batch holds.
    count: int = 1
    group: GroupPolicy | None = None
    group_id: str = ''
    #: Other instances of the batch or the server group already have hosts.
    follows: bool = False
    #: Whether the project has another instance on any host, even a full one.
    #: It may be slow, so it is asked only when the answer matters.
    has_instances: Callable[[], bool] = lambda: False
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
    running: Mask
    #: Placement had room for one instance before the batch began.
    offered: Mask | None = None
    #: Placement has since turned down a claim by this batch.
    refused: Mask | None = None
    #: How many instances of this batch the host has taken.
    placed: Column | None = None
    #: It holds an instance of the request's project, this batch included.
    own: Mask | None = None
    #: How many other members of the request's server group it holds.
    members: Column | None = None
    #: How many members the task filters would let it take.
    allowance: Column | None = None
    #: It is outside the cell that a moving instance comes from.
    remote: Mask | None = None
    #: It is not one of the hosts reserved for the instance's tier.
    fallback: Mask | None = None
    #: Hosts with higher scores open first.
    score: Column | None = None
    failed_builds: Column | None = None
    #: Equal values mean the same cell.
    cell: Column | None = None

    def __len__(self) -> int:
        return len(self.node)

    @property
    def rows(self) -> Indexes:
        return np.arange(len(self))


class Offer(NamedTuple):
    #: The hosts to draw from, and then those to fall back on.
    rows: Indexes
    #: One for each of the first rows, which are drawn in proportion to them.
    weights: Amounts
