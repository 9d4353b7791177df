"""Tallies for results of format 1, which stored only what followed from them.

Where a number cannot be recovered, it is taken on the side that claims less.
"""

import math
import re
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from rootpval.results.base import ToyResult
from rootpval.results.limit import ClsPoint, ClsScan, Limit
from rootpval.results.run import Result
from rootpval.results.scan import Scan
from rootpval.results.sensitivity import Sensitivity, Tails
from rootpval.toys.estimate import Estimate, TailCurve
from rootpval.toys.measurement import Distribution, Measurement
from rootpval.toys.tally import Tally, log_moments
from rootpval.toys.tuning import BOUND_CONFIDENCE

# Warnings that follow from the tallies, and so are made anew by a merge.
_CONCLUDED = re.compile(
    "upper bound|fell short|miss other parts|did not find the|, which is below the|, below the|, short of the"
    "|No value was found|are lower bounds|^At |points failed"
)
_BEYOND = re.compile("(.*(?:below|short of) the) (?:observed|expected) limit[^.]*(.*)")


def migrated(result: ToyResult) -> Any:
    migrations: dict[str, Any] = {"run": _run, "scan": _scan, "limit": _limit, "sensitivity": _sensitivity}
    return migrations[result.kind](result)


def _notes(result: ToyResult) -> dict[str, int]:
    counted = (re.fullmatch(r"(?:In (\d+) of \d+ parts: )?(.*)", text, re.DOTALL) for text in result.warnings)
    return {found[2]: int(found[1] or 1) for found in counted if found and not _CONCLUDED.search(found[2])}


def _tail(result: ToyResult, p: float, error: float | None, toys: int) -> Measurement:
    """If fits failed, the whole error may come from them."""
    error = error or 0.0
    return Measurement(Tally.of_tail(p, error, toys, toys, error if result.failed_fits else 0), "importance")


