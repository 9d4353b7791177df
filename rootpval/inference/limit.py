"""The CLs upper limit on the null's parameter, observed and expected."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scipy  # It loads `optimize`, which is slow to import, on first use.

from rootpval.errors import InputError
from rootpval.inference.calculator import ToyCalculator
from rootpval.inference.crossing import crossing
from rootpval.inference.fitted_model import FittedModel, Question
from rootpval.inference.limit_search import USUAL_SLOPE, LimitSearch, readings_of
from rootpval.results.limit import OBSERVED, ClsPoint, ClsScan, Limit
from rootpval.toys.estimate import keys_of
from rootpval.toys.tuning import BAND_SIGMAS


def limit(question: Question, calculator: ToyCalculator) -> Limit:
    confidence_level, notes = calculator.options.confidence_level, []
    calculator.options.refuse_proposal()
    if confidence_level <= 0.5:
        raise InputError(f"confidence_level is {confidence_level:g}, but must be above 0.5, as 0.95 is.")
    if len(question.null) != 1:
        raise InputError(
            f"A limit is on one parameter, but `null` in [test] sets {', '.join(question.null) or 'none'}."
            + " Fix the others, or scan them." * bool(question.null)
        )
    if q_tilde := question.statistic.function is None and question.statistic.name == "likelihood_ratio":
        if question.tail != "right":
            raise InputError('A limit with likelihood_ratio uses q-tilde, so `tail` must be "right".')
        if question.observed is not None:
            notes.append("`observed` was not used: q-tilde has another value at each tested point.")
        question = replace(question, observed=None, alternative=None)
    fitted = FittedModel(question)
    search = LimitSearch(fitted, calculator)
    if rough := search.run():
        notes.append(f"The error is above the precision asked for on the {_named(rough)}.")
    asymptotic = _listed(search.null + search.asymptotic)
    return Limit(
        **calculator.inversion_keys(),
        **conclude(search.tested, search.null, confidence_level),
        statistic="q_tilde" if q_tilde else question.statistic.name,
        ensemble=fitted.kind,
        observed=None if q_tilde else fitted.observed,
        parameter=search.name,
        null_value=search.null,
        confidence_level=confidence_level,
        upper_limit_asymptotic=asymptotic[OBSERVED],
        expected_asymptotic=asymptotic[:OBSERVED],
    ).noted(dict.fromkeys(notes, 1))


def conclude(tested: ClsScan, null: float, confidence_level: float) -> dict[str, Any]:
    """The keys of a limit that follow from its tested values. A run and a merge both end here."""
    level, end = 1 - confidence_level, math.log(tested.reach)
    x, errors = np.full((2, OBSERVED + 1), np.nan)
    beyond, missing = list[int](), list[int]()
    for curve in range(OBSERVED + any(point.observed is not None for point in tested.points)):
        readings = readings_of(tested, curve, null, level)
        if (found := crossing(readings, level, USUAL_SLOPE)) is None:
            (beyond if readings.allows(end) else missing).append(curve)
        elif found.x > end:
            beyond.append(curve)
        else:
            x[curve], errors[curve] = found.x, found.error
    # Expected limits that noise has put out of order get their mean.
    if (known := np.flatnonzero(np.isfinite(x[:OBSERVED]))).size:
        x[known] = scipy.optimize.isotonic_regression(x[known], weights=errors[known] ** -2).x
    limits, spreads = _listed(null + np.exp(x)), _listed(np.exp(x) * errors)
    warnings = [_named(beyond).join(tested.beyond.rsplit("{}", 1))] if beyond else []
    if missing:
        warnings.append(f"The toys did not find the {_named(missing)}. Allow more of them.")
    return {
        "upper_limit": limits[OBSERVED],
        "upper_limit_error": spreads[OBSERVED],
        "expected": limits[:OBSERVED],
        "expected_error": spreads[:OBSERVED],
        "points": [_point_keys(point) for point in sorted(tested.points, key=lambda point: point.value)],
        "warnings": warnings,
        "tallies": tested,
    }


def merge_limits(parts: Sequence[Limit]) -> dict[str, Any]:
    """Each part has tested values of its own, and the curves go through them all."""
    points = [point for part in parts for point in part.tallies.points]
    tested = replace(min((part.tallies for part in parts), key=lambda found: found.reach), points=points)
    return conclude(tested, parts[0].null_value, parts[0].confidence_level)


def _named(curves: list[int]) -> str:
    sigmas = ", ".join(f"{BAND_SIGMAS[curve]:+g}".replace("+0", "0") for curve in curves if curve != OBSERVED)
    names = ["observed limit"] * (OBSERVED in curves) + [f"expected limit at {sigmas} sigma"] * bool(sigmas)
    return " and the ".join(names)


def _listed(values: Any) -> list[Any]:
    return [None if math.isnan(value) else float(value) for value in values]


def _point_keys(point: ClsPoint) -> dict[str, Any]:
    rising = iter(sorted(filter(None, point.curves[:OBSERVED]), key=lambda found: found.value))
    expected = [found and next(rising) for found in point.curves[:OBSERVED]]
    return {
        "value": point.value,
        "observed": point.observed,
        **keys_of(point.curves[OBSERVED], "cls"),
        **keys_of(point.clsb, "clsb"),
        **keys_of(point.clb, "clb"),
        "expected": [found and found.value for found in expected],
        "expected_error": [found and found.error for found in expected],
    }
