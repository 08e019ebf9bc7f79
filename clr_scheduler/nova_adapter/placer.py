"""Run the placement core inside Nova's filter and weigher passes."""

from __future__ import annotations

import dataclasses
import itertools

from nova import objects
from nova.scheduler import host_manager
from oslo_config import cfg
from oslo_log import log as logging

from clr_scheduler import placement
from clr_scheduler.conf import options
from clr_scheduler.conf import startup
from clr_scheduler.nova_adapter import batch
from clr_scheduler.nova_adapter import candidate_limit
from clr_scheduler.nova_adapter import convert
from clr_scheduler.nova_adapter import throttle
from clr_scheduler.nova_adapter import usage

LOG = logging.getLogger(__name__)

HostStates = list[host_manager.HostState]


class Placer:
    """Makes and logs the decisions. It holds nothing of any one request.

    The filter decides and the weigher repeats its ranking, because Nova skips
    the weighers when one host is left.
    """

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        startup.check(conf)
        self._conf = conf
        self._settings = options.settings(conf)
        self._candidates = candidate_limit.Watch(conf)
        self._warn_few_hosts = throttle.ThrottledWarning(
            __name__,
            'Only %(count)d hosts were eligible for instance %(instance)s, '
            'fewer than [clr_scheduler] open_hosts = %(wanted)d, so '
            'co-location is easier than configured. Add hosts that suit such '
            'requests, or lower open_hosts to what the cloud can give.',
        )

    def shortlist(
        self, hosts: HostStates, spec: objects.RequestSpec
    ) -> HostStates:
        """The hosts that the request may need, best first."""
        if not hosts or convert.is_rebuild(spec):
            return hosts
        ranked = batch.OF[spec].unweighed = self._decide(hosts, spec)
        return ranked

    def places(
        self, hosts: HostStates, spec: objects.RequestSpec
    ) -> list[int]:
        """Each host's place in the ranking, from 0."""
        state = batch.OF[spec]
        ranked, state.unweighed = state.unweighed, ()
        if set(ranked) != set(hosts):
            # A forced host skips the filters, yet may have several nodes.
            ranked = self._decide(hosts, spec, narrow=False)
        place = {host: number for number, host in enumerate(ranked)}
        return [place[host] for host in hosts]

    def _decide(
        self, hosts: HostStates, spec: objects.RequestSpec, narrow: bool = True
    ) -> HostStates:
        state = batch.OF[spec]
        state.advance()
        if state.request is None:
            request = convert.to_request(
                spec, alternates=self._conf.scheduler.max_attempts - 1
            )
        else:
            request = dataclasses.replace(state.request, follows=True)
        columns = convert.to_hosts(hosts, spec, request)
        ranking = placement.rank(columns, request, self._settings)

        ranked = [hosts[row] for row in ranking.rows.tolist()]
        if narrow and state.request is None:
            self._candidates.observe(hosts)
        # Each instance of a batch leaves one host fewer to keep in reserve.
        if narrow and (state.request is None or state.narrowed):
            kept = placement.needed(
                columns, request, self._settings, ranking, state.taken.total()
            )
            needed = list(
                itertools.compress(ranked, kept[ranking.rows].tolist())
            )
            if state.request is None:
                state.narrowed = not kept.all() and usage.vectors_cover_offers(
                    needed
                )
            if state.narrowed:
                ranked = needed

        # After a batch, Nova ranks for its last instance again, only to pick
        # alternates.
        if spec.instance_uuid != state.instance:
            self._report(spec, ranking, ranked[0])
        state.record(request, spec.instance_uuid, ranked)
        return ranked

    def _report(
        self,
        spec: objects.RequestSpec,
        ranking: placement.Ranking,
        chosen: host_manager.HostState,
    ) -> None:
        LOG.info(
            'Drew host=%(host)s node=%(node)s for instance=%(instance)s '
            'project=%(project)s draw=%(draw)s open=%(open)d',
            {
                'host': chosen.host,
                'node': chosen.nodename,
                'instance': spec.instance_uuid,
                'project': spec.project_id,
                'draw': self._settings.draw,
                'open': len(ranking.open_rows),
            },
        )
        count, wanted = ranking.order.eligible_count, self._settings.open_hosts
        if count < wanted and not convert.is_directed(spec):
            self._warn_few_hosts(
                count=count, instance=spec.instance_uuid, wanted=wanted
            )
