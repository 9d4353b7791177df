"""Exponentials and power laws."""

import math
from typing import Any

import numpy as np

from rootpval.arrays import Floats
from rootpval.dual import Dual, chain, value_of
from rootpval.errors import InputError
from rootpval.expression import Expression
from rootpval.model.shapes.base import Integrator, Shape, Values, Window, names_in
from rootpval.model.shapes.vectorised import decay, exponentiate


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
        return _decay(index, _by_sign(value_of(index) - 1, *self.log_window), np.log(x))

    def integrator(self, edges: Floats, references: Values) -> Integrator:
        integrals = _DecayIntegrals(np.log(edges), self.log_window)

        def integrate(values: Values) -> Any:
            slope = self.index.evaluate(values) - 1.0
            return integrals(slope) * np.exp(_by_sign(slope, *self.log_window))

        return integrate


def _by_sign(slope: Any, falling: Any, rising: Any) -> Any:
    """Choose per toy. When all toys agree, as they mostly do, the result has no axis for them."""
    falls = np.greater_equal(value_of(slope), 0)
    return falling if falls.all() else np.where(falls, falling, rising)


def _decay(slope: Any, origin: Any, x: Floats) -> Any:
    layers = decay(value_of(slope), origin, x, derivative=type(slope) is Dual)
    return chain(layers[0], (slope, lambda: layers[1]))


class UnitDecay:
    """exp(-rate u) for u from 0 to 1, accurate through rate = 0."""

    def __init__(self, rate: Any) -> None:
        self.rate = rate + 1e-300
        self.drop = -np.expm1(-self.rate)

    def area(self) -> Any:
        return self.drop / self.rate

    def centroid(self) -> Any:
        return np.where(np.abs(self.rate) < 1e-3, 0.5 - self.rate / 12, 1 / self.rate + 1 - 1 / self.drop)


class _DecayIntegrals:
    """Integrals of an exponential, as its height at each bin's higher end times an effective width."""

    def __init__(self, edges: Floats, window: Window) -> None:
        self.from_low = window[0] - edges[None, :-1]
        self.from_high = window[1] - edges[None, 1:]
        widths = np.diff(edges)[None]
        self.widths = widths.mean(keepdims=True) if np.ptp(widths) < 1e-11 * widths.min() else widths

    def __call__(self, slope: Any) -> Any:
        rate = value_of(slope)
        distance = _by_sign(rate, self.from_low, self.from_high)
        unit = UnitDecay(np.abs(rate) * self.widths)
        integrals = exponentiate(rate * distance)
        integrals *= self.widths * unit.area()

        def partial() -> Any:
            return integrals * (distance - unit.centroid() * (self.widths * _by_sign(rate, 1.0, -1.0)))

        return chain(integrals, (slope, partial))
