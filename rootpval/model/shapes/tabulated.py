"""Shapes without parameters."""

from functools import partial
from typing import Any

import numpy as np

from rootpval._util.arrays import Floats, Integers
from rootpval.model.shapes.base import Integrator, Shape, Values, Window


def bin_of(edges: Floats, x: Floats) -> Integers:
    """The bin that holds each x. The first and the last bin reach outwards."""
    return np.searchsorted(edges[1:-1], x, side="right")


class Rebinning:
    """Shares the contents of bins among other bins, as if each were flat."""

    def __init__(self, old: Floats, new: Floats) -> None:
        self.same = len(old) == len(new) and np.allclose(old, new, rtol=0, atol=1e-6 * np.diff(old).min())
        cuts = np.union1d(new, old[(old > new[0]) & (old < new[-1])])
        self.source = bin_of(old, cuts[:-1])
        self.share = np.diff(np.clip(cuts, old[0], old[-1])) / np.diff(old)[self.source]
        self.starts = np.searchsorted(cuts, new[:-1])

    def __call__(self, counts: Floats) -> Floats:
        if self.same:
            return counts
        return np.add.reduceat(counts[:, self.source] * self.share, self.starts, axis=1)


class Histogram(Shape):
    """Fixed `counts` between `edges`, flat inside each bin."""

    normalised = True
    stepwise = True

    def __init__(self, edges: Floats, counts: Floats) -> None:
        self.edges, self.counts = np.asarray(edges, float), np.asarray(counts, float)
        self.breaks = self.edges

    def density(self, x: Floats, values: Values) -> Any:
        return (self.counts / np.diff(self.edges))[bin_of(self.edges, x)]

    def integrator(self, edges: Floats, references: Values) -> Integrator:
        # Workspaces hold thousands of templates, all on their channel's own edges.
        same = np.array_equal(self.edges, edges)
        counts = self.counts[None]
        return partial(_constant, counts if same else Rebinning(self.edges, edges)(counts))


class Flat(Shape):
    """A constant density whose integral over the window is 1."""

    def __init__(self, window: Window) -> None:
        self.height = 1 / (window[1] - window[0])

    def density(self, x: Floats, values: Values) -> Any:
        return np.full(x.shape, self.height)

    def integrator(self, edges: Floats, references: Values) -> Integrator:
        return partial(_constant, np.diff(edges)[None] * self.height)


def _constant(integrals: Floats, values: Values) -> Floats:
    return integrals
