"""Statistics that fit the model."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from rootpval._util.arrays import Flags, Floats
from rootpval.errors import InputError
from rootpval.fit import geometry
from rootpval.fit.fits import Fitter
from rootpval.fit.geometry import Bounds
from rootpval.fit.paths import awkward_path
from rootpval.fit.screen import Screen
from rootpval.fit.search import REFERENCE_SIGNAL, Grid, Search, fold_grids, line, position_grid, spanning
from rootpval.model.cells import Cells
from rootpval.model.experiments import Experiments
from rootpval.model.likelihood import Likelihood
from rootpval.model.model import Model
from rootpval.statistics.base import Statistic, Values

# Moving a peak to another place costs this many standard deviations or more: no toy's fit goes there.
_ANCHORED_PEAK = 14.0
# The two minima of a shallower fold than this, in standard deviations, seldom differ in a toy.
_DEEP_FOLD = 1.0
# Up to this size, fitting at every point of a grid is as quick as screening it.
_FEW_POINTS = 6
# Constrained parameters are searched over this many standard deviations of their constraint.
_CONSTRAINED_REACH = 4.0


def _nuisance_grids(
    binned: Model, theta: Floats, free: Flags, bounds: Bounds
) -> tuple[list[Grid], list[Grid]]:
    """Fits start at `theta`. Toys can have a better minimum beyond a fold, or outdo a weak peak."""
    generic = geometry.jittered(binned, theta, free)
    columns = geometry.winding(binned, generic, free & geometry.unconstrained(binned), bounds)
    weak = [c for c in columns if geometry.sweep(binned, theta, c, bounds)[1] < _ANCHORED_PEAK]
    peaks = [position_grid(binned, generic, column, bounds) for column in weak]
    return fold_grids(binned, generic, free, least=_DEEP_FOLD, most=4), peaks


class LikelihoodRatio(Statistic):
    """q = -2 ln(best null fit / best fit), with both fits global.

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
    paths
        Those ways out of the null that a fit has to be walked along.
    folds
        Further starts for nuisance parameters that have two minima.
    box
        The ranges of the `searched` parameters.
    """

    def __init__(
        self,
        cells: Cells,
        theta: Floats,
        tested: Collection[str],
        fitter: Fitter,
        *,
        bounds: Bounds | None = None,
        held: Collection[str] = (),
    ) -> None:
        model, binned = cells.model, cells.binned
        self.theta, self.fitter, self.bounds = theta, fitter, bounds or (model.low, model.high)
        self.free, self.tested = model.free & ~model.mask(held), model.mask(tested) & ~model.mask(held)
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
        self.searched = np.array(searched, dtype=np.int64)
        for column in self.searched:
            if not np.isfinite(self.box[1][column] - self.box[0][column]):
                raise InputError(
                    f"{model.names[column]!r} has no meaning under the null, so q is a maximum over it. "
                    "Give it a finite `range`, or fix it."
                )
        self.null_free = nuisances & ~(lost & loose)
        self.folds, peaks = _nuisance_grids(binned, theta, self.null_free, self.bounds)
        self._null = Search(model, self.null_free, self.bounds, self.folds + peaks)
        rays = [(column, side) for column in self.pois.tolist() for side in self.sides(column)]
        self.paths = [path for ray in rays if (path := awkward_path(binned, theta, *ray, self.bounds))]
        # The slope of a square root is infinite at its bound, so fits stop a hair short of it.
        self._inside = low, high = self.bounds[0].copy(), self.bounds[1].copy()
        for path in self.paths:
            for bound in (low, high):
                if bound[path.column] == theta[path.column]:
                    bound[path.column] = path.values[0]
        self._alternative = Search(model, self.free, self._inside, self._grids(cells) + self.folds + peaks)
        self.likelihoods = (self._null.likelihood, self._alternative.likelihood)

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

    def _signals(self, binned: Model, origins: Floats) -> Floats:
        """What the reference signal adds to the spectrum at each origin."""
        points = geometry.at_distance(
            binned, origins, self.steps(binned, origins), self.bounds, REFERENCE_SIGNAL
        )
        return geometry.embedded(binned, points) - geometry.embedded(binned, origins)

    def _roams(self, binned: Model, column: int) -> bool:
        """Whether a constraint is so loose that the signal can move off itself within it."""
        if not binned.in_shapes[column]:
            return False
        values = np.linspace(self.box[0][column], self.box[1][column], 5)[:, None]
        signals = self._signals(binned, geometry.varied(self.theta, np.array([column]), values))
        return bool(geometry.lengths(signals - signals[2])[[1, 3]].max() > REFERENCE_SIGNAL)

    def _grids(self, cells: Cells) -> list[Grid]:
        binned, grids = cells.binned, []
        if self.searched.size:

            def embed(values: Floats) -> Floats:
                return self._signals(binned, geometry.varied(self.theta, self.searched, values))

            grids.append(spanning(binned, self.searched, self.box, embed))
            if self.paths:
                grids = [self._off_the_null(binned, grids[0])]
            elif len(self.pois) == 1 and len(grids[0].values) > _FEW_POINTS:
                grids = [self._screened(cells, grids[0])]
        for column in sorted({path.column for path in self.paths}):
            values = np.unique(np.concatenate([path.values for path in self.paths if path.column == column]))
            grids.append(line(binned, column, values))
        return grids

    def _screened(self, cells: Cells, grid: Grid) -> Grid:
        origins, sides = geometry.varied(self.theta, grid.columns, grid.values), self.sides(self.pois[0])
        signals = origins + self.steps(cells.binned, origins)
        null = Likelihood(cells.binned, self.null_free, self.bounds)
        with np.errstate(all="ignore"):
            screen = Screen(cells, self.theta, signals, [side * sides[0] for side in sides], null)
        return replace(grid, screen=screen) if screen.is_reliable else grid

    def _off_the_null(self, binned: Model, grid: Grid) -> Grid:
        """The grid with starts on either side of the null, where a fit would stay."""
        origins = geometry.varied(self.theta, grid.columns, grid.values)
        steps = self.steps(binned, origins)
        points = np.clip(np.vstack([origins + 2 * steps, origins - 2 * steps]), *self._inside)
        columns = np.concatenate([self.searched, self.pois])
        neighbours = np.vstack([grid.neighbours, grid.neighbours + len(origins)])
        return Grid(columns, points[:, columns], grid.held, neighbours)

    def __call__(self, experiments: Experiments) -> Values:
        null = self._null(self.fitter, experiments, self.theta)
        best = self._alternative(self.fitter, experiments, null.theta)
        with np.errstate(invalid="ignore"):
            q = 2 * (null.value - best.value)
        # A best fit that stays at the null differs from the null fit only by their last digits.
        q[(best.theta[:, self.tested] == self.theta[self.tested]).all(axis=1)] = 0
        # What the null cannot produce at all is as far from it as can be.
        return Values(np.where(null.value == np.inf, np.inf, np.maximum(q, 0)), (null, best))


class Saturated(Statistic):
    """-2 ln(best null fit / a model that matches every bin and auxiliary measurement)."""

    def __init__(self, cells: Cells, theta: Floats, tested: Collection[str], fitter: Fitter) -> None:
        model = cells.model
        if model.unbinned:
            raise InputError(
                f"saturated needs bins, but channel {model.unbinned[0].name!r} is unbinned. Give it bins."
            )
        self.theta, self.fitter = theta, fitter
        free, bounds = model.free & ~model.mask(tested), (model.low, model.high)
        folds, peaks = _nuisance_grids(cells.binned, theta, free, bounds)
        self._null = Search(model, free, bounds, folds + peaks)
        self.likelihoods = (self._null.likelihood,)

    def __call__(self, experiments: Experiments) -> Values:
        fits = self._null(self.fitter, experiments, self.theta)
        return Values(np.maximum(2 * fits.value, 0), (fits,))
