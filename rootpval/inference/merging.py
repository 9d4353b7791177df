"""Combining independent runs of one analysis.

Estimates are averaged with weights proportional to their toys. Weights from their errors would favour
the parts that fluctuated low, since a small estimate of a tail comes with a small error.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rootpval._util import sizes
from rootpval._util.arrays import Floats
from rootpval.errors import InputError
from rootpval.inference.findings import (
    BOUND_CONFIDENCE,
    Distribution,
    Findings,
    Summary,
    ToyRows,
    p_value_keys,
    plain_upper_bound,
    significance,
)

# Different processors round the fit to the data differently.
_TOLERANCE = 1e-9
_SHARED = {
    "analysis": "analyses",
    "inputs": "input files",
    "point": "scan points",
    "statistic": "statistics",
    "tail": "tails",
    "ensemble": "ensembles",
    "proposal": "proposals",
}
MIXED = "mixed"


def merge_findings(named_parts: Iterable[tuple[str, Findings]]) -> Findings:
    """One result from several, each with a name for messages.

    Rows beyond the cap are dropped as the parts arrive, so a lazy iterable keeps memory flat.
    """
    names: list[str] = []
    parts: list[Findings] = []
    owners: dict[int, str] = {}
    room = sizes.MAX_STORED_TOYS
    for name, part in named_parts:
        if parts and (difference := _difference(parts[0], part)):
            raise InputError(f"Cannot merge {names[0]} and {name}: they have different {difference}.")
        claim_seeds(owners, name, part.summary.seeds)
        names.append(name)
        parts.append(first_rows(part, room))
        room -= len(parts[-1].rows.statistic)
    if not parts:
        raise InputError("There is nothing to merge.")
    if len(parts) == 1:
        return parts[0]
    _refuse_dilution(names, parts)
    y_null = _distribution([part.y_null for part in parts])
    assert y_null is not None
    return replace(
        parts[0],
        summary=_summary(parts),
        y_null=y_null,
        y_alternative=_distribution([part.y_alternative for part in parts]),
        y_null_fixed=_distribution([part.y_null_fixed for part in parts]),
        rows=_rows(parts),
    )


def claim_seeds(owners: dict[int, str], name: str, seeds: Iterable[int]) -> None:
    """Note in `owners` that the part `name` has these seeds, unless another has one of them."""
    for seed in seeds:
        if seed in owners:
            raise InputError(
                f"Cannot merge {owners[seed]} and {name}: both hold the toys of seed {seed}, "
                "which would count twice."
            )
        owners[seed] = name


def _close(one: Any, other: Any) -> bool:
    if one is None or other is None:
        return one is other
    return np.shape(one) == np.shape(other) and np.allclose(one, other, rtol=_TOLERANCE, atol=0)


def _difference(one: Findings, other: Findings) -> str | None:
    for key, plural in _SHARED.items():
        mine, theirs = getattr(one.summary, key), getattr(other.summary, key)
        if mine != theirs:
            return f"{plural} ({first_difference(mine, theirs)})"
    if not _close(one.summary.observed, other.summary.observed):
        return f"observed values ({one.summary.observed} and {other.summary.observed})"
    if (one.summary.p is None) != (other.summary.p is None):
        return "outcomes: only one has a p-value"
    for name in ("y_null", "y_alternative", "y_null_fixed"):
        mine, theirs = getattr(one, name), getattr(other, name)
        if not _close(mine and mine.edges, theirs and theirs.edges):
            return f"bins in {name}"
    return None


def first_difference(one: Any, other: Any, path: tuple[str, ...] = ()) -> str:
    if isinstance(one, dict) and isinstance(other, dict):
        for key in one | other:
            if one.get(key) != other.get(key):
                return first_difference(one.get(key), other.get(key), (*path, key))
    return f"at {'.'.join(path)!r}" if path else f"{one!r} and {other!r}"


def _estimate(part: Findings) -> tuple[float, float]:
    """p and its error as the toys gave them, before any bound took their place or a doubt was added."""
    summary, y = part.summary, part.y_null
    p, error = (0.0, 0.0) if summary.p_is_bound else (summary.p or 0.0, summary.p_error or 0.0)
    for index in np.flatnonzero(y.edges == summary.observed):
        if summary.p_is_bound:
            return float(y.tail[index]), float(y.tail_errors[index])
        if summary.failed_fits:
            return p, min(error, float(y.tail_errors[index]))
    return p, error


def _doubt(part: Findings) -> float:
    """The part of p's error that is the weight of failed fits. More toys do not shrink it."""
    error = part.summary.p_error
    return math.sqrt(1 - (_estimate(part)[1] / error) ** 2) * error if error and not _is_empty(part) else 0.0


