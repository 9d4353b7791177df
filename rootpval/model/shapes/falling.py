"""Exponentials and power laws."""

import math
from typing import Any

import numpy as np

from rootpval._util.arrays import Floats
from rootpval.errors import InputError
from rootpval.formula.dual import Dual, chain, value_of
from rootpval.formula.expression import Expression
from rootpval.model.shapes.base import Integrator, Shape, Values, Window, names_in
from rootpval.model.vectorised import decay, exponentiate, logarithm, unit_decay


class Exponential(Shape):
    """exp(-slope x), scaled to 1 at the higher end of the window so that it cannot overflow."""

    def __init__(self, window: Window, *, slope: Expression) -> None:
        self.window, self.slope = window, slope
        self.parameters = names_in(slope)

    def density(self, x: Floats, values: Values) -> Any:
        slope = self.slope.evaluate(values)
        return _decay(slope, _by_sign(slope, *self.window), x)

    def integrator(self, edges: Floats, references: Values) -> Integrator:
        integrals = _DecayIntegrals(edges, self.window)
        return lambda values: integrals(self.slope.evaluate(values))


class PowerLaw(Shape):
    """x ** -index, which is an exponential of slope index - 1 in ln x."""

    def __init__(self, window: Window, *, index: Expression) -> None:
        if window[0] <= 0:
            raise InputError(f"A power law needs a range above 0, but it starts at {window[0]:g}.")
        self.index = index
        self.log_window = math.log(window[0]), math.log(window[1])
        self.parameters = names_in(index)

    def density(self, x: Floats, values: Values) -> Any:
        index = self.index.evaluate(values)
        return _decay(index, _by_sign(value_of(index) - 1, *self.log_window), logarithm(x))

    def integrator(self, edges: Floats, references: Values) -> Integrator:
        integrals = _DecayIntegrals(np.log(edges), self.log_window)

        def integrate(values: Values) -> Any:
            slope = self.index.evaluate(values) - 1.0
            return integrals(slope) * np.exp(_by_sign(slope, *self.log_window))

        return integrate


def _by_sign(slope: Any, falling: Any, rising: Any) -> Any:
    """Choose per toy. When all toys agree, as they mostly do, the result has no axis for them."""
    rises = np.less(value_of(slope), 0)
    return np.where(rises, rising, falling) if np.count_nonzero(rises) else falling


def _decay(slope: Any, origin: Any, x: Floats) -> Any:
    layers = decay(value_of(slope), origin, x, derivative=type(slope) is Dual)
    return chain(layers[0], (slope, lambda: layers[1]))


class _DecayIntegrals:
    """Integrals of an exponential, as its height at each bin's higher end times an effective width."""

    def __init__(self, edges: Floats, window: Window) -> None:
        self.from_low = window[0] - edges[None, :-1]
        self.from_high = window[1] - edges[None, 1:]
        widths = np.diff(edges)[None]
        self.widths = widths.mean(keepdims=True) if np.ptp(widths) < 1e-11 * widths.min() else widths

    def __call__(self, slope: Any) -> Any:
        rate = value_of(slope)
        distance, steps = _by_sign(rate, self.from_low, self.from_high), _by_sign(rate, 1, -1) * self.widths
        areas, centroids = unit_decay(rate * steps)
        integrals = exponentiate(rate * distance)
        integrals *= self.widths * areas
        return chain(integrals, (slope, lambda: integrals * (distance - centroids * steps)))