def _binned(
    found: Distribution, sign: int, per_draw: int, p: float = 0, error: float = 0, doubt: float = 0
) -> Measurement:
    units = max(found.toys // per_draw, 2)
    bins = log_moments(found.probabilities[::sign], found.errors[::sign], units)
    squares = log_moments(found.tail[::sign], found.tail_errors[::sign], units)[1]
    tally = replace(Tally.of_tail(p, error, units, found.toys, doubt), bins=bins, tail_squares=squares)
    return Measurement(tally, "plain", sign * found.edges[::sign] + 0.0, plain_toys=units)


def _null(run: Result) -> Measurement:
    found, doubt = run.findings.y_null, 0.0
    p, error = run.p or run.p_partial or 0.0, run.p_error or run.p_partial_error or 0.0
    at = np.flatnonzero(found.edges == run.observed)
    counted = (float(found.tail[at[0]]), float(found.tail_errors[at[0]])) if at.size else (0.0, 0.0)
    if run.p_is_bound:
        p, error = counted
    elif run.failed_fits and 0 <= counted[1] < error:
        error, doubt = counted[1], error * math.sqrt(1 - (counted[1] / error) ** 2)
    null = _binned(found, run.sign, run.toys_per_draw, p, error, doubt)
    # Only the bound of plain toys that never reached the tail follows from their number.
    stated = run.p_is_bound and (run.method != "plain" or run.failed_fits or p or (run.p or 0) < 1 / run.toys)
    return replace(
        null,
        tally=replace(null.tally, tail_toys=run.tail_toys or 0),
        method=str(run.method),
        threshold=None if run.observed is None else run.sign * run.observed,
        checks=run.checks,
        coverage="part" if run.p_partial is not None else "tail" if run.proposal == "best_fit" else "all",
        plain_toys=null.plain_toys if run.method == "plain" else 0,
        fitter=run.fitter,
        bound=run.p if stated else None,
        cause="a part has only a bound" if stated else "",
    )


def _clsb(run: Result, p: float, alternative: Tally) -> Measurement:
    error, units = run.p_alternative_error or 0.0, alternative.units
    doubt = error
    # A single draw that falls short also equals its error, but is a third of the bound.
    if p == error and p * units > 2:
        # The bound was that of 1 / hypot(1 / units, failed weight) toys.
        spread = math.log1p(-min(p, 1 - 1e-16)) / math.log1p(-BOUND_CONFIDENCE)
        p, error, doubt = 0, 0, math.sqrt(max(spread**2 - units**-2, 0))
    tally = Tally.of_tail(p, error, units, alternative.toys, doubt if run.failed_fits else 0)
    return Measurement(tally, "plain", plain_toys=units)


def _run(run: Result) -> Result:
    findings, tallies = run.findings, {"null": _null(run)}
    if findings.y_null_fixed is not None:
        tallies["fixed"] = _binned(findings.y_null_fixed, run.sign, 1)
    if run.p_local is not None:
        tallies["local"] = _tail(run, run.p_local, run.p_local_error, run.toys)
    if findings.y_alternative is not None:
        tallies["alternative"] = _binned(findings.y_alternative, run.sign, run.toys_per_draw)
    if (clsb := run.p_alternative) is not None:
        tallies["clsb"] = _clsb(run, clsb, tallies["alternative"].tally)
        if run.cls:
            variance = ((run.cls_error or 0) / run.cls) ** 2 - ((run.p_alternative_error or 0) / clsb) ** 2
            clb = clsb / run.cls
            tallies["clb"] = _tail(run, clb, clb * math.sqrt(max(variance, 0)), run.toys)
    is_bound = bool(clsb) and not tallies["clsb"].tally.tail_toys
    run = replace(run, p_alternative_is_bound=is_bound, cls_is_bound=is_bound and run.cls is not None)
    return replace(run, tallies=tallies, notes=_notes(run))


def _scan(scan: Scan) -> Scan:
    tallies, toys = {}, scan.global_toys or scan.toys
    if scan.p is not None and scan.p_local is not None:
        tallies["global"] = replace(_tail(scan, scan.p, scan.p_error, toys), method=scan.method or "plain")
        if scan.p_is_bound:
            tallies["global"] = replace(tallies["global"], bound=1.0, cause="a part has only a bound")
        else:
            tallies["local"] = _tail(scan, scan.p_local, scan.p_local_error, toys)
    results = [None if result is None else _run(result) for result in scan.results]
    return replace(scan, tallies=tallies, notes=_notes(scan), results=results)


def _limit(limit: Limit) -> Limit:
    def estimate(value: float | None, error: float | None) -> Estimate | None:
        if value is None or error is None:
            return None
        doubt = error if limit.failed_fits else 0.0
        return Estimate.bound(value) if error >= value > 0 else Estimate(value, error, doubt)

    points = []
    for row in limit.points:
        cls, clsb, clb = (estimate(row[name], row[f"{name}_error"]) for name in ("cls", "clsb", "clb"))
        curves = [*map(estimate, row["expected"], row["expected_error"]), cls]
        points.append(ClsPoint(row["value"], curves, None, row["observed"], clsb, clb))
    tested = ClsScan(points)
    for found in filter(None, map(_BEYOND.match, limit.warnings)):
        reach = max(point.value for point in points) - limit.null_value
        tested = ClsScan(points, reach, f"{found[1]} {{}}{found[2]}")
    observed = None if limit.statistic == "q_tilde" or not points else points[0].observed
    return replace(limit, observed=observed, tallies=tested, notes=_notes(limit))


def _sensitivity(found: Sensitivity) -> Sensitivity:
    """Its curves join the stored points, and its toys of the alternative are spread between the quantiles."""
    sign = 1 if found.tail == "right" else -1
    rows = [row for row in (*found.curve, *found.expected, *found.thresholds) if not row.get("is_bound")]
    # Of a count, a tail from between two values is that of the higher one.
    whole = all(float(row["y"]).is_integer() for row in (*found.expected, *found.thresholds))
    known = {(np.ceil if whole else float)(sign * row["y"]): (row["p"], row["p_error"]) for row in rows}
    known = known or {0.0: (1.0, 0.0)}
    y, p, errors = np.array([(value, *known[value]) for value in sorted(known)]).T

    def curve(row: dict[str, Any]) -> TailCurve:
        # The same toys stand behind all its curves, so that each part counts as much as its run drew.
        toys = max(found.toys // (len(found.thresholds) + len(found.expected)), 1)
        share = row["p_error"] / row["p"] * bool(found.failed_fits)
        bound = row["p"] if row["is_bound"] else None
        return TailCurve(y, p, errors, sign * row["y"], toys, 0.0, share, bound)

    alternative = np.empty(0)
    if found.expected:
        quantiles, median = [sign * row["y"] for row in found.expected], found.expected[2]
        toys = (0.63 * (quantiles[3] - quantiles[1]) / max(median["y_error"], 1e-9)) ** 2
        sigmas = special.ndtri(np.linspace(0, 1, int(np.clip(toys, 100, min(found.toys, 100_000))) + 2)[1:-1])
        ends = 4 * quantiles[0] - 3 * quantiles[1], 4 * quantiles[4] - 3 * quantiles[3]
        alternative = np.interp(sigmas, [-5, -2, -1, 0, 1, 2, 5], [ends[0], *quantiles, ends[1]])
        alternative = alternative.round() if whole else alternative
    thresholds, expected = list(map(curve, found.thresholds)), list(map(curve, found.expected))
    tails = Tails(thresholds, expected, alternative, found.failed_fits / found.evaluations)
    return replace(found, tallies=tails, notes=_notes(found))
