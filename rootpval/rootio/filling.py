"""Filling bins with events, chunk by chunk."""

import numpy as np

from rootpval._util.arrays import Flags, Floats, Integers
from rootpval.errors import InputError
from rootpval.rootio.sources import Source
from rootpval.rootio.spectra import Request, Spectrum, in_gev

_CELLS = 4096


class _BinFinder:
    """Exactly what a binary search of the edges gives, several times faster.

    The window is cut into equal cells. Only events in cells beside an edge need the search.
    """

    def __init__(self, edges: Floats) -> None:
        self._edges = edges
        self._table: Integers | None = None
        if np.isfinite(edges[[0, -1]]).all():
            self._scale = _CELLS / (edges[-1] - edges[0])
            bins = self._search(edges[0] + np.arange(-1, _CELLS + 3) / self._scale)
            # A cell of margin on each side covers the rounding of the cell's number.
            self._table = np.where(bins[:-3] == bins[3:], bins[3:], -1)

    def _search(self, values: Floats) -> Integers:
        return np.searchsorted(self._edges, values, side="right") - 1

    def __call__(self, values: Floats) -> Integers:
        if self._table is None:
            return self._search(values)
        bins: Integers = self._table.take(((values - self._edges[0]) * self._scale).astype(np.intp))
        unsure = np.flatnonzero(bins < 0)
        bins[unsure] = self._search(values[unsure])
        return bins


class Filler:
    """Collects the events of one source for one request. `tree_weight` multiplies every weight."""

    def __init__(self, request: Request, source: Source, tree_weight: float = 1.0) -> None:
        self._factor = request.factor(source) * tree_weight
        edges = request.window if request.edges is None else request.edges
        self.edges = None if edges is None else np.array(edges, dtype=np.float64)
        if self.edges is not None and request.keep_events:
            self.edges = self.edges[[0, -1]]
        bins = 1 if self.edges is None else len(self.edges) - 1
        self._find = _BinFinder(self.edges) if self.edges is not None and bins > 1 else None
        self._counts, self._variances = np.zeros(bins), np.zeros(bins)
        self._events = ([np.empty(0)], [np.empty(0)]) if request.keep_events else None

    def inside(self, values: Floats) -> Flags:
        """Which values lie in the window."""
        if self.edges is None:
            return np.ones(len(values), dtype=bool)
        flags: Flags = (values >= self.edges[0]) & (values < self.edges[-1])
        return flags

    def fill(self, values: Floats, weights: Floats | None) -> None:
        """Add events that lie in the window. No weights means ones."""
        bins = np.zeros(len(values), dtype=np.intp) if self._find is None else self._find(values)
        counts = np.bincount(bins, weights, len(self._counts))
        self._counts += counts
        self._variances += counts if weights is None else np.bincount(bins, weights**2, len(counts))
        if self._events is not None:
            self._events[0].append(values)
            self._events[1].append(np.ones(len(values)) if weights is None else weights)

    def spectrum(self) -> Spectrum:
        counts, variances = self._counts * self._factor, self._variances * self._factor**2
        if self._events is None:
            return Spectrum(self.edges, counts, variances)
        values, weights = map(np.concatenate, self._events)
        return Spectrum(self.edges, counts, variances, values, weights * self._factor)


def array_spectrum(request: Request, source: Source) -> Spectrum:
    """The spectrum of events in memory."""
    assert source.values is not None
    values = in_gev(source.values.array, source)
    weights = None if source.weights is None else source.weights.array
    if weights is not None and len(weights) != len(values):
        raise InputError(f"Found {len(weights)} weights for {len(values)} values; each needs one.")
    filler = Filler(request, source)
    inside = filler.inside(values)
    filler.fill(values[inside], None if weights is None else weights[inside])
    return filler.spectrum()
