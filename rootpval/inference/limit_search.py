"""Which values of the parameter a limit tests."""

import math
from dataclasses import replace

import numpy as np

from rootpval.errors import InputError
from rootpval.fit import geometry
from rootpval.inference.asymptotic_limit import asymptotic_limits
from rootpval.inference.calculator import ToyCalculator
from rootpval.inference.cls import measure_point
from rootpval.inference.crossing import CrossingSearch, Readings
from rootpval.inference.fitted_model import FittedModel
from rootpval.results.limit import OBSERVED, ClsScan
from rootpval.toys.tuning import BAND_SIGMAS, MEDIAN

# No value is tested that is this many times further from the null than the first guesses.
_FURTHEST = 1000.0
# A change of the spectrum by this many standard deviations is beyond any limit.
_HUGE_SIGNAL = 1e7
USUAL_SLOPE = 1.5
_OVERVIEW_POINTS, _OVERVIEW_PRECISION = 8, 0.035


def readings_of(tested: ClsScan, curve: int, null: float, level: float) -> Readings:
    x, end = np.log([point.value - null for point in tested.points]), math.log(tested.reach)
    aimed = np.array([point.aim == curve for point in tested.points], dtype=bool)
    found = [point.curves[curve] for point in tested.points]
    return Readings.of(np.where(x > end - 1e-9, end, x), found, aimed, level)


class LimitSearch:
    """The tested values, as distances from the null.

    Attributes
    ----------
    room
        The distance to the end of the range, or to where a rate turns negative.
    """

    def __init__(self, fitted: FittedModel, calculator: ToyCalculator) -> None:
        self.fitted, self.calculator, self.level = fitted, calculator, 1 - calculator.options.confidence_level
        self.target = fitted.target(calculator.options)
        ((self.name, self.null),) = fitted.question.null.items()
        self.high = float(fitted.model.high[fitted.model.index[self.name]])
        if self.high <= self.null:
            raise InputError(f"The range of {self.name!r} ends at its null value, so it has no upper limit.")
        scale, self.room = self._distance(1.0), self._distance(_HUGE_SIGNAL)
        self._refuse_idle_or_undefined(scale)
        self.asymptotic = np.full(OBSERVED + 1, np.nan)
        if fitted.statistic.hypotheses:
            self.asymptotic = asymptotic_limits(fitted, self.level, scale, self.room)
        rough = self._distance(2.0) * 1.4 ** np.append(BAND_SIGMAS, 0)
        self.starts = np.where(np.isnan(self.asymptotic), rough, self.asymptotic)
        reach = min(self.room, _FURTHEST * float(self.starts.max()))
        self.tested = ClsScan([], reach, self._beyond(reach))

    def _distance(self, sigmas: float) -> float:
        """How far the parameter must rise to move the spectrum by so much, or how far it can."""
        model, binned, origin = self.fitted.model, self.fitted.cells.binned, self.fitted.null[None]
        direction = model.mask([self.name])[None].astype(np.float64)
        with np.errstate(all="ignore"):
            point = geometry.at_distance(binned, origin, direction, (model.low, model.high), sigmas)
        return float(point[0, model.index[self.name]] - self.null)

    def _refuse_idle_or_undefined(self, scale: float) -> None:
        fitted, binned = self.fitted, self.fitted.cells.binned
        loose = geometry.unconstrained(binned) if fitted.statistic.fits else ~binned.has_prior
        loose = loose & binned.free & ~binned.mask([self.name])
        null = geometry.jittered(binned, fitted.null, loose)
        signal = binned.point({self.name: self.null + scale}, null)
        if not np.ptp(binned.expected(np.array([null, signal])), axis=0).max() > 0:
            raise InputError(f"Raising {self.name!r} changes no expected count, so it has no upper limit.")
        lost = geometry.without_effect(binned, null, loose) & ~geometry.without_effect(binned, signal, loose)
        if lost.any():
            names = ", ".join(repr(binned.names[column]) for column in np.flatnonzero(lost))
            raise InputError(
                f"A limit on {self.name!r} holds for one value of {names}, which the null leaves undefined. "
                "Fix it, or scan it."
            )

    def _beyond(self, reach: float) -> str:
        if math.isclose(top := self.null + reach, self.high):
            return f"The range of {self.name!r} ends at {top:g}, below the {{}}. Widen it."
        if reach == self.room:
            return f"The model is not valid beyond {self.name} = {top:g}, which is below the {{}}."
        return f"CLs stays above {self.level:.3g} up to {self.name} = {top:g}, short of the {{}}."

    def run(self) -> list[int]:
        """Measure each curve near its crossing, and return those that stay rougher than was asked for."""
        # The most important curves come first, in case the work runs out.
        curves = [OBSERVED] * (self.fitted.observed is not None) + [MEDIAN, 1, 3, 0, 4]
        goal, searches = self.calculator.goal, {curve: self._search(curve) for curve in curves}
        precisions = {curve: goal.precision * (1 if curve in (MEDIAN, OBSERVED) else 2) for curve in curves}
        for curve, search in searches.items():
            search.run(None if goal.toys else precisions[curve])
        found = {curve: search.result() for curve, search in searches.items()}
        within = {curve: c for curve, c in found.items() if c and c.x <= math.log(self.tested.reach)}
        self._fill_in(max((math.exp(crossing.x) for crossing in within.values()), default=0))
        rough = [curve for curve, crossing in within.items() if crossing.precision > 1.4 * precisions[curve]]
        return [] if goal.toys else sorted(rough)

    def _add(self, distance: float, aim: int | None, precision: float, *, audited: bool) -> bool:
        if self.calculator.left(self.target) <= 0:
            return False
        value = min(self.null + min(distance, self.room), self.high)
        target = replace(self.target, audited=audited)
        self.tested.points.append(measure_point(self.fitted, self.calculator, target, value, aim, precision))
        return True

    def _search(self, curve: int) -> CrossingSearch:
        def add(x: float, precision: float, flank: bool) -> bool:
            # Audits cost more than a flank's toys, which carry little weight.
            return self._add(math.exp(x), curve, precision, audited=not (flank and self.tested.points))

        def readings() -> Readings:
            return readings_of(self.tested, curve, self.null, self.level)

        # Above a large excess, CLs falls within a small part of the distance.
        slope = USUAL_SLOPE * max(1, 0.8 * self.starts[curve] / self.starts[MEDIAN] * (curve == OBSERVED))
        start, end = math.log(self.starts[curve]), math.log(self.tested.reach)
        return CrossingSearch(readings, add, self.level, start, slope, end)

    def _fill_in(self, longest: float) -> None:
        """Rough points, so that the curves can be drawn from the null to beyond the limits."""
        spacing = min(1.1 * longest or self.starts.max(), self.room) / _OVERVIEW_POINTS
        for distance in spacing * np.arange(1, _OVERVIEW_POINTS + 1):
            self._add(float(distance), None, _OVERVIEW_PRECISION, audited=False)
