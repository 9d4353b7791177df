"""A detector's response, applied to any shape."""

from typing import Any

import numpy as np

from rootpval._util.arrays import Floats, differences
from rootpval.formula.dual import chain, derivatives_of, linear, value_of
from rootpval.formula.expression import Expression
from rootpval.model.shapes.base import Integrator, Shape, Values, Window, names_in, positive, require_positive
from rootpval.model.shapes.interpolated import Interpolated
from rootpval.model.shapes.lines import Lines, LineShape
from rootpval.model.shapes.quadrature import Density, choose_rule, gauss_legendre
from rootpval.model.shapes.tabulated import bin_of

_REACH = 7.0
_NODES_PER_CELL = 8
_SIGMAS_PER_CELL = 3.0
_FINEST_SMEARING = 2e-5  # Of the window. Less is raised to this, which bounds the number of nodes.


class Response(Shape):
    """An event of true mass t is kept with `efficiency` and seen at t * mass_scale * (1 + resolution * g).

    Here g is a unit Gaussian. `efficiency` and `resolution` may depend on x, which is the true mass.
    Events cross the window's edges in both directions.

    Attributes
    ----------
    untouched
        The shape before the detector.
    """

    def __init__(
        self,
        shape: Shape,
        window: Window,
        *,
        mass_scale: Expression | None = None,
        resolution: Expression | None = None,
        efficiency: Expression | None = None,
    ) -> None:
        self.untouched, self.window = shape, window
        self.mass_scale = mass_scale or Expression(1.0)
        self.resolution = resolution or Expression(0.0)
        self.efficiency = efficiency or Expression(1.0)
        require_positive(mass_scale=self.mass_scale)
        require_positive(resolution=self.resolution, efficiency=self.efficiency, or_zero=True)
        own = self.mass_scale.names | (names_in(self.resolution, self.efficiency) - {"x"})
        self.parameters = shape.parameters | own
        self.widths, self.normalised = shape.widths, shape.normalised
        self._as_lines = self.resolution != Expression(0.0) or isinstance(shape, LineShape)
        self._truth = Interpolated(shape) if shape.stepwise else shape

    @property
    def normaliser(self) -> Shape:
        return self.untouched.normaliser

    def density(self, x: Floats, values: Values) -> Any:
        return self.density_function(self.own(values))(x, values)

    def density_function(self, references: Values) -> Density:
        if self._as_lines:
            smearing = _Smearing(self, references)
            return lambda x, values: smearing.lines(values).density(x)
        return self._unsmeared_density

    def integrator(self, edges: Floats, references: Values) -> Integrator:
        truth = self._truth
        if self._as_lines:
            smearing = _Smearing(self, references)
            return lambda values: smearing.lines(values).integrals(edges)
        if self.mass_scale == Expression(1.0) and "x" not in self.efficiency.names:
            integrals = self.untouched.integrator(edges, references)
            return lambda values: integrals(values) * self.kept(None, values)
        if isinstance(truth, Interpolated):
            return lambda values: self._moved_bins(truth, edges, values)
        return self._moved_integrator(edges, references)

    def scale(self, values: Values) -> Any:
        return positive(self.mass_scale.evaluate(values))

    def kept(self, t: Any, values: Values) -> Any:
        return np.maximum(self.efficiency.evaluate({**values, "x": t}), 0.0)

    def spread(self, t: Any, values: Values) -> Any:
        """The width of the smearing at true mass `t`, before the mass scale."""
        return abs(t) * positive(self.resolution.evaluate({**values, "x": t}), or_zero=True)

    def accepted(self, t: Floats, values: Values) -> Any:
        """The true density times the efficiency, and 0 where it is undefined outside the window."""
        density = self._truth.density(t, values) * self.kept(t, values)
        missing = ((t < self.window[0]) | (t > self.window[1])) & ~(np.isfinite(density) & (density >= 0))
        return np.where(missing, 0.0, density) if missing.any() else density

    def _unsmeared_density(self, x: Floats, values: Values) -> Any:
        scale = self.scale(values)
        factor = value_of(scale)

        def seen(factor: Any, values: Values) -> Any:
            inverse = 1 / factor
            return np.where(factor > 0, self.accepted(x * inverse, values) * inverse, np.nan)

        density = seen(factor, values)
        if not derivatives_of(scale):
            return density
        plain, step = self.own(values), 1e-6 * factor
        slope = (seen(factor + step, plain) - seen(factor - step, plain)) / (2 * step)
        return chain(value_of(density), (density, lambda: 1.0), (scale, lambda: slope))

    def _moved_integrator(self, edges: Floats, references: Values) -> Integrator:
        rule = choose_rule(self._unsmeared_density, edges, self.own(references), self._truth.breaks)

        def integrate(values: Values) -> Any:
            scale = self.scale(values)
            factor = value_of(scale)
            integrals = linear(rule.integrate, self.accepted(rule.nodes / factor, values)) / factor

            def flow() -> Any:
                t = edges[None] / factor
                return differences(t * self.accepted(t, self.own(values))) / -factor

            return chain(value_of(integrals), (integrals, lambda: 1.0), (scale, flow))

        return integrate

    def _moved_bins(self, truth: Interpolated, edges: Floats, values: Values) -> Any:
        nodes, weights = gauss_legendre(4)
        points = (truth.breaks[None, :-1] + truth.bin_widths * node for node in nodes)
        kept = sum(weight * self.kept(t, values) for t, weight in zip(points, weights, strict=True))
        above = truth.count_above(edges[None] / self.scale(values), truth.counts(values) * kept)
        return -differences(above)


