"""Design points for a statistic that passes its threshold when one of some sums over events does."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
from scipy import sparse

from rootpval._util.arrays import Flags, Floats, Integers
from rootpval._util.solve import solve_increasing
from rootpval.model.experiments import Experiments
from rootpval.proposals.base import OutOfReachError
from rootpval.proposals.design_points import DesignPoints, settle
from rootpval.proposals.through_priors import with_further_points
from rootpval.statistics.base import Sum
from rootpval.toys.ensemble import Ensemble
from rootpval.toys.target import Target
from rootpval.toys.tuning import DEEPEST, POINT_SPACING, STEEPEST_TILT

# Spacings in standard deviations, each with the most sums times counts for which it is taken. For each
# dimension of a family, the second costs a tenth more toys than the first, and the third twice as many.
_SPACINGS = ((POINT_SPACING, 50_000), (3.5, 1_000_000), (5.0, 2_500_000))
_MOST_SUM_VALUES = _SPACINGS[-1][1]
_MOST_SUMS = 30_000
# Beyond this many standard deviations the ladder grows, so that each rung may have fewer sums.
_USUAL_DEPTH = 7.0
_WIDEST_ANGLE, _USUAL_ANGLE = 1.5, 0.6
_TOLERANCE = 0.002  # of the way to a sum's threshold
# Sums times counts times priors for which the priors are followed exactly.
_THOROUGH_VALUES, _MOST_THOROUGH = 30_000, 100


@dataclass(frozen=True)
class _Sums:
    """The tail is where a row of `weights`, times the counts, reaches its entry of `least`."""

    weights: Floats
    least: Floats

    def take(self, rows: Integers) -> "_Sums":
        return _Sums(self.weights[rows], self.least[rows])

    def missing(self, means: Floats) -> Floats:
        return np.asarray(self.least - (self.weights * means).sum(axis=1))

    def arrived(self, means: Floats, centre: Floats) -> Flags:
        """A tenth of the way counts as there: rounding and truncated priors keep the last bit.

        In a deep deficit the last events cost the most, so it is no more than a tenth of those that are left.
        """
        sizes, way = np.abs(self.weights), np.abs(self.missing(centre))
        left = (sizes * means).sum(axis=1) + sizes.max(axis=1)
        return np.asarray(self.missing(means) < np.minimum(way / 10, left / 10 + 3 * _TOLERANCE * way))


def _offered(target: Target[Ensemble], angle: float) -> Iterator[Sum]:
    return target.statistic.sums(target.ensemble.binned, target.sign, target.threshold or 0.0, angle)


def has_sums(target: Target[Ensemble]) -> bool:
    return next(_offered(target, _WIDEST_ANGLE), None) is not None


def has_several(target: Target[Ensemble]) -> bool:
    return next(islice(_offered(target, _WIDEST_ANGLE), 1, None), None) is not None


def fit_one_mixture(targets: Sequence[Target[Ensemble]]) -> bool:
    """Whether these targets have few enough sums to be aimed at together. One each always is."""
    most = max(_most(targets[0].ensemble, _MOST_SUM_VALUES / 2), len(targets))
    every = (one for target in targets for one in _offered(target, _USUAL_ANGLE))
    return next(islice(every, most, None), None) is None


def _most(ensemble: Ensemble, values: float) -> int:
    return int(np.clip(values / len(ensemble.means), 1, _MOST_SUMS))


def _listed(target: Target[Ensemble], angle: float, values: float) -> _Sums | None:
    """None if there are too many."""
    most = _most(target.ensemble, values)
    if len(found := list(islice(_offered(target, angle), most + 1))) > most:
        return None
    weights = np.zeros((len(found), len(target.ensemble.means)))
    for row, one in zip(weights, found, strict=True):
        row[one.first : one.first + len(one.weights)] = one.weights
    return _Sums(weights, np.array([one.least for one in found]))


def design_points(target: Target[Ensemble]) -> DesignPoints:
    ensemble, too_many = target.ensemble, "the statistic searches too many places for so many bins"
    if (coarse := _listed(target, _WIDEST_ANGLE, _MOST_SUM_VALUES)) is None:
        raise OutOfReachError(too_many)
    if len(coarse.least) == 1:
        return _thorough_points(ensemble, coarse)
    slopes = sparse.csr_array(_changes(ensemble, 0.5) - _changes(ensemble, -0.5))
    glance = _rough_points(ensemble, coarse, slopes)
    z = float(np.sqrt(2 * glance.divergence[glance.reached | ~glance.reached.any()].min()))
    if z > DEEPEST:  # Only the priors can bring it nearer.
        return _refined(ensemble, coarse, glance, DEEPEST)
    for spacing, values in _SPACINGS:
        angle = spacing / max(z, spacing / _WIDEST_ANGLE)
        if (sums := _listed(target, angle, values / max(z / _USUAL_DEPTH, 1))) is not None:
            return _refined(ensemble, sums, _rough_points(ensemble, sums, slopes), z)
    raise OutOfReachError(too_many)


def _changes(ensemble: Ensemble, distance: float) -> Floats:
    """Of the expected counts, when each normal in turn moves this far."""
    steps = distance * np.eye(ensemble.normals)
    changes = ensemble.truth(steps).means - ensemble.means
    return np.broadcast_to(changes, (ensemble.normals, len(ensemble.means)))


def _rough_points(ensemble: Ensemble, sums: _Sums, slopes: sparse.csr_array) -> DesignPoints:
    """With the shifts that would be best if the expected counts were linear in the normals."""
    centre = ensemble.means
    weights = np.where(centre > 0, sums.weights, 0)
    # Emptied bins would give the rare toy with an event there a huge weight, so a twentieth of one stays.
    lowest = np.log(0.05 / np.maximum((centre * (weights < 0)).sum(axis=1, keepdims=True), 1))
    largest = np.maximum(np.abs(weights).max(axis=1), 1e-100)

    def tilts(multipliers: Floats) -> Floats:
        return np.asarray(np.maximum(multipliers[:, None] * weights, lowest))

    def shifts(multipliers: Floats) -> Floats:
        factors = ensemble.tilted(centre, tilts(multipliers)) / np.maximum(centre, 1e-300)
        return np.asarray(np.clip((factors - 1) @ slopes.T, -DEEPEST, DEEPEST))

    def gain(multipliers: Floats, base: Floats) -> Floats:
        return np.asarray((weights * (ensemble.tilted(base, tilts(multipliers)) - base)).sum(axis=1))

    def gain_with_priors(multipliers: Floats) -> Floats:
        base = np.maximum(centre + shifts(multipliers) @ slopes, centre / 1000)
        return np.asarray(gain(multipliers, base) + (weights * (base - centre)).sum(axis=1))

    base, normals = centre, np.zeros((len(weights), ensemble.normals))
    wanted, most = np.maximum(sums.missing(centre), 1e-9), STEEPEST_TILT / largest
    start = np.minimum(wanted / ((weights**2 * centre).sum(axis=1) + 1e-100), 2 / largest)
    if len(ensemble.priors):
        start = solve_increasing(gain_with_priors, wanted, start, most, 0.02)
        normals = shifts(start)
        for _ in range(8):
            if (truth := ensemble.truth(normals)).valid.all():
                break
            normals[~truth.valid] *= 0.7
        base, wanted = truth.means, np.maximum(sums.missing(truth.means), 1e-9)
    multipliers = solve_increasing(
        lambda m: gain(m, base), wanted, np.maximum(start, 1e-100), most, _TOLERANCE
    )
    found = tilts(multipliers)
    return DesignPoints.of(ensemble, found, normals, sums.arrived(ensemble.tilted(base, found), centre))


def _refined(ensemble: Ensemble, sums: _Sums, rough: DesignPoints, z: float) -> DesignPoints:
    """Thorough points for the likeliest sums, and for those that one prior alone takes furthest."""
    count = min(_most(ensemble, _THOROUGH_VALUES / (1 + ensemble.normals)), _MOST_THOROUGH)
    chosen = np.lexsort((rough.divergence, ~rough.reached))[: min(count, max(rough.reached.sum(), 1))]
    if len(ensemble.priors):
        far = sparse.csr_array(np.vstack([_changes(ensemble, z), _changes(ensemble, -z)]))
        gone = (sums.weights @ far.T).max(axis=1) / np.maximum(sums.missing(ensemble.means), 1e-9)
        chosen = np.union1d(chosen, np.argsort(-gone, kind="stable")[:count])
    # Those that fall short still lead to the values below the threshold.
    others = np.setdiff1d(np.arange(len(sums.least)), chosen)
    return DesignPoints.joined([_thorough_points(ensemble, sums.take(chosen)), rough.take(others)])


def _thorough_points(ensemble: Ensemble, sums: _Sums) -> DesignPoints:
    def linearise(asimov: Experiments, rows: Integers) -> tuple[Floats, Floats, Floats, Flags]:
        own, means = sums.take(rows), np.zeros((len(rows), len(ensemble.means)))
        means[:, : asimov.counts.shape[1]] = asimov.counts
        by_globals = np.zeros_like(asimov.global_normals)
        return own.weights, by_globals, own.missing(means), own.arrived(means, ensemble.means)

    return with_further_points(ensemble, linearise, settle(ensemble, linearise, np.zeros_like(sums.weights)))
