"""Share what is known of failing hosts among a scheduler's workers."""

from collections.abc import Iterator
from collections.abc import Mapping
import contextlib

from oslo_log import log as logging

from clr_scheduler.common import shared_value
from clr_scheduler.nova_adapter import residents
from clr_scheduler.placement import failures
from clr_scheduler.placement import model

LOG = logging.getLogger(__name__)


class FailedBuilds:
    """One scheduler's ``Failures``. Make it before the fork."""

    def __init__(self) -> None:
        self._shared = shared_value.SharedJson(failures.Failures().save())

    def begin(
        self, nodes: Mapping[str, residents.Node], tenant: str
    ) -> dict[str, model.Health]:
        """Count a request, and return the nodes that its tenant avoids."""
        with self._editing() as known:
            known.count_request()
            broken = known.observe(
                {uuid: node.failed_builds for uuid, node in nodes.items()}
            )
        for uuid in broken:
            LOG.warning(
                'Host %s has failed the builds of two tenants in a row, and '
                'now comes last. Mend it, or disable its service.',
                nodes[uuid].host,
            )
        return known.health(tenant)

    def draw(self, node: str, tenant: str) -> dict[str, model.Health]:
        """Note a build, and return the nodes that its tenant avoids next."""
        with self._editing() as known:
            known.draw(node, tenant)
        return known.health(tenant)

    @contextlib.contextmanager
    def _editing(self) -> Iterator[failures.Failures]:
        with self._shared.editing() as saved:
            known = failures.Failures(saved)
            yield known
            saved.update(known.save())
