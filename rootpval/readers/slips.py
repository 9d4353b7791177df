"""Input that has a meaning, but hardly the one that its author had in mind."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from difflib import SequenceMatcher

from rootpval.errors import InputError, nearest
from rootpval.model.modifiers import ShapeSystematic
from rootpval.model.shapes import Histogram
from rootpval.model.spec import SampleSpec
from rootpval.readers.reading import Reading
from rootpval.readers.validation import expected_events

_TOO_MANY_TO_MISS = 20  # Events. The chance of seeing none of them is 2e-9.


def is_near_miss(name: str, other: str) -> bool:
    """Whether one name looks like a mistyping of the other. Those that differ only in a number do not."""
    first, second = name.strip().lower(), other.strip().lower()
    if first != second and [c for c in first if not c.isdigit()] == [c for c in second if not c.isdigit()]:
        return False
    changed = sum(a != b for a, b in zip(first, second, strict=False))
    one_slip = len(first) == len(second) and (changed == 1 or sorted(first) == sorted(second))
    return one_slip or SequenceMatcher(None, first, second).ratio() >= 0.8


def is_empty(sample: SampleSpec) -> bool:
    """Whether no parameter can give the sample any events."""
    unfilled = isinstance(sample.shape, Histogram) and not sample.shape.counts.any()
    varied = (shape for m in sample.modifiers_of(ShapeSystematic) for shape in (m.up, m.down))
    return unfilled and all(isinstance(shape, Histogram) and not shape.counts.any() for shape in varied)


def without_idle_parameters(reading: Reading, used: set[str], tested: Collection[str]) -> Reading:
    """Refuse free parameters that nothing uses. A tested one is fixed, so that the rest can be fitted."""
    spec = reading.spec
    correlated = {name for c in spec.covariances if not used.isdisjoint(c.names) for name in c.names}
    parameters, warnings = list(spec.parameters), list(reading.warnings)
    for i, parameter in enumerate(spec.parameters):
        name = parameter.name
        if name in used:
            continue
        close = nearest(name, used)
        complaint = f"No sample uses the parameter {name!r}." + (f" Did you mean {close!r}?" if close else "")
        if name in tested:
            parameters[i] = replace(parameter, fixed=True)
        elif not parameter.fixed and name not in correlated:
            raise InputError(f"{complaint} If it is to be unused, remove it or give it `fixed = true`.")
        elif close and is_near_miss(name, close):
            warnings.append(complaint)
    return replace(reading, spec=replace(spec, parameters=tuple(parameters)), warnings=tuple(warnings))


def empty_data(reading: Reading, null: Mapping[str, float]) -> list[str]:
    """Warnings about channels without data. It is an error to have selected none of many expected events."""
    if reading.data is None:
        return []
    values, warnings = {p.name: p.value for p in reading.spec.parameters} | dict(null), []
    for channel in reading.spec.channels:
        data = reading.data[channel.name]
        if data.any() if channel.binned else data.size:
            continue
        expected = expected_events(channel, values)
        found = f"The data of channel {channel.name!r} have no event, where the null expects {expected:.6g}."
        if channel.name in reading.selected:
            found += " Check the entries, the cut, the range and the unit."
            if expected > _TOO_MANY_TO_MISS:
                stated = "counts = [0, ...]" if channel.binned else "values = []"
                raise InputError(f"{found} If none was seen, write `data = {{ {stated} }}`.")
        if channel.name in reading.selected or expected > _TOO_MANY_TO_MISS:
            warnings.append(found)
    return warnings
