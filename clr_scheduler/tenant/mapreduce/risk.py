"""Bound the chance that colluders spoil a job, and buy it down.

A wrong result stands only if every worker on its task lied, no verifier redid
it, and the first of them is never caught. That worker commits before the
others are drawn, and is caught if any of its lies fails. So each colluder has
one try, however many tasks there are and whichever it picks.
"""

import collections
from collections.abc import Mapping
import math

#: The part of the workers that is taken to collude, unless the user says.
COLLUDERS = 1 / 3
MAX_REPLICAS = 16


def colluders(clouds: Mapping[str, str | None], part: float) -> int:
    """Return how many of a fleet's workers that part is: two or more."""
    workers = sum(map(bool, clouds.values()))
    return max(math.ceil(part * workers - 1e-9), 2)


def draw_chance(colluding: int, voters: int, candidates: int) -> float:
    """Bound the chance of drawing a colluder, after ``voters`` of them."""
    return min(max(colluding - voters, 0) / candidates, 1)


def of_job(per_try: float, colluding: int) -> float:
    """Return the chance that any colluder's try succeeds."""
    return 1 - (1 - per_try) ** colluding


def audit_needed(risk: float, colluding: int, all_collude: float) -> float:
    """Return the part of matches to audit, to keep a job within ``risk``.

    ``all_collude`` is the chance that a liar's task is drawn only for others.
    """
    per_try = 1 - (1 - risk) ** (1 / colluding)
    return 1 - per_try / all_collude if all_collude > per_try else 0


def replicas(
    clouds: Mapping[str, str | None], colluding: int, risk: float
) -> int:
    """Return how many workers should do each task, to meet ``risk`` soonest.

    More of them mean fewer audits, on verifiers, of which there are few.
    """
    sizes = collections.Counter(clouds.values())
    verifiers, workers = sizes.pop(None), sizes.total()
    chance = draw_chance(colluding, 1, workers - max(sizes.values()))
    times = {}
    for count in range(2, min(workers, MAX_REPLICAS) + 1):
        if count > 2:
            chance *= draw_chance(colluding, count - 1, workers - count + 1)
        audit = audit_needed(risk, colluding, chance)
        times[count] = count / workers + audit / verifiers
    return min(times, key=times.__getitem__)
