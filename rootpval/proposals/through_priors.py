"""Further ways into a tail than the nearest, which wide priors open."""

import numpy as np

from rootpval._util.arrays import Floats
from rootpval._util.solve import solve_increasing
from rootpval.proposals.design_points import DesignPoints, Linearise, settle
from rootpval.toys.ensemble import Ensemble
from rootpval.toys.tuning import DEEPEST, NEGLIGIBLE

_DIAGONAL_PROBES = 200
_PROBES_FOLLOWED = 16
_RADIUS_STEP = 1.35
_STOPS = (0.15, 0.35, 0.55, 0.7, 0.85, 1.0)


def with_further_points(ensemble: Ensemble, linearise: Linearise, design: DesignPoints) -> DesignPoints:
    further = _through_priors(ensemble, linearise, design) if len(ensemble.priors) else []
    return DesignPoints.joined([design, *further])


def _through_priors(ensemble: Ensemble, linearise: Linearise, design: DesignPoints) -> list[DesignPoints]:
    """Points that start far out in the priors, wherever that gains more than the central slopes promise.

    A small background that is known to a factor, or a variation with two upward sides, is such a way.
    """
    kl = np.where(design.reached, design.divergence, DEEPEST**2 / 2)
    # Tilts are proportional to the statistic's gradient, so they measure the share of the way gone.
    way = (design.tilts * (design.means - ensemble.means)).sum(axis=1)
    gradients = design.tilts / np.where(way > 0, way, np.inf)[:, None]
    directions = _directions(ensemble.normals)
    costs, radii = _probe(ensemble, gradients, directions, kl)

    origins, probes = [], []
    for _ in range(max(2, _PROBES_FOLLOWED // len(way))):
        best = costs.argmin(axis=1)
        rows = np.flatnonzero(costs.min(axis=1) < kl.min() + NEGLIGIBLE)
        origins.append(rows)
        probes.append(best[rows])
        costs[np.einsum("an,pn->ap", directions[best], directions) > 0.9] = np.inf
    rows, chosen = np.concatenate(origins), np.concatenate(probes)
    if not rows.size:
        return []

    def gone(lengths: Floats) -> Floats:
        means = ensemble.truth(lengths[:, None] * directions[chosen]).means
        return np.asarray((gradients[rows] * (means - ensemble.means)).sum(axis=1))

    lengths = solve_increasing(gone, 1.0, radii[rows, chosen], radii[rows, chosen], 0.01)
    shifts, left = lengths[:, None] * directions[chosen], np.maximum(1 - gone(lengths), 0)[:, None]
    settled = settle(ensemble, linearise, left * design.tilts[rows], shifts, origins=rows)
    # The edge of the tail can be nearly as close all the way there, and on a steep prior the search can
    # slide back along it. So points on the way are kept too, with the tilts that take them to the edge.
    rows, shifts = np.tile(rows, len(_STOPS)), np.concatenate([stop * shifts for stop in _STOPS])
    base, tilts = ensemble.truth(shifts).means, design.tilts[rows]

    def gained(factors: Floats) -> Floats:
        return np.asarray(
            (gradients[rows] * (ensemble.tilted(base, factors[:, None] * tilts) - base)).sum(axis=1)
        )

    wanted = np.maximum(1 - (gradients[rows] * (base - ensemble.means)).sum(axis=1), 1e-6)
    most = 100 / np.abs(tilts).max(axis=1, initial=1e-6)
    factors = solve_increasing(gained, wanted, np.minimum(wanted, 1), most, 0.01)
    reached = design.reached[rows] & (gained(factors) > wanted - 0.03)
    return [settled, DesignPoints.of(ensemble, factors[:, None] * tilts, shifts, reached)]


def _directions(normals: int) -> Floats:
    diagonals = np.random.default_rng(0).standard_normal((_DIAGONAL_PROBES * (normals > 1), normals))
    diagonals /= np.sqrt((diagonals**2).sum(axis=1, keepdims=True))
    return np.vstack([np.eye(normals), -np.eye(normals), diagonals])


def _probe(ensemble: Ensemble, gradients: Floats, directions: Floats, kl: Floats) -> tuple[Floats, Floats]:
    """Per point and direction, a guess at the least divergence of going that way, and how far to go."""
    parts = np.split(directions, range(ensemble.block_size, len(directions), ensemble.block_size))

    def gone(radius: float) -> Floats:
        changes = (ensemble.truth(radius * part).means - ensemble.means for part in parts)
        return np.hstack([np.einsum("ac,pc->ap", gradients, change) for change in changes])

    slopes, furthest = gone(0.01) / 0.01, min(np.sqrt(2 * kl.min() + NEGLIGIBLE), DEEPEST)
    costs, radii = np.full(slopes.shape, np.inf), np.zeros(slopes.shape)
    for radius in np.geomspace(2, furthest, int(np.log(furthest / 2) / np.log(_RADIUS_STEP)) + 2):
        share = gone(radius)
        cost = radius**2 / 2 + np.maximum(1 - share, 0) ** 2 * kl[:, None]
        # A probe that arrives may have overshot by up to a step.
        cost = np.where(share >= 1, cost / _RADIUS_STEP**2, cost)
        better = (share > 0.2 + 1.1 * np.maximum(slopes, 0) * radius) & (cost < costs)
        costs[better], radii[better] = cost[better], radius
    return costs, radii
