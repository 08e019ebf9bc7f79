"""Arithmetic that gives the same bits on every machine.

IEEE 754 fixes the results of +, -, *, / and square roots. It does not fix
exp, log or powers, nor the order in which NumPy or BLAS adds things up.
"""

import math

import numpy as np
import numpy.typing as npt

Floats = npt.NDArray[np.float64]

_LN2 = 0.6931471805599453


def total(values: Floats) -> Floats:
    """Sum over the first axis, in pairs, and always in the same order."""
    if not len(values):
        return np.zeros(values.shape[1:])
    while (count := len(values)) > 1:
        half = count // 2
        odd, values = values[-1], values[:half] + values[half : 2 * half]
        if count % 2:
            values[-1] += odd
    return np.asarray(values[0])


def squared_distances(points: Floats, centres: Floats) -> Floats:
    """Return squared distances: a row per centre, a column per point."""
    result = np.zeros((len(centres), len(points)))
    for axis in range(points.shape[1]):
        gaps = centres[:, axis, None] - points[:, axis]
        result += gaps * gaps
    return result


def exp(x: Floats) -> Floats:
    """Return e to the power of x, to about 13 digits, by Taylor's series."""
    x = np.clip(x, -800, 800)
    twos = np.rint(x / _LN2)
    rest, series = x - twos * _LN2, np.zeros_like(x)
    for power in range(13, -1, -1):
        series = series * rest + 1 / math.factorial(power)
    return np.asarray(np.ldexp(series, twos.astype(np.int32)))
