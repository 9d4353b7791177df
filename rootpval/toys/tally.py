"""Sums of weights over toys, from which probabilities and their errors follow.

Toys come in independent units: a toy, all the toys of one draw from the priors, or a replica of a
splitting run. The weights of a unit estimate probabilities without bias, so errors come from the spread
between units. Sums are kept as logarithms, because squared weights underflow long before p does.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rootpval._util.arrays import Floats, Integers
from rootpval._util.sizes import MAX_STORED_TOYS, MAX_STORED_VALUES
from rootpval.fit.fits import FAILED, REFITTED
from rootpval.toys.tuning import ROUNDING

# Sets of toys whose weights are summed besides the bins. A sampler says what it means by FLAGGED.
EVERY, TAIL, BEYOND_TIES, FAILED_INSIDE, FAILED_OUTSIDE, FLAGGED = range(6)
# The first columns of a row. The statistic's own follow, such as fitted parameters.
Y, LOG_WEIGHT, STATUS, UNIT, FLAG, COLUMNS = range(6)
# Thinning keeps all the rows in this many times the probability of the tail.
_KEPT_TAILS = 3.0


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
class Keep:
    """Of how many toys a tally keeps whole rows, and of how many the statistic alone.

    Attributes
    ----------
    least_tail
        If given, rows far below the threshold are thinned, taking the tail to be at least this probable.
    """

    rows: int | None = None
    values: int = 0
    least_tail: float | None = None


@dataclass(frozen=True)
class Tally:
    """What toys leave behind for one target.

    Attributes
    ----------
    bins : (2, edges + 1)
        Logarithms of the sum of weights and of the sum of the units' squares.
    tail_squares : (edges,)
        The second of these, for all the bins from each edge on.
    sets : (2, 6)
        As `bins`.
    heaviest
        The logarithm of the largest weight that a unit has in the tail.
    audit
        The most by which Minuit improved on a fit.
    rungs : (2, any)
        Sums that should vanish if a mixture's weights are right, and their variances.
    refusal
        Why the statistic would not take the toys, if so.
    """

    units: int
    toys: int
    tail_toys: int
    bins: Floats
    tail_squares: Floats
    sets: Floats
    heaviest: float = -math.inf
    evaluations: int = 0
    failed: int = 0
    refitted: int = 0
    keep: Keep = Keep()
    rows: Floats = field(default_factory=lambda: np.empty((0, COLUMNS)))
    dropped_rows: int = 0
    values: Floats = field(default_factory=lambda: np.empty(0))
    audit: float = 0.0
    rungs: Floats = field(default_factory=lambda: np.zeros((2, 0)))
    refusal: str = ""

    @staticmethod
    def of_tail(p: float, error: float, units: int, toys: int, failed: float = 0.0) -> "Tally":
        """A tally without bins that gives this tail, of which failed fits leave `failed` in doubt."""
        sets = np.full((2, FLAGGED + 1), -np.inf)
        sets[:, [TAIL, FAILED_INSIDE]] = log_moments(np.array([p, failed]), np.array([error, 0]), units)
        return Tally(units, toys, math.ceil(p * toys), np.empty((2, 0)), np.empty(0), sets)

    def __add__(self, other: "Tally") -> "Tally":
        new = other.rows[: max(_most_rows(self.keep, other.rows) - len(self.rows), 0)].copy()
        new[:, UNIT] += self.units
        rows = [part for part in (self.rows, new) if len(part)]
        values = other.values[: self.keep.values - len(self.values)]
        return Tally(
            units=self.units + other.units,
            toys=self.toys + other.toys,
            tail_toys=self.tail_toys + other.tail_toys,
            bins=np.logaddexp(self.bins, other.bins),
            tail_squares=np.logaddexp(self.tail_squares, other.tail_squares),
            sets=np.logaddexp(self.sets, other.sets),
            heaviest=max(self.heaviest, other.heaviest),
            evaluations=self.evaluations + other.evaluations,
            failed=self.failed + other.failed,
            refitted=self.refitted + other.refitted,
            keep=self.keep,
            rows=np.vstack(rows) if len(new) else self.rows,
            dropped_rows=self.dropped_rows + other.dropped_rows + len(other.rows) - len(new),
            values=np.append(self.values, values) if len(values) else self.values,
            audit=max(self.audit, other.audit),
            rungs=self.rungs + other.rungs,
            refusal=self.refusal or other.refusal,
        )

    def trimmed(self, keep: Keep, rng: np.random.Generator) -> "Tally":
        """With no more of its rows than are to be kept."""
        rows = self.rows
        if keep.least_tail is not None:
            tail = max(self.probability()[0], keep.least_tail) * self.units
            rows = rows[np.argsort(-rows[:, Y], kind="stable")]
            above = np.logaddexp.accumulate(np.append(-np.inf, rows[:, LOG_WEIGHT]))[:-1]
            log_chances = np.minimum(np.log(_KEPT_TAILS * tail) - above, 0)
            rows[:, LOG_WEIGHT] -= log_chances
            rows = rows[rng.random(len(rows)) < np.exp(log_chances)]
            rows = rows[np.argsort(rows[:, UNIT], kind="stable")]
        kept, values = rows[: _most_rows(keep, rows)].copy(), self.rows[: keep.values, Y].copy()
        return replace(self, keep=keep, rows=kept, dropped_rows=len(rows) - len(kept), values=values)

    def sums_only(self) -> "Tally":
        """What a result stores. It adds to the tallies of any sampler."""
        return Tally(self.units, self.toys, self.tail_toys, self.bins, self.tail_squares, self.sets)

    def per_toy(self) -> "Tally":
        """The same probabilities and errors in units of one toy, so that unlike samplers can be averaged."""
        bins, tails, sets = (
            log_moments(*found, self.toys)
            for found in (self.histogram(), self.tails(), self._means(*self.sets))
        )
        return Tally(self.toys, self.toys, self.tail_toys, bins, tails[1], sets)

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
    def failed_weight(self) -> float:
        """The most that failed fits can have moved across the threshold."""
        return max(self.probability(FAILED_INSIDE)[0], self.probability(FAILED_OUTSIDE)[0])

    def turned(self) -> "Tally":
        """That of the other tail, ties included."""
        beyond, error = self.probability(BEYOND_TIES)
        rest = 1 - beyond if beyond < 1 - ROUNDING else 0.0
        return Tally.of_tail(rest, error, self.units, self.toys, self.failed_weight)

    @property
    def relative_error(self) -> float:
        """Of the tail. Infinite while it is empty."""
        return float(self._relative_errors(*self.sets)[TAIL])

    @property
    def variance_per_unit(self) -> float:
        """Relative to the square of the tail, as far as so many units can show it."""
        return self.units * min(self.relative_error, 1) ** 2

    @property
    def effective_toys(self) -> float:
        """Kish's effective number of units in the tail."""
        return float(np.exp(2 * self.sets[0, TAIL] - self.sets[1, TAIL])) if self.tail_toys else 0.0

    def share_of_tail(self, log_weight: float) -> float:
        return float(np.exp(min(log_weight - self.sets[0, TAIL], 700))) if self.tail_toys else 0.0

    def one_more_toy(self, places: Floats) -> Floats:
        """What a further toy would add in bins of these numbers or between them, by the weights nearby."""
        if not (filled := np.flatnonzero(self.bins[0] > -np.inf)).size:
            return np.zeros(len(places))
        weights = self.bins[1, filled] - self.bins[0, filled]
        return np.asarray(np.exp(np.interp(places, filled, weights) - np.log(self.units)))

    def one_more_at_edges(self) -> Floats:
        """The same just above each edge. The more toys that bin has, the less those below it matter."""
        with np.errstate(invalid="ignore"):
            toys = np.fmax(np.exp(2 * self.bins[0, 1:] - self.bins[1, 1:]), 1)
        return self.one_more_toy(np.arange(1, len(toys) + 1) - 1 / (1 + toys))

    def histogram(self) -> tuple[Floats, Floats]:
        """The probability of each bin and its error, with underflow and overflow."""
        return self._means(*self.bins)

    def tails(self) -> tuple[Floats, Floats]:
        """The probability from each edge upwards, and its error."""
        return self._means(_from_each_edge(self.bins[0]), self.tail_squares)


