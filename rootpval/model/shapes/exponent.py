"""exp over arrays. NumPy's uses vector instructions only on processors that have AVX-512."""

import math

import numpy as np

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
