"""A gateway's settings: its children, its peers and their limits."""

from collections.abc import Mapping
import dataclasses
import functools
import pathlib

from clr_scheduler.federation import hosts
from clr_scheduler.federation import messages
from clr_scheduler.federation import vectors
from clr_scheduler.labels import lattice
from clr_scheduler.labels import policy as label_policy
from clr_scheduler.labels import task_filters


@dataclasses.dataclass(frozen=True)
class Cloud:
    """The settings of a child that is a cloud."""

    name: str
    #: An admin entry of clouds.yaml.
    entry: str
    flavors: tuple[str, ...]
    #: The cloud's name or ID for each name that peers may use.
    images: Mapping[str, str]
    #: None sets no limit beyond each peer's own.
    clearance: lattice.Label | None = None
    network: str | None = None
    zone: str | None = None

    def viewer(self, peer: 'Peer', clearance: lattice.Label) -> hosts.Viewer:
        """Return a peer as the viewer of this cloud, within a clearance."""
        return hosts.Viewer(
            clearance.meet(self.clearance or clearance), peer.tier
        )


@dataclasses.dataclass(frozen=True)
class Gateway:
    """The settings of a child that is another gateway."""

    name: str
    url: str
    certificate: bytes
    clearance: lattice.Label = dataclasses.field(default_factory=lattice.Label)


@dataclasses.dataclass(frozen=True)
class Grant:
    """A peer's projects in a cloud, and the hosts that it may not use."""

    #: Entries of clouds.yaml, one for each tenant at a time.
    projects: tuple[str, ...]
    omit_hosts: tuple[str, ...] = ()
    omit_aggregates: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True)
class Limits:
    """The most that one peer may ask for and hold."""

    #: Requests in a second.
    rate: int = 20
    tasks: int = 100
    tenants: int = 1
    share: float = 0.1
    vcpus: int = 16
    memory_mb: int = 65536
    disk_gb: int = 500

    @property
    def size(self) -> messages.Size:
        """The largest size of one task."""
        return messages.Size(self.vcpus, self.memory_mb, self.disk_gb)


@dataclasses.dataclass(frozen=True, eq=False)
class Peer:
    """A caller of this gateway, and what it may see and use."""

    name: str
    certificate: bytes
    clearance: lattice.Label = dataclasses.field(default_factory=lattice.Label)
    tier: str | None = None
    trusted: bool = False
    show_address: bool = False
    limits: Limits = Limits()
    clouds: Mapping[str, Grant] = dataclasses.field(default_factory=dict)
    gateways: tuple[str, ...] = ()
    omit_fields: frozenset[str] = frozenset()
    #: Each is KEY or KEY=VALUE.
    omit_labels: frozenset[str] = frozenset()
    pass_labels: frozenset[str] = frozenset()
    add_labels: vectors.Labels = dataclasses.field(default_factory=dict)

    @property
    def children(self) -> list[str]:
        """The names of the children that it may use."""
        return [*self.clouds, *self.gateways]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """The contents of gateway.yaml."""

    key: pathlib.Path
    database: str
    listen: tuple[str, int] = '127.0.0.1', 8470
    levels: lattice.Levels = lattice.DEFAULT_LEVELS
    min_hosts: int = vectors.MIN_HOSTS
    usage_seconds: int = 3600
    refresh_seconds: int = 30
    stale_seconds: int = 120
    launch_seconds: int = 600
    children: Mapping[str, Cloud | Gateway]
    peers: Mapping[str, Peer]
    filters: tuple[task_filters.TaskFilter, ...] = ()

    def grants(self, cloud: str) -> dict[str, Grant]:
        """Return each peer's grant in a cloud, by the peer's name."""
        return {
            name: peer.clouds[cloud]
            for name, peer in self.peers.items()
            if cloud in peer.clouds
        }

    @functools.cached_property
    def policy(self) -> label_policy.Policy:
        """The label policy for task filters, with each peer as a project."""
        projects = {
            label_policy.project_id(name): label_policy.Project(
                clearance=peer.clearance, tier=peer.tier, trusted=peer.trusted
            )
            for name, peer in self.peers.items()
        }
        return label_policy.Policy(self.levels, projects, self.filters)
