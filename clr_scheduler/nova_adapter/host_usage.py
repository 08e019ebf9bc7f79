"""Give task filters the hosts' usage, with launches in flight counted."""

from __future__ import annotations

from collections.abc import Callable
from collections.abc import Collection
from collections.abc import Sequence
import dataclasses

from nova.scheduler import host_manager
import numpy as np

from clr_scheduler import placement
from clr_scheduler.labels import system_vector
from clr_scheduler.nova_adapter import allocations
from clr_scheduler.nova_adapter import summaries
from clr_scheduler.nova_adapter import usage
from clr_scheduler.placement import model

HostStates = Sequence[host_manager.HostState]
#: Tells which of some projects are trusted.
Trusted = Callable[[Collection[str]], Collection[str]]

_NOTHING = {'capacity': 0, 'used': 0}


class Reader:
    """Reads the usage from before one request, at most once for each host.

    :param demand: What one of the request's instances takes.
    :param get_summaries: Gives Placement's summaries of some nodes, or None
        if their HostStates must do.
    """

    def __init__(
        self,
        demand: model.Amounts,
        trusted: Trusted,
        get_summaries: Callable[[HostStates], summaries.Summaries | None],
    ) -> None:
        self._demand, self._trusted = demand, trusted
        self._get_summaries = get_summaries
        #: A row of capacity, and a row of what is used.
        self._amounts: dict[host_manager.HostState, model.Amounts] = {}
        #: The untrusted projects' amounts, and then the number of instances.
        self._tenants: dict[host_manager.HostState, list[float]] = {}
        #: The hosts whose usage came from Placement, by UUID.
        self.from_placement: dict[str, host_manager.HostState] = {}

    def usage(self, hosts: HostStates) -> system_vector.Usage:
        """Return the usage of these hosts, to be read when it is needed."""
        return system_vector.Usage(
            size=lambda: placement.merge_cpus(
                usage.vectors(hosts, self._demand)[0]
            ),
            capacity=lambda: self._read_amounts(hosts)[:, 0],
            used=lambda: self._read_amounts(hosts)[:, 1],
            untrusted=lambda: self._read_tenants(hosts)[:, :3],
            instances=lambda: self._read_tenants(hosts)[:, 3],
        )

    def usage_now(
        self, host: host_manager.HostState, without: str
    ) -> system_vector.Usage:
        """Read one host's usage again, leaving out one instance's claim."""
        claims = allocations.claimed(host.uuid, without)
        trusted = self._trusted({each.project for each in claims.values()})
        tenants = np.array([_tenants(claims.values(), trusted)])
        return dataclasses.replace(
            self.usage([host]),
            used=lambda: np.array([allocations.total(claims.values())]),
            untrusted=lambda: tenants[:, :3],
            instances=lambda: tenants[:, 3],
        )

    def _read_amounts(self, hosts: HostStates) -> model.Amounts:
        if new := [host for host in hosts if host not in self._amounts]:
            known = self._get_summaries(new)
            for host in new:
                self._amounts[host] = placement.merge_cpus(
                    self._amounts_of(host, known)
                )
        return np.array([self._amounts[host] for host in hosts])

    def _amounts_of(
        self, host: host_manager.HostState, known: summaries.Summaries | None
    ) -> model.Amounts:
        resources = known.resources(host.uuid) if known else {}
        if 'MEMORY_MB' not in resources:
            return self._reported(host)
        self.from_placement[host.uuid] = host
        table = np.array(
            [
                [
                    resources.get(name, _NOTHING)[field]
                    for name in placement.RESOURCES
                ]
                for field in ('capacity', 'used')
            ],
            dtype=float,
        )
        if 'DISK_GB' not in resources:
            # Its disks are in a shared pool.
            table[:, usage.DISK] = self._reported(host)[:, usage.DISK]
        return table

    def _reported(self, host: host_manager.HostState) -> model.Amounts:
        (size,), (used,) = usage.vectors([host], self._demand)
        placed = usage.placed_by_batch(host)
        used = used - placed * self._demand
        # A node reports what is reserved as used. Only an empty one shows
        # how much that is.
        if host.num_instances == placed:
            return np.array([size - used, np.zeros_like(used)])
        return np.array([size, used])

    def _read_tenants(self, hosts: HostStates) -> model.Amounts:
        if new := [host for host in hosts if host not in self._tenants]:
            used = dict(zip(new, self._read_amounts(new)[:, 1], strict=True))
            shares = allocations.shares(
                {h: used[h] for h in new if h.uuid in self.from_placement}
            )
            trusted = self._trusted(
                {each.project for found in shares.values() for each in found}
                | {
                    p
                    for h in new
                    if h not in shares
                    for p in usage.projects(h)
                }
            )
            for host in new:
                self._tenants[host] = (
                    _tenants(shares[host], trusted)
                    if host in shares
                    else _reported_tenants(host, used[host], trusted)
                )
        return np.array([self._tenants[host] for host in hosts])


def _tenants(
    shares: Collection[allocations.Share], trusted: Collection[str]
) -> list[float]:
    untrusted = (each for each in shares if each.project not in trusted)
    return [
        *allocations.total(untrusted),
        sum(each.instances for each in shares),
    ]


def _reported_tenants(
    host: host_manager.HostState, used: model.Amounts, trusted: Collection[str]
) -> list[float]:
    """Count all of a host's load as untrusted, if any of it is."""
    clean = all(project in trusted for project in usage.projects(host))
    return [
        *(np.zeros_like(used) if clean else used),
        host.num_instances - usage.placed_by_batch(host),
    ]
