"""Nova's scheduler manager, made to go only as far down the order as it must.

Placement's summaries give the order before any HostState exists. Filters can
only take hosts out of that order. So once more hosts have passed than the open
set and the batch can use, the rest can't change the decision.
"""

from __future__ import annotations

from collections.abc import Iterable
from collections.abc import Iterator
import copy
import inspect
import itertools
from typing import Any

from nova import context as nova_context
from nova import exception as nova_exception
from nova import objects
from nova.scheduler import host_manager
from nova.scheduler import manager
from oslo_config import cfg

from clr_scheduler import conf
from clr_scheduler.common import exception
from clr_scheduler.conf import options
from clr_scheduler.conf import startup
from clr_scheduler.nova_adapter import batch
from clr_scheduler.nova_adapter import convert
from clr_scheduler.nova_adapter import decision_log
from clr_scheduler.nova_adapter import label_filter
from clr_scheduler.nova_adapter import per_request
from clr_scheduler.nova_adapter import preferences
from clr_scheduler.nova_adapter import summaries
from clr_scheduler.nova_adapter.fast import claims
from clr_scheduler.nova_adapter.fast import host_state
from clr_scheduler.nova_adapter.fast import launcher
from clr_scheduler.nova_adapter.fast import records
from clr_scheduler.nova_adapter.fast import search

CONF = cfg.CONF

HostStates = list[host_manager.HostState]

#: None for a rebuild, which does not ask Placement.
_SEARCH = per_request.PerRequest[search.Search | None](lambda: None)
_IS_RETRY = per_request.PerRequest(lambda: False)


def _check_nova() -> None:
    """Refuse a Nova in which the methods that we replace have changed.

    A Nova from Git has the last release's number, so that does not tell.
    """
    for owner, name, parameters in (
        (manager.SchedulerManager, '_schedule', 'context spec_obj'),
        (
            manager.SchedulerManager,
            '_get_all_host_states',
            'context spec_obj provider_summaries',
        ),
        (
            manager.SchedulerManager,
            '_get_sorted_hosts',
            'spec_obj host_states index',
        ),
        (
            host_manager.HostManager,
            '_get_computes_for_cells',
            'context cells compute_uuids',
        ),
        (host_manager.HostState, '_update_from_compute_node', 'compute'),
    ):
        method = getattr(owner, name, lambda: None)
        found = list(inspect.signature(method).parameters)[1:]
        # The rest of _schedule's arguments are passed on untouched.
        if (found[:2] if name == '_schedule' else found) != parameters.split():
            raise exception.InvalidConfiguration(
                [
                    f'This Nova has changed {owner.__name__}.{name}.',
                    launcher.REMEDY,
                ]
            )


