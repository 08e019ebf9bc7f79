"""Encode a tenant's numbers as residues, and decode the results.

A program works on exact integers, modulo as many primes as its largest
possible result needs. So nothing wraps, and nothing is rounded on the way.
"""

from collections.abc import Callable
from collections.abc import Sequence
import dataclasses
import fractions
import functools
import math
from typing import Any

import numpy as np
import numpy.typing as npt

from clr_scheduler.common import exception
from clr_scheduler.tenant.share import field

BOUND = 10**12
FRACTION_BITS = 48
MAX_FRACTION_BITS = 400
#: Within this, a result still fits in a double.
MAX_BITS = 950
MAX_ELEMENTS = 2**26
#: A column's largest value must keep this many bits when it is rounded.
_SIGNIFICANT_BITS = 24

Array = npt.NDArray[Any]


class Unsupported(exception.ClrError, TypeError):
    """The function does what can't be done on secrets."""


class Overflow(exception.ClrError, OverflowError):
    """A value is, or could become, too large or too small."""


@dataclasses.dataclass(frozen=True)
class Input:
    """An array with the limits that workers are told of it."""

    values: npt.ArrayLike
    #: No value is larger in magnitude. The smaller, the quicker.
    bound: float = BOUND
    #: Floating-point values are rounded to a multiple of 2**-fraction_bits.
    fraction_bits: int = FRACTION_BITS
    #: What to call it in an error message.
    name: str = ''


@dataclasses.dataclass(frozen=True)
class Encoded:
    """An array as integers of magnitude up to ``bound``, times ``unit``."""

    residues: Callable[[int], field.Residues]
    shape: tuple[int, ...]
    bound: int
    unit: fractions.Fraction
    whole: bool


def secret(given: Input, name: str) -> Encoded:
    """Check and encode a secret input. ``name`` is for error messages."""
    values, bound = as_array(given.values), np.asarray(given.bound).item()
    check(values, bound, given.fraction_bits, name)
    bits = 0 if _is_whole(values) else int(given.fraction_bits)
    return encode(values, bound, bits)


def check(values: Array, bound: float, bits: int, name: str) -> None:
    """Raise Overflow if values pass a bound, or need more fraction bits."""
    if not (0 < bound < 2**400 and bits in range(MAX_FRACTION_BITS + 1)):
        raise Overflow(
            f'Give a bound above 0 and below 1e120, and 0 to '
            f'{MAX_FRACTION_BITS} fraction bits.'
        )
    if _largest(values) > bound:
        raise Overflow(
            f'{name} is larger than the bound of {bound:g}. Raise the bound.'
        )
    if _is_whole(values):
        return
    # If the caller lowered the precision, refuse only a total loss of digits.
    kept = _SIGNIFICANT_BITS if bits >= FRACTION_BITS else 0
    if (scale := _smallest_scale(values, bits)) < 2.0 ** (kept - bits):
        raise Overflow(
            f'{name} has values that are so small, or so close together, that '
            f'{bits} fraction bits would lose most of their digits. '
            f'{precision_advice(scale)}'
        )


def faintest(values: Array, bits: int) -> float | None:
    """Return the least magnitude that rounding would mostly wipe out."""
    small = values[abs(values) < 2.0 ** (_SIGNIFICANT_BITS - bits)]
    lost = small[rounded(small, bits) != np.ldexp(small, bits)]
    return float(abs(lost).min()) if lost.size else None


def precision_advice(scale: float) -> str:
    """Say how to keep all the digits of a value of this size."""
    if (bits := 53 - math.floor(math.log2(scale))) > MAX_FRACTION_BITS:
        return 'Use a smaller unit.'
    return f'Use {bits} fraction bits, or a smaller unit.'


def _smallest_scale(values: Array, bits: int) -> float:
    """Return the least magnitude or spread of a column that rounding changes.

    A table may lie either way round, so its columns are the lines along the
    longest axis. Those along the first count too, but only by magnitude, as a
    few values may be close by chance.
    """
    values = np.atleast_1d(values)
    changed = rounded(values, bits) != np.ldexp(values, bits)
    longest, least = int(np.argmax(values.shape)), math.inf
    for axis in {longest, 0 if len(values) > 1 else longest}:
        high, low = values.max(axis), values.min(axis)
        scale = np.maximum(high, -low)
        if axis == longest:
            # A spread in the last few bits of a double is only its noise.
            noise = high - low <= scale * 2**-48
            scale = np.where(noise, scale, np.minimum(scale, high - low))
        least = np.min(scale, where=changed.any(axis), initial=least)
    return float(least)


def rounded(values: Array, bits: int) -> Array:
    """Return values as whole multiples of 2**-bits, in their own type."""
    return values if _is_whole(values) else np.rint(np.ldexp(values, bits))


def limit(bound: float, unit: fractions.Fraction) -> int:
    """Return a bound as a whole number of units."""
    return math.ceil(fractions.Fraction(bound) / unit)


def constant(given: object) -> Encoded:
    """Encode a public value exactly, with as many bits as it takes."""
    if isinstance(given, int):
        return integer(given)
    values = as_array(given)
    if not values.ndim:
        unit = fractions.Fraction(values.item())
        return dataclasses.replace(
            integer(1), unit=unit, whole=_is_whole(values)
        )
    bits = 0
    if not _is_whole(values) and values.any():
        mantissas, exponents = _split(values[values != 0])
        spare = np.log2(mantissas & -mantissas).astype(int)
        bits = max(-int((exponents + spare).min()), 0)
    return encode(values, _largest(values), bits)


def integer(value: int) -> Encoded:
    """Encode a public integer of any size."""

    def residues(prime: int) -> field.Residues:
        return np.array(value % prime, np.uint64)

    return Encoded(residues, (), abs(value), fractions.Fraction(1), True)


