"""The CLs upper limit on the null's parameter, observed and expected."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import optimize

from rootpval._util.arrays import Floats
from rootpval.errors import InputError
from rootpval.fit import geometry
from rootpval.inference.limits.asymptotics import asymptotic_limits
from rootpval.inference.limits.cls import MEDIAN, OBSERVED, SIGMAS, Point, measure
from rootpval.inference.limits.crossing import Crossing, Hunt, Readings
from rootpval.inference.limits.ledger import Account, Ledger
from rootpval.inference.options import Options
from rootpval.inference.problem import Problem, Question
from rootpval.parallel.runner import Runner

# No value is tested that is this many times further from the null than the first guesses.
_FURTHEST = 1000.0
# A change of the spectrum by this many standard deviations is beyond any limit.
_HUGE_SIGNAL = 1e7
_USUAL_SLOPE = 1.5
_OVERVIEW_POINTS, _OVERVIEW_PRECISION = 8, 0.035


@dataclass(frozen=True, kw_only=True)
class LimitSummary(Account):
    """The JSON object of a limit. A limit that does not apply or was not found is None.

    Attributes
    ----------
    parameter, null_value
        What is limited, and its value without a signal.
    expected, expected_error, expected_asymptotic
        Quantiles of the limit under the null, at -2, -1, 0, 1 and 2 standard deviations.
    points
        For each tested `value`, in order: the `observed` statistic; `cls`, `clsb` and `clb`, each with an
        `_error`; and the five quantiles of CLs, `expected` and `expected_error`.
    """

    parameter: str
    null_value: float
    confidence_level: float
    upper_limit: float | None
    upper_limit_error: float | None
    upper_limit_asymptotic: float | None
    expected: list[float | None]
    expected_error: list[float | None]
    expected_asymptotic: list[float | None]
    points: list[dict[str, Any]]


def find_limit(question: Question, options: Options, runner: Runner, stamp: dict[str, Any]) -> LimitSummary:
    if options.confidence_level <= 0.5:
        raise InputError(
            f"confidence_level is {options.confidence_level:g}, but must be above 0.5, as 0.95 is."
        )
    problem, warnings = _problem(question), []
    if question.observed is not None and _uses_q_tilde(question):
        warnings.append("`observed` was not used: q-tilde has another value at each tested point.")
    ledger = Ledger(problem, options, runner)
    search = _Search(ledger)
    found = search.run()
    warnings += search.warnings(found)
    distances, spreads = _ordered(found, search.end)
    search.fill_in(np.nanmax(distances, initial=0))
    limits, errors, asymptotic = (
        _listed(a) for a in (search.null + distances, spreads, search.null + search.asymptotic)
    )
    return LimitSummary(
        **stamp,
        **ledger.keys(),
        statistic="q_tilde" if _uses_q_tilde(question) else question.statistic.name,
        warnings=warnings,
        parameter=search.name,
        null_value=search.null,
        confidence_level=options.confidence_level,
        upper_limit=limits[OBSERVED],
        upper_limit_error=errors[OBSERVED],
        upper_limit_asymptotic=asymptotic[OBSERVED],
        expected=limits[:OBSERVED],
        expected_error=errors[:OBSERVED],
        expected_asymptotic=asymptotic[:OBSERVED],
        points=[_point_keys(point) for point in sorted(search.points, key=lambda point: point.value)],
    )


def _uses_q_tilde(question: Question) -> bool:
    return question.statistic.function is None and question.statistic.name == "likelihood_ratio"


def _problem(question: Question) -> Problem:
    if len(question.null) != 1:
        raise InputError(
            f"A limit is on one parameter, but `null` in [test] sets {', '.join(question.null) or 'none'}."
            + " Fix the others, or scan them." * bool(question.null)
        )
    if _uses_q_tilde(question):
        if question.tail != "right":
            raise InputError('A limit with likelihood_ratio uses q-tilde, so `tail` must be "right".')
        question = replace(question, observed=None, alternative=None)
    return Problem(question)


class _Search:
    """The tested values, as distances from the null.

    Attributes
    ----------
    room
        The distance to the end of the range, or to where a rate turns negative.
    end
        The logarithm of the largest distance that may be tested.
    """

    def __init__(self, ledger: Ledger) -> None:
        self.ledger, self.level = ledger, 1 - ledger.options.confidence_level
        problem = self.problem = ledger.problem
        ((self.name, self.null),) = problem.question.null.items()
        self.points: list[Point] = []
        self.high = float(problem.model.high[problem.model.index[self.name]])
        if self.high <= self.null:
            raise InputError(f"The range of {self.name!r} ends at its null value, so it has no upper limit.")
        scale, self.room = self._distance(1.0), self._distance(_HUGE_SIGNAL)
        self._refuse_idle_or_undefined(scale)
        self.asymptotic = np.full(OBSERVED + 1, np.nan)
        if problem.statistic.hypotheses:
            self.asymptotic = asymptotic_limits(problem, self.level, scale, self.room)
        rough = self._distance(2.0) * 1.4 ** np.append(SIGMAS, 0)
        self.starts = np.where(np.isnan(self.asymptotic), rough, self.asymptotic)
        self.end = math.log(min(self.room, _FURTHEST * self.starts.max()))

    def _distance(self, sigmas: float) -> float:
        """How far the parameter must rise to move the spectrum by so much, or how far it can."""
        model, origin = self.problem.model, self.problem.null[None]
        direction = model.mask([self.name])[None].astype(np.float64)
        with np.errstate(all="ignore"):
            point = geometry.at_distance(
                self.problem.cells.binned, origin, direction, (model.low, model.high), sigmas
            )
        return float(point[0, model.index[self.name]] - self.null)

    def _refuse_idle_or_undefined(self, scale: float) -> None:
        problem, binned = self.problem, self.problem.cells.binned
        loose = geometry.unconstrained(binned) if problem.statistic.likelihoods else ~binned.has_prior
        loose = loose & binned.free & ~binned.mask([self.name])
        null = geometry.jittered(binned, problem.null, loose)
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

    def run(self) -> dict[int, Crossing | None]:
        """The most important curves come first, in case the work runs out."""
        curves = [OBSERVED] * (self.problem.observed is not None) + [MEDIAN, 1, 3, 0, 4]
        hunts = {curve: self._hunt(curve) for curve in curves}
        for curve, hunt in hunts.items():
            hunt.run(self._precision(curve))
        return {curve: hunt.result() for curve, hunt in hunts.items()}

    def _precision(self, curve: int) -> float | None:
        options = self.ledger.options
        return None if options.toys else options.precision * (1 if curve in (MEDIAN, OBSERVED) else 2)

    def _hunt(self, curve: int) -> Hunt:
        def add(x: float, precision: float, flank: bool) -> bool:
            if self.ledger.left <= 0:
                return False
            value = min(self.null + min(math.exp(x), self.room), self.high)
            # Audits cost more than a flank's toys, which carry little weight.
            audited = not (flank and self.points)
            self.points.append(measure(self.ledger, value, curve, precision, audited=audited))
            return True

        # Above a large excess, CLs falls within a small part of the distance.
        slope = _USUAL_SLOPE * max(1, 0.8 * self.starts[curve] / self.starts[MEDIAN] * (curve == OBSERVED))
        start = math.log(self.starts[curve])
        return Hunt(partial(self._readings, curve), add, self.level, start, slope, self.end)

    def _readings(self, curve: int) -> Readings:
        x = np.log([point.value - self.null for point in self.points])
        return Readings.of(
            np.where(x > self.end - 1e-9, self.end, x),
            np.array([point.cls[curve] for point in self.points]),
            np.array([point.errors[curve] for point in self.points]),
            np.array([point.aim == curve for point in self.points], dtype=bool),
            self.level,
        )

    def fill_in(self, longest: float) -> None:
        """Rough points, so that the curves can be drawn from the null to beyond the limits."""
        spacing = min(1.1 * longest or self.starts.max(), self.room) / _OVERVIEW_POINTS
        for value in self.null + spacing * np.arange(1, _OVERVIEW_POINTS + 1):
            if self.ledger.left > 0:
                point = measure(self.ledger, min(value, self.high), None, _OVERVIEW_PRECISION, audited=False)
                self.points.append(point)

    def warnings(self, found: dict[int, Crossing | None]) -> list[str]:
        top = self.null + math.exp(self.end)
        if math.isclose(top, self.high):
            beyond = f"The range of {self.name!r} ends at {top:g}, below the {{}}. Widen it."
        elif self.end == math.log(self.room):
            beyond = f"The model is not valid beyond {self.name} = {top:g}, which is below the {{}}."
        else:
            beyond = f"CLs stays above {self.level:.3g} up to {self.name} = {top:g}, short of the {{}}."
        missing = "The toys did not find the {}. Allow more of them."
        rough = "The error is above the precision asked for on the {}."
        curves: dict[str, list[int]] = {beyond: [], missing: [], rough: []}
        for curve, crossing in sorted(found.items()):
            if crossing.x > self.end if crossing else self._readings(curve).allows(self.end):
                curves[beyond].append(curve)
            elif crossing is None:
                curves[missing].append(curve)
            elif crossing.precision > 1.4 * (self._precision(curve) or math.inf):
                curves[rough].append(curve)
        return [_named(which).join(text.rsplit("{}", 1)) for text, which in curves.items() if which]


def _named(curves: list[int]) -> str:
    sigmas = ", ".join(f"{SIGMAS[curve]:+g}".replace("+0", "0") for curve in curves if curve != OBSERVED)
    names = ["observed limit"] * (OBSERVED in curves) + [f"expected limit at {sigmas} sigma"] * bool(sigmas)
    return " and the ".join(names)


def _ordered(found: dict[int, Crossing | None], end: float) -> tuple[Floats, Floats]:
    """Distances and their errors. Expected ones that noise has put out of order get their mean."""
    x, errors = np.full((2, OBSERVED + 1), np.nan)
    for curve, crossing in found.items():
        if crossing is not None and crossing.x <= end:
            x[curve], errors[curve] = crossing.x, crossing.error
    if (known := np.flatnonzero(np.isfinite(x[:OBSERVED]))).size:
        x[known] = optimize.isotonic_regression(x[known], weights=errors[known] ** -2).x
    return np.exp(x), np.exp(x) * errors


def _listed(values: Any) -> list[Any]:
    return [None if math.isnan(value) else float(value) for value in values]


def _point_keys(point: Point) -> dict[str, Any]:
    names = ("value", "observed", "cls", "cls_error", "clsb", "clsb_error", "clb", "clb_error")
    cls = point.cls[OBSERVED], point.errors[OBSERVED]
    values = _listed([point.value, point.observed, *cls, *point.clsb, *point.clb])
    expected = np.array([point.cls[:OBSERVED], point.errors[:OBSERVED]])
    known = np.flatnonzero(np.isfinite(expected[0]))
    expected[:, known] = expected[:, known[np.argsort(expected[0, known], kind="stable")]]
    return dict(zip((*names, "expected", "expected_error"), [*values, *map(_listed, expected)], strict=True))
