"""The value of a statistic at which the null's tail falls to a given p."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from rootpval._util.arrays import Floats
from rootpval.inference.bands import finite
from rootpval.inference.calculator import ToyCalculator
from rootpval.toys.estimate import Estimate, TailCurve
from rootpval.toys.tally import LOG_WEIGHT, Tally, Y, log_tails
from rootpval.toys.target import Target
from rootpval.toys.tuning import BOUND_SIGMAS, LOOSEST_PRECISION

# Evenly likely values of a unit normal, to carry an error through a function that may jump.
DEVIATES = special.ndtri((np.arange(101) + 0.5) / 101)

_PILOT_EVALUATIONS = 400_000
_MOST_PILOTS, _MOST_FINALS = 16, 4
# The final toys have fine edges where a pilot puts p within this factor of the wanted one.
_WINDOW = 6.0
_SHORT = 1.3
_FINE_EDGES, _COARSE_EDGES = 1500, 40


@dataclass(frozen=True)
class Threshold:
    """The first signed value that reaches a p. If `bound`, the last one measured, which falls short."""

    y: float
    error: float
    p: Estimate
    bound: bool


class ThresholdSearch:
    """Aims toys of the null ever deeper, from a plain sample of its bulk on.

    Attributes
    ----------
    known
        A rough tail, from the deepest toys so far.
    """

    def __init__(self, target: Target[Any], calculator: ToyCalculator, bulk: Floats) -> None:
        self.target, self.calculator = target, calculator
        self.lowest = float(np.sort(finite(bulk))[len(bulk) // 50])
        self.known = self._rough(bulk, np.full(len(bulk), -math.log(len(bulk))))

    def measure(self, aim: float, edges: Floats) -> tuple[TailCurve, Tally]:
        """At these edges, and at a few more from the bulk on, which serve to draw it."""
        coarse = np.linspace(min(self.lowest, aim), aim, _COARSE_EDGES)
        target = self.target.aimed_at(aim, np.append(edges, coarse))
        found = self.calculator.measure(target, self.calculator.share(target, self.calculator.goal.precision))
        return found.curve(float(target.statistic.tolerance(aim))), found.tally

    def curve_around(self, p: float) -> TailCurve:
        """The tail at the values that the statistic takes near the one with this p."""
        self._approach(p)
        goal, overshot = self.calculator.goal, False
        for _ in range(_MOST_FINALS):
            # Weighted toys measure a tail well just beyond their aim, and are sparse short of it.
            known, first = self.known, self.known.first_below(_SHORT * p)
            at = first if known.reaches(p) else known.trusted
            aim = float(known.y[max(first - 1, 0) if overshot else at])
            window = known.y[max(known.first_below(p * _WINDOW) - 1, 0) : known.first_below(p / _WINDOW) + 1]
            ends = min(window[0], aim), max(window[-1], aim)
            some = window[:: len(window) // _FINE_EDGES + 1]
            curve, tally = self.measure(aim, np.append(np.linspace(*ends, _FINE_EDGES), some))
            self.known = self._of_rows(tally)
            curve = self._at_values(curve, np.union1d(known.y, self.known.y))
            found = threshold_of(curve, p)
            missed = self.known.reaches(p) if found.bound else not ends[0] <= found.y <= ends[1]
            rough = not goal.toys and found.p.toy_error > 1.5 * goal.precision * found.p.value
            overshot = not found.bound and found.y < aim - curve.tolerance
            again = missed or overshot or (rough and found.y != aim)
            if not again or self.calculator.left(self.target) <= 0:
                break
        return curve

    def _approach(self, p: float) -> None:
        """Pilots, until one has measured the tail near p or gets no further."""
        bold = True
        for _ in range(_MOST_PILOTS):
            if (known := self.known).reaches(p) or self.calculator.left(self.target) <= 0:
                break
            target = self.target.aimed_at(_extrapolated(known, p) if bold else float(known.y[-1]))
            goal = self.calculator.share(target, LOOSEST_PRECISION, _PILOT_EVALUATIONS)
            pilot = self._of_rows(self.calculator.measure(target, goal).tally)
            if pilot.y[pilot.trusted] > known.y[known.trusted]:
                self.known = pilot
            elif bold and known.trusted < len(known.y) - 1:
                bold = False  # The aim may lie past the end of the statistic's range, so keep to values seen.
            else:
                break

    def _of_rows(self, tally: Tally) -> TailCurve:
        units = tally.units * len(tally.rows) / (len(tally.rows) + tally.dropped_rows)
        return self._rough(tally.rows[:, Y], tally.rows[:, LOG_WEIGHT] - math.log(units))

    def _rough(self, y: Floats, log_weights: Floats) -> TailCurve:
        """At each value that occurs. Toys count as independent, which is enough to steer by."""
        values = np.unique(y := finite(y))
        cuts = values - self.target.statistic.tolerance(values)
        errors = np.exp(log_tails(y, 2 * log_weights, cuts) / 2)
        return TailCurve(values, np.exp(log_tails(y, log_weights, cuts)), errors, -math.inf, len(y))

    def _at_values(self, curve: TailCurve, seen: Floats) -> TailCurve:
        """Each edge moved up to the next value that the statistic was seen to take, which has its tail."""
        cuts = curve.y - self.target.statistic.tolerance(curve.y)
        kept = (curve.p > 0) & (cuts <= seen[-1])
        kept[0] = True
        values = seen[np.searchsorted(seen, cuts[kept])]
        # Of the edges that lead to one value, the last is nearest to it and has the fairest error.
        last = np.diff(values, append=np.inf) > 0
        return replace(curve, y=values[last], p=curve.p[kept][last], errors=curve.errors[kept][last])


def _extrapolated(known: TailCurve, p: float) -> float:
    """Where the tail would be a little below p if it went on falling exponentially."""
    y, last = known.y, known.trusted
    back = min(known.first_below(20 * known.p[last]), known.first_below(1.5 * known.p[last]) - 1)
    if back < 0:  # Nearly every toy has one value.
        return float(y[last + 1] if last + 1 < len(y) else y[last] + (abs(y[last]) or 1))
    decay = (y[last] - y[back]) / math.log(known.p[back] / known.p[last])
    return float(y[last] + decay * math.log(2 * known.p[last] / p))


def threshold_of(curve: TailCurve, p: float) -> Threshold:
    if curve.bound is not None or not curve.reaches(p):
        short = int(np.flatnonzero(curve.p - BOUND_SIGMAS * curve.errors > p).max(initial=0))
        return Threshold(float(curve.y[short]), math.nan, curve.estimate(short), True)
    first, shares = curve.first_below(p), np.hypot(curve.errors / curve.p, curve.fit_share)
    # Errors grow away from the aim, but a poor measurement far off says nothing about this one.
    shares = np.minimum(shares, min(shares[max(first - 1, 0) : first + 1].max(), 10))
    others = [replace(curve, p=curve.p * np.exp(deviate * shares)).first_below(p) for deviate in DEVIATES]
    error = math.sqrt(np.mean((curve.y.take(others, mode="clip") - curve.y[first]) ** 2))
    return Threshold(float(curve.y[first]), error, curve.estimate(first), False)
