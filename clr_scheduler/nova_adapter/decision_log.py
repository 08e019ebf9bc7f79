"""Write the log lines for draws, spills and refusals."""

from __future__ import annotations

from collections.abc import Mapping
from collections.abc import Sequence
import itertools
from typing import NamedTuple

from nova import objects
from nova.scheduler import host_manager
from oslo_log import log as logging

from clr_scheduler import placement
from clr_scheduler.common import exception
from clr_scheduler.nova_adapter import convert
from clr_scheduler.nova_adapter import metrics
from clr_scheduler.nova_adapter import throttle

LOG = logging.getLogger(__name__)

WOULD_SPILL = 'spill onto'
_REASONS_SHOWN = 8


class Verdict(NamedTuple):
    """What enforcing would have done with an instance."""

    #: The words after "Would" in the log.
    action: str
    host: host_manager.HostState | None = None
    reason: str = ''
    #: Set if it would have been refused.
    kind: exception.Reason | None = None


class DecisionLog:
    """Logs one worker's decisions, and counts its spills."""

    def __init__(self, settings: placement.Settings) -> None:
        self._draw, self._open_hosts = settings.draw, settings.open_hosts
        self._spills = itertools.count(1)
        self._warn_few_hosts = throttle.ThrottledWarning(
            __name__,
            'Only %(count)d hosts were eligible for instance %(instance)s, '
            'fewer than [clr_scheduler] open_hosts = %(wanted)d, so '
            'co-location is easier than configured. Add hosts that suit such '
            'requests, or lower open_hosts to what the cloud can give.',
        )
        self._warn_spill = throttle.ThrottledWarning(
            __name__,
            'Shards are sharing hosts, such as %(host)s, because no host was '
            'empty. "clr doctor" tells which pool is short, and the remedy.',
        )
        if settings.draw is placement.Draw.SHARDED and settings.shards == 1:
            LOG.warning(
                'There is only one shard, so any tenants may share a host. '
                'Set open_hosts to at least twice hosts_per_project.'
            )

    def draw(
        self,
        spec: objects.RequestSpec,
        ranking: placement.Ranking,
        chosen: host_manager.HostState,
        unseen: int,
    ) -> None:
        """Log a first choice. ``unseen`` more hosts may be eligible."""
        metrics.count('draws')
        LOG.info(
            'Drew host=%s node=%s for instance=%s project=%s draw=%s open=%d',
            *(chosen.host, chosen.nodename, spec.instance_uuid),
            *(spec.project_id, self._draw, len(ranking.open_rows)),
        )
        count = ranking.order.eligible_count + unseen
        if count < self._open_hosts and not convert.has_fixed_host(spec):
            self._warn_few_hosts(
                count=count,
                instance=spec.instance_uuid,
                wanted=self._open_hosts,
            )

    def spill(
        self, instance: str, project: str, host: host_manager.HostState
    ) -> None:
        """Log and count a choice of a host that holds another shard."""
        metrics.count('spills')
        LOG.info(
            'Spill onto host=%s node=%s by instance=%s project=%s count=%d',
            *(host.host, host.nodename, instance, project, next(self._spills)),
        )
        self._warn_spill(host=host.host)


def refusal(
    spec: objects.RequestSpec, reason: str, kind: exception.Reason
) -> None:
    """Log why a request is refused. The tenant gets only "No valid host"."""
    metrics.count_refusal(kind)
    LOG.info(
        'Refused instance=%s project=%s: %s',
        *(spec.instance_uuid, spec.project_id, reason),
    )


def why(
    ranking: placement.Ranking, hosts: Sequence[host_manager.HostState]
) -> str:
    """Say why placement forbade every host."""
    return summary(
        {
            reason: list(itertools.compress(hosts, rows))
            for reason, rows in ranking.forbidden.items()
        }
    )


def summary(refusals: Mapping[str, Sequence[host_manager.HostState]]) -> str:
    """List the commonest reasons, each with a host and a count."""
    commonest = sorted(refusals.items(), key=lambda item: -len(item[1]))
    parts = [
        f'{reason} ({hosts[0].host}'
        + (f' and {len(hosts) - 1} more)' if len(hosts) > 1 else ')')
        for reason, hosts in commonest[:_REASONS_SHOWN]
    ]
    if len(commonest) > _REASONS_SHOWN:
        parts.append(f'{len(commonest) - _REASONS_SHOWN} other reasons')
    return '; '.join(parts)
