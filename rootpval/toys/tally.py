"""Sums of weights over toys, from which probabilities and their errors follow.

Toys come in independent units: a toy, all the toys of one draw from the priors, or a replica of a
splitting run. The weights of a unit estimate probabilities without bias, so errors come from the spread
between units. Sums are kept as logarithms, because squared weights underflow long before p does.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rootpval._util.arrays import Flags, Floats, Integers
from rootpval._util.sizes import MAX_STORED_TOYS, MAX_STORED_VALUES
from rootpval.fit.fits import FAILED, REFITTED

# Sets of toys whose weights are summed besides the bins. A sampler says what it means by FLAGGED.
EVERY, TAIL, BEYOND_TIES, FAILED_INSIDE, FAILED_OUTSIDE, FLAGGED = range(6)
# The first columns of a row. The fitted parameters follow.
Y, LOG_WEIGHT, STATUS, PARAMETERS = range(4)


@dataclass(frozen=True)
class Binning:
    """Where the statistic is cut, with its sign turned so that the tail is on the right.

    Attributes
    ----------
    cuts
        The edges, each lowered by the tolerance for ties.
    tail, beyond_ties
        The least values that count as reaching the observed one, and as passing it.
    """

    cuts: Floats
    tail: float
    beyond_ties: float

    @staticmethod
    def around(edges: Floats, threshold: float | None, tolerance: Callable[[Any], Any]) -> "Binning":
        if threshold is None:
            return Binning(edges - tolerance(edges), np.nan, np.nan)
        noise = float(tolerance(threshold))
        return Binning(edges - tolerance(edges), threshold - noise, np.nextafter(threshold + noise, np.inf))


@dataclass(frozen=True)
class Tally:
    """What a block of toys leaves behind.

    Attributes
    ----------
    bins : (3, edges + 1)
        Logarithms of the sum of weights, of the sum of the units' squares, and of what each bin adds to
        the squares of the tail.
    sets : (2, 6)
        Logarithms of the sum of weights and of the sum of the units' squares.
    heaviest
        The logarithm of the largest weight that a unit has in the tail.
    audit
        The most by which Minuit improved on a fit.
    rungs : (2, 2 * (rungs - 1))
        For each pair of neighbouring rungs, two sums that should vanish, and their variances.
    """

    units: int
    toys: int
    evaluations: int
    tail_toys: int
    failed: int
    refitted: int
    bins: Floats
    sets: Floats
    heaviest: float
    rows: Floats
    dropped_rows: int = 0
    audit: float = 0.0
    rungs: Floats = field(default_factory=lambda: np.zeros((2, 0)))

    def __add__(self, other: "Tally") -> "Tally":
        room = max(0, _most_rows(self.rows) - len(self.rows))
        return Tally(
            units=self.units + other.units,
            toys=self.toys + other.toys,
            evaluations=self.evaluations + other.evaluations,
            tail_toys=self.tail_toys + other.tail_toys,
            failed=self.failed + other.failed,
            refitted=self.refitted + other.refitted,
            bins=np.logaddexp(self.bins, other.bins),
            sets=np.logaddexp(self.sets, other.sets),
            heaviest=max(self.heaviest, other.heaviest),
            rows=np.vstack([self.rows, other.rows[:room]]) if room else self.rows,
            dropped_rows=self.dropped_rows + other.dropped_rows + len(other.rows[room:]),
            audit=max(self.audit, other.audit),
            rungs=self.rungs + other.rungs,
        )

    def _relative_errors(self, sums: Floats, squares: Floats) -> Floats:
        with np.errstate(all="ignore"):
            variance = np.expm1(squares - 2 * sums + np.log(self.units)) / max(self.units - 1, 1)
        return np.where(sums > -np.inf, np.sqrt(np.where(variance > 1e-14 / self.units, variance, 0)), np.inf)

    def _means(self, sums: Floats, squares: Floats) -> tuple[Floats, Floats]:
        means = np.exp(sums - np.log(self.units))
        return means, means * np.where(means > 0, self._relative_errors(sums, squares), 0)

    def probability(self, which: int = TAIL) -> tuple[float, float]:
        """The probability of one of the sets, and its error."""
        means, errors = self._means(*self.sets)
        return float(means[which]), float(errors[which])

    @property
    def relative_error(self) -> float:
        """Of the tail. Infinite while it is empty."""
        return float(self._relative_errors(*self.sets)[TAIL])

    @property
    def effective_toys(self) -> float:
        """Kish's effective number of units in the tail."""
        return float(np.exp(2 * self.sets[0, TAIL] - self.sets[1, TAIL])) if self.tail_toys else 0.0

    def share_of_tail(self, log_weight: float) -> float:
        return float(np.exp(min(log_weight - self.sets[0, TAIL], 700))) if self.tail_toys else 0.0

    def one_more_toy(self) -> Floats:
        """What a further toy at each edge would add, from the weights in the bins around it."""
        filled = np.flatnonzero(self.bins[0] > -np.inf)
        weights, edges = self.bins[1, filled] - self.bins[0, filled], np.arange(self.bins.shape[1] - 1) + 0.5
        if not filled.size:
            return np.zeros(len(edges))
        return np.asarray(np.exp(np.interp(edges, filled, weights, right=-np.inf) - np.log(self.units)))

    def histogram(self) -> tuple[Floats, Floats]:
        """The probability of each bin and its error, with underflow and overflow."""
        return self._means(self.bins[0], self.bins[1])

    def tails(self) -> tuple[Floats, Floats]:
        """The probability from each edge upwards, and its error."""
        sums, _, squares = np.logaddexp.accumulate(self.bins[:, :0:-1], axis=1)[:, ::-1]
        return self._means(sums, squares)


