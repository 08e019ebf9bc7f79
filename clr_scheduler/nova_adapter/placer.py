"""Run the placement core inside Nova's filter pass."""

from __future__ import annotations

import dataclasses
import functools

from nova import objects
from nova.scheduler import host_manager
from nova.scheduler import utils as scheduler_utils
import numpy as np
from oslo_config import cfg

from clr_scheduler import placement
from clr_scheduler.common import exception
from clr_scheduler.nova_adapter import batch
from clr_scheduler.nova_adapter import candidate_limit
from clr_scheduler.nova_adapter import census
from clr_scheduler.nova_adapter import claim_gate
from clr_scheduler.nova_adapter import conditions
from clr_scheduler.nova_adapter import convert
from clr_scheduler.nova_adapter import databases
from clr_scheduler.nova_adapter import decision_log
from clr_scheduler.nova_adapter import fallbacks
from clr_scheduler.nova_adapter import hoard
from clr_scheduler.nova_adapter import narrowing
from clr_scheduler.nova_adapter import occupancy as host_occupancy
from clr_scheduler.nova_adapter import pool
from clr_scheduler.nova_adapter import promises
from clr_scheduler.nova_adapter import reservations
from clr_scheduler.nova_adapter import usage
from clr_scheduler.placement import tenants

HostStates = list[host_manager.HostState]
Tenancy = tuple[placement.Request, census.Shards]

#: A batch looks up thousands, and calling the enum is slow.
_STEPS = {each.value: each for each in placement.Step}


class Placer:
    """Makes the decisions. It holds nothing of any one request."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._conf = conf
        self._census = census.Census(conf)
        self.promises = promises.for_new_scheduler()
        self._sources = conditions.Sources(conf)
        self.weighers = self._sources.weighers
        self.narrowing = narrowing.Narrowing(conf)
        self._candidates = candidate_limit.Watch(conf)
        self._log = decision_log.DecisionLog(self._census.settings())

    def shards(self) -> census.Shards:
        """Return what tells projects' shards, as of now."""
        return census.Shards(self._census)

    def look_up(self, spec: objects.RequestSpec) -> Tenancy:
        """Return a request with its shard. Raises Refused if it can't."""
        request = convert.to_request(
            spec, alternates=self._conf.scheduler.max_attempts - 1
        )
        shards = self.shards()
        shards.begin(request)
        return dataclasses.replace(request, shard=shards.own), shards

    def begin(
        self, spec: objects.RequestSpec, known: Tenancy | None = None
    ) -> batch.Batch:
        """Return a request's batch. ``known`` is what ``look_up`` gave."""
        if (state := batch.OF[spec]) is None:
            request, shards = known or self.look_up(spec)
            occupancy = host_occupancy.Occupancy(shards, request.project)
            held = reservations.Reservations(
                occupancy, self.promises, request, spec.instance_uuid
            )
            state = batch.OF[spec] = batch.Batch(
                request, occupancy, held, self._sources
            )
        return state

    def shortlist(
        self, hosts: HostStates, spec: objects.RequestSpec
    ) -> HostStates:
        """Return the hosts that the request may need, best first."""
        if not hosts or convert.is_rebuild(spec):
            return hosts
        try:
            state = self._prepare(hosts, spec)
            state.unweighed = self._decide(hosts, spec, state)
        except exception.Refused as reason:
            decision_log.refusal(spec, str(reason), reason.kind)
            if (begun := batch.OF[spec]) and begun.search:
                begun.search.give_up()
            return []
        return state.unweighed

    def foresee(
        self, hosts: HostStates, spec: objects.RequestSpec
    ) -> decision_log.Verdict | None:
        """Say where the next instance would go. It holds and bars no host."""
        if convert.is_rebuild(spec):
            return None
        try:
            state = self._prepare(hosts, spec)
            # Nova does not claim in our order, so no host was passed over.
            state.refused.clear()
            state.record(spec.instance_uuid, hosts)
            *_, ranking = self._rank(hosts, spec, state, False)
        except exception.Refused as reason:
            return decision_log.Verdict(
                'refuse', None, str(reason), reason.kind
            )
        if not len(ranking.rows):
            why = decision_log.why(ranking, hosts)
            return decision_log.Verdict('refuse', None, why, ranking.refusal)
        return decision_log.Verdict(
            decision_log.WOULD_SPILL if _spills(ranking) else 'draw',
            hosts[ranking.rows[0]],
        )

    def _prepare(
        self, hosts: HostStates, spec: objects.RequestSpec
    ) -> batch.Batch:
        state = self.begin(spec)
        state.advance()
        state.occupancy.add_hosts(hosts)
        state.reservations.forget_reported()
        state.conditions.survey([host.uuid for host in hosts], spec)
        return state

    def _decide(
        self, hosts: HostStates, spec: objects.RequestSpec, state: batch.Batch
    ) -> HostStates:
        # After a batch, Nova ranks for its last instance again, only to pick
        # alternates.
        claiming = spec.instance_uuid != state.instance
        if claiming:
            state.reservations.begin(spec.instance_uuid)
        columns, request, ranking = self._rank(hosts, spec, state, claiming)
        if not len(ranking.rows):
            if claiming and not (state.search and state.search.may_retry):
                decision_log.refusal(
                    spec, decision_log.why(ranking, hosts), ranking.refusal
                )
            return []
        spills = _spills(ranking)
        if state.instance is None:
            self._candidates.observe(hosts)
        rows = self.narrowing.rows(hosts, columns, ranking, state)
        ranked = [hosts[row] for row in rows]

        log_spill = functools.partial(
            self._log.spill, spec.instance_uuid, spec.project_id
        )
        if claiming:
            self._log.draw(spec, ranking, ranked[0], state.unseen)
            state.conditions.settle(ranked[0].uuid, spec.instance_uuid)
            state.only_spills &= spills
            if spills:
                log_spill(ranked[0])
        if state.occupancy.shards.matter and not request.directed:
            steps = dict(
                zip(ranked, _steps(ranking, columns, rows), strict=True)
            )
            ranked = fallbacks.Fallbacks(
                steps, state, request.is_hoarding, claiming, log_spill
            ).hosts(scheduler_utils.request_is_rebuild(spec))
        elif claiming and databases.configured():
            claim_gate.only_count(ranked)
        if len(rows) < len(hosts):
            state.dropped += pool.Pool.of(
                columns, np.delete(columns.rows, rows)
            )
        state.record(spec.instance_uuid, ranked)
        return ranked

    def _rank(
        self,
        hosts: HostStates,
        spec: objects.RequestSpec,
        state: batch.Batch,
        claiming: bool,
    ) -> tuple[placement.Hosts, placement.Request, placement.Ranking]:
        """Rank the hosts, and again if another request took the first.

        A search may add to ``hosts``.
        """
        shards, search = state.occupancy.shards, state.search
        while True:
            request = _request(hosts, spec, state)
            columns = convert.to_hosts(hosts, spec, state, self.weighers)
            more = search and search.more(
                hosts, columns, request, spec, claiming
            )
            if isinstance(more, list):
                hosts += more
                continue
            ranking = placement.rank(columns, request, shards.settings)
            if not (claiming and shards.matter and len(ranking.rows)):
                return columns, request, ranking
            first = ranking.rows[0]
            node = hosts[first].uuid
            if state.conditions.draw(node) and (
                columns.shard[first] != tenants.EMPTY
                or state.reservations.draw(node)
            ):
                return columns, request, ranking


