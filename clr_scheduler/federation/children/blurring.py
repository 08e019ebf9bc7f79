"""Blur a cloud's hosts, so that a vector shows no single host or launch.

Hosts are taken in groups that every peer sees either whole or not at all, so
subtracting one view from another leaves only whole groups. In each size class
of a group, all hosts are shown alike: with the rounded mean capacity, and one
coarse free part that changes at most once in a period.
"""

from collections.abc import Callable
from collections.abc import Sequence
import random
import time

from clr_scheduler.federation import records
from clr_scheduler.federation import vectors

#: How many binary digits of a capacity are shown.
CAPACITY_BITS = 4
#: A class's free part moves in steps of between a quarter and a tenth.
FEWEST_STEPS, MOST_STEPS = 4, 10

_AMOUNTS = len(vectors.FIELDS) // 2


class Blur:
    """Blurs the groups of one cloud, and remembers what it has shown."""

    def __init__(
        self,
        period_seconds: int,
        shown: records.Samples,
        save: Callable[[records.Samples], object],
    ) -> None:
        """``shown`` is what ``save`` was last given, before a restart."""
        self._period_seconds, self._save = period_seconds, save
        self._shown = shown

    def apply(
        self, groups: dict[str, vectors.Vector], secret: str
    ) -> dict[str, vectors.Vector]:
        """Return the blurred vector of each named group."""
        period = int(time.time() // self._period_seconds)
        shown, blurred = dict(self._shown), {}
        for name, exact in groups.items():
            rows = []
            for each in exact.classes:
                key = f'{name} {each.order}'
                last = shown.get(key)
                if not last or last.period != period:
                    # Two gateways over one cloud draw the same noise.
                    noise = random.Random(f'{secret} {key} {period}')
                    free = _free_parts(each, last, noise)
                    shown[key] = records.Sample(period, free)
                rows += [_average_host(each, shown[key].free)] * each.count
            blurred[name] = vectors.condense(rows)
        if shown != self._shown:
            self._save(shown)
            self._shown = shown
        return blurred


def _free_parts(
    hosts: vectors.SizeClass,
    last: records.Sample | None,
    noise: random.Random,
) -> list[float]:
    """Return the part of each amount that is to be shown as free.

    Without the noise, a peer could fill the hosts to the edge of a step, where
    any launch would show. Without the lag of a step, he could average the
    noise away.
    """
    steps = min(max(hosts.count // 2, FEWEST_STEPS), MOST_STEPS)
    parts = []
    for n in range(_AMOUNTS):
        total, free = hosts.stats[n].total, hosts.stats[n + _AMOUNTS].total
        noisy = steps * free / (total or 1) + noise.uniform(-0.5, 0.5)
        if last and abs(noisy - steps * last.free[n]) <= 1:
            parts.append(last.free[n])
        else:
            parts.append(round(noisy) / steps)
    return parts


def _average_host(
    hosts: vectors.SizeClass, free: Sequence[float]
) -> list[int]:
    means = [each.total // hosts.count for each in hosts.stats[:_AMOUNTS]]
    sizes = list(map(round_down, means))
    return sizes + [round(a * b) for a, b in zip(sizes, free, strict=True)]


def round_down(amount: int) -> int:
    """Keep only as many binary digits of a capacity as may be shown."""
    dropped = max(amount.bit_length() - CAPACITY_BITS, 0)
    return amount >> dropped << dropped
