"""Shares over the integers, which is how tables are stored.

The primes that a function needs are not known when a table is stored. These
shares can be reduced modulo any. Each worker but the leader holds a seed, from
which come masks that are 2**64 times as large as any value. The leader holds
the value plus all the masks. A number is a row of 32-bit limbs, lowest first.
"""

import math
import secrets

import numpy as np
import numpy.typing as npt

from clr_scheduler.tenant.share import field
from clr_scheduler.tenant.share import wire

MAC_KEY_BITS = 31
_HIDING_BITS = 64
#: A mask leaves these free in its top limb, so that 64 can be added.
_SPARE_BITS = 8


def deal(
    column: int,
    integers: npt.NDArray[np.generic],
    bound: int,
    mac_key: int,
    workers: int,
) -> list[wire.Part]:
    """Share a vector and its MACs, and return each worker's part.

    The integers may be of any type, floats too, and are within ±``bound``.
    """
    bits = (2 * bound).bit_length() + MAC_KEY_BITS + _HIDING_BITS + _SPARE_BITS
    cells, limbs = len(integers), math.ceil(bits / 32)
    value = _limbs(integers, limbs)
    total = np.stack([value, value * mac_key]).astype(np.uint64)
    seeds = [secrets.token_bytes(field.SEED_BYTES) for _ in range(workers - 1)]
    for seed in seeds:
        total += _masks(seed, cells, limbs)
    for n in range(limbs - 1):
        total[..., n + 1] += total[..., n] >> 32
    return [
        wire.Part(column, cells, limbs, False, total.astype('<u4').tobytes()),
        *(wire.Part(column, cells, limbs, True, each) for each in seeds),
    ]


def reduce(part: wire.Part, prime: int) -> field.Residues:
    """Return a part's shares modulo a prime, above those of their MACs."""
    if part.seeded:
        data = _masks(part.data, part.cells, part.limbs)
    else:
        data = np.frombuffer(part.data, '<u4')
    halves = data.view('<u2').reshape(2, part.cells, 2 * part.limbs)
    sign = -1 if part.seeded else 1
    powers = [sign * 2 ** (16 * n) % prime for n in range(2 * part.limbs)]
    return field.reduce(halves @ np.array(powers, np.uint64), prime)


def _masks(seed: bytes, cells: int, limbs: int) -> npt.NDArray[np.uint32]:
    content = field.cipher(seed).update(bytes(8 * cells * limbs))
    masks = np.frombuffer(content, '<u4').reshape(2, cells, limbs).copy()
    # The high bit keeps the leader's share above zero.
    masks[..., -1] = masks[..., -1] >> _SPARE_BITS | 1 << 32 - _SPARE_BITS
    return masks


def _limbs(
    integers: npt.NDArray[np.generic], count: int
) -> npt.NDArray[np.int64]:
    """Split integers into limbs, in two's complement."""
    limbs = np.empty((len(integers), count), np.int64)
    rest: npt.NDArray[np.int64] = np.asarray(integers)
    for n in range(count):
        higher = (
            np.floor(rest / 2**32) if rest.dtype.kind == 'f' else rest >> 32
        )
        limbs[:, n], rest = rest - higher * 2**32, higher
    return limbs
