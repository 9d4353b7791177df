"""What toys are drawn for: a hypothesis, a statistic, a side and a threshold."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Generic, Literal, Protocol, Self, TypeVar

import numpy as np

from rootpval._util.arrays import Floats, Integers
from rootpval.fit.fitters import fit_slow
from rootpval.model.priors import Priors
from rootpval.statistics.base import Statistic, Values
from rootpval.toys.tally import Binning, Keep, Tally, rows_of

_LARGEST_ALLOWANCE = 20


class ToySource(Protocol):
    """An ensemble, of a model or of a user's generator.

    Attributes
    ----------
    steering
        What can lead its toys into a tail: their counts and normals, the generator's parameters, or nothing.
    """

    priors: Priors

    @property
    def steering(self) -> Literal["counts", "parameters"] | None: ...

    @property
    def block_size(self) -> int: ...

    def plain(self, rng: np.random.Generator, unit: Integers) -> Any:
        """A toy for each entry of `unit`. Equal entries share their draw from the priors."""


E = TypeVar("E", bound=ToySource)


@dataclass(frozen=True)
class Target(Generic[E]):
    """The distribution of a statistic in one ensemble, and its tail.

    Attributes
    ----------
    sign
        1 for the right tail and -1 for the left. Samplers see the statistic times this.
    threshold, edges
        Of the signed statistic. The threshold is None if only the distribution is wanted.
    audited
        Whether Minuit checks some of the fits.
    """

    ensemble: E
    statistic: Statistic
    sign: int
    threshold: float | None = None
    edges: Floats = field(default_factory=lambda: np.zeros(1))
    toys_per_draw: int = 1
    audited: bool = True
    keep: Keep = field(default_factory=Keep)

    @cached_property
    def binning(self) -> Binning:
        return Binning.around(self.edges, self.threshold, self.statistic.tolerance)

    @property
    def draws_per_block(self) -> int:
        return max(1, self.ensemble.block_size // self.toys_per_draw)

    def aimed_at(self, threshold: float, edges: Floats | None = None) -> Self:
        return replace(self, threshold=threshold, edges=np.union1d([] if edges is None else edges, threshold))

    def turned(self) -> Self:
        """The other tail."""
        assert self.threshold is not None
        return replace(self, sign=-self.sign, edges=-self.edges[::-1], threshold=-self.threshold)

    def through_minuit(self) -> Self:
        return replace(self, statistic=self.statistic.fitted_by(fit_slow), audited=False)

    def evaluate(self, experiments: Any, log_weights: Floats | float) -> tuple[Floats, Values]:
        """A row for each toy. One without a value goes to the underflow."""
        values = self.statistic(experiments)
        y = np.where(np.isnan(values.y), -np.inf, self.sign * values.y)
        return rows_of(y, log_weights, values.status, values.columns), values

    def audit(self, experiments: Any, values: Values, most_important: int, block: int) -> float:
        """Audit this toy, and another in the first block unless that is a small top-up."""
        if not (self.audited and self.statistic.fits):
            return 0.0
        largest = 0.0
        for toy in {most_important, 0 if block == 0 and len(values.y) > 100 else most_important}:
            # Far from the threshold, a shallow second minimum changes nothing.
            away = 0.0 if self.threshold is None else abs(self.sign * values.y[toy] - self.threshold)
            allowance = 1 + min(away, _LARGEST_ALLOWANCE - 1)
            largest = max(largest, self.statistic.audit(experiments, values, np.array([toy])) / allowance)
        return largest


class Sampler(Protocol):
    """Draws independent units of toys. It pickles, and travels to each worker once."""

    @property
    def units_per_block(self) -> int: ...

    def sample(self, rng: np.random.Generator, units: int, block: int) -> list[Tally]:
        """A tally for each of its targets."""
