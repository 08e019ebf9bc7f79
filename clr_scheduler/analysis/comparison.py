"""Run simulations on all cores, and sum them up with confidence intervals."""

from collections.abc import Callable
from collections.abc import Collection
from collections.abc import Sequence
from concurrent import futures
import dataclasses
import itertools
import multiprocessing
from typing import Any
from typing import NamedTuple

from scipy import stats

from clr_scheduler.analysis import attackers
from clr_scheduler.analysis import odds
from clr_scheduler.analysis import policies
from clr_scheduler.analysis import simulation
from clr_scheduler.common import exception


class Variant(NamedTuple):
    """A policy with one value of λ."""

    policy: str
    #: None for a policy that has no such setting.
    open_hosts: int | None


@dataclasses.dataclass(frozen=True)
class Estimate:
    """A share of the trials, and Wilson's 95% interval around it."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, hits: int, trials: int) -> 'Estimate':
        """Estimate a chance from the number of trials that were hits."""
        low, high = stats.binomtest(hits, trials).proportion_ci(
            method='wilson'
        )
        return cls(hits / trials, float(low), float(high))


@dataclasses.dataclass(frozen=True)
class Risk:
    """How often one attacker achieved each kind of co-location."""

    trials: int
    single: Estimate
    fractional: Estimate
    complete: Estimate


@dataclasses.dataclass(frozen=True)
class Result:
    """The cost and the risks of one variant, over all its runs."""

    policy: str
    open_hosts: int | None
    #: Server-time over its lower bound. None if nothing ever ran.
    cost: float | None
    #: The share of the workload's launches that found no room.
    refused: float
    #: The same for victims, who then are in no trial.
    victims_refused: float
    victim_hosts: float | None
    #: The share of the workload's launches that spilled.
    spills: float
    #: An attacker who finished no trial is left out.
    attackers: dict[str, Risk]

    def worst(
        self, goal: str, many_accounts: bool
    ) -> tuple[str, Estimate] | None:
        """Return the most successful attacker of a kind, if any was tried."""
        return max(
            (
                (name, getattr(risk, goal))
                for name, risk in self.attackers.items()
                if attackers.ATTACKERS[name].many_accounts == many_accounts
            ),
            key=lambda pair: pair[1].value,
            default=None,
        )


def list_variants(
    policy_names: Collection[str], open_hosts: Collection[int]
) -> list[Variant]:
    """Return the named policies, each with every λ if it takes one."""
    sizes = sorted(set(open_hosts))
    return [
        Variant(name, size)
        for name in policies.POLICIES
        if name in policy_names
        for size in (sizes if name in policies.USING_OPEN_HOSTS else [None])
    ]


def compare(
    experiment: simulation.Experiment,
    variants: Sequence[Variant],
    attacker_names: Sequence[str],
    seeds: Sequence[int],
    fraction: float,
    cores: int,
    progress: Callable[[float], object] | None = None,
) -> list[Result]:
    """Simulate each variant with each seed, and return a result for each.

    ``progress`` is called now and then with the part that is done.
    """
    # With cores to spare, several replay one run and share its attackers.
    splits = min(
        max(cores // (len(variants) * len(seeds)), 1), len(attacker_names)
    )
    # The plugin's policies come last and take longest, so they start first.
    jobs = list(itertools.product(variants[::-1], seeds, range(splits)))
    done = multiprocessing.RawArray('d', len(jobs))
    pool = futures.ProcessPoolExecutor(
        min(cores, len(jobs)),
        initializer=_init_worker,
        initargs=(experiment, done),
    )
    try:
        running = [
            pool.submit(_run, n, variant, attacker_names[split::splits], seed)
            for n, (variant, seed, split) in enumerate(jobs)
        ]
        while futures.wait(running, timeout=0.2).not_done:
            if progress:
                progress(sum(done) / len(jobs))
        outcomes = [each.result() for each in running]
    except futures.BrokenExecutor:
        raise exception.ClrError(
            'A worker was killed, most likely for lack of memory. Use fewer '
            '--jobs, or a --part of the workload.'
        ) from None
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    return [
        _summarize(
            variant,
            [
                o
                for o, job in zip(outcomes, jobs, strict=True)
                if job[0] == variant
            ],
            attacker_names,
            odds.goals(experiment.victim.count, fraction),
        )
        for variant in variants
    ]


_worker: dict[str, Any] = {}


def _init_worker(experiment: simulation.Experiment, done: Any) -> None:
    _worker.update(experiment=experiment, done=done)


def _run(
    job: int, variant: Variant, attacker_names: Sequence[str], seed: int
) -> simulation.Outcome:
    experiment = _worker['experiment']
    if variant.open_hosts:
        experiment = dataclasses.replace(
            experiment,
            settings=dataclasses.replace(
                experiment.settings, open_hosts=variant.open_hosts
            ),
        )

    def record_progress(part: float) -> None:
        _worker['done'][job] = part

    return simulation.Simulation(
        experiment, variant.policy, attacker_names, seed
    ).run(record_progress)


def _summarize(
    variant: Variant,
    outcomes: list[simulation.Outcome],
    attacker_names: Sequence[str],
    goals: dict[str, int],
) -> Result:
    risks = {}
    for name in attacker_names:
        if reached := [n for o in outcomes for n in o.reached.get(name, ())]:
            risks[name] = Risk(
                len(reached),
                **{
                    goal: Estimate.of(
                        sum(n >= least for n in reached), len(reached)
                    )
                    for goal, least in goals.items()
                },
            )

    def ratio(
        part: Callable[[simulation.Outcome], float],
        whole: Callable[[simulation.Outcome], float],
    ) -> float | None:
        total = sum(map(whole, outcomes))
        # Rounded, so that the order of the sums does not show.
        return round(sum(map(part, outcomes)) / total, 9) if total else None

    return Result(
        *variant,
        cost=ratio(lambda o: o.server_s, lambda o: o.least_server_s),
        refused=ratio(lambda o: o.refused, lambda o: o.launches) or 0,
        victims_refused=ratio(
            lambda o: o.victims - len(o.victim_hosts), lambda o: o.victims
        )
        or 0,
        victim_hosts=ratio(
            lambda o: sum(o.victim_hosts), lambda o: len(o.victim_hosts)
        ),
        spills=ratio(lambda o: o.spills, lambda o: o.launches) or 0,
        attackers=risks,
    )
