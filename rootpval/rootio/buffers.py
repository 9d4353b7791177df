"""Entries that wait in a TH1's buffer. ROOT fills them in as soon as anything looks at the histogram."""

import math
from typing import Any

import numpy as np

from rootpval._util.arrays import Floats
from rootpval.errors import InputError

# Bits of a TH1, of its axis, and of the axis' fBits2.
_NOT_WEIGHTED, _POWERS_OF_TWO = 1 << 19, 1 << 20
_INTEGER_AXIS = 1 << 22
_CAN_EXTEND = 1 << 1


def without_buffer(histogram: Any) -> Any:
    """A TH1 of uproot or PyROOT with all its entries in its bins. Other histograms have no buffer."""
    if hasattr(histogram, "BufferEmpty"):
        histogram.BufferEmpty()
    buffer = histogram.member("fBuffer", none_if_missing=True) if hasattr(histogram, "member") else None
    # The buffer starts with the number of its entries, which is negative once they are in the bins too.
    if buffer is None or not len(buffer) or buffer[0] <= 0:
        return histogram
    weights, values = np.array(buffer[1 : 1 + 2 * int(buffer[0])], dtype=np.float64).reshape(-1, 2).T
    contents = histogram.values(flow=True)
    edges = _edges(histogram, values[np.isfinite(values)])
    if len(histogram.member("fXaxis").member("fXbins")):
        bins = np.searchsorted(edges, values, side="right")
    else:  # In ROOT's order of operations, which decides for a value on an edge.
        inner = 1 + np.floor((len(edges) - 1) * (values - edges[0]) / (edges[-1] - edges[0]))
        bins = np.select([values < edges[0], values < edges[-1]], [0, inner], len(edges)).astype(np.intp)

    sumw2 = np.array(histogram.member("fSumw2"), dtype=np.float64)
    if not len(sumw2) and (weights != 1).any() and not histogram.member("@fBits") & _NOT_WEIGHTED:
        sumw2 = np.abs(contents, dtype=np.float64)
    if len(sumw2):
        sumw2 += np.bincount(bins, weights**2, len(contents))
    if contents.dtype.kind == "i":
        most = np.iinfo(contents.dtype).max
        contents = np.clip(contents + np.bincount(bins, np.trunc(weights), len(contents)), -most, most)
    else:
        contents = contents + np.bincount(bins, weights, len(contents))
    return _th1(histogram, edges, contents, sumw2)


def _edges(histogram: Any, values: Floats) -> Floats:
    """The edges once these values are filled: an axis may find its own range, or grow."""
    axis = histogram.member("fXaxis")
    low, high, bins = axis.member("fXmin"), axis.member("fXmax"), axis.member("fNbins")
    can_extend = (axis.member("fBits2", none_if_missing=True) or 0) & _CAN_EXTEND
    if low < high and not (can_extend and ((values < low) | (values >= high)).any()):
        return np.asarray(histogram.axes[0].edges(), dtype=np.float64)
    unusual = histogram.member("@fBits") & _POWERS_OF_TWO or axis.member("@fBits") & _INTEGER_AXIS
    if unusual or not len(values) or len(axis.member("fXbins")) or histogram.values(flow=True).any():
        raise InputError(
            "The histogram's entries are still in its buffer, and only ROOT can tell the range that they "
            "give it. Call BufferEmpty(1) before writing it."
        )
    least, most = float(values.min()), float(values.max())
    if low >= high:
        low, high = _round_range(least, most, bins)
    while least < low:
        low -= high - low
    while most >= high:
        high += high - low
    return np.linspace(low, high, bins + 1)


def _round_range(least: float, most: float, bins: int) -> tuple[float, float]:
    """The range that ROOT 6.38 finds: a tenth wider each way, cut back to round numbers where possible."""
    if least == most:
        least, most = least - 1, most + 1
    margin = 0.1 * (most - least)
    low = max(least - margin, 0.0) if least >= 0 else least - margin
    high = min(most + margin, 0.0) if most <= 0 else most + margin
    divisions = max(bins, 2)
    while True:
        width = (high - low) / divisions
        decade = 10.0 ** math.floor(math.log10(width))
        step = decade * next(digit for digit in (1, 2, 5, 10) if width / decade - 1e-10 <= digit)
        first, last = math.floor(low / step), math.floor(high / step + 1.00001)
        if bins <= 5 or 2 * (last - first) != bins:
            break
        divisions += 1
    start, stop = first * step, last * step
    if bins == 1 and last - first > 1:
        step *= 2
    inner_start = start + step if low - start >= 1e-4 * step else start
    inner_stop = stop - step if stop - high >= 1e-4 * step else stop
    if inner_start < inner_stop:
        start, stop = inner_start, inner_stop
    spare = 0.01 * (most - least)
    return min(start, least - spare), max(stop, most + spare)


def _th1(original: Any, edges: Floats, contents: Floats, sumw2: Floats) -> Any:
    from uproot.writing import identify

    axis = original.member("fXaxis")
    if not np.array_equal(edges, original.axes[0].edges()):
        axis = identify.to_TAxis("xaxis", "", len(edges) - 1, edges[0], edges[-1])
    moments = dict.fromkeys(("fEntries", "fTsumw", "fTsumw2", "fTsumwx", "fTsumwx2"), 0.0)
    return identify.to_TH1x(None, "", contents, **moments, fSumw2=sumw2, fXaxis=axis)