def _is_empty(part: Findings) -> bool:
    """Whether it is a bound only because none of its plain toys reached the tail."""
    s = part.summary
    return s.p_is_bound and s.method == "plain" and not s.failed_fits and _estimate(part)[0] == 0


def _refuse_dilution(names: Sequence[str], parts: Sequence[Findings]) -> None:
    if any(part.summary.method != "plain" for part in parts):
        for name, part in zip(names, parts, strict=True):
            if _is_empty(part):
                raise InputError(
                    f"Cannot merge {name} with weighted toys: none of its plain toys reached the tail, so "
                    "they would only pull p down. Leave it out."
                )


def average(values: Any, errors: Any, toys: Sequence[int]) -> tuple[Floats, Floats]:
    """The mean over the first axis, weighted by `toys`, and its error for independent parts."""
    weights = np.asarray(toys, dtype=np.float64) / sum(toys)
    with np.errstate(under="ignore"):
        mean = (np.asarray(values).T * weights).sum(axis=-1)
        # hypot never squares, so it keeps errors below 1e-154.
        return mean, np.hypot.reduce(np.asarray(errors).T * weights, axis=-1)


def _mean(estimates: Iterable[tuple[float | None, float | None, int]]) -> tuple[Any, Any]:
    """Of (value, error, toys), over those that have a value. None twice if none has."""
    known = [(value, error or 0.0, toys) for value, error, toys in estimates if value is not None]
    if not known:
        return None, None
    mean, error = average(*zip(*known, strict=True))
    return float(mean), float(error)


def _distribution(found: Sequence[Distribution | None]) -> Distribution | None:
    parts = [part for part in found if part is not None]
    if not parts:
        return None
    toys = [part.toys for part in parts]
    per_bin = average([part.probabilities for part in parts], [part.errors for part in parts], toys)
    tail = average([part.tail for part in parts], [part.tail_errors for part in parts], toys)
    return Distribution(parts[0].edges, *per_bin, *tail, sum(toys))


def _p_keys(parts: Sequence[Findings]) -> dict[str, Any]:
    summaries = [part.summary for part in parts]
    if summaries[0].p is None:
        return {}
    if any(part.summary.p_is_bound and not _is_empty(part) for part in parts):
        # More toys of a kind that failed do not repair it. Each part bounds the same p, and so does the mean.
        sigmas = significance(1 - BOUND_CONFIDENCE) or 0.0
        uppers = [(s.p or 0.0) + (0.0 if s.p_is_bound else sigmas * (s.p_error or 0.0)) for s in summaries]
        bound, _ = _mean((upper, 0.0, s.toys) for upper, s in zip(uppers, summaries, strict=True))
        return p_value_keys(bound, bound, bound=True)
    p, error = _mean((*_estimate(part), part.summary.toys) for part in parts)
    if p == 0:
        bound = plain_upper_bound(sum(s.toys / s.toys_per_draw for s in summaries))
        return p_value_keys(bound, bound, bound=True)
    doubt, _ = _mean((_doubt(part), 0.0, part.summary.toys) for part in parts)
    return p_value_keys(p, math.hypot(error, doubt))


def _cls_keys(parts: Sequence[Findings]) -> dict[str, Any]:
    summaries = [part.summary for part in parts]
    toys = [(part.y_alternative or part.y_null).toys for part in parts]
    above, above_error = _mean((*_short(s, count), count) for s, count in zip(summaries, toys, strict=True))
    if above is None:
        return {}
    if above == 0:
        draws = sum(count / s.toys_per_draw for s, count in zip(summaries, toys, strict=True))
        above = above_error = plain_upper_bound(draws)
    keys = {"p_alternative": above, "p_alternative_error": above_error}
    below, below_error = _mean((*_cls_denominator(part), part.summary.toys) for part in parts)
    if not below:
        return keys | {"cls": None, "cls_error": None}
    cls = above / below
    return keys | {"cls": cls, "cls_error": math.hypot(above_error, cls * below_error) / below}


def _short(s: Summary, toys: int) -> tuple[float | None, float | None]:
    """`p_alternative` and its error, or zeros where it is the bound from toys that never fell short."""
    # A single draw that falls short also equals its error, but is a third of the bound.
    if (
        s.p_alternative
        and s.p_alternative == s.p_alternative_error
        and s.p_alternative * toys > 2 * s.toys_per_draw
    ):
        return 0.0, 0.0
    return s.p_alternative, s.p_alternative_error


