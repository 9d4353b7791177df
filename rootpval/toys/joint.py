"""Weighted toys with the statistic of every point of a scan, from any sampler."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rootpval._util.arrays import Flags, Floats, Integers
from rootpval.fit.fits import FAILED, GOOD
from rootpval.model.experiments import Experiments
from rootpval.parallel.runner import Runner
from rootpval.statistics.base import Statistic, Values
from rootpval.toys.sampler import Sampler
from rootpval.toys.tally import LOG_WEIGHT, PARAMETERS, STATUS, Y

# Thinning keeps all the toys in this many times the probability of the tail.
_KEPT_TAILS = 3.0


class Largest(Statistic):
    """The largest of (sign * y - threshold) / scale over several statistics: 0 where the first one passes."""

    def __init__(
        self, statistics: Sequence[Statistic], sign: int, thresholds: Floats, scales: Floats
    ) -> None:
        self.statistics, self.sign, self.thresholds, self.scales = statistics, sign, thresholds, scales

    def __call__(self, experiments: Experiments) -> Values:
        each, status = np.empty((len(experiments), len(self.statistics))), np.full(len(experiments), GOOD)
        for column, statistic in enumerate(self.statistics):
            values = statistic(experiments)
            each[:, column], status = self.sign * values.y, np.maximum(status, values.status)
        largest = ((each - self.thresholds) / self.scales).max(axis=1)
        return Values(largest, status, each)


@dataclass(frozen=True)
class JointToys:
    """Toys in independent batches of one size. The weights of each batch estimate probabilities.

    Attributes
    ----------
    toys
        Generated, of which only some have rows.
    y : (rows, statistics)
        With the sign that puts the tails on the right.
    complete
        Whether no sampler had to drop rows.
    """

    batches: int
    toys: int
    failed_fits: int
    y: Floats
    log_weights: Floats
    batch: Integers
    failed: Flags
    complete: bool

    def __add__(self, other: "JointToys") -> "JointToys":
        return JointToys(
            batches=self.batches + other.batches,
            toys=self.toys + other.toys,
            failed_fits=self.failed_fits + other.failed_fits,
            y=np.concatenate([self.y, other.y]),
            log_weights=np.concatenate([self.log_weights, other.log_weights]),
            batch=np.concatenate([self.batch, other.batch + self.batches]),
            failed=np.concatenate([self.failed, other.failed]),
            complete=self.complete and other.complete,
        )


@dataclass(frozen=True)
class Batches:
    """The plan to draw batches from a sampler of `Largest`.

    Attributes
    ----------
    units
        Of the sampler, in each batch.
    least_tail
        If given, toys far below the thresholds are thinned, taking the tail to be at least this probable.
    """

    statistics: int
    units: int
    least_tail: float | None

    def run(self, sampler: Sampler, rng: np.random.Generator, block: int) -> JointToys:
        tally = sampler.sample(rng, self.units, block)
        rows = tally.rows if len(tally.rows) else np.empty((0, PARAMETERS + self.statistics))
        rows = rows[np.argsort(-rows[:, Y], kind="stable")]
        rows[:, LOG_WEIGHT] -= np.log(self.units)
        if self.least_tail is not None:
            tail = max(tally.probability()[0], self.least_tail)
            above = np.logaddexp.accumulate(np.append(-np.inf, rows[:, LOG_WEIGHT]))[:-1]
            log_chances = np.minimum(np.log(_KEPT_TAILS * tail) - above, 0) * (rows[:, Y] < 0)
            rows[:, LOG_WEIGHT] -= log_chances
            rows = rows[rng.random(len(rows)) < np.exp(log_chances)]
        return JointToys(
            batches=1,
            toys=tally.toys,
            failed_fits=tally.failed,
            y=rows[:, PARAMETERS:],
            log_weights=rows[:, LOG_WEIGHT],
            batch=np.zeros(len(rows), dtype=np.int64),
            failed=rows[:, STATUS] == FAILED,
            complete=not tally.dropped_rows,
        )

    def draw(self, sampler: Sampler, runner: Runner, batches: int) -> JointToys:
        return runner.run(sampler, self, batches, JointToys, "toys for the global p-value")
