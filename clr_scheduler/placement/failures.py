"""Judge hosts by their failed builds, which a tenant can also cause at will.

Nova counts a host's failures in a row, and only a success resets the count.
So a host that is avoided must be tried again now and then.
"""

from collections.abc import Mapping
import dataclasses
from typing import Any

from clr_scheduler.placement.model import Health

#: After how many requests a failing host is tried again: the first time, the
#: second, and so on. Requests and not seconds, so that trials are a small part
#: of the launches in a quiet cloud too.
WAITS = 128, 512, 2048, 8192
#: How many established tenants a host must fail to be Health.DEAD.
WITNESSES = 5
#: Of how many nodes the last tenant is kept, to blame a failure on.
_RECENT = 256


@dataclasses.dataclass
class _Record:
    #: The number of the request from which it may be tried again.
    due: int
    count: int = 0
    trials: int = 0
    #: Tenants whose builds failed there, and whether each is established.
    blamed: dict[str, bool] = dataclasses.field(default_factory=dict)

    def health(self, tenant: str) -> Health:
        if sum(self.blamed.values()) >= WITNESSES:
            return Health.DEAD
        if len(self.blamed) > 1:
            return Health.BROKEN
        return Health.FAILED if tenant in self.blamed else Health.SUSPECT


class Failures:
    """What one scheduler has seen of failed builds. Nodes go by UUID."""

    def __init__(self, saved: Mapping[str, Any] | None = None) -> None:
        saved = saved or {'requests': 0, 'recent': {}, 'records': {}}
        self._requests: int = saved['requests']
        self._recent: dict[str, tuple[str, bool, int]] = saved['recent']
        self._records = {k: _Record(**v) for k, v in saved['records'].items()}

    def save(self) -> dict[str, Any]:
        """Return all that it knows, in JSON's types."""
        return {
            'requests': self._requests,
            'recent': self._recent,
            'records': {k: vars(v) for k, v in self._records.items()},
        }

    def count_request(self) -> None:
        """Bring every trial one request nearer."""
        self._requests += 1

    def observe(
        self,
        counts: Mapping[str, int],
        instances: Mapping[str, int] | None = None,
    ) -> list[str]:
        """Take in nodes' failed builds and their numbers of instances.

        Returns the nodes that are newly broken.
        """
        for node in [n for n in self._records if counts.get(n) == 0]:
            del self._records[node]
        broken = []
        for node, count in counts.items():
            if not count:
                continue
            record = self._records.setdefault(
                node, _Record(self._requests + WAITS[0])
            )
            if count > record.count and node in self._recent:
                tenant, established, held = self._recent[node]
                # A failure is reported with the next build, which may work.
                if instances and instances[node] > held:
                    continue
                del self._recent[node]
                if self._blame(record, tenant, established):
                    broken.append(node)
            record.count = count
        return broken

    @staticmethod
    def _blame(record: _Record, tenant: str, established: bool) -> bool:
        """Note a tenant's failure. Return whether it is the second tenant."""
        before = len(record.blamed)
        if before < 2 or (established and record.health('') < Health.DEAD):
            record.blamed[tenant] = established
        return before < 2 <= len(record.blamed)

    def health(self, tenant: str) -> dict[str, Health]:
        """Return the nodes that a tenant had better avoid now."""
        return {
            node: record.health(tenant)
            for node, record in self._records.items()
            if self._requests < record.due
        }

    def draw(
        self, node: str, tenant: str, established: bool = True, held: int = 0
    ) -> None:
        """Note a build, on a node that has reported ``held`` instances."""
        self._recent.pop(node, None)
        self._recent[node] = tenant, established, held
        if len(self._recent) > _RECENT:
            del self._recent[next(iter(self._recent))]
        record = self._records.get(node)
        if record and self._requests >= record.due:
            record.trials = min(record.trials + 1, len(WAITS) - 1)
            record.due = self._requests + WAITS[record.trials]
