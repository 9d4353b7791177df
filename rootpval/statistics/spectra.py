"""Statistics that see only the spectra, by channel name. Users' own are of this kind."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from rootpval._util.arrays import Floats
from rootpval.errors import InputError, suggestion
from rootpval.model.experiments import Experiments
from rootpval.model.model import Model
from rootpval.statistics.base import Statistic, Sum, Values
from rootpval.statistics.context import Context
from rootpval.statistics.user import finite_numbers


class Linear:
    """A sum over events, whose tails are reached by importance sampling.

    Parameters
    ----------
    weights
        By channel, what an event adds in each bin of `context.edges`. Other channels add nothing.
    offset
        The value without events.
    """

    def __init__(self, context: Context, weights: Mapping[str, Any], offset: float = 0.0) -> None:
        self.edges, self.offset = context.edges, float(offset)
        self.weights = {name: np.array(values, dtype=float) for name, values in weights.items()}
        for name, values in self.weights.items():
            if name not in self.edges:
                raise InputError(f"There is no channel {name!r} to weight. {suggestion(name, self.edges)}")
            if values.shape != (bins := len(self.edges[name]) - 1,) or not np.isfinite(values).all():
                raise InputError(f"Channel {name!r} needs a finite weight for each of its {bins} bins.")

    def weights_at(self, channel: str, x: Floats) -> Floats:
        if channel not in self.weights:
            return np.zeros_like(x)
        return self.weights[channel][np.searchsorted(self.edges[channel][1:-1], x, side="right")]

    def __call__(self, spectra: Mapping[str, Any]) -> Floats:
        y = np.full(len(next(iter(spectra.values()))), self.offset)
        for name, weights in self.weights.items():
            if isinstance(toys := spectra[name], np.ndarray):
                y += np.einsum("tb,b->t", toys, weights)
            else:
                import awkward

                owners = np.repeat(np.arange(len(y)), awkward.num(toys).to_numpy())
                y += np.bincount(owners, self.weights_at(name, awkward.flatten(toys).to_numpy()), len(y))
        return y


class OfSpectra(Statistic):
    """Gives `function` the counts, or Awkward arrays of events, by channel name."""

    def __init__(self, model: Model, name: str, function: Callable[[Mapping[str, Any]], Any]) -> None:
        self.model, self.name, self.function = model, name, function

    def __call__(self, experiments: Experiments) -> Values:
        spectra = {name: experiments.counts[:, bins] for name, bins in self.model.bins.items()}
        for channel, events in zip(self.model.unbinned, experiments.events, strict=True):
            import awkward

            spectra[channel.name] = awkward.unflatten(events.values[events.present], events.sizes)
        y = self.function({channel.name: spectra[channel.name] for channel in self.model.spec.channels})
        return Values(finite_numbers(f"The statistic {self.name}", y, (len(experiments),)))

    def sums(self, binned: Model, sign: int, threshold: float, angle: float) -> Iterator[Sum]:
        function: Any = self.function
        if hasattr(function, "weights_at"):
            centres = {c.name: (c.edges[1:] + c.edges[:-1]) / 2 for c in binned.channels}
            weights = np.concatenate([function.weights_at(name, x) for name, x in centres.items()])
            yield Sum(sign * weights, threshold - sign * function.offset)
        elif hasattr(function, "tail_sums") and sign > 0:
            for channel, found in function.tail_sums(threshold, angle):
                yield replace(found, first=binned.bins[channel].start + found.first)
