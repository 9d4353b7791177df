"""The fast path: a whole batch of fits takes its Newton steps together."""

import numpy as np

from rootpval._util.arrays import Floats
from rootpval.fit import steps
from rootpval.fit.fits import FAILED, GOOD, TOLERANCE, Fits
from rootpval.model.experiments import Experiments
from rootpval.model.likelihood import Likelihood, Objective

_MOST_EVALUATIONS = 200
_MANY_EVENTS = 100


def fit_newton(
    likelihood: Likelihood, experiments: Experiments, start: Floats, tolerance: float = TOLERANCE
) -> Fits:
    """Minimise -ln L until less than `tolerance` is left to gain. There is no second try."""
    fits, size = Fits.starting_at(start, len(experiments)), likelihood.batch_size(experiments)
    for first in range(0, len(experiments), size):
        batch = slice(first, first + size)
        fits.replace(batch, _minimise(likelihood.bind(experiments.take(batch), fits.theta[batch]), tolerance))
    return fits


def _minimise(objective: Objective, tolerance: float) -> Fits:
    likelihood, toys = objective.likelihood, len(objective.theta)
    low, high, free = likelihood.low[likelihood.free], likelihood.high[likelihood.free], len(likelihood.free)
    x, gradient, step, stiffness = np.zeros((4, toys, free))
    moves, changes = np.zeros((2, toys, steps.MEMORY, free))
    state = steps.State(
        status=np.full(toys, steps.FRESH),
        trial=np.clip(objective.theta.take(likelihood.free, axis=1), low, high),
        x=x,
        theta=objective.theta.copy(),
        value=np.full(toys, np.inf),
        gradient=gradient,
        step=step,
        length=np.ones(toys),
        gain=np.zeros(toys),
        moves=moves,
        changes=changes,
        remembered=np.zeros(toys, dtype=np.int64),
        damping=np.zeros(toys),
        stiffness=stiffness,
    )
    order = likelihood.model.bin_count if likelihood.in_bin_space else free
    moving, inverse, scaled, direction = np.zeros((4, free))
    scratch = steps.Scratch(
        np.zeros((order, order)),
        moving,
        inverse,
        scaled,
        direction,
        np.zeros(order),
        np.zeros((2, steps.MEMORY)),
    )
    # Among many events no two toys tie, so the last digits can come from the parabola.
    smooth = any(events.values.shape[1] >= _MANY_EVENTS for events in objective.experiments.events)
    tolerances = tolerance, max(tolerance, min(100 * tolerance, 2e-3)) if smooth else tolerance
    active = np.arange(toys)
    for _ in range(_MOST_EVALUATIONS):
        sums = objective(active, state.trial[active])
        steps.advance(
            sums, active, objective.theta, state, objective.caution, low, high, *tolerances, scratch
        )
        active = active[state.status[active] <= steps.SEARCHING]
        if not active.size:
            break
    converged = state.status == steps.CONVERGED
    if smooth:
        state.theta[np.ix_(converged, likelihood.free)] = state.trial[converged]
    return Fits(state.theta, state.value, np.where(converged, GOOD, FAILED))
