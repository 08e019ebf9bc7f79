"""What a tenant must know of a stored table. Workers keep it, encrypted."""

import fractions
import pathlib
import secrets
from typing import Literal

from cryptography import exceptions as crypto_exceptions
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.ciphers import aead
from cryptography.hazmat.primitives.kdf import hkdf
import msgspec

from clr_scheduler.common import exception
from clr_scheduler.tenant.share import numbers
from clr_scheduler.tenant.share import wire

#: Moments grow as the square of the columns, so a wider table has none.
MAX_MOMENT_COLUMNS = 64
_NONCE_BYTES = 12


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    """The description of one version of a table."""

    format: Literal[1] = 1
    columns: list[str]
    rows: int
    bound: int | float
    #: None for a table of integers.
    fraction_bits: int | None
    workers: int
    mac_key: int
    #: The Unix times of the last put or refresh, and of the last change.
    dealt: float
    changed: float

    @property
    def unit(self) -> fractions.Fraction:
        """What the stored integers count."""
        return fractions.Fraction(1, 2 ** (self.fraction_bits or 0))

    @property
    def limit(self) -> int:
        """The bound on the stored integers."""
        return numbers.limit(self.bound, self.unit)

    @property
    def has_moments(self) -> bool:
        """Whether the sums of its columns' products are stored too."""
        return len(self.columns) <= MAX_MOMENT_COLUMNS


class Cipher:
    """Encrypts manifests with AES-GCM, under a key made from the tenant's."""

    def __init__(self, key_path: pathlib.Path) -> None:
        # Not the file's own bytes, as a copy may have other line ends.
        private = serialization.load_pem_private_key(
            key_path.read_bytes(), None
        ).private_bytes(
            serialization.Encoding.DER,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        derivation = hkdf.HKDF(hashes.SHA256(), 32, None, b'clr manifest')
        self._cipher = aead.AESGCM(derivation.derive(private))

    def encrypt(self, name: str, manifest: Manifest) -> bytes:
        """Encrypt a manifest, so that it is valid under that name alone."""
        nonce = secrets.token_bytes(_NONCE_BYTES)
        content = msgspec.json.encode(manifest)
        # Padded, so that the length says nothing of the numbers in it.
        content += b' ' * (-len(content) % 1024)
        return nonce + self._cipher.encrypt(nonce, content, name.encode())

    def decrypt(self, name: str, content: bytes) -> Manifest:
        """Check and decrypt the manifest of a table."""
        try:
            plain = self._cipher.decrypt(
                content[:_NONCE_BYTES], content[_NONCE_BYTES:], name.encode()
            )
        except (crypto_exceptions.InvalidTag, ValueError):
            raise wire.Tampered(
                f'What the workers hold as {name} was not put under that name '
                f'with your key. Use the key that put it, or put it again.'
            ) from None
        try:
            return msgspec.json.decode(plain, type=Manifest)
        except msgspec.ValidationError:
            raise exception.ClrError(
                f'{name} was put by a later release. Upgrade clr-scheduler.'
            ) from None
