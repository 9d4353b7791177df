"""Resonances. Each is a profile in z = (x - mean) / scale."""

import math
from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from rootpval._util.arrays import Floats, differences, times
from rootpval.formula.dual import Partial, chain, value_of
from rootpval.formula.expression import Expression
from rootpval.model.shapes.base import Integrator, Shape, Values, Window, names_in, positive, require_positive
from rootpval.model.vectorised import exponentiate, mills_ratio

Links = tuple[tuple[Any, Partial], ...]

_ROOT_2 = math.sqrt(2)
_TWO_OVER_ROOT_PI = 2 / math.sqrt(math.pi)
_NEARLY_GAUSSIAN = 1e-5


class Heights(NamedTuple):
    """A profile, a function that makes minus its slope in z afresh, and its other links for `chain`."""

    heights: Floats
    descent: Partial
    links: Links = ()


class Areas(NamedTuple):
    """A profile's integrals between neighbouring z, its heights at z, and the links of the integrals."""

    areas: Floats
    heights: Floats
    links: Links = ()


class Peak(Shape):
    """Adds position and scale, with their derivatives, to a profile."""

    def __init__(self, window: Window, mean: Expression, scale: Expression, *others: Expression) -> None:
        self.window, self.mean, self.scale, self.others = window, mean, scale, others
        self.parameters = names_in(mean, scale, *others)
        self.widths = (scale,)

    @abstractmethod
    def _heights(self, z: Floats, nearest: Any, *others: Any) -> Heights:
        """The profile. `nearest` is the z of the point in the window that is nearest to the peak."""

    @abstractmethod
    def _areas(self, z: Floats, nearest: Any, *others: Any) -> Areas:
        """The profile's integrals."""

    def _other_values(self, values: Values, scale: Any) -> list[Any]:
        return [other.evaluate(values) for other in self.others]

    def _standardise(self, x: Floats, values: Values) -> tuple[Any, Any, tuple[Any, ...]]:
        mean, scale = self.mean.evaluate(values), positive(self.scale.evaluate(values))
        centre, inverse = value_of(mean), 1 / value_of(scale)
        nearest = (np.minimum(np.maximum(centre, self.window[0]), self.window[1]) - centre) * inverse
        return mean, scale, (times(x - centre, inverse), nearest, *self._other_values(values, scale))

    def density(self, x: Floats, values: Values) -> Any:
        mean, scale, arguments = self._standardise(x, values)
        heights, descent, links = self._heights(*arguments)
        moves = mean is not value_of(mean) or scale is not value_of(scale)
        shift: Any = times(descent(), 1 / value_of(scale)) if moves else None
        return chain(heights, (mean, lambda: shift), (scale, lambda: shift * arguments[0]), *links)

    def integrator(self, edges: Floats, references: Values) -> Integrator:
        def integrate(values: Values) -> Any:
            mean, scale, arguments = self._standardise(edges[None], values)
            areas, heights, links = self._areas(*arguments)
            size = value_of(scale)
            return chain(
                areas * size,
                (mean, lambda: heights[:, :-1] - heights[:, 1:]),
                (scale, lambda: areas - differences(arguments[0] * heights)),
                *((other * size, partial) for other, partial in links),
            )

        return integrate


def lifted(exponent: Any, at_nearest: Any) -> Any:
    """Keep a distant peak's tail from underflowing, in steps that leave the derivatives alone."""
    if np.less(at_nearest, -200).any():
        return exponent + 200 * np.floor(at_nearest / -200)
    return exponent


def gaussian_areas(z: Floats, heights: Floats) -> Any:
    """Integrals of exp(-z^2 / 2) between neighbouring `z`, given its `heights` there.

    Each area comes from the nearer tail, so it keeps its relative accuracy on both sides.
    """
    tails = np.copysign(mills_ratio(z) * heights, z)
    below = np.signbit(z)
    return math.sqrt(2 * math.pi) * (below[..., :-1] != below[..., 1:]) - differences(tails)


