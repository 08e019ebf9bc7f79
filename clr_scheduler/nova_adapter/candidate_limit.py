"""Tell the operator when Placement's answer hides hosts from the filters."""

from __future__ import annotations

from collections.abc import Sequence

from nova import context
from nova import objects
from nova.scheduler import host_manager
from oslo_config import cfg
from oslo_log import log as logging

from clr_scheduler.conf import options
from clr_scheduler.nova_adapter import throttle

LOG = logging.getLogger(__name__)

_ADVICE = (
    '[scheduler] max_placement_results is %(limit)d. Hosts past that limit '
    'reach no filter, so requests can fail and projects can lose their own '
    'hosts. Raise it well above the number of compute nodes.'
)


def warn_if_fleet_exceeds(conf: cfg.ConfigOpts) -> None:
    """Warn at start-up, since a request that is hit may never reach us."""
    if (limit := conf.scheduler.max_placement_results) is None:
        return
    try:
        fleet = objects.HostMappingList.get_all(context.get_admin_context())
    except Exception as error:
        # This is advice, and no reason to keep the scheduler from starting.
        LOG.debug('Could not count the compute hosts: %s', error)
        return
    if len(fleet) >= options.NEAR_CANDIDATE_LIMIT * limit:
        LOG.warning(
            'The cloud has %(count)d compute hosts, and ' + _ADVICE,
            {'count': len(fleet), 'limit': limit},
        )


class Watch:
    """Warns when the candidates of a request come near the limit."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._conf = conf
        self._warn = throttle.ThrottledWarning(
            __name__,
            'A request had at least %(count)d candidates, and ' + _ADVICE,
        )

    def observe(self, hosts: Sequence[host_manager.HostState]) -> None:
        """Count a request's candidates."""
        if (limit := self._conf.scheduler.max_placement_results) is None:
            return
        count = sum(len(host.allocation_candidates) for host in hosts)
        if count >= options.NEAR_CANDIDATE_LIMIT * limit:
            self._warn(count=count, limit=limit)
