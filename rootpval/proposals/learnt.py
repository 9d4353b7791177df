"""The proposal for a user's generator, whose ladder is learnt from pilots and must pass one more."""

import math
from dataclasses import replace

import numpy as np

from rootpval._util.arrays import Floats
from rootpval.parallel.runner import Runner
from rootpval.proposals.base import OutOfReachError, Proposal
from rootpval.proposals.cross_entropy import CrossEntropy
from rootpval.toys.checks import Checks, check, failed, ladder_checks, weight_checks
from rootpval.toys.importance import Importance, Mixture
from rootpval.toys.tally import LOG_WEIGHT, TAIL, Tally, Y, log_tails
from rootpval.toys.target import Target
from rootpval.toys.user_ensemble import UserEnsemble

_ATTEMPTS = 3
_MOST_HEAVY_SHARE = 0.04
_UNCOVERED = "the tail has a part that no values of the parameters aim at well"


class LearntProposal(Proposal):
    """A toy is heavy if its weight is above `_heavy` times z times the probability beyond it."""

    plain_above = 0.015
    pilot_toys = 6000
    _ladder: Mixture

    def __init__(self) -> None:
        self._attempt, self._heavy = 1, 100.0

    def sampler(
        self, target: Target[UserEnsemble], runner: Runner, *, toys: int | None, evaluations: float
    ) -> Importance:
        first = self._attempt == 1
        if first:
            self._search = CrossEntropy(target, runner, evaluations / 2)
        try:
            if 2 * self.pilot_toys > evaluations:
                raise OutOfReachError(
                    "their check needs more evaluations than the work limit allows" if first else _UNCOVERED
                )
            self._ladder = (
                self._search.ladder() if first else self._search.balanced(self._ladder, self.pilot_toys // 6)
            )
        finally:
            self.evaluations = self._search.evaluations
        components, rungs = len(self._ladder.shares), len(self._ladder.rung_starts)
        self.reason = f"pilots found {components:,} components on {rungs} rungs"
        return Importance(target, self._ladder)

    def tuned(self, sampler: Importance, pilot: Tally) -> Importance | None:
        self._pilot = pilot
        if failed(weight_checks(pilot) | self.checks(sampler, pilot)):
            return None
        return replace(sampler, heavy=float(self._log_heavy(pilot.sets[0, TAIL] - math.log(pilot.units))))

    def first_toys(self, pilot: Tally | None, precision: float) -> float:
        return self._pilot.units * max(1.1 * (self._pilot.relative_error / precision) ** 2, 0.5)

    def checks(self, sampler: Importance, tally: Tally) -> Checks:
        checks = ladder_checks(tally, sampler.mixture.shares[0], 0.0)
        if not (checks["mean_weight_pull"]["passed"] and checks["rung_pull"]["passed"]):
            raise OutOfReachError("log_density is not the density of the toys that generate gives")
        # A run of fewer toys than the pilot says less about coverage than the pilot did.
        share = self._heavy_share(max(tally.rows, self._pilot.rows, key=len), sampler.target.binning.tail)
        return checks | {"heavy_share": check(share, _MOST_HEAVY_SHARE)}

    def repair(self, target: Target[UserEnsemble], tally: Tally) -> bool:
        if self._attempt == _ATTEMPTS:
            raise OutOfReachError(_UNCOVERED)
        # More toys can bear heavier ones. They grow faster, so the check becomes stricter.
        self._attempt, self.pilot_toys, self._heavy = self._attempt + 1, 5 * self.pilot_toys, 3 * self._heavy
        return True

    def _log_heavy(self, log_tail: Floats | float) -> Floats:
        return np.asarray(log_tail + np.log(self._heavy * np.sqrt(np.maximum(-2 * log_tail, 1))))

    def _heavy_share(self, rows: Floats, threshold: float) -> float:
        """The largest share that heavy toys have in the probability beyond any value up to the threshold.

        A part of the tail that no component aims at is still reached near the bulk, by toys from the lower
        rungs. Their weights are far above those of the other toys with the same value of the statistic.
        """
        y, log_weights, cuts = rows[:, Y], rows[:, LOG_WEIGHT], np.minimum(rows[:, Y], threshold)
        tails = log_tails(y, log_weights, cuts)
        heavy = log_weights > self._log_heavy(tails - math.log(len(y)))
        return float(np.exp(log_tails(y, np.where(heavy, log_weights, -np.inf), cuts) - tails).max())
