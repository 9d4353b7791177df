"""The outcome of fitting a batch."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rootpval._util.arrays import Floats, Integers
from rootpval.model.experiments import Experiments
from rootpval.model.likelihood import Likelihood

# A fit's status. Where several fits make one statistic, the largest stands for them all.
GOOD, REFITTED, FAILED = range(3)

# How far above its minimum -ln L may be left.
TOLERANCE = 2e-5


@dataclass(frozen=True)
class Fits:
    """Per experiment: the best point (experiments, parameters), -ln L there, and the status."""

    theta: Floats
    value: Floats
    status: Integers

    def take(self, toys: Integers) -> "Fits":
        return Fits(self.theta[toys], self.value[toys], self.status[toys])

    def replace(self, toys: Integers | slice, other: "Fits") -> None:
        self.theta[toys], self.value[toys], self.status[toys] = other.theta, other.value, other.status

    @staticmethod
    def starting_at(start: Floats, toys: int) -> "Fits":
        theta = np.array(np.broadcast_to(start, (toys, start.shape[-1])), order="C")
        return Fits(theta, np.full(toys, np.inf), np.full(toys, FAILED))


def keep_lowest(best: Fits, toys: Integers, fits: Fits) -> Integers:
    """Keep each experiment's lowest fit. Returns those for which it is one of the new `fits`."""
    order = np.lexsort((fits.value, toys))
    winners: Integers = order[np.unique(toys[order], return_index=True)[1]]
    # A fit that failed may stand only if it is clearly the better one.
    margin = 1e-3 * ((fits.status[winners] == FAILED) * 1.0 - (best.status[toys[winners]] == FAILED))
    winners = winners[fits.value[winners] + margin < best.value[toys[winners]]]
    best.replace(toys[winners], fits.take(winners))
    return np.asarray(toys[winners])


# Takes a start of shape (parameters,) or (experiments, parameters), which also sets the held parameters.
Fitter = Callable[[Likelihood, Experiments, Floats], Fits]
