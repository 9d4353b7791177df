"""Proposals for a model's ensemble: a ladder of tilts towards design points, or towards one best fit."""

from dataclasses import replace

import numpy as np

from rootpval._util.arrays import Floats
from rootpval.parallel.runner import Runner
from rootpval.proposals import gradients, ladder
from rootpval.proposals.base import Proposal, UnderflowError
from rootpval.proposals.design_points import DesignPoints
from rootpval.toys.checks import Checks, check, ladder_checks
from rootpval.toys.ensemble import Ensemble
from rootpval.toys.importance import Importance
from rootpval.toys.tally import COLUMNS, LOG_WEIGHT, Tally, Y
from rootpval.toys.target import Target
from rootpval.toys.tuning import DEEPEST

_REPAIRS = 2
_REPAIRED_TOYS = 20
_FEWEST_WEIGHTED_TOYS = 300


class DesignPointProposal(Proposal):
    """A repair adds design points at the fits of the heaviest toys.

    With `edge_precision`, the ladder gets the toys for the distribution of a run of that precision.
    """

    plain_above = 0.05
    is_quick = True
    pilot_toys = 110

    def __init__(self, edge_precision: float | None = None) -> None:
        self._for_edges = ladder.edge_share(edge_precision) if edge_precision else 0.0
        self._design: DesignPoints | None = None
        self._repairs, self._z, self._thinned = 0, 1.0, False

    def design_points(self, target: Target[Ensemble], runner: Runner) -> DesignPoints:
        # A glance shows whether a huge signal is out of range, which spares its many fine design points.
        fitted = target.statistic.hypotheses is not None
        huge = fitted and (target.threshold or 0) > DEEPEST**2
        design = gradients.find_design_points(target, roughly=huge)
        if ladder.depth(design) > DEEPEST and (huge or (design.reached.any() and not fitted)):
            raise UnderflowError(f"the tail is over {DEEPEST:g} sigma away")
        return gradients.find_design_points(target) if huge else design

    def sampler(
        self, target: Target[Ensemble], runner: Runner, *, toys: int | None, evaluations: float
    ) -> Importance:
        self._design = self._design or self.design_points(target, runner)
        z = self._z = max(ladder.depth(self._design), 1.0)
        # Thinning saves fits and costs draws. A run of a set size keeps all its toys.
        self._thinned = target.statistic.hypotheses is not None and toys is None and not self._repairs
        hypotheses = target.statistic.hypotheses
        additive = hypotheses is not None and not any(path.bent for path in hypotheses.paths)
        share = min(0.55 / z, 0.25) if self._thinned else 0.3
        mixture = ladder.with_ladder(
            target.ensemble, self._design, share, for_edges=self._for_edges, additive=additive
        )
        self.worst_variance = 40 * z * (1 + 2 * self._repairs)
        aimed = mixture.rung_starts[2] - mixture.rung_starts[1]
        counts = f"components aimed at it: {aimed:,}" + (
            f"; repairs: {self._repairs}" if self._repairs else ""
        )
        self.reason = f"the tail is {z:.1f} sigma away, and the model shows the way ({counts})"
        return Importance(target, mixture, *target.ensemble.valid_share(runner.rng()))

    def tuned(self, sampler: Importance, pilot: Tally) -> Importance:
        if not self._thinned:
            return sampler
        thinning = ladder.learn_thinning(pilot.rows, sampler.target.threshold or 0, self._for_edges)
        return replace(sampler, thinning=thinning)

    def first_toys(self, pilot: Tally | None, precision: float) -> float:
        assert pilot is not None
        return max(0.8 * min(pilot.variance_per_unit, 3 * self._z) / precision**2, _FEWEST_WEIGHTED_TOYS)

    def checks(self, sampler: Importance, tally: Tally) -> Checks:
        variance = check(tally.variance_per_unit, round(self.worst_variance))
        return ladder_checks(tally, sampler.mixture.shares[0], sampler.scale_error) | {
            "variance_per_toy": variance
        }

    def repair(self, target: Target[Ensemble], tally: Tally) -> bool:
        rows = tally.rows[tally.rows[:, Y] >= target.binning.tail]
        if self._repairs == _REPAIRS or target.statistic.hypotheses is None or not len(rows):
            return False
        assert self._design is not None
        heaviest = rows[np.argsort(-rows[:, LOG_WEIGHT], kind="stable")[:_REPAIRED_TOYS], COLUMNS:]
        self._design = DesignPoints.joined([self._design, gradients.design_points_at_fits(target, heaviest)])
        self._repairs += 1
        return True


class BestFitProposal(Proposal):
    """Toys from one point, as F. Matorras draws them (Quark Confinement 2021)."""

    worst_variance = 3000
    reason = "toys from the best fit were asked for"

    def __init__(self, theta: Floats) -> None:
        self.theta = theta

    def sampler(
        self, target: Target[Ensemble], runner: Runner, *, toys: int | None, evaluations: float
    ) -> Importance:
        mixture = ladder.single(target.ensemble, gradients.at_points(target.ensemble, self.theta[None]))
        return Importance(target, mixture, *target.ensemble.valid_share(runner.rng()))

    def first_toys(self, pilot: Tally | None, precision: float) -> float:
        return 4 / precision**2
