"""Count the resource classes that set a host apart, such as ``VGPU``."""

from collections.abc import Collection
import time

from oslo_log import log as logging

from clr_scheduler.common import exception
from clr_scheduler.nova_adapter import allocations

LOG = logging.getLogger(__name__)

#: Inventories seldom change, and asking takes as long as Nova's own query.
KEEP_SECONDS = 60


class Classes:
    """Asks Placement, since nova-scheduler shows a filter no inventories."""

    def __init__(self) -> None:
        self._counts: dict[str, int] = {}
        self._read: dict[str, float] = {}

    def of(self, nodes: Collection[str]) -> dict[str, int]:
        """Return how many special classes each node has, if that is known."""
        now = time.monotonic()
        old = now - KEEP_SECONDS
        if stale := [n for n in nodes if self._read.get(n, old) <= old]:
            try:
                found = allocations.fresh_summaries(stale).special_classes()
            except exception.Refused as error:
                LOG.warning('Could not read the inventories: %s', error)
                found = {}
            self._counts = self._counts | found
            self._read |= dict.fromkeys([*stale, *found], now)
        return self._counts
