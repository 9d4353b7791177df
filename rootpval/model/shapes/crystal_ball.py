"""Gaussian cores with power-law tails."""

from abc import abstractmethod
from functools import cache
from typing import Any

import numpy as np

from rootpval._util.arrays import Floats, differences, times
from rootpval.errors import InputError
from rootpval.formula.dual import Partial, value_of
from rootpval.formula.expression import Expression
from rootpval.model.shapes.base import Window, positive, require_positive
from rootpval.model.shapes.peaks import Areas, Heights, Links, Peak, gaussian_areas, lifted
from rootpval.model.vectorised import exponentiate, logarithm, unit_decay

_Settings = list[tuple[Any, Any, Any]]


class _PowerLawTail:
    """exp(-alpha^2 / 2) (1 + alpha e / n)^-n, at a distance e beyond z = side * alpha.

    `core` is z, held at the junction wherever it lies in this tail.
    """

    def __init__(self, z: Floats, side: Any, alpha: Any, n: Any) -> None:
        self.side, self.alpha, self.n = side, alpha, n
        self.a, self.power = value_of(alpha), value_of(n)
        if np.ndim(side):
            self.core = side * np.minimum(side * z, self.a)
        else:
            self.core = z.clip(-np.inf, self.a) if side > 0 else z.clip(-self.a, np.inf)
        self.growth = times(z - self.core, side * self.a / self.power)
        self.log = logarithm(self.growth, 1.0)

    def height_links(self, heights: Floats, damped: Partial) -> Links:
        """The derivatives by alpha and n. They are made in `growth` and `log`, which are then spent."""

        @cache
        def fraction() -> Any:
            return np.multiply(self.growth, damped(), out=self.growth)

        def by_n() -> Any:
            self.log *= heights
            return np.subtract(fraction(), self.log, out=self.log)

        return (self.alpha, lambda: fraction() * -(self.a + self.power / self.a)), (self.n, by_n)

    def areas(self, at_nearest: Any) -> tuple[Any, Links]:
        """The tail is an exponential in its own logarithm, so this holds for any n, even 1."""
        a, n = self.a, self.power
        start, span = np.minimum(self.log[:, :-1], self.log[:, 1:]), np.abs(differences(self.log))
        junction = lifted(-0.5 * a * a, at_nearest)
        shares, centroids = unit_decay((n - 1) * span)
        # Bins that do not reach this tail have no span, and must not overflow.
        areas = exponentiate(np.minimum(junction - (n - 1) * start, 600.0)) * span * shares * (n / a)
        if self.alpha is a and self.n is n:
            return areas, ()
        heights = exponentiate(np.minimum(junction - n * start, 600.0))
        moment = areas - heights * span * unit_decay(n * span)[0] * (n / a)
        return areas, (
            (self.alpha, lambda: moment * -(a + n / a)),
            (self.n, lambda: moment - areas * (start + span * centroids)),
        )


class _TailedPeak(Peak):
    @abstractmethod
    def _tails(self, *others: Any) -> _Settings:
        """The side (-1 or 1), alpha and n of each tail."""

    def _profile(self, z: Floats, settings: _Settings) -> tuple[Any, Any, list[_PowerLawTail]]:
        rows = max(np.size(value_of(value)) for setting in settings for value in setting)
        z, tails = np.atleast_2d(z), []
        if rows > len(z):
            z = np.repeat(z, rows, axis=0)
        for setting in settings:
            tails.append(_PowerLawTail(z, *setting))
            z = tails[-1].core
        exponent = times(z * z, -0.5)
        for tail in tails:
            exponent -= tail.power * tail.log
        return z, exponent, tails

    def _evaluate(self, z: Floats, nearest: Any, others: Any) -> tuple[Any, Any, list[_PowerLawTail], Any]:
        settings = self._tails(*others)
        core, exponent, tails = self._profile(z, settings)
        at_nearest = self._profile(nearest, settings)[1] if np.any(nearest) else 0.0
        return core, exponentiate(lifted(exponent, at_nearest)), tails, at_nearest

    def _heights(self, z: Floats, nearest: Any, *others: Any) -> Heights:
        core, heights, tails, _ = self._evaluate(z, nearest, others)

        @cache
        def damped() -> Any:
            """The heights over 1 + growth, which every derivative needs. At most one tail has grown."""
            divisor = 1.0 + tails[0].growth
            for tail in tails[1:]:
                divisor += tail.growth
            return np.divide(heights, divisor, out=divisor)

        links = tuple(link for tail in tails for link in tail.height_links(heights, damped))
        return Heights(heights, lambda: core * damped(), links)

    def _areas(self, z: Floats, nearest: Any, *others: Any) -> Areas:
        core, heights, tails, at_nearest = self._evaluate(z, nearest, others)
        areas = gaussian_areas(core, exponentiate(np.minimum(lifted(-0.5 * core * core, at_nearest), 0.0)))
        links: Links = ()
        for tail in tails:
            tail_areas, tail_links = tail.areas(at_nearest)
            areas, links = areas + tail_areas, links + tail_links
        return Areas(areas, heights, links)


class CrystalBall(_TailedPeak):
    """A tail of power `n` from `alpha` sigmas below the mean, or above it if alpha is negative."""

    def __init__(
        self, window: Window, *, mean: Expression, sigma: Expression, alpha: Expression, n: Expression
    ) -> None:
        require_positive(sigma=sigma, n=n)
        if not alpha.names and alpha.evaluate({}) == 0:
            raise InputError("'alpha' must be positive for a low tail or negative for a high one, not 0.")
        super().__init__(window, mean, sigma, alpha, n)

    def _tails(self, *others: Any) -> _Settings:
        alpha, n = others
        side = -1.0 if np.all(alpha > 0) else -np.sign(value_of(alpha))
        return [(side, positive(alpha * -side), positive(n))]


class DoubleCrystalBall(_TailedPeak):
    """Tails on both sides. Both alphas are positive."""

    def __init__(
        self,
        window: Window,
        *,
        mean: Expression,
        sigma: Expression,
        alpha_low: Expression,
        n_low: Expression,
        alpha_high: Expression,
        n_high: Expression,
    ) -> None:
        require_positive(sigma=sigma, alpha_low=alpha_low, n_low=n_low, alpha_high=alpha_high, n_high=n_high)
        super().__init__(window, mean, sigma, alpha_low, n_low, alpha_high, n_high)

    def _tails(self, *others: Any) -> _Settings:
        alpha_low, n_low, alpha_high, n_high = map(positive, others)
        return [(-1.0, alpha_low, n_low), (1.0, alpha_high, n_high)]
