"""Nova's scheduler manager, made to look only at the hosts that it needs.

A request goes the *short way* first: Placement is asked about a few hosts, and
only those get HostStates. If that finds no place, it goes the *long way*, on
which the filters see every candidate as they do in nova-scheduler.
"""

from __future__ import annotations

from collections.abc import Iterable
from concurrent import futures
import copy
import functools
from typing import Any

from nova import context as nova_context
from nova import exception as nova_exception
from nova import objects
from nova.scheduler import host_manager
from nova.scheduler import manager
from oslo_config import cfg
from oslo_log import log as logging
from oslo_service import periodic_task

from clr_scheduler import conf
from clr_scheduler import placement
from clr_scheduler.common import exception
from clr_scheduler.conf import options
from clr_scheduler.conf import startup
from clr_scheduler.nova_adapter import batch
from clr_scheduler.nova_adapter import convert
from clr_scheduler.nova_adapter import decision_log
from clr_scheduler.nova_adapter import label_filter
from clr_scheduler.nova_adapter import per_request
from clr_scheduler.nova_adapter import placer
from clr_scheduler.nova_adapter import summaries
from clr_scheduler.nova_adapter.fast import builder
from clr_scheduler.nova_adapter.fast import candidates as host_candidates
from clr_scheduler.nova_adapter.fast import claims
from clr_scheduler.nova_adapter.fast import client
from clr_scheduler.nova_adapter.fast import forecast
from clr_scheduler.nova_adapter.fast import host_state
from clr_scheduler.nova_adapter.fast import internals
from clr_scheduler.nova_adapter.fast import loader
from clr_scheduler.nova_adapter.fast import node_aggregates
from clr_scheduler.nova_adapter.fast import node_index
from clr_scheduler.nova_adapter.fast import records
from clr_scheduler.nova_adapter.fast import search
from clr_scheduler.nova_adapter.fast import unseen

CONF = cfg.CONF
LOG = logging.getLogger(__name__)

HostStates = list[host_manager.HostState]

#: The HostStates that a request begins with.
_FIRST_HOSTS = per_request.PerRequest[HostStates](list)


def _claims(
    spec: objects.RequestSpec,
    state: batch.Batch,
    found: host_candidates.Candidates,
    joint: bool,
) -> client.Claims:
    rechecks = label_filter.OF[spec].recheck, state.reservations.recheck
    if joint:
        return claims.Joint(rechecks, found.by_provider)
    return claims.OneByOne(rechecks, convert.is_move(spec))


