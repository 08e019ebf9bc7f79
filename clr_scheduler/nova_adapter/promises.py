"""Remember which empty hosts were lately drawn, and for which shard.

Placement shows a host as taken only once it is claimed, and an alternate only
once a build has failed. The workers of one scheduler share these promises.
Losing them loses no instance's shard.
"""

from collections.abc import Collection
import functools
import json
import threading
import time
from typing import NamedTuple

from clr_scheduler.common import shared_value

#: A drawn host is claimed within this time.
CLAIM_SECONDS = 10
#: A build that fails goes on to its alternate within about this time.
BUILD_SECONDS = 600


class Promise(NamedTuple):
    """An empty host's shard, and until when, by ``time.monotonic``."""

    shard: int
    #: Until then, a claim may be on its way.
    firm_until: float
    until: float


class Promises:
    """The promises of one scheduler, by node. Make it before the fork."""

    def __init__(self) -> None:
        self._shared = shared_value.SharedValue(b'{}')
        self._lock = threading.Lock()

    def to_others(self, shard: int) -> set[str]:
        """Return the nodes that are promised to another shard."""
        with self._lock, self._shared.locked():
            return {
                n for n, each in self._read().items() if each.shard != shard
            }

    def make(
        self, node: str, shard: int, firm: bool, override: bool = False
    ) -> Promise | None:
        """Promise a node to a shard, or return the promise that is in the way.

        With ``override``, only a firm one is.
        """
        with self._lock, self._shared.locked():
            promises, now = self._read(), time.monotonic()
            old = promises.get(node, Promise(shard, 0, 0))
            if old.shard != shard and (old.firm_until > now or not override):
                return old
            promises[node] = Promise(
                shard,
                now + CLAIM_SECONDS if firm else old.firm_until,
                now + BUILD_SECONDS,
            )
            self._shared.write(json.dumps(promises).encode())
        return None

    def drop(self, nodes: Collection[str]) -> None:
        """Forget nodes that now show whose they are."""
        with self._lock, self._shared.locked():
            kept = {n: p for n, p in self._read().items() if n not in nodes}
            self._shared.write(json.dumps(kept).encode())

    def _read(self) -> dict[str, Promise]:
        now = time.monotonic()
        stored = json.loads(self._shared.read()).items()
        found = {node: Promise(*fields) for node, fields in stored}
        return {node: each for node, each in found.items() if each.until > now}


@functools.cache
def of_process() -> Promises:
    """Return the promises of this process, and of those that it forks."""
    return Promises()
