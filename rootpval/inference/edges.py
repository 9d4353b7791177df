"""Bins for the statistic. They do not depend on the seed, so that separate runs can be merged."""

import math
from collections.abc import Sequence

import numpy as np

from rootpval._util.arrays import Floats

_BINS = 36


def _rounded(width: float) -> float:
    """Two digits are the same on every machine."""
    return float(f"{width:.1e}")


def given_edges(edges: Sequence[float], threshold: float | None, tolerance: float) -> Floats:
    """A user's edges, in order, with the threshold among them."""
    result = np.sort(edges)
    return (
        result
        if threshold is None
        else np.union1d(result[np.abs(result - threshold) > tolerance], [threshold])
    )


def edges_from_zero(threshold: float | None, highest: float) -> Floats:
    """For a statistic that cannot be negative."""
    top = max(highest, 1.25 * (threshold or 0) + 4)
    width = _rounded(top / _BINS)
    if threshold is None or threshold < width / 2:
        return given_edges((width * np.arange(_BINS + 1)).tolist(), threshold, 1e-3)
    steps = round(threshold / width)
    return threshold * (np.arange(math.ceil(top / threshold * steps) + 1) / steps)


def edges_around(sample: Floats, threshold: float | None) -> Floats:
    """Even bins from below a sample of the statistic to beyond both it and the threshold."""
    sample = sample[np.isfinite(sample)] if np.isfinite(sample).any() else np.zeros(1)
    low, high = float(sample.min()), float(sample.max())
    spread = (high - low) or abs(high) or 1.0
    positive, negative, whole = low >= 0, high <= 0, bool((sample == sample.round()).all())
    low, high = low - spread / 4, high + spread / 2
    low, high = (
        max(low, 0) if positive else low,
        min(high, 1.0 * whole) if negative and not positive else high,
    )
    if threshold is not None:
        low, high = min(low, threshold), max(high, threshold + (threshold - low) / 6)
    width = _rounded((high - low) / _BINS)
    width = math.ceil(width) if whole else width
    origin = threshold or 0.0
    return origin + width * np.arange(
        math.floor((low - origin) / width), math.ceil((high - origin) / width) + 2, dtype=float
    )