def _cls_denominator(part: Findings) -> tuple[float, float]:
    """The null's probability on the other side from the tail. It has the ties, so it is not 1 - p."""
    s = part.summary
    if s.cls and s.p_alternative:
        value = s.p_alternative / s.cls
        relative = ((s.cls_error or 0.0) / s.cls) ** 2 - (
            (s.p_alternative_error or 0.0) / s.p_alternative
        ) ** 2
        return value, value * math.sqrt(max(relative, 0.0))
    # Without a ratio to undo, leaving out the ties errs towards a larger CLs.
    p, error = _estimate(part)
    return max(1 - p, 0.0), error


def _effective_toys(summaries: Sequence[Summary], keys: dict[str, Any]) -> float | None:
    """The count k of plain toys in the tail that has this error: error / p = sqrt((1 - p) / k)."""
    if all(s.effective_toys is None for s in summaries) or keys.get("p_is_bound"):
        return None
    p, error = keys.get("p", keys["p_partial"]), keys.get("p_error", keys["p_partial_error"])
    if p and error and p < 1:
        return float((1 - p) * (p / error) ** 2)
    return sum(s.effective_toys or 0.0 for s in summaries)


def _warnings(summaries: Sequence[Summary]) -> list[str]:
    counts = Counter(warning for s in summaries for warning in dict.fromkeys(s.warnings))
    warnings = [f"In {count} of {len(summaries)} parts: {warning}" for warning, count in counts.items()]
    if len(versions := sorted({s.version for s in summaries})) > 1:
        warnings.insert(0, f"The parts come from different versions of rootpval: {', '.join(versions)}.")
    if len({s.method for s in summaries}) > 1:
        warnings.insert(
            0, "The parts used different methods. Bins beyond the reach of some of them come out too low."
        )
    return warnings


def _summary(parts: Sequence[Findings]) -> Summary:
    summaries = [part.summary for part in parts]
    first = summaries[0]
    keys = _p_keys(parts) | _cls_keys(parts)
    for name in ("p_partial", "p_local"):
        keys[name], keys[f"{name}_error"] = _mean(
            (getattr(s, name), getattr(s, f"{name}_error"), s.toys) for s in summaries
        )
    local = keys["p_local"]
    keys["z_local"] = significance(local) if local else None
    keys["trials_factor"] = keys["p"] / local if local and "p" in keys and not keys["p_is_bound"] else None
    for name in ("toys", "evaluations", "failed_fits", "refitted", "tail_toys"):
        counts = [count for s in summaries if (count := getattr(s, name)) is not None]
        keys[name] = sum(counts) if counts else None
    for name in ("method", "fitter"):
        keys[name] = getattr(first, name) if len({getattr(s, name) for s in summaries}) == 1 else MIXED
    checks: dict[str, dict[str, Any]] = {}
    for s in summaries:
        for name, check in s.checks.items():
            if name not in checks or (checks[name]["passed"] and not check["passed"]):
                checks[name] = check
    seeds = [seed for s in summaries for seed in s.seeds]
    return replace(
        first,
        **keys,
        reason=f"Merged from {len(seeds)} runs.",
        seeds=seeds,
        toys_per_draw=max(s.toys_per_draw for s in summaries),
        effective_toys=_effective_toys(summaries, keys),
        checks=checks,
        warnings=_warnings(summaries),
        toys_tree_complete=all(s.toys_tree_complete for s in summaries),
    )


def first_rows(part: Findings, count: int) -> Findings:
    """The findings with no more than `count` rows of toys."""
    rows = part.rows
    if len(rows.statistic) <= count:
        return part
    # Copies, so that the rest can be freed.
    kept = ToyRows(
        rows.statistic[:count].copy(),
        rows.log_weight[:count].copy(),
        rows.status[:count].copy(),
        {name: column[:count].copy() for name, column in rows.parameters.items()},
    )
    return replace(part, rows=kept, summary=replace(part.summary, toys_tree_complete=False))


def _rows(parts: Sequence[Findings]) -> ToyRows:
    total = sum(part.summary.toys for part in parts)
    rows = [part.rows for part in parts]
    return ToyRows(
        statistic=np.concatenate([row.statistic for row in rows]),
        log_weight=np.concatenate(
            [part.rows.log_weight + math.log(part.summary.toys / total) for part in parts]
        ),
        status=np.concatenate([row.status for row in rows]),
        parameters={
            name: np.concatenate([row.parameters.get(name, np.full(len(row.status), np.nan)) for row in rows])
            for name in dict.fromkeys(name for row in rows for name in row.parameters)
        },
    )
