"""Poll for something, with growing pauses and a timeout."""

from collections.abc import Iterator
import time


def polls(timeout: float, longest_pause: float = 2) -> Iterator[float]:
    """Yield the seconds waited so far, with a pause before each new look.

    The first look comes at once, and the last once the time is up. Pauses
    grow, so that a long wait takes little from the work that it waits for.
    """
    start = time.monotonic()
    waited = 0.0
    yield waited
    while waited < timeout:
        time.sleep(min(0.1 + waited / 4, longest_pause))
        waited = time.monotonic() - start
        yield waited
