"""One test for each point of a grid, and the global p-value of the most significant point.

The measurements of a scan itself are named `local`, for that point, and `global`.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rootpval._util.arrays import Floats
from rootpval.errors import InputError
from rootpval.inference.calculator import ToyCalculator
from rootpval.inference.fitted_model import Question
from rootpval.inference.global_p import LEVEL_PRECISION, measure_global
from rootpval.inference.run import Measurements, is_rough, merged_tallies, p_keys
from rootpval.inference.scan_points import ScanPoints
from rootpval.results.grid import grid
from rootpval.results.report import label
from rootpval.results.run import Result
from rootpval.results.scan import Scan
from rootpval.toys.estimate import Estimate, weighted_mean
from rootpval.toys.measurement import ToyWork
from rootpval.toys.union import Level

_NAMED_FAILURES = 3


def scan(question: Question, calculator: ToyCalculator, axes: Mapping[str, Sequence[float]]) -> Scan:
    """A point that is refused is reported and left out. If all are, the first refusal is raised."""
    if not axes:
        raise InputError("There is no [scan] table. List the values of a fixed parameter there.")
    ordered = {name: sorted(map(float, values)) for name, values in axes.items()}
    points, notes = ScanPoints(question, grid(ordered), calculator), []
    own = ToyCalculator(calculator.options, calculator.runner.branch(0))
    tallies: Measurements = {}
    if (best := _most_significant(points.results)) is None:
        reason = "no point has a p-value"
    elif len(points.nulls) > 1:
        reason = "the null depends on the point, so no one experiment has a p-value at all of them"
    else:
        try:
            tallies = _measure(points, best, own)
            reason = tallies["global"].reason
        except InputError as refusal:
            reason, notes = "its toys were refused", [f"There is no global p-value. {refusal}"]
    errors = sorted(points.errors.items())
    failures = [{"index": i, "point": points.points[i], "error": error} for i, error in errors]
    first = next(filter(None, points.results))
    drawn = "local" in tallies and tallies["local"] is not tallies["global"]
    stored = {name: replace(found, work=ToyWork()) for name, found in tallies.items()}
    result = Scan(
        **calculator.keys() | vars(points.work + replace(own.work, toys=0)),
        **conclude(points.results, failures, stored),
        axes=ordered,
        bands=points.bands,
        statistic=first.statistic,
        tail=first.tail,
        ensemble=first.ensemble,
        confidence_level=calculator.options.confidence_level,
        nulls=len(points.nulls),
        reason=reason,
        global_toys=tallies["global"].work.toys if drawn else 0,
    )
    if drawn and is_rough(result, calculator.goal, slack=1.2):
        notes.append("The error of the global p-value is above the precision asked for.")
    return result.noted(dict.fromkeys(notes, 1))


def _measure(points: ScanPoints, best: int, calculator: ToyCalculator) -> Measurements:
    (members,), result, goal = points.nulls, points.results[best], calculator.goal
    assert result is not None
    local, target = result.tallies["null"].without_bins(), points.targets[best]
    if len(members) > 1 and not local.tail().is_bound and local.tail().value < 1:
        # The smallest of several noisy values is too small on average, so new toys measure it again.
        finer = replace(goal, precision=LEVEL_PRECISION * goal.precision)
        local = calculator.measure(target, finer, points.proposals[best]).without_bins()
    if (p := local.tail()).is_bound:
        local = replace(local, reason="the local p is a bound")
    elif len(members) == 1:
        local = replace(local, reason="there is only one point")
    elif p.value == 1:
        local = replace(local, reason="every local p-value is 1")
    else:
        assert target.threshold is not None
        targets, samples = [points.targets[i] for i in members], [points.samples[i] for i in members]
        union = measure_global(targets, samples, Level(p, members.index(best), target.threshold), calculator)
        return {"local": local, "global": union}
    return {"local": local, "global": local}


def _most_significant(results: Sequence[Result | None]) -> int | None:
    values = [math.inf if result is None or result.p is None else result.p for result in results]
    return int(np.argmin(values)) if min(values) < math.inf else None


def conclude(
    results: list[Result | None], failures: list[dict[str, Any]], tallies: Measurements
) -> dict[str, Any]:
    """The keys of a scan that follow from its toys. A run and a merge both end here."""
    index, union = _most_significant(results), tallies.get("global")
    best, p, local, warnings = None if index is None else results[index], None, None, []
    if best is not None:
        local = tallies.get("local", best.tallies["null"]).tail()
        p = union.tail() if union else None
    if union and p and local and (p.is_bound or local.is_bound):
        # No correlation of the points can give more than the sum of their tails.
        p = Estimate.bound(local.upper * (len(results) - len(failures)))
        cause = "the local one is" if local.is_bound else union.why_bound
        warnings.append(
            f"The global p-value is an upper bound, the local one times the points, because {cause}."
        )
    elif p and local and p.value < local.value:
        local = p  # These toys have measured a discrete tail anew, and no point's can exceed the union.
    if failures:
        warnings.append(f"{len(failures):,} of {len(results):,} points failed, and count for nothing here.")
    for failure in failures[:_NAMED_FAILURES]:
        warnings.append(f"At {label(failure['point'])}: {failure['error']}")
    counts = Counter(warning for result in results if result is not None for warning in result.warnings)
    return {
        **p_keys(p, local),
        "best_point": best and best.point,
        "method": union and union.method,
        "checks": union.checks if union else {},
        "warnings": warnings + [f"At {n:,} of {len(results):,} points: {text}" for text, n in counts.items()],
        "results": results,
        "failures": failures,
        "tallies": tallies,
    }


def merge_scans(parts: Sequence[Scan], results: list[Result | None]) -> dict[str, Any]:
    """The keys that the parts give together, with the merged `results` of their points."""
    failures = [failure for failure in parts[0].failures if results[failure["index"]] is None]
    tallies = merged_tallies([part.tallies for part in parts])
    reason = f"Merged from {sum(len(part.seeds) for part in parts)} scans."
    widest = max(parts, key=lambda part: part.nulls)
    whole = all(len(part.failures) == len(failures) for part in parts)
    if widest.nulls > 1 or "global" not in tallies:
        tallies, reason = {}, widest.reason
    # A part in which further points failed has searched less, and so has too small a global p-value.
    elif not whole or any(part.p is None or part.p_is_bound for part in parts):
        reason = "a part has only a bound, or none" if whole else "the parts lack different points"
        tallies = {"global": replace(tallies["global"], bound=1.0, cause=reason)}
    return conclude(results, failures, tallies) | {
        "reason": reason,
        "nulls": widest.nulls,
        "bands": _merged_bands(parts),
        "global_toys": sum(part.global_toys for part in parts),
    }


def _merged_bands(parts: Sequence[Scan]) -> Floats:
    """Each part counts with its toys of the alternative."""
    values, errors = np.stack([part.bands for part in parts], axis=-1).swapaxes(0, 1)
    alternatives = [[result and result.findings.y_alternative for result in part.results] for part in parts]
    toys = [[found.toys if found else 0 for found in row] for row in alternatives]
    with np.errstate(invalid="ignore"):  # A point without bands in any part stays NaN.
        weights = np.transpose(toys)[:, None] * ~np.isnan(values)
        return np.stack(weighted_mean(np.nan_to_num(values), np.nan_to_num(errors), weights), axis=1)
