"""Repeat the poster's experiment on the real master.

Workers and storage are stand-ins, which give a right or a wrong hash without
computing, and answer in random order.
"""

from collections.abc import Callable
from collections.abc import Collection
from collections.abc import Sequence
from concurrent import futures
import dataclasses
import itertools
import random

import numpy as np
import numpy.typing as npt
from scipy import stats

from clr_scheduler.tenant.mapreduce import cheating
from clr_scheduler.tenant.mapreduce import ledger
from clr_scheduler.tenant.mapreduce import local
from clr_scheduler.tenant.mapreduce import master
from clr_scheduler.tenant.mapreduce import messages
from clr_scheduler.tenant.mapreduce import worker_pool

#: As on the poster.
WORKERS = 12
MALICIOUS = 0.15, 0.3, 0.5
#: The first is below the poster's range.
RATES = 0.01, 0.1, 0.3, 0.5, 1.0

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


class SimulatedFleet:
    """Stands in for both the fleet and the storage."""

    def __init__(
        self, malicious: float, rate: float, rng: random.Random
    ) -> None:
        self.clouds, self._rng = local.local_clouds(WORKERS), rng
        self.adversary = cheating.Adversary(self.clouds, malicious, rate, rng)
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


def trial(case: Case, tasks: int, seed: str) -> tuple[int, float, float]:
    """Run once. Return accepted errors, overhead, and verifiers' overhead."""
    rng, job_ledger = random.Random(seed), ledger.Ledger()
    fleet = SimulatedFleet(case.malicious, case.rate, rng)
    pool = worker_pool.WorkerPool[master.Assignment](fleet, rng)
    scheme = dataclasses.replace(
        master.SCHEMES[case.scheme], credit=case.credit
    )
    job_master = master.Master(pool, fleet, job_ledger, scheme, rng)
    pool.wait_for_workers()
    entries = job_master.run(
        {str(n): messages.Task(str(n), []) for n in range(tasks)}
    )
    tally = job_ledger.tally
    return (
        sum(each.stored != RIGHT for each in entries),
        (tally.worker_runs + tally.verifier_runs) / tasks - 1,
        tally.verifier_runs / tasks,
    )


def measure(case: Case, tasks: int, runs: int, seed: int) -> Outcome:
    """Run a case ``runs`` times, and summarize the trials."""
    # Each scheme meets the same cheaters.
    name = f'{seed} {case.malicious} {case.rate}'
    errors, overhead, verifiers = np.array(
        [trial(case, tasks, f'{name} {run}') for run in range(runs)]
    ).T
    spoilt = stats.binomtest(np.count_nonzero(errors), runs)
    return Outcome(
        **vars(case),
        runs=runs,
        errors=int(errors.sum()),
        spoilt=Estimate(spoilt.statistic, *spoilt.proportion_ci()),
        errors_per_run=_mean(errors),
        overhead=_mean(overhead),
        on_verifiers=_mean(verifiers),
    )


def run(
    tasks: int, runs: int, seed: int, progress: Callable[[float], object]
) -> Sequence[Outcome]:
    """Measure every case, on all cores."""
    schemes = [('poster', credit) for credit in range(1, 10)]
    schemes.append(('default', master.SCHEMES['default'].credit))
    outcomes: list[Outcome] = []
    with futures.ProcessPoolExecutor() as executor:
        pending = [
            executor.submit(measure, Case(*scheme, *attack), tasks, runs, seed)
            for attack in itertools.product(MALICIOUS, RATES)
            for scheme in schemes
        ]
        try:
            for each in pending:
                outcomes.append(each.result())
                progress(len(outcomes) / len(pending))
        finally:
            executor.shutdown(cancel_futures=True)
    return outcomes


def _mean(samples: npt.NDArray[np.float64]) -> Estimate:
    mean = float(samples.mean())
    margin = float(stats.t.ppf(0.975, len(samples) - 1) * stats.sem(samples))
    return Estimate(mean, max(mean - margin, 0), mean + margin)
