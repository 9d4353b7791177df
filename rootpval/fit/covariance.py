"""The covariance of fitted parameters: the inverse of the second derivatives of -ln L."""

import numpy as np

from rootpval._util.arrays import Flags, Floats
from rootpval.model.cells import Cells
from rootpval.model.experiments import Experiments
from rootpval.model.likelihood import Likelihood

# In standard deviations: the step of the differences, and how near a bound or a wall counts as on it.
_STEP, _AT_BOUND, _AT_WALL = 1e-4, 1e-3, 1e-2
# Eigenvalues that count as zero: of the information with a unit diagonal, and of the curvature in its units.
_NO_INFORMATION, _NO_CURVATURE = 1e-14, 1e-3


def covariance(cells: Cells, data: Experiments, theta: Floats, free: Flags) -> Floats:
    """At the minimum `theta`, for all the model's parameters. NaN for those that have no error.

    Such are the ones not `free`, those at a bound (which are held there), those that press a rate against
    zero, and those that the data do not determine. Profiled per-bin factors only widen the others' errors.
    """
    model, result = cells.model, np.full((len(theta), len(theta)), np.nan)
    likelihood = Likelihood(model, free)
    information = _information(Likelihood(cells.binned, free), theta)
    scales = np.sqrt(np.diagonal(information))
    room = np.minimum(theta - model.low, model.high - theta)[likelihood.free]
    moving = np.flatnonzero(np.minimum(room, 1e100) * scales > _AT_BOUND)
    if not moving.size:
        return result
    axes = np.eye(len(scales))[:, moving] / scales[moving]

    # Differences keep their digits along the axes of the expected covariance, however thin that is.
    sizes, vectors = np.linalg.eigh(axes.T @ information @ axes)
    known = sizes > _NO_INFORMATION * sizes[-1]
    basis = axes @ vectors[:, known] / np.sqrt(sizes[known])
    hessian = _gradient_slopes(likelihood, data, theta, basis) @ basis
    if not np.isfinite(hessian).all():
        return result
    curvatures, directions = np.linalg.eigh((hessian + hessian.T) / 2)
    curved, directions = curvatures > _NO_CURVATURE, basis @ directions
    root = directions[:, curved] / np.sqrt(curvatures[curved])

    undetermined = (vectors[:, ~known] ** 2).sum(axis=1) > 1e-6
    undetermined |= ((directions[:, ~curved] ** 2).sum(axis=1) > 1e-2 * (directions**2).sum(axis=1))[moving]
    probes = _gradients(likelihood, data, theta, _AT_WALL * np.vstack([axes.T, -axes.T]), clipped=True)
    good = moving[~undetermined & ~np.isnan(probes[:, 0]).reshape(2, -1).any(axis=0)]
    result[np.ix_(likelihood.free[good], likelihood.free[good])] = root[good] @ root[good].T
    return result


def _information(binned: Likelihood, theta: Floats) -> Floats:
    """Fisher's matrix. Unlike the data's curvature, it is exactly singular where parameters are redundant."""
    asimov = binned.model.asimov(theta[None])
    asimov.counts[asimov.counts < 1e-100] = 0  # Their inverses would overflow.
    sums = binned.bind(asimov, theta)(np.arange(1), theta[None, binned.free])
    lower = np.tril(sums.matrix[0] if sums.matrix.size else np.einsum("tbi,tbj->ij", sums.rows, sums.rows))
    return np.asarray(lower + np.tril(lower, -1).T + np.diag(sums.diagonal[0]))


def _gradient_slopes(likelihood: Likelihood, data: Experiments, theta: Floats, basis: Floats) -> Floats:
    """Along each column of `basis`: central differences, or those on one side next to a bound or a wall."""
    here = _gradients(likelihood, data, theta, np.zeros((1, len(basis))))
    up, down = ((_gradients(likelihood, data, theta, h * basis.T) - here) / h for h in (_STEP, -_STEP))
    return np.where(np.isnan(up), down, np.where(np.isnan(down), up, (up + down) / 2))


def _gradients(
    likelihood: Likelihood, data: Experiments, theta: Floats, moves: Floats, *, clipped: bool = False
) -> Floats:
    """After each move of the free parameters. NaN where L is zero, or beyond a bound unless `clipped`."""
    points, size, rows = theta[likelihood.free] + moves, likelihood.batch_size(data), []
    inside = np.clip(points, likelihood.low[likelihood.free], likelihood.high[likelihood.free])
    for part in np.split(inside, range(size, len(inside), size)):
        copies = data.take(np.zeros(len(part), dtype=np.int64))
        sums = likelihood.bind(copies, theta)(np.arange(len(part)), part, curvature=False)
        rows.append(np.where(np.isfinite(sums.value)[:, None], sums.gradient, np.nan))
    return np.where(clipped | (inside == points).all(axis=1, keepdims=True), np.vstack(rows), np.nan)
