"""Turns a HistFactory workspace into the parts of a model, with pyhf's names and defaults."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rootpval._util.arrays import Floats
from rootpval._util.tables import at
from rootpval.config import Workspace
from rootpval.errors import InputError, nearest, suggestion
from rootpval.formula.expression import Expression
from rootpval.model.modifiers import BinFactors, Modifier, NormFactor, NormSystematic, ShapeSystematic
from rootpval.model.shapes import Histogram
from rootpval.model.spec import (
    ChannelSpec,
    Constraint,
    Gamma,
    McStatistics,
    ModelSpec,
    Normal,
    ParameterSpec,
    SampleSpec,
)
from rootpval.readers import histfactory_file as schema
from rootpval.readers.histfactory_file import by_name
from rootpval.readers.mc_statistics import relative_errors
from rootpval.readers.reading import Reading
from rootpval.readers.slips import is_near_miss

_PER_BIN = ("staterror", "shapesys", "shapefactor")
_WRITTEN_BY_TOOLS = ("lumi", "mu_BG")  # HistFactory and HistFitter set these whether or not they are used.
# The settings of one parameter. None must come from the measurement.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "normsys or histosys": {"inits": 0.0, "bounds": (-5.0, 5.0), "auxdata": 0.0},
    "normfactor": {"inits": 1.0, "bounds": (0.0, 10.0)},
    "shapefactor": {"inits": 1.0, "bounds": (0.0, 10.0)},
    "lumi": {"inits": None, "bounds": None, "auxdata": None, "sigmas": None},
    "staterror": {"inits": 1.0, "bounds": (1e-10, 10.0), "auxdata": 1.0},
    "shapesys": {"inits": 1.0, "bounds": (1e-10, 10.0)},
}


@dataclass
class _ParameterSet:
    """The parameters under one modifier name, as default settings for each."""

    kind: str
    members: list[dict[str, Any]]

    def names(self, name: str) -> list[str]:
        return [f"{name}[{i}]" for i in range(len(self.members))] if self.kind in _PER_BIN else [name]


def _bin_defaults(
    modifier: schema.ModifierEntry, sample: schema.SampleEntry, channel: schema.ChannelEntry
) -> list[dict[str, Any]]:
    """Bins with no content or no error keep a parameter, fixed at 1, so that the indices are pyhf's."""
    if not isinstance(modifier, schema.BinErrors):
        return [{} for _ in sample.data]
    pairs = [
        (np.array(other.data), np.square(twin.data))
        for other in channel.samples
        for twin in other.modifiers
        if isinstance(twin, schema.BinErrors) and (twin.name, twin.type) == (modifier.name, modifier.type)
    ]
    errors = relative_errors(pairs).tolist()
    if modifier.type == "staterror":
        return [{"sigmas": error or 1.0, "fixed": not error} for error in errors]
    taus = [error**-2 if error else 1.0 for error in errors]
    return [{"auxdata": t, "factors": t, "fixed": not e} for t, e in zip(taus, errors, strict=True)]


class _ParameterSets:
    """Collects the parameters that modifiers ask for, and checks how their names are shared."""

    def __init__(self) -> None:
        self.sets: dict[str, _ParameterSet] = {}
        self._first_bins: dict[tuple[str, str], int] = {}

    def claim(
        self, modifier: schema.ModifierEntry, sample: schema.SampleEntry, channel: schema.ChannelEntry
    ) -> list[str]:
        """The names of the parameters through which the modifier acts on this sample."""
        name, bins = modifier.name, len(sample.data)
        kind = (
            "normsys or histosys" if isinstance(modifier, schema.NormSys | schema.HistoSys) else modifier.type
        )
        found = self.sets.setdefault(name, _ParameterSet(kind, []))
        if found.kind != kind:
            raise InputError(f"{name!r} is both a {found.kind} and a {kind}, which cannot share a parameter.")
        if kind not in _PER_BIN:
            found.members = [_DEFAULTS[kind]]
            return [name]
        if kind == "shapesys" and found.members:
            raise InputError(f"the shapesys {name!r} belongs to another sample, and cannot be shared.")
        # A staterror has further parameters in each channel. Those of a shapefactor go by bin number.
        place = (name, channel.name if kind == "staterror" else "")
        first = self._first_bins.setdefault(place, len(found.members))
        if len(found.members) < first + bins:
            defaults = _bin_defaults(modifier, sample, channel)[len(found.members) - first :]
            found.members += [_DEFAULTS[kind] | own for own in defaults]
        return found.names(name)[first : first + bins]


