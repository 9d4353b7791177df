"""exp and the Gaussian's tail with vector instructions, which NumPy's need AVX-512 for and SciPy's lack."""

import math

import numpy as np
from numpy.polynomial import chebyshev
from scipy import special

from rootpval.arrays import Floats
from rootpval.compiled import kernel

_TAYLOR = tuple(1 / math.factorial(k) for k in range(11, -1, -1))
# Smaller results would soon be subnormal, which makes all later arithmetic ten times slower.
_LOWEST, _HIGHEST = -600.0, 709.0


def exponentiate(exponent: Floats) -> Floats:
    """exp, in place if it can be, good to 1e-13 and with a floor of 1e-261."""
    result = np.require(exponent, np.float64, "CW")
    _exponentiate(result.reshape(-1))
    return result


@kernel
def _exponentiate(values: Floats) -> None:
    for i in range(len(values)):
        given = values[i]
        x = given if given > _LOWEST else _LOWEST
        x = x if x < _HIGHEST else _HIGHEST
        power = np.rint(x * (1 / math.log(2)))
        rest, series = x - power * math.log(2), _TAYLOR[0]
        for k in range(1, len(_TAYLOR)):
            series = series * rest + _TAYLOR[k]
        scale = np.int64((np.int64(np.int32(power)) + 1023) << 52).view(np.float64)
        # NaN stays NaN, and what is too large becomes infinite.
        values[i] = series * scale if given <= _HIGHEST else given * math.inf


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
