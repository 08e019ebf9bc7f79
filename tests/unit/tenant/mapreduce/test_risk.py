"""The reported chance of a wrong result, against colluders who try once."""

import random

from scipy import stats

from clr_scheduler.tenant.mapreduce import experiment
from clr_scheduler.tenant.mapreduce import local
from clr_scheduler.tenant.mapreduce import risk_experiment
from clr_scheduler.tenant.mapreduce import schemes
from tests import base

RUNS = 150


class RiskTest(base.TestCase):
    def test_the_bound_holds_and_risk_lowers_it(self):
        for case, most in (
            ((6, 2, 1, 1), 0.54),
            ((6, 2, 2, 1), 0.54),
            ((12, 4, 4, 0.3), 0.3),
            ((12, 4, 4, 0.01), 0.01),
        ):
            found = risk_experiment.measure(
                risk_experiment.Case(*case), 30, RUNS, 0
            )
            wrong = round(found.spoilt.value * RUNS)
            self.assertLessEqual(found.reported, most + 1e-9, case)
            self.assertGreater(
                stats.binom.sf(wrong - 1, RUNS, found.reported), 1e-10, case
            )
            if found.risk == 1:
                self.assertGreater(wrong, 5)

    def test_audits_make_up_for_absent_workers(self):
        rng = random.Random(0)
        scheme = schemes.Scheme(risk=0.1).fitted(local.local_clouds(60), 0.05)
        fleet = experiment.SimulatedFleet(0, 0, rng, workers=8)
        *_, on_verifiers, reported = experiment.simulate(
            fleet, scheme, 300, rng
        )
        self.assertAlmostEqual(0.1, reported)
        self.assertGreater(on_verifiers, 0.4)

    def test_the_other_schemes_promise_nothing(self):
        for name in 'poster', 'unchecked':
            rng = random.Random(0)
            fleet = experiment.SimulatedFleet(0, 0, rng)
            found = experiment.simulate(fleet, schemes.SCHEMES[name], 99, rng)
            self.assertEqual(1, found[-1])
