"""Fits the logarithm of a spectrum with a cubic spline whose knots go where the data need them.

The fit is a Poisson regression over the whole window, so it has no deficit at the edges. Knots are added
where the residuals show a significant bump or dip, and those that the data do not need are removed.
"""

from dataclasses import dataclass

import numpy as np
from scipy.interpolate import BSpline

from rootpval._util.arrays import Floats
from rootpval.model.shapes.quadrature import gauss_legendre

# Sigmas. Thousands of stretches are tried, so 3.5 finds a false bump in half of all samples.
_ADD_ABOVE = 4.5
_REMOVE_BELOW = 2.0
_REFIT_ABOVE = 5.0
_MAX_KNOTS = 80
_EVENTS_IN_EACH_TAIL = 3.0
_EVENTS_PER_SCALE = 200.0
_STIFFNESS = 1e-2
_MIN_NODES = 1000


@dataclass(frozen=True)
class LogSpline:
    """A cubic spline between the first and the last knot, continued along straight lines."""

    knots: Floats
    coefficients: Floats

    def __call__(self, u: Floats) -> Floats:
        spline = BSpline(np.pad(self.knots, 3, mode="edge"), self.coefficients, 3)
        inside = np.clip(u, self.knots[0], self.knots[-1])
        result: Floats = spline(inside)
        outside = u != inside
        result[outside] += (spline(inside[outside], 1).T * (u - inside)[outside]).T
        return result


@dataclass(frozen=True)
class _Fit:
    spline: LogSpline
    expected: Floats
    gradient: Floats
    covariance: Floats


def fit_log_spline(edges: Floats, sums: Floats, variances: Floats, knots: Floats | None) -> LogSpline:
    """Fit cells with the given sums of weights. `knots`, if given, are kept unless they clearly fail."""
    cells = _Cells(edges, sums, variances)
    if knots is not None:
        fit = cells.fit(knots)
        if cells.worst_stretch(fit, ())[0] < _REFIT_ABOVE:
            return fit.spline
    fit = cells.fit(cells.span())
    while len(fit.spline.knots) < _MAX_KNOTS:
        significance, additions = cells.worst_stretch(fit, fit.spline.knots)
        if significance < _ADD_ABOVE:
            break
        fit = cells.fit(np.union1d(fit.spline.knots, additions))
    while len(fit.spline.knots) > 2:
        need = _need_for_knots(fit)
        if need.min() > _REMOVE_BELOW:
            break
        simpler = cells.fit(np.delete(fit.spline.knots, 1 + need.argmin()))
        if cells.loss(simpler.expected) - cells.loss(fit.expected) > _ADD_ABOVE**2 / 2:
            break
        fit = simpler
    return fit.spline


def _need_for_knots(fit: _Fit) -> Floats:
    """The significance of the jump in the third derivative at each inner knot."""
    knots = fit.spline.knots
    basis = BSpline(np.pad(knots, 3, mode="edge"), np.eye(len(knots) + 2), 3)
    jumps = np.diff(basis((knots[1:] + knots[:-1]) / 2, 3), axis=0)
    variance = np.maximum(np.sum(jumps @ fit.covariance * jumps, axis=1), 1e-300)
    return np.asarray(np.abs(jumps @ fit.spline.coefficients) / np.sqrt(variance))


