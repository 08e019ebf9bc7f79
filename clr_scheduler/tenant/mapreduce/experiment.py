"""Repeat the poster's experiment on the real master.

Workers and storage are stand-ins, which give a right or a wrong hash without
computing, and answer in random order.
"""

from collections.abc import Callable
from collections.abc import Collection
from collections.abc import Sequence
from concurrent import futures
import dataclasses
import functools
import itertools
import random
from typing import TypeVar

import numpy as np
import numpy.typing as npt
from scipy import stats

from clr_scheduler.tenant.mapreduce import cheating
from clr_scheduler.tenant.mapreduce import ledger
from clr_scheduler.tenant.mapreduce import local
from clr_scheduler.tenant.mapreduce import master
from clr_scheduler.tenant.mapreduce import messages
from clr_scheduler.tenant.mapreduce import schemes
from clr_scheduler.tenant.mapreduce import worker_pool

#: As on the poster.
WORKERS = 12
MALICIOUS = 0.15, 0.3, 0.5
#: The first is below the poster's range.
RATES = 0.01, 0.1, 0.3, 0.5, 1.0

_T = TypeVar('_T')

RIGHT, WRONG = messages.Commitment('right', 0), messages.Commitment('wrong', 0)


@dataclasses.dataclass(frozen=True)
class Case:
    """A scheme and its credit threshold, against one kind of attack."""

    scheme: str
    credit: int
    malicious: float
    rate: float


@dataclasses.dataclass(frozen=True)
class Estimate:
    """A mean over runs, with its 95% interval."""

    value: float
    low: float
    high: float


@dataclasses.dataclass(frozen=True)
class Outcome(Case):
    """The errors and the overhead that were measured for one case."""

    runs: int
    #: Wrong results that stood at the end, over all the runs.
    errors: int
    #: The part of the runs that had any.
    spoilt: Estimate
    errors_per_run: Estimate
    overhead: Estimate
    on_verifiers: Estimate


class SimulatedFleet(worker_pool.Fleet):
    """Stands in for both the fleet and the storage."""

    def __init__(
        self,
        malicious: float,
        rate: float,
        rng: random.Random,
        workers: int = WORKERS,
        most_lies: int | None = None,
    ) -> None:
        self.clouds, self._rng = local.local_clouds(workers), rng
        self.adversary = cheating.Adversary(
            self.clouds, malicious, rate, rng, most_lies
        )
        self._replies: list[tuple[str, messages.Reply]] = []

    def send(self, worker: str, order: messages.Order) -> None:
        """Answer an order with a right or a wrong hash."""
        cheats = order.task and self.adversary.cheats(worker, order.task.job)
        reply = messages.Reply(order.id, WRONG if cheats else RIGHT)
        self._replies.append((worker, reply))

    def receive(
        self, awaited: Collection[str]
    ) -> list[tuple[str, messages.Reply]]:
        """Return a random half of the replies that are waiting."""
        self._rng.shuffle(self._replies)
        half = len(self._replies) // 2
        received, self._replies = self._replies[half:], self._replies[:half]
        return received

    def outbox(self, worker: str, name: str) -> str:
        """Return an empty URL, since nothing is delivered."""
        return ''

    def import_result(
        self, url: str, commitment: messages.Commitment, parts: int
    ) -> list[messages.Piece] | None:
        """Accept any result, without copying anything."""
        return []


def simulate(
    fleet: SimulatedFleet,
    scheme: schemes.Scheme,
    tasks: int,
    rng: random.Random,
) -> tuple[int, float, float, float]:
    """Run one phase, of a job that is too large to verify wholly.

    Return accepted errors, overhead, verifiers' overhead, and reported risk.
    """
    pool = worker_pool.WorkerPool[master.Assignment](fleet, rng)
    job_master = master.Master(pool, fleet, ledger.Ledger(), scheme, rng)
    pool.wait_for_workers()
    entries = job_master.run(
        {str(n): messages.Task(str(n), []) for n in range(tasks)}
    )
    tally = job_master.ledger.tally
    return (
        sum(each.stored != RIGHT for each in entries),
        (tally.worker_runs + tally.verifier_runs) / tasks - 1,
        tally.verifier_runs / tasks,
        job_master.risk(),
    )


def trial(case: Case, tasks: int, seed: str) -> tuple[int, float, float]:
    """Run once. Return accepted errors, overhead, and verifiers' overhead."""
    rng = random.Random(seed)
    fleet = SimulatedFleet(case.malicious, case.rate, rng)
    scheme = dataclasses.replace(
        schemes.SCHEMES[case.scheme], credit=case.credit
    )
    return simulate(fleet, scheme, tasks, rng)[:3]


def measure(case: Case, tasks: int, runs: int, seed: int) -> Outcome:
    """Run a case ``runs`` times, and summarize the trials."""
    # Each scheme meets the same cheaters.
    name = f'{seed} {case.malicious} {case.rate}'
    errors, overhead, verifiers = np.array(
        [trial(case, tasks, f'{name} {run}') for run in range(runs)]
    ).T
    return Outcome(
        **vars(case),
        runs=runs,
        errors=int(errors.sum()),
        spoilt=part_spoilt(errors),
        errors_per_run=_mean(errors),
        overhead=_mean(overhead),
        on_verifiers=_mean(verifiers),
    )


def run(
    tasks: int, runs: int, seed: int, progress: Callable[[float], object]
) -> Sequence[Outcome]:
    """Measure every case, on all cores."""
    settings = [('poster', credit) for credit in range(1, 10)]
    settings.append(('default', schemes.SCHEMES['default'].credit))
    return on_all_cores(
        [
            functools.partial(measure, Case(*each, *attack), tasks, runs, seed)
            for attack in itertools.product(MALICIOUS, RATES)
            for each in settings
        ],
        progress,
    )


def on_all_cores(
    calls: Sequence[Callable[[], _T]], progress: Callable[[float], object]
) -> list[_T]:
    """Make calls in other processes, and return their results in order."""
    outcomes: list[_T] = []
    with futures.ProcessPoolExecutor() as executor:
        try:
            for each in list(map(executor.submit, calls)):
                outcomes.append(each.result())
                progress(len(outcomes) / len(calls))
        finally:
            executor.shutdown(cancel_futures=True)
    return outcomes


def part_spoilt(errors: npt.NDArray[np.float64]) -> Estimate:
    """Return the part of the runs that had any error."""
    test = stats.binomtest(np.count_nonzero(errors), len(errors))
    return Estimate(test.statistic, *test.proportion_ci())


def _mean(samples: npt.NDArray[np.float64]) -> Estimate:
    mean = float(samples.mean())
    margin = float(stats.t.ppf(0.975, len(samples) - 1) * stats.sem(samples))
    return Estimate(mean, max(mean - margin, 0), mean + margin)
