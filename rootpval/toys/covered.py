"""The part of a tail that weighted toys measure, so that splitting needs to measure only the rest."""

from dataclasses import dataclass, replace

import numpy as np

from rootpval._util.arrays import Flags, Floats
from rootpval.toys import moves
from rootpval.toys.extended import Extended, Outcomes
from rootpval.toys.importance import Importance, posterior
from rootpval.toys.moves import Walkers
from rootpval.toys.tally import LOG_WEIGHT, Keep, Y


@dataclass(frozen=True)
class Covered:
    """The toys whose log weight under the sampler's mixture is below `heavy`.

    Attributes
    ----------
    toys
        Weighted ones, for each replica of the splitting.
    """

    sampler: Importance
    components: Extended
    heavy: float
    toys: int

    def holds(self, rng: np.random.Generator, walkers: Walkers) -> Flags:
        ensemble, counts = self.components.tilts.ensemble, walkers.counts.copy()
        truth = ensemble.truth(walkers.normals)
        counts[:, : ensemble.binned.bin_count] = ensemble.cells.counts(
            moves.experiments_of(ensemble, walkers, truth)
        )
        toys = Outcomes.of(truth, counts, self.components.strata.quantiles.scores(rng, truth, counts))
        log_weights = posterior(self.components.log_ratios(toys), self.sampler.mixture.shares)[0]
        return np.asarray(log_weights - np.log(self.sampler.valid_share) < self.heavy)

    def rows(self, rng: np.random.Generator) -> Floats:
        """Those of one replica's toys that lie in this part of the tail."""
        sampler, step = self.sampler, self.sampler.units_per_block
        sampler, parts = replace(sampler, target=replace(sampler.target, audited=False, keep=Keep())), []
        for first in range(0, self.toys, step):
            rows = sampler.sample(rng, min(step, self.toys - first), 1)[0].rows
            parts.append(
                rows[(rows[:, Y] >= sampler.target.binning.tail) & (rows[:, LOG_WEIGHT] < self.heavy)]
            )
        rows = np.vstack([part for part in parts if len(part)] or parts[:1])
        rows[:, LOG_WEIGHT] -= np.log(self.toys)
        return rows
