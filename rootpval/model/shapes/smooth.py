"""A smooth density from simulated events."""

from typing import TYPE_CHECKING, Any

import numpy as np

from rootpval._util.arrays import Floats
from rootpval.errors import InputError
from rootpval.model.shapes.base import Shape, Values, Window

if TYPE_CHECKING:
    from rootpval.model.shapes.logspline import LogSpline

_QUANTILE_CELLS = 1000
_EVEN_CELLS = 200


class Smooth(Shape):
    """A positive density whose logarithm is an adaptive spline, with the sum of weights as its integral.

    Of the events `x`, those in the window count. Weights may be negative. Give a varied template the nominal
    one as `like`: it then uses the same knots unless they clearly cannot describe it, so the difference is
    not noise.
    """

    normalised = True
    _spline: "LogSpline"

    def __init__(
        self, x: Floats, weights: Floats | None, window: Window, *, like: "Smooth | None" = None
    ) -> None:
        from rootpval.model.shapes.logspline import fit_log_spline

        edges, sums, variances = _binned(x, weights, window)
        total = float(np.sum(sums))
        if not (0 < total < np.inf and np.isfinite(variances).all()):
            raise InputError(f"A smooth density needs a positive sum of weights in the range, not {total:g}.")
        # Over a wide range of masses, spectra are nearly straight lines in ln x.
        self._logarithmic = bool(edges[0] > 0 and edges[-1] > 2 * edges[0])
        knots = like._spline.knots if like and like._logarithmic == self._logarithmic else None
        u = np.log(edges) if self._logarithmic else edges
        self._spline = fit_log_spline(u, sums / total, variances / total**2, knots)
        self.breaks = np.exp(self._spline.knots) if self._logarithmic else self._spline.knots
        self._scale = 1.0
        self._scale = total / float(self.integrator(edges[[0, -1]], {})({})[0, 0])

    def density(self, x: Floats, values: Values) -> Any:
        if not self._logarithmic:
            return np.exp(self._spline(x)) * self._scale
        u = np.log(x)
        return np.exp(self._spline(u) - u) * self._scale


def _binned(x: Floats, weights: Floats | None, window: Window) -> tuple[Floats, Floats, Floats]:
    """The edges of fine cells, and each cell's sums of weights and of their squares."""
    x = np.asarray(x, float)
    weights = np.ones_like(x) if weights is None else np.asarray(weights, float)
    inside = (x >= window[0]) & (x < window[1]) & (weights != 0)
    x, weights = x[inside], weights[inside]
    edges = _cell_edges(np.unique(x), window)
    cells = np.searchsorted(edges[1:-1], x, side="right")
    sums, variances = (np.bincount(cells, terms, len(edges) - 1) for terms in (weights, weights**2))
    return edges, sums.astype(float), variances.astype(float)


def _cell_edges(points: Floats, window: Window) -> Floats:
    """Cells that are fine where the distinct, sorted `points` are dense, and nowhere wide.

    Their edges lie midway between points, so that no cell is narrower than the data can resolve.
    """
    even = np.linspace(*window, _EVEN_CELLS + 1)
    if len(points) < 2:
        return even
    middles = (points[1:] + points[:-1]) / 2
    step = max(4, len(middles) // _QUANTILE_CELLS)
    tails = 2 ** np.arange(int(np.log2(step)))
    ranks = np.concatenate([np.arange(0, len(middles), step), tails, len(middles) - tails])
    cuts = middles[np.unique(np.clip(ranks, 0, len(middles) - 1))]
    outer = np.clip(points[[0, -1]] + (points[[0, -1]] - middles[[0, -1]]), *window)
    cuts = np.union1d(np.concatenate([cuts, outer]), window)
    after = np.clip(np.searchsorted(cuts, even), 1, len(cuts) - 1)
    clear = np.minimum(even - cuts[after - 1], cuts[after] - even) > (even[1] - even[0]) / 2
    return np.union1d(cuts, even[clear])
