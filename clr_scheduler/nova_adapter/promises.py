"""Remember which hosts the builds in flight may yet land on.

Placement shows a drawn host as taken only once it is claimed, and an alternate
only once a build has failed. A scheduler's workers share these promises.
Losing them loses no instance's shard.
"""

from collections.abc import Iterator
import contextlib
import dataclasses
import functools
import json
import threading
import time

from clr_scheduler.common import shared_value
from clr_scheduler.nova_adapter import databases
from clr_scheduler.nova_adapter import instances

#: A drawn host is claimed within this time.
CLAIM_SECONDS = 10
#: A build that takes longer than this is given up for stuck.
BUILD_SECONDS = 7200


@dataclasses.dataclass
class Promise:
    """The hosts that one request may use. Times are ``time.monotonic``'s."""

    shard: int
    instances: list[str] = dataclasses.field(default_factory=list)
    #: The UUIDs of its alternates, and of the empty nodes that it drew.
    nodes: list[str] = dataclasses.field(default_factory=list)
    #: The node that it drew last.
    drawn: str = ''
    changed: float = 0

    @property
    def age(self) -> float:
        """The seconds since it was last changed."""
        return time.monotonic() - self.changed

    def is_claiming(self, node: str) -> bool:
        """Return whether a claim on this node may be on its way."""
        return node == self.drawn and self.age < CLAIM_SECONDS


class Promises:
    """The promises of one scheduler. Make it before the fork."""

    def __init__(self) -> None:
        self._shared = shared_value.SharedValue(b'{}')
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def editing(self) -> Iterator[dict[str, Promise]]:
        """Give the promises, each by a name, to this thread alone."""
        with self._lock, self._shared.locked():
            before = self._shared.read()
            found = {k: Promise(**v) for k, v in json.loads(before).items()}
            yield found
            after = json.dumps({k: vars(v) for k, v in found.items()}).encode()
            if after != before:
                self._shared.write(after)

    def current(self) -> list[Promise]:
        """Drop the promises of builds that have ended, and return the rest."""
        with self.editing() as promises:
            named = [i for each in promises.values() for i in each.instances]
        if not promises:
            return []
        busy = instances.are_busy(named) if databases.configured() else {}
        ended = {
            name: each.changed
            for name, each in promises.items()
            if each.age > BUILD_SECONDS
            or not any(
                busy.get(i, each.age < CLAIM_SECONDS) for i in each.instances
            )
        }
        with self.editing() as promises:
            for name, changed in ended.items():
                if name in promises and promises[name].changed == changed:
                    del promises[name]
        return list(promises.values())


@functools.cache
def of_process() -> Promises:
    """Return the promises of this process, and of those that it forks."""
    return Promises()


def for_new_scheduler() -> Promises:
    """Return promises to start with, of which there are none yet."""
    promises = of_process() if databases.configured() else Promises()
    with promises.editing() as left_over:
        left_over.clear()
    return promises
