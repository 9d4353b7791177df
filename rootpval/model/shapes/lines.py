"""Spectra that are sums of many Gaussian lines, such as the modes of Clockwork Gravity."""

from abc import abstractmethod
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from rootpval import clockwork
from rootpval._util.arrays import Floats
from rootpval.formula.dual import Dual, derivatives_of, value_of
from rootpval.formula.expression import Expression
from rootpval.model.shapes.base import Integrator, Shape, Values, Window, names_in, positive, require_positive


class Lines(NamedTuple):
    """Arrays or `Dual` numbers that broadcast to (T, lines)."""

    area: Any
    mean: Any
    sigma: Any

    def density(self, x: Floats) -> Any:
        from rootpval.model.shapes.kernels import line_density

        keys, packed = self._pack(len(x))
        order = np.argsort(x, axis=1)
        ordered = np.zeros((len(packed), packed.shape[2], x.shape[1]))
        points = np.take_along_axis(np.asarray(x, float), order, axis=1)
        line_density(packed, points, np.empty(x.shape[1]), ordered)
        result = np.empty_like(ordered)
        np.put_along_axis(result, order[None], ordered, axis=2)
        return _unpack(keys, result)

    def integrals(self, edges: Floats) -> Any:
        from rootpval.model.shapes.kernels import LANES, line_integrals

        keys, packed = self._pack(1)
        result = np.zeros((len(packed), packed.shape[2], len(edges) - 1))
        line_integrals(packed, np.array(edges, float), np.zeros((5, len(edges) + LANES)), result)
        return _unpack(keys, result)

    def _pack(self, rows: int) -> tuple[list[int], Floats]:
        keys = sorted({key for part in self for key in derivatives_of(part)})
        packed = np.empty((1 + len(keys), 3, *np.broadcast_shapes((rows, 1), *map(np.shape, self))))
        for column, part in enumerate(self):
            packed[0, column] = value_of(part)
            for layer, key in enumerate(keys, 1):
                packed[layer, column] = derivatives_of(part).get(key, 0.0)
        return keys, packed


def _unpack(keys: list[int], layers: Floats) -> Any:
    return Dual(layers[0], dict(zip(keys, layers[1:], strict=True))) if keys else layers[0]


class LineShape(Shape):
    """A shape that is a sum of Gaussian lines."""

    @abstractmethod
    def lines(self, values: Values) -> Lines:
        """The lines at each parameter point."""

    def density(self, x: Floats, values: Values) -> Any:
        return self.lines(values).density(x)

    def integrator(self, edges: Floats, references: Values) -> Integrator:
        return lambda values: self.lines(values).integrals(edges)


class Clockwork(LineShape):
    """Expected events from the graviton tower. `efficiency` and `resolution` see each mode's mass as x."""

    normalised = True

    def __init__(
        self,
        window: Window,
        *,
        k: Expression,
        m5: Expression,
        efficiency: Expression,
        resolution: Expression,
        luminosity: float,
        final_state: Literal["ee", "mumu", "photons"] = "ee",
        cascades: bool = True,
        parton_luminosity: Path | None = None,
    ) -> None:
        require_positive(k=k, m5=m5, resolution=resolution)
        require_positive(efficiency=efficiency, or_zero=True)
        self.k, self.m5, self.efficiency, self.resolution = k, m5, efficiency, resolution
        self.luminosity, self.final_state, self.cascades = luminosity, final_state, cascades
        self.partons: clockwork.Luminosity = clockwork.parton_luminosity
        if parton_luminosity is not None:
            self.partons = clockwork.LuminosityTable(parton_luminosity)
        # Heavier modes are both too rare and too far away to be smeared into the window.
        self.max_mass = min(2 * window[1], clockwork.COLLISION_ENERGY)
        self.parameters = names_in(k, m5) | (names_in(efficiency, resolution) - {"x"})

    def lines(self, values: Values) -> Lines:
        k, m5 = (positive(_shared(setting.evaluate(values))) for setting in (self.k, self.m5))
        count = clockwork.count_modes(value_of(k), value_of(m5), self.max_mass)
        n = np.arange(1.0, max(count, 1) + 1)[None]
        mass, produced, widths = clockwork.modes(n, k, m5, cascades=self.cascades, luminosity=self.partons)
        events = self.luminosity * produced * widths[self.final_state] / sum(widths.values())
        # Other toys of the batch may need more modes than this one, which must not change it.
        events = events * (mass <= self.max_mass)
        at_modes = {**values, "x": np.minimum(mass, self.max_mass)}
        efficiency = np.maximum(self.efficiency.evaluate(at_modes), 0.0)
        return Lines(events * efficiency, mass, mass * self.resolution.evaluate(at_modes))


def _shared(x: Any) -> Any:
    """One row, if all toys have the same value, so that the tower is computed once."""
    return x[:1] if isinstance(x, np.ndarray) and x.ndim and (x == x[0]).all() else x
