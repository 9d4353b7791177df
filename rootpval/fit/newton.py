"""The fast path: a whole batch of fits takes its Newton steps together."""

import numpy as np

from rootpval._util.arrays import Flags, Floats
from rootpval.fit import steps
from rootpval.fit.fits import FAILED, GOOD, TOLERANCE, Fits
from rootpval.model.experiments import Experiments
from rootpval.model.likelihood import Likelihood, Objective

_MOST_EVALUATIONS = 300
_MANY_EVENTS = 100


def fit_newton(
    likelihood: Likelihood, experiments: Experiments, start: Floats, tolerance: float = TOLERANCE
) -> Fits:
    """Minimise -ln L until less than `tolerance` is left to gain. There is no second try."""
    return fit_noting_walls(likelihood, experiments, start, tolerance)[0]


def fit_noting_walls(
    likelihood: Likelihood, experiments: Experiments, start: Floats, tolerance: float = TOLERANCE
) -> tuple[Fits, Flags]:
    """Also says which fits press a rate against zero."""
    fits, size = Fits.starting_at(start, len(experiments)), likelihood.batch_size(experiments)
    at_wall = np.zeros(len(experiments), dtype=bool)
    for first in range(0, len(experiments), size):
        batch = slice(first, first + size)
        objective = likelihood.bind(experiments.take(batch), fits.theta[batch])
        found, at_wall[batch] = _minimise(objective, tolerance)
        fits.replace(batch, found)
    return fits, at_wall


def _minimise(objective: Objective, tolerance: float) -> tuple[Fits, Flags]:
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
        walls=np.zeros(toys, dtype=np.int64),
        lowered=np.zeros(toys, dtype=bool),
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
    reach = np.where(likelihood.is_free & (likelihood.slots < 0), 4 * likelihood.parabolas.widths, np.inf)
    active = np.arange(toys)
    for _ in range(_MOST_EVALUATIONS):
        sums = objective(active, state.trial[active])
        steps.advance(
            sums, active, objective.theta, state, objective.barrier, low, high, reach, *tolerances, scratch
        )
        active = active[state.status[active] <= steps.SEARCHING]
        if not active.size:
            break
    converged = state.status == steps.CONVERGED
    if smooth:
        state.theta[np.ix_(converged, likelihood.free)] = state.trial[converged]
    # The value is that of the likelihood itself, without the barrier.
    if (raised := np.flatnonzero(objective.barrier.events)).size:
        objective.barrier.events[:] = 0
        state.value[raised] = objective(raised, state.x[raised], curvature=False).value
        state.theta[raised] = objective.theta[raised]
    # Away from the walls, lowering the barrier for the last time called for no step.
    at_wall = (state.walls > 0) & ~state.lowered
    return Fits(state.theta, state.value, np.where(converged, GOOD, FAILED)), at_wall
