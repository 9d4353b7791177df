"""Where a noisy, falling CLs crosses a level.

The work is done on x = ln(distance from the null) and the height ln(ln CLs / ln level). The height is zero
at the crossing, exactly linear in x when no events were seen, and close to linear otherwise.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from rootpval._util.arrays import Flags, Floats
from rootpval.toys.estimate import Estimate

# The flanks are two rough readings at these heights, either side of the crossing, that give the slope.
_FLANK, _FLANK_SPAN, _FLANK_ERROR = 0.35, (0.12, 0.75), 0.067
# A line misses the curve by about 0.2 height^2. Three times that keeps far readings from biasing the fit.
_BEND = 0.6
_CLEAR = 5.0  # standard errors
_LONGEST_STEP = math.log(2.5)
_NARROWEST_BRACKET = 1e-3
_MOST_FLANK_STEPS, _MOST_REFINEMENTS, _MOST_MISSES = 24, 8, 3
# An error shrinks by at most this factor a step, so that most toys are drawn very near the crossing.
_STAGE = 2.5


@dataclass(frozen=True)
class Readings:
    """Measurements of one curve, in order of x.

    Attributes
    ----------
    errors, fit_errors
        Of the heights, from the toys and from failed fits.
    fitted
        False for an upper bound on CLs.
    clear
        Whether CLs differs from the level beyond doubt.
    """

    x: Floats
    heights: Floats
    errors: Floats
    fit_errors: Floats
    fitted: Flags
    clear: Flags

    @staticmethod
    def of(x: Floats, found: Sequence[Estimate | None], aimed: Flags, level: float) -> "Readings":
        """Toys that were drawn for another curve count only where they measured this one well."""
        numbers = [(e.value, e.error, e.toy_error, e.fit_error) if e else (np.nan,) * 4 for e in found]
        cls, errors, toy_errors, fit_errors = np.reshape(numbers, (-1, 4)).T
        fitted = errors < np.where(aimed, 0.7, 0.3) * cls
        bounds = aimed & ~fitted & (cls > 0) & (cls + errors < level)
        kept = np.flatnonzero(fitted | bounds)
        kept = kept[np.argsort(x[kept], kind="stable")]
        x, cls, errors, fitted = x[kept], cls[kept], errors[kept], fitted[kept]
        clear = ~fitted | (np.abs(np.log(cls / level)) > _CLEAR * errors / cls)
        # Errors are converted as at the crossing, or the readings that fluctuate down would weigh more.
        depth = -math.log(level)
        heights = np.log(-np.log(np.minimum(cls, level**0.02)) / depth)
        toy_errors, fit_errors = toy_errors[kept] / cls / depth, fit_errors[kept] / cls / depth
        return Readings(x, heights, toy_errors, fit_errors, fitted, clear)

    def bracket(self) -> tuple[float, float]:
        """The last x that is clearly allowed, and the next that is clearly excluded."""
        low = self.x[self.clear & (self.heights < 0)].max(initial=-np.inf)
        return low, self.x[self.clear & (self.heights > 0) & (self.x > low)].min(initial=np.inf)

    def allows(self, x: float) -> bool:
        """Whether CLs was read at x or beyond, and never found below the level there."""
        heights = self.heights[self.x >= x]
        return bool(heights.size and (heights < 0).all())

    def has_flank(self, side: int) -> bool:
        heights = side * self.heights[self.fitted]
        return bool(((heights > _FLANK_SPAN[0]) & (heights < _FLANK_SPAN[1])).any())


@dataclass(frozen=True)
class Crossing:
    """Its x with an error, and the relative error on CLs that the toys' part of this amounts to."""

    x: float
    error: float
    precision: float


def crossing(readings: Readings, level: float, slope: float) -> Crossing | None:
    """From a line through the nearby readings or, where CLs jumps, from their bracket.

    `slope` is a guess at d height / dx, which only expresses a bracket's width as a precision.
    """
    (low, high), line = readings.bracket(), _line(readings)
    if line is not None and low < line[0] < high:
        x, error, slope, shift = line
    elif np.isfinite(high - low):
        x, error, shift = (low + high) / 2, (high - low) / 3, 0
    else:
        return None
    return Crossing(float(x), math.hypot(error, shift), float(error * slope * -math.log(level)))