@dataclass(frozen=True)
class Tallies:
    """One for each of the targets that the same toys served."""

    each: list[Tally]

    def __add__(self, other: "Tallies") -> "Tallies":
        return Tallies([mine + theirs for mine, theirs in zip(self.each, other.each, strict=True)])


def log_moments(means: Floats, errors: Floats, units: int) -> Floats:
    """The two rows of logarithms from which a tally of so many units would give these means and errors."""
    with np.errstate(all="ignore"):
        sums, relative = np.log(means) + np.log(units), np.where(means > 0, errors / means, 0)
    return np.array([sums, 2 * sums - np.log(units) + np.log1p(relative**2 * max(units - 1, 1))])


def log_tails(y: Floats, log_weights: Floats, cuts: Floats) -> Floats:
    """ln of the sum of the weights of single toys from each cut on."""
    order = np.argsort(y, kind="stable")
    sums = _from_each_edge(np.concatenate([[-np.inf], log_weights[order], [-np.inf]]))
    return sums[np.searchsorted(y[order], cuts)]


def _from_each_edge(logs: Floats) -> Floats:
    return np.asarray(np.logaddexp.accumulate(logs[:0:-1])[::-1])


def _most_rows(keep: Keep, rows: Floats) -> int:
    return min(MAX_STORED_TOYS if keep.rows is None else keep.rows, MAX_STORED_VALUES // rows.shape[1])


def rows_of(y: Floats, log_weights: Floats | float, status: Integers | int, columns: Floats | None) -> Floats:
    rows = np.zeros((len(y), COLUMNS + (0 if columns is None else columns.shape[1])))
    rows[:, Y], rows[:, LOG_WEIGHT], rows[:, STATUS] = y, log_weights, status
    if columns is not None:
        rows[:, COLUMNS:] = columns
    return rows


def tally_rows(binning: Binning, rows: Floats, unit: Integers, units: int, toys: int) -> Tally:
    """Sum the evaluated toys of `units` units, of which `unit` gives each row's. Weights are finite."""
    rows[:, UNIT] = unit
    y, log_weights, failed = rows[:, Y], rows[:, LOG_WEIGHT], rows[:, STATUS] == FAILED
    inside, bins = y >= binning.tail, np.searchsorted(binning.cuts, y, side="right")
    alone, flagged = bool((np.diff(unit) > 0).all()), inside & (rows[:, FLAG] > 0)
    members: tuple[Any, ...] = (
        slice(None),
        inside,
        y >= binning.beyond_ties,
        failed & inside,
        failed & ~inside,
        flagged,
    )
    sets, heaviest = np.full((2, len(members)), -np.inf), -np.inf
    for which, chosen in enumerate(members):
        if (weights := log_weights[chosen]).size:
            weights = weights if alone else _log_sums(unit[chosen], weights, units)
            largest = float(weights.max())
            scaled = np.exp(weights - largest)
            sets[:, which] = np.log([scaled.sum(), (scaled**2).sum()]) + np.array([largest, 2 * largest])
            heaviest = largest if which == TAIL else heaviest
    size = len(binning.cuts) + 1
    if alone:
        squares = added_squares = _log_sums(bins, 2 * log_weights, size)
    else:
        squares, added_squares = _squares_of_units(unit, bins, log_weights, size)
    return Tally(
        units=units,
        toys=toys,
        tail_toys=int(inside.sum()),
        bins=np.array([_log_sums(bins, log_weights, size), squares]),
        tail_squares=_from_each_edge(added_squares),
        sets=sets,
        heaviest=heaviest,
        evaluations=len(rows),
        failed=int(failed.sum()),
        refitted=int((rows[:, STATUS] == REFITTED).sum()),
        rows=rows,
    )


def _log_sums(index: Integers, logs: Floats, size: int) -> Floats:
    """ln of the sum of exp(logs) for each value of `index`."""
    largest = np.full(size, -1e300)
    np.maximum.at(largest, index, logs)
    with np.errstate(divide="ignore"):
        sums: Floats = largest + np.log(np.bincount(index, np.exp(logs - largest[index]), size))
    return sums


def _squares_of_units(unit: Integers, bins: Integers, log_weights: Floats, size: int) -> list[Floats]:
    """Each bin's squares, and what it adds to those of the tail, when a unit has several toys."""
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
