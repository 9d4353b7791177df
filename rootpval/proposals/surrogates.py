"""Sums over a toy's coordinates that stand in for the statistic, with no knowledge of a proposal."""

from collections.abc import Callable

import numpy as np

from rootpval._util.arrays import Floats
from rootpval.model.cells import FEW_EVENTS
from rootpval.toys.sums import ConditionedSum, Strata

# A sum, and how much each of its levels is worth trying at first.
Surrogate = tuple[ConditionedSum, Floats]

_BLIND_STEPS, _PROBED_STEPS, _SINGLE_STEPS = 150, 1500, 100
# Rarer values than this, in -ln p, are noise in a toy with many coordinates.
_ORDINARY = 3.0
_FEWEST_PROBES, _MOST_PROBES = 6, 40
# Levels run to this many times the way from the central toy to the threshold.
_OVERSHOOT = 1.4


def deepest(depth: float) -> float:
    """The -ln p to which blind sums go for a tail of this depth. Only beyond its edge is it easily hit."""
    return 1.5 * depth + 8


def blind(strata: Strata, depth: float) -> list[Surrogate]:
    """Of how rare each coordinate's value is: for all of them, for the few that stand out, and for one."""
    intervals, top = strata.intervals, deepest(depth)
    tails = np.minimum(intervals.below, intervals.above) + intervals.inside
    rarity = np.maximum(-np.log(2 * tails + 1e-320), 0)
    forms = [rarity / top, np.maximum(rarity - _ORDINARY, 0) / top, np.minimum(rarity / top, 1) ** 3]
    if 2 < len(rarity) <= FEW_EVENTS:  # The rarities alone seldom move all of them the same way.
        scores = np.sign(intervals.scores(0.5)) * np.sqrt(2 * rarity)
        reach = np.sqrt(2 * top * len(rarity))
        forms += [np.clip(side * scores + 1, 0, None) / (reach + len(rarity)) for side in (1, -1)]
    return _near([ConditionedSum(strata, _BLIND_STEPS * terms, _BLIND_STEPS) for terms in forms], depth)


def crowded(strata: Strata, depth: float) -> list[Surrogate]:
    """Of how far each of a few coordinates falls short of one end. The others let one stay behind."""
    intervals, size = strata.intervals, strata.quantiles.coordinates
    if not 2 < size <= FEW_EVENTS:
        return []
    most = min(2 * size * np.exp(-depth / size), 1)
    shortfalls = ((beyond + intervals.inside / 2) / most for beyond in (intervals.below, intervals.above))
    terms = (_BLIND_STEPS * np.maximum(1 - shortfall, 0) for shortfall in shortfalls)
    return _near([ConditionedSum(strata, own, size * _BLIND_STEPS) for own in terms], depth)


def _near(sums: list[ConditionedSum], depth: float) -> list[Surrogate]:
    worths = (1.0 * (np.abs(one.depths - 1.05 * depth) < 0.45 * depth + 8) for one in sums)
    return [(one, worth) for one, worth in zip(sums, worths, strict=True) if worth.any()]


def probed(strata: Strata, excess: Callable[[Floats], Floats], evaluations: float) -> list[Surrogate]:
    """Of what each coordinate alone adds to the statistic: their sum, and nearly their largest.

    `excess` gives the statistic less the threshold for toys' scores. It gets at most so many toys.
    """
    middles, sizes = strata.intervals.scores(0.5), (strata.intervals.inside > 0).sum(axis=1)
    most = max((n for n in range(_MOST_PROBES + 1) if np.minimum(sizes, n).sum() <= evaluations), default=0)
    if most < _FEWEST_PROBES:
        return []
    nodes = [np.unique(np.linspace(0, size - 1, min(size, most)).round().astype(np.int64)) for size in sizes]
    owners = np.repeat(np.arange(len(nodes)), list(map(len, nodes)))
    probes = np.zeros((len(owners) + 1, len(nodes)))
    probes[np.arange(len(owners)), owners] = middles[owners, np.concatenate(nodes)]
    *found, centre = excess(probes)
    if not 0 < abs(centre) < np.inf:
        return []
    # In units of the way from the central toy to the threshold, or back from it if that toy passes.
    gains = np.split((np.nan_to_num(found) - centre) / abs(centre), np.cumsum(list(map(len, nodes)))[:-1])
    every = np.arange(middles.shape[1])
    # Clipping after the interpolation keeps the place where a steep rise gets there.
    terms = np.array(
        [np.interp(every, at, np.clip(gain, -1e6, 1e6)) for at, gain in zip(nodes, gains, strict=True)]
    )
    terms = np.clip(terms, -_OVERSHOOT, 2 * _OVERSHOOT)
    lowest, aim = np.minimum(terms.min(axis=1, keepdims=True), 0), -np.sign(centre)
    scale = _PROBED_STEPS / (max(aim * _OVERSHOOT, 0) - lowest.sum() + 1e-9)
    total = ConditionedSum(strata, scale * (terms - lowest), _PROBED_STEPS)
    single = ConditionedSum(strata, _SINGLE_STEPS * (np.maximum(terms, 0) / _OVERSHOOT) ** 5, _SINGLE_STEPS)
    aims = [(total, scale * (aim - lowest.sum())), (single, _SINGLE_STEPS / _OVERSHOOT**5)]
    return [(one, _around(one, level)) for one, level in aims if one.depths[-1] > 2]


def _around(conditioned: ConditionedSum, level: float) -> Floats:
    depth = conditioned.depths[np.searchsorted(conditioned.levels, level, side="right") - 1]
    return np.asarray(1 / (1 + ((conditioned.depths - depth) / (2 + 0.05 * depth)) ** 2))
