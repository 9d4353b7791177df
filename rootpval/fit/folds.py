"""Second minima of parameters with a Gaussian constraint, as two upward variations cause."""

from dataclasses import dataclass

import numpy as np

from rootpval._util.arrays import Flags, Floats, Integers
from rootpval.fit import geometry
from rootpval.model.cells import counts_on
from rootpval.model.experiments import Experiments
from rootpval.model.model import Model

_PULLS = np.linspace(-4, 4, 17)
# In standard deviations of the spectrum. A smaller bend outweighs its constraint only beyond 7 of them.
_LEAST_BEND = 0.075
# In -ln L. It allows for the other parameters, which the changes were tabulated without.
_MARGIN = 0.3
_MOST_STARTS = 3


@dataclass(frozen=True)
class Folds:
    """Tells from a fit's residuals where a parameter might do better.

    The Poisson terms are convex in the rates. So their tangent at the fit, plus one parameter's constraint,
    is a lower bound on -ln L along that parameter. Only the minima of that bound need a fit.

    Attributes
    ----------
    constraints
        Which of the model's Gaussian constraints have a bend.
    values : (constraints, pulls)
        Of their parameters.
    changes : (constraints, pulls, bins)
        Of the rates at those values.
    bends : (constraints, bins)
        The rates' second derivative by each pull, where it is largest.
    """

    binned: Model
    constraints: Integers
    values: Floats
    changes: Floats
    bends: Floats

    def starts(self, experiments: Experiments, theta: Floats) -> tuple[Integers, Floats]:
        """For the fits `theta`, the numbers of some experiments and a start for each."""
        binned, gaussians = self.binned, self.binned.constraints
        unbinned = binned.channels[len(binned.channels) - len(experiments.events) :]
        counts = counts_on([channel.edges for channel in unbinned], experiments)
        residuals = 1 - counts / np.maximum(binned.expected(theta), 1e-100)
        # A second minimum needs a bend that outweighs the constraint's curvature, which is 1.
        toys, which = np.nonzero(np.abs(np.einsum("tb,cb->tc", residuals, self.bends)) > 0.7)
        constraints = self.constraints[which]
        columns = gaussians.gaussian[constraints]
        centres, widths = gaussians.centres[constraints, None], gaussians.widths[constraints, None]
        pulls, fitted = (
            (self.values[which] - centres) / widths,
            (theta[toys, columns, None] - centres) / widths,
        )
        bound = (pulls - experiments.global_normals[toys, constraints, None]) ** 2 / 2
        for c in np.unique(which):
            bound[which == c] += np.einsum("tb,pb->tp", residuals[toys[which == c]], self.changes[c])
        bound -= np.take_along_axis(bound, np.abs(pulls - fitted).argmin(axis=1, keepdims=True), axis=1)
        promising = (bound < _MARGIN) & ((pulls * fitted < 0) | (np.abs(pulls - fitted) > 1))
        promising[:, 1:] &= bound[:, 1:] < bound[:, :-1]
        promising[:, :-1] &= bound[:, :-1] <= bound[:, 1:]

        rows, pull = np.nonzero(promising)
        order = np.lexsort((bound[promising], toys[rows]))
        order = order[np.arange(len(rows)) - np.searchsorted(toys[rows], toys[rows]) < _MOST_STARTS]
        rows, starts = rows[order], theta[toys[rows[order]]]
        starts[np.arange(len(rows)), columns[rows]] = self.values[which[rows], pull[order]]
        return toys[rows], starts


def gaussian_folds(binned: Model, theta: Floats, free: Flags) -> list[Folds]:
    """Of the free parameters with a plain Gaussian constraint, if any of them bends the spectrum's path."""
    gaussians, free = binned.constraints, free & ~binned.in_shapes
    free[list(binned.bin_owners.values())] = False
    nominal, kept, values, changes = binned.expected(theta[None]), [], [], []
    for constraint in gaussians.plain[free[gaussians.gaussian[gaussians.plain]]]:
        column = gaussians.gaussian[[constraint]]
        grid = gaussians.centres[constraint] + gaussians.widths[constraint] * _PULLS
        points = geometry.varied(
            theta, column, np.clip(grid, binned.low[column], binned.high[column])[:, None]
        )
        down, middle, up = binned.expected(points[np.isin(_PULLS, (-1, 0, 1))])
        if geometry.lengths((up + down - 2 * middle) / np.sqrt(np.maximum(middle, 1e-3))) > _LEAST_BEND:
            kept.append(constraint)
            values.append(points[:, column[0]])
            changes.append(binned.expected(points) - nominal)
    if not kept:
        return []
    bends = np.diff(changes, 2, axis=1) / (_PULLS[1] - _PULLS[0]) ** 2
    largest = geometry.lengths(bends / np.sqrt(np.maximum(nominal, 1e-3))).argmax(axis=1)
    return [
        Folds(
            binned, np.array(kept), np.array(values), np.array(changes), bends[np.arange(len(kept)), largest]
        )
    ]
