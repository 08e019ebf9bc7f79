"""A gateway's tasks, and its attempts to run them at its children."""

import dataclasses
import enum
from typing import NamedTuple

from clr_scheduler.federation import messages

#: Matches the name of an attempt, whichever gateway made it.
NAME_PATTERN = '^clr-[0-9a-f]+-[0-9a-f]+$'
#: The states of a task whose instance does not run, and is kept.
HALTED = messages.State.STOPPED, messages.State.ERROR
#: The states of a task whose instance was built, and is still there.
STARTED = messages.State.RUNNING, messages.State.UNKNOWN, *HALTED
#: The states of a task that has not ended.
LIVE = messages.State.PENDING, *STARTED


class Sample(NamedTuple):
    """How much of a class of hosts is shown as free, and for which period."""

    period: int
    #: The parts of its vCPUs, memory and disk.
    free: list[float]


#: The latest sample of each class of one cloud.
Samples = dict[str, Sample]


class Step(enum.StrEnum):
    """How far an attempt has got."""

    NEW = 'new'
    #: Written before the child is called, so it may or may not have heard.
    SENT = 'sent'
    BUILDING = 'building'
    RUNNING = 'running'
    #: To be removed from the child.
    ABANDONED = 'abandoned'
    GONE = 'gone'
    #: Gone, as the child never heard of it. The child may be tried again.
    LOST = 'lost'


#: The steps of an attempt that is still being launched.
UNDER_WAY = Step.NEW, Step.SENT, Step.BUILDING
#: The steps at which an attempt holds nothing at its child.
ENDED = Step.GONE, Step.LOST


@dataclasses.dataclass(frozen=True)
class Task:
    """A peer's submission that the gateway has accepted, and its state."""

    handle: str
    peer: str
    state: messages.State
    released: bool
    submission: messages.Submission
    size: messages.Size
    created: float
    #: Why it ended. Only the gateway's owner is told.
    reason: str
    #: Its instance's IP address, if it has one.
    address: str = ''

    @property
    def tenant(self) -> str:
        """The tenant for whom the peer acts, or '' if it named none."""
        return self.submission.tenant or ''

    def status(self, show_address: bool) -> messages.Status:
        """Return the part of the task that its peer is told."""
        submission = self.submission
        return messages.Status(
            self.handle,
            submission.key,
            self.state,
            self.released,
            self.size,
            submission.image,
            submission.level or '',
            submission.compartments,
            self.address if show_address and self.address else None,
        )


@dataclasses.dataclass(frozen=True)
class Attempt:
    """One try at running a task at one child."""

    #: The instance's name, or the task's key, at the child.
    name: str
    task: str
    peer: str
    tenant: str
    child: str
    #: Its project's ID, if the child is a cloud.
    project: str
    step: Step
    #: The child's ID for it, once that is known.
    remote: str | None
    size: messages.Size
    created: float
    sent: float
    reason: str
