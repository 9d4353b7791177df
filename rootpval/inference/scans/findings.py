"""What a scan found, as plain data."""

import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rootpval._util.arrays import Floats
from rootpval._util.sizes import MAX_STORED_TOYS
from rootpval.inference.findings import Findings

# Keys of the points' summaries that are gathered into maps. Each has a key NAME_error too.
MEASURED = ("p", "z", "p_alternative", "cls")
# The quantiles of CLs over toys of the null, from -2 to +2 standard deviations.
BANDS = tuple(f"cls_expected_{band}" for band in ("m2", "m1", "median", "p1", "p2"))
GOOD, BOUND, FAILED = range(3)

_STORED_ROWS = 500_000
_NAMED_FAILURES = 3


@dataclass(frozen=True, kw_only=True)
class ScanSummary:
    """The JSON object of a scan, without its maps. None stands for what does not apply.

    Attributes
    ----------
    axes
        The values of each scanned parameter, ascending. In the order of points, the last varies fastest.
    p, p_error, z, z_error
        The global p-value. With `p_is_bound`, p is an upper bound.
    best_point, p_local, p_local_error, z_local
        The most significant point and its p-value, which with `p_local_is_bound` is an upper bound.
    method, reason
        The sampler of the global p-value and what it did, or why there is no such value.
    nulls
        How many different nulls the points have.
    toys, global_toys
        Generated under the null for the points, shared ones counted once, and for the global p-value.
    failures
        For each point that has no result, a dict of `index`, `point` and `error`.
    """

    title: str = ""
    axes: dict[str, list[float]]
    p: float | None = None
    p_error: float | None = None
    p_is_bound: bool = False
    z: float | None = None
    z_error: float | None = None
    best_point: dict[str, float] | None = None
    p_local: float | None = None
    p_local_error: float | None = None
    p_local_is_bound: bool = False
    z_local: float | None = None
    trials_factor: float | None = None
    method: str | None = None
    reason: str
    statistic: str
    tail: str
    ensemble: str
    confidence_level: float
    nulls: int
    seed: int
    seeds: list[int]
    toys: int
    global_toys: int = 0
    evaluations: int
    failed_fits: int
    failures: list[dict[str, Any]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    analysis: dict[str, Any] = field(default_factory=dict)
    inputs: dict[str, str] = field(default_factory=dict)
    version: str = ""


@dataclass(frozen=True)
class ScanFindings:
    """Everything that a scan reports.

    Attributes
    ----------
    points
        None where a point failed.
    bands : (points, 2, 5)
        The expected CLs quantiles and their errors. NaN where there are none.
    """

    summary: ScanSummary
    points: Sequence[Findings | None]
    bands: Floats

    def columns(self) -> dict[str, Floats]:
        """Each quantity that some point has, by point. NaN where it is missing."""
        summaries = [None if point is None else point.summary for point in self.points]
        names = ["observed", "p_asymptotic", *(name + end for name in MEASURED for end in ("", "_error"))]
        found = {name: np.array([getattr(s, name, None) for s in summaries], dtype=float) for name in names}
        for band, name in enumerate(BANDS):
            found[name], found[f"{name}_error"] = self.bands[:, :, band].T
        status = [FAILED if s is None else BOUND if s.p_is_bound else GOOD for s in summaries]
        known = {name: values for name, values in found.items() if not np.isnan(values).all()}
        return known | {"status": np.array(status, dtype=float)}


def grid(axes: Mapping[str, Sequence[float]]) -> list[dict[str, float]]:
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def rows_per_point(points: int) -> int:
    """How many toys each point keeps as rows."""
    return min(_STORED_ROWS // points, MAX_STORED_TOYS)


def is_logarithmic(values: Sequence[float]) -> bool:
    """Whether ascending values are spaced clearly more evenly in their logarithms."""
    if len(values) < 3 or values[0] <= 0:
        return False
    plain, logarithmic = (np.std(steps) / np.mean(steps) for steps in np.diff([values, np.log(values)]))
    return bool(logarithmic < 0.5 * plain and plain > 1e-6)


def bin_edges(values: Sequence[float]) -> Floats:
    """A bin around each of these ascending values, ending halfway to its neighbours."""
    if len(values) == 1:
        return np.asarray(values[0] + np.array([-0.5, 0.5]) * (abs(values[0]) or 1))
    logarithmic = is_logarithmic(values)
    x = np.log(values) if logarithmic else np.array(values)
    padded = np.r_[2 * x[0] - x[1], x, 2 * x[-1] - x[-2]]
    edges: Floats = (padded[1:] + padded[:-1]) / 2
    return np.asarray(np.exp(edges)) if logarithmic else edges


def label(point: Mapping[str, float]) -> str:
    return ", ".join(f"{name} = {value:g}" for name, value in point.items())


def most_significant(points: Sequence[Findings | None]) -> int | None:
    """The point with the smallest p-value."""
    values = [math.inf if point is None or point.summary.p is None else point.summary.p for point in points]
    return int(np.argmin(values)) if min(values) < math.inf else None


def warnings_of(points: Sequence[Findings | None], failures: Sequence[Mapping[str, Any]]) -> list[str]:
    """The points' failures and warnings, counted."""
    warnings = [f"At {label(f['point'])}: {f['error']}" for f in failures[:_NAMED_FAILURES]]
    if failures:
        warnings.insert(0, f"{len(failures):,} of {len(points):,} points failed, and count for nothing here.")
    counts = Counter(warning for point in points if point is not None for warning in point.summary.warnings)
    return warnings + [f"At {count:,} of {len(points):,} points: {text}" for text, count in counts.items()]
