"""What every statistic provides."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from rootpval._util.arrays import Floats, Integers
from rootpval.fit.fits import GOOD, Fits, Fitter
from rootpval.fit.minuit import fit_minuit
from rootpval.model.experiments import Experiments
from rootpval.model.likelihood import Likelihood
from rootpval.model.model import Model


@dataclass(frozen=True)
class Values:
    """The statistic for each experiment, and the fits behind it, of which the last is reported."""

    y: Floats
    fits: tuple[Fits, ...] = ()

    @property
    def status(self) -> Integers:
        worst: Integers = np.max([np.full(len(self.y), GOOD), *(fits.status for fits in self.fits)], axis=0)
        return worst


class Statistic(ABC):
    """Experiments in, a number each out.

    Attributes
    ----------
    likelihoods
        The one behind each of `Values.fits`.
    """

    likelihoods: tuple[Likelihood, ...] = ()
    fitter: Fitter

    @abstractmethod
    def __call__(self, experiments: Experiments) -> Values: ...

    def tolerance(self, y: Floats | float) -> Floats | float:
        """How far from `y` a value still ties with it: the noise of the fits, or of rounding."""
        noise = np.minimum(1e-5 + 2e-3 * np.abs(y), 2e-4) * bool(self.likelihoods)
        return noise + 1e-11 * np.abs(y)  # type: ignore[no-any-return]

    def fitted_by(self, fitter: Fitter) -> Self:
        other = copy.copy(self)
        other.fitter = fitter
        return other

    def audit(self, experiments: Experiments, values: Values, toys: Integers) -> float:
        """The most by which Minuit, started at these toys' fits, lowers -2 ln L."""
        largest = 0.0
        for likelihood, fits in zip(self.likelihoods, values.fits, strict=True):
            if (finite := toys[np.isfinite(fits.value[toys])]).size:
                again = fit_minuit(likelihood, experiments.take(finite), fits.theta[finite])
                largest = max(largest, 2 * float((fits.value[finite] - again.value).max()))
        return largest


class OfSpectra(Statistic):
    """A function of the counts, or of Awkward arrays of events, by channel name."""

    def __init__(self, model: Model, function: Callable[[Mapping[str, Any]], Floats]) -> None:
        self.model, self.function = model, function

    def __call__(self, experiments: Experiments) -> Values:
        spectra = {name: experiments.counts[:, bins] for name, bins in self.model.bins.items()}
        for channel, events in zip(self.model.unbinned, experiments.events, strict=True):
            import awkward

            spectra[channel.name] = awkward.unflatten(events.values[events.present], events.sizes)
        return Values(
            self.function({channel.name: spectra[channel.name] for channel in self.model.spec.channels})
        )