def _line(readings: Readings) -> tuple[float, float, float, float] | None:
    """The root of a straight line, its error, the slope, and how far failed fits could move the root."""
    near = readings.fitted & (np.abs(readings.heights) < 1)
    x, heights = readings.x[near], readings.heights[near]
    if len(np.unique(x)) < 2:
        return None
    weights = 1 / (readings.errors[near] ** 2 + (_BEND * heights**2) ** 2 + 1e-18)
    centre, height = np.average(x, weights=weights), np.average(heights, weights=weights)
    lever = (weights * (x - centre) ** 2).sum()
    slope = (weights * (x - centre) * heights).sum() / lever
    if slope * math.sqrt(lever) < 2:
        return None
    variance = 1 / weights.sum() + (height / slope) ** 2 / lever
    # With few events CLs is a sawtooth, and the readings scatter by more than their errors.
    chi_square, freedom = (weights * (heights - height - slope * (x - centre)) ** 2).sum(), len(x) - 2
    if freedom and special.chdtrc(freedom, chi_square) < 0.03:
        variance *= chi_square / freedom
    shift = np.average(readings.fit_errors[near], weights=weights) / slope
    return centre - height / slope, math.sqrt(variance) / slope, slope, shift


@dataclass(frozen=True)
class CrossingSearch:
    """Chooses where to measure one curve.

    Attributes
    ----------
    readings
        Gives all that has been measured so far.
    measure
        Adds a reading at an x with a relative error, or returns False if no work is left. Its third
        argument says whether the reading is only a flank.
    start, slope
        Guesses at the crossing and at d height / dx there.
    end
        The largest x allowed.
    """

    readings: Callable[[], Readings]
    measure: Callable[[float, float, bool], bool]
    level: float
    start: float
    slope: float
    end: float

    def run(self, precision: float | None) -> None:
        """Measure until the crossing is this precise. With None, measure twice at its best guess."""
        self._find_flanks()
        for _ in range(2 if precision is None else _MOST_REFINEMENTS):
            found = self.result()
            if found is None or self.readings().bracket()[0] >= self.end:
                return
            wanted = found.precision / _STAGE
            if precision is not None:
                if found.precision <= precision:
                    return
                wanted = max(wanted, 0.93 * (precision**-2 - found.precision**-2) ** -0.5)
            if not self.measure(min(found.x, self.end), min(wanted, self._rough), False):
                return

    def result(self) -> Crossing | None:
        return crossing(self.readings(), self.level, self.slope)

    @property
    def _rough(self) -> float:
        return min(_FLANK_ERROR * -math.log(self.level), 0.2)

    def _find_flanks(self) -> None:
        misses = 0
        for _ in range(_MOST_FLANK_STEPS):
            readings = self.readings()
            if readings.bracket()[0] >= self.end:
                return
            places = [self._place(readings, side) for side in (-1, 1) if not readings.has_flank(side)]
            if not places and self.result() is None:  # With few toys, two flanks may not show the slope.
                places = [self._place(readings, 1 if len(readings.x) % 2 else -1)]
            x = next((place for place in places if place is not None), None)
            if x is None or not self.measure(x, self._rough, True):
                return
            misses += len(self.readings().x) == len(readings.x)
            if misses == _MOST_MISSES:
                return

    def _place(self, readings: Readings, side: int) -> float | None:
        """Where a flank should lie, or None if there is no room for one."""
        x, misses = readings.x, readings.heights - side * _FLANK
        (low, high), margin = readings.bracket(), 1.01 * _FLANK / self.slope
        # The first guess serves until a reading is near, or shows it to be wrong.
        if (np.abs(readings.heights) > 1).all() and low + margin < self.start < high - margin:
            return min(self.start + side * _FLANK / self.slope, self.end)
        last = np.flatnonzero(misses < 0).max(initial=-1)
        if last < 0:
            return float(x[0] - min(misses[0] / self.slope, _LONGEST_STEP))
        if last == len(x) - 1:
            step = min(-misses[last] / self.slope, _LONGEST_STEP)
            return None if x[last] >= self.end else float(min(x[last] + step, self.end))
        width = x[last + 1] - x[last]
        if width * self.slope < _NARROWEST_BRACKET:
            return None
        return float(x[last] + width * np.clip(misses[last] / (misses[last] - misses[last + 1]), 0.2, 0.8))
