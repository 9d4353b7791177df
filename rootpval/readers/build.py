"""From a description to everything that a run needs, with every file read and every name checked."""

import reprlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rootpval._util.arrays import Floats
from rootpval._util.tables import at
from rootpval.config import Description
from rootpval.config.record import record
from rootpval.errors import InputError, nearest, suggestion
from rootpval.model.spec import ModelSpec, ParameterSpec
from rootpval.readers.channels import define, names_used
from rootpval.rootio.reader import Reader


@dataclass(frozen=True)
class Setup:
    """An analysis with its inputs read.

    Attributes
    ----------
    data
        By channel: counts per bin, or the events' values when it is unbinned.
    null, alternative
        They name only parameters of the spec.
    refusal
        Why the test cannot be run, although the model can be fitted.
    fingerprints, paths
        A hash of each input file by the name that the analysis gives it, and the local files among them.
    record
        The description as JSON, without its run options.
    """

    spec: ModelSpec
    data: dict[str, Floats] | None
    null: dict[str, float]
    alternative: dict[str, float] | None
    refusal: str | None
    fingerprints: dict[str, str]
    paths: frozenset[Path]
    record: dict[str, Any]


def _checked(name: str, values: Iterable[float], parameters: Mapping[str, ParameterSpec]) -> ParameterSpec:
    if name not in parameters:
        raise InputError(f"there is no parameter {name!r}. {suggestion(name, parameters)}")
    parameter = parameters[name]
    for value in values:
        if not parameter.low <= value <= parameter.high:
            raise InputError(
                f"{value:g} is outside the range [{parameter.low:g}, {parameter.high:g}] of {name!r}."
            )
    return parameter


def check_hypothesis(
    hypothesis: Mapping[str, float], parameters: Mapping[str, ParameterSpec], *path: str
) -> None:
    """Refuse unknown names, and values outside their ranges. `path` leads to the hypothesis."""
    for name, value in hypothesis.items():
        with at(*path, name):
            _checked(name, [value], parameters)


def _check_test(description: Description, null: Mapping[str, float], spec: ModelSpec) -> None:
    parameters = {parameter.name: parameter for parameter in spec.parameters}
    hypotheses = {"null": null, "alternative": description.test.alternative or {}}
    for key, hypothesis in hypotheses.items():
        check_hypothesis(hypothesis, parameters, "test", key)
    for name, values in description.axes.items():
        with at("scan", name):
            fixed = _checked(name, values, parameters).fixed
            # The build also fixes parameters, such as those fitted to MC. A scan must not move these.
            if not (description.parameters[name].fixed if name in description.parameters else fixed):
                raise InputError("a scanned parameter must be fixed.")
            if all(name in hypothesis for hypothesis in hypotheses.values()):
                raise InputError("both hypotheses set this parameter, which would undo the scan.")


def _refusal(tested: Iterable[str], spec: ModelSpec) -> str | None:
    used = set().union(*(names_used(sample) for c in spec.channels for sample in c.samples))
    for name in tested:
        if name not in used:
            return f"No sample has the parameter of interest {name!r}, so there is nothing to test."
    return None


def _advice_without_signal(interest: str, spec: ModelSpec) -> str:
    free = [p.name for p in spec.parameters if p.constraint is None and not p.fixed]
    advice = "Add a signal to the workspace with `patch`"
    # A looser match would offer a background's `mu_Z` for the absent `mu_SIG`.
    if close := nearest(interest, free, likeness=0.8):
        return f"Did you mean {close!r}? Name it in `test.null`. {advice} if you did not."
    return advice + (f", or name one of {reprlib.repr(free)} in `test.null`." if free else ".")


def build(description: Description, folder: Path) -> Setup:
    """Read the inputs of an analysis. Relative paths start from `folder`."""
    null, alternative = dict(description.test.null), description.test.alternative
    data: dict[str, Floats] | None
    if (workspace := description.workspace) is None:
        reader = Reader(folder)
        spec, data = define(description, reader)
        fingerprints, paths = reader.fingerprints, reader.paths
    else:
        from rootpval.readers.histfactory import read_workspace  # Its schema takes a while to compile.

        imported = read_workspace(workspace, folder)
        spec, data, fingerprints = imported.spec, imported.data, imported.fingerprints
        paths = {(folder / path).resolve() for path in (workspace.file, workspace.patch) if path is not None}
        if not null and imported.interest:
            null = {imported.interest: 0.0}

    refusal = _refusal([*null, *(alternative or ())], spec)
    if workspace is not None and imported.interest not in (p.name for p in spec.parameters):
        null.pop(imported.interest, None)
        if refusal is not None:
            refusal += " " + _advice_without_signal(imported.interest, spec)
    _check_test(description, null, spec)
    return Setup(spec, data, null, alternative, refusal, fingerprints, frozenset(paths), record(description))
