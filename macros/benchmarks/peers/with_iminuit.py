"""Toys per CPU second of the loop that one writes by hand: a numba cost function and iminuit."""

import math
from functools import partial

import common
import iminuit
import numba
import numpy as np
from common import EVENTS, HIGH, LOW, MEAN, SIGMA, SLOPE

CASES = ("fixed_mass",)
SPAN = HIGH - LOW


@numba.njit(fastmath=True)
def cost(x, peak, parameters):
    """-2 ln L, for `x` counted from the window's lower edge and the peak's density at each event."""
    fraction, slope = parameters
    height = (1 - fraction) * slope / -math.expm1(-slope * SPAN)
    total = 0.0
    for i in range(len(x)):
        total += math.log(height * math.exp(-slope * x[i]) + fraction * peak[i] + 1e-300)
    return -2 * total


def run(rng, toys):
    values = []
    for _ in range(toys):
        x = -np.log1p(rng.random(EVENTS) * math.expm1(-SLOPE * SPAN)) / SLOPE
        peak = np.exp(-(((x + LOW - MEAN) / SIGMA) ** 2) / 2) / (SIGMA * math.sqrt(2 * math.pi))
        minuit = iminuit.Minuit(partial(cost, x, peak), np.array([0.0, SLOPE]))
        minuit.strategy = 0
        minuit.errors = 0.01, 0.002
        minuit.limits[0] = 0, 1
        minuit.fixed[0] = True
        null = minuit.migrad().fval
        minuit.fixed[0] = False
        minuit.values[0] = 0.005  # On the bound itself, Minuit sees no slope.
        values.append(max(null - minuit.migrad().fval, 0.0))
    return values


def main():
    options = common.parser(__doc__, CASES).parse_args()
    result = common.measure(partial(run, np.random.default_rng(1)), options.seconds)
    common.report("numba and iminuit", iminuit.__version__, "fixed_mass", {"strategy 0": result})


if __name__ == "__main__":
    main()