class FastSchedulerManager(manager.SchedulerManager):  # type: ignore[misc]
    """Nova's manager, which builds only the HostStates that it needs."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        """Give Nova's own manager in shadow, where Nova does the placing."""
        conf.register_opts(CONF)
        if options.is_shadow(CONF, 'mode'):
            return manager.SchedulerManager(*args, **kwargs)
        return super().__new__(cls)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        internals.check()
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
        self._placer: placer.Placer = self._open_filter.placer
        self._index = node_index.NodeIndex()
        self._aggregates = node_aggregates.NodeAggregates()

    @property
    def placement_client(self) -> Any:
        """Nova's client, with queries put off and claims checked."""
        return client.Client(super().placement_client)

    @periodic_task.periodic_task(  # type: ignore[untyped-decorator]
        spacing=node_aggregates.PERIOD_SECONDS, run_immediately=True
    )
    def _look_over_nodes(self, context: nova_context.RequestContext) -> None:
        """Read all nodes, and give new ones their aggregates."""
        try:
            cells = self._index.load(
                context, self.host_manager.enabled_cells, self._placer.shards()
            )
            self._aggregates.maintain([n for c in cells for n in c.nodes])
        except exception.Refused as error:
            LOG.warning('Could not look over the compute nodes: %s', error)

    def _schedule(
        self,
        context: nova_context.RequestContext,
        spec_obj: objects.RequestSpec,
        instance_uuids: list[str] | None,
        alloc_reqs_by_rp_uuid: Any,
        provider_summaries: dict[str, Any] | None,
        allocation_request_version: str | None = None,
        return_alternates: bool = False,
    ) -> Any:
        if provider_summaries is None:
            # A rebuild does not ask Placement.
            return super()._schedule(
                context,
                spec_obj,
                instance_uuids,
                None,
                None,
                None,
                return_alternates,
            )
        # client.Client has put Nova's queries in place of their answers.
        queries = list(provider_summaries)
        # Scheduling changes the spec, so another try needs one from before.
        spec, untouched = spec_obj, spec_obj.obj_clone()
        # A cell that fails is noted on this context, which all tries share.
        elevated = context.elevated()
        short, joint = True, len(instance_uuids or ()) > 1
        while True:
            found = host_candidates.Candidates(
                context, queries, self._aggregates
            )
            try:
                state = self._begin(elevated, spec, found, short)
                how = _claims(spec, state, found, joint)
                with client.claiming(how, context):
                    selections = super()._schedule(
                        context,
                        spec,
                        instance_uuids,
                        found.requests,
                        found.by_provider,
                        found.version,
                        return_alternates,
                    )
            except exception.Refused as reason:
                decision_log.refusal(spec, str(reason), reason.kind)
                raise nova_exception.NoValidHost(reason='') from None
            except builder.CellFailed:
                short = False
            except nova_exception.NoValidHost:
                begun = batch.OF[spec]
                if not (begun and begun.search and begun.search.may_retry):
                    raise
                short = False
            else:
                if how.commit(context):
                    return selections
                # Other requests took some of the room, and may take more.
                joint = False
            spec = untouched.obj_clone()

    def _begin(
        self,
        context: nova_context.RequestContext,
        spec: objects.RequestSpec,
        found: host_candidates.Candidates,
        short: bool,
    ) -> batch.Batch:
        """Build the hosts that a try begins with. Raises NoValidHost."""
        summaries.OF[spec] = found.summaries
        hosts = builder.Builder(
            context,
            self.host_manager,
            found,
            functools.partial(self._filter, index=0),
        )
        nodes = []
        if short and self._can_search(spec):
            # Leaving the block waits for the thread, after an error too.
            with futures.ThreadPoolExecutor(
                1, initializer=context.update_store
            ) as thread:
                nodes = self._search(context, spec, found, hosts, thread)
        if not nodes:
            # Nothing must be left of a search that found no host.
            batch.OF[spec], label_filter.OF[spec].in_pieces = None, False
            found.wait()
            found.ask_all()
            if not (nodes := list(found.by_provider)):
                LOG.info(
                    'Got no allocation candidates from the Placement API.'
                )
                raise nova_exception.NoValidHost(reason='')
            self._placer.begin(spec).learn(found.summaries)
        _FIRST_HOSTS[spec] = hosts.build(nodes, spec)
        return self._placer.begin(spec)

    def _can_search(self, spec: objects.RequestSpec) -> bool:
        """Return whether the nodes' reports can tell the hosts' order."""
        request = convert.to_request(spec, alternates=0)
        aggregates = list(self.host_manager.aggs_by_id.values())
        return bool(
            request.demand.any()
            and not request.directed
            and not self._placer.weighers.need_host_states(aggregates)
        )

    def _search(
        self,
        context: nova_context.RequestContext,
        spec: objects.RequestSpec,
        found: host_candidates.Candidates,
        hosts: builder.Builder,
        thread: futures.Executor,
    ) -> list[str]:
        """Begin the short way, and return the first nodes to look at."""
        request, shards = self._placer.look_up(spec)
        wanted, weighers = self._cells(spec), self._placer.weighers
        if found.room and found.record.members:
            kept = self._index.kept(wanted, shards)
            promised = self._placer.promises.last_known().values()
            likely = forecast.nodes(kept, request, shards.settings, promised)
            found.ask_ahead(likely, thread)
        else:
            found.ask_all()

        state = self._placer.begin(spec, (request, shards))
        cells = self._index.current(context, wanted, shards)
        if not any(each.nodes for each in cells):
            return []
        for each in cells:
            each.hand_to(state.occupancy)
        state.conditions.classes |= found.record.classes
        if found.complete:
            state.learn(found.summaries)
        state.conditions.survey(list(state.occupancy.nodes), spec)
        rest = unseen.Unseen(cells, state, spec, weighers.version_multiplier)
        state.search = begun = search.Search(
            rest, loader.Loader(rest, found, state, hosts), state, weighers
        )
        label_filter.OF[spec].in_pieces = True
        return begun.first(spec)

    def _cells(self, spec: objects.RequestSpec) -> list[objects.CellMapping]:
        """Return the cells in which Nova will look for hosts."""
        move = spec.requested_destination
        if convert.source_cell(spec) and not move.allow_cross_cell_move:
            return [move.cell]
        return list(self.host_manager.enabled_cells)

    def _get_all_host_states(
        self,
        context: nova_context.RequestContext,
        spec_obj: objects.RequestSpec,
        provider_summaries: dict[str, Any] | None,
    ) -> Iterable[host_manager.HostState]:
        if provider_summaries is None:
            return list(super()._get_all_host_states(context, spec_obj, None))
        return _FIRST_HOSTS[spec_obj]

    def _get_sorted_hosts(
        self,
        spec_obj: objects.RequestSpec,
        host_states: Iterable[host_manager.HostState],
        index: int,
    ) -> HostStates:
        state, labels = batch.OF[spec_obj], label_filter.OF[spec_obj]
        if index and state and self._only_used_hosts_change(state):
            passed = list(host_states)
            if (used := state.last_used) and not self._filter(
                [used], spec_obj, index
            ):
                passed.remove(used)
        else:
            passed = self._filter(host_states, spec_obj, index)
        if state and isinstance(state.search, search.Search):
            if labels.refuses_any_host:
                state.search.give_up()
            passed = state.search.note(passed) or state.search.next(spec_obj)
            if not (passed or state.search.may_retry):
                labels.log_refusal(spec_obj)
        # The filter has run those weighers that can change the order.
        return list(self._open_filter.filter_all(passed, spec_obj))

    def _only_used_hosts_change(self, state: batch.Batch) -> bool:
        """Return whether the filters need see no other host again."""
        return (
            state.search is not None
            and state.request.group is not placement.GroupPolicy.AFFINITY
            and self._placer.narrowing.is_steady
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
