"""A toy as independent unit normals, whatever its model and its priors.

Besides the ensemble's own normals there is one for each Poisson count, which is its quantile at the mean
that the priors gave, and
in a channel with a fixed total one for each event or, if they are many, each bin.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from rootpval._util.arrays import Floats, Integers
from rootpval.model.cells import FEW_EVENTS
from rootpval.toys.ensemble import Ensemble, Truth


@dataclass(frozen=True)
class Intervals:
    """Probabilities below, inside and above. Both ends are kept, since either may be tiny."""

    below: Floats
    inside: Floats
    above: Floats

    def scores(self, shares: Floats | float) -> Floats:
        """The normal scores of points that lie these shares of the way through."""
        lower, upper = self.below + shares * self.inside, self.above + (1 - shares) * self.inside
        return np.asarray(
            np.where(lower < upper, 1, -1) * special.ndtri(np.clip(np.minimum(lower, upper), 1e-320, 0.5))
        )

    def take(self, columns: Integers) -> "Intervals":
        """In each row, the intervals with these numbers."""
        return Intervals(*(np.take_along_axis(part, columns, axis=1) for part in vars(self).values()))

    @staticmethod
    def of_shares(shares: Floats) -> "Intervals":
        """Each row is cut into parts in proportion to its `shares`."""
        inside = shares / shares.sum(axis=1, keepdims=True)
        below, above = (
            np.pad(np.cumsum(p[:, :-1], axis=1), ((0, 0), (1, 0))) for p in (inside, inside[:, ::-1])
        )
        return Intervals(below, inside, above[:, ::-1])

    def holding(self, scores: Floats) -> Integers:
        """For each score, the number of the interval in its row that holds it."""
        tails = special.ndtr(-np.abs(scores))[:, :, None]
        from_below, from_above = ((part[:, None] < tails).sum(axis=2) for part in (self.below, self.above))
        return np.asarray(np.where(scores < 0, from_below - 1, self.below.shape[1] - from_above))


def poisson_quantiles(scores: Floats, means: Floats) -> Floats:
    """The counts whose intervals hold these normal scores, to any depth."""
    x, m = (a.ravel() for a in np.broadcast_arrays(scores, means))
    # Where the Cornish-Fisher expansion is good, it narrows the search at once.
    guess, normal = m + x * np.sqrt(m) + (x * x - 1) / 6, m > 10 + np.abs(x) ** 6 / 500
    low = np.where(normal, np.maximum(np.floor(guess) - 2, -1), -1)
    high = np.where(normal, np.ceil(guess) + 2, _highest(x, m))
    high[np.where(x < 0, np.exp(-m) >= special.ndtr(x), -np.expm1(-m) <= special.ndtr(-x))] = 0
    counts = _bisected(x, low, high, special.pdtr, special.pdtrc, m)
    return counts.reshape(np.broadcast_shapes(scores.shape, means.shape))


def binomial_quantiles(scores: Floats, trials: Integers, chances: Floats) -> Floats:
    """The same for arrays of one dimension."""
    high = np.minimum(_highest(scores, trials * chances), trials)
    return _bisected(scores, np.full(len(scores), -1.0), high, special.bdtr, special.bdtrc, trials, chances)


def _highest(scores: Floats, means: Floats) -> Floats:
    """By Bernstein's inequality, no count at these scores is higher."""
    return np.asarray(np.ceil(means + np.abs(scores) * np.sqrt(means) + scores**2 / 2))


def _bisected(x: Floats, low: Floats, high: Floats, cdf: Any, sf: Any, *shape: Any) -> Floats:
    """The least count above `low` that reaches the score. Each side uses its own small tail."""
    tails = special.ndtr(-np.abs(x))
    while (active := np.flatnonzero(high - low > 1)).size:
        middle, reached = (low + high) // 2, np.zeros(len(x), dtype=bool)
        upper, lower = active[x[active] > 0], active[x[active] <= 0]
        reached[upper] = sf(middle[upper], *(part[upper] for part in shape)) <= tails[upper]
        reached[lower] = cdf(middle[lower], *(part[lower] for part in shape)) >= tails[lower]
        high[reached], low[active] = middle[reached], np.where(reached, low, middle)[active]
    return high


class _PoissonCounts:
    """A coordinate for each count."""

    def __init__(self, means: Floats) -> None:
        self.coordinates = len(means)

    def counts(self, scores: Floats, means: Floats) -> Floats:
        return poisson_quantiles(scores, means)

    def intervals(self, rng: np.random.Generator | None, counts: Floats, means: Floats) -> Intervals:
        below = np.where(counts > 0, special.pdtr(np.maximum(counts - 1, 0), means), 0)
        above = special.pdtrc(counts, means)
        return Intervals(
            below, np.exp(special.xlogy(counts, means) - means - special.gammaln(counts + 1)), above
        )

    def steps(self, grid: Floats, means: Floats) -> Intervals:
        return self.intervals(None, poisson_quantiles(grid[None], means[:, None]), means[:, None])


