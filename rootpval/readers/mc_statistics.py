"""The statistical error of a sum of templates (HistFactory staterror)."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from rootpval._util.arrays import Floats
from rootpval.model.modifiers import BinFactors, NormFactor
from rootpval.model.spec import ChannelSpec, McStatistics, ParameterSpec, SampleSpec
from rootpval.readers.channel_inputs import ChannelInputs


def relative_errors(templates: Sequence[tuple[Floats, Floats]]) -> Floats:
    """Relative error per bin of the sum of (counts, variances). Zero where the sum is not positive."""
    total, variance = np.sum(templates, axis=0)
    errors: Floats = np.divide(np.sqrt(variance), total, out=np.zeros_like(total), where=total > 0)
    return errors


def _nominal_factor(sample: SampleSpec, counts: Floats, parameters: Mapping[str, ParameterSpec]) -> float:
    """What scales the template at the parameters' values.

    A `scale` that is just one free parameter counts as 1, as a normfactor does in HistFactory, so that
    the likelihood does not depend on where its fit starts.
    """
    values = {name: parameter.value for name, parameter in parameters.items()}
    factor = 1.0 if sample.expected is None else float(sample.expected.evaluate(values) / counts.sum())
    for scale in (modifier.expression for modifier in sample.modifiers_of(NormFactor)):
        alone = parameters.get(scale.text.strip())
        if alone is None or alone.fixed:
            factor *= float(scale.evaluate(values))
    return factor


def with_mc_statistics(
    channel: ChannelSpec,
    inputs: ChannelInputs,
    parameters: Mapping[str, ParameterSpec],
    tested: Collection[str],
) -> tuple[ChannelSpec, list[ParameterSpec]]:
    """The channel with one factor per bin on the samples that share it, and those factors.

    They are the samples whose template has variances, and which no `tested` parameter scales.
    """
    scaled = {}
    for sample in channel.samples:
        template = inputs.spectra.get(("samples", sample.name, "template"))
        is_signal = any(factor.names.intersection(tested) for factor in sample.factors)
        if template is not None and template.variances is not None and not is_signal:
            factor = _nominal_factor(sample, template.counts, parameters)
            scaled[sample.name] = template.counts * factor, template.variances * factor**2
    errors = relative_errors(list(scaled.values())).tolist() if scaled else []
    names = tuple(f"staterror_{channel.name}[{i}]" if error else None for i, error in enumerate(errors))
    factors = [
        ParameterSpec(name, 1.0, 0.0, math.inf, constraint=McStatistics(1.0, error))
        for name, error in zip(names, errors, strict=True)
        if name is not None
    ]
    samples = (
        replace(s, modifiers=(*s.modifiers, BinFactors(names))) if factors and s.name in scaled else s
        for s in channel.samples
    )
    return replace(channel, samples=tuple(samples)), factors
