"""Drop the hosts that a request can't need, where that is certain."""

from __future__ import annotations

from collections.abc import Sequence
import itertools

from nova.scheduler import filters
from nova.scheduler import host_manager
from oslo_config import cfg

from clr_scheduler import placement
from clr_scheduler.conf import startup
from clr_scheduler.nova_adapter import batch
from clr_scheduler.nova_adapter import usage

#: Once these pass a host, they pass it until the batch uses that very host,
#: or until an affinity group has its own.
_STEADY = {
    'AggregateIoOpsFilter',
    'AggregateNumInstancesFilter',
    'IoOpsFilter',
    'NUMATopologyFilter',
    'NumInstancesFilter',
    'PciPassthroughFilter',
    'ServerGroupAffinityFilter',
    'ServerGroupAntiAffinityFilter',
    startup.FILTER,
    startup.LABEL_FILTER,
}


class Narrowing:
    """Knows whether the enabled filters let a batch drop hosts."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        section = conf.filter_scheduler
        classes = filters.HostFilterHandler().get_matching_classes(
            section.available_filters
        )
        # Another filter might rule out a whole rack for the next instance.
        self.is_steady = all(
            each.run_filter_once_per_request
            or (
                each.__name__ in _STEADY
                and each.__module__.startswith(('nova.', 'clr_scheduler.'))
            )
            for each in classes
            if each.__name__ in section.enabled_filters
        )

    def is_safe(self, request: placement.Request) -> bool:
        """Return whether the filters keep passing the hosts that it keeps."""
        return self.is_steady or request.count == 1

    def rows(
        self,
        hosts: Sequence[host_manager.HostState],
        columns: placement.Hosts,
        ranking: placement.Ranking,
        state: batch.Batch,
    ) -> list[int]:
        """Return the ranking's rows, without those that can't be needed."""
        rows: list[int] = ranking.rows.tolist()
        first = state.instance is None
        safe = self.is_safe(state.request) if first else state.narrowed
        if state.search or not safe:
            return rows
        # Each instance of a batch leaves one host fewer to keep in reserve.
        kept = placement.needed(
            columns, state.request, ranking, state.taken.total()
        )
        needed = list(itertools.compress(rows, kept[ranking.rows].tolist()))
        if first:
            state.narrowed = len(needed) < len(
                rows
            ) and usage.vectors_cover_offers(hosts[row] for row in needed)
        return needed if state.narrowed else rows