class _FewEvents:
    """A coordinate for the place of each event of a fixed total."""

    def __init__(self, events: int) -> None:
        self.coordinates = events

    def counts(self, scores: Floats, means: Floats) -> Floats:
        counts = np.zeros((len(scores), means.shape[1]))
        np.add.at(counts, (np.arange(len(scores))[:, None], Intervals.of_shares(means).holding(scores)), 1)
        return counts

    def intervals(self, rng: np.random.Generator, counts: Floats, means: Floats) -> Intervals:
        toys, bins = counts.shape
        places = np.repeat(np.tile(np.arange(bins), toys), counts.astype(np.int64).ravel())
        return Intervals.of_shares(means).take(rng.permuted(places.reshape(toys, self.coordinates), axis=1))

    def steps(self, grid: Floats, means: Floats) -> Intervals:
        bins = Intervals.of_shares(np.tile(means, (self.coordinates, 1)))
        return bins.take(bins.holding(np.tile(grid, (self.coordinates, 1))))


class _ManyEvents:
    """From the emptiest bin on, a coordinate for how many it takes of the events that are left."""

    def __init__(self, events: int, means: Floats) -> None:
        self.events, self.order, self.coordinates = events, np.argsort(means, kind="stable"), len(means) - 1

    def _chances(self, means: Floats) -> Floats:
        bins = Intervals.of_shares(means[:, self.order])
        return (bins.inside / np.maximum(bins.inside + bins.above, 1e-300))[:, :-1]

    def counts(self, scores: Floats, means: Floats) -> Floats:
        counts, left = np.zeros((len(scores), means.shape[1])), np.full(len(scores), self.events)
        for place, x, chances in zip(self.order, scores.T, self._chances(means).T, strict=False):
            counts[:, place] = binomial_quantiles(x, left, np.broadcast_to(chances, x.shape))
            left -= counts[:, place].astype(np.int64)
        counts[:, self.order[-1]] = left
        return counts

    def intervals(self, rng: np.random.Generator, counts: Floats, means: Floats) -> Intervals:
        taken = counts[:, self.order[:-1]]
        return self._of(
            taken, (self.events - np.cumsum(taken, axis=1) + taken).astype(np.int64), self._chances(means)
        )

    def steps(self, grid: Floats, means: Floats) -> Intervals:
        left = np.cumsum(means[self.order][::-1])[:0:-1].round().astype(np.int64)
        x, trials, chances = np.broadcast_arrays(grid, left[:, None], self._chances(means[None]).T)
        return self._of(
            binomial_quantiles(x.ravel(), trials.ravel(), chances.ravel()).reshape(x.shape), trials, chances
        )

    @staticmethod
    def _of(taken: Floats, trials: Integers, chances: Floats) -> Intervals:
        below = np.where(taken > 0, special.bdtr(np.maximum(taken - 1, 0), trials, chances), 0)
        ways = -np.log1p(trials) - special.betaln(taken + 1, trials - taken + 1)
        inside = np.exp(ways + special.xlogy(taken, chances) + special.xlog1py(trials - taken, -chances))
        return Intervals(below, inside, special.bdtrc(taken, trials, chances))


class Quantiles:
    """Turns scores of shape (toys, coordinates) into toys of an ensemble, and back."""

    def __init__(self, ensemble: Ensemble) -> None:
        self.ensemble, means = ensemble, ensemble.means
        self._parts: list[tuple[Any, Any]] = [(ensemble.poisson, _PoissonCounts(means[ensemble.poisson]))]
        for where, events in ensemble.totals:
            self._parts.append(
                (where, _FewEvents(events) if events <= FEW_EVENTS else _ManyEvents(events, means[where]))
            )
        sizes = [ensemble.normals, *(part.coordinates for _, part in self._parts)]
        self._ends, self.coordinates = np.cumsum(sizes)[:-1], sum(sizes)

    def toys(self, scores: Floats) -> tuple[Truth, Floats]:
        """What generates each toy, and its counts."""
        normals, *of_parts = np.hsplit(scores, self._ends)
        truth, counts = self.ensemble.truth(normals), np.zeros((len(scores), len(self.ensemble.means)))
        for (where, part), own in zip(self._parts, of_parts, strict=True):
            counts[:, where] = part.counts(own, truth.means[:, where])
        return truth, counts

    def scores(self, rng: np.random.Generator, truth: Truth, counts: Floats) -> Floats:
        """Drawn at random from all those that give these toys."""
        means = np.broadcast_to(truth.means, counts.shape)
        intervals = [part.intervals(rng, counts[:, where], means[:, where]) for where, part in self._parts]
        return np.hstack([truth.normals, *(own.scores(rng.random(own.inside.shape)) for own in intervals)])

    def steps_near(self, grid: Floats) -> Floats:
        """For each coordinate and score of the grid, the next score above where the central toy changes."""
        steps = (part.steps(grid, self.ensemble.means[where]).scores(1.0) for where, part in self._parts)
        return np.vstack([np.tile(grid, (self.ensemble.normals, 1)), *steps])
