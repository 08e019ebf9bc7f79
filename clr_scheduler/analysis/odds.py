"""Exact odds under the uniform draw, while the open set does not change.

Every sum here has only positive terms, so tiny odds keep their precision.
"""

import dataclasses
import fractions
import math

import numpy as np
from scipy import special

from clr_scheduler.placement import model

#: How many points on each half of the circle a Cauchy integral takes at most.
_POINTS = 32


@dataclasses.dataclass(frozen=True)
class Attack:
    """The sizes of an attack and of its victim."""

    attack_vms: int
    victim_vms: int
    #: The part of the victim's VMs that a fractional attack must reach.
    fraction: float = 0.5
    #: How many tenants the attacker has. The uniform draw ignores it.
    accounts: int = 1
    #: The victim's VMs are in an anti-affinity group, each on an open host.
    apart: bool = False


def goals(victim_vms: int, fraction: float) -> dict[str, int]:
    """Return how many of the victim's VMs each kind of co-location takes."""
    # In doubles, 0.07 of 100 is a little more than 7.
    part = fractions.Fraction(fraction).limit_denominator(10**9)
    return {
        'single': 1,
        'fractional': max(math.ceil(part * victim_vms), 1),
        'complete': victim_vms,
    }


def uniform(open_hosts: int, attack: Attack) -> dict[str, float]:
    """Return the odds of each kind of co-location under the uniform draw.

    Given the number of hosts that the attacker reaches, each VM of the victim
    lands on one of them or not.
    """
    hosts, chances = _occupancy(attack.attack_vms, open_hosts)

    def given_hosts(least: int) -> model.Amounts:
        if not attack.apart:
            return _at_least(least, attack.victim_vms, hosts / open_hosts)
        # Slow to import, and seldom needed.
        from scipy import stats

        drawn = stats.hypergeom(open_hosts, hosts, attack.victim_vms)
        return np.asarray(drawn.sf(least - 1))

    return {
        goal: _mix(chances, given_hosts(least))
        for goal, least in goals(attack.victim_vms, attack.fraction).items()
    }


def _at_least(least: int, tries: int, chance: model.Amounts) -> model.Amounts:
    """Return the upper tail of the binomial distribution."""
    return np.asarray(special.betainc(least, tries - least + 1, chance))


def _mix(chances: model.Amounts, given: model.Amounts) -> float:
    return min(float(chances @ given), 1.0)


def _occupancy(balls: int, bins: int) -> tuple[model.Column, model.Amounts]:
    """Return each number of bins that the balls may occupy, and its chance.

    Give each bin a Poisson number of balls with mean r, and condition on their
    total. Whatever r is, the chance of a occupied bins is

        P(a bins are not empty) P(those hold all the balls) / P(that total).

    Each a gets the r that makes the middle factor large. A few points of a
    Cauchy integral then give it to full precision, where the textbook
    recurrence takes balls times bins steps.
    """
    most = min(balls, bins)
    mean = bins * (1 - (1 - 1 / bins) ** balls)
    # By Hoeffding's bound, the rest has no chance that a double can hold.
    width = 20 * math.sqrt(most)
    a = np.arange(max(int(mean - width), 1), min(int(mean + width), most) + 1)

    # Newton's method for r / (1 - exp(-r)) = balls / a. Where each bin has
    # one ball that r is 0, and a small one does as well.
    per_bin = np.maximum(balls, a + 0.5) / a
    r = np.minimum(per_bin, 2 * (per_bin - 1))
    for _ in range(6):
        r -= (r + per_bin * np.expm1(-r)) / (1 - per_bin * np.exp(-r))
    deviation = np.sqrt(a * per_bin * np.maximum(1 + r - per_bin, 0))

    # Totals this far apart alias, and the integrand is 0 past _POINTS.
    period = 2 * np.ceil(5 * deviation + 12)[:, None] + 1
    point = np.arange(1, _POINTS + 1)
    angle = 2j * np.pi * point / period
    rate, z = r[:, None], r[:, None] * np.exp(angle)
    # Of the two forms, take the one that does not overflow.
    flip = z.real < 0
    one_bin = np.where(
        flip,
        np.log(special.expm1(np.where(flip, z, -1))) - rate,
        np.log(-special.expm1(-np.where(flip, 1, z)))
        + rate * special.expm1(angle),
    ) - np.log(-np.expm1(-rate))
    terms = np.exp(a[:, None] * one_bin - balls * angle).real
    hold_all = (1 + 2 * terms.sum(axis=1, where=point < period / 2)) / period[
        :, 0
    ]

    # Factors that are the same for every a drop out in the end.
    logs = (
        a * np.log(-np.expm1(-r))
        + a * r
        - balls * np.log(r)
        - special.gammaln(a + 1)
        - special.gammaln(bins - a + 1)
        + np.log(hold_all)
    )
    chances = np.exp(logs - logs.max())
    return a, chances / chances.sum()