def places(
    hosts: HostStates, spec: objects.RequestSpec, settings: placement.Settings
) -> list[int]:
    """Return each host's place in the filter's ranking, from 0.

    The filter decides and the weigher repeats that, because Nova skips the
    weighers when one host is left.
    """
    state = batch.OF[spec]
    ranked = state.unweighed if state else ()
    if set(ranked) != set(hosts):
        ranked = _draw_among_nodes(hosts, spec, settings)
    place = {host: number for number, host in enumerate(ranked)}
    return [place[host] for host in hosts]


def _draw_among_nodes(
    hosts: HostStates, spec: objects.RequestSpec, settings: placement.Settings
) -> HostStates:
    """Rank the nodes of a forced host, for which Nova ran no filter."""
    request = convert.to_request(spec, alternates=0)
    columns = placement.Hosts(
        node=np.array([host.uuid for host in hosts], dtype=np.bytes_),
        vectors=lambda rows: usage.vectors(
            [hosts[r] for r in rows], request.demand
        ),
        shard=np.full(len(hosts), tenants.EMPTY),
        running=np.array([host.num_instances > 0 for host in hosts]),
    )
    uniform = dataclasses.replace(settings, draw=placement.Draw.UNIFORM)
    return [
        hosts[row] for row in placement.rank(columns, request, uniform).rows
    ]


def _request(
    hosts: HostStates, spec: objects.RequestSpec, state: batch.Batch
) -> placement.Request:
    is_hoarding = hoard.test(state, hosts, convert.group_members(spec))
    return dataclasses.replace(
        state.request, is_hoarding=is_hoarding, ahead=state.conditions.ahead
    )


def _spills(ranking: placement.Ranking) -> bool:
    return (ranking.step(ranking.rows[0]) or 0) >= placement.Step.MIXED


def _steps(
    ranking: placement.Ranking, columns: placement.Hosts, rows: list[int]
) -> list[placement.Step]:
    if (steps := ranking.order.steps) is None:
        # The uniform draw keeps only dedicated projects apart.
        empty = columns.shard == tenants.EMPTY
        steps = np.where(empty, placement.Step.EMPTY, placement.Step.HOME)
    return [_STEPS[each] for each in steps[rows].tolist()]
