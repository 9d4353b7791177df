"""Fits from other places than the usual start, which know nothing of the model's form."""

import numpy as np

from rootpval._util.arrays import Floats, Integers
from rootpval.fit.fits import Fits, Fitter, keep_lowest
from rootpval.fit.newton import fit_newton
from rootpval.model.experiments import Experiments
from rootpval.model.likelihood import Likelihood

# In -ln L. Starts are followed this closely, and count if they lead this much lower.
_TOLERANCE = 1e-3


def try_starts(
    fitter: Fitter,
    likelihood: Likelihood,
    experiments: Experiments,
    best: Fits,
    toys: Integers,
    starts: Floats,
) -> Integers:
    """Lower `best` with a start for each entry of `toys`. Returns the experiments for which that worked."""
    starts = np.where(likelihood.is_free, starts, best.theta[toys])
    trials = fit_newton(likelihood, experiments.take(toys), starts, _TOLERANCE)
    lower = trials.value < best.value[toys] - _TOLERANCE
    return keep_lowest(
        best, toys[lower], fitter(likelihood, experiments.take(toys[lower]), trials.theta[lower])
    )


def elsewhere(likelihood: Likelihood, fits: Fits, toys: Integers) -> tuple[Integers, Floats]:
    """Starts for these fits: with their pulls reversed, with other pulls, and with other shapes."""
    model, theta = likelihood.model, fits.theta[toys]
    low, high = model.plausible
    # The last digits of a fit serve as random numbers that belong to its experiment.
    shares = (np.random.default_rng(0).random(len(low)) + 1e3 * fits.value[toys, None]) % 1
    anywhere = low + shares * (high - low)
    pulled = likelihood.is_free & model.has_prior
    ranged = likelihood.is_free & model.in_shapes & ~pulled & np.isfinite(model.high - model.low)
    moves = (
        (pulled, 2 * model.values - theta),
        (pulled, (2 * model.values + anywhere) / 3),
        (ranged, anywhere),
    )
    starts = [np.where(which, values, theta) for which, values in moves if which.any()]
    return np.tile(toys, len(starts)), np.vstack([theta[:0], *starts])
