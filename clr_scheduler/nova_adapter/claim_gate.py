"""Let placement decide again when Nova goes past the first choice.

Nova takes one list of hosts for two jobs. It claims down the list until
Placement accepts, and it hands the next hosts to the conductor as alternates.
A spill is right for the first job and wrong for the second. Before either use
of a host, Nova tests whether it has allocation candidates left, and that test
is answered here.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from nova.scheduler import host_manager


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
