"""From design points to the mixture that is sampled, and from a pilot to the toys worth fitting."""

import math

import numpy as np
from scipy import special

from rootpval._util.arrays import Flags, Floats
from rootpval._util.solve import solve_increasing
from rootpval.proposals.design_points import DesignPoints, kl_divergence
from rootpval.toys.ensemble import Ensemble
from rootpval.toys.importance import Mixture, Thinning, posterior
from rootpval.toys.tally import LOG_WEIGHT, Y
from rootpval.toys.tilts import Tilts
from rootpval.toys.tuning import RUNG_SPACING, STEEPEST_TILT

_DOUBTFUL_SHARE = 0.08
# For the edges, the null needs as many toys as a rung at this many standard deviations.
_NULL_HEIGHT = 2.5
_STEEP = 3.0  # a tilt
_BALANCING_STEPS = 12
# Balancing takes a product over all pairs of design points.
_MOST_BALANCED, _MOST_BALANCED_VALUES = 3000, 2e9


def depth(design: DesignPoints) -> float:
    """The distance of the tail from the null, in standard deviations."""
    return math.sqrt(2 * design.divergence[_trusted(design)].min())


def _trusted(design: DesignPoints) -> Flags:
    return design.reached | ~design.reached.any()


def single(ensemble: Ensemble, design: DesignPoints) -> Mixture:
    return Mixture(Tilts(ensemble, design.tilts, design.shifts), np.ones(1), np.zeros(1, dtype=np.int64), 0)


def with_ladder(
    ensemble: Ensemble,
    design: DesignPoints,
    ladder_share: float,
    *,
    for_edges: float = 0.0,
    additive: bool = False,
) -> Mixture:
    """The design points, weaker copies down to the null itself, and a stronger copy beyond the threshold.

    Parameters
    ----------
    for_edges
        From `edge_share`, if the rungs are to measure the tail at every value on the way.
    additive
        Whether a weaker copy adds fewer of the same events, as a weaker signal does. Else tilts are scaled.
    """
    z, trusted = min(max(depth(design), 0.1), 40), _trusted(design)
    # A search that fell short of the threshold does not prove that the tail has no part that way.
    shares = np.full(len(trusted), _DOUBTFUL_SHARE / max((~trusted).sum(), 1))
    shares[trusted] = _shares(ensemble, design.take(trusted))
    kept = (shares > 1e-6 / len(shares)) & (trusted | (design.divergence > 0.01))
    design, shares, trusted = design.take(kept), shares[kept] / shares[kept].sum(), trusted[kept]
    bulk = min(_bulk(ensemble, design, shares, trusted), 0.9 * z)
    steps = math.ceil((z - bulk) / RUNG_SPACING)
    heights = np.append(np.linspace(bulk / z, 1, steps + 1)[1:], 1 + RUNG_SPACING / z)[:, None]

    def copies(factors: Floats) -> Floats:
        tilts = factors[..., None] * design.tilts
        portions = np.minimum(factors[:low, mild, None], 1 - 1e-9)
        tilts[:low, mild] = np.log1p(portions * np.expm1(design.tilts[mild]))
        return tilts

    def kl(factors: Floats) -> Floats:
        means = ensemble.tilted(design.base, copies(factors))
        return kl_divergence(design.base, means, factors[..., None] * design.shifts)

    # Scaled tilts are broader. The rung below the aimed one needs that to bound the weights in the tail,
    # and a steep peak needs it for single events on its flanks.
    low, mild = max(steps - 2, 0) * additive, design.tilts.max(axis=1) < _STEEP
    aims, mixes = (
        np.tile(row, (steps + 1, 1)) for row in (np.where(trusted, design.divergence, z**2 / 2), shares)
    )
    if for_edges:
        # A way that is unlikely at the threshold can be the likeliest short of it.
        aims[: steps - 1], mixes[: steps - 1] = z**2 / 2, np.maximum(shares, 0.5 / len(shares))
    start = heights * np.ones(len(shares))
    most = np.minimum(
        np.where(trusted, 3, 30) * start, STEEPEST_TILT / np.abs(design.tilts).max(axis=1, initial=1e-9)
    )
    factors = solve_increasing(kl, heights**2 * aims + 1e-12, start, most, 0.02)
    factors[steps - 1, trusted] = 1
    tilts, shifts = (
        np.vstack([np.zeros(rungs.shape[2]), *rungs])
        for rungs in (copies(factors), factors[..., None] * design.shifts)
    )
    # The null counts twice, since it alone fills the bulk.
    rung_shares = np.append(2, np.ones(steps + 1)) * ladder_share / (steps + 2)
    rung_shares[steps] = 1 - ladder_share
    # A tail falls faster the deeper it is, so that fewer of a rung's toys carry it.
    needed = for_edges * np.append(_NULL_HEIGHT / z, heights[: steps - 1, 0])
    rung_shares[:steps] = np.maximum(rung_shares[:steps], needed * rung_shares[steps])
    every = np.append(rung_shares[0], rung_shares[1:, None] * mixes)
    starts = np.append(0, 1 + len(shares) * np.arange(steps + 1))
    return Mixture(Tilts(ensemble, tilts, shifts), every / every.sum(), starts, steps)


