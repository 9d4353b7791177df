"""Refusing models and data that have no answer."""

import itertools

import numpy as np

from rootpval._util.arrays import Flags, Floats
from rootpval.errors import InputError
from rootpval.model.cells import Cells
from rootpval.model.experiments import Experiments
from rootpval.model.model import Model

_CONSTRAINED_REACH = 5.0
_MOST_CORNERS = 4096


def check_widths(model: Model, free: Flags) -> None:
    """A peak that can shrink onto one event makes the likelihood unbounded."""
    widths = [(c, s, w) for c in model.channels for s in c.samples for w in s.shape.widths]
    if not any(model.mask(width.names & model.index.keys()).any() for *_, width in widths):
        return
    low, high = (np.where(free, end, model.values) for end in model.prior_interval(_CONSTRAINED_REACH))
    for channel, sample, width in widths:
        names = sorted(width.names & model.index.keys())
        if not free[model.mask(names)].any():
            continue
        choices = [
            {low[i], high[i], np.clip(0, low[i], high[i])} for i in map(model.index.__getitem__, names)
        ]
        corners = np.array(list(itertools.islice(itertools.product(*choices), _MOST_CORNERS)))
        with np.errstate(all="ignore"):
            values = width.evaluate({"x": channel.edges.mean(), **dict(zip(names, corners.T, strict=True))})
        if np.any(values <= 0):
            raise InputError(
                f"The width of sample {sample.name!r} can fall to zero, where the likelihood has no maximum. "
                f"Give {', '.join(names)} a `range` that keeps it positive."
            )


def _place(cells: Cells, index: int) -> str:
    for channel in cells.binned.channels:
        if index < (bins := cells.binned.bins[channel.name]).stop:
            number = index - bins.start
            span = f"[{channel.edges[number]:g}, {channel.edges[number + 1]:g})"
            label = f"bin {number + 1} " if channel.name in cells.model.bins else ""
            return f"{label}{span} of channel {channel.name!r}"
    raise IndexError(index)


def check_rates(cells: Cells, theta: Floats, hypothesis: str) -> None:
    rates = cells.binned.expected(theta[None])[0]
    if (bad := np.flatnonzero(~((rates >= 0) & (rates < 1e18)))).size:
        rate = rates[bad[0]]
        cause = "A rate cannot be negative." if rate < 0 else "Check the parameters' values and the shapes."
        raise InputError(f"The {hypothesis} expects {rate:g} events in {_place(cells, bad[0])}. {cause}")


def check_data(cells: Cells, theta: Floats, data: Experiments, hypothesis: str) -> None:
    """Events where a hypothesis expects none would have an infinite significance."""
    model, advice = cells.model, "Add the missing background, or change the bins or the range."
    if (bad := np.flatnonzero((model.expected(theta[None])[0] <= 0) & (data.counts[0] > 0))).size:
        raise InputError(
            f"The data have events in {_place(cells, bad[0])}, where the {hypothesis} expects none. {advice}"
        )
    for i, (channel, events) in enumerate(zip(model.unbinned, data.events, strict=True)):
        x = events.values[0]
        if x.size and (bad := np.flatnonzero(~(model.density(i, theta[None], x)[0] > 0))).size:
            raise InputError(
                f"Channel {channel.name!r} has an event at {x[bad[0]]:g}, "
                f"where the {hypothesis} expects none. {advice}"
            )
