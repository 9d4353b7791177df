"""The reader of an analysis file's own model: `[parameters]`, `[channels]` and `[[correlations]]`."""

import hashlib
import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from rootpval._util.arrays import Floats
from rootpval._util.sizes import MAX_EVENTS_PER_TOY
from rootpval._util.tables import at
from rootpval.config import Description, Parameter
from rootpval.errors import InputError
from rootpval.model import spec
from rootpval.model.shapes import Shape
from rootpval.model.spec import ChannelSpec, Covariance, ModelSpec, ParameterSpec
from rootpval.readers.channel_inputs import ChannelInputs, channel_inputs, is_typed
from rootpval.readers.fit_to import FitTarget, fitted_values
from rootpval.readers.mc_statistics import with_mc_statistics
from rootpval.readers.reading import Reading
from rootpval.readers.samples import bare_shape, make_sample
from rootpval.readers.validation import check_sample
from rootpval.rootio.reader import Reader


def _constraint_of(parameter: Parameter) -> spec.Constraint | None:
    if parameter.normal is not None:
        return spec.Normal(parameter.start, parameter.normal)
    if parameter.lognormal is not None:
        return spec.LogNormal(parameter.start, parameter.lognormal)
    if parameter.gamma is not None:
        return spec.Gamma(parameter.gamma.count, parameter.gamma.tau)
    if parameter.prior is not None:
        return spec.ScipyConstraint(parameter.prior)
    return spec.Uniform() if parameter.uniform else None


def model_parameters(declared: Mapping[str, Parameter]) -> dict[str, ParameterSpec]:
    parameters = {}
    for name, given in declared.items():
        with at("parameters", name):
            parameters[name] = ParameterSpec(
                name, given.start, *given.bounds, given.fixed, _constraint_of(given)
            )
    return parameters


def _parameters(
    description: Description, channels: list[ChannelInputs], correlated: set[str]
) -> dict[str, ParameterSpec]:
    """The declared parameters, then those that only systematics name."""
    parameters = model_parameters(description.parameters)
    for sample in (sample for inputs in channels for sample in inputs.samples.values()):
        for name in (*(systematic.parameter for systematic in sample.norm_systematics), *sample.variations):
            parameter = parameters.get(name, ParameterSpec(name, 0.0))
            if parameter.constraint is None and name not in correlated:
                parameters[name] = replace(parameter, constraint=spec.Normal(0.0, 1.0))
    return parameters


def _note_files(shape: Shape, reader: Reader) -> None:
    """Count the files that a shape read among the inputs. Line ends differ between copies of a text."""
    for name, path in shape.files.items():
        try:
            lines = path.read_bytes().splitlines()
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
        reader.fingerprints[name] = hashlib.sha256(b"\n".join(lines)).hexdigest()
        reader.paths.add(path.resolve())


def _channel(
    inputs: ChannelInputs, reader: Reader, values: Mapping[str, float]
) -> tuple[ChannelSpec, list[FitTarget]]:
    samples, targets = [], []
    for name in inputs.samples:
        with at("channels", inputs.name, "samples", name):
            shape = bare_shape(name, inputs, reader.folder)
            _note_files(shape, reader)
            samples.append(make_sample(name, shape, inputs))
            check_sample(samples[-1], values)
        if (spectrum := inputs.spectra.get(("samples", name, "fit_to"))) is not None:
            targets.append(FitTarget(f"channels.{inputs.name}.samples.{name}.fit_to", shape, spectrum))
    channel = ChannelSpec(inputs.name, inputs.edges, inputs.binned, tuple(samples), inputs.channel.events)
    return channel, targets


def _observed(inputs: ChannelInputs) -> Floats:
    spectrum = inputs.spectra["data",]
    if spectrum.weights is not None and (spectrum.weights != 1).any():
        raise InputError("unbinned data cannot have weights. Give the channel `bins`, or leave them out.")
    if (spectrum.counts < 0).any():
        index = int(np.argmax(spectrum.counts < 0))
        raise InputError(f"bin {index + 1} holds {spectrum.counts[index]:g}, but data cannot be negative.")
    total, events = spectrum.counts.sum(), inputs.channel.events
    if events is not None and not math.isclose(total, events, rel_tol=1e-7, abs_tol=0):
        raise InputError(f"holds {total:.10g} events in the window, but the channel has events = {events}.")
    if spectrum.values is None:
        return spectrum.counts
    if total > MAX_EVENTS_PER_TOY:
        raise InputError(f"holds {total:.0f} events, and the limit without bins is {MAX_EVENTS_PER_TOY}.")
    return spectrum.values


def _data(channels: list[ChannelInputs]) -> dict[str, Floats] | None:
    if all(inputs.channel.data is None for inputs in channels):
        return None
    data = {}
    for inputs in channels:
        with at("channels", inputs.name, "data"):
            if inputs.channel.data is None:
                raise InputError("missing. Give data for all channels or for none.")
            data[inputs.name] = _observed(inputs)
    return data


def _fix_fitted(
    targets: list[FitTarget],
    parameters: dict[str, ParameterSpec],
    correlated: set[str],
    tested: Collection[str],
) -> None:
    free = {name for name, p in parameters.items() if not p.fixed and p.constraint is None} - correlated
    for target in targets:
        for name in sorted(target.shape.parameters & free & set(tested)):
            raise InputError(f"{target.label}: would fix {name!r}, which is a tested parameter.")
    for name, value in fitted_values(targets, parameters, free).items():
        parameters[name] = replace(parameters[name], value=value, fixed=True)


def read_channels(description: Description, folder: Path) -> Reading:
    """The model and the data of an analysis with `channels`, whose files are relative to `folder`."""
    tested = {*description.test.null, *(description.test.alternative or ())}
    correlated = {name for correlation in description.correlations for name in correlation.parameters}
    reader = Reader(folder)
    read = channel_inputs(description.channels, reader)
    data = _data(read)
    parameters = _parameters(description, read, correlated)
    values = {name: parameter.value for name, parameter in parameters.items()}
    made = [_channel(inputs, reader, values) for inputs in read]
    _fix_fitted([target for _, targets in made for target in targets], parameters, correlated, tested)

    channels, bin_factors = [], []
    for inputs, (channel, _) in zip(read, made, strict=True):
        if channel.binned and inputs.channel.mc_stat:
            channel, factors = with_mc_statistics(channel, inputs, parameters, tested)
            bin_factors += factors
        channels.append(channel)
    for factor in bin_factors:
        if parameters.setdefault(factor.name, factor) is not factor:
            raise InputError(f"The name {factor.name!r} is taken by MC statistics. Choose another.")

    covariances = (Covariance(c.parameters, np.array(c.covariance)) for c in description.correlations)
    model = ModelSpec(tuple(parameters.values()), tuple(channels), tuple(covariances))
    warnings = tuple(warning for inputs in read for warning in inputs.warnings)
    selected = frozenset(name for name, c in description.channels.items() if not is_typed(c.data or ()))
    return Reading(model, data, selected, (), reader.fingerprints, frozenset(reader.paths), warnings)