def edge_share(precision: float) -> float:
    """The toys of a rung at the full height, over the aimed ones, that make its edges precise enough.

    At 0.022 the typical edge has EDGE_ERRORS times the error of p. A coarse run leaves few toys at each
    edge, so its worst one is further from the typical, and it needs a margin.
    """
    return float(np.clip(0.66 * precision, 0.022, 0.05))


def _bulk(ensemble: Ensemble, design: DesignPoints, shares: Floats, trusted: Flags) -> float:
    """How many standard deviations most toys of the null go along one of so many ways. It needs no rung."""
    kl = np.where(trusted, design.divergence, np.inf)
    best = design.take(np.array([kl.argmin()]))
    ratios = Tilts(ensemble, design.tilts, design.shifts).log_ratios(best.means, best.shifts, best.base)
    log_ways = float(posterior(ratios, shares)[0][0] + kl.min())
    return math.sqrt(2 * max(log_ways - 3, 0))


def _shares(ensemble: Ensemble, design: DesignPoints) -> Floats:
    """Shares that give a toy the same weight at every design point, which is the least variance.

    A fifth is spread more evenly, for parts of the tail that are larger than their design points suggest.
    """
    count, log_shares = len(design.tilts), -design.divergence
    if count <= _MOST_BALANCED and count * design.tilts.size <= _MOST_BALANCED_VALUES:
        tilts = Tilts(ensemble, design.tilts, design.shifts)
        ratios = tilts.log_ratios(design.means, design.shifts, design.base)
        peaks = ratios.max(axis=1)
        kernel, log_shares = np.exp(np.maximum(ratios - peaks[:, None], -100)), -peaks
        for _ in range(_BALANCING_STEPS):
            log_shares -= log_shares.max()
            log_shares -= peaks + np.log(np.einsum("ij,j->i", kernel, np.exp(np.maximum(log_shares, -100))))
    evenly = special.softmax(-design.divergence / 2) + special.softmax(-design.divergence / 8)
    shares: Floats = 0.8 * special.softmax(log_shares) + 0.1 * evenly
    return shares


def learn_thinning(rows: Floats, threshold: float, for_edges: float = 0.0) -> Thinning | None:
    """Regress the pilot's log weights on the statistic near the threshold. None if they say too little."""
    rows = rows[np.isfinite(rows[:, Y])]
    near = rows[np.argsort(np.abs(rows[:, Y] - threshold), kind="stable")[: len(rows) * 2 // 5]]
    offsets = near[:, Y] - threshold
    if len(np.unique(offsets.round(2))) < 20 or not offsets.min() < 0 < offsets.max():
        return None
    curve = np.polynomial.Polynomial.fit(offsets, near[:, LOG_WEIGHT], 2)
    scatter = float(np.std(near[:, LOG_WEIGHT] - curve(offsets), ddof=3))
    if not curve.deriv()(0) < 0:
        return None
    # Rounding hides the last digits of the linear algebra, which can differ between machines.
    return Thinning(round(float(curve(0)), 4), round(1.25 * scatter + 0.05, 4), for_edges)
