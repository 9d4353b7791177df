"""Global fits: rough ones on a grid, then full ones from the best few of its minima."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rootpval._util.arrays import Flags, Floats, Integers
from rootpval._util.sizes import MAX_SEARCH_POINTS
from rootpval.errors import InputError
from rootpval.fit import geometry
from rootpval.fit.cover import cover
from rootpval.fit.fits import Fits, Fitter, keep_lowest
from rootpval.fit.folds import Folds, gaussian_folds
from rootpval.fit.geometry import Bounds
from rootpval.fit.newton import fit_newton
from rootpval.fit.restarts import try_starts
from rootpval.fit.screen import Screen
from rootpval.model.experiments import Experiments
from rootpval.model.likelihood import Likelihood
from rootpval.model.model import Model

# Grids are laid out for a signal of this significance. Between their points it loses under a tenth of its q.
REFERENCE_SIGNAL = 3.0
_SPACING = 1.8
_ROUGH_TOLERANCE = 0.05
_POLISHED = 4
_MOST_ROUNDS = 12
_FOLD_REACH = 4.0  # standard deviations of a constraint, which makes its steps one each


@dataclass(frozen=True)
class Grid:
    """Starting values (points, columns) of some parameters, of which the rough fits keep `held` in place."""

    columns: Integers
    values: Floats
    held: Flags
    neighbours: Integers
    screen: Screen | None = None


def line(model: Model, column: int, values: Floats) -> Grid:
    """A grid of increasing values of one parameter."""
    neighbours = np.clip(np.arange(len(values))[:, None] + np.array([-1, 1]), 0, len(values) - 1)
    return Grid(np.array([column]), values[:, None], model.mask([model.names[column]]), neighbours)


def spanning(model: Model, columns: Integers, box: Bounds, embed: Callable[[Floats], Floats]) -> Grid:
    """A grid over `box`. `embed` maps values of `columns` to spectra, scaled to the reference signal."""
    low, high = box[0][columns], box[1][columns]
    units, complete = cover(
        lambda u: embed(low + u * (high - low)), len(columns), _SPACING, MAX_SEARCH_POINTS, give_up=True
    )
    names = [model.names[column] for column in columns]
    if not complete:
        raise InputError(
            f"A global fit over {', '.join(names)} would need more than {MAX_SEARCH_POINTS:,} starting "
            "points. Narrow their ranges, or fix one and scan it."
        )
    values = low + units * (high - low)
    if len(columns) == 1:
        return line(model, int(columns[0]), values[:, 0])
    vectors = np.nan_to_num(embed(values))
    nearest = [
        np.argsort(geometry.lengths(vectors - v), kind="stable")[: 2 * len(columns) + 3] for v in vectors
    ]
    return Grid(columns, values, model.mask(names), np.array(nearest))


def position_grid(binned: Model, theta: Floats, column: int, box: Bounds) -> Grid:
    """A grid over one parameter that moves a peak which `theta` holds."""
    columns = np.array([column])
    scale = REFERENCE_SIGNAL * np.sqrt(2) / geometry.sweep(binned, theta, column, box)[1]
    return spanning(
        binned, columns, box, lambda v: scale * geometry.embedded(binned, geometry.varied(theta, columns, v))
    )


def fold_grids(binned: Model, theta: Floats, free: Flags, least: float, most: int) -> list[Grid | Folds]:
    """Starts on either side of the `most` deepest folds beyond `least`, and for all Gaussian ones."""
    others = free & ~binned.in_shapes
    others[binned.constraints.gaussian[binned.constraints.plain]] = False
    loose, (low, high) = geometry.unconstrained(binned), binned.plausible
    # A coupling without a range is followed far beyond its plausible values.
    wide = np.clip([low - 10 * (high - low), high + 10 * (high - low)], binned.low, binned.high)
    low, high = np.where(loose, wide, binned.prior_interval(_FOLD_REACH))
    depths = geometry.folds(binned, theta, others, (low, high))
    grids: list[Grid | Folds] = []
    for column in np.argsort(-depths, kind="stable")[: min(most, int((depths > least).sum()))]:
        shares = np.linspace(0.03, 0.97, 8) if loose[column] else np.array([0.35, 0.65])
        grid = line(binned, column, low[column] + shares * (high - low)[column])
        grids.append(replace(grid, held=binned.mask([])))
    return grids + gaussian_folds(binned, theta, free)


class Search:
    """The best fit of the `free` parameters: from the start, then over each grid in turn."""

    def __init__(self, model: Model, free: Flags, bounds: Bounds, grids: Sequence[Grid | Folds] = ()) -> None:
        self.likelihood = Likelihood(model, free, bounds)
        self._stages = [
            (grid, Likelihood(model, free & ~grid.held, bounds)) for grid in grids if isinstance(grid, Grid)
        ]
        self._folds = next((folds for folds in grids if isinstance(folds, Folds)), None)

    def __call__(self, fitter: Fitter, experiments: Experiments, start: Floats) -> Fits:
        best = fitter(self.likelihood, experiments, start)
        for grid, rough in self._stages:
            toys, starts = _candidates(grid, rough, experiments, start)
            keep_lowest(best, toys, fitter(self.likelihood, experiments.take(toys), starts))
            start = best.theta
        if self._folds:
            self._unfold(self._folds, fitter, experiments, best)
        return best

    def _unfold(self, folds: Folds, fitter: Fitter, experiments: Experiments, best: Fits) -> None:
        """Move one parameter at a time to its other minimum, for as long as that helps."""
        active = np.flatnonzero(np.isfinite(best.value))
        for _ in range(_MOST_ROUNDS):
            if not active.size:
                return
            rows, starts = folds.starts(experiments.take(active), best.theta[active])
            active = try_starts(fitter, self.likelihood, experiments, best, active[rows], starts)


def _candidates(
    grid: Grid, rough: Likelihood, experiments: Experiments, start: Floats
) -> tuple[Integers, Floats]:
    """Each experiment's most promising local minima on the grid, as its number and a start."""
    start = np.broadcast_to(start, (len(experiments), start.shape[-1]))
    gains = grid.screen(experiments, start) if grid.screen else _rough_gains(grid, rough, experiments, start)
    promising = gains >= (0.4 if grid.screen else 0.7) * gains.max(axis=0) - 0.3
    # An estimate cannot tell a shoulder from a minimum of its own.
    margin = 1.1 if grid.screen and len(grid.columns) > 1 else 1.0
    for neighbours in grid.neighbours.T:
        promising &= np.maximum(gains, margin * gains) >= gains[neighbours]
    ranked = np.argsort(np.where(promising, -gains, np.inf), axis=0, kind="stable")[
        : _POLISHED + 2 * bool(grid.screen)
    ]
    chosen = np.take_along_axis(promising & (gains > 0), ranked, axis=0)
    chosen[0] = True
    rank, toy = np.nonzero(chosen)
    starts = start[toy]
    starts[:, grid.columns] = grid.values[ranked[rank, toy]]
    return toy, fit_newton(rough, experiments.take(toy), starts, _ROUGH_TOLERANCE).theta


