"""Which simulated builds fail, and when a scheduler hears of it."""

import collections
from collections.abc import Collection
from collections.abc import Sequence

#: Nova's default interval between two reports of a host.
REPORT_S = 60


class Builds:
    """Counts each host's failed builds in a row, as nova-compute does.

    A host reports its count a minute later, or when its next build begins.
    """

    def __init__(self, faulty: Collection[int] = ()) -> None:
        #: The hosts that abort every build.
        self.faulty = frozenset(faulty)
        #: What the scheduler sees, for each host that has ever failed.
        self.reported: dict[int, int] = {}
        self._counts: dict[int, int] = {}
        self._due: collections.deque[tuple[float, int]] = collections.deque()
        self._now = 0.0

    def advance(self, now: float) -> None:
        """Move the clock on, and make the reports that are due."""
        self._now = now
        while self._due and self._due[0][0] <= now:
            self._report(self._due.popleft()[1])

    def report_all(self) -> None:
        """Make every report now, for an attacker who waits for them."""
        while self._due:
            self._report(self._due.popleft()[1])

    def run(self, hosts: Sequence[int], aborts: bool = False) -> list[bool]:
        """Run a batch's builds, and return which succeeded.

        ``aborts`` is for a tenant who makes them fail.
        """
        for host in hosts:
            self._report(host)
        built = [not aborts and host not in self.faulty for host in hosts]
        for host, succeeded in zip(hosts, built, strict=True):
            count = self._counts.get(host, 0)
            if count or not succeeded:
                self._counts[host] = 0 if succeeded else count + 1
                self._due.append((self._now + REPORT_S, host))
        return built

    def _report(self, host: int) -> None:
        if host in self._counts:
            self.reported[host] = self._counts[host]
