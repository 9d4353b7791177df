"""Bin contents as a continuous density, so that a detector response can move them."""

from typing import Any

import numpy as np

from rootpval._util.arrays import Floats
from rootpval.formula.dual import linear, value_of
from rootpval.model.shapes.base import Shape, Values
from rootpval.model.shapes.tabulated import bin_of

_BINS_PER_TREND = 50  # One bin in this many goes into each of the two groups that give an end its slope.


class Interpolated(Shape):
    """A continuous density with the bin contents of a stepwise shape, and exponential beyond its ends.

    Its integral is a monotone cubic. Steps would make the likelihood kinked at a mass scale of 1.
    """

    def __init__(self, shape: Shape) -> None:
        self.breaks, self.parameters = shape.breaks, shape.parameters
        self.bin_widths = np.diff(self.breaks)[None]
        self.counts = shape.integrator(self.breaks, {})

    def density(self, x: Floats, values: Values) -> Any:
        counts = self.counts(values)
        mean, left, right = self._densities(counts)
        bins, rest = self._place(x)
        terms = right, 6 * mean - 2 * left - 4 * right, 3 * (left + right) - 6 * mean
        below, above = self._trends(counts)
        growth = below * np.maximum(self.breaks[0] - x, 0.0) + above * np.maximum(x - self.breaks[-1], 0.0)
        return _polynomial(terms, bins, rest) * np.exp(growth)

    def count_above(self, x: Any, counts: Any) -> Any:
        """Events between x and the last edge. Summing from above keeps a falling tail accurate."""
        mean, left, right = self._densities(counts)
        later = linear(lambda c: np.cumsum(np.pad(c[:, :0:-1], ((0, 0), (1, 0))), axis=1)[:, ::-1], counts)
        terms = right, 3 * mean - left - 2 * right, left + right - 2 * mean
        below, above = self._trends(counts)
        return (
            _polynomial([later, *(self.bin_widths * term for term in terms)], *self._place(x))
            + np.expm1(below * np.maximum(self.breaks[0] - x, 0.0)) * (left[:, :1] / below)
            - np.expm1(above * np.maximum(x - self.breaks[-1], 0.0)) * (right[:, -1:] / above)
        )

    def _place(self, x: Any) -> tuple[Any, Any]:
        """The bin of each x, and the share of that bin which lies above x."""
        bins = bin_of(self.breaks, value_of(x))
        rest = (self.breaks[1:][bins] - x) / self.bin_widths[0][bins]
        return bins, np.minimum(np.maximum(rest, 0.0), 1.0)

    def _densities(self, counts: Any) -> tuple[Any, Any, Any]:
        """The density in each bin: its mean, and its values at the left and the right edge."""
        mean = counts / self.bin_widths
        if len(self.breaks) == 2:
            return mean, mean, mean
        a, b, wide_a, wide_b = mean[:, :-1], mean[:, 1:], self.bin_widths[:, :-1], self.bin_widths[:, 1:]
        share = (2 * wide_b + wide_a) / (3 * (wide_a + wide_b))
        joints = np.where(a * b > 0, a * b / (share * b + (1 - share) * a), 0.0)
        index = np.arange(len(self.breaks) - 1)
        left, right = joints[:, np.maximum(index - 1, 0)], joints[:, np.minimum(index, index.size - 2)]
        left = np.where(index == 0, _mirror(mean[:, :1], right[:, :1]), left)
        return mean, left, np.where(index == index.size - 1, _mirror(mean[:, -1:], left[:, -1:]), right)

    def _trends(self, counts: Any) -> list[Any]:
        """The outward slope of ln(density) at each end, or nearly 0 if the bins there cannot tell."""
        size = max(1, len(self.breaks) // _BINS_PER_TREND)
        trends = []
        for order in (slice(None), slice(None, None, -1)):
            groups = slice(size), slice(size, 2 * size) if len(self.breaks) > 2 else slice(size)
            widths = [self.bin_widths[0, order][group].sum() for group in groups]
            outer, inner = (counts[:, order][:, group].sum(axis=1, keepdims=True) for group in groups)
            rise = np.where(outer * inner > 0, np.log(outer / inner * (widths[1] / widths[0])), 0.0)
            trends.append((rise + 2e-8 * (abs(rise) < 1e-8)) * (2 / sum(widths)))
        return trends


def _polynomial(terms: Any, bins: Any, t: Any) -> Any:
    """terms[0] + terms[1] t + ..., with each term taken in the given bins."""

    def pick(term: Floats) -> Any:
        return term[0][bins] if len(term) == 1 else np.take_along_axis(term, bins, axis=1)

    result = linear(pick, terms[-1])
    for term in terms[-2::-1]:
        result = result * t + linear(pick, term)
    return result


def _mirror(mean: Any, opposite: Any) -> Any:
    """The density at an outer edge: a straight line through the bin, unless that changes sign."""
    end = 2 * mean - opposite
    return np.where(end * mean > 0, end, 0.0)
