"""The ways of combining the fast path with Minuit."""

import numpy as np

from rootpval._util.arrays import Floats
from rootpval.fit.fits import FAILED, GOOD, REFITTED, Fits, Fitter, keep_lowest
from rootpval.fit.minuit import fit_minuit
from rootpval.fit.newton import fit_newton, fit_noting_walls
from rootpval.fit.restarts import elsewhere, try_starts
from rootpval.model.experiments import Experiments
from rootpval.model.likelihood import Likelihood

_FINE_TOLERANCE = 1e-9


def _from_possible_start(
    fitter: Fitter, likelihood: Likelihood, experiments: Experiments, start: Floats
) -> Fits:
    """Fit, and where the start has zero likelihood, try again from points well inside the ranges."""
    fits = fitter(likelihood, experiments, start)
    for share in (0.01, 0.5):
        if not (impossible := np.flatnonzero(fits.value == np.inf)).size:
            break
        model, free, theta = likelihood.model, likelihood.free, fits.theta[impossible]
        theta[:, free] = (model.values + share * (np.mean(model.plausible, axis=0) - model.values))[free]
        fits.replace(impossible, fitter(likelihood, experiments.take(impossible), theta))
    return fits


def _fit_persistently(likelihood: Likelihood, experiments: Experiments, start: Floats) -> Fits:
    """Newton steps, with further tries where they stall or meet a wall."""
    fits, at_wall = fit_noting_walls(likelihood, experiments, start)
    # A new try forgets curvature that has gone stale. Only steps with the full matrix are damped, which
    # gets them out of some valleys and stalls them in others. A dead end needs a new start.
    full = likelihood.with_full_matrix()
    for form, anew in ((full, False), (likelihood, False), (full, True), (likelihood, False), (full, False)):
        if (toys := np.flatnonzero((fits.status == FAILED) & np.isfinite(fits.value))).size:
            starts = np.where(anew & likelihood.is_free, likelihood.model.values, fits.theta[toys])
            keep_lowest(fits, toys, fit_newton(form, experiments.take(toys), starts))
    # Where rates must be kept from turning negative, there can be a minimum on each way round.
    if (toys := np.flatnonzero(at_wall & np.isfinite(fits.value))).size:
        try_starts(fit_newton, likelihood, experiments, fits, *elsewhere(likelihood, fits, toys))
    return fits


def fit_fast(likelihood: Likelihood, experiments: Experiments, start: Floats) -> Fits:
    """Newton steps, and Minuit for the experiments on which they do not converge."""
    fits = _from_possible_start(_fit_persistently, likelihood, experiments, start)
    if (unsettled := np.flatnonzero(fits.status == FAILED)).size:
        again = fit_minuit(likelihood, experiments.take(unsettled), fits.theta[unsettled])
        again.status[again.status == GOOD] = REFITTED
        fits.replace(unsettled, again)
    return fits


def fit_slow(likelihood: Likelihood, experiments: Experiments, start: Floats) -> Fits:
    """Minuit, and again from any lower point that the audit's starts lead to."""
    fits = _from_possible_start(fit_minuit, likelihood, experiments, start)
    toys = np.flatnonzero(np.isfinite(fits.value))
    try_starts(fit_minuit, likelihood, experiments, fits, *elsewhere(likelihood, fits, toys))
    return fits


def fit_confirmed(likelihood: Likelihood, experiments: Experiments, start: Floats) -> Fits:
    """Newton steps, then Minuit from their answer: for the data."""
    fast = _from_possible_start(_fit_persistently, likelihood, experiments, start)
    finer = fit_newton(likelihood, experiments, fast.theta, _FINE_TOLERANCE)
    improved = np.flatnonzero(finer.status == GOOD)
    fast.replace(improved, finer.take(improved))
    fits = fit_minuit(likelihood, experiments, fast.theta)
    # Where Minuit finds nothing better, the Newton point stands: it lies exactly on any bound.
    agreed = np.flatnonzero((fast.status == GOOD) & (fits.value > fast.value - 1e-4))
    fits.replace(agreed, fast.take(agreed))
    return fits
