"""Let placement decide again when Nova goes past the first choice.

Nova takes one list of hosts for two jobs. It claims down the list until
Placement accepts, and it hands the next hosts to the conductor as alternates.
A spill is right for the first job and wrong for the second. Before either use
of a host, Nova tests whether it has allocation candidates left, and that test
is answered here.
"""

from __future__ import annotations

from collections.abc import Callable
from collections.abc import Sequence
from typing import Any

from nova.scheduler import host_manager

from clr_scheduler.nova_adapter import metrics


class _Candidates(list[Any]):
    """A host's allocation candidates, which are false if it is barred."""

    is_open: Callable[[], bool]

    def __bool__(self) -> bool:
        return len(self) > 0 and self.is_open()


def install(host: host_manager.HostState, is_open: Callable[[], bool]) -> None:
    """Have Nova use the host only if ``is_open()`` at that moment."""
    candidates = _Candidates(host.allocation_candidates)
    candidates.is_open = is_open
    host.allocation_candidates = candidates


class Claims:
    """Follows Nova as it claims down one ranking."""

    def __init__(self, hosts: Sequence[host_manager.HostState]) -> None:
        self._instances = [(host, host.num_instances) for host in hosts]
        self._attempted = False

    @property
    def succeeded(self) -> bool:
        """Whether one of the hosts has taken the instance."""
        return any(h.num_instances > count for h, count in self._instances)

    def attempt(self) -> None:
        """Note that Nova will claim next, and so lost any claim before."""
        if self._attempted:
            metrics.count('lost_claims')
        self._attempted = True


def only_count(hosts: Sequence[host_manager.HostState]) -> None:
    """Count the claims that are lost on these hosts, and bar none."""
    claims = Claims(hosts)

    def is_open() -> bool:
        if not claims.succeeded:
            claims.attempt()
        return True

    for host in hosts:
        install(host, is_open)
