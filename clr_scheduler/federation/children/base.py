"""The interface that a gateway uses for each kind of child."""

import abc
from collections.abc import Callable
from collections.abc import Collection
from collections.abc import Sequence
import dataclasses
import enum
import math
import threading

from clr_scheduler.common import exception
from clr_scheduler.federation import config
from clr_scheduler.federation import messages
from clr_scheduler.federation import records
from clr_scheduler.labels import lattice

Clock = Callable[[], float]


class Declined(exception.ClrError):
    """The child will not run the task, and has made nothing for it."""


class Busy(exception.ClrError):
    """The child has made nothing, and asks to be tried again."""


class NotDelivered(exception.ClrError):
    """The launch request certainly did not reach the child."""


def raise_if_refused(error: Exception, status: int | None) -> None:
    """Raise Busy or Declined if an HTTP status shows that a launch failed.

    With any other status, the launch may have gone through.
    """
    if status == 429:
        raise Busy(str(error)) from None
    if status and status < 500:
        raise Declined(str(error)) from None


class Phase(enum.Enum):
    """The state of an instance, as its child reports it."""

    BUILDING = enum.auto()
    #: It will never run, but may still hold something.
    NOT_BUILT = enum.auto()
    RUNNING = enum.auto()
    STOPPED = enum.auto()
    #: It is off, which may be its guest's own doing.
    OFF = enum.auto()
    ERROR = enum.auto()
    UNKNOWN = enum.auto()
    FINISHED = enum.auto()
    LEAVING = enum.auto()


#: The state of a task, for each phase of an instance that has been built.
STATES = {
    Phase.RUNNING: messages.State.RUNNING,
    Phase.OFF: messages.State.STOPPED,
    Phase.STOPPED: messages.State.STOPPED,
    Phase.ERROR: messages.State.ERROR,
    Phase.UNKNOWN: messages.State.UNKNOWN,
    Phase.FINISHED: messages.State.FINISHED,
}


@dataclasses.dataclass(frozen=True)
class Observation:
    """What a child reports of one instance."""

    #: The child's ID for the instance.
    remote: str
    phase: Phase
    size: messages.Size | None = None
    reason: str = ''
    address: str = ''


class Child(abc.ABC):
    """A cloud or gateway that supplies vectors and runs tasks."""

    #: Whether even ``full_advert`` is too coarse to show recent launches.
    is_blurred = False

    def __init__(
        self, name: str, settings: config.Settings, clock: Clock
    ) -> None:
        self.name, self._settings, self._clock = name, settings, clock
        self._heard = -math.inf
        #: Whether the first refresh has ended, even if it failed.
        self.refreshed = False
        #: Whether the last call to it got through.
        self.reachable = False
        #: What was wrong at the last refresh.
        self.faults: list[str] = []
        #: Set when a refresh is wanted ahead of time.
        self.refresh_wanted = threading.Event()

    @property
    def fresh(self) -> bool:
        """Whether it has answered within ``stale_seconds``."""
        return self._is_fresh(self._heard)

    def _is_fresh(self, heard: float) -> bool:
        return self._clock() - heard <= self._settings.stale_seconds

    def refresh(self) -> float:
        """Update its vectors, and return the seconds until the next time."""
        try:
            pause = self._refresh()
        except Exception as error:
            self.reachable, self.faults = False, [str(error)]
            raise
        else:
            self.reachable = True
        finally:
            self.refreshed = True
        return pause

    def mark_unreachable(self) -> None:
        """Give it no task until it has answered again, and ask it soon."""
        self.reachable = False
        self.refresh_wanted.set()

    def _is_due(self, when: float) -> bool:
        return when <= self._clock() or not self.reachable

    @abc.abstractmethod
    def _refresh(self) -> float:
        """Fetch what is due, and return the seconds until more is."""

    @abc.abstractmethod
    def advert(
        self,
        peer: config.Peer,
        clearance: lattice.Label,
        skip: Collection[str],
    ) -> messages.Advert | None:
        """Return its part of a peer's vector, or None if that is stale.

        Does no I/O.
        """

    @abc.abstractmethod
    def full_advert(self, peer: config.Peer) -> messages.Advert:
        """Return all that is known of what it has for a peer.

        This is for routing, and may show more than the peer is told.
        """

    def capacity(self, peer: config.Peer) -> Sequence[float]:
        """Return the vCPUs, memory and disk of which a peer has a share.

        An amount that is not known is 0.
        """
        advert = self.full_advert(peer)
        return [advert.share * each for each in advert.vector.capacity]

    @abc.abstractmethod
    def size_for(self, task: records.Task) -> messages.Size:
        """Return the size that a task would get here, or raise Declined.

        Does no I/O.
        """

    def projects(self, peer: config.Peer) -> list[str] | None:
        """Return the IDs of the peer's projects, or None if it needs none."""
        return None

    @abc.abstractmethod
    def launch(self, attempt: records.Attempt, task: records.Task) -> str:
        """Start an instance for a task, and return the child's ID for it.

        After any error but Declined, Busy or NotDelivered, the instance may
        exist.
        """

    @abc.abstractmethod
    def list_instances(self) -> dict[str, Observation]:
        """List the instances that gateways made here, by attempt name.

        Some may be missed, so only ``find`` can show that one is gone.
        """

    @abc.abstractmethod
    def find(self, attempt: records.Attempt) -> Observation | None:
        """Look up an attempt's instance. None only if it is certainly gone."""

    @abc.abstractmethod
    def remove(self, remote: str) -> None:
        """Start to delete the instance that has this ID."""

    @abc.abstractmethod
    def console(self, remote: str) -> messages.Log | None:
        """Fetch an instance's console output. None if the child has none."""

    def why_off(self, remote: str) -> str | None:
        """Return why an instance is OFF, or None if its guest powered off."""
        return 'the child does not tell'

    def tidy(self) -> None:  # noqa: B027
        """Remove what the gateway has set up here, and no longer needs."""

    def placement_fault(self, remote: str, task: records.Task) -> str | None:
        """Return why a newly started instance must be removed, or None."""
        return None