class FastSchedulerManager(manager.SchedulerManager):  # type: ignore[misc]
    """Nova's manager, which builds only the HostStates that it needs."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        """Give Nova's own manager in shadow, where Nova does the placing."""
        conf.register_opts(CONF)
        if options.is_shadow(CONF, 'mode'):
            return manager.SchedulerManager(*args, **kwargs)
        return super().__new__(cls)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        _check_nova()
        if startup.FILTER not in CONF.filter_scheduler.enabled_filters:
            raise exception.InvalidConfiguration(
                [
                    f'[filter_scheduler] enabled_filters lacks '
                    f'{startup.FILTER}, which clr-nova-scheduler needs. '
                    f'Add it, or run nova-scheduler.'
                ]
            )
        # The limit only bounds the HostStates, and it would cut the order.
        CONF.set_override('max_placement_results', None, 'scheduler')
        super().__init__(*args, **kwargs)
        self.host_manager._get_computes_for_cells = records.computes_for_cells
        self.host_manager.host_state_cls = host_state.LazyHostState
        *others, self._open_filter = self.host_manager.enabled_filters
        self._label_filter = self.host_manager.filter_obj_map.get(
            startup.LABEL_FILTER
        )
        # This copy only filters, so its caches may go stale.
        self._other_filters = copy.copy(self.host_manager)
        self._other_filters.enabled_filters = others

    @property
    def placement_client(self) -> Any:
        """Nova's client, through which each claim is checked again."""
        return claims.CheckingClient(super().placement_client)

    def _schedule(
        self,
        context: nova_context.RequestContext,
        spec_obj: objects.RequestSpec,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        # Scheduling changes the spec, so a second try needs one from before.
        untouched = spec_obj.obj_clone()
        try:
            return super()._schedule(context, spec_obj, *args, **kwargs)
        except nova_exception.NoValidHost:
            if not ((first := _SEARCH[spec_obj]) and first.stopped_early):
                raise
        # Other requests won the claims, but hosts further down may have room.
        _IS_RETRY[untouched] = True
        return super()._schedule(context, untouched, *args, **kwargs)

    def _get_all_host_states(
        self,
        context: nova_context.RequestContext,
        spec_obj: objects.RequestSpec,
        provider_summaries: dict[str, Any] | None,
    ) -> Iterable[host_manager.HostState]:
        def build(nodes: list[str] | None) -> HostStates:
            hosts = list(
                self.host_manager.get_host_states_by_uuids(
                    context, nodes, spec_obj
                )
            )
            for host in hosts:
                # Nova adds a group's members to this dict, which it shares
                # between requests. A second try must not find them there.
                host.instances = dict(host.instances)
            return hosts

        if provider_summaries is None:
            # A rebuild does not ask Placement.
            return build(None)
        known = summaries.OF[spec_obj] = summaries.Summaries(
            provider_summaries
        )
        placer = self._open_filter.placer
        try:
            state = placer.begin(spec_obj)
            if state.occupancy.shards.matter:
                state.occupancy.add_cells(context, self._cells(spec_obj))
                state.conditions.survey(known.roots(), spec_obj)
        except exception.Refused as reason:
            decision_log.refusal(spec_obj, str(reason), reason.kind)
            return []
        hosts = _SEARCH[spec_obj] = search.Search(
            known, state, placer.weighers.version_multiplier
        )
        # Nova makes the request's claims with this very context.
        claims.check(
            context,
            label_filter.OF[spec_obj].recheck,
            state.reservations.recheck,
        )
        return hosts.host_states(build)

    def _cells(self, spec: objects.RequestSpec) -> list[objects.CellMapping]:
        """Return the cells in which Nova will look for hosts."""
        move = spec.requested_destination
        if convert.source_cell(spec) and not move.allow_cross_cell_move:
            return [move.cell]
        return list(self.host_manager.enabled_cells)

    def _get_sorted_hosts(
        self,
        spec_obj: objects.RequestSpec,
        host_states: Iterable[host_manager.HostState],
        index: int,
    ) -> HostStates:
        if index == 0 and (order := _SEARCH[spec_obj]):
            passed = self._filter_enough(iter(host_states), spec_obj, order)
        else:
            passed = self._filter(host_states, spec_obj, index)
        # The filter has run those weighers that can change the order.
        return list(self._open_filter.filter_all(passed, spec_obj))

    def _filter_enough(
        self,
        hosts: Iterator[host_manager.HostState],
        spec: objects.RequestSpec,
        order: search.Search,
    ) -> HostStates:
        """Filter the hosts in pieces, until the rest can't matter."""
        labels, liked = label_filter.OF[spec], preferences.OF[spec]
        exhaustive = self._needs_every_host(spec, order.state)
        labels.in_pieces = True
        passed: HostStates = []
        # Only these can be open, if there are enough of them.
        best: HostStates = []
        size = order.shortfall(best)
        while piece := list(itertools.islice(hosts, size)):
            found = self._filter(piece, spec, 0)
            passed += found
            best += (
                found := convert.without_members(found, spec, order.state)
            )
            if labels.refuses_any_host:
                break
            shortfall = order.shortfall(best)
            if not (shortfall or exhaustive or liked.expected):
                order.stop()
                break
            # Guess that as many will fail again, and double after a blank.
            size = (
                max(shortfall * size // len(found), 8)
                if found and shortfall
                else 2 * size
            )
        labels.in_pieces = False
        labels.log_refusal(spec)
        return passed

    def _needs_every_host(
        self, spec: objects.RequestSpec, state: batch.Batch
    ) -> bool:
        """Return whether a host far down the order might be the best."""
        placer, aggregates = (
            self._open_filter.placer,
            self.host_manager.aggs_by_id,
        )
        return bool(
            _IS_RETRY[spec]
            or convert.prefers_some_hosts(spec)
            or not state.request.demand.any()
            or not placer.narrowing.is_safe(state.request)
            or (
                state.conditions.weighed
                and placer.weighers.need_host_states(list(aggregates.values()))
            )
        )

    def _filter(
        self,
        hosts: Iterable[host_manager.HostState],
        spec: objects.RequestSpec,
        index: int,
    ) -> HostStates:
        passed = list(
            self._other_filters.get_filtered_hosts(hosts, spec, index) or ()
        )
        forced = (
            spec.force_hosts or spec.force_nodes
        ) and not convert.is_rebuild(spec)
        if forced and passed and self._label_filter:
            # Nova runs no filter for a forced host.
            passed = self._label_filter.filter_all(passed, spec)
        return passed
