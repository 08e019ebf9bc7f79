"""Remember which hosts the builds in flight may yet land on.

Placement shows a drawn host as taken only once it is claimed, and an alternate
only once a build has failed. A scheduler's workers share these promises.
Losing them loses no instance's shard.
"""

from collections.abc import Iterator
import contextlib
import dataclasses
import functools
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
    project: str = ''
    #: The UUID of its server group.
    group: str = ''
    #: The node of each instance that is still being built or moved.
    builds: dict[str, str] = dataclasses.field(default_factory=dict)
    instances: list[str] = dataclasses.field(default_factory=list)
    #: The UUIDs of its alternates, and of the empty nodes that it drew.
    nodes: list[str] = dataclasses.field(default_factory=list)
    #: The empty nodes that it drew. A batch may claim them all at its end.
    drawn: list[str] = dataclasses.field(default_factory=list)
    changed: float = 0

    @property
    def age(self) -> float:
        """The seconds since it was last changed."""
        return time.monotonic() - self.changed

    def is_claiming(self, node: str) -> bool:
        """Return whether a claim on this node may be on its way."""
        return node in self.drawn and self.age < CLAIM_SECONDS


class Promises:
    """The promises of one scheduler. Make it before the fork."""

    def __init__(self) -> None:
        self._shared = shared_value.SharedJson({})

    @contextlib.contextmanager
    def editing(self) -> Iterator[dict[str, Promise]]:
        """Give the promises, each by a name, to this thread alone."""
        with self._shared.editing() as saved:
            found = {name: Promise(**each) for name, each in saved.items()}
            yield found
            saved.clear()
            saved.update({name: vars(each) for name, each in found.items()})

    def current(self) -> dict[str, Promise]:
        """Drop what is promised to builds that have ended. Return the rest."""
        with self.editing() as before:
            named = [i for each in before.values() for i in each.instances]
        if not before:
            return {}
        states = instances.states(named) if databases.configured() else {}
        with self.editing() as promises:
            for name, each in list(promises.items()):
                if name not in before or before[name].changed != each.changed:
                    continue
                new = each.age < CLAIM_SECONDS
                each.instances = [
                    i
                    for i in each.instances
                    if (states[i].is_busy if i in states else new)
                ]
                each.builds = {
                    i: each.builds[i]
                    for i in each.builds.keys() & each.instances
                }
                if each.age > BUILD_SECONDS or not each.instances:
                    del promises[name]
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
