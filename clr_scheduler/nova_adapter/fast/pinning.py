"""Count pinned CPUs on hosts for which Placement has none.

Without ``cpu_dedicated_set``, a host's CPUs can be pinned but are all VCPU in
Placement. Only Nova's fallback query finds such a host.
"""

from __future__ import annotations

from collections.abc import Mapping
from collections.abc import Sequence
from typing import Any

from nova.scheduler import host_manager
import numpy as np

from clr_scheduler import placement
from clr_scheduler.nova_adapter import summaries
from clr_scheduler.nova_adapter import usage
from clr_scheduler.placement import model

_PCPU = placement.RESOURCES.index('PCPU')


class Summaries(summaries.Summaries):
    """Placement's summaries, with missing pinned CPUs taken from reports."""

    def __init__(self, by_provider: Mapping[str, Any]) -> None:
        super().__init__(by_provider)
        #: How many CPUs each node can pin, and how many it has pinned.
        self._reported: dict[str, tuple[float, float]] = {}

    def add_reports(
        self, hosts: Sequence[host_manager.HostState], demand: model.Amounts
    ) -> None:
        """Read new HostStates, if the request has CPUs pinned."""
        if demand[_PCPU]:
            capacity, used = usage.vectors(hosts, demand)
            self._reported |= {
                host.uuid: (capacity[row, _PCPU], used[row, _PCPU])
                for row, host in enumerate(hosts)
            }

    def vectors(
        self, nodes: Sequence[str]
    ) -> tuple[model.Amounts, model.Amounts]:
        """Return capacity and usage, as they were before the batch."""
        capacity, used = super().vectors(nodes)
        if self._reported:
            for row in np.flatnonzero(np.isinf(capacity[:, _PCPU])).tolist():
                found = self._reported[nodes[row]]
                capacity[row, _PCPU], used[row, _PCPU] = found
        return capacity, used
