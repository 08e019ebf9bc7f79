"""What the tests that run whole jobs share."""

import json
import pathlib
import random
import sys

import fixtures

from tests import base

CLR = pathlib.Path(sys.executable).with_name('clr')
SLOW_COUNT = """
import time
def map(text):
    time.sleep(0.1)
    return ((word, 1) for word in text.split())
def reduce(word, ones):
    return sum(ones)
"""


def prose(words, seed=0):
    rng = random.Random(seed)
    known = ['a', 'A', 'é', '"x"', '語', '\\', *map(str, range(50))]
    gaps = [' ', '\n', '\r\n', '\t', '  ', '\u00a0', '\u2028']
    return ''.join(rng.choice(known) + rng.choice(gaps) for _ in range(words))


class TestCase(base.TestCase):
    def setUp(self):
        super().setUp()
        self.folder = pathlib.Path(self.useFixture(fixtures.TempDir()).path)
        self.useFixture(
            fixtures.EnvironmentVariable('XDG_CACHE_HOME', str(self.folder))
        )
        self.state = self.folder / 'clr/mapreduce'

    def write(self, content, name='input'):
        path = self.folder / name
        path.write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
        return path

    def report(self, job, content, options='', name='input'):
        line = (
            f'mapreduce run {job} {self.write(content, name)} {options} --json'
        )
        status, out, err = base.clr(line)
        return json.loads(out) if status == 0 else err

    def result(self, *args):
        report = self.report(*args)
        self.assertIsInstance(report, dict, report)
        return report['result']
