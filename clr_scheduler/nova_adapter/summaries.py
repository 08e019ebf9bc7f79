"""Read hosts' capacity and usage from Placement's provider summaries."""

import collections
from collections.abc import Mapping
from collections.abc import Sequence
from typing import Any

import numpy as np

from clr_scheduler import placement
from clr_scheduler.nova_adapter import per_request
from clr_scheduler.placement import model

#: If a host was offered despite lacking a class, another provider gives it.
_NONE = {'capacity': np.inf, 'used': 0}


class Summaries:
    """Providers' capacity and usage, as Placement gave them.

    Unlike a HostState's, they include claims that no node has reported yet.
    """

    def __init__(self, by_provider: Mapping[str, Any]) -> None:
        self._by_provider = by_provider
        self._rows: dict[str, model.Amounts] = {}

    def resources(self, node: str) -> Mapping[str, Mapping[str, int]]:
        """Return a node's capacity and usage by class, or nothing."""
        return dict(self._by_provider.get(node, {}).get('resources', {}))

    def running(self, nodes: Sequence[str]) -> model.Mask:
        """Return which nodes Placement holds anything on."""
        return np.array([self._row(node)[-1] for node in nodes], dtype=bool)

    def vectors(
        self, nodes: Sequence[str]
    ) -> tuple[model.Amounts, model.Amounts]:
        """Return capacity and usage, as they were before the batch."""
        size = len(placement.RESOURCES)
        table = np.array(list(map(self._row, nodes))).reshape(-1, 2 * size + 1)
        return table[:, :size], table[:, size:-1]

    def _row(self, node: str) -> model.Amounts:
        """Return a node's capacity, its usage, and whether it has any."""
        if node not in self._rows:
            resources = self._by_provider[node]['resources']
            numbers = [
                resources.get(name, _NONE)[field]
                for field in ('capacity', 'used')
                for name in placement.RESOURCES
            ]
            running = any(each['used'] for each in resources.values())
            self._rows[node] = np.array([*numbers, running], dtype=float)
        return self._rows[node]

    def unclaimed(self) -> set[str]:
        """Return the providers on which Placement holds nothing."""
        return {
            provider
            for provider, each in self._by_provider.items()
            if not any(r['used'] for r in each['resources'].values())
        }

    def special_classes(self) -> dict[str, int]:
        """Count each node's classes but vCPU, RAM and disk, nested or not."""
        classes = collections.defaultdict(set)
        for each in self._by_provider.values():
            classes[each['root_provider_uuid']].update(each['resources'])
        return {
            node: len(found - model.PLAIN_CLASSES)
            for node, found in classes.items()
        }


#: Only clr-nova-scheduler can hand over those that Nova got for a request.
OF = per_request.PerRequest[Summaries | None](lambda: None)
