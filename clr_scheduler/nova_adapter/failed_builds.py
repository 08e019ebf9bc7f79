"""Share what is known of failing hosts among a scheduler's workers."""

import collections
from collections.abc import Iterator
from collections.abc import Mapping
import contextlib

from oslo_config import cfg
from oslo_log import log as logging

from clr_scheduler import placement
from clr_scheduler.common import exception
from clr_scheduler.common import shared_value
from clr_scheduler.nova_adapter import databases
from clr_scheduler.nova_adapter import instances
from clr_scheduler.nova_adapter import residents
from clr_scheduler.nova_adapter import throttle
from clr_scheduler.placement import failures
from clr_scheduler.placement.model import Health

LOG = logging.getLogger(__name__)


class FailedBuilds:
    """One scheduler's ``Failures``. Make it before the fork."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._shared = shared_value.SharedJson(failures.Failures().save())
        # An operator who turns Nova's weigher off wants failures to count for
        # less. A tenant must still not be sent back to where he failed.
        weighed = conf.filter_scheduler.build_failure_weight_multiplier > 0
        self._least = Health.SUSPECT if weighed else Health.FAILED
        self._warn_again = throttle.ThrottledWarning(
            __name__,
            'Host %(host)s gets more builds though they fail, since any other '
            'host would be a spill. Mend it, or disable its service.',
        )

    def begin(
        self, nodes: Mapping[str, residents.Node], tenant: placement.Tenant
    ) -> dict[str, Health]:
        """Count a request, and return the nodes that its tenant avoids."""
        counts = {uuid: node.failed_builds for uuid, node in nodes.items()}
        failed: dict[failures.Build, bool] = {}
        if any(counts.values()) and databases.configured():
            with self._editing() as known:
                recent = {
                    n: b for n, b in known.recent.items() if counts.get(n)
                }
            failed = _outcomes(recent, nodes)
        with self._editing() as known:
            known.count_request()
            if not databases.configured():
                held = {
                    n: nodes[n].instances for n in nodes.keys() & known.recent
                }
                failed = known.guess(counts, held)
            broken = known.observe(counts, failed)
        for uuid in broken:
            LOG.warning(
                'Host %s has failed the builds of two tenants in a row, and '
                'now comes last. Mend it, or disable its service.',
                nodes[uuid].host,
            )
        return self._avoided(known, tenant)

    def draw(
        self, node: residents.Node, tenant: placement.Tenant, instance: str
    ) -> dict[str, Health]:
        """Note a build, and return the nodes that its tenant avoids next."""
        with self._editing() as known:
            before = known.health(tenant.id).get(node.uuid, Health.GOOD)
            build = failures.Build(
                node.uuid,
                tenant.id,
                not tenant.on_probation,
                instance,
                node.instances,
            )
            known.draw(build)
        if before >= Health.FAILED:
            self._warn_again(host=node.host)
        return self._avoided(known, tenant)

    def _avoided(
        self, known: failures.Failures, tenant: placement.Tenant
    ) -> dict[str, Health]:
        found = known.health(tenant.id)
        return {n: each for n, each in found.items() if each >= self._least}

    @contextlib.contextmanager
    def _editing(self) -> Iterator[failures.Failures]:
        with self._shared.editing() as saved:
            known = failures.Failures(saved)
            yield known
            saved.update(known.save())


def _outcomes(
    recent: Mapping[str, failures.Build], nodes: Mapping[str, residents.Node]
) -> dict[failures.Build, bool]:
    """Return whether each build failed, of those that have ended."""
    by_cell = collections.defaultdict(list)
    for node, build in recent.items():
        by_cell[nodes[node].cell_uuid].append(build)
    found: dict[failures.Build, bool] = {}
    for cell, builds in by_cell.items():
        with contextlib.suppress(exception.Unavailable):
            failed = instances.never_started(
                cell, [b.instance for b in builds]
            )
            found |= {
                b: failed[b.instance] for b in builds if b.instance in failed
            }
    return found
