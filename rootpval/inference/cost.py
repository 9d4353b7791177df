"""The likelihood of the data, for users' own work with iminuit."""

from dataclasses import replace

import numpy as np
from iminuit import Minuit

from rootpval._util.arrays import Floats
from rootpval.errors import InputError
from rootpval.fit import minuit
from rootpval.inference.check import only_fitted
from rootpval.inference.fitted_model import FittedModel, Question
from rootpval.model.likelihood import Likelihood
from rootpval.statistics.registry import Choice


class Cost:
    """-ln L of the data with all constraints, up to a constant, as a function of the free parameters.

    ``Minuit(cost, *cost.start)`` finds the names, limits, gradient and `errordef` by itself. The
    parameters may be given one by one or as one array. Where the likelihood is zero, as for a negative
    rate, the cost is 10,000 above its minimum, since Minuit needs a number.

    Attributes
    ----------
    names
        The free parameters, in the order of the arguments.
    limits
        Their ranges, in the same order.
    start
        The global best fit, so that Minuit cannot end in a lesser minimum.
    """

    errordef = Minuit.LIKELIHOOD

    def __init__(self, question: Question) -> None:
        if question.data is None:
            raise InputError("A cost function needs data, and this analysis has none.")
        fitted = _fitted(question)
        model, data, best = fitted.model, fitted.data, fitted.best_fit
        assert data is not None and best is not None
        if not model.free.any():
            raise InputError("A cost function needs a free parameter, and this analysis has none.")
        self._cost = minuit.MinuitCost(Likelihood(model, model.free, profile=False), data, best)
        self._steps = self._cost.steps()
        self.names = tuple(self._cost.names)
        self.start = tuple(self._cost.start.tolist())
        self.limits = tuple(zip(model.low[model.free].tolist(), model.high[model.free].tolist(), strict=True))
        # iminuit reads the names and limits of a cost function from this attribute.
        self._parameters = dict(zip(self.names, self.limits, strict=True))

    def __call__(self, *values: float | Floats) -> float:
        return self._cost(self._point(values))

    def grad(self, *values: float | Floats) -> Floats:
        """The exact gradient."""
        return self._cost.grad(self._point(values)).copy()

    def minuit(self) -> Minuit:
        """A `Minuit` at `start`, with first steps of about the size of the errors."""
        fit = Minuit(self, *self.start)
        fit.errors = self._steps
        return fit

    def _point(self, values: tuple[float | Floats, ...]) -> Floats:
        point = np.array(values, dtype=np.float64).ravel()
        if len(point) != len(self.names):
            raise InputError(f"The cost takes {len(self.names)} values, one per name, not {len(point)}.")
        return point

    def __repr__(self) -> str:
        return f"<Cost of {len(self.names)} parameters>"


def _fitted(question: Question) -> FittedModel:
    """The null guides the search for the best fit, but a null that cannot be tested must not stop it."""
    question = replace(question, statistic=Choice(), alternative=None, observed=None)
    try:
        return FittedModel(question)
    except InputError:
        return only_fitted(replace(question, null={}))
