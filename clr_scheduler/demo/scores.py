"""Count how often the attackers got beside the victims."""

import dataclasses

import numpy as np
import numpy.typing as npt

from clr_scheduler.demo import scenario as demo_scenario


@dataclasses.dataclass(frozen=True)
class Rate:
    """A share of the trials, with its 95% interval."""

    value: float
    low: float
    high: float


@dataclasses.dataclass(frozen=True)
class Score:
    """One scheduler's cost and rates of co-location."""

    hosts_running: int
    trials: int
    beside_any: Rate
    beside_all: Rate


def score(outcome: demo_scenario.Outcome) -> Score:
    """Score an outcome, with a trial for each victim and each attacker."""
    reached = np.array(
        [
            [np.isin(victim, attacker) for attacker in outcome.attackers]
            for victim in outcome.victims
        ]
    )
    return Score(
        hosts_running=int(np.count_nonzero(outcome.load)),
        trials=len(outcome.victims) * len(outcome.attackers),
        beside_any=_rate(np.asarray(reached.any(axis=2))),
        beside_all=_rate(np.asarray(reached.all(axis=2))),
    )


def _rate(hits: npt.NDArray[np.bool_]) -> Rate:
    # Trials that share a victim or an attacker are not independent, so the
    # bootstrap resamples whole rows and whole columns.
    rng = np.random.default_rng(0)
    rows, columns = (rng.integers(n, size=(2000, n)) for n in hits.shape)
    means = hits[rows[:, :, None], columns[:, None, :]].mean(axis=(1, 2))
    low, high = np.quantile(means, [0.025, 0.975])
    # A bootstrap has no width when all trials agree. The rule of three does.
    slack = min(1, 3 / hits.size)
    return Rate(
        float(hits.mean()), float(min(low, 1 - slack)), float(max(high, slack))
    )
