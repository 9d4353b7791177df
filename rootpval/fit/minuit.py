"""The authority: one experiment at a time through iminuit, on the same likelihood and gradient."""

from collections.abc import Callable

import numpy as np
from iminuit import Minuit

from rootpval._util.arrays import Floats
from rootpval.fit.fits import FAILED, GOOD, Fits
from rootpval.model.experiments import Experiments
from rootpval.model.likelihood import Likelihood

_ONLY = np.arange(1)
# Minuit's line search needs numbers, so a zero likelihood counts as this much above the best so far.
_WALL = 1e4


class MinuitCost:
    """-ln L of one experiment as iminuit takes it. It remembers the best point that it was shown."""

    errordef = Minuit.LIKELIHOOD

    def __init__(self, likelihood: Likelihood, experiment: Experiments, theta: Floats) -> None:
        self._likelihood, self._objective = likelihood, likelihood.bind(experiment, theta)
        self._low, self._high = likelihood.low[likelihood.free], likelihood.high[likelihood.free]
        self.names = [likelihood.model.names[i] for i in likelihood.free]
        # iminuit reads the names and limits of a cost function from this attribute.
        self._parameters = dict(zip(self.names, zip(self._low, self._high, strict=True), strict=True))
        self.best_theta, self.best_value, self.met_wall = theta.copy(), np.inf, False
        self._evaluate(self.start)

    @property
    def start(self) -> Floats:
        """The best values so far of the free parameters."""
        return np.clip(self.best_theta[self._likelihood.free], self._low, self._high)

    def _evaluate(self, x: Floats) -> None:
        sums = self._objective(_ONLY, x, curvature=False)
        self._x, self._value = x, float(sums.value[0])
        self._gradient: Floats = sums.gradient[0]
        self._gradient[~np.isfinite(self._gradient)] = 0
        if self._value < self.best_value:
            self.best_theta, self.best_value = self._objective.theta[0].copy(), self._value
        elif self._value == np.inf:
            self.met_wall, self._value = True, min(self.best_value + _WALL, 1e100)

    def __call__(self, *values: float | Floats) -> float:
        if not np.array_equal(x := np.hstack(values), self._x):
            self._evaluate(x)
        return self._value

    def grad(self, *values: float | Floats) -> Floats:
        self(*values)
        return self._gradient

    def diagonal(self, *values: float | Floats) -> Floats:
        """Rough second derivatives for MIGRAD to start from. They are positive, as it needs."""
        x, gradient, steps = np.hstack(values), self.grad(*values), self._steps
        # Minuit's transformation turns a slope against a nearby bound into this much curvature.
        room = np.maximum(np.where(gradient > 0, x - self._low, self._high - x), 1e-12 * steps)
        return np.asarray(steps**-2.0 + np.abs(gradient) / (2 * room) * (room < steps))

    def steps(self) -> Floats:
        """Errors from the curvature of each parameter alone. Minuit's first steps need their size."""
        sums = self._objective(_ONLY, self.start)
        curvature = np.diagonal(sums.matrix[0]) if sums.matrix.size else (sums.rows**2).sum(axis=(0, 1))
        low, high = self._likelihood.model.plausible
        widest = np.minimum(
            np.maximum((high - low)[self._likelihood.free], np.abs(self.start)), self._high - self._low
        )
        with np.errstate(all="ignore"):
            errors = (curvature + sums.diagonal[0]) ** -0.5
        errors = np.where((errors > 0) & np.isfinite(errors), errors, widest / 4)
        return np.asarray(np.clip(errors, 1e-12 * widest, (self._high - self._low) / 4) + 1e-300)

    def minuit(self, *, inside: bool = True, **derivatives: Callable[..., Floats]) -> Minuit:
        """A `Minuit` at the best point so far, by default moved off the bounds, where it sees no gradient."""
        steps = self._steps = self.steps()
        start = np.clip(self.start, self._low + inside * steps / 10, self._high - inside * steps / 10)
        minuit = Minuit(self, start, grad=self.grad, name=self.names, **derivatives)
        minuit.errors, minuit.limits = steps, list(self._parameters.values())
        minuit.strategy, minuit.tol = 0, 0.005
        return minuit


def fit_minuit(likelihood: Likelihood, experiments: Experiments, start: Floats) -> Fits:
    """Minimise -ln L with MIGRAD. The result is never worse than the start."""
    fits = Fits.starting_at(start, len(experiments))
    for toy in range(len(experiments)):
        cost = MinuitCost(likelihood, experiments.take(slice(toy, toy + 1)), fits.theta[toy])
        converged = not cost.names or cost.best_value == np.inf or _migrad(cost)
        fits.theta[toy], fits.value[toy] = cost.best_theta, cost.best_value
        fits.status[toy] = GOOD if converged else FAILED
    return fits


def _migrad(cost: MinuitCost) -> bool:
    for attempt in range(4):
        before = cost.best_value
        minuit = cost.minuit(g2=cost.diagonal) if attempt < 2 else cost.minuit()
        # Strategy 1 ends with HESSE, whose calls go as the square of the parameters.
        minuit.strategy = int(attempt >= (1 if len(cost.names) < 20 else 3))
        minuit.migrad(iterate=1)
        # MIGRAD can stop short and report success, so it must also have come down to the best point seen.
        if minuit.valid and minuit.fval < cost.best_value + 1e-3:
            return True
        # Against a zero rate the gradient never vanishes. There, a minimum is what no method improves on.
        if cost.met_wall:
            cost.minuit(inside=False).simplex(ncall=400 + len(cost.names))
            if attempt and cost.best_value > before - 1e-4:
                return True
    return False
