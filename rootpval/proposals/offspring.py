"""Tilts from toys in the tail, with as little of their noise as can be."""

from collections.abc import Callable

import numpy as np

from rootpval._util.arrays import Floats
from rootpval.proposals.design_points import DesignPoints, log_ratio
from rootpval.toys.ensemble import Ensemble
from rootpval.toys.extended import Outcomes

# A deviation of fewer standard errors is taken for noise, unless a toy has only a few coordinates.
_NOISE = 2.0
_FEW_COORDINATES = 8
_BISECTIONS = 5
# An event stands for others within about this many cells, which resolve a peak's width five times.
_SMOOTHING = 3.0


def pulled_in(scores: Floats, excess: Callable[[Floats], Floats]) -> Floats:
    """Toys in the tail, without the ordinary values that they do not need, and moved in to its edge."""
    largest = np.abs(scores).max(axis=1, keepdims=True)
    for cut in (_NOISE, largest):
        sparse = np.where(np.abs(scores) >= cut, scores, 0)
        scores = np.where(excess(sparse)[:, None] >= 0, sparse, scores)
    short, enough = np.zeros((len(scores), 1)), np.ones((len(scores), 1))
    for _ in range(_BISECTIONS):
        middle = (short + enough) / 2
        passes = excess(middle * scores)[:, None] >= 0
        short, enough = np.where(passes, short, middle), np.where(passes, middle, enough)
    return enough * scores


def at_toys(ensemble: Ensemble, toys: Outcomes) -> DesignPoints:
    return _towards(ensemble, toys.normals, toys.counts, np.ones((len(toys.counts), 1)))


def recentred(ensemble: Ensemble, toys: Outcomes, weights: Floats) -> DesignPoints:
    """At the mean of the toys under each row of `weights`, as the cross-entropy method has it."""
    weights = weights / weights.sum(axis=1, keepdims=True)
    normals, counts = (np.einsum("kt,ti->ki", weights, values) for values in (toys.normals, toys.counts))
    return _towards(ensemble, normals, counts, 1 / np.square(weights).sum(axis=1, keepdims=True))


def _towards(ensemble: Ensemble, normals: Floats, counts: Floats, toys: Floats) -> DesignPoints:
    """For means of so many effective `toys`."""
    if not len(counts):
        return DesignPoints(counts, normals, counts, counts, np.empty(0, dtype=bool))
    noise = _NOISE / np.sqrt(toys) * (normals.shape[1] + counts.shape[1] > _FEW_COORDINATES)
    shifts = np.where(np.abs(normals) > noise, normals, 0)
    base = np.broadcast_to(ensemble.truth(shifts).means, counts.shape)
    # A bin that these toys left empty keeps a chance of an event.
    means = np.where(
        np.abs(counts - base) > noise * np.sqrt(base), np.maximum(counts, np.minimum(base, 0.2 / toys)), base
    )
    for where in ensemble.unbinned:
        from scipy.ndimage import gaussian_filter1d

        trust = toys / (toys + 0.2)
        means[:, where] = (
            trust * gaussian_filter1d(counts[:, where], _SMOOTHING) + (1 - trust) * base[:, where]
        )
    return DesignPoints.of(ensemble, log_ratio(means, base), shifts)
