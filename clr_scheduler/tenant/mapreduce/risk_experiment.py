"""Check the reported risk against colluders who lie on very few tasks."""

from collections.abc import Callable
import dataclasses
import functools
import random

import numpy as np

from clr_scheduler.tenant.mapreduce import experiment
from clr_scheduler.tenant.mapreduce import schemes

#: The workers, and how many of them collude.
FLEETS = (6, 2), (12, 4), (30, 10)
#: 1 stands for no ``--risk``.
RISKS = 1, 0.3, 0.01


@dataclasses.dataclass(frozen=True)
class Case:
    """A fleet, an attack, and the risk that the user tolerates."""

    workers: int
    colluders: int
    #: How many tasks they lie on. Each colluder starts at most one.
    lies: int
    risk: float


@dataclasses.dataclass(frozen=True)
class Outcome(Case):
    """The risk that was reported, beside the errors that were measured."""

    replicas: int
    #: The least that any run with an unverified task reported.
    reported: float
    spoilt: experiment.Estimate
    overhead: float
    on_verifiers: float


def measure(case: Case, tasks: int, runs: int, seed: int) -> Outcome:
    """Run a case ``runs`` times."""
    rng, part = random.Random(f'{seed} {case}'), case.colluders / case.workers
    trials = []
    for _ in range(runs):
        fleet = experiment.SimulatedFleet(
            part, 1, rng, case.workers, case.lies
        )
        scheme = schemes.Scheme(risk=case.risk).fitted(fleet.clouds, part)
        trials.append(experiment.simulate(fleet, scheme, tasks, rng))
    errors, overhead, verifiers, reported = np.array(trials).T
    return Outcome(
        **vars(case),
        replicas=scheme.replicas,
        reported=float(min(reported[reported > 0], default=0)),
        spoilt=experiment.part_spoilt(errors),
        overhead=float(overhead.mean()),
        on_verifiers=float(verifiers.mean()),
    )


def run(
    tasks: int, runs: int, seed: int, progress: Callable[[float], object]
) -> list[Outcome]:
    """Measure every case, on all cores."""
    cases = [
        Case(workers, colluders, lies, risk)
        for workers, colluders in FLEETS
        for risk in RISKS
        for lies in (1, colluders)
    ]
    return experiment.on_all_cores(
        [functools.partial(measure, e, tasks, runs, seed) for e in cases],
        progress,
    )
