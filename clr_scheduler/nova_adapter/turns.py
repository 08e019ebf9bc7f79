"""Let a worker's requests take turns between reading usage and claiming.

Two requests that read a host's usage before either has claimed would both use
the same headroom. Nova tells a filter nothing of claims, so the next request
watches for the one before it to be done.
"""

from __future__ import annotations

from collections.abc import Iterable
import gc
import threading
import time
import weakref

from nova import objects
from nova.scheduler import host_manager
from oslo_log import log as logging

from clr_scheduler.nova_adapter import usage

LOG = logging.getLogger(__name__)

#: A request that makes no progress for this long holds up no others.
PATIENCE_SECONDS = 30
_POLL_SECONDS = 0.01
_COLLECT_SECONDS = 0.25


class Turn:
    """One request's time from reading usage to its last claim."""

    def __init__(self, spec: objects.RequestSpec, count: int) -> None:
        # A request that fails further on just lets go of its RequestSpec.
        self._spec, self._count = weakref.ref(spec), count
        self._thread = threading.get_ident()
        self._hosts: set[host_manager.HostState] = set()
        self._progress = time.monotonic()
        self._collect_after = _COLLECT_SECONDS
        self._ended = False

    def offer(self, hosts: Iterable[host_manager.HostState]) -> None:
        """Note the hosts on which Nova may now make the next claim."""
        self._hosts = self._hosts.union(hosts)
        self._progress = time.monotonic()

    def end(self) -> None:
        """Note that the request is refused, and will claim no more."""
        self._ended = True

    def is_over(self) -> bool:
        """Return whether the calling thread's request may go next."""
        if (
            self._ended
            or self._spec() is None
            or self._thread == threading.get_ident()
            or sum(map(usage.placed_by_batch, self._hosts)) >= self._count
        ):
            return True
        idle = time.monotonic() - self._progress
        if self._hosts and idle > self._collect_after:
            # The traceback of a failure can hold the RequestSpec in a cycle.
            gc.collect()
            self._collect_after = 2 * (time.monotonic() - self._progress)
        if stuck := idle > PATIENCE_SECONDS:
            LOG.warning(
                'A request made no claim in %d seconds, and the next goes '
                'ahead. Together they may pass a limit of a task filter.',
                PATIENCE_SECONDS,
            )
        return stuck


class Queue:
    """Gives one turn at a time."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._last: Turn | None = None

    def take(self, turn: Turn) -> None:
        """Wait until the turn before is over, and begin this one."""
        with self._lock:
            while self._last and not self._last.is_over():
                time.sleep(_POLL_SECONDS)
            turn.offer(())
            self._last = turn
