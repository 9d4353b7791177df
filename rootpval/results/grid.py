"""The points of a scan, and bins around them."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from rootpval._util.arrays import Floats
from rootpval._util.sizes import MAX_STORED_TOYS

_STORED_ROWS = 500_000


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
