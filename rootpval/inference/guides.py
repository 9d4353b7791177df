"""Anchors for every part of a tail, for the statistics that have a gradient."""

from collections.abc import Sequence

import numpy as np

from rootpval.arrays import Flags, Floats, Integers
from rootpval.fit import geometry
from rootpval.fit.cover import cover
from rootpval.fit.newton import fit_newton
from rootpval.inference.anchors import Anchors, log_ratio, settle
from rootpval.model.ensemble import Ensemble
from rootpval.model.experiments import Experiments
from rootpval.model.likelihood import Likelihood
from rootpval.model.model import Model
from rootpval.sampling.sampler import Trial
from rootpval.statistics.likelihood_ratio import LikelihoodRatio
from rootpval.statistics.linear import Linear

# Unit Gaussians this far apart add up to a flat ridge.
_SPACING = 2.0
_MOST_ANCHORS = 1500
_MOST_VALUES = 1_500_000
# Anchors that are this much more surprising than the best add nothing to p.
_NEGLIGIBLE = 12.0
_TOLERANCE = 1e-3


def is_guided(trial: Trial) -> bool:
    return isinstance(trial.statistic, Linear) or (
        isinstance(trial.statistic, LikelihoodRatio) and trial.sign > 0
    )


def find_anchors(trial: Trial) -> Anchors:
    ensemble, statistic = trial.ensemble, trial.statistic
    assert trial.threshold is not None
    if isinstance(statistic, Linear):
        return _linear_anchor(ensemble, statistic, trial.sign, trial.threshold)
    assert isinstance(statistic, LikelihoodRatio)
    faces = [(column, side) for column in statistic.strengths.tolist() for side in statistic.sides(column)]
    most = max(min(_MOST_ANCHORS, _MOST_VALUES // len(ensemble.means)), 200) // max(len(faces), 1)
    return Anchors.joined(
        [_Face(ensemble, statistic, trial.threshold, *face).anchors(most) for face in faces]
    )


def anchors_at_fits(trial: Trial, fitted: Floats) -> Anchors:
    """Anchors at the best fits of toys, and the settled ones that these lead to."""
    ensemble, statistic = trial.ensemble, trial.statistic
    assert isinstance(statistic, LikelihoodRatio) and trial.threshold is not None
    raw = at_points(ensemble, fitted)
    ratio = _RatioGradient(ensemble, statistic, trial.threshold, statistic.searched, statistic.bounds)
    return Anchors.joined([raw, ratio.settled(fitted)])


def at_points(ensemble: Ensemble, theta: Floats) -> Anchors:
    """The components whose toys come from these parameter points."""
    shifts = np.zeros((len(theta), ensemble.normals))
    if ensemble.redraws_constraints:
        shifts = ensemble.model.constraints.scores(theta) - ensemble.scores
    return Anchors.of(
        ensemble, log_ratio(ensemble.means_at(theta), ensemble.means_at(ensemble.theta[None])), shifts
    )


def point_with_asimov_q(
    twin: Model, statistic: LikelihoodRatio, origins: Floats, directions: Floats, q: float
) -> Floats:
    """The point on each ray whose Asimov data give this q against the null."""
    null = Likelihood(twin, statistic.null_free, statistic.bounds)

    def measure(theta: Floats) -> Floats:
        asimov = twin.asimov(theta)
        return 2 * (fit_newton(null, asimov, origins, _TOLERANCE).value + twin.log_density(theta, asimov))

    return geometry.along(origins, directions, statistic.bounds, measure, q, rtol=1e-3)


def _linear_anchor(ensemble: Ensemble, statistic: Linear, sign: int, threshold: float) -> Anchors:
    per_event, offset = statistic.coefficients(ensemble.twin)
    gradient = np.zeros((1, len(ensemble.means)))
    gradient[0, : len(per_event)] = sign * per_event

    def linearise(asimov: Experiments, _: Integers) -> tuple[Floats, Floats, Floats, Flags]:
        y = sign * ((asimov.counts * per_event).sum(axis=1) + offset)
        return gradient, np.zeros_like(asimov.scores), threshold - y, np.ones(1, dtype=bool)

    return settle(ensemble, linearise, np.zeros_like(gradient))


class _RatioGradient:
    """Linearises q with some parameters `held` where each anchor starts."""

    def __init__(
        self,
        ensemble: Ensemble,
        statistic: LikelihoodRatio,
        q: float,
        held: Sequence[int] | Integers,
        bounds: geometry.Bounds,
    ) -> None:
        self.ensemble, self.statistic, self.root = ensemble, statistic, np.sqrt(max(q, 0.25))
        free = statistic.free.copy()
        free[np.array(held, dtype=np.int64)] = False
        self._null = Likelihood(ensemble.twin, statistic.null_free, statistic.bounds)
        self._best = Likelihood(ensemble.twin, free, bounds)

    def settled(self, starts: Floats) -> Anchors:
        ensemble, best_points = self.ensemble, starts.copy()
        null_points = np.tile(self.statistic.theta, (len(starts), 1))

        def linearise(asimov: Experiments, rows: Integers) -> tuple[Floats, Floats, Floats, Flags]:
            null = fit_newton(self._null, asimov, null_points[rows], _TOLERANCE)
            best = fit_newton(self._best, asimov, best_points[rows], _TOLERANCE)
            null_points[rows], best_points[rows] = null.theta, best.theta
            by_counts = 2 * log_ratio(ensemble.means_at(best.theta), ensemble.means_at(null.theta))
            scores = ensemble.model.constraints.scores
            # The root of q is nearly linear, so aim by it.
            root = np.sqrt(np.maximum(2 * (null.value - best.value), 0))
            rise = 2 * root * (self.root - root)
            return by_counts, 2 * (scores(best.theta) - scores(null.theta)), rise, root > self.root - 0.5

        return settle(ensemble, linearise, at_points(ensemble, starts).tilts)


class _Face:
    """The ways out of the null in which one tested parameter, on one side, has moved furthest.

    They form a cube: the relative moves of the other tested parameters, and the searched parameters.
    """

    def __init__(
        self, ensemble: Ensemble, statistic: LikelihoodRatio, q: float, column: int, side: float
    ) -> None:
        self.twin, self.statistic, self.column, self.side = ensemble.twin, statistic, column, side
        self.others = statistic.strengths[statistic.strengths != column]
        low, high = statistic.bounds[0].copy(), statistic.bounds[1].copy()
        (low if side > 0 else high)[column] = statistic.theta[column]
        self.gradient = _RatioGradient(
            ensemble, statistic, q, [*self.others, *statistic.searched], (low, high)
        )
        self.least = np.inf

    def anchors(self, most: int) -> Anchors:
        return self._at(
            cover(self._embed, len(self.others) + len(self.statistic.searched), _SPACING, most)[0]
        )

    def _embed(self, units: Floats) -> Floats:
        anchors = self._at(units)
        surprise = np.where(anchors.reached, anchors.surprise, np.inf)
        self.least = min(self.least, surprise.min())
        return np.where((surprise < self.least + _NEGLIGIBLE)[:, None], anchors.vectors, np.nan)

    def _at(self, units: Floats) -> Anchors:
        statistic, searched, root = self.statistic, self.statistic.searched, self.gradient.root
        low, high = statistic.box[0][searched], statistic.box[1][searched]
        origins = geometry.varied(
            statistic.theta, searched, low + units[:, len(self.others) :] * (high - low)
        )
        directions = np.zeros_like(origins)
        directions[:, self.column] = self.side
        if not self.others.size:
            return self.gradient.settled(
                geometry.at_distance(self.twin, origins, directions, statistic.bounds, root)
            )
        for unit, other in zip(units.T, self.others, strict=False):
            sides = [0.0, *statistic.sides(other)]
            directions[:, other] = min(sides) + unit * np.ptp(sides)
        directions *= np.abs(statistic.steps(self.twin, origins))
        return self.gradient.settled(point_with_asimov_q(self.twin, statistic, origins, directions, root**2))
