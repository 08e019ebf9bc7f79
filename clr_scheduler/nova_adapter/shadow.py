"""Run placement or labels for their log lines alone."""

from __future__ import annotations

from collections.abc import Callable
import time

from nova import objects
from nova.scheduler import host_manager
from oslo_config import cfg
from oslo_log import log as logging

from clr_scheduler.common import shared_value
from clr_scheduler.conf import startup
from clr_scheduler.nova_adapter import decision_log
from clr_scheduler.nova_adapter import metrics
from clr_scheduler.nova_adapter import per_request
from clr_scheduler.nova_adapter import throttle

LOG = logging.getLogger(__name__)

#: A part that could not start is tried again after this long.
RETRY_SECONDS = 300

HostStates = list[host_manager.HostState]
#: Says what enforcing would do with a request's next instance, if anything.
Judge = Callable[
    [HostStates, 'objects.RequestSpec'], decision_log.Verdict | None
]


def report_problems(conf: cfg.ConfigOpts) -> None:
    """Log each setting that would stop the scheduler if it enforced."""
    for problem in startup.problems(conf):
        LOG.warning('Enforcing would not start: %s', problem)


class Shadow:
    """Passes every host, whatever goes wrong. Make it before the fork."""

    def __init__(
        self, conf: cfg.ConfigOpts, option: str, make: Callable[[], Judge]
    ) -> None:
        self._option = option
        self._warn_failed = throttle.ThrottledWarning(
            __name__,
            '%(option)s = shadow passed over instance=%(instance)s: %(error)r',
        )
        self._make, self._counts = make, shared_value.SharedJson({})
        self._judge: Judge | None = None
        #: The instance that a request was last judged for.
        self._judged = per_request.PerRequest(str)
        LOG.warning(
            '[clr_scheduler] %s = shadow only logs, and protects no one.',
            option,
        )
        report_problems(conf)
        self._start()

    def watch(
        self, hosts: HostStates, spec: objects.RequestSpec
    ) -> HostStates:
        """Log what enforcing would do, and return the hosts as they came."""
        try:
            # After a batch, Nova filters for its last instance again.
            if hosts and self._judged[spec] != spec.instance_uuid:
                self._judged[spec] = spec.instance_uuid
                if not self._judge and time.monotonic() > self._next_start:
                    self._start()
                if self._judge and (verdict := self._judge(list(hosts), spec)):
                    self._log(verdict, spec)
        except Exception as error:
            self._warn_failed(
                option=self._option, instance=spec.instance_uuid, error=error
            )
        return hosts

    def _start(self) -> None:
        self._next_start = time.monotonic() + RETRY_SECONDS
        try:
            self._judge = self._make()
        except Exception as error:
            LOG.warning(
                '%s = shadow will log nothing: %s', self._option, error
            )

    def _log(
        self, verdict: decision_log.Verdict, spec: objects.RequestSpec
    ) -> None:
        if verdict.kind:
            metrics.count_refusal(verdict.kind)
        if verdict.host:
            metrics.count('draws')
        if verdict.action == decision_log.WOULD_SPILL:
            metrics.count('spills')
        with self._counts.editing() as counts:
            counts[verdict.action] = counts.get(verdict.action, 0) + 1
        LOG.info(
            'Would %s %sinstance=%s project=%s count=%d of=%d%s',
            verdict.action,
            f'host={verdict.host.host} node={verdict.host.nodename} for '
            if verdict.host
            else '',
            *(spec.instance_uuid, spec.project_id),
            *(counts[verdict.action], sum(counts.values())),
            f': {verdict.reason}' if verdict.reason else '',
        )
