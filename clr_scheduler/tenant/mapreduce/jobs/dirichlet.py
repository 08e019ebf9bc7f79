"""A Dirichlet-process mixture of round Gaussians, by variational inference.

Sampling would make honest workers disagree. Workers share the points out
among the components; the master does all that needs logarithms.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from clr_scheduler.tenant.mapreduce import portable
from clr_scheduler.tenant.mapreduce.jobs import points
from clr_scheduler.tenant.mapreduce.jobs import schemas

SCHEMA = schemas.POINTS
reduce = points.reduce


def map(
    columns: list[points.Floats],
    centres: Any = None,
    precisions: Any = None,
    offsets: Any = None,
) -> Iterator[Any]:
    """Share a block's points among the components, and yield their sums."""

    def weigh(distances: points.Floats) -> points.Floats:
        logs = np.c_[offsets] - np.c_[precisions] * distances / 2
        odds = portable.exp(logs - logs.max(axis=0))
        return odds / portable.total(odds)

    return points.moments(columns, centres, weigh)


def drive(
    run: Any,
    most: int = 10,
    concentration: float = 0.1,
    rounds: int = 300,
    tolerance: float = 1e-4,
) -> dict[str, Any]:
    """Fit the mixture, and return its centres, weights and variances."""
    from scipy import special

    points.check_positive(whole=True, most=most, rounds=rounds)
    points.check_positive(concentration=concentration, tolerance=tolerance)
    centres, sample = points.first_centres(run, most, at_most=True)
    # The priors are scikit-learn's, but taken from the sample.
    width, middle = len(run.columns), sample.mean(axis=0)
    spread = sample.var(axis=0).mean() or 1.0
    gaps = portable.squared_distances(sample, centres).min(axis=0).mean()
    precisions = np.full(len(centres), width / (gaps or spread))
    offsets = weights = np.zeros(len(centres))
    for number in range(1, rounds + 1):  # noqa: B007
        sizes, squares, totals = points.sums(
            run,
            centres=centres,
            precisions=precisions,
            offsets=offsets,
        )
        sizes = sizes + 1e-12
        means = totals / sizes[:, None]
        scatter = squares - sizes * ((means - centres) ** 2).sum(axis=1)
        pull = sizes / (1 + sizes) * ((means - middle) ** 2).sum(axis=1)
        freedom = width + sizes
        precisions = freedom / (spread + (scatter.clip(0) + pull) / width)
        centres = (middle + totals) / (1 + sizes[:, None])

        # Each component breaks its weight off what the earlier ones left.
        taken, left = 1 + sizes, concentration + sizes.sum() - sizes.cumsum()
        whole = special.digamma(taken + left)
        passed = special.digamma(left) - whole
        offsets = special.digamma(taken) - whole + passed.cumsum() - passed
        halves = special.digamma((freedom - np.c_[:width]) / 2).sum(axis=0)
        offsets += (
            width * (np.log(precisions / freedom) - 1 / (1 + sizes)) + halves
        ) / 2

        before, weights = weights, sizes / sizes.sum()
        if settled := np.abs(weights - before).max() <= tolerance:
            break
    kept = [n for n in np.argsort(-sizes) if sizes[n] >= 0.5]
    return {
        'centres': centres[kept].tolist(),
        'weights': weights[kept].tolist(),
        'variances': (1 / precisions[kept]).tolist(),
        'rounds': number,
        'converged': bool(settled),
    }
