"""A simulation's clock, and the events that wait for their time."""

from collections.abc import Callable
import enum
import functools
import heapq
import itertools


class Phase(enum.IntEnum):
    """The order of events that happen at the same time."""

    DELETE = enum.auto()
    CHANGE = enum.auto()
    LAUNCH = enum.auto()
    VICTIM = enum.auto()
    ATTACK = enum.auto()
    END = enum.auto()


class Events:
    """Runs actions in the order of their times.

    :param on_advance: Is told each new time, before ``now`` becomes it.
    """

    def __init__(
        self, now: float, end: float, on_advance: Callable[[float], None]
    ) -> None:
        self.now, self._end, self._on_advance = now, end, on_advance
        self._heap: list[tuple[float, Phase, int, Callable[[], object]]] = []
        self._numbers = itertools.count()

    def schedule(
        self,
        time: float,
        phase: Phase,
        action: Callable[..., object],
        *args: object,
    ) -> None:
        """Have an action called, unless its time is past the end."""
        if time <= self._end:
            event: Callable[[], object] = functools.partial(action, *args)
            heapq.heappush(
                self._heap, (time, phase, next(self._numbers), event)
            )

    def run_until(self, time: float, phase: Phase) -> None:
        """Run all that comes before a phase at a time."""
        while self._heap and self._heap[0][:2] < (time, phase):
            when, _, _, action = heapq.heappop(self._heap)
            self._advance(when)
            action()
        self._advance(time)

    def _advance(self, until: float) -> None:
        if until > self.now:
            self._on_advance(until)
            self.now = until
