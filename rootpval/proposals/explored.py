"""The proposal for a statistic that offers no guidance: all that the exploration found."""

import math
from typing import Any

import numpy as np
from scipy import special

from rootpval.parallel.runner import Runner
from rootpval.proposals.base import Proposal
from rootpval.proposals.exploration import Explored, heavy_log_weight
from rootpval.toys.checks import Checks, check, ladder_checks
from rootpval.toys.covered import Covered
from rootpval.toys.importance import Importance
from rootpval.toys.splitting import Levels
from rootpval.toys.tally import Tally
from rootpval.toys.target import Target

# Such weights can be skewed, and exploring has already cost more than this.
_FEWEST_EXPLORED_TOYS = 10_000


class ExploredProposal(Proposal):
    worst_variance = 1000

    def __init__(self, found: Explored, reason: str) -> None:
        self.found, self.reason = found, f"{reason}, but exploring found the way"

    def sampler(
        self, target: Target[Any], runner: Runner, *, toys: int | None, evaluations: float
    ) -> Importance:
        return Importance(target, self.found.mixture, *target.ensemble.valid_share(runner.rng()))

    def first_toys(self, pilot: Tally | None, precision: float) -> float:
        return max(1.5 * self.found.variance / precision**2, _FEWEST_EXPLORED_TOYS)

    def checks(self, sampler: Importance, tally: Tally) -> Checks:
        variance = {"variance_per_toy": check(tally.variance_per_unit, self.worst_variance)}
        return ladder_checks(tally, sampler.mixture.shares[0], sampler.scale_error) | variance

    def covered(
        self, sampler: Importance, levels: Levels, rng: np.random.Generator, precision: float
    ) -> tuple[Covered, float]:
        """The part of the tail for weighted toys, and the share outside it as the pilot of splitting saw it.

        Each replica gets enough toys for this `precision`.
        """
        depth = min(self.found.depth, levels.depth) if levels.reached else self.found.depth
        # What was found weighs the less, the more the pilot of splitting saw beside it.
        usual = min(self.found.variance, self.worst_variance) * math.exp(depth - self.found.depth)
        ratio = math.exp(heavy_log_weight(depth) + depth) + 4 * usual
        toys = math.ceil(min(3 * self.found.variance, ratio / 3) / precision**2)
        covered = Covered(sampler, self.found.components, math.log(ratio) - depth, toys)
        if not levels.reached:
            return covered, 0.0
        outside = 1 - covered.holds(rng, levels.survivors).mean()
        return covered, float(special.expit(np.log(outside + 1e-300) + self.found.depth - levels.depth))
