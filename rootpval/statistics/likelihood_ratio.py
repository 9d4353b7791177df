"""Statistics that fit the model."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from rootpval._util.arrays import Floats
from rootpval.errors import InputError
from rootpval.fit import geometry
from rootpval.fit.fits import Fitter
from rootpval.fit.screen import Screen
from rootpval.fit.search import Grid, Search, line, spanning
from rootpval.model.cells import Cells
from rootpval.model.experiments import Experiments
from rootpval.model.likelihood import Likelihood
from rootpval.model.model import Model
from rootpval.statistics.asymptotics import Wilks
from rootpval.statistics.base import Statistic, Values
from rootpval.statistics.hypotheses import NestedHypotheses, nuisance_grids

# Up to this size, fitting at every point of a grid is as quick as screening it.
_FEW_POINTS = 6


class LikelihoodRatio(Statistic):
    """q = -2 ln(best null fit / best fit), with both fits global."""

    hypotheses: NestedHypotheses

    def __init__(self, cells: Cells, hypotheses: NestedHypotheses, fitter: Fitter) -> None:
        self.hypotheses, self.fitter = hypotheses, fitter
        self._null = Search(
            cells.model, hypotheses.null_free, hypotheses.bounds, [*hypotheses.folds, *hypotheses.peaks]
        )
        # The slope of a square root is infinite at its bound, so fits stop a hair short of it.
        self._inside = low, high = hypotheses.bounds[0].copy(), hypotheses.bounds[1].copy()
        for path in hypotheses.paths:
            for bound in (low, high):
                if bound[path.column] == hypotheses.theta[path.column]:
                    bound[path.column] = path.values[0]
        peaks = [grid for grid in hypotheses.peaks if grid.columns[0] not in hypotheses.searched]
        starts = [*self._grids(cells), *hypotheses.folds, *peaks, *hypotheses.shapes]
        self._alternative = Search(cells.model, hypotheses.free, self._inside, starts)
        self.likelihoods = (self._null.likelihood, self._alternative.likelihood)

    @property
    def wilks(self) -> Wilks | None:
        pois = self.hypotheses.pois
        on_an_edge = sum(len(self.hypotheses.sides(column)) < 2 for column in pois)
        return Wilks(len(pois), on_an_edge == 1) if on_an_edge < 2 else None

    def _grids(self, cells: Cells) -> list[Grid]:
        hypotheses, binned, grids = self.hypotheses, cells.binned, []
        if hypotheses.searched.size:

            def embed(values: Floats) -> Floats:
                return hypotheses.signals(
                    binned, geometry.varied(hypotheses.theta, hypotheses.searched, values)
                )

            grids.append(spanning(binned, hypotheses.searched, hypotheses.box, embed))
            if hypotheses.paths:
                grids = [self._off_the_null(binned, grids[0])]
            elif len(hypotheses.pois) == 1 and len(grids[0].values) > _FEW_POINTS:
                grids = [self._screened(cells, grids[0])]
        for column in sorted({path.column for path in hypotheses.paths}):
            values = np.unique(
                np.concatenate([path.values for path in hypotheses.paths if path.column == column])
            )
            grids.append(line(binned, column, values))
        return grids

    def _screened(self, cells: Cells, grid: Grid) -> Grid:
        hypotheses = self.hypotheses
        if (hypotheses.null_free & geometry.unconstrained(cells.binned))[grid.columns].any():
            return grid  # The null fit would move along with the signal.
        origins, sides = (
            geometry.varied(hypotheses.theta, grid.columns, grid.values),
            hypotheses.sides(hypotheses.pois[0]),
        )
        signals = origins + hypotheses.steps(cells.binned, origins)
        null = Likelihood(cells.binned, hypotheses.null_free, hypotheses.bounds)
        with np.errstate(all="ignore"):
            screen = Screen(cells, hypotheses.theta, signals, [side * sides[0] for side in sides], null)
        return replace(grid, screen=screen) if screen.is_reliable else grid

    def _off_the_null(self, binned: Model, grid: Grid) -> Grid:
        """The grid with starts on either side of the null, where a fit would stay."""
        hypotheses = self.hypotheses
        origins = geometry.varied(hypotheses.theta, grid.columns, grid.values)
        steps = hypotheses.steps(binned, origins)
        points = np.clip(np.vstack([origins + 2 * steps, origins - 2 * steps]), *self._inside)
        columns = np.concatenate([hypotheses.searched, hypotheses.pois])
        neighbours = np.vstack([grid.neighbours, grid.neighbours + len(origins)])
        return Grid(columns, points[:, columns], grid.held, neighbours)

    def __call__(self, experiments: Experiments) -> Values:
        hypotheses = self.hypotheses
        null = self._null(self.fitter, experiments, hypotheses.theta)
        best = self._alternative(self.fitter, experiments, null.theta)
        with np.errstate(invalid="ignore"):
            q = 2 * (null.value - best.value)
        # A best fit that stays at the null differs from the null fit only by their last digits.
        q[(best.theta[:, hypotheses.tested] == hypotheses.theta[hypotheses.tested]).all(axis=1)] = 0
        # What the null cannot produce at all is as far from it as can be.
        return Values.fitted(np.where(null.value == np.inf, np.inf, np.maximum(q, 0)), null, best)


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
        folds, peaks = nuisance_grids(cells.binned, theta, free, bounds)
        self._null = Search(model, free, bounds, [*folds, *peaks])
        self.likelihoods = (self._null.likelihood,)
        measured = len(model.constraints.gaussian) + len(model.constraints.gamma)
        measured += int((model.expected(theta[None]) > 0).sum())
        self._freedom = measured - int(free.sum()) - sum(c.events is not None for c in model.channels)

    @property
    def wilks(self) -> Wilks | None:
        return Wilks(self._freedom, one_sided=False) if self._freedom > 0 else None

    def __call__(self, experiments: Experiments) -> Values:
        fits = self._null(self.fitter, experiments, self.theta)
        return Values.fitted(np.maximum(2 * fits.value, 0), fits)
