"""Tilts and conditioned sums together, as the components of one mixture."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rootpval._util.arrays import Floats, Integers
from rootpval.toys.ensemble import Truth
from rootpval.toys.importance import Drawn
from rootpval.toys.sums import ConditionedSum, Strata
from rootpval.toys.tilts import Tilts


@dataclass(frozen=True)
class Outcomes:
    """Toys with all that their weights depend on. Every array has a row for each."""

    normals: Floats
    means: Floats
    counts: Floats
    scores: Floats

    def take(self, toys: Integers | slice) -> "Outcomes":
        return Outcomes(*(array[toys] for array in vars(self).values()))

    def __add__(self, other: "Outcomes") -> "Outcomes":
        return Outcomes(*map(np.vstack, zip(vars(self).values(), vars(other).values(), strict=True)))

    @staticmethod
    def of(truth: Truth, counts: Floats, scores: Floats) -> "Outcomes":
        return Outcomes(truth.normals, np.broadcast_to(truth.means, counts.shape), counts, scores)


@dataclass
class Extended:
    """The tilts come first, and then the levels of each sum."""

    tilts: Tilts
    strata: Strata
    sums: Sequence[ConditionedSum]
    exact: bool = True

    def outcomes(self, rng: np.random.Generator, chosen: Integers) -> tuple[Truth, Outcomes]:
        """An independent toy from each of the `chosen` components."""
        ensemble, quantiles, first = self.tilts.ensemble, self.strata.quantiles, len(self.tilts.tilts)
        scores, counts = (
            np.empty((len(chosen), quantiles.coordinates)),
            np.empty((len(chosen), len(ensemble.means))),
        )
        if (tilted := chosen < first).any():
            own = chosen[tilted]
            truth = ensemble.truth(rng.standard_normal((len(own), ensemble.normals)) + self.tilts.shifts[own])
            counts[tilted] = ensemble.counts(rng, ensemble.tilted(truth.means, self.tilts.tilts[own]))
            scores[tilted] = quantiles.scores(rng, truth, counts[tilted])
        for conditioned in self.sums:
            toys = (chosen >= first) & (chosen < first + len(conditioned.levels))
            scores[toys] = self.strata.draw(rng, conditioned.draw(rng, chosen[toys] - first))
            first += len(conditioned.levels)
        if not tilted.all():
            counts[~tilted] = quantiles.toys(scores[~tilted])[1]
        truth = ensemble.truth(scores[:, : ensemble.normals])
        return truth, Outcomes.of(truth, counts, scores)

    def log_ratios(self, toys: Outcomes) -> Floats:
        strata = self.strata.of(toys.scores)
        of_tilts = self.tilts.log_ratios(toys.counts, toys.normals, toys.means)
        return np.hstack([of_tilts, *(conditioned.log_ratios(strata) for conditioned in self.sums)])

    def draw(self, rng: np.random.Generator, chosen: Integers, unit: Integers) -> Drawn:
        truth, toys = self.outcomes(rng, chosen[unit])
        experiments = self.tilts.ensemble.with_counts(rng, truth, toys.counts)
        return Drawn(experiments, truth.valid, lambda some: self.log_ratios(toys.take(some)))
