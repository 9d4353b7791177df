"""Design points for every part of a tail, for the statistics that have a gradient."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from rootpval._util.arrays import Flags, Floats, Integers
from rootpval.fit import geometry
from rootpval.fit.cover import cover
from rootpval.fit.newton import fit_newton
from rootpval.fit.paths import Path
from rootpval.fit.search import Search
from rootpval.model.experiments import Experiments
from rootpval.model.likelihood import Likelihood
from rootpval.model.model import Model
from rootpval.proposals import sums
from rootpval.proposals.design_points import DesignPoints, log_ratio, settle
from rootpval.proposals.through_priors import with_further_points
from rootpval.statistics.hypotheses import NestedHypotheses
from rootpval.toys.ensemble import Ensemble
from rootpval.toys.target import Target
from rootpval.toys.tuning import NEGLIGIBLE, POINT_SPACING

_MOST_POINTS = 1500
_MOST_VALUES = 1_500_000
_fit_roughly = partial(fit_newton, tolerance=1e-3)


def is_guided(target: Target[Ensemble]) -> bool:
    if target.statistic.hypotheses is not None:
        return target.sign > 0
    return sums.has_sums(target)


def find_design_points(target: Target[Ensemble], *, roughly: bool = False) -> DesignPoints:
    ensemble, hypotheses = target.ensemble, target.statistic.hypotheses
    assert target.threshold is not None
    if hypotheses is None:
        return sums.design_points(target)
    test = (ensemble, hypotheses, target.threshold)
    families: list[_Family] = [_Bend(*test, path) for path in hypotheses.paths if path.bent]
    families += [_Face(*test, c, side) for c in hypotheses.pois.tolist() for side in hypotheses.sides(c)]
    most = max(min(_MOST_POINTS, _MOST_VALUES // len(ensemble.means)), 200) // max(len(families), 1)
    return DesignPoints.joined([family.design_points(20 if roughly else most) for family in families])


def design_points_at_fits(target: Target[Ensemble], fitted: Floats) -> DesignPoints:
    """Design points at the best fits of toys, and the settled ones that these lead to."""
    ensemble, hypotheses = target.ensemble, target.statistic.hypotheses
    assert hypotheses is not None and target.threshold is not None
    raw = at_points(ensemble, fitted)
    ratio = _RatioGradient(ensemble, hypotheses, target.threshold, hypotheses.searched, hypotheses.bounds)
    return DesignPoints.joined([raw, ratio.settled(fitted)])


def at_points(ensemble: Ensemble, theta: Floats) -> DesignPoints:
    """The components whose toys come from these parameter points."""
    shifts = np.zeros((len(theta), ensemble.normals))
    if ensemble.redraws_constraints:
        shifts = ensemble.model.constraints.global_normal_means(theta) - ensemble.global_normal_means
    return DesignPoints.of(
        ensemble, log_ratio(ensemble.means_at(theta), ensemble.means_at(ensemble.theta[None])), shifts
    )


def point_with_asimov_q(
    binned: Model,
    hypotheses: NestedHypotheses,
    origins: Floats,
    directions: Floats,
    q: float,
    bounds: geometry.Bounds | None = None,
) -> Floats:
    """The point on each ray whose Asimov data give this q. Directions are about one standard deviation."""
    null = Likelihood(binned, hypotheses.null_free, hypotheses.bounds)

    def measure(theta: Floats) -> Floats:
        asimov = binned.asimov(theta)
        halves = _fit_roughly(null, asimov, origins).value + binned.log_density(theta, asimov)
        # The root of q is nearly linear, so it is found sooner.
        return np.asarray(np.sqrt(2 * np.maximum(halves, 0)))

    return geometry.along(
        origins, directions * q**0.5, bounds or hypotheses.bounds, measure, q**0.5, rtol=1e-3
    )


class _RatioGradient:
    """Linearises q with some parameters `held` where each design point starts."""

    def __init__(
        self,
        ensemble: Ensemble,
        hypotheses: NestedHypotheses,
        q: float,
        held: Sequence[int] | Integers,
        bounds: geometry.Bounds,
    ) -> None:
        self.ensemble, self.hypotheses, self.root = ensemble, hypotheses, np.sqrt(max(q, 1e-3))
        free = hypotheses.free.copy()
        free[np.array(held, dtype=np.int64)] = False
        self._fits_strength = free[hypotheses.pois].any()
        self._null = Search(ensemble.binned, hypotheses.null_free, hypotheses.bounds, hypotheses.folds)
        self._best = Search(ensemble.binned, free, bounds, hypotheses.folds)

    def settled(self, starts: Floats, *, further: bool = False) -> DesignPoints:
        ensemble, best_points = self.ensemble, starts.copy()
        null_points = np.tile(self.hypotheses.theta, (len(starts), 1))

        def linearise(asimov: Experiments, rows: Integers) -> tuple[Floats, Floats, Floats, Flags]:
            null = self._null(_fit_roughly, asimov, null_points[rows])
            best = self._best(_fit_roughly, asimov, best_points[rows])
            null_points[rows], best_points[rows] = null.theta, best.theta
            by_counts = 2 * log_ratio(ensemble.means_at(best.theta), ensemble.means_at(null.theta))
            scores = ensemble.model.constraints.global_normal_means
            q = 2 * (null.value - best.value)
            root = np.sqrt(np.maximum(q, 0))
            # q is convex, so from below its tangent would overshoot. Its root is nearer to linear there.
            rise = np.where(
                (root < self.root) & self._fits_strength, 2 * root * (self.root - root), self.root**2 - q
            )
            return (
                by_counts,
                2 * (scores(best.theta) - scores(null.theta)),
                rise,
                np.abs(root - self.root) < min(0.5, 0.3 * self.root),
            )

        first = at_points(ensemble, starts)
        design = settle(ensemble, linearise, first.tilts)
        # Where the search went astray, its start still points the right way.
        lost = ~design.reached
        design = DesignPoints.joined([design, replace(first, reached=~lost)]).take(
            np.arange(len(lost)) + lost * len(lost)
        )
        return with_further_points(ensemble, linearise, design) if further else design


class _Family(ABC):
    """Ways to the tail that fill a unit cube, whose last dimensions are the searched parameters."""

    def __init__(self, gradient: _RatioGradient, dimensions: int) -> None:
        self.gradient, self.hypotheses, self.binned = gradient, gradient.hypotheses, gradient.ensemble.binned
        self.dimensions, self.least = dimensions, np.inf

    @abstractmethod
    def _starts(self, origins: Floats, units: Floats) -> Floats:
        """Parameter points with a signal, from points of the null and the first dimensions."""

    def design_points(self, most: int) -> DesignPoints:
        units = cover(self._embed, self.dimensions + len(self.hypotheses.searched), POINT_SPACING, most)[0]
        return self.gradient.settled(self._points(units), further=True)

    def _embed(self, units: Floats) -> Floats:
        design = self.gradient.settled(self._points(units))
        kl = np.where(design.reached, design.divergence, np.inf)
        self.least = min(self.least, kl.min())
        return np.where((kl < self.least + NEGLIGIBLE)[:, None], design.vectors, np.nan)

    def _points(self, units: Floats) -> Floats:
        searched, (own, shares) = self.hypotheses.searched, np.hsplit(units, [self.dimensions])
        low, high = (end[searched] for end in self.hypotheses.box)
        return self._starts(
            geometry.varied(self.hypotheses.theta, searched, low + shares * (high - low)), own
        )


class _Face(_Family):
    """One tested parameter, on one side, has moved furthest. The cube holds the others' relative moves."""

    def __init__(
        self, ensemble: Ensemble, hypotheses: NestedHypotheses, q: float, column: int, side: float
    ) -> None:
        self.column, self.side, self.others = column, side, hypotheses.pois[hypotheses.pois != column]
        low, high = hypotheses.bounds[0].copy(), hypotheses.bounds[1].copy()
        (low if side > 0 else high)[column] = hypotheses.theta[column]
        held = [*self.others, *hypotheses.searched]
        super().__init__(_RatioGradient(ensemble, hypotheses, q, held, (low, high)), len(self.others))

    def _starts(self, origins: Floats, units: Floats) -> Floats:
        hypotheses, root, directions = self.hypotheses, self.gradient.root, np.zeros_like(origins)
        directions[:, self.column] = self.side
        if not self.others.size:
            return geometry.at_distance(self.binned, origins, directions, hypotheses.bounds, root)
        for unit, other in zip(units.T, self.others, strict=True):
            sides = [0.0, *hypotheses.sides(other)]
            directions[:, other] = min(sides) + unit * np.ptp(sides)
        directions *= np.abs(hypotheses.steps(self.binned, origins))
        return point_with_asimov_q(
            self.binned, hypotheses, origins, directions, root**2, self._walls(origins)
        )

    def _walls(self, origins: Floats) -> geometry.Bounds:
        """Per origin, the bounds drawn in to just short of where a parameter alone takes a rate to zero."""
        hypotheses, far = self.hypotheses, 3 * self.gradient.root
        walls = low, high = tuple(np.tile(end, (len(origins), 1)) for end in hypotheses.bounds)
        for column in hypotheses.pois.tolist():
            for side in hypotheses.sides(column):
                rays = np.tile(side * np.eye(1, origins.shape[1], column), (len(origins), 1))
                ends = geometry.at_distance(self.binned, origins, rays, hypotheses.bounds, far)
                walls[side > 0][:, column] = (origins + 0.98 * (ends - origins))[:, column]
        return low, high


class _Bend(_Family):
    """A tested parameter is held at each place on its path in turn."""

    def __init__(self, ensemble: Ensemble, hypotheses: NestedHypotheses, q: float, path: Path) -> None:
        self.path, held = path, [path.column, *hypotheses.searched]
        super().__init__(_RatioGradient(ensemble, hypotheses, q, held, hypotheses.bounds), 1)

    def _starts(self, origins: Floats, units: Floats) -> Floats:
        values = self.path.values
        origins[:, self.path.column] = np.interp(units[:, 0], np.linspace(0, 1, len(values)), values)
        return origins