def scaled(encoded: Encoded, factor: int) -> Encoded:
    """Return an encoding whose residues are multiplied by ``factor``."""

    def residues(prime: int) -> field.Residues:
        return field.reduce(encoded.residues(prime) * (factor % prime), prime)

    return dataclasses.replace(encoded, residues=residues)


def as_array(given: object) -> Array:
    """Return a 64-bit copy of an array, or raise if it can't be used."""
    try:
        values = np.asarray(given)
    except ValueError:
        values = np.array(None)
    if (
        values.dtype.kind not in 'biuf'
        or values.itemsize > 8
        or np.ma.is_masked(given)
        or isinstance(given, np.matrix)
    ):
        raise Unsupported(
            'Only full, rectangular arrays of integers or floats, of up to 64 '
            'bits, can be used. Convert it with numpy.asarray(x, float).'
        )
    check_size(values.shape)
    if not np.isfinite(values).all():
        raise Overflow('An array holds NaN or infinity. Remove those.')
    # A copy, since the function may go on to change its own array.
    if values.dtype.kind == 'f':
        return values.astype(np.float64)
    return values.astype(values.dtype if values.itemsize == 8 else np.int64)


def check_size(shape: Sequence[int]) -> None:
    """Raise Unsupported if a shape has no elements, or too many."""
    if not 0 < math.prod(shape) <= MAX_ELEMENTS:
        raise Unsupported(
            f'An array has the shape {tuple(shape)}. Keep each between 1 and '
            f'{MAX_ELEMENTS:,} elements.'
        )


def check_bits(bound: int, unit: fractions.Fraction) -> None:
    """Raise Overflow if a value could need more than ``MAX_BITS``."""
    bits = max(
        (bound * abs(unit.numerator)).bit_length(),
        bound.bit_length(),
        unit.denominator.bit_length(),
    )
    if bits > MAX_BITS:
        raise Overflow(
            f'A value could need {bits} bits, and the limit is {MAX_BITS}. '
            f'Each factor adds its bits, be it a secret or a public float. '
            f'Use fewer, or give inputs a lower bound or fewer fraction bits.'
        )


def primes(bound: int) -> list[int]:
    """Return enough primes to tell apart all integers within ±``bound``."""
    chosen = [_prime(0)]
    while math.prod(chosen) <= 2 * bound:
        chosen.append(_prime(len(chosen)))
    return chosen


def decode(
    by_prime: dict[int, field.Residues], unit: fractions.Fraction, whole: bool
) -> Any:
    """Rebuild values from their residues modulo each prime.

    This is the Chinese remainder theorem, by Garner's algorithm.
    """
    moduli, shape = list(by_prime), next(iter(by_prime.values())).shape
    digits: list[Array] = []
    for prime, residues in by_prime.items():
        rest = residues.ravel()
        for earlier, digit in zip(moduli, digits, strict=False):
            less = field.reduce(rest.view(np.int64) + 2 * prime - digit, prime)
            rest = field.reduce(less * pow(earlier, -1, prime), prime)
        # With signed digits, a small negative number ends in zeros too.
        signed = rest.astype(np.int64)
        digits.append(np.where(signed > prime // 2, signed - prime, signed))

    def join(kind: type) -> Array:
        total: Array = digits[-1].astype(kind)
        for prime, digit in zip(moduli[-2::-1], digits[-2::-1], strict=True):
            total = total * prime + digit.astype(kind)
        return total

    if whole:
        # A table's moments may be beyond any double.
        with np.errstate(over='ignore'):
            largest = np.abs(join(np.float64)).max() * float(abs(unit))
        fits = max(largest, abs(unit)) < 2**63 - 2**20
        result = join(np.int64 if fits else object) * int(unit)
    else:
        # With the extra digits, a result that a double can hold is exact.
        top, bottom = map(np.longdouble, unit.as_integer_ratio())
        result = (join(np.longdouble) * top / bottom).astype(np.float64)
    return result.reshape(shape) if shape else result.tolist()[0]


@functools.cache
def _prime(index: int) -> int:
    """Return the nth prime below 2**32 that is 1 modulo 2**16.

    Encryption in slots needs primes of that form.
    """
    candidate = (_prime(index - 1) if index else 2**32 + 1) - 2**16
    while not (candidate % np.arange(3, 2**16, 2)).all():
        candidate -= 2**16
    return candidate


def _is_whole(values: Array) -> bool:
    return bool(values.dtype.kind != 'f')


def _largest(values: Array) -> float:
    largest: float = max(values.max().item(), -values.min().item())
    return largest


def _split(values: Array) -> tuple[Array, Array]:
    """Return whole mantissas, and the powers of two to multiply them by."""
    mantissas, exponents = np.frexp(values)
    return np.ldexp(mantissas, 53).astype(np.int64), exponents - 53


def encode(values: Array, bound: float, bits: int) -> Encoded:
    """Encode values that are known to be within the bound."""
    unit = fractions.Fraction(1, 2**bits)
    check_bits(limit(bound, unit), unit)
    flat, shifts = rounded(values.ravel(), bits), None
    if not _is_whole(values):
        shifts = np.maximum(_split(flat)[1], 0)
        flat = np.ldexp(flat, -shifts).astype(np.int64)

    def residues(prime: int) -> field.Residues:
        found: field.Residues = (flat - flat // prime * prime).astype(
            np.uint64
        )
        if shifts is not None:
            powers = [pow(2, n, prime) for n in range(shifts.max() + 1)]
            found = field.multiply(
                found, np.array(powers, np.uint64)[shifts], prime
            )
        return found.reshape(values.shape)

    return Encoded(
        residues, values.shape, limit(bound, unit), unit, _is_whole(values)
    )
