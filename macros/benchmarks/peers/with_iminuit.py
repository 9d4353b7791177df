"""Toys per CPU second of the loop that one writes by hand: a numba cost function and iminuit."""

import math
from functools import partial

import common
import iminuit
import numba
import numpy as np
from common import EVENTS, HIGH, LOW, MEAN, SIGMA, SLOPE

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


def q(x):
    peak = np.exp(-(((x + LOW - MEAN) / SIGMA) ** 2) / 2) / (SIGMA * math.sqrt(2 * math.pi))
    minuit = iminuit.Minuit(partial(cost, x, peak), np.array([0.0, SLOPE]))
    minuit.strategy = 0
    minuit.errors = 0.01, 0.002
    minuit.limits[0] = 0, 1
    minuit.fixed[0] = True
    null = minuit.migrad().fval
    minuit.fixed[0] = False
    minuit.values[0] = 0.005  # On the bound itself, Minuit sees no slope.
    return max(null - minuit.migrad().fval, 0.0)


def main():
    _, seconds, _ = common.arguments()
    rng = np.random.default_rng(1)

    def run(toys):
        return [q(-np.log1p(rng.random(EVENTS) * math.expm1(-SLOPE * SPAN)) / SLOPE) for _ in range(toys)]

    observed = q(np.array(common.fixed_mass_events()) - LOW)
    common.report(
        iminuit.__version__, settings="strategy 0", observed=observed, **common.measure(run, seconds)
    )


if __name__ == "__main__":
    main()
