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

    def resources(self, node: str) -> Mapping[str, Mapping[str, int]]:
        """Return a node's capacity and usage by class, or nothing."""
        return dict(self._by_provider.get(node, {}).get('resources', {}))

    def running(self, nodes: Sequence[str]) -> model.Mask:
        """Return which nodes Placement holds anything on."""
        return np.array(
            [
                any(
                    each['used']
                    for each in self._by_provider[node]['resources'].values()
                )
                for node in nodes
            ],
            dtype=bool,
        )

    def vectors(
        self, nodes: Sequence[str]
    ) -> tuple[model.Amounts, model.Amounts]:
        """Return capacity and usage, as they were before the batch."""
        numbers = [
            self._by_provider[node]['resources'].get(name, _NONE)[field]
            for node in nodes
            for field in ('capacity', 'used')
            for name in placement.RESOURCES
        ]
        table = np.array(numbers, dtype=float).reshape(
            -1, 2, len(placement.RESOURCES)
        )
        return table[:, 0], table[:, 1]

    def roots(self) -> list[str]:
        """Return the UUIDs of the compute nodes."""
        return [
            provider
            for provider, summary in self._by_provider.items()
            if summary['parent_provider_uuid'] is None
        ]

    def special_classes(self) -> dict[str, int]:
        """Count each node's classes but vCPU, RAM and disk, nested or not."""
        classes = collections.defaultdict(set)
        for each in self._by_provider.values():
            classes[each['root_provider_uuid']].update(each['resources'])
        return {
            node: len(found - model.PLAIN_CLASSES)
            for node, found in classes.items()
        }

    def hosts(self, nodes: Sequence[str], **columns: Any) -> placement.Hosts:
        """Lay out these nodes for placement, without their HostStates."""
        return placement.Hosts(
            node=np.array(nodes, dtype=np.bytes_),
            vectors=lambda rows: self.vectors(
                [nodes[row] for row in rows.tolist()]
            ),
            running=self.running(nodes),
            offered=np.ones(len(nodes), dtype=bool),
            **columns,
        )


#: Only clr-nova-scheduler can hand over those that Nova got for a request.
OF = per_request.PerRequest[Summaries | None](lambda: None)
