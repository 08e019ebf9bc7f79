"""The shipped gateway.yaml, in a folder with the keys that it names."""

import pathlib

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519
import fixtures

from clr_scheduler.common import tls
from tests import base

TEXT = (base.ROOT / 'etc/gateway.yaml').read_text()
SSH_KEY = (
    ed25519.Ed25519PrivateKey.generate()
    .public_key()
    .public_bytes(
        serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
    )
    .decode()
)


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
