"""What the samplers share: the trial that they serve, and drawing until the answer is precise."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from rootpval._util.arrays import Floats
from rootpval.model.experiments import Experiments
from rootpval.parallel.runner import Runner
from rootpval.statistics.base import Statistic, Values
from rootpval.toys.ensemble import Ensemble
from rootpval.toys.tally import Binning, Tally, rows_of

# An audit fails when Minuit lowers -2 ln L by more than this at the threshold.
AUDIT_LIMIT = 0.01
_LARGEST_ALLOWANCE = 20


@dataclass(frozen=True)
class Trial:
    """Toys of one ensemble and a statistic on them.

    Attributes
    ----------
    sign
        1 for the right tail and -1 for the left. Samplers see the statistic times this.
    edges, threshold
        Of the signed statistic. The threshold is None if there is no observed value.
    audited
        Whether Minuit checks some of the fits.
    """

    ensemble: Ensemble
    statistic: Statistic
    sign: int
    edges: Floats
    threshold: float | None
    toys_per_draw: int = 1
    audited: bool = True

    @property
    def binning(self) -> Binning:
        return Binning.around(self.edges, self.threshold, self.statistic.tolerance)

    @property
    def draws_per_block(self) -> int:
        return max(1, self.ensemble.block_size // self.toys_per_draw)

    def evaluate(self, experiments: Experiments, log_weights: Floats | float) -> tuple[Floats, Values]:
        """A row for each toy."""
        values = self.statistic(experiments)
        return rows_of(self.sign * values.y, log_weights, values.status, values.columns), values

    def audit(self, experiments: Experiments, values: Values, most_important: int, block: int) -> float:
        """Audit this toy, and another in the first block unless that is a small top-up."""
        toys = {most_important, 0 if block == 0 and len(experiments) > 100 else most_important}
        largest = 0.0
        for toy in toys if self.audited else ():
            # Far from the threshold, a shallow second minimum changes nothing.
            away = 0.0 if self.threshold is None else abs(self.sign * values.y[toy] - self.threshold)
            allowance = 1 + min(away, _LARGEST_ALLOWANCE - 1)
            largest = max(largest, self.statistic.audit(experiments, values, np.array([toy])) / allowance)
        return largest


class Sampler(Protocol):
    """Draws independent units of toys. It pickles, and travels to each worker once."""

    @property
    def units_per_block(self) -> int: ...

    def sample(self, rng: np.random.Generator, units: int, block: int) -> Tally: ...


@dataclass(frozen=True)
class _Units:
    """The plan to draw this many units."""

    total: int

    def run(self, sampler: Sampler, rng: np.random.Generator, block: int) -> Tally:
        size = sampler.units_per_block
        return sampler.sample(rng, min(size, self.total - block * size), block)


def draw(sampler: Sampler, runner: Runner, units: int, label: str) -> Tally:
    return runner.run(sampler, _Units(units), math.ceil(units / sampler.units_per_block), Tally, label)


def draw_until_precise(
    sampler: Sampler,
    runner: Runner,
    first: int,
    precision: float,
    evaluations: float,
    label: str,
    hopeless: Callable[[Tally], bool] = lambda tally: False,
) -> Tally:
    """Draw in a few large stages, each sized by the ones before, within a limit on evaluations.

    A stage is never cut short, so the bias from stopping is of the order of precision squared.
    """
    tally = draw(sampler, runner, first, label)
    while tally.relative_error > precision and tally.audit <= AUDIT_LIMIT and not hopeless(tally):
        growth = min(1.08 * (tally.relative_error / precision) ** 2, 8.0)
        affordable = evaluations / max(tally.evaluations, 1)
        if (more := int(tally.units * (min(growth, affordable) - 1) + (growth < affordable))) < 1:
            break
        tally += draw(sampler, runner, more, label)
    return tally
