"""The checks that every model passes, whichever reader gave it."""

import math
from collections.abc import Iterable, Mapping

import numpy as np

from rootpval._util.sizes import MAX_BINS, MAX_EVENTS_PER_TOY
from rootpval._util.tables import at
from rootpval.config.parameters import check_range
from rootpval.errors import InputError, suggestion
from rootpval.model.shapes import Shape
from rootpval.model.spec import ChannelSpec, ModelSpec, ParameterSpec, SampleSpec


def check_values(name: str, values: Iterable[float], parameters: Mapping[str, ParameterSpec]) -> None:
    """Refuse an unknown name, and values outside its range."""
    if name not in parameters:
        raise InputError(f"there is no parameter {name!r}. {suggestion(name, parameters)}")
    for value in values:
        check_range(value, parameters[name].low, parameters[name].high)


def check_sample(sample: SampleSpec, values: Mapping[str, float]) -> None:
    """Refuse unknown names, and factors that are not finite at the parameters' `values`."""
    for name in sorted(sample.parameters - values.keys()):
        if name == "x":
            raise InputError("uses the observable `x` where only parameters are allowed.")
        raise InputError(f"{name!r} is not among the parameters. {suggestion(name, values)}")
    for expression in sample.factors:
        if not math.isfinite(result := expression.evaluate(values)):
            raise InputError(f"{expression.text!r} is {result} at the parameters' values.")


def expected_events(channel: ChannelSpec, values: Mapping[str, float]) -> float:
    """The channel's total at these values of the parameters, without systematics."""
    point, total = {name: np.array([[value]]) for name, value in values.items()}, 0.0

    def integral(shape: Shape) -> float:
        return float(np.sum(shape.integrator(channel.edges, point)(point)))

    with np.errstate(all="ignore"):
        for sample in channel.samples:
            events = np.prod([factor.evaluate(values) for factor in sample.factors])
            if sample.expected is None:
                events *= integral(sample.shape)
            elif sample.shape.normaliser is not sample.shape:
                events *= np.divide(integral(sample.shape), integral(sample.shape.normaliser))
            total += float(events)
    return total


def _check_size(channel: ChannelSpec, values: Mapping[str, float]) -> None:
    if (bins := len(channel.edges) - 1) > MAX_BINS:
        raise InputError(f"has {bins} bins, and the limit is {MAX_BINS}.")
    # An unbinned toy holds every event in memory.
    if channel.binned or channel.events is not None:
        return
    if (total := expected_events(channel, values)) > MAX_EVENTS_PER_TOY:
        raise InputError(
            f"expects {total:.4g} events, and the limit without bins is {MAX_EVENTS_PER_TOY}. "
            "Give the channel `bins`."
        )


def check_model(spec: ModelSpec) -> None:
    """Refuse a model that cannot be evaluated, held in memory or written."""
    values = {parameter.name: parameter.value for parameter in spec.parameters}
    for parameter in spec.parameters:
        with at("parameters", parameter.name):
            check_range(parameter.value, parameter.low, parameter.high)
    for channel in spec.channels:
        if not channel.name or not channel.name.isprintable() or set(channel.name) & set("/;:"):
            raise InputError(f"channels: {channel.name!r} cannot name a directory of a ROOT file.")
        with at("channels", channel.name):
            for sample in channel.samples:
                with at("samples", sample.name):
                    check_sample(sample, values)
            _check_size(channel, values)
