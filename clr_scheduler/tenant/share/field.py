"""Arithmetic on arrays of residues modulo one prime below 2**32."""

from collections.abc import Sequence
import math

from cryptography.hazmat.primitives import ciphers
import numpy as np
import numpy.typing as npt

#: 64 bits each, to hold a product. On the wire they take 32.
Residues = npt.NDArray[np.uint64]

SEED_BYTES = 32
_WIRE = np.dtype('<u4')
#: A double holds the sum of this many products of 16-bit halves exactly.
_EXACT_TERMS = 2**20


def reduce(values: npt.ArrayLike, prime: int) -> Residues:
    """Return values modulo the prime."""
    # NumPy divides by a constant several times as fast as it takes remainders.
    wide = np.asarray(values, np.uint64)
    return np.asarray(wide - wide // prime * prime)


def subtract(x: Residues, others: Sequence[Residues], prime: int) -> Residues:
    """Return x minus the sum of ``others``, modulo the prime."""
    return reduce(x + len(others) * prime - sum(others), prime)


def multiply(x: Residues, y: Residues, prime: int) -> Residues:
    """Return the elementwise product, modulo the prime."""
    return reduce(x * y, prime)


def matmul(x: Residues, y: Residues, prime: int) -> Residues:
    """Return the matrix product, modulo the prime.

    It splits values into 16-bit halves, whose products doubles hold exactly,
    since BLAS is fast only for floating point.
    """
    total = np.zeros(x.shape[:-1] + y.shape[1:], np.uint64)
    for start in range(0, len(y), _EXACT_TERMS):
        part = slice(start, start + _EXACT_TERMS)
        (x1, x0), (y1, y0) = _halves(x[..., part]), _halves(y[part])
        product = np.zeros_like(total)
        for digit in x1 @ y1, x1 @ y0 + x0 @ y1, x0 @ y0:
            product = reduce((product << 16) + digit.astype(np.uint64), prime)
        total += product
    return reduce(total, prime)


def _halves(x: Residues) -> list[npt.NDArray[np.float64]]:
    return [half.astype(np.float64) for half in (x >> 16, x & 0xFFFF)]


def pack(values: Residues) -> bytes:
    """Encode residues for the wire."""
    return values.astype(_WIRE).tobytes()


def unpack(content: bytes, shape: Sequence[int]) -> Residues:
    """Decode residues from the wire, into an array of that shape."""
    return np.frombuffer(content, _WIRE).astype(np.uint64).reshape(shape)


def cipher(seed: bytes) -> ciphers.CipherContext:
    """Return AES-256 in counter mode, which turns zeros into random bytes."""
    return ciphers.Cipher(
        ciphers.algorithms.AES256(seed), ciphers.modes.CTR(bytes(16))
    ).encryptor()


class Stream:
    """Expands a seed into uniform residues."""

    def __init__(self, seed: bytes, prime: int) -> None:
        self._prime, self._cipher = prime, cipher(seed)

    def draw(self, shape: Sequence[int]) -> Residues:
        """Return the stream's next residues, in an array of that shape."""
        values = self._words(math.prod(shape))
        again = np.flatnonzero(values >= self._prime)
        while again.size:
            values[again] = self._words(again.size)
            again = again[values[again] >= self._prime]
        return values.reshape(shape)

    def _words(self, count: int) -> Residues:
        words = unpack(self._cipher.update(bytes(4 * count)), [count])
        if (bits := (self._prime - 1).bit_length()) < 32:
            words &= (1 << bits) - 1
        return words
