"""Gauss-Legendre rules that are chosen once and then serve every toy."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from rootpval._util.arrays import Floats, Integers
from rootpval.errors import InputError
from rootpval.formula.dual import linear

Columns = Mapping[str, Any]
Density = Callable[[Floats, Columns], Any]

_ORDERS = (1, 2, 3, 4, 6, 8, 12, 16, 24)
_TOLERANCE = 1e-8
_TOLERANCE_BETWEEN = 1e-7
_TOLERANCE_AT_KINKS = 1e-5
_TOLERANCE_AT_WORST = 1e-3
_NEGLIGIBLE_BIN = 1e-60
_PROBE_CELLS = 1024  # A peak of 1/50,000 of the window is still seen.
_PROBE_ORDER = 9  # All even orders give the same wrong answer for a step near the middle.
_MAX_DEPTH = 30  # Deeper, nodes would round onto a pole and hide it.
_MAX_EXTRA_PANELS = 1024
_MAX_ROWS = 64
_MAX_POINTS_BETWEEN = 1024
_BATCH = 100_000


class Rule:
    """Nodes (1, N) and weights, in runs that each belong to one bin."""

    def __init__(self, low: Floats, high: Floats, orders: Integers, bins: Integers) -> None:
        panel = np.repeat(np.arange(len(low)), orders)
        position = np.arange(len(panel)) - (np.cumsum(orders) - orders)[panel]
        nodes, weights = _table()[:, orders[panel], position]
        width = (high - low)[panel]
        self.nodes: Floats = (low[panel] + width * nodes)[None]
        self.weights = width * weights
        self._starts = np.flatnonzero(np.diff(bins[panel], prepend=-1))

    def integrate(self, density: Any) -> Any:
        """Integrals (T, bins) from the density at the nodes."""
        if np.shape(density)[-1:] != self.weights.shape or np.ndim(density) < 2:
            density = density * np.ones_like(self.nodes)
        # No matrix product here: how BLAS rounds depends on its number of threads.
        if len(self._starts) == 1:
            return linear(lambda heights: np.einsum("...n,n->...", heights, self.weights)[..., None], density)
        return np.add.reduceat(density * self.weights, self._starts, axis=-1)


@cache
def gauss_legendre(order: int) -> tuple[Floats, Floats]:
    """Nodes and weights on [0, 1]."""
    nodes, weights = np.polynomial.legendre.leggauss(order)
    return (nodes + 1) / 2, weights / 2


@cache
def _table() -> Floats:
    table = np.zeros((2, _ORDERS[-1] + 1, _ORDERS[-1]))
    for order in _ORDERS:
        table[:, order, :order] = gauss_legendre(order)
    return table


class _Panels(NamedTuple):
    low: Floats
    high: Floats
    orders: Integers
    bins: Integers

    def take(self, index: Any) -> "_Panels":
        return _Panels(*(column[index] for column in self))

    def halves(self, order: int) -> "_Panels":
        middle = (self.low + self.high) / 2
        low, high = np.append(self.low, middle), np.append(middle, self.high)
        return _Panels(low, high, np.full(len(low), order), np.tile(self.bins, 2))


def choose_rule(
    density: Density, edges: Floats, references: Columns, breaks: Floats, min_order: int = 1
) -> Rule:
    """A short rule that integrates `density` over each bin, at the references and between them."""
    edges = np.asarray(edges, float)
    columns = [np.ravel(column).astype(float) for column in references.values()]
    points = np.column_stack(np.broadcast_arrays(*columns)) if columns else np.empty((1, 0))
    points = np.unique(points, axis=0) if columns else points
    cuts = np.union1d(edges, breaks[(breaks > edges[0]) & (breaks < edges[-1])])
    bins = np.searchsorted(edges[1:], cuts[:-1], side="right")
    panels = _Panels(cuts[:-1], cuts[1:], np.full(len(bins), min_order), bins)
    budget = 2 * len(bins) + _MAX_EXTRA_PANELS

    def refine(panels: _Panels, points: Floats, tolerance: float) -> _Panels:
        for start in range(0, len(points), _MAX_ROWS):
            rows = points[start : start + _MAX_ROWS]
            values = {name: rows[:, [i]] for i, name in enumerate(references)}
            panels = _refine(panels, density, values, tolerance, budget, min_order)
        return panels

    with np.errstate(all="ignore"):
        panels = refine(panels, points, _TOLERANCE)
        # A peak that moves leaves gaps between the references. Fill them until no more show up.
        for between in _points_between(points):
            size = panels.orders.sum()
            panels = refine(panels, between, _TOLERANCE_BETWEEN)
            if panels.orders.sum() == size:
                break
    return Rule(*panels)


def _points_between(points: Floats) -> Iterator[Floats]:
    """Ever finer Latin hypercubes in the box around the points, the same ones on every call."""
    points = points[np.isfinite(points).all(axis=1)]
    rng = np.random.default_rng(0)
    count = _MAX_ROWS
    while len(points) > 1 and count <= _MAX_POINTS_BETWEEN:
        strata = np.tile((np.arange(count)[:, None] + 0.5) / count, points.shape[1])
        yield points.min(axis=0) + np.ptp(points, axis=0) * rng.permuted(strata, axis=0)
        count *= 2


def _refine(
    panels: _Panels, density: Density, values: Columns, tolerance: float, budget: int, min_order: int
) -> _Panels:
    """Raise the order of each panel, or halve it, until it agrees with a much finer rule."""
    rows = max(map(len, values.values()), default=1)

    def integrals(low: Floats, high: Floats, order: int) -> Floats:
        nodes, weights = gauss_legendre(order)
        result = np.empty((rows, len(low)))
        step = max(1, _BATCH // (rows * order))
        for start in range(0, len(low), step):
            part = slice(start, start + step)
            x = (low[part, None] + (high - low)[part, None] * nodes).reshape(1, -1)
            heights = np.broadcast_to(density(x, values), (rows, x.size))
            result[:, part] = np.einsum("pn,n->p", heights.reshape(-1, order), weights).reshape(rows, -1)
        return result * (high - low)

    def probe(panels: _Panels) -> tuple[Floats, Floats]:
        """Fine estimates of the integral, and of the size of its terms in case they cancel."""
        width = panels.high - panels.low
        cells = np.maximum(np.ceil(width / cell), (panels.orders + 1) // 3).astype(np.int64)
        starts = np.cumsum(cells) - cells
        step = np.repeat(width / cells, cells)
        low = np.repeat(panels.low, cells) + step * (np.arange(len(step)) - np.repeat(starts, cells))
        parts = integrals(low, low + step, _PROBE_ORDER)
        return np.add.reduceat(parts, starts, axis=1), np.add.reduceat(np.abs(parts), starts, axis=1)

    window = panels.low[0], panels.high[-1]
    cell = (window[1] - window[0]) / _PROBE_CELLS
    bins = int(panels.bins[-1]) + 1
    settled = np.zeros((rows, bins))
    done: list[_Panels] = []
    for depth in range(_MAX_DEPTH + 1):
        truth, size = probe(panels)
        scale = settled.copy()
        np.add.at(scale.T, panels.bins, size.T)
        scale = np.maximum(scale, _NEGLIGIBLE_BIN * np.nansum(scale, axis=1, keepdims=True) + 1e-300)

        orders = np.zeros_like(panels.orders)
        worst = {}
        errors = np.zeros_like(truth)
        for order in _ORDERS:
            tried = np.flatnonzero((orders == 0) & (panels.orders <= order))
            # The probe must stay well ahead of the rule that it judges.
            if order in (4, 12) and len(tried):
                ahead = panels.take(tried)
                ahead.orders[:] = 2 * order + 3
                coarse = ahead.high - ahead.low < cell * ((2 * order + 4) // 3)
                if coarse.any():
                    truth[:, tried[coarse]] = probe(ahead.take(coarse))[0]
            estimate = integrals(panels.low[tried], panels.high[tried], order)
            error = np.abs(estimate - truth[:, tried]) / scale[:, panels.bins[tried]]
            # An invalid parameter point has no truth, and must not drive the choice.
            valid = np.isfinite(truth[:, tried] + scale[:, panels.bins[tried]])
            errors[:, tried] = np.where(valid, np.fmin(error, 1.0), 0.0)
            worst[order] = errors.max(axis=0)
            orders[tried[worst[order][tried] <= tolerance]] = order
        # At a kink, doubling the order gains little, and neither would more panels.
        top, half = worst[_ORDERS[-1]], worst[_ORDERS[-1] // 2]
        orders[(orders == 0) & (top <= _TOLERANCE_AT_KINKS) & (30 * top > half)] = _ORDERS[-1]
        orders[(panels.orders == _ORDERS[-1]) & (top <= _TOLERANCE_AT_KINKS)] = _ORDERS[-1]

        count = sum(len(part.low) for part in done) + len(orders) + np.count_nonzero(orders == 0)
        if depth == _MAX_DEPTH or count > budget:
            if np.median(errors.max(axis=1)) > _TOLERANCE_AT_WORST:
                raise InputError(
                    f"A shape cannot be integrated near x = {panels.low[top.argmax()]:.6g}: it diverges, "
                    "or a very narrow feature moves too far. Narrow the window or the parameters' ranges."
                )
            orders[orders == 0] = _ORDERS[-1]
        passed = orders > 0
        done.append(panels._replace(orders=orders).take(passed))
        if passed.all():
            break
        np.add.at(settled.T, panels.bins[passed], size.T[passed])
        panels = panels.take(~passed).halves(min_order)
    merged = _Panels(*map(np.concatenate, zip(*done, strict=True)))
    return merged.take(np.argsort(merged.low))
