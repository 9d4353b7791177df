"""The probability that any point of a scan has a local p-value at or below a level.

Each point's threshold is read off the very toys that then measure the union of the tails. The noise of
the two largely cancels: points that are copies of each other give the level itself, and points that never
pass together give its multiple, however few the toys. Thresholds from separate toys would let the luckiest
of several similar points decide, and so bias the union upwards.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rootpval._util.arrays import Flags, Floats, Integers
from rootpval.fit.fits import FAILED
from rootpval.statistics.base import Statistic
from rootpval.toys.estimate import Estimate
from rootpval.toys.tally import COLUMNS, EVERY, LOG_WEIGHT, STATUS, UNIT, Binning, Tally, Y, tally_rows
from rootpval.toys.tuning import RESAMPLES

# Rows of weights: as drawn, with the level moved by these many errors, and from there on resampled.
_MOVES = np.array([0.0, -1, 1, -3, 3])
_DEEPEST_MOVE = 6.0  # No resampling moves a threshold beyond this many times the level.
_MOST_BATCHES, _FEWEST_BATCHES = 60, 4.0
_TIE_SIGMAS = 4.0


@dataclass(frozen=True)
class Level:
    """The smallest local p-value, and the point and signed value of the statistic that have it."""

    p: Estimate
    point: int
    observed: float


@dataclass(frozen=True)
class Union:
    """What the toys say about the union.

    Attributes
    ----------
    tally
        Its tail is the union. The error includes the bias that resampling shows, and what uncovered points
        leave in doubt. It has fewer units than were drawn if the rows of some were not kept.
    carriers
        Of the toys that pass any threshold, for the checks of weights.
    from_level
        The relative error that the level's own error causes.
    uncovered
        The points whose thresholds too few toys have come near.
    thresholds
        For another attempt.
    pull
        By how many errors these toys disagree with the level, at the point that has it.
    """

    tally: Tally
    carriers: Tally
    from_level: float
    uncovered: Flags
    thresholds: Floats
    pull: float


def measure_union(tally: Tally, statistics: Sequence[Statistic], level: Level, centres: Floats) -> Union:
    """From a tally of `Largest`. `centres` are typical values of the statistics."""
    units = max(int(tally.rows[-1, UNIT]), 1) if tally.dropped_rows else tally.units
    rows, batches, p = tally.rows[tally.rows[:, UNIT] < units], min(units, _MOST_BATCHES), level.p.value
    unit = rows[:, UNIT].astype(np.int64)
    batch, sizes = unit % batches, np.bincount(np.arange(units) % batches)
    # In units of the level, where squares cannot underflow. How far above it a weight lies does not matter.
    weights = np.exp(np.minimum(rows[:, LOG_WEIGHT] - math.log(p * units), 100))
    repeats = np.ones((len(_MOVES) + RESAMPLES, batches))
    repeats[len(_MOVES) :] = np.random.default_rng(0).multinomial(batches, repeats[0] / batches, RESAMPLES)
    repeats *= units / (repeats * sizes).sum(axis=1, keepdims=True)
    levels = np.exp(level.p.error / p * np.pad(_MOVES, (0, RESAMPLES)))[:, None]
    passing = np.zeros((len(weights), len(repeats)), dtype=np.float32)
    uncovered, thresholds, pull = np.ones(len(statistics), dtype=bool), centres.copy(), 0.0
    for point, statistic in enumerate(statistics if len(weights) else ()):
        tail = _Highest(rows[:, COLUMNS + point], statistic, weights, batch, batches)
        shares = tail.shares(repeats, levels)
        if point == level.point and tail.is_covered():
            pull = tail.pull(level)
        # Identical points with a discrete statistic tie exactly, and noise must not decide between them.
        if (tie := tail.atom_at(level.observed)) is not None and tail.pull(level) < _TIE_SIGMAS:
            shares[:, : tie + 1] = 1
        passing[tail.order] = np.maximum(passing[tail.order], shares.T[tail.run])
        uncovered[point], thresholds[point] = not tail.is_covered(), tail.threshold(centres[point], p)
    sums = np.array([(passing[:, i] * weights * row[batch]).sum() for i, row in enumerate(repeats)])
    (value, lower, higher, lowest, highest), resampled = sums[: len(_MOVES)].tolist(), sums[len(_MOVES) :]
    value = max(value, 1) if uncovered[level.point] else value
    noise = math.hypot(resampled.std(ddof=1), resampled.mean() - sums[0], value * uncovered.mean())
    doubt = np.minimum(weights[rows[:, STATUS] == FAILED], 1).sum()
    found = Tally.of_tail(p * value, p * noise, units, tally.toys * units // tally.units, p * doubt)
    carriers = rows[passing[:, 0] > 0, :COLUMNS]
    carriers[:, Y] = 0
    carriers[:, LOG_WEIGHT] += np.log(passing[passing[:, 0] > 0, 0])
    carrying_units = carriers[:, UNIT].astype(np.int64)
    carried = tally_rows(Binning(np.zeros(1), 0, 0), carriers, carrying_units, units, found.toys)
    carried.sets[:, EVERY] = tally.sets[:, EVERY] + math.log(units / tally.units)
    # With a discrete statistic the union rises in steps, and the next one may be just beside the level.
    from_level = max((higher - lower) / 2, (highest - sums[0]) / 3, (sums[0] - lowest) / 3) / max(value, 1e-9)
    return Union(found, replace(carried, rungs=tally.rungs), from_level, uncovered, thresholds, abs(pull))


class _Highest:
    """One point's highest toys, in runs of tied values.

    Attributes
    ----------
    order, run
        The toys from the highest down, and the run of each.
    values, above
        Each run's value, and the weight at or above it.
    atoms
        The runs that several batches have hit. The value then has a probability of its own.
    """

    def __init__(
        self, y: Floats, statistic: Statistic, weights: Floats, batch: Integers, batches: int
    ) -> None:
        y = np.nan_to_num(y, posinf=1e100, neginf=-1e100)
        order = np.argsort(-y, kind="stable")
        deepest = min(int(np.searchsorted(np.cumsum(weights[order]), _DEEPEST_MOVE)), len(y) - 1)
        typical = np.abs(y[order[[deepest // 2, deepest]]]).max()
        self.tolerance = max(float(statistic.tolerance(typical)), 1e-100)
        steps = np.round(y[order] / self.tolerance)
        self.order = order[: np.count_nonzero(steps >= steps[deepest])]
        new = np.append(True, np.diff(steps[: len(self.order)]) != 0)
        self.run, self.starts = np.cumsum(new) - 1, np.flatnonzero(new)
        self.weights, self.batch, self.batches = weights[self.order], batch[self.order], batches
        self.values = y[self.order[self.starts]]
        self.above = np.cumsum(np.add.reduceat(self.weights, self.starts))
        first, last = (extreme.reduceat(self.batch, self.starts) for extreme in (np.minimum, np.maximum))
        self.atoms: Flags = first < last
        self.crossing = min(int(np.searchsorted(self.above, 1.0)), len(self.above) - 1)

    def shares(self, repeats: Floats, levels: Floats) -> Floats:
        """How much of each run passes. A single toy stands for a range of values, and may pass in part."""
        masses = np.add.reduceat(repeats[:, self.batch] * self.weights, self.starts, axis=1)
        before = np.pad(np.cumsum(masses, axis=1)[:, :-1], ((0, 0), (1, 0)))
        shares = np.clip(levels - before, 0, masses) / np.maximum(masses, 1e-300)
        return np.asarray(np.where(self.atoms, shares > 1 - 1e-9, shares))

    def atom_at(self, value: float) -> int | None:
        found = np.flatnonzero(self.atoms & (np.abs(self.values - value) <= self.tolerance))
        return int(found[0]) if found.size else None

    def _by_batch(self, runs: int) -> Floats:
        return np.bincount(self.batch, self.weights * (self.run < runs), self.batches).astype(np.float64)

    def pull(self, level: Level) -> float:
        """By how many errors the tail from the observed value lies above the level."""
        sums = self._by_batch(int((self.values >= level.observed - self.tolerance).sum()))
        if not (total := float(sums.sum())):
            return -math.inf
        error = math.sqrt(self.batches) * float(sums.std(ddof=1)) / total
        return math.log(total) / max(math.hypot(error, level.p.error / level.p.value), 1e-9)

    def is_covered(self) -> bool:
        sums = self._by_batch(self.crossing + 1)
        return bool(self.above[-1] >= 1 and sums.sum() ** 2 >= _FEWEST_BATCHES * (sums**2).sum())

    def threshold(self, centre: float, level: float) -> float:
        """Where the tail falls to the level, taking its logarithm to be linear in between."""
        value, excess = float(self.values[self.crossing]), math.log(self.above[self.crossing])
        if self.crossing and excess > 0:
            fall = excess - math.log(max(self.above[self.crossing - 1], 1e-300))
            return value + (float(self.values[self.crossing - 1]) - value) * excess / fall
        return value + abs(value - centre) * excess / max(-excess - math.log(level), 1.0)
