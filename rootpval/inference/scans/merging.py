"""Combining independent scans of one analysis."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rootpval.errors import InputError
from rootpval.inference.findings import Findings, p_value_keys, significance
from rootpval.inference.merging import (
    MIXED,
    average,
    claim_seeds,
    first_difference,
    first_rows,
    merge_findings,
)
from rootpval.inference.scans.findings import (
    ScanFindings,
    ScanSummary,
    grid,
    label,
    most_significant,
    rows_per_point,
    warnings_of,
)
from rootpval.inference.scans.global_p import bound_keys

_SHARED = {"analysis": "analyses", "inputs": "input files", "axes": "grids", "confidence_level": "levels"}


def merge_scans(named_parts: Iterable[tuple[str, ScanFindings]]) -> ScanFindings:
    """One scan from several, each with a name for messages. A point counts from the parts that have it."""
    names: list[str] = []
    parts: list[ScanFindings] = []
    owners: dict[int, str] = {}
    for name, part in named_parts:
        for key, plural in _SHARED.items() if parts else ():
            if (mine := getattr(parts[0].summary, key)) != (theirs := getattr(part.summary, key)):
                difference = first_difference(mine, theirs)
                raise InputError(
                    f"Cannot merge {names[0]} and {name}: they have different {plural} ({difference})."
                )
        claim_seeds(owners, name, part.summary.seeds)
        names.append(name)
        parts.append(_slimmed(part, parts))
    if len(parts) == 1:
        return parts[0]

    first = parts[0].summary
    points: list[Findings | None] = []
    bands = np.full_like(parts[0].bands, np.nan)
    for index, point in enumerate(grid(first.axes)):
        have = {i: found for i, part in enumerate(parts) if (found := part.points[index]) is not None}
        named = ((f"{names[i]} at {label(point)}", found) for i, found in have.items())
        points.append(merge_findings(named) if have else None)
        if toys := [found.y_alternative.toys for found in have.values() if found.y_alternative is not None]:
            values, errors = np.array([parts[i].bands[index] for i in have]).swapaxes(0, 1)
            bands[index] = average(values, errors, toys)

    summaries = [part.summary for part in parts]
    failures = [failure for failure in first.failures if points[failure["index"]] is None]
    keys = _global_keys(summaries, points)
    keys["warnings"] = [*keys.get("warnings", ()), *warnings_of(points, failures)]
    for name in ("toys", "global_toys", "evaluations", "failed_fits"):
        keys[name] = sum(getattr(summary, name) for summary in summaries)
    summary = replace(first, **keys, seeds=list(owners), failures=failures)
    return ScanFindings(summary, points, bands)


def _slimmed(part: ScanFindings, earlier: Sequence[ScanFindings]) -> ScanFindings:
    """Without the rows beyond each point's cap, and without copies of what an earlier part holds."""
    points, analysis = list(part.points), (earlier[0] if earlier else part).summary.analysis
    for index, found in enumerate(points):
        before = [other for scan in earlier if (other := scan.points[index]) is not None]
        if found is not None and before:
            room = rows_per_point(len(points)) - sum(len(other.rows.statistic) for other in before)
            summary = replace(found.summary, analysis=analysis)
            points[index] = first_rows(
                replace(found, summary=summary, channels=before[0].channels), max(room, 0)
            )
    return replace(part, points=points)


def _global_keys(summaries: Sequence[ScanSummary], points: Sequence[Findings | None]) -> dict[str, Any]:
    """Each part has measured the local and the global p-value with toys that did not choose the point."""
    best = most_significant(points)
    if best is None or (found := points[best]) is None:
        return {}
    local, alive = found.summary, sum(point is not None for point in points)
    keys: dict[str, Any] = {
        **dict.fromkeys(("p", "p_error", "z", "z_error", "trials_factor", "method")),
        "p_is_bound": False,
        "best_point": local.point,
        "p_local": local.p,
        "p_local_error": local.p_error,
        "p_local_is_bound": local.p_is_bound,
        "z_local": local.z,
    }
    if max(s.nulls for s in summaries) > 1:
        return keys | {"reason": max(summaries, key=lambda s: s.nulls).reason}
    # A part in which further points failed has searched less, and so has too small a global p-value.
    whole = all(len(points) - len(s.failures) == alive for s in summaries)
    if not whole or any(s.p is None or s.p_is_bound for s in summaries):
        assert local.p is not None and local.p_error is not None
        cause = "a part has only a bound, or none" if whole else "the parts lack different points"
        error = 0.0 if local.p_is_bound else local.p_error
        return keys | bound_keys(local.p, error, alive, cause) | {"reason": cause}
    toys = [s.global_toys or s.toys for s in summaries]
    values, errors = [(s.p, s.p_local) for s in summaries], [(s.p_error, s.p_local_error) for s in summaries]
    (p, level), (error, level_error) = (pair.tolist() for pair in average(values, errors, toys))
    methods = {s.method for s in summaries}
    return {
        **keys,
        **p_value_keys(p, error),
        "p_local": level,
        "p_local_error": level_error,
        "z_local": significance(level),
        "trials_factor": p / level,
        "method": methods.pop() if len(methods) == 1 else MIXED,
        "reason": f"Merged from {sum(len(s.seeds) for s in summaries)} scans.",
    }
