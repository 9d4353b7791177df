"""What every statistic provides."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from rootpval._util.arrays import Floats, Integers
from rootpval.fit.audit import shortfall
from rootpval.fit.fits import GOOD, Fits, Fitter
from rootpval.model.experiments import Experiments
from rootpval.model.likelihood import Likelihood
from rootpval.model.model import Model
from rootpval.statistics.asymptotics import Wilks
from rootpval.statistics.hypotheses import NestedHypotheses


@dataclass(frozen=True)
class Values:
    """The statistic for each experiment.

    Attributes
    ----------
    status
        That of the worst fit behind each value.
    columns : (experiments, any)
        What is stored beside each value, such as the fitted parameters.
    fits
        For the audit.
    """

    y: Floats
    status: Integers | int = GOOD
    columns: Floats | None = None
    fits: tuple[Fits, ...] = ()

    @staticmethod
    def fitted(y: Floats, *fits: Fits) -> "Values":
        """The last fit is the one that is reported."""
        return Values(y, np.max([fit.status for fit in fits], axis=0), fits[-1].theta, fits)


@dataclass(frozen=True)
class Sum:
    """A way into a tail: the counts from bin `first` on, times `weights`, add up to `least` or more."""

    weights: Floats
    least: float
    first: int = 0


class Statistic(ABC):
    """Experiments in, a number each out. The rest is what some statistics can offer besides.

    Attributes
    ----------
    likelihoods
        The one behind each of `Values.fits`.
    hypotheses
        What it compares, if it is a profile likelihood ratio. Its fits are then the null's and the best.
    evaluations
        How many each experiment counts for.
    """

    likelihoods: tuple[Likelihood, ...] = ()
    hypotheses: NestedHypotheses | None = None
    evaluations = 1
    fitter: Fitter

    @abstractmethod
    def __call__(self, experiments: Experiments) -> Values: ...

    @property
    def fits(self) -> bool:
        return bool(self.likelihoods)

    @property
    def is_costly(self) -> bool:
        """Whether it gets the lower work limit."""
        return self.fits

    @property
    def wilks(self) -> Wilks | None:
        """Its distribution under the null in large samples, if known. With a free mass, the local one."""
        return None

    def sums(self, binned: Model, sign: int, threshold: float, angle: float) -> Iterator[Sum]:
        """Sums over the bins of `binned`, if `sign` times y reaches the threshold when one of them passes.

        Of a large family it gives so many that neighbours differ by about `angle`, in the sense that
        its cosine is their correlation under the null.
        """
        return iter(())

    def tolerance(self, y: Floats | float) -> Floats | float:
        """How far from `y` a value still ties with it: the noise of the fits, or of rounding."""
        noise = np.minimum(1e-5 + 2e-3 * np.abs(y), 2e-4) * self.fits
        return noise + 1e-11 * np.abs(y)  # type: ignore[no-any-return]

    def fitted_by(self, fitter: Fitter) -> Self:
        other = copy.copy(self)
        other.fitter = fitter
        return other

    def audit(self, experiments: Experiments, values: Values, toys: Integers) -> float:
        """The most by which further fits to these toys change -2 ln L."""
        return max(
            shortfall(self.likelihoods, experiments.take(toy), [fits.take(toy) for fits in values.fits])
            for toy in toys[:, None]
        )
