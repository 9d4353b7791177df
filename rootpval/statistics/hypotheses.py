"""A null inside a larger model, and the directions that lead away from it."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from rootpval._util.arrays import Flags, Floats
from rootpval.errors import InputError
from rootpval.fit import geometry
from rootpval.fit.folds import Folds
from rootpval.fit.geometry import Bounds
from rootpval.fit.paths import awkward_path
from rootpval.fit.search import REFERENCE_SIGNAL, Grid, fold_grids, line, position_grid
from rootpval.model.model import Model

# Moving a peak to another place costs this many standard deviations or more: no toy's fit goes there.
_ANCHORED_PEAK = 14.0
# What moves the null's spectrum by fewer standard deviations than this is all but undefined there.
_UNSEEN = 6.0
# With fewer events, a signal can take some while the background turns to fit the rest.
_FEW_EVENTS = 30.0
# The two minima of a shallower fold than this, in standard deviations, seldom differ in a toy.
_DEEP_FOLD = 1.0
# Constrained parameters are searched over this many standard deviations of their constraint.
_CONSTRAINED_REACH = 4.0


def nuisance_grids(
    binned: Model, theta: Floats, free: Flags, bounds: Bounds
) -> tuple[list[Grid | Folds], list[Grid]]:
    """Fits start at `theta`. Toys can have a better minimum beyond a fold, or outdo a weak peak."""
    generic = geometry.jittered(binned, theta, free)
    columns = geometry.winding(binned, generic, free & geometry.unconstrained(binned), bounds)
    weak = [c for c in columns if geometry.sweep(binned, theta, c, bounds)[1] < _ANCHORED_PEAK]
    peaks = [position_grid(binned, generic, column, bounds) for column in weak]
    return fold_grids(binned, generic, free, least=_DEEP_FOLD, most=4), peaks


class NestedHypotheses:
    """What a profile likelihood ratio compares.

    Parameters
    ----------
    theta
        The null point, where fits start.
    tested
        The parameters that the null sets.
    bounds
        In place of the model's ranges.
    held
        Further parameters to keep at `theta`.

    Attributes
    ----------
    pois
        The tested parameters that lead away from the null.
    searched
        The parameters that lose their meaning under the null, as the mass of an absent peak does.
        A spurious signal at the same mass may leave them a little.
    paths
        Those ways out of the null that a fit has to be walked along.
    folds, peaks
        Further starts for nuisance parameters that have two minima, and for those that move a weak peak.
    shapes
        Further starts of the best fit, for the shape of a background of few events.
    box
        The ranges of the `searched` parameters.
    """

    def __init__(
        self,
        binned: Model,
        theta: Floats,
        tested: Collection[str],
        *,
        bounds: Bounds | None = None,
        held: Collection[str] = (),
    ) -> None:
        self.theta, self.bounds = theta, bounds or (binned.low, binned.high)
        self.free, self.tested = binned.free & ~binned.mask(held), binned.mask(tested) & ~binned.mask(held)
        nuisances = self.free & ~self.tested
        generic = geometry.jittered(binned, theta, nuisances)
        lost = geometry.without_effect(binned, generic, self.free)
        if not (self.tested & ~lost).any():  # As for a product of two parameters that are both zero.
            lost[np.argmax(self.tested)] = False
        self.pois = np.flatnonzero(self.tested & ~lost)
        if lost.any():
            self.free = self.free & ~(
                geometry.without_effect(binned, geometry.jittered(binned, generic, self.free), lost)
                & geometry.unconstrained(binned)
            )
        low, high = binned.prior_interval(_CONSTRAINED_REACH) if lost.any() else self.bounds
        loose = geometry.unconstrained(binned)
        self.box = np.where(loose, self.bounds[0], low), np.where(loose, self.bounds[1], high)
        searched = [
            c for c in np.flatnonzero(lost & self.free).tolist() if loose[c] or self._roams(binned, c)
        ]
        in_shapes = np.flatnonzero(nuisances & ~lost & loose & binned.in_shapes).tolist()
        searched += [c for c in in_shapes if self._places_the_signal(binned, c)]
        self.searched = np.array(searched, dtype=np.int64)
        for column in self.searched:
            if not np.isfinite(self.box[1][column] - self.box[0][column]):
                raise InputError(
                    f"{binned.names[column]!r} has no meaning under the null, so q is a maximum over it. "
                    "Give it a finite `range`, or fix it."
                )
        self.null_free = nuisances & ~(lost & loose)
        self.folds, self.peaks = nuisance_grids(binned, theta, self.null_free, self.bounds)
        self.shapes: list[Grid] = []
        if binned.expected(theta[None]).sum() < _FEW_EVENTS:
            taken = searched + [grid.columns[0] for grid in self.peaks]
            ranged = [c for c in in_shapes if c not in taken and np.isfinite(self.box[1][c] - self.box[0][c])]
            self.shapes = [self._shape_grid(binned, generic, column) for column in ranged]
        rays = [(column, side) for column in self.pois.tolist() for side in self.sides(column)]
        self.paths = [path for ray in rays if (path := awkward_path(binned, theta, *ray, self.bounds))]

    def sides(self, column: int | np.int64) -> list[float]:
        """The directions in which a parameter can leave the null."""
        room = {
            1.0: self.bounds[1][column] - self.theta[column],
            -1.0: self.theta[column] - self.bounds[0][column],
        }
        return [side for side, distance in room.items() if distance > 0]

    @property
    def has_several_parts(self) -> bool:
        """Whether a toy can reach the tail in more ways than one."""
        sides = sum(len(self.sides(column)) for column in self.pois)
        return bool(self.searched.size) or sides > 1 or any(path.bent for path in self.paths)

    def steps(self, binned: Model, origins: Floats) -> Floats:
        """Per origin, the size of a change of each POI that is worth one standard deviation."""
        steps = np.zeros_like(origins)
        for column in self.pois:
            direction = np.zeros_like(origins)
            direction[:, column] = (self.sides(column) or [0.0])[0]
            steps += geometry.at_distance(binned, origins, direction, self.bounds, 1.0) - origins
        return steps

    def signals(self, binned: Model, origins: Floats) -> Floats:
        """What the reference signal adds to the spectrum at each origin."""
        points = geometry.at_distance(
            binned, origins, self.steps(binned, origins), self.bounds, REFERENCE_SIGNAL
        )
        return geometry.embedded(binned, points) - geometry.embedded(binned, origins)

    def _shape_grid(self, binned: Model, theta: Floats, column: int) -> Grid:
        """A coarse one. Its starts have some signal, which a fit would be slow to raise from zero."""
        grid = line(binned, column, position_grid(binned, theta, column, self.bounds).values[1::2, 0])
        signal = (self.theta + 2 * self.steps(binned, self.theta[None]))[:, self.pois]
        values = np.hstack([grid.values, np.repeat(signal, len(grid.values), axis=0)])
        return replace(grid, columns=np.append(column, self.pois), values=values)

    def _places_the_signal(self, binned: Model, column: int) -> bool:
        """Whether the signal moves off itself with a parameter that the null hardly feels."""
        nominal = np.where(binned.has_prior & ~self.tested, binned.values, self.theta)
        if geometry.sweep(binned, nominal, column, binned.plausible)[1] > _UNSEEN:
            return False
        values = np.linspace(binned.plausible[0][column], binned.plausible[1][column], 5)[:, None]
        origins = geometry.varied(nominal, np.array([column]), values)
        signals = binned.expected(origins + self.steps(binned, origins)) - binned.expected(origins)
        signals /= np.maximum(geometry.lengths(signals), 1e-300)[:, None]
        return bool(geometry.lengths(signals - signals[2]).max() > 1)

    def _roams(self, binned: Model, column: int) -> bool:
        """Whether a constraint is so loose that the signal can move off itself within it."""
        if not binned.in_shapes[column]:
            return False
        values = np.linspace(self.box[0][column], self.box[1][column], 5)[:, None]
        signals = self.signals(binned, geometry.varied(self.theta, np.array([column]), values))
        return bool(geometry.lengths(signals - signals[2])[[1, 3]].max() > REFERENCE_SIGNAL)
