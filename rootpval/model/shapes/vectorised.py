"""exp and the Gaussian's tail with vector instructions, which NumPy's need AVX-512 for and SciPy's lack."""

import math

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial, chebyshev
from scipy import special

from rootpval.arrays import Floats
from rootpval.compiled import inlined, kernel

_EXP = Chebyshev.interpolate(np.exp, 9, [-0.347, 0.347]).convert(kind=Polynomial).coef[::-1].copy()
# Smaller results would soon be subnormal, which makes all later arithmetic ten times slower.
_LOWEST, _HIGHEST = -600.0, 709.0


def exponentiate(exponent: Floats) -> Floats:
    """exp, in place if it can be, good to 1e-13 and with a floor of 1e-261."""
    result = np.require(exponent, np.float64, "CW")
    _exponentiate(result.reshape(-1))
    return result


def decay(slope: Floats | float, origin: Floats | float, x: Floats, *, derivative: bool) -> Floats:
    """exp(slope * (origin - x)) for columns of slopes and origins, stacked on its derivative by the slope."""
    toys = max(np.size(slope), np.size(origin), len(x))
    columns, result = np.empty((2, toys, 1)), np.empty((1 + derivative, toys, x.shape[1]))
    columns[0], columns[1] = slope, origin
    _decay(columns, np.require(x, np.float64, "CW"), result)
    return result


@inlined
def _exp(given: float) -> float:
    x = given if given > _LOWEST else _LOWEST
    x = x if x < _HIGHEST else _HIGHEST
    power = np.rint(x * (1 / math.log(2)))
    rest, even, odd = x - power * math.log(2), 0.0, 0.0
    for k in range(len(_EXP) // 2):  # Two chains keep the processor busier than one.
        odd, even = odd * (rest * rest) + _EXP[2 * k], even * (rest * rest) + _EXP[2 * k + 1]
    scale = np.int64((np.int64(np.int32(power)) + 1023) << 52).view(np.float64)
    # NaN stays NaN, and what is too large becomes infinite.
    return (even + rest * odd) * scale if given <= _HIGHEST else given * math.inf  # type: ignore[no-any-return]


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


def _scaled_ratio(u: Floats) -> Floats:
    z = 8 / (u + 1) - 4
    return np.asarray(math.sqrt(math.pi / 2) * special.erfcx(z / math.sqrt(2)) * (4 + z))


# Mills' ratio times 4 + z is smooth in u = 8 / (4 + z) - 1, which maps all z >= 0 into [-1, 1].
_MILLS = chebyshev.cheb2poly(chebyshev.chebinterpolate(_scaled_ratio, 20))[::-1].copy()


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
            series = series * u + _MILLS[k]
        inverses[i] *= series
