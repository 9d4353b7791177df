"""Turns a sample and its spectra into a part of the model."""

from pathlib import Path

import numpy as np

from rootpval._util.tables import BadKeyError, at
from rootpval.config import Sample
from rootpval.errors import InputError
from rootpval.formula.expression import Expression
from rootpval.model import shapes
from rootpval.model.modifiers import NormFactor, ShapeSystematic
from rootpval.model.spec import SampleSpec
from rootpval.readers.channel_inputs import ChannelInputs, is_typed
from rootpval.rootio.reader import Spectrum


def _tabulated(
    spectrum: Spectrum, inputs: ChannelInputs, nominal: shapes.Shape | None = None
) -> shapes.Shape:
    if spectrum.values is None:
        return shapes.Histogram(inputs.edges, spectrum.counts)
    like = nominal if isinstance(nominal, shapes.Smooth) else None
    return shapes.Smooth(spectrum.values, spectrum.weights, inputs.window, like=like)


def _mirrored(nominal: Spectrum, varied: Spectrum) -> Spectrum:
    """Twice the nominal spectrum less the varied one, which makes the interpolation linear."""
    counts = 2 * nominal.counts - varied.counts
    if nominal.values is None or nominal.weights is None or varied.values is None or varied.weights is None:
        return Spectrum(nominal.edges, counts, None)
    values = np.concatenate([nominal.values, varied.values])
    return Spectrum(
        nominal.edges, counts, None, values, np.concatenate([2 * nominal.weights, -varied.weights])
    )


def _shape_systematic(
    systematic: str, name: str, shape: shapes.Shape, inputs: ChannelInputs
) -> ShapeSystematic:
    nominal = inputs.spectra["samples", name, "template"]
    sides = {
        side: inputs.spectra["samples", name, "systematics", systematic, side]
        for side in inputs.samples[name].variations[systematic]
    }
    for side, spectrum in sides.items():
        sources = inputs.samples[name].variations[systematic][side]
        if nominal.counts.any() and not spectrum.counts.any() and not is_typed(sources):
            place = (
                f"{sources[0].histogram!r} of {sources[0].file[0]}" if sources[0].file else "the histogram"
            )
            raise BadKeyError(
                ("systematics", systematic, side),
                f"{place} is empty, so that shift would take all the sample's events away. To leave it out, "
                "state this systematic with only its other side, or with the nominal histogram. "
                f"If it is meant, write `{side} = {{ counts = [0, ...] }}`.",
            )
    given = next(iter(sides.values()))
    up, down = (sides.get(side) or _mirrored(nominal, given) for side in ("up", "down"))
    with at("systematics", systematic):
        return ShapeSystematic(systematic, _tabulated(up, inputs, shape), _tabulated(down, inputs, shape))


def bare_shape(name: str, inputs: ChannelInputs, folder: Path) -> shapes.Shape:
    """The sample's nominal shape, before any detector response."""
    sample = inputs.channel.samples[name]
    if sample.shape is not None:
        if not inputs.has_axis:
            raise InputError("a `shape` needs the channel's `range` or `edges`.")
        if callable(sample.shape):
            return shapes.FunctionShape(sample.shape)
        luminosity = inputs.channel.luminosity
        return shapes.make_shape(
            sample.shape, sample.arguments, inputs.window, luminosity=luminosity, folder=folder
        )
    if callable(sample.template):
        if not inputs.binned:
            raise InputError("a callable `template` needs a channel with bins. A density goes in `shape`.")
        return shapes.FunctionTemplate(sample.template, inputs.edges)
    if (spectrum := inputs.spectra.get(("samples", name, "template"))) is not None:
        total = spectrum.counts.sum()
        if total <= 0 and (sample.expected is not None or not inputs.binned):
            raise InputError(f"the template sums to {total:g} in the window, so it cannot be normalised.")
        if not spectrum.counts.any():
            inputs.warnings.append(f"Sample {name!r} of channel {inputs.name!r} has an empty template.")
        return _tabulated(spectrum, inputs)
    if not inputs.binned or len(inputs.edges) > 2:
        raise InputError("needs a `shape` or a `template`, since the channel is not a single bin.")
    return shapes.Flat(inputs.window)


def _expected(sample: Sample, shape: shapes.Shape, name: str, inputs: ChannelInputs) -> Expression | None:
    if sample.expected is not None:
        return Expression(sample.expected)
    if sample.fit_to is not None:
        return Expression(float(inputs.spectra["samples", name, "fit_to"].counts.sum()))
    if shape.normalised:
        return None
    if inputs.channel.events is not None and len(inputs.samples) == 1:
        return Expression(1.0)
    raise InputError("needs `expected`, the number of events in the window.")


def make_sample(name: str, shape: shapes.Shape, inputs: ChannelInputs) -> SampleSpec:
    """The sample with that bare shape, without MC statistics."""
    sample, own = inputs.channel.samples[name], inputs.samples[name]
    expected = _expected(sample, shape, name, inputs)
    if sample.response:
        with at(next(iter(sample.response))):
            if not inputs.has_axis:
                raise InputError("needs the channel's `range` or `edges`. For a plain factor, use `scale`.")
            if own.variations:
                raise InputError("cannot be combined with varied templates in one sample.")
        response = {key: Expression(value) for key, value in sample.response.items()}
        shape = shapes.Response(shape, inputs.window, **response)
    factors = [] if sample.scale is None else [NormFactor(Expression(sample.scale))]
    morphs = [_shape_systematic(key, name, shape, inputs) for key in own.variations]
    return SampleSpec(name, shape, expected, (*factors, *own.norm_systematics, *morphs))
