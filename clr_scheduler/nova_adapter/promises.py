"""Remember which hosts the builds in flight may yet land on.

Placement shows a drawn host as taken only once it is claimed, and an alternate
only once a build has failed. A scheduler's workers share these promises.
Losing them loses no instance's shard.
"""

from __future__ import annotations

from collections.abc import Mapping
from collections.abc import Sequence
import functools
import time
from typing import NamedTuple

from clr_scheduler.common import shared_value
from clr_scheduler.nova_adapter import databases
from clr_scheduler.nova_adapter import instances

#: A drawn host is claimed within this time.
CLAIM_SECONDS = 10
#: A build that takes longer than this is given up for stuck.
BUILD_SECONDS = 7200


class Promise(NamedTuple):
    """The hosts that one request may use. Times are ``time.monotonic``'s."""

    shard: int
    project: str = ''
    #: The UUID of its server group.
    group: str = ''
    #: The node of each instance that is still being built or moved.
    builds: Mapping[str, str] = {}
    instances: Sequence[str] = ()
    #: The UUIDs of its alternates, and of the empty nodes that it drew.
    nodes: Sequence[str] = ()
    #: The empty nodes that it drew. A batch may claim them all at its end.
    drawn: Sequence[str] = ()
    changed: float = 0

    @property
    def age(self) -> float:
        """The seconds since it was last changed."""
        return time.monotonic() - self.changed

    def is_claiming(self, node: str) -> bool:
        """Return whether a claim on this node may be on its way."""
        return node in self.drawn and self.age < CLAIM_SECONDS


class Promises(shared_value.SharedRows[Promise]):
    """The promises of one scheduler, by name. Make it before the fork."""

    def __init__(self) -> None:
        super().__init__(Promise)

    def last_known(self) -> dict[str, Promise]:
        """Return the promises, also those to builds that have ended."""
        with self.editing() as promises:
            return promises

    def current(self) -> dict[str, Promise]:
        """Drop what is promised to builds that have ended. Return the rest."""
        if not (before := self.last_known()):
            return {}
        named = [i for each in before.values() for i in each.instances]
        states = instances.states(named) if databases.configured() else {}
        with self.editing() as promises:
            for name, each in before.items():
                if promises.get(name) != each:
                    continue
                new = each.age < CLAIM_SECONDS
                busy = [
                    i
                    for i in each.instances
                    if (states[i].is_busy if i in states else new)
                ]
                if each.age > BUILD_SECONDS or not busy:
                    del promises[name]
                elif len(busy) < len(each.instances):
                    builds = {
                        i: each.builds[i] for i in each.builds.keys() & busy
                    }
                    promises[name] = each._replace(
                        instances=busy, builds=builds
                    )
        return promises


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
