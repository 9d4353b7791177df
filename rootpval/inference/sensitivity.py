"""The inverse questions: which values are 3 and 5 sigma, and what significance to expect."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from rootpval._util.arrays import Floats
from rootpval.inference.bands import finite
from rootpval.inference.calculator import ToyCalculator
from rootpval.inference.fitted_model import FittedModel, Question
from rootpval.inference.thresholds import DEVIATES, Threshold, ThresholdSearch, threshold_of
from rootpval.model.cells import Cells
from rootpval.results.sensitivity import Sensitivity, Tails
from rootpval.statistics.likelihood_ratio import LikelihoodRatio
from rootpval.toys.estimate import Estimate, TailCurve
from rootpval.toys.tuning import BAND_LEVELS, BAND_SIGMAS, FEWEST_PLAIN_TOYS, MEDIAN, ROUNDING

_SIGNIFICANCES = (3.0, 5.0)
# So many toys of the alternative over precision^2 make the outer bands' error in z about that precision.
_ALTERNATIVE_TOYS = 10
_CURVE_POINTS = 40


def sensitivity(question: Question, calculator: ToyCalculator) -> Sensitivity:
    calculator.options.refuse_proposal()
    fitted, goal = FittedModel(replace(question, observed=None)), calculator.goal
    target, levels = fitted.target(calculator.options), special.ndtr(-np.array(_SIGNIFICANCES)).tolist()
    bulk = calculator.sample(target, min(FEWEST_PLAIN_TOYS, goal.toys or math.inf))
    search = ThresholdSearch(target, calculator, bulk.values)
    tails = Tails([search.curve_around(p) for p in levels])
    if fitted.alternative_ensemble is not None:
        toys = goal.toys or max(_ALTERNATIVE_TOYS / goal.precision**2, FEWEST_PLAIN_TOYS)
        sample = calculator.sample(replace(target, ensemble=fitted.alternative_ensemble), toys)
        tails = replace(tails, alternative=np.sort(finite(sample.values)), failed=sample.failed / sample.toys)
        around = np.array([_around(tails, level) for level in BAND_LEVELS])
        for y in around[:, len(DEVIATES) // 2].tolist():
            # Quantiles that tie share their toys, and so stay in order.
            tied = [curve for curve in tails.quantiles if abs(curve.aim - y) <= curve.tolerance]
            tails.quantiles.append(tied[0] if tied else search.measure(y, around.ravel())[0])
    # With a free mass Wilks' theorem would give only local values.
    wilks = None if fitted.searched.size else fitted.wilks
    keys = conclude(tails, question.tail, [wilks.threshold(p) if wilks else None for p in levels])
    reached = [] if goal.toys else [row for row in keys["thresholds"] if not row["is_bound"]]
    rough = [row["z"] for row in reached if row["p_error"] > 1.5 * goal.precision * row["p"]]
    asimov = _asimov_value(fitted) if wilks else None
    return Sensitivity(
        **calculator.inversion_keys(),
        **keys,
        statistic=question.statistic.name,
        ensemble=fitted.kind,
        tail=question.tail,
        z_asymptotic=None if wilks is None or asimov is None else wilks.median_significance(asimov),
    ).noted({f"The error at {z:g} sigma is above the precision asked for.": 1 for z in rough})


def _asimov_value(fitted: FittedModel) -> float | None:
    binned, hypotheses = fitted.cells.binned, fitted.statistic.hypotheses
    if fitted.alternative is None or hypotheses is None:
        return None
    statistic = LikelihoodRatio(Cells(binned, []), hypotheses, fitted.statistic.fitter)
    return float(statistic(binned.asimov(fitted.alternative[None])).y[0])


def conclude(tails: Tails, side: str, asymptotic: Sequence[float | None]) -> dict[str, Any]:
    """The keys of a sensitivity that follow from its toys. A run and a merge both end here."""
    sign = 1 if side == "right" else -1
    thresholds = [
        _threshold(tails, curve, z, sign) | {"y_asymptotic": formula}
        for z, curve, formula in zip(_SIGNIFICANCES, tails.thresholds, asymptotic, strict=True)
    ]
    warnings = [
        f"No value was found to reach {row['z']:g} sigma. Any that does lies beyond {row['y']:zg}."
        for row in thresholds
        if row["is_bound"]
    ]
    expected = [_quantile(tails, band, sign) for band in range(len(tails.quantiles))]
    if any(row["is_bound"] for row in expected):
        warnings.append(
            "Some expected significances are lower bounds, as the null's toys did not measure them."
        )
    median = expected[MEDIAN] if expected else {}
    return {
        "thresholds": thresholds,
        "expected": expected,
        "z_expected": median.get("z"),
        "z_expected_error": median.get("z_error"),
        "z_expected_is_bound": median.get("is_bound", False),
        "curve": _curve([*tails.thresholds, *(c for c in tails.quantiles if c.bound is None)], sign),
        "warnings": warnings,
        "tallies": tails,
    }


def merge_sensitivities(parts: Sequence[Sensitivity]) -> dict[str, Any]:
    found, first = [part.tallies for part in parts], parts[0]
    alternative = np.sort(np.concatenate([tails.alternative for tails in found]))
    tails = Tails(
        [TailCurve.merged(curves) for curves in zip(*(tails.thresholds for tails in found), strict=True)],
        [TailCurve.merged(curves) for curves in zip(*(tails.quantiles for tails in found), strict=True)],
        alternative,
        sum(tails.failed * len(tails.alternative) for tails in found) / max(len(alternative), 1),
    )
    asymptotic = [row["y_asymptotic"] for row in first.thresholds]
    return conclude(tails, first.tail, asymptotic)


def _share(tails: Tails, share: float) -> Estimate:
    """Of the alternative's toys."""
    toys = len(tails.alternative)
    return Estimate(share, math.sqrt(max(share * (1 - share), 1 / toys) / toys), tails.failed)


