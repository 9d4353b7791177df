"""Design points with whole numbers of events in the bins where the null expects almost none.

Asimov data can have 1.1 events in such a bin. Toys drawn from them pass with two, although one event and
a small excess elsewhere may be far likelier. So the pure bins are put into a few classes, every plausible
number of events in each is listed, and the other bins are left to do the rest.
"""

import itertools
from dataclasses import replace

import numpy as np
from scipy import special

from rootpval._util.arrays import Flags, Floats
from rootpval.proposals.design_points import DesignPoints, Linearise, asimov_data, settle
from rootpval.toys.ensemble import Ensemble
from rootpval.toys.tuning import NEGLIGIBLE

_PURE_TILT = 2.0
_RARE = 0.05  # expected events
_MOST_EVENTS = 12
_CLASSES = 3
# Where bins outnumber classes, each reaches down to this share of its highest tilt. The last takes the rest.
_CLASS_WIDTH = 0.85
_CHANGES = np.array(list(itertools.product(range(-4, 5), repeat=_CLASSES)))
_MOST_LATTICE_VALUES = 300_000


def on_the_lattice(ensemble: Ensemble, linearise: Linearise, design: DesignPoints) -> list[DesignPoints]:
    pure_events = (design.means * (design.tilts > _PURE_TILT)).sum(axis=1)
    parents = np.flatnonzero(design.reached & (pure_events > 0) & (pure_events < _MOST_EVENTS))
    if not parents.size:
        return []
    few = design.take(parents)
    classes = _classes(few)
    events, guesses = _candidates(few, classes)
    best = np.argsort(guesses, axis=None, kind="stable")[
        : max(_MOST_LATTICE_VALUES // len(ensemble.means), 100)
    ]
    rows, which = np.unravel_index(best[guesses.flat[best] < guesses.min() + 2 * NEGLIGIBLE], guesses.shape)
    if not rows.size:
        return []

    few, classes, origins = few.take(rows), classes[rows], parents[rows]
    scales = events[rows, which] / np.maximum((classes * few.means[:, None]).sum(axis=2), 1e-300)
    held = classes.any(axis=1)
    shifted = few.tilts + np.log(np.einsum("ak,akc->ac", scales, classes) + 1e-300)
    tilts = np.where(held, np.maximum(shifted, 0), few.tilts)
    floors, ceilings = (np.where(held, tilts, end) for end in (-np.inf, np.inf))
    found = settle(ensemble, linearise, tilts, few.shifts, floors, ceilings, origins)
    with np.errstate(all="ignore"):
        *_, rise, near = linearise(asimov_data(ensemble, found), origins)
    passes = rise < np.where(near, 0.05, 0)
    found = replace(found, reached=passes, whole=passes).take(passes)
    return [found.take(found.divergence < found.divergence.min(initial=np.inf) + NEGLIGIBLE)]


def _classes(design: DesignPoints) -> Flags:
    """Of shape (design points, classes, counts), the purest first."""
    order = np.argsort(-design.tilts, axis=1, kind="stable")
    purer = np.empty_like(design.base)
    np.put_along_axis(purer, order, np.cumsum(np.take_along_axis(design.base, order, axis=1), axis=1), axis=1)
    left, classes = (design.tilts > _PURE_TILT) | ((purer < _RARE) & (design.tilts > 0)), []
    for remaining in range(_CLASSES, 1, -1):
        width = np.where(left.sum(axis=1, keepdims=True) > remaining, _CLASS_WIDTH, 1)
        classes.append(left & (design.tilts >= width * (design.tilts * left).max(axis=1, keepdims=True)))
        left = left & ~classes[-1]
    return np.stack([*classes, left], axis=1)


def _candidates(design: DesignPoints, classes: Flags) -> tuple[Floats, Floats]:
    """Numbers of events (points, candidates, classes), and a low guess at the divergence of each way."""
    base, means, worth = (
        (classes * values[:, None]).sum(axis=2)[:, None]
        for values in (design.base, design.means, design.means * design.tilts)
    )
    events = np.round(means) + _CHANGES
    possible = ((events == 0) | ((events > 0) & (base > 0))).all(axis=2)
    events = np.maximum(events, 0)
    kl = (special.xlogy(events, events / np.maximum(base, 1e-300)) - events * (events > base)).sum(axis=2)

    # Tilts are proportional to the statistic's gradient, so they measure what is still missing.
    others = design.tilts * ~classes.any(axis=1)
    done = (others * (design.means - design.base)).sum(axis=1) + (design.shifts**2).sum(axis=1)
    missing = ((means - events) * worth / np.maximum(means, 1e-300)).sum(axis=2) + done[:, None]
    # A design point is only settled to a fraction of an event, and the tangent underrates a convex statistic.
    missing = np.maximum(0.7 * missing - 0.1 * design.tilts.max(axis=1, keepdims=True), 0)
    spread = (design.base * others**2).sum(axis=1) + (design.shifts**2).sum(axis=1) + 1e-300
    by_events = missing / (others.max(axis=1, keepdims=True, initial=0) + 1e-100)
    rest = np.minimum(
        missing**2 / (2 * spread[:, None]), np.where(others.any(axis=1, keepdims=True), by_events, np.inf)
    )
    return events, np.where(possible & np.isfinite(rest), kl + rest, np.inf)
