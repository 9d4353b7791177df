"""The null, conditioned on a sum over its coordinates reaching a level. Both draws and weights are exact.

Each coordinate's scores are cut into strata, and each stratum adds a whole number to the sum. Convolution
then gives the probability that the coordinates from any one on add up to what is still needed, and a toy
is drawn one coordinate after another with those probabilities. Whole events, a single large jump and a
tail that surrounds the null on all sides are all alike to it.
"""

import numpy as np
from scipy import special

from rootpval._util.arrays import Floats, Integers
from rootpval._util.compiled import kernel
from rootpval.toys.quantiles import Intervals, Quantiles
from rootpval.toys.tuning import SMALLEST_P

_LEVEL_SPACING = 1.2  # in ln p
_MOST_LEVELS = 80


class Strata:
    """Each coordinate's scores, cut near the `grid` but only where a toy changes.

    Attributes
    ----------
    intervals : (coordinates, strata)
        A coordinate with few values ends in empty ones.
    """

    def __init__(self, quantiles: Quantiles, grid: Floats) -> None:
        self.quantiles, cuts = quantiles, quantiles.steps_near(grid)
        # A step beyond the grid only ends the last stratum.
        cuts[(np.diff(cuts, axis=1, prepend=-np.inf) <= 0) | (cuts > grid[-1])] = np.inf
        cuts.sort(axis=1)
        self._cuts = cuts[:, : np.isfinite(cuts).sum(axis=1).max(initial=0)]
        edges = np.pad(self._cuts, ((0, 0), (1, 1)), constant_values=(-np.inf, np.inf))
        lower, upper = special.ndtr(edges), special.ndtr(-edges)
        inside = np.where(edges[:, :-1] > 0, -np.diff(upper, axis=1), np.diff(lower, axis=1))
        self.intervals = Intervals(lower[:, :-1], inside, upper[:, 1:])

    def of(self, scores: Floats) -> Integers:
        """The strata of toys, of shape (coordinates, toys)."""
        return np.array([np.searchsorted(cuts, x) for cuts, x in zip(self._cuts, scores.T, strict=True)])

    def draw(self, rng: np.random.Generator, strata: Integers) -> Floats:
        return self.intervals.take(strata).scores(rng.random(strata.shape)).T


class ConditionedSum:
    """A component for each of its `levels`.

    Parameters
    ----------
    terms : (coordinates, strata)
        What each adds to the sum. Not negative.
    top
        The highest level.

    Attributes
    ----------
    depths
        -ln of each level's probability under the null.
    """

    def __init__(self, strata: Strata, terms: Floats, top: int) -> None:
        self._chances, self._terms = (
            strata.intervals.inside,
            np.minimum(np.round(terms), top).astype(np.int64),
        )
        self._tails = np.zeros((len(terms) + 1, top + 1))
        _convolve(self._chances, self._terms, self._tails)
        depths = -np.log(self._tails[0][self._tails[0] > SMALLEST_P])
        spacing = max(_LEVEL_SPACING, depths[-1] / _MOST_LEVELS)
        self.levels = np.unique(np.floor(np.maximum(depths, 0) / spacing), return_index=True)[1]
        self.depths = depths[self.levels]

    def draw(self, rng: np.random.Generator, chosen: Integers) -> Integers:
        """Strata of shape (coordinates, toys), for toys of the components with these numbers."""
        strata = np.empty((len(self._terms), len(chosen)), dtype=np.int64)
        _draw(self._chances, self._terms, self._tails, self.levels[chosen], rng.random(strata.shape), strata)
        return strata

    def log_ratios(self, strata: Integers) -> Floats:
        """ln(L_component / L_null) of shape (toys, components). A very low number stands for ln 0."""
        sums = np.take_along_axis(self._terms, strata, axis=1).sum(axis=0)
        return np.where(sums[:, None] >= self.levels, self.depths, -1e4)


@kernel
def _convolve(chances: Floats, terms: Integers, tails: Floats) -> None:
    """Make tails[i, s] the probability that the coordinates from i on add up to at least s."""
    tails[len(terms), 0] = 1.0
    for i in range(len(terms) - 1, -1, -1):
        here, later = tails[i], tails[i + 1]
        for stratum in range(terms.shape[1]):
            chance, term = chances[i, stratum], terms[i, stratum]
            if chance > 0:
                for s in range(term):
                    here[s] += chance * later[0]
                rest = here[term:]
                for s in range(len(rest)):
                    rest[s] += chance * later[s]


@kernel
def _draw(
    chances: Floats, terms: Integers, tails: Floats, needed: Integers, uniforms: Floats, strata: Integers
) -> None:
    for i in range(len(terms)):
        for toy in range(len(needed)):
            left, chosen = uniforms[i, toy] * tails[i, needed[toy]], 0
            for stratum in range(terms.shape[1]):
                chance = chances[i, stratum] * tails[i + 1, max(needed[toy] - terms[i, stratum], 0)]
                if chance > 0:
                    left, chosen = left - chance, stratum
                    if left < 0:
                        break
            strata[i, toy], needed[toy] = chosen, max(needed[toy] - terms[i, chosen], 0)
