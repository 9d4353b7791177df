"""The value of a statistic at which the null's tail falls to a given p."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from rootpval._util.arrays import Floats
from rootpval.inference.findings import BOUND_CONFIDENCE
from rootpval.inference.limits.ledger import Ledger, finite, tails_of
from rootpval.inference.tails.estimate import Estimate
from rootpval.toys.sampler import Trial
from rootpval.toys.tally import LOG_WEIGHT, Y

# Evenly likely values of a unit normal, to carry an error through a function that may jump.
DEVIATES = special.ndtri((np.arange(101) + 0.5) / 101)

_PILOT_PRECISION, _PILOT_EVALUATIONS = 0.2, 400_000
_MOST_PILOTS, _MOST_FINALS = 16, 4
# A tail is trusted from this many effective toys on.
_ENOUGH = 8.0
# The final toys have fine edges where a pilot puts p within this factor of the wanted one.
_WINDOW = 6.0
_SHORT = 1.3
_FINE_EDGES, _COARSE_EDGES = 1500, 40


@dataclass(frozen=True)
class Tail:
    """The probability `p` from each signed value `y` on, as toys aimed at `aim` gave it."""

    aim: float
    y: Floats
    p: Floats
    errors: Floats

    @property
    def trusted(self) -> int:
        """The index of the last value whose tail is well measured."""
        return int(np.flatnonzero(self.errors * math.sqrt(_ENOUGH) < self.p).max(initial=0))

    def reaches(self, p: float) -> bool:
        """Whether it is well measured all the way to where it falls below p."""
        first = _first(self.p, p)
        return first < len(self.y) and first <= self.trusted + 1


@dataclass(frozen=True)
class Threshold:
    """The first signed value that reaches a p. If `bound`, the last one measured, which falls short."""

    y: float
    error: float
    p: float
    p_error: float
    bound: bool


def measure_tail(ledger: Ledger, aim: float, edges: Floats, lowest: float) -> tuple[Tail, Estimate]:
    """At these edges, and at a few more from `lowest` on, which serve to draw it."""
    coarse = np.linspace(lowest, aim, _COARSE_EDGES)
    trial = replace(ledger.trial, edges=np.unique(np.concatenate([edges, coarse, [aim]])), threshold=aim)
    estimate = ledger.tail(trial, ledger.options.precision)
    return Tail(aim, trial.edges, *tails_of(estimate, trial)), estimate


def tail_of_sample(y: Floats, log_weights: Floats, trial: Trial) -> Tail:
    """At each value that occurs. Toys count as independent, which is enough to steer by."""
    order = np.argsort(y, kind="stable")
    y, weights = y[order], np.exp(log_weights[order])
    values = np.unique(y)
    first = np.searchsorted(y, values - trial.statistic.tolerance(values))
    sums, squares = (np.cumsum(terms[::-1])[::-1][first] for terms in (weights, weights**2))
    return Tail(-math.inf, values, sums, np.sqrt(squares))


def _tail_of_rows(estimate: Estimate, trial: Trial, aim: float) -> Tail:
    tally = estimate.tally
    units = tally.units * len(tally.rows) / (len(tally.rows) + tally.dropped_rows)
    tail = tail_of_sample(finite(tally.rows[:, Y]), tally.rows[:, LOG_WEIGHT] - math.log(units), trial)
    return replace(tail, aim=aim)


def find_threshold(ledger: Ledger, p: float, known: Tail, lowest: float) -> tuple[Threshold, Tail, Tail]:
    """The threshold, the tail that gave it, and a rough one from which to look for a deeper one."""
    known, options, overshot = _approach(ledger, p, known), ledger.options, False
    for _ in range(_MOST_FINALS):
        # Weighted toys measure a tail well just beyond their aim, and are sparse short of it.
        first = _first(known.p, _SHORT * p)
        aim = float(known.y[max(first - 1, 0) if overshot else first if known.reaches(p) else known.trusted])
        window = known.y[max(_first(known.p, p * _WINDOW) - 1, 0) : _first(known.p, p / _WINDOW) + 1]
        ends = min(window[0], aim), max(window[-1], aim)
        some = window[:: len(window) // _FINE_EDGES + 1]
        tail, estimate = measure_tail(ledger, aim, np.append(np.linspace(*ends, _FINE_EDGES), some), lowest)
        rows = _tail_of_rows(estimate, ledger.trial, aim)
        attained = _at_values(tail, np.union1d(known.y, rows.y), ledger.trial)
        threshold, known = _crossing(attained, p, believed=not estimate.p_value()[2]), rows
        missed = rows.reaches(p) if threshold.bound else not ends[0] <= threshold.y <= ends[1]
        rough = not options.toys and threshold.p_error > 1.5 * options.precision * threshold.p
        overshot = not threshold.bound and bool(threshold.y < aim - ledger.trial.statistic.tolerance(aim))
        if not (missed or overshot or (rough and threshold.y != aim)) or ledger.left <= 0:
            break
    return threshold, tail, known


def _first(tails: Floats, p: float) -> int:
    """The first index at which the tail is at most p, or the length."""
    return int(np.argmax(np.append(tails, 0) <= p))


def _approach(ledger: Ledger, p: float, known: Tail) -> Tail:
    """Pilots aimed ever deeper, until one has measured the tail near p or gets no further."""
    bold = True
    for _ in range(_MOST_PILOTS):
        if known.reaches(p) or ledger.left <= 0:
            break
        aim = _extrapolated(known, p) if bold else float(known.y[-1])
        trial = replace(ledger.trial, edges=np.array([aim]), threshold=aim)
        pilot = _tail_of_rows(ledger.tail(trial, _PILOT_PRECISION, _PILOT_EVALUATIONS), trial, aim)
        if pilot.y[pilot.trusted] > known.y[known.trusted]:
            known = pilot
        elif bold and known.trusted < len(known.y) - 1:
            bold = False  # The aim may lie past the end of the statistic's range, so keep to values seen.
        else:
            break
    return known


def _extrapolated(known: Tail, p: float) -> float:
    """Where the tail would be a little below p if it went on falling exponentially."""
    y, last = known.y, known.trusted
    back = min(_first(known.p, 20 * known.p[last]), _first(known.p, 1.5 * known.p[last]) - 1)
    if back < 0:  # Nearly every toy has one value.
        return float(y[last + 1] if last + 1 < len(y) else y[last] + (abs(y[last]) or 1))
    decay = (y[last] - y[back]) / math.log(known.p[back] / known.p[last])
    return float(y[last] + decay * math.log(2 * known.p[last] / p))


def _at_values(tail: Tail, seen: Floats, trial: Trial) -> Tail:
    """Each edge moved up to the next value that the statistic was seen to take, which has the same tail."""
    cuts = tail.y - trial.statistic.tolerance(tail.y)
    kept = (tail.p > 0) & (cuts <= seen[-1])
    kept[0] = True
    values = seen[np.searchsorted(seen, cuts[kept])]
    # Of the edges that lead to one value, the last is nearest to it and has the fairest error.
    last = np.diff(values, append=np.inf) > 0
    return Tail(tail.aim, values[last], tail.p[kept][last], tail.errors[kept][last])


def _crossing(tail: Tail, p: float, *, believed: bool) -> Threshold:
    if not (believed and tail.reaches(p)):
        short = np.flatnonzero(tail.p - special.ndtri(BOUND_CONFIDENCE) * tail.errors > p).max(initial=0)
        return Threshold(
            float(tail.y[short]), math.nan, float(tail.p[short]), float(tail.errors[short]), True
        )
    first, shares = _first(tail.p, p), tail.errors / tail.p
    # Errors grow away from the aim, but a poor measurement far off says nothing about this one.
    shares = np.minimum(shares, shares[max(first - 1, 0) : first + 1].max())
    others = [min(_first(tail.p * np.exp(deviate * shares), p), len(tail.y) - 1) for deviate in DEVIATES]
    error = math.sqrt(np.mean((tail.y[others] - tail.y[first]) ** 2))
    return Threshold(float(tail.y[first]), error, float(tail.p[first]), float(tail.errors[first]), False)
