"""What a gateway needs of a child, be it a cloud or another gateway."""

import abc
from collections.abc import Callable
from collections.abc import Collection
import dataclasses
import enum
import math
import threading

from clr_scheduler.common import exception
from clr_scheduler.federation import messages
from clr_scheduler.federation import settings as all_settings
from clr_scheduler.federation import store
from clr_scheduler.labels import lattice

Clock = Callable[[], float]


class Declined(exception.ClrError):
    """The child will not run the task, and has made nothing for it."""


class Busy(exception.ClrError):
    """The child has made nothing, and asks to be tried again."""


class Absent(exception.ClrError):
    """The child certainly did not hear the request."""


def raise_if_refused(error: Exception, status: int | None) -> None:
    """With any other status, the launch may have gone through."""
    if status == 429:
        raise Busy(str(error)) from None
    if status and status < 500:
        raise Declined(str(error)) from None


class Phase(enum.Enum):
    BUILDING = enum.auto()
    RUNNING = enum.auto()
    #: It will never run, but may still hold something.
    FAILED = enum.auto()
    LEAVING = enum.auto()


@dataclasses.dataclass(frozen=True)
class Sighting:
    #: The child's own name for it.
    remote: str
    phase: Phase
    size: messages.Size | None = None
    reason: str = ''


class Child(abc.ABC):
    def __init__(
        self, name: str, settings: all_settings.Settings, clock: Clock
    ) -> None:
        self.name, self._settings, self._clock = name, settings, clock
        self._heard = -math.inf
        #: The first refresh has ended, well or not.
        self.asked = False
        #: The last call to it got through.
        self.answers = False
        #: What was wrong at the last refresh.
        self.faults: list[str] = []
        #: Set when a refresh is wanted ahead of time.
        self.wanted = threading.Event()

    @property
    def fresh(self) -> bool:
        return self._is_fresh(self._heard)

    def _is_fresh(self, heard: float) -> bool:
        return self._clock() - heard <= self._settings.stale_seconds

    def refresh(self) -> float:
        """Bring its vectors up to date. Gives the seconds until next time."""
        try:
            pause = self._refresh()
        except Exception as error:
            self.answers, self.faults = False, [str(error)]
            raise
        else:
            self.answers = True
        finally:
            self.asked = True
        return pause

    def doubt(self) -> None:
        """Give it no task until it has answered again."""
        self.answers = False
        self.wanted.set()

    def _is_due(self, when: float) -> bool:
        return when <= self._clock() or not self.answers

    @abc.abstractmethod
    def _refresh(self) -> float: ...

    @abc.abstractmethod
    def advert(
        self,
        peer: all_settings.Peer,
        clearance: lattice.Label,
        skip: Collection[str],
    ) -> messages.Advert | None:
        """Its part in a peer's vector. None if it is stale. Does no I/O."""

    @abc.abstractmethod
    def outlook(self, peer: all_settings.Peer) -> messages.Advert:
        """All that this gateway knows of what it has for a peer."""

    @abc.abstractmethod
    def quote(self, task: store.Task) -> messages.Size:
        """The size that the task would take. Raises Declined. Does no I/O."""

    def projects(self, peer: all_settings.Peer) -> list[str] | None:
        """The IDs of those that the peer may use. None if it needs none."""
        return None

    @abc.abstractmethod
    def launch(self, attempt: store.Attempt, task: store.Task) -> str:
        """Gives the child's own name for it.

        After any error but Declined, Busy or Absent, it may be there.
        """

    @abc.abstractmethod
    def look(self) -> dict[str, Sighting]:
        """What a gateway has made there, by name. Some may be missed."""

    @abc.abstractmethod
    def find(self, attempt: store.Attempt) -> Sighting | None:
        """None only if it is certainly gone."""

    @abc.abstractmethod
    def remove(self, remote: str) -> None:
        """Begin to take it away."""

    def objection(self, remote: str, task: store.Task) -> str | None:
        """Why an instance that has just started must not stay."""
        return None
