"""Judge hosts by their failed builds, which a tenant can also cause at will.

Nova counts a host's failures in a row, and only a success resets the count.
So a host that is avoided must be tried again now and then.
"""

from collections.abc import Mapping
import dataclasses
from typing import Any
from typing import NamedTuple

from clr_scheduler.placement.model import Health

#: After how many requests a failing host is tried again: the first time, the
#: second, and so on. Requests and not seconds, so that trials are a small part
#: of the launches in a quiet cloud too.
WAITS = 128, 512, 2048, 8192
#: How many established tenants a host must fail to be Health.DEAD.
WITNESSES = 5
#: Of how many nodes the last tenant is kept, to blame a failure on.
_RECENT = 256


class Build(NamedTuple):
    """The last build that was sent to a node."""

    node: str
    tenant: str
    established: bool = True
    instance: str = ''
    #: How many instances the node had reported before it.
    beside: int = 0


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
        #: Each node's last build, until it is known whether that failed.
        self.recent = {k: Build(*v) for k, v in saved['recent'].items()}
        self._records = {k: _Record(**v) for k, v in saved['records'].items()}

    def save(self) -> dict[str, Any]:
        """Return all that it knows, in JSON's types."""
        return {
            'requests': self._requests,
            'recent': self.recent,
            'records': {k: vars(v) for k, v in self._records.items()},
        }

    def count_request(self) -> None:
        """Bring every trial one request nearer."""
        self._requests += 1

    def observe(
        self,
        counts: Mapping[str, int],
        failed: Mapping[Build, bool] | None = None,
    ) -> list[str]:
        """Take in nodes' failed builds. Return the nodes newly broken.

        A count also rises for alternates and for other schedulers' builds. So
        ``failed`` tells which recent builds failed, of those that have ended.
        Without it, each rise is the last build's.
        """
        if failed is None:
            failed = dict.fromkeys(self.recent.values(), True)
        self.recent = {
            n: b for n, b in self.recent.items() if failed.get(b, True)
        }
        for node in [n for n in self._records if counts.get(n) == 0]:
            del self._records[node]
        broken = []
        for node, count in counts.items():
            if not count:
                continue
            record = self._records.setdefault(
                node, _Record(self._requests + WAITS[0])
            )
            if count > record.count and node in self.recent:
                if self.recent[node] not in failed:
                    continue
                if self._blame(record, self.recent.pop(node)):
                    broken.append(node)
            record.count = count
        return broken

    def guess(
        self, counts: Mapping[str, int], instances: Mapping[str, int]
    ) -> dict[Build, bool]:
        """Tell from nodes' reports alone which recent builds failed."""
        # A failure is reported with the next build, which may yet work.
        return {
            build: instances[node] <= build.beside
            for node, build in self.recent.items()
            if node in counts
            and (instances[node] <= build.beside or not counts[node])
        }

    @staticmethod
    def _blame(record: _Record, build: Build) -> bool:
        """Note a tenant's failure. Return whether it is the second tenant."""
        before = len(record.blamed)
        if before < 2 or (
            build.established and record.health('') < Health.DEAD
        ):
            record.blamed[build.tenant] = build.established
        return before < 2 <= len(record.blamed)

    def health(self, tenant: str) -> dict[str, Health]:
        """Return the nodes that a tenant had better avoid now."""
        return {
            node: record.health(tenant)
            for node, record in self._records.items()
            if self._requests < record.due
        }

    def draw(self, build: Build) -> None:
        """Note that a build goes to a node."""
        node = build.node
        self.recent.pop(node, None)
        self.recent[node] = build
        if len(self.recent) > _RECENT:
            del self.recent[next(iter(self.recent))]
        record = self._records.get(node)
        if record and self._requests >= record.due:
            record.trials = min(record.trials + 1, len(WAITS) - 1)
            record.due = self._requests + WAITS[record.trials]
