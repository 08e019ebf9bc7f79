"""What unit and functional tests share."""

import collections
import contextlib
import io
import pathlib
import shlex

import fixtures
from scipy import stats
import testtools
import yaml

from clr_scheduler.cli import main
from clr_scheduler.labels import truncation

ROOT = pathlib.Path(__file__).parent.parent
FRAGMENT = (ROOT / 'etc/nova/clr-scheduler.conf').read_text()

#: The chance that one statistical assertion fails on correct code.
FALSE_ALARM = 1e-10


def nova_conf(extra='', **options):
    """The shipped fragment, with these [clr_scheduler] options changed."""
    lines = [f'{name} = {value}' for name, value in options.items()]
    return '\n'.join([FRAGMENT, *lines, extra, ''])


FILTERS = (
    'ComputeFilter,ComputeCapabilitiesFilter,ServerGroupAntiAffinityFilter,'
    'ServerGroupAffinityFilter,SecurityLabelFilter,OpenServerFilter'
)
#: nova.conf lines that turn the placement pair off again.
LABELS_ALONE = (
    '[filter_scheduler]\n'
    'enabled_filters = SecurityLabelFilter\n'
    'weight_classes = nova.scheduler.weights.all_weighers'
)
#: All that Nova's conductor asks for, as docs/operator/install.md has it.
FEW_WEIGHERS = (
    '[filter_scheduler]\nweight_classes = '
    'nova.scheduler.weights.affinity.ServerGroupSoftAffinityWeigher,'
    'nova.scheduler.weights.affinity.ServerGroupSoftAntiAffinityWeigher,'
    'clr_scheduler.weights.OpenServerWeigher'
)


def clr(line):
    """Run the command here, and give its status, output and errors."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            status = main.main(shlex.split(line))
        except SystemExit as stop:
            status = stop.code
    return status, out.getvalue(), err.getvalue()


class PolicyFile(fixtures.Fixture):
    def __init__(self, content):
        self._content = content

    def _setUp(self):
        folder = self.useFixture(fixtures.TempDir()).path
        self.path = pathlib.Path(folder, 'clr-policy.yaml')
        self.replace(self._content)

    def replace(self, content):
        """Write text, or a dict as marked YAML, and rename it into place."""
        draft = self.path.with_suffix('.new')
        draft.write_text(
            content
            if isinstance(content, str)
            else truncation.marked(yaml.safe_dump(content))
        )
        draft.replace(self.path)

    def nova_conf(self, extra='', **options):
        return nova_conf(
            f'[filter_scheduler]\nenabled_filters = {FILTERS}\n{extra}',
            policy_file=self.path,
            **options,
        )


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