def _around(tails: Tails, level: float) -> Floats:
    """The values that a quantile might as well have had, with its own in the middle."""
    levels = np.clip(level + DEVIATES * _share(tails, level).error, 0, 1)
    return np.asarray(np.quantile(tails.alternative, levels, method="inverted_cdf"))


def _threshold(tails: Tails, curve: TailCurve, z: float, sign: int) -> dict[str, Any]:
    found = threshold_of(curve, float(special.ndtr(-z)))
    power = _power(tails, found, curve.tolerance) if tails.alternative.size and not found.bound else None
    return {
        "z": z,
        "y": sign * found.y + 0.0,
        "y_error": None if found.bound else found.error,
        "p": found.p.value,
        "p_error": found.p.error,
        "is_bound": found.bound,
        "power": power and power.value,
        "power_error": power and power.error,
    }


def _quantile(tails: Tails, band: int, sign: int) -> dict[str, Any]:
    around, middle = _around(tails, BAND_LEVELS[band]), len(DEVIATES) // 2
    curve, y = tails.quantiles[band].at(around), float(around[middle])
    if curve.bound is not None:
        p = Estimate.bound(curve.bound)
    else:
        p = curve.estimate(middle)
        spread = p.value * math.sqrt(np.mean(np.log(curve.p / p.value) ** 2))
        p = Estimate(p.value if p.value < 1 - ROUNDING else 1.0, math.hypot(p.toy_error, spread), p.fit_error)
    return {
        "sigma": int(BAND_SIGMAS[band]),
        "y": sign * y + 0.0,
        "y_error": math.sqrt(np.mean((around - y) ** 2)),
        "p": p.value,
        "p_error": p.error,
        "z": p.z,
        "z_error": p.z_error,
        "is_bound": p.is_bound,
    }


def _power(tails: Tails, threshold: Threshold, tolerance: float) -> Estimate:
    cuts = threshold.y + DEVIATES * threshold.error - tolerance
    shares = 1 - np.searchsorted(tails.alternative, cuts) / len(tails.alternative)
    found = _share(tails, float(shares[len(shares) // 2]))
    spread = math.sqrt(np.mean((shares - found.value) ** 2))
    return replace(found, toy_error=math.hypot(found.toy_error, spread))


def _curve(curves: list[TailCurve], sign: int) -> list[dict[str, Any]]:
    """Each stretch comes from the toys that were aimed at its end."""
    rows, start = [], -math.inf
    spacing = (max(curve.aim for curve in curves) - curves[0].y[0]) / _CURVE_POINTS
    for curve in sorted(curves, key=lambda curve: curve.aim):
        for index, y in enumerate(curve.y.tolist()):
            is_due = y == curve.aim or y > start + spacing
            if is_due and start < y <= curve.aim and (p := curve.estimate(index)).error < 0.5 * p.value:
                rows.append({"y": sign * y + 0.0, "p": p.value, "p_error": p.error})
                start = y
    return rows
