"""The built-in statistics that are a sum over events, so that the way to their tails is known."""

from collections.abc import Iterator

import numpy as np

from rootpval._util.arrays import Floats
from rootpval.model.experiments import Experiments
from rootpval.model.model import Model
from rootpval.statistics.base import Statistic, Sum, Values

# Stands in for a rate of zero, which makes one event there outweigh all others and keeps y finite.
_LEAST_RATE = 1e-300


class Count(Statistic):
    """The number of events in all channels."""

    def __call__(self, experiments: Experiments) -> Values:
        return Values(experiments.counts.sum(axis=1) + sum(events.sizes for events in experiments.events))

    def sums(self, binned: Model, sign: int, threshold: float, angle: float) -> Iterator[Sum]:
        yield Sum(sign * np.ones(binned.bin_count), threshold)


class FixedLikelihoodRatio(Statistic):
    """2 ln(L_alternative / L_null) of the spectra at two fixed points. Nothing is fitted."""

    def __init__(self, model: Model, binned: Model, null: Floats, alternative: Floats) -> None:
        self._model, self._points = model, np.array([null, alternative])
        per_event, self._offset = self._coefficients(binned)
        self._per_count = per_event[: model.bin_count]
        self._scale = float((np.abs(per_event) * binned.expected(null[None])[0]).sum()) + abs(self._offset)

    def __call__(self, experiments: Experiments) -> Values:
        y = np.einsum("tb,b->t", experiments.counts, self._per_count) + self._offset
        for i, events in enumerate(experiments.events):
            if events.values.size:
                terms = _log_ratio(self._model.density(i, self._points, events.values.ravel()))
                y += (terms.reshape(events.values.shape) * events.present).sum(axis=1)
        return Values(y)

    def sums(self, binned: Model, sign: int, threshold: float, angle: float) -> Iterator[Sum]:
        per_event, offset = self._coefficients(binned)
        yield Sum(sign * per_event, threshold - sign * offset)

    def _coefficients(self, binned: Model) -> tuple[Floats, float]:
        rates = binned.expected(self._points)
        return _log_ratio(rates), -2 * float((rates[1] - rates[0]).sum())

    def tolerance(self, y: Floats | float) -> Floats | float:
        return 1e-13 * self._scale + super().tolerance(y)


def _log_ratio(rates: Floats) -> Floats:
    null, alternative = np.log(np.maximum(rates, _LEAST_RATE))
    ratio: Floats = 2 * (alternative - null)
    return ratio
