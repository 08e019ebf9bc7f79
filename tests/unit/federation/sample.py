"""The shipped gateway.yaml, in a folder with the keys that it names."""

import pathlib

import fixtures

from clr_scheduler.common import tls
from tests import base

TEXT = (base.ROOT / 'etc/gateway.yaml').read_text()


class TestCase(base.TestCase):
    def setUp(self):
        super().setUp()
        self.folder = pathlib.Path(self.useFixture(fixtures.TempDir()).path)
        self.path = self.folder / 'gateway.yaml'
        self.path.write_text(TEXT)
        for name in 'gateway', 'university', 'partner':
            tls.create(self.folder / f'{name}.key')

    def gateway(self, line):
        return base.clr(f'gateway {line} --file {self.path} --json')
