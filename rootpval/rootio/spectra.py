"""What is asked of the reader, and what it returns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rootpval._util.arrays import Floats, Integers
from rootpval.errors import InputError
from rootpval.rootio.sources import Source

EDGE_TOLERANCE = 1e-3
"""Edges coincide within this fraction of a bin's width, which allows for single precision."""


@dataclass(frozen=True, eq=False)
class Request:
    """The sum of some sources, in the bins wanted.

    Attributes
    ----------
    label
        Names the sources' place in the analysis, in errors.
    window
        Only ``low <= x < high`` is kept.
    edges
        The final bins. They take the place of `window` and `rebin`. Requests that share this array are of
        one channel, and the labels of their bins must agree.
    keep_events
        Return the events too, and one bin. Histograms have none, and return their bins as ever.
    luminosity
        In 1/fb, for sources with a cross-section.
    rebin
        Merge this many neighbouring bins of a histogram.
    """

    sources: tuple[Source, ...]
    label: str
    window: tuple[float, float] | None = None
    edges: Floats | None = None
    keep_events: bool = False
    luminosity: float | None = None
    rebin: int = 1

    def factor(self, source: Source) -> float:
        """What scales a source's weights to the luminosity."""
        if source.cross_section is None or source.sum_of_weights is None:
            return 1.0
        if self.luminosity is None:
            raise InputError("A source with a cross_section needs the channel's luminosity, in 1/fb.")
        return self.luminosity * source.cross_section / source.sum_of_weights


@dataclass(frozen=True, eq=False)
class Spectrum:
    """Sums of weights per bin.

    Attributes
    ----------
    edges
        Shape (bins + 1,), in GeV. None where neither the source nor the request has any.
    counts, variances
        Shape (bins,). `variances` is None without Sumw2.
    values, weights
        Shape (events,), where events were asked for and the sources have them.
    """

    edges: Floats | None
    counts: Floats
    variances: Floats | None
    values: Floats | None = None
    weights: Floats | None = None


def in_gev(values: Floats, source: Source) -> Floats:
    """Masses or momenta from a source, converted from its unit."""
    return values / 1000 if source.unit == "MeV" else values


def describe_bins(edges: Floats | None, count: int) -> str:
    return f"{count} bins" + ("" if edges is None else f" from {edges[0]:.7g} to {edges[-1]:.7g}")


def locate_edges(wanted: Floats, edges: Floats) -> tuple[Integers, float | None]:
    """The index in `edges` of each wanted edge, and the first wanted edge that is not among them."""
    above = np.clip(np.searchsorted(edges, wanted), 1, len(edges) - 1)
    with np.errstate(invalid="ignore"):  # An outer edge may be infinite.
        nearest = np.where(wanted - edges[above - 1] <= edges[above] - wanted, above - 1, above)
        nearest[wanted == edges[0]] = 0
        widths = np.diff(edges)
        narrower = np.minimum(np.append(widths, np.inf), np.insert(widths, 0, np.inf))[nearest]
        found = (wanted == edges[nearest]) | (np.abs(wanted - edges[nearest]) < EDGE_TOLERANCE * narrower)
    found[1:] &= np.diff(nearest) > 0
    return nearest, None if found.all() else float(wanted[~found][0])


def add(parts: Sequence[Spectrum]) -> Spectrum:
    """The sum of spectra with the same bins. A part without Sumw2 adds no variance."""
    if len({part.values is None for part in parts}) > 1:
        raise InputError("Histograms and events can only be added in a channel with bins or edges.")
    first = next((part for part in parts if part.edges is not None), parts[0])
    for part in parts:
        same, detail = len(part.counts) == len(first.counts), ""
        if same and part.edges is not None and first.edges is not None:
            stray = locate_edges(part.edges, first.edges)[1]
            if stray is not None:
                same, detail = False, f" with an edge at {stray:.7g}"
        if not same:
            raise InputError(
                f"The sources to add have different bins: {describe_bins(first.edges, len(first.counts))}, "
                f"and {describe_bins(part.edges, len(part.counts))}{detail}."
            )
    variances = [part.variances for part in parts if part.variances is not None]
    counts = np.sum([part.counts for part in parts], axis=0)
    total = Spectrum(first.edges, counts, np.sum(variances, axis=0) if variances else None)
    if first.values is None:
        return total
    values = np.concatenate([part.values for part in parts if part.values is not None])
    weights = np.concatenate([part.weights for part in parts if part.weights is not None])
    return replace(total, values=values, weights=weights)
