"""Resonances."""

import math
from typing import Any

import numpy as np
from scipy import special

from rootpval.arrays import Floats
from rootpval.dual import chain, value_of
from rootpval.expression import Expression
from rootpval.model.shapes.base import Integrator, Shape, Values, Window, differences, names_in, positive


def gaussian_areas(z: Floats, heights: Floats) -> Any:
    """Integrals of exp(-z^2 / 2) between neighbouring `z`, given its `heights` there.

    Each area comes from the nearer tail, so it keeps its relative accuracy on both sides.
    """
    tails = np.copysign(special.erfcx(np.abs(z) * math.sqrt(0.5)) * heights, z)
    below = np.signbit(z)
    return (2.0 * (below[..., :-1] != below[..., 1:]) - differences(tails)) * math.sqrt(math.pi / 2)


class Gaussian(Shape):
    """exp(-(x - mean)^2 / (2 sigma^2))."""

    def __init__(self, window: Window, *, mean: Expression, sigma: Expression) -> None:
        self.window, self.mean, self.sigma = window, mean, sigma
        self.parameters = names_in(mean, sigma)
        self.widths = (sigma,)

    def _heights(self, x: Floats, mean: Any, sigma: Any) -> tuple[Any, Any]:
        z = (x - mean) * (1 / sigma)
        exponent = z * z
        exponent *= -0.5
        outside = np.maximum(self.window[0] - mean, mean - self.window[1]) / sigma
        if (outside > 20).any():
            # Lift a distant peak's tail above underflow, in steps that leave the derivatives alone.
            exponent += 200 * np.floor(np.maximum(outside, 0) ** 2 / 400)
        return z, np.exp(exponent, out=exponent)

    def density(self, x: Floats, values: Values) -> Any:
        mean, sigma = self.mean.evaluate(values), positive(self.sigma.evaluate(values))
        width = value_of(sigma)
        z, heights = self._heights(x, value_of(mean), width)
        return chain(
            heights, (mean, lambda: heights * z * (1 / width)), (sigma, lambda: heights * z * z * (1 / width))
        )

    def integrator(self, edges: Floats, references: Values) -> Integrator:
        def integrate(values: Values) -> Any:
            mean, sigma = self.mean.evaluate(values), positive(self.sigma.evaluate(values))
            z, heights = self._heights(edges[None], value_of(mean), value_of(sigma))
            areas = gaussian_areas(z, heights)
            return chain(
                areas * value_of(sigma),
                (mean, lambda: heights[:, :-1] - heights[:, 1:]),
                (sigma, lambda: areas - differences(z * heights)),
            )

        return integrate