def _most_rows(rows: Floats) -> int:
    return min(MAX_STORED_TOYS, MAX_STORED_VALUES // rows.shape[1])


def rows_of(y: Floats, log_weights: Floats | float, status: Integers | int, theta: Floats | None) -> Floats:
    rows = np.empty((len(y), PARAMETERS + (0 if theta is None else theta.shape[1])))
    rows[:, Y], rows[:, LOG_WEIGHT], rows[:, STATUS] = y, log_weights, status
    if theta is not None:
        rows[:, PARAMETERS:] = theta
    return rows


def tally_rows(
    binning: Binning, rows: Floats, unit: Integers, units: int, toys: int, flagged: Flags | None = None
) -> Tally:
    """Sum the evaluated toys of `units` units, of which `unit` gives each row's. Weights are finite."""
    y, log_weights, failed = rows[:, Y], rows[:, LOG_WEIGHT], rows[:, STATUS] == FAILED
    inside, bins = y >= binning.tail, np.searchsorted(binning.cuts, y, side="right")
    alone = bool((np.diff(unit) > 0).all())
    members = (slice(None), inside, y >= binning.beyond_ties, failed & inside, failed & ~inside, flagged)
    sets, heaviest = np.full((2, len(members)), -np.inf), -np.inf
    for which, chosen in enumerate(members):
        if chosen is not None and (weights := log_weights[chosen]).size:
            weights = weights if alone else _log_sums(unit[chosen], weights, units)
            largest = float(weights.max())
            scaled = np.exp(weights - largest)
            sets[:, which] = np.log([scaled.sum(), (scaled**2).sum()]) + np.array([largest, 2 * largest])
            heaviest = largest if which == TAIL else heaviest
    size = len(binning.cuts) + 1
    if alone:
        squares = [_log_sums(bins, 2 * log_weights, size)] * 2
    else:
        squares = _squares_of_units(unit, bins, log_weights, size)
    return Tally(
        units=units,
        toys=toys,
        evaluations=len(rows),
        tail_toys=int(inside.sum()),
        failed=int(failed.sum()),
        refitted=int((rows[:, STATUS] == REFITTED).sum()),
        bins=np.array([_log_sums(bins, log_weights, size), *squares]),
        sets=sets,
        heaviest=heaviest,
        rows=rows[: _most_rows(rows)],
        dropped_rows=len(rows[_most_rows(rows) :]),
    )


def _log_sums(index: Integers, logs: Floats, size: int) -> Floats:
    """ln of the sum of exp(logs) for each value of `index`."""
    largest = np.full(size, -1e300)
    np.maximum.at(largest, index, logs)
    with np.errstate(divide="ignore"):
        sums: Floats = largest + np.log(np.bincount(index, np.exp(logs - largest[index]), size))
    return sums


def _squares_of_units(unit: Integers, bins: Integers, log_weights: Floats, size: int) -> list[Floats]:
    """The last two rows of `Tally.bins`, when the toys of a unit have to be added before they are squared."""
    keys, pair = np.unique(unit * size + (size - 1 - bins), return_inverse=True)
    sums, owner, bins = _log_sums(pair, log_weights, len(keys)), keys // size, size - 1 - keys % size
    # A unit's bins now run downwards. Each adds sum * (sum + 2 * all above it) to the square of the tail.
    place = np.arange(len(keys)) - np.searchsorted(owner, owner)
    table = np.full((owner[-1] + 1, place.max() + 2), -np.inf)
    table[owner, place + 1] = sums
    above = np.logaddexp.accumulate(table, axis=1)[owner, place]
    return [
        _log_sums(bins, 2 * sums, size),
        _log_sums(bins, sums + np.logaddexp(sums, above + np.log(2)), size),
    ]
