"""Further ways into a tail than the nearest, which its curved edge opens."""

from dataclasses import replace

import numpy as np

from rootpval.inference.tails.anchors import Anchors, Linearise, settle
from rootpval.model.ensemble import Ensemble

_DIAGONAL_PROBES = 200
_PROBES_FOLLOWED = 16
_FEW_PURE_EVENTS = 6
# A way in that is this much more surprising than the best still holds a percent of p.
_EXTRA_SURPRISE = 5.0


def with_detours(ensemble: Ensemble, linearise: Linearise, anchors: Anchors) -> Anchors:
    found = [anchors, *_sparing(ensemble, linearise, anchors), *_rationed(ensemble, linearise, anchors)]
    if len(ensemble.priors) and anchors.reached.any():
        found += _through_priors(ensemble, linearise, anchors)
    return Anchors.joined(found)


def _sparing(ensemble: Ensemble, linearise: Linearise, anchors: Anchors) -> list[Anchors]:
    """Anchors that leave a few events in the bins which these nearly empty.

    With few events, such toys hold much of the tail and would be drawn too seldom.
    """
    emptied, found = anchors.tilts < -1, []
    before, after = ((means * emptied).sum(axis=1) for means in (anchors.base, anchors.means))
    for fewer, events in ((0.2, 1), (1.5, 3)):
        if (rows := np.flatnonzero((before > fewer) & (after < 0.7 * events) & anchors.reached)).size:
            floors = np.where(emptied[rows], np.log(events / np.maximum(before[rows, None], events)), -np.inf)
            tilts = np.maximum(anchors.tilts[rows], floors)
            again = settle(ensemble, linearise, tilts, anchors.shifts[rows], floors, origins=rows)
            found.append(again.take(again.reached))
    return found


def _rationed(ensemble: Ensemble, linearise: Linearise, anchors: Anchors) -> list[Anchors]:
    """Anchors with a smaller, whole number of events in the purest bins, so that the others do the rest.

    An anchor with 1.1 events in such a bin draws toys that pass with two. One and a small excess
    elsewhere can be far likelier.
    """
    pure, found = anchors.tilts > 2, []
    events, purest = (anchors.means * pure).sum(axis=1), anchors.tilts.max(axis=1)
    each = (anchors.means * anchors.tilts * pure).sum(axis=1) / np.maximum(events, 1e-300)
    # A generous guess at what the others can give before that is dearer than a further pure event.
    budget, others = purest + _EXTRA_SURPRISE, anchors.tilts * ~pure
    spread = (anchors.base * others**2).sum(axis=1) + (anchors.shifts**2).sum(axis=1)
    reach = 2 * np.sqrt(2 * budget * spread) + budget * others.max(axis=1)
    for fewer in range(3):
        ration = np.ceil(events - 0.02) - 1 - fewer
        worthwhile = anchors.reached & (events < _FEW_PURE_EVENTS) & ((events - ration) * each < reach)
        if (rows := np.flatnonzero(worthwhile & (ration >= 0))).size:
            tilts = anchors.tilts[rows] + pure[rows] * np.log((ration[rows] + 1e-300) / events[rows])[:, None]
            tilts = np.where(pure[rows], np.maximum(tilts, 0), tilts)
            floors, ceilings = (np.where(pure[rows], tilts, end) for end in (-np.inf, np.inf))
            again = settle(ensemble, linearise, tilts, anchors.shifts[rows], floors, ceilings, rows)
            kept = again.reached & (again.surprise < (anchors.surprise + budget)[rows])
            found.append(replace(again, whole=kept).take(kept))
    return found


def _through_priors(ensemble: Ensemble, linearise: Linearise, anchors: Anchors) -> list[Anchors]:
    """Anchors that start far out in the priors, wherever that gains more than slopes at the centre promise.

    A small background that is known to a factor, or a variation with two upward sides, is such a way.
    """
    normals, radius = (
        ensemble.normals,
        np.sqrt(2 * (anchors.surprise[anchors.reached].min() + _EXTRA_SURPRISE)),
    )
    diagonals = np.random.default_rng(0).standard_normal((_DIAGONAL_PROBES * (normals > 1), normals))
    diagonals /= np.sqrt((diagonals**2).sum(axis=1, keepdims=True))
    directions = np.vstack([np.eye(normals), -np.eye(normals), diagonals])
    # Tilts are proportional to the statistic's gradient, so they measure the share of the way gone.
    way = (anchors.tilts * (anchors.means - ensemble.means)).sum(axis=1)
    gradients = anchors.tilts / np.where(anchors.reached & (way > 0), way, np.inf)[:, None]
    parts = np.split(directions, range(ensemble.block_size, len(directions), ensemble.block_size))
    near, middle, far = (
        np.hstack(
            [np.einsum("ac,pc->ap", gradients, ensemble.truth(r * p).means - ensemble.means) for p in parts]
        )
        for r in (0.01, radius / 2, radius)
    )
    # Far out a probe can be invalid, and then shows no gain.
    gains, radii = np.maximum(middle, far), np.where(far >= middle, radius, radius / 2)
    gains[gains < 0.1 + 1.1 * np.maximum(near, 0) * radii / 0.01] = 0

    origins, probes = [], []
    for _ in range(max(2, _PROBES_FOLLOWED // len(way))):
        best = gains.argmax(axis=1)
        rows = np.flatnonzero(gains.max(axis=1) > 0.25)
        origins.append(rows)
        probes.append(best[rows])
        gains[np.einsum("an,pn->ap", directions[best], directions) > 0.9] = 0
    rows, chosen = np.concatenate(origins), np.concatenate(probes)
    if not rows.size:
        return []
    shifts = directions[chosen] * radii[rows, chosen, None] / np.maximum(far[rows, chosen, None], 1) ** 0.25
    shifts[~ensemble.truth(shifts).valid] /= 2
    settled = settle(ensemble, linearise, 0.1 * anchors.tilts[rows], shifts, origins=rows)
    # Between two ways in, the edge of the tail can be nearly as close as at either.
    return [settled, Anchors.of(ensemble, (settled.tilts + anchors.tilts[rows]) / 2, shifts, False)]
