"""What unit and functional tests share."""

import collections
import pathlib

from scipy import stats
import testtools

ROOT = pathlib.Path(__file__).parent.parent
FRAGMENT = (ROOT / 'etc/nova/clr-scheduler.conf').read_text()

#: The chance that one statistical assertion fails on correct code.
FALSE_ALARM = 1e-10


def nova_conf(extra='', **options):
    """The shipped fragment, with these [clr_scheduler] options changed."""
    lines = [f'{name} = {value}' for name, value in options.items()]
    return '\n'.join([FRAGMENT, *lines, extra, ''])


class TestCase(testtools.TestCase):
    def assertUniform(self, expected, samples):
        """Each expected value has an equal share, and no other has any.

        The bounds are exact binomial tails, joined by the union bound.
        """
        counts = collections.Counter(samples)
        self.assertEqual(set(expected), set(counts))
        share = stats.binom(counts.total(), 1 / len(expected))
        tail = FALSE_ALARM / (2 * len(expected))
        low, high = share.ppf(tail), share.isf(tail)
        self.assertGreater(low, 0, 'Too few samples to tell.')
        for value, count in counts.items():
            self.assertTrue(
                low <= count <= high, f'{value}: {count} not in {low}..{high}'
            )
