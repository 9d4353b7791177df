"""Sources that bring their own bins: checking, narrowing and merging them."""

from collections import Counter
from typing import Any

import numpy as np

from rootpval._util.arrays import Floats, Integers
from rootpval._util.sizes import MAX_BINS
from rootpval.errors import InputError
from rootpval.rootio.sources import Source
from rootpval.rootio.spectra import Request, Spectrum, describe_bins, in_gev, locate_edges

_ZOOMED = 1 << 11  # TAxis::kAxisRange


def binned_spectrum(
    request: Request, source: Source, *, counts: Any, edges: Any | None, variances: Any | None
) -> Spectrum:
    """The contents of a histogram, or counts given in place, in the bins of the request."""
    contents = np.array(counts, dtype=np.float64)
    squares = None if variances is None else np.array(variances, dtype=np.float64)
    if len(contents) > MAX_BINS:
        raise InputError(f"Found {len(contents)} bins; the limit is {MAX_BINS}.")
    if squares is not None and len(squares) != len(contents):
        raise InputError(f"Found {len(squares)} variances for {len(contents)} counts; each needs one.")

    if edges is not None:
        own: Floats | None = in_gev(_checked_edges(edges, len(contents)), source)
    elif request.edges is None and request.window is not None and np.isfinite(request.window).all():
        own = np.linspace(*request.window, len(contents) + 1)
    else:
        own = None
    bounds = _bounds(own, len(contents), request)

    _check_contents(contents, squares, bounds)
    factor = request.factor(source)
    merged_edges = request.edges if own is None or request.edges is not None else own[bounds]
    merged_squares = None if squares is None else _merge(squares, bounds) * factor**2
    return Spectrum(merged_edges, _merge(contents, bounds) * factor, merged_squares)


def bin_labels(th1: Any) -> dict[str, int]:
    """The number of the bin of each label that names one bin."""
    labels = th1.member("fXaxis").member("fLabels", none_if_missing=True) or ()
    counted = Counter(map(str, labels))
    return {str(label): int(label.member("@fUniqueID")) for label in labels if counted[str(label)] == 1}


def check_zoom(th1: Any, request: Request) -> None:
    """SetRange is mostly left over from a figure, yet Integral obeys it. So the analysis must say."""
    axis = th1.member("fXaxis")
    if request.edges is not None or request.window is not None or not axis.member("@fBits") & _ZOOMED:
        return
    contents, edges = th1.values(), th1.axis().edges()
    first, last = np.clip([axis.member("fFirst") - 1, axis.member("fLast")], 0, len(contents))
    if contents[:first].any() or contents[last:].any():
        raise InputError(
            f"The histogram was saved zoomed to {edges[first]:.7g} to {edges[last]:.7g}, where Integral "
            f"counts, but its bins go from {edges[0]:.7g} to {edges[-1]:.7g}. Give the channel a `range`."
        )


def _checked_edges(edges: Any, bins: int) -> Floats:
    checked = np.array(edges, dtype=np.float64)
    if len(checked) != bins + 1:
        raise InputError(f"Found {len(checked)} edges for {bins} counts, which need {bins + 1}.")
    if not np.all(np.diff(checked) > 0):
        raise InputError("The edges do not increase; each must be above the one before.")
    return checked


def _bounds(own: Floats | None, bins: int, request: Request) -> Integers:
    """Which of the source's edges remain."""
    if request.edges is not None:
        if own is not None:
            return _indices(request.edges, own)
        wanted = len(request.edges) - 1
        if bins not in (wanted, wanted * request.rebin):
            raise InputError(f"Found {bins} counts, but the channel has {wanted} bins.")
        return np.arange(0, bins + 1, bins // wanted)
    first, last = (0, bins) if own is None or request.window is None else _indices(request.window, own)
    if (last - first) % request.rebin:
        raise InputError(f"rebin = {request.rebin} does not divide the {last - first} bins.")
    return np.arange(first, last + 1, request.rebin)


def _indices(wanted: Floats | tuple[float, float], own: Floats) -> Integers:
    indices, stray = locate_edges(np.asarray(wanted, dtype=np.float64), own)
    if stray is not None:
        above = int(np.searchsorted(own, stray))
        nearest = " and ".join(f"{edge:.9g}" for edge in own[max(above - 1, 0) : above + 1])
        raise InputError(
            f"The bins do not match: the channel needs an edge at {stray:.9g}, but the histogram's "
            f"{describe_bins(own, len(own) - 1)} have none there (nearest: {nearest})."
        )
    return indices


def _check_contents(counts: Floats, variances: Floats | None, bounds: Integers) -> None:
    for index in bounds[0] + np.flatnonzero(~np.isfinite(counts[bounds[0] : bounds[-1]]))[:1]:
        raise InputError(f"Bin {index + 1} holds {counts[index]}, where a finite number is needed.")
    if variances is not None:
        valid = np.isfinite(variances) & (variances >= 0)
        for index in bounds[0] + np.flatnonzero(~valid[bounds[0] : bounds[-1]])[:1]:
            raise InputError(f"Bin {index + 1} has the variance {variances[index]}; it must be 0 or more.")


def _merge(contents: Floats, bounds: Integers) -> Floats:
    return np.add.reduceat(contents[: bounds[-1]], bounds[:-1])