def _check_sample(sample: schema.SampleEntry, bins: int) -> None:
    if len(sample.data) != bins:
        raise InputError(f"has {len(sample.data)} bins, but {bins} are observed.")
    seen = set()
    for modifier in sample.modifiers:
        label = f"the {modifier.type} {modifier.name!r}"
        if label in seen:
            raise InputError(f"has {label} twice.")
        seen.add(label)
        if isinstance(modifier, schema.NormSys) and (least := min(modifier.data.hi, modifier.data.lo)) <= 0:
            raise InputError(f"{label} needs positive factors, found {least:g}.")
        lengths = [len(modifier.data)] if isinstance(modifier, schema.BinErrors) else []
        if isinstance(modifier, schema.HistoSys):
            lengths = [len(modifier.data.hi_data), len(modifier.data.lo_data)]
        if wrong := [length for length in lengths if length != bins]:
            raise InputError(f"{label} has {wrong[0]} bins, but the sample has {bins}.")


def _modifier(entry: schema.ModifierEntry, names: list[str], edges: Floats) -> Modifier:
    if isinstance(entry, schema.NormSys):
        return NormSystematic(entry.name, entry.data.hi, entry.data.lo)
    if isinstance(entry, schema.HistoSys):
        up, down = (Histogram(edges, np.array(x)) for x in (entry.data.hi_data, entry.data.lo_data))
        return ShapeSystematic(entry.name, up, down)
    return (
        BinFactors(tuple(names)) if entry.type in _PER_BIN else NormFactor(Expression.parameter(entry.name))
    )


def _channel(channel: schema.ChannelEntry, bins: int, sets: _ParameterSets) -> ChannelSpec:
    for name, sample in by_name(channel.samples, "samples").items():
        with at("samples", name):
            _check_sample(sample, bins)
    edges, samples = np.arange(bins + 1.0), []
    for sample in channel.samples:
        modifiers = tuple(_modifier(m, sets.claim(m, sample, channel), edges) for m in sample.modifiers)
        samples.append(SampleSpec(sample.name, Histogram(edges, np.array(sample.data)), None, modifiers))
    return ChannelSpec(channel.name, edges, True, tuple(samples))


def _constraint(kind: str, member: dict[str, Any]) -> Constraint | None:
    if kind == "shapesys":
        if member["auxdata"] < 0:
            raise InputError(f"`auxdata` is a count, found {member['auxdata']:g}.")
        return Gamma(member["auxdata"], member["factors"])
    if "auxdata" not in member:
        return None
    gaussian = McStatistics if kind == "staterror" else Normal
    return gaussian(member["auxdata"], member.get("sigmas", 1.0))


