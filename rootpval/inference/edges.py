"""Bins for the statistic. They do not depend on the seed, so that separate runs can be merged."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rootpval._util.arrays import Floats
from rootpval.inference.calculator import ToyCalculator
from rootpval.inference.options import Toys
from rootpval.parallel.runner import Runner
from rootpval.toys.measurement import ToyWork
from rootpval.toys.target import Target

_BINS = 36
_SURVEY_TOYS, _SURVEY_SEED = 200, 1007_1727


@dataclass(frozen=True)
class Survey:
    """Edges of the signed statistic, and the evaluations that went into choosing them."""

    edges: Floats
    work: ToyWork


def survey(target: Target[Any], alternative: Any, y_edges: Sequence[float] | None) -> Survey:
    """Bins that hold the distributions under the target's ensemble and the `alternative`, if there is one."""
    threshold, ensembles = target.threshold, [] if alternative is None else [alternative]
    if y_edges is not None:
        tolerance = 2 * float(target.statistic.tolerance(threshold or 0))
        return Survey(_given_edges([target.sign * edge for edge in y_edges], threshold, tolerance), ToyWork())
    from_zero = target.statistic.hypotheses is not None and target.sign > 0
    samples = [np.empty(0)]
    for ensemble in ensembles if from_zero else [*ensembles, target.ensemble]:
        surveyed = replace(target, ensemble=ensemble, audited=False)
        with Runner(_SURVEY_SEED) as runner:
            samples.append(ToyCalculator(Toys(), runner.branch(2**31)).sample(surveyed, _SURVEY_TOYS).values)
    sample = np.concatenate(samples)
    work, sample = ToyWork(evaluations=len(sample)), sample[np.isfinite(sample)]
    if from_zero:
        return Survey(_edges_from_zero(threshold, 1.3 * sample.max(initial=14)), work)
    return Survey(_edges_around(sample if sample.size else np.zeros(1), threshold), work)


def _rounded(width: float) -> float:
    """Two digits are the same on every machine."""
    return float(f"{width:.1e}")


def _given_edges(edges: Sequence[float], threshold: float | None, tolerance: float) -> Floats:
    """A user's edges, in order, with the threshold among them."""
    if threshold is None:
        return np.sort(edges)
    return np.union1d([edge for edge in edges if abs(edge - threshold) > tolerance], [threshold])


def _edges_from_zero(threshold: float | None, highest: float) -> Floats:
    """For a statistic that cannot be negative."""
    top = max(highest, 1.25 * (threshold or 0) + 4)
    width = _rounded(top / _BINS)
    if threshold is None or threshold < width / 2:
        return _given_edges((width * np.arange(_BINS + 1)).tolist(), threshold, 1e-3)
    steps = round(threshold / width)
    return threshold * (np.arange(math.ceil(top / threshold * steps) + 1) / steps)


def _edges_around(sample: Floats, threshold: float | None) -> Floats:
    """Even bins from below a sample of the statistic to beyond both it and the threshold."""
    low, high = float(sample.min()), float(sample.max())
    spread = (high - low) or abs(high) or 1.0
    positive, negative, whole = low >= 0, high <= 0, bool((sample == sample.round()).all())
    low, high = low - spread / 4, high + spread / 2
    if positive:
        low = max(low, 0)
    elif negative:
        high = min(high, 1.0 if whole else 0.0)
    if threshold is not None:
        low, high = min(low, threshold), max(high, threshold + (threshold - low) / 6)
    width = _rounded((high - low) / _BINS)
    width = math.ceil(width) if whole else width
    origin = threshold or 0.0
    first, last = math.floor((low - origin) / width), math.ceil((high - origin) / width) + 1
    return origin + width * np.arange(first, last + 1, dtype=float)
