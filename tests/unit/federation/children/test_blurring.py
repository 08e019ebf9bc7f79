"""The noise and the lag of blurred vectors."""

import fixtures

from clr_scheduler.federation import config_file
from clr_scheduler.federation import records
from clr_scheduler.federation import vectors
from clr_scheduler.federation.children import blurring
from clr_scheduler.federation.gateway import database
from clr_scheduler.federation.gateway import memory
from tests.unit.federation import sample


class BlurTest(sample.TestCase):
    def setUp(self):
        super().setUp()
        clock = self.useFixture(fixtures.MockPatchObject(blurring, 'time'))
        clock.mock.time = lambda: 3600

    @staticmethod
    def shown(free, last=None, secret='', save=lambda _: None):
        """The free vCPUs shown for five hosts of 64, so a step is 80."""
        rows = [[64, 64, 64, (free + n) // 5, 64, 64] for n in range(5)]
        blur = blurring.Blur(3600, last or {}, save)
        blurred = blur.apply({'g': vectors.condense(rows)}, secret)
        return blurred['g'].overall('free_vcpus').total

    def test_no_load_makes_a_launch_likely_to_show(self):
        # The bound is 4 in 80, or 5 of these 100. Over 25 has a chance of
        # under 1e-10.
        for last in None, {'g 6': records.Sample(0, [0.5, 1, 1])}:
            for free in range(42, 204, 20):
                shows = sum(
                    self.shown(free, last, secret)
                    != self.shown(free - 4, last, secret)
                    for secret in map(str, range(100))
                )
                self.assertLessEqual(shows, 25, free)

    def test_a_new_sample_is_within_a_step_and_a_half(self):
        for free in range(321):
            last = {'g 6': records.Sample(0, [free % 5 / 4, 1, 1])}
            shown = self.shown(free, last, str(free))
            self.assertTrue(0 <= shown <= 320 and abs(shown - free) <= 120)

    def test_a_restart_takes_no_new_sample(self):
        store = database.Store(config_file.load(self.path).database)
        self.addCleanup(store.close)
        save = memory.for_serving(store).save_samples
        first = self.shown(320, save=lambda each: save('lab', each))
        again = self.shown(0, memory.for_serving(store).samples['lab'])
        self.assertEqual((320, 320, 0), (first, again, self.shown(0)))
