"""The inverse questions: which values are 3 and 5 sigma, and what significance to expect."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from rootpval._util.arrays import Floats
from rootpval.inference.findings import significance
from rootpval.inference.limits.ledger import Account, Ledger
from rootpval.inference.limits.thresholds import (
    DEVIATES,
    Tail,
    Threshold,
    find_threshold,
    measure_tail,
    tail_of_sample,
)
from rootpval.inference.options import Options
from rootpval.inference.problem import Problem, Question
from rootpval.model.cells import Cells
from rootpval.parallel.runner import Runner
from rootpval.statistics.likelihood_ratio import LikelihoodRatio

SIGNIFICANCES = (3.0, 5.0)
SIGMAS = (-2, -1, 0, 1, 2)

_FIRST_TOYS = 1000
# So many toys of the alternative over precision^2 make the outer bands' error in z about that precision.
_ALTERNATIVE_TOYS = 10
_CURVE_POINTS = 40


@dataclass(frozen=True, kw_only=True)
class SensitivitySummary(Account):
    """The JSON object of a sensitivity.

    Attributes
    ----------
    thresholds
        For each `z`: the first value `y` that reaches it and its true `p`, the `power` (the alternative's
        chance to get there), each with an `_error`; `is_bound`; and `y_asymptotic`.
    expected
        For each quantile under the alternative, at `sigma` standard deviations: `y`, `p` and `z`, each with
        an `_error`, and `is_bound`. It is empty without an alternative.
    z_expected, z_expected_error, z_expected_is_bound
        Those of the median.
    z_asymptotic
        The median by the Asimov data, where a formula exists.
    curve
        The null's tail: `y`, `p` and `p_error`.
    """

    tail: str
    thresholds: list[dict[str, Any]]
    expected: list[dict[str, Any]]
    z_expected: float | None
    z_expected_error: float | None
    z_expected_is_bound: bool
    z_asymptotic: float | None
    curve: list[dict[str, Any]]


def find_sensitivity(
    question: Question, options: Options, runner: Runner, stamp: dict[str, Any]
) -> SensitivitySummary:
    problem = Problem(replace(question, observed=None))
    ledger, sign = Ledger(problem, options, runner), problem.sign
    bulk = ledger.values(ledger.trial, min(_FIRST_TOYS, options.toys or _FIRST_TOYS))[0]
    lowest = float(bulk[len(bulk) // 50])
    known = tail_of_sample(bulk, np.full(len(bulk), -math.log(len(bulk))), ledger.trial)
    thresholds, tails = [], []
    for z in SIGNIFICANCES:
        threshold, tail, known = find_threshold(ledger, float(special.ndtr(-z)), known, lowest)
        thresholds.append(threshold)
        tails.append(tail)

    alternative, expected = None, []
    if problem.alternative is not None:
        trial = replace(ledger.trial, ensemble=problem.ensemble(alternative=True))
        toys = options.toys or max(_ALTERNATIVE_TOYS / options.precision**2, _FIRST_TOYS)
        alternative = _Alternative(ledger, *ledger.values(trial, toys))
        expected = [alternative.quantile(sigma, lowest) for sigma in SIGMAS]
        tails += alternative.tails()
    median, formula = expected[2] if expected else {}, _Formula(problem)
    rows = [
        _threshold_keys(z, threshold, sign, alternative) | {"y_asymptotic": formula.threshold(z)}
        for z, threshold in zip(SIGNIFICANCES, thresholds, strict=True)
    ]
    return SensitivitySummary(
        **stamp,
        **ledger.keys(),
        statistic=question.statistic.name,
        tail=question.tail,
        warnings=_warnings(rows, expected, options),
        thresholds=rows,
        expected=expected,
        z_expected=median.get("z"),
        z_expected_error=median.get("z_error"),
        z_expected_is_bound=median.get("is_bound", False),
        z_asymptotic=formula.median(),
        curve=_curve(tails, lowest, sign),
    )


class _Alternative:
    """Plain toys of the alternative in order, of which the share `failed` may belong anywhere."""

    def __init__(self, ledger: Ledger, values: Floats, failed: float) -> None:
        self.ledger, self.values, self.failed = ledger, values, failed
        self._measured: dict[float, tuple[Tail, tuple[float, float, bool]]] = {}

    def _error(self, share: float) -> float:
        toys = len(self.values)
        return math.hypot(math.sqrt(max(share * (1 - share), 1 / toys) / toys), self.failed)

    def _around(self, sigma: float) -> Floats:
        """The values that a quantile might as well have had, with its own in the middle."""
        level = float(special.ndtr(sigma))
        levels = np.clip(level + DEVIATES * self._error(level), 0, 1)
        return np.asarray(np.quantile(self.values, levels, method="inverted_cdf"))

    def quantile(self, sigma: int, lowest: float) -> dict[str, Any]:
        around = self._around(sigma)
        y = float(around[len(around) // 2])
        tolerance = self.ledger.trial.statistic.tolerance(y)
        # Quantiles that tie share their toys, and so stay in order.
        aim = next((aim for aim in self._measured if abs(aim - y) <= tolerance), y)
        if aim not in self._measured:
            edges = np.concatenate([self._around(other) for other in SIGMAS])
            tail, estimate = measure_tail(self.ledger, y, edges, min(lowest, y))
            self._measured[aim] = tail, estimate.p_value()
        tail, (p, p_error, bound) = self._measured[aim]
        p = 1.0 if p > 1 - 1e-11 else p
        z, z_error = significance(p), None
        if not bound:
            others = tail.p[np.searchsorted(tail.y, around)]
            others = np.where(others > 0, others, p)
            p_error = p * math.hypot(p_error / p, math.sqrt(np.mean(np.log(others / p) ** 2)))
            z_error = (
                None if z is None else p_error / p * math.exp(math.log(p) + z * z / 2) * math.sqrt(math.tau)
            )
        return {
            "sigma": sigma,
            "y": self.ledger.problem.sign * y + 0.0,
            "y_error": math.sqrt(np.mean((around - y) ** 2)),
            "p": p,
            "p_error": p_error,
            "z": z,
            "z_error": z_error,
            "is_bound": bound,
        }

    def tails(self) -> list[Tail]:
        return [tail for tail, (*_, bound) in self._measured.values() if not bound]

    def power(self, threshold: Threshold) -> tuple[float, float]:
        cuts = threshold.y + DEVIATES * threshold.error - self.ledger.trial.statistic.tolerance(threshold.y)
        shares = 1 - np.searchsorted(self.values, cuts) / len(self.values)
        share = float(shares[len(shares) // 2])
        return share, math.hypot(self._error(share), math.sqrt(np.mean((shares - share) ** 2)))


def _threshold_keys(
    z: float, found: Threshold, sign: int, alternative: _Alternative | None
) -> dict[str, Any]:
    power = (None, None) if alternative is None or found.bound else alternative.power(found)
    return {
        "z": z,
        "y": sign * found.y + 0.0,
        "y_error": None if found.bound else found.error,
        "p": found.p,
        "p_error": found.p_error,
        "is_bound": found.bound,
        "power": power[0],
        "power_error": power[1],
    }


class _Formula:
    def __init__(self, problem: Problem) -> None:
        self.problem, self.wilks = problem, None if problem.searched.size else problem.wilks

    def threshold(self, z: float) -> float | None:
        return None if self.wilks is None else self.wilks.threshold(special.ndtr(-z))

    def median(self) -> float | None:
        problem, binned, hypotheses = (
            self.problem,
            self.problem.cells.binned,
            self.problem.statistic.hypotheses,
        )
        if self.wilks is None or problem.alternative is None or hypotheses is None:
            return None
        ratio = LikelihoodRatio(Cells(binned, []), hypotheses, problem.statistic.fitter)
        return self.wilks.median_significance(float(ratio(binned.asimov(problem.alternative[None])).y[0]))


def _curve(tails: list[Tail], lowest: float, sign: int) -> list[dict[str, Any]]:
    """Each stretch comes from the toys that were aimed at its end."""
    rows, start = [], -math.inf
    spacing = (max(tail.aim for tail in tails) - lowest) / _CURVE_POINTS
    for tail in sorted(tails, key=lambda tail: tail.aim):
        for y, p, error in zip(tail.y.tolist(), tail.p.tolist(), tail.errors.tolist(), strict=True):
            if start < y <= tail.aim and (y == tail.aim or y > start + spacing) and error < 0.5 * p:
                rows.append({"y": sign * y + 0.0, "p": p, "p_error": error})
                start = y
    return rows


def _warnings(
    thresholds: list[dict[str, Any]], expected: list[dict[str, Any]], options: Options
) -> list[str]:
    warnings = []
    for row in thresholds:
        if row["is_bound"]:
            warnings.append(
                f"No value was found to reach {row['z']:g} sigma. Any that does lies beyond {row['y']:g}."
            )
        elif options.toys is None and row["p_error"] > 1.5 * options.precision * row["p"]:
            warnings.append(f"The error at {row['z']:g} sigma is above the precision asked for.")
    if any(row["is_bound"] for row in expected):
        warnings.append(
            "Some expected significances are lower bounds, as the null's toys did not measure them."
        )
    return warnings