def _rough_gains(grid: Grid, rough: Likelihood, experiments: Experiments, start: Floats) -> Floats:
    """How far below its worst grid point a rough fit takes each experiment at every other."""
    toys, points = len(experiments), len(grid.values)
    values, together = np.empty((points, toys)), max(1, rough.batch_size(experiments) // toys)
    for first in range(0, points, together):
        rows = np.repeat(grid.values[first : first + together], toys, axis=0)
        repeated = np.arange(len(rows)) % toys
        starts = start[repeated]
        starts[:, grid.columns] = rows
        batch = experiments if len(rows) == toys else experiments.take(repeated)
        fits = fit_newton(rough, batch, starts, _ROUGH_TOLERANCE)
        values[first : first + together] = fits.value.reshape(-1, toys)
    with np.errstate(invalid="ignore"):
        gains = np.where(np.isfinite(values), values, -np.inf).max(axis=0) - values
    return np.where(np.isfinite(gains), gains, -1.0)


def search_for_data(model: Model, binned: Model, free: Flags, theta: Floats) -> Search:
    """A search that does not trust the starts of peaks and folded parameters. It visits each twice."""
    bounds, generic = (model.low, model.high), geometry.jittered(binned, theta, free)
    columns = geometry.winding(binned, generic, free & geometry.unconstrained(model), bounds)
    peaks = [position_grid(binned, generic, column, bounds) for column in columns]
    grids = [*peaks, *fold_grids(binned, generic, free, least=0.05, most=12)]
    return Search(model, free, bounds, grids * min(len(grids), 2))
