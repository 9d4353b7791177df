"""Elementary functions with vector instructions, for which NumPy needs AVX-512 and numba has none."""

import math
from collections.abc import Callable

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from scipy import special

from rootpval._util.arrays import Floats
from rootpval._util.compiled import inlined, kernel
from rootpval._util.ordered import fma


def polynomial_near(function: Callable[[Floats], Floats], degree: int, domain: list[float]) -> Floats:
    """A polynomial close to the function, highest power first."""
    return np.array(Chebyshev.interpolate(function, degree, domain).convert(kind=Polynomial).coef[::-1])


_EXP = polynomial_near(np.exp, 9, [-0.347, 0.347])
# Smaller results would soon be subnormal, which makes all later arithmetic ten times slower.
_LOWEST, _HIGHEST = -600.0, 709.0


def _for_kernels(array: Floats) -> Floats:
    """Any other layout would be compiled anew."""
    return (
        array if array.flags.carray and array.dtype == np.float64 else np.array(array, np.float64, order="C")
    )


def exponentiate(exponent: Floats) -> Floats:
    """exp, in place if it can be, good to 1e-13 and with a floor of 1e-261."""
    result = _for_kernels(exponent)
    _exponentiate(result.reshape(-1))
    return result


def decay(slope: Floats | float, origin: Floats | float, x: Floats, *, derivative: bool) -> Floats:
    """exp(slope * (origin - x)) for columns of slopes and origins, stacked on its derivative by the slope."""
    toys = max(np.size(slope), np.size(origin), len(x))
    columns, result = np.empty((2, toys, 1)), np.empty((1 + derivative, toys, x.shape[1]))
    columns[0], columns[1] = slope, origin
    _decay(columns, _for_kernels(x), result)
    return result


@inlined
def _exp(given: float) -> float:
    x = given if given > _LOWEST else _LOWEST
    x = x if x < _HIGHEST else _HIGHEST
    power = np.rint(x * (1 / math.log(2)))
    rest, even, odd = fma(power, -math.log(2), x), _EXP[1], _EXP[0]
    for k in range(1, len(_EXP) // 2):  # Two chains keep the processor busier than one.
        odd, even = fma(odd, rest * rest, _EXP[2 * k]), fma(even, rest * rest, _EXP[2 * k + 1])
    scale = np.int64((np.int64(np.int32(power)) + 1023) << 52).view(np.float64)
    # NaN stays NaN, and what is too large becomes infinite.
    return fma(rest, odd, even) * scale if given <= _HIGHEST else given * math.inf


@kernel
def _exponentiate(values: Floats) -> None:
    for i in range(len(values)):
        values[i] = _exp(values[i])


@kernel
def _decay(columns: Floats, x: Floats, result: Floats) -> None:
    for t in range(result.shape[1]):
        slope, origin, row, heights = columns[0, t, 0], columns[1, t, 0], x[t % len(x)], result[0, t]
        for i in range(len(row)):
            heights[i] = _exp(slope * (origin - row[i]))
        if len(result) > 1:
            derivatives = result[1, t]
            for i in range(len(row)):
                derivatives[i] = heights[i] * (origin - row[i])


_ATANH = 2 / np.arange(19.0, 0, -2)
_ROOT_OF_HALF = int(np.float64(math.sqrt(0.5)).view(np.int64))


@inlined
def log(x: float, offset: float) -> float:
    """ln(offset + x) for kernels. It gives about -709 below 1e-308, and overlooks negative sums and NaN."""
    bits = np.float64(offset + x).view(np.int64)
    power = (bits - _ROOT_OF_HALF) >> 52
    mantissa = np.int64(bits - (power << 52)).view(np.float64)
    excess = x if offset == 1 and power == 0 else mantissa - 1  # Adding 1 rounds off a small x.
    ratio, series = excess / (mantissa + 1), 0.0
    for k in range(len(_ATANH)):
        series = fma(series, ratio * ratio, _ATANH[k])
    return float(ratio * series + np.int32(power) * math.log(2))


def logarithm(x: Floats, offset: float = 0.0) -> Floats:
    """ln(offset + x), which is NaN unless that sum is positive."""
    result = np.empty(x.shape)
    _logarithm(_for_kernels(x).reshape(-1), offset, result.reshape(-1))
    return result


@kernel
def _logarithm(x: Floats, offset: float, result: Floats) -> None:
    for i in range(len(x)):
        result[i] = log(x[i], offset) if x[i] > -offset else math.nan


def unit_decay(rate: Floats) -> Floats:
    """The area under exp(-rate u) for u from 0 to 1, stacked on its centroid. Accurate through rate = 0."""
    result = np.empty((2, *rate.shape))
    result[0] = rate
    _unit_decay(result.reshape(2, -1))
    return result


@kernel
def _unit_decay(result: Floats) -> None:
    areas, centroids = result[0], result[1]
    for i in range(len(areas)):
        rate, square = areas[i], areas[i] ** 2
        drop, small = 1 - _exp(-rate), square < 0.01
        series = 0.5 - rate * (1 / 12 - square * (1 / 720 - square * (1 / 30240 - square / 1209600)))
        centroids[i] = series if small else 1 / rate + 1 - 1 / drop
        areas[i] = 1 / (1 + rate * (1 - series)) if small else drop / rate


def _scaled_ratio(u: Floats) -> Floats:
    z = 8 / (u + 1) - 4
    return np.asarray(math.sqrt(math.pi / 2) * special.erfcx(z / math.sqrt(2)) * (4 + z))


# Mills' ratio times 4 + z is smooth in u = 8 / (4 + z) - 1, which maps all z >= 0 into [-1, 1].
_MILLS = polynomial_near(_scaled_ratio, 20, [-1, 1])


def mills_ratio(z: Floats) -> Floats:
    """The unit Gaussian's tail beyond |z| over its height there, good to 1e-13."""
    result = np.add(np.abs(z), 4, order="C")
    _mills_ratio(np.reciprocal(result, out=result).reshape(-1))
    return np.asarray(result)


@kernel
def _mills_ratio(inverses: Floats) -> None:
    for i in range(len(inverses)):
        u, series = 8 * inverses[i] - 1, 0.0
        for k in range(len(_MILLS)):
            series = fma(series, u, _MILLS[k])
        inverses[i] *= series
