"""The path that the spectrum takes as one tested parameter leaves the null. All models here are binned."""

from dataclasses import dataclass

import numpy as np

from rootpval._util.arrays import Floats
from rootpval.fit import geometry
from rootpval.fit.geometry import Bounds
from rootpval.model.model import Model

# In standard deviations: how far a path without a bound is followed, and how far toys can stray.
_FAR, _NEAR = 100.0, 15.0
_SHARES = np.union1d(np.geomspace(1e-14, 1, 141), np.linspace(0, 1, 601))
_PROBES = np.array([1e-3, 1e-2, 0.31, 1])


@dataclass(frozen=True)
class Path:
    """A path on which a fit from the null cannot be trusted to find the best point.

    Attributes
    ----------
    values
        Of the parameter, from next to the null outwards, closer together than the minima can be.
    bent
        Whether it turns so much that toys can reach the tail at several places along it. If not, it
        only leaves the null with no slope, as a squared coupling does, or with an infinite one.
    """

    column: int
    values: Floats
    bent: bool


def awkward_path(model: Model, theta: Floats, column: int, side: float, bounds: Bounds) -> Path | None:
    """The path on one side of `theta`, or None if it is straight enough for a plain fit."""
    columns, direction = np.array([column]), side * np.eye(1, len(theta), column)
    start, end = theta[column], bounds[int(side > 0)][column]
    origins, rays = np.tile(theta, (2, 1)), np.tile(direction, (2, 1))
    first, far = geometry.at_distance(model, origins, rays, bounds, np.array([1, _FAR]))[:, column]
    # A peak that leaves the window never gets that far, and would be followed until rounding fakes a fit.
    far = start + side * min(abs(far - start), _FAR**2 * abs(first - start))

    def points(values: Floats) -> Floats:
        return geometry.varied(theta, columns, np.append(start, values)[:, None])

    rates = model.expected(points(np.append(start + _PROBES * (first - start), far)))
    changes = geometry.lengths(rates[1:] - rates[0])
    if not changes[3] > 0:
        return None
    straight = rates[0] + np.outer([0.31, (far - start) / (first - start)], rates[4] - rates[0])
    if (geometry.lengths(rates[[3, 5]] - straight) <= 1e-7 * changes[[2, 4]]).all():
        return None  # Linear rates make the likelihood concave.

    # The walk ends at the bound, since a path can come back from afar.
    ends = np.unique([far, end if np.isfinite(end) else far])
    values = start + side * np.unique(np.outer(np.abs(ends - start), _SHARES))[1:]
    vectors = geometry.embedded(model, points(values))
    vectors, allowed = vectors[1:] - vectors[0], np.isfinite(vectors[1:]).all(axis=1)
    allowed &= np.cumsum(geometry.lengths(np.nan_to_num(vectors)) > 1e-6) > 0
    if allowed.sum() < 2:
        return None
    values, vectors = values[allowed], vectors[allowed]
    distances, moves = geometry.lengths(vectors), np.diff(vectors, axis=0)
    steps = geometry.lengths(moves)
    headings = (moves * vectors[0]).sum(axis=1) / distances[0]
    bent = bool(((headings < 0.3 * steps) & (distances[1:] < _NEAR) & (steps > 1e-6)).any())
    bent |= bool((np.maximum.accumulate(distances) > 1.1 * distances).any())
    if not bent and 0.07 * changes[1] < changes[0] < 0.14 * changes[1] and changes[1] > 2e-3 * changes[3]:
        return None
    spacings = np.minimum(min(0.6, 0.15 * distances.max()) + 0.1 * distances, 1.5 * distances + 0.02)
    spacings = np.where((distances > _NEAR) & (not bent), 2 * distances, spacings)
    marks = np.floor(np.append(0, np.cumsum(steps / spacings[1:])))
    return Path(column, values[np.union1d(np.unique(marks, return_index=True)[1], [len(values) - 1])], bent)