class _Smearing:
    """Turns the true spectrum into Gaussian lines, one per node of a rule that resolves the smearing."""

    def __init__(self, response: Response, references: Values) -> None:
        self.response = response
        self.floor = _FINEST_SMEARING * (response.window[1] - response.window[0])
        self.truth = response._truth
        if isinstance(self.truth, LineShape):
            return
        references = response.own(references)
        with np.errstate(all="ignore"):
            scales = np.ravel(response.scale(references))
            least, most = np.fmin.reduce(scales, initial=1.0), np.fmax.reduce(scales, initial=1.0)
            self.scales = least / 1.02, most * 1.02
            self.reach = self._reach(references)
            cells = self._cells(references)
        self.rule = choose_rule(response.accepted, cells, references, self.truth.breaks, _NODES_PER_CELL)
        # Below 2/3 of the smearing that the cells were made for, the sum of lines starts to ripple.
        self.finest = np.diff(cells)[bin_of(cells, self.rule.nodes)] / (1.5 * _SIGMAS_PER_CELL)

    def _reach(self, values: Values) -> Any:
        """How far events can be smeared at each end of the window, as a share of their mass."""
        ends = np.array([self.response.window])
        spread = value_of(self.response.spread(ends, values)) / np.abs(ends)
        return _REACH * np.fmax.reduce(spread, axis=0, initial=0.0)

    def _cells(self, references: Values) -> Floats:
        ends, reach = np.array([self.response.window]), self.reach
        limits = ends / (self.scales[1] * (1 + reach)), ends / (self.scales[0] * np.maximum(1 - reach, 0.2))
        t = np.linspace(np.min(limits), np.max(limits), 2049)
        sigma = np.fmin.reduce(self.response.spread((t[None, 1:] + t[None, :-1]) / 2, references), axis=0)
        sigma = np.where(np.isnan(sigma), np.ptp(t), np.maximum(sigma, self.floor))
        count = np.append(0.0, np.cumsum(np.diff(t) / (_SIGMAS_PER_CELL * sigma)))
        return np.interp(np.linspace(0, count[-1], int(count[-1]) + 2), count, t)

    def lines(self, values: Values, *, final: bool = False) -> Lines:
        response, scale = self.response, self.response.scale(values)
        if isinstance(self.truth, LineShape):
            area, mean, sigma = self.truth.lines(values)
            sigma = np.hypot(sigma, response.spread(mean, values)) * np.where(sigma > 0, 1.0, np.nan)
            return Lines(area * response.kept(mean, values), mean * scale, sigma * scale)
        t = self.rule.nodes
        sigma = np.maximum(response.spread(t, values), self.floor)
        unforeseen = (
            np.any(sigma < self.finest)
            or np.any((scale < self.scales[0]) | (scale > self.scales[1]))
            or np.any(self._reach(values) > 1.1 * self.reach)
        )
        if unforeseen and not final:
            return _Smearing(response, values).lines(values, final=True)
        return Lines(response.accepted(t, values) * self.rule.weights, t * scale, sigma * scale)
