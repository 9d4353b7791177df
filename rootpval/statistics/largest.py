"""Many statistics as one, which passes where any of them does."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from rootpval._util.arrays import Floats, Integers
from rootpval.fit.fits import GOOD, Fitter
from rootpval.model.experiments import Experiments
from rootpval.statistics.base import Statistic, Values


class Largest(Statistic):
    """The largest of (sign * y - threshold) / scale. Its columns are the statistics times `sign`."""

    def __init__(
        self, statistics: Sequence[Statistic], sign: int, thresholds: Floats, scales: Floats
    ) -> None:
        self.statistics, self.sign, self.thresholds = statistics, sign, thresholds
        # The result keeps the statistics' own unit, in which an audit measures its allowance.
        self.scales = scales / np.median(scales)
        self.evaluations, self.likelihoods = len(statistics), statistics[0].likelihoods

    def __call__(self, experiments: Experiments) -> Values:
        each, status = np.empty((len(experiments), len(self.statistics))), np.full(len(experiments), GOOD)
        for column, statistic in enumerate(self.statistics):
            values = statistic(experiments)
            each[:, column], status = self.sign * values.y, np.maximum(status, values.status)
        return Values(self._excesses(each).max(axis=1), status, each)

    def _excesses(self, columns: Floats) -> Floats:
        return (columns - self.thresholds) / self.scales

    def fitted_by(self, fitter: Fitter) -> Self:
        other = super().fitted_by(fitter)
        other.statistics = [statistic.fitted_by(fitter) for statistic in self.statistics]
        return other

    def audit(self, experiments: Experiments, values: Values, toys: Integers) -> float:
        """For each toy, of the statistic that decides."""
        assert values.columns is not None
        largest = 0.0
        for toy, column in zip(toys, self._excesses(values.columns[toys]).argmax(axis=1), strict=True):
            statistic, alone = self.statistics[column], experiments.take(np.array([toy]))
            largest = max(largest, statistic.audit(alone, statistic(alone), np.array([0])))
        return largest