class Gaussian(Peak):
    """exp(-(x - mean)^2 / (2 sigma^2))."""

    def __init__(self, window: Window, *, mean: Expression, sigma: Expression) -> None:
        require_positive(sigma=sigma)
        super().__init__(window, mean, sigma)

    def _heights(self, z: Floats, nearest: Any, *others: Any) -> Heights:
        heights = z * z
        heights *= -0.5
        heights = exponentiate(lifted(heights, -0.5 * nearest * nearest))
        return Heights(heights, lambda: heights * z)

    def _areas(self, z: Floats, nearest: Any, *others: Any) -> Areas:
        heights = self._heights(z, nearest).heights
        return Areas(gaussian_areas(z, heights), heights)


class BreitWigner(Peak):
    """The non-relativistic Breit-Wigner, whose full width at half maximum is `width`."""

    def __init__(self, window: Window, *, mean: Expression, width: Expression) -> None:
        require_positive(width=width)
        super().__init__(window, mean, width)

    def _heights(self, z: Floats, nearest: Any, *others: Any) -> Heights:
        heights = 1 / (z * z + 0.25)
        return Heights(heights, lambda: 2 * z * heights * heights)

    def _areas(self, z: Floats, nearest: Any, *others: Any) -> Areas:
        # The difference of two arctangents as one, which does not cancel in the tails.
        areas = 2 * np.arctan2(differences(z), 0.5 + 2 * z[:, 1:] * z[:, :-1])
        return Areas(areas, self._heights(z, nearest).heights)


class Voigtian(Peak):
    """A Breit-Wigner of full `width`, convolved with a Gaussian of `sigma`.

    The profile is Re w(u + iy), with w the Faddeeva function, u = z / sqrt(2) and y the ratio below.
    """

    def __init__(self, window: Window, *, mean: Expression, sigma: Expression, width: Expression) -> None:
        require_positive(sigma=sigma)
        require_positive(width=width, or_zero=True)
        super().__init__(window, mean, sigma, width)

    def _other_values(self, values: Values, scale: Any) -> list[Any]:
        return [positive(self.others[0].evaluate(values), or_zero=True) / (2 * _ROOT_2 * scale)]

    def _heights(self, z: Floats, nearest: Any, *others: Any) -> Heights:
        u, y = z * (1 / _ROOT_2), value_of(others[0])
        real, imaginary = _faddeeva(u, y, integrate=False)
        return Heights(
            real,
            lambda: z * real - (_ROOT_2 * y) * imaginary,
            ((others[0], lambda: 2 * (u * imaginary + y * real) - _TWO_OVER_ROOT_PI),),
        )

    def _areas(self, z: Floats, nearest: Any, *others: Any) -> Areas:
        from rootpval.model.shapes.kernels import WEIDEMAN_LENGTH

        u, y = z * (1 / _ROOT_2), value_of(others[0])
        real, imaginary, series = _faddeeva(u, y, integrate=True)
        pole = y + WEIDEMAN_LENGTH
        angles = np.arctan2(pole * differences(u), pole * pole + u[:, 1:] * u[:, :-1])
        areas = _ROOT_2 * differences(series) + math.sqrt(2 / math.pi) * angles
        by_y = -_ROOT_2 * differences(imaginary)
        if np.less(y, _NEARLY_GAUSSIAN).any():
            areas = np.where(y < _NEARLY_GAUSSIAN, gaussian_areas(z, np.exp(-u * u)) + y * by_y, areas)
        return Areas(areas, real, ((others[0], lambda: by_y),))


def _faddeeva(u: Floats, y: Any, *, integrate: bool) -> tuple[Any, ...]:
    """Re w and Im w, and if asked the integral over u of the real part of the series' first term."""
    from rootpval.model.shapes.kernels import faddeeva

    rows = max(len(u), np.size(y))
    u, y = np.broadcast_to(u, (rows, u.shape[1])).copy(), np.broadcast_to(y, (rows, 1)).flatten()
    result = np.empty((2 + integrate, *u.shape))
    faddeeva(u, y, result)
    real, imaginary, *series = result
    # The series has an absolute error, which would swamp the tails of an almost pure Gaussian.
    narrow = y < _NEARLY_GAUSSIAN
    if narrow.any():
        real[narrow] = special.wofz(u[narrow] + 1j * y[narrow, None]).real
    return real, imaginary, *series