class _Cells:
    """Counts in cells. `precision` turns them into effective numbers of unweighted events."""

    def __init__(self, edges: Floats, sums: Floats, variances: Floats) -> None:
        self.edges, self.counts = edges, _without_negatives(sums)
        self.precision = _local_precision(self.counts, variances)
        pieces = -(-_MIN_NODES // (4 * len(sums)))
        nodes, weights = gauss_legendre(4)
        self.widths = np.diff(edges)
        nodes = (np.arange(pieces)[:, None] + nodes).ravel() / pieces
        self.nodes = edges[:-1, None] + self.widths[:, None] * nodes
        self.weights = self.widths[:, None] * np.tile(weights / pieces, pieces)
        lengths = np.unique(np.round(1.5 ** np.arange(30)).astype(int))
        stretches = [
            np.arange(0, len(sums) - length + 1, max(1, length // 4))[:, None] + [0, length // 2, length]
            for length in lengths[lengths <= len(sums)]
        ]
        self.stretches = np.concatenate(stretches)

    def span(self) -> Floats:
        """The ends of the spline. The last few events lie outside, where a cubic could run wild."""
        events = np.cumsum(self.counts * self.precision)
        margin = min(_EVENTS_IN_EACH_TAIL, events[-1] / 10)
        first, last = np.searchsorted(events, [margin, events[-1] - margin])
        return self.edges[[first, last + 1]]

    def loss(self, expected: Floats) -> float:
        filled = self.counts > 0
        ratio = np.maximum(expected[filled], 1e-300) / self.counts[filled]
        deviance = expected - self.counts
        deviance[filled] -= self.counts[filled] * np.log(ratio)
        return float(self.precision @ deviance)

    def fit(self, knots: Floats) -> _Fit:
        basis = LogSpline(knots, np.eye(len(knots) + 2))(self.nodes)
        penalty = _penalty(knots)

        def heights(coefficients: Floats) -> Floats:
            return np.asarray(np.exp(np.minimum(basis @ coefficients, 300.0)) * self.weights)

        def objective(coefficients: Floats) -> float:
            bending = float(coefficients @ penalty @ coefficients) / 2
            return self.loss(heights(coefficients).sum(axis=1)) + bending

        # Start from least squares on the logarithm, or from a constant if that is better.
        filled = self.counts > 0
        rows = np.einsum("cnk,cn->ck", basis, self.weights)[filled] / self.widths[filled, None]
        weighted = rows * (self.counts * self.precision)[filled, None]
        target = _over_cells(weighted, np.log(self.counts[filled] / self.widths[filled]))
        level = np.full(len(penalty), np.log(self.counts.sum() / self.widths.sum()))
        coefficients = min(_invert(_over_cells(weighted, rows) + penalty) @ target, level, key=objective)
        for _ in range(200):
            parts = heights(coefficients)
            expected = np.maximum(parts.sum(axis=1), 1e-300)
            gradient = (parts[:, None] @ basis)[:, 0] / expected[:, None]
            information = _over_cells(gradient * (self.precision * expected)[:, None], gradient)
            covariance = _invert(information + penalty)
            pull = _over_cells(gradient, self.precision * (self.counts - expected)) - penalty @ coefficients
            step, current = covariance @ pull, objective(coefficients)
            while (gain := pull @ step) > 1e-7 and objective(coefficients + step) > current - gain / 10:
                step = step / 2
            if not gain > 1e-7:
                break
            coefficients = coefficients + step
        return _Fit(LogSpline(knots, coefficients), expected, gradient, covariance)

    def worst_stretch(self, fit: _Fit, taken: Floats | tuple[()]) -> tuple[float, Floats]:
        """The largest excess or deficit in sigmas that new knots could mend, and those knots."""

        def sums(terms: Floats) -> Floats:
            running = np.cumsum(np.concatenate([np.zeros_like(terms[:1]), terms]), axis=0)
            return np.asarray(running[self.stretches[:, 2]] - running[self.stretches[:, 0]])

        events = self.precision * fit.expected
        seen, expected = np.maximum(sums(self.precision * self.counts), 0), np.maximum(sums(events), 1e-9)
        overlap = sums(events[:, None] * fit.gradient)
        # The fit has absorbed part of each fluctuation, so what is left is more significant.
        free = np.maximum(1 - np.sum(overlap @ fit.covariance * overlap, axis=1) / expected, 0.05)
        deviance = 2 * (expected - seen + seen * np.log(np.maximum(seen, 1e-300) / expected))
        significance = np.sqrt(np.maximum(deviance, 0) / free)
        knots, ends = self.edges[self.stretches], fit.spline.knots[[0, -1]]
        new = (knots > ends[0]) & (knots < ends[1]) & ~np.isin(knots, taken)
        best = np.argmax(significance * new.any(axis=1))
        return float(significance[best] * new[best].any()), knots[best, new[best]]


def _over_cells(first: Floats, second: Floats) -> Floats:
    """first.T @ second without BLAS, whose rounding depends on its number of threads."""
    return np.asarray(np.einsum("ck,c...->k...", first, second))


def _invert(matrix: Floats) -> Floats:
    scale = np.outer(*[1 / np.sqrt(np.diag(matrix))] * 2)
    return np.asarray(np.linalg.inv(matrix * scale + 1e-13 * np.eye(len(matrix))) * scale)


def _penalty(knots: Floats) -> Floats:
    """A weak pull towards a straight line. It matters only where the data say nothing."""
    places = np.convolve(np.pad(knots, 2, mode="edge"), np.full(3, 1 / 3), mode="valid")
    gaps = np.diff(places)[:, None]
    rises = np.diff(np.eye(len(places)), axis=0)
    bends = np.diff(rises / gaps, axis=0) * np.minimum(gaps[1:], gaps[:-1])
    return np.asarray(_STIFFNESS * (bends.T @ bends + 1e-4 * rises.T @ rises))


def _without_negatives(sums: Floats) -> Floats:
    """Let each negative cell cancel against its neighbours on both sides, which keeps the total."""
    if (sums >= 0).all():
        return sums

    def carried(values: Floats) -> Floats:
        result, debt = np.empty_like(values), 0.0
        for i, value in enumerate(values):
            result[i], debt = max(value + debt, 0.0), min(value + debt, 0.0)
        result[-1] += debt
        return result

    upwards, downwards = carried(carried(sums)[::-1])[::-1], carried(carried(sums[::-1])[::-1])
    return np.maximum((upwards + downwards) / 2, 0.0)


def _local_precision(counts: Floats, variances: Floats) -> Floats:
    """Sum of weights over sum of squares, averaged over enough neighbours not to follow the noise."""
    known = np.flatnonzero((variances > 0) & (counts > 0))
    if not len(known):
        return np.full(len(counts), counts.sum() / variances.sum())
    events = np.cumsum(np.maximum(counts[known] ** 2 / variances[known], 1.0))
    first = np.searchsorted(events, events - _EVENTS_PER_SCALE / 2)
    last = np.searchsorted(events, events + _EVENTS_PER_SCALE / 2)
    ends = np.append(known, len(counts))
    near = [slice(ends[a], ends[b]) for a, b in zip(first, last, strict=True)]
    ratios = [counts[part].sum() / variances[part].sum() for part in near]
    return np.asarray(np.exp(np.interp(np.arange(len(counts)), known, np.log(ratios))))