def _parameters(
    name: str, found: _ParameterSet, setting: schema.Setting, is_interest: bool
) -> list[ParameterSpec]:
    stated = setting.model_dump(exclude={"name"}, exclude_none=True)
    size = len(found.members)
    if "fixed" in stated:
        stated["fixed"] = [stated["fixed"]] * size
    if is_interest:
        stated.setdefault("bounds", [(0.0, math.inf)] * size)
    for key, values in stated.items():
        if key != "fixed" and key not in found.members[0]:
            raise InputError(f"a {found.kind} takes no `{key}`.")
        if len(values) != size:
            raise InputError(f"`{key}` has {len(values)} entries, but needs {size}.")
    parameters = []
    for index, full_name in enumerate(found.names(name)):
        member = found.members[index] | {key: values[index] for key, values in stated.items()}
        if missing := [key for key, value in member.items() if value is None]:
            raise InputError(f"the measurement should state `{missing[0]}`.")
        value, (low, high) = member["inits"], member["bounds"]
        fixed = member.get("fixed", False) or low == high
        parameters.append(ParameterSpec(full_name, value, low, high, fixed, _constraint(found.kind, member)))
    return parameters


def _config(document: schema.WorkspaceSpec, name: str | None) -> schema.Config:
    measurements = by_name(document.measurements, "measurements")
    if name is not None and name not in measurements:
        raise InputError(f"no measurement is named {name!r}. {suggestion(name, measurements)}")
    return (document.measurements[0] if name is None else measurements[name]).config


def _leftovers(settings: Mapping[str, schema.Setting], names: Collection[str], poi: str) -> tuple[str, ...]:
    """Warnings about settings that no modifier uses. One that was meant for a modifier is an error."""
    stated = {name: setting.model_dump(exclude_none=True).keys() for name, setting in settings.items()}
    warnings = []
    for name in sorted(settings.keys() - {*names, poi}):
        complaint = f"The measurement has a setting for {name!r}, which no modifier uses."
        if (bare := name.removeprefix("alpha_")) in names:
            # pyhf's conversion from XML leaves these in published files, and pyhf ignores them.
            complaint += f" It does not act on {bare!r}."
        elif name not in _WRITTEN_BY_TOOLS:
            meant = [n for n in names if is_near_miss(name, n) and stated[name] - stated.get(n, {"name"})]
            if meant:
                raise InputError(
                    f"{complaint} Did you mean {nearest(name, meant, 0)!r}? Rename the setting, or remove it."
                )
        warnings.append(complaint)
    return tuple(warnings)


def _translate(
    document: schema.WorkspaceSpec,
    measurement: str | None,
    fingerprints: dict[str, str],
    paths: frozenset[Path],
) -> Reading:
    config = _config(document, measurement)
    observations = by_name(document.observations, "observations")
    sets, channels, data = _ParameterSets(), [], {}
    # pyhf numbers the parameters of a staterror through the channels in this order.
    for name, channel in sorted(by_name(document.channels, "channels").items()):
        with at("channels", name):
            if name not in observations:
                raise InputError(f"has no entry in `observations`. {suggestion(name, observations)}")
            data[name] = np.array(observations[name].data, dtype=np.float64)
            channels.append(_channel(channel, len(data[name]), sets))
    settings = by_name(config.parameters, "parameter settings")
    warnings = _leftovers(settings, sets.sets.keys(), config.poi)
    parameters = []
    for name, found in sets.sets.items():
        with at("parameters", name):
            parameters += _parameters(
                name, found, settings.get(name, schema.Setting(name=name)), name == config.poi
            )
    interest = sets.sets[config.poi].names(config.poi) if config.poi in sets.sets else [config.poi]
    if len(interest) > 1:
        raise InputError(
            f"the parameter of interest {config.poi!r} has {len(interest)} parts, but needs one."
        )
    spec = ModelSpec(tuple(parameters), tuple(channels))
    pois = tuple(interest) if config.poi else ()
    return Reading(spec, data, frozenset(), pois, fingerprints, paths, warnings)


def read_histfactory(workspace: Workspace, folder: Path) -> Reading:
    """The model and data of a workspace, whose files are relative to `folder`."""
    document, fingerprints = schema.read_spec(workspace, folder)
    paths = frozenset((folder / name).resolve() for name in fingerprints)
    try:
        return _translate(document, workspace.measurement, fingerprints, paths)
    except InputError as error:
        raise InputError(f"{workspace.file}: {error}") from None
