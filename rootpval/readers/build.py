"""From a description to everything that a run needs, with every file read and every name checked."""

import logging
import math
import reprlib
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

from rootpval._util.sizes import MAX_SCANNED_BINS
from rootpval._util.tables import at
from rootpval.config import Description
from rootpval.config.record import as_plain_data, record
from rootpval.errors import InputError, nearest
from rootpval.model.spec import ModelSpec, ParameterSpec, SampleSpec
from rootpval.readers.channels import read_channels
from rootpval.readers.overrides import Changes, overridden, redeclared
from rootpval.readers.reading import Reading
from rootpval.readers.slips import empty_data, is_empty, without_idle_parameters
from rootpval.readers.validation import check_model, check_values

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Setup(Reading):
    """A reading with its changes made and its test checked.

    Attributes
    ----------
    null, alternative
        They name only parameters of the spec.
    refusal
        Why the test cannot be run, although the model can be fitted.
    record
        The description as JSON, without its run options, and any `changes` to parameters.
    """

    null: dict[str, float]
    alternative: dict[str, float] | None
    refusal: str | None
    record: dict[str, Any]


def check_hypothesis(
    hypothesis: Mapping[str, float], parameters: Mapping[str, ParameterSpec], *path: str
) -> None:
    """Refuse unknown names, and values outside their ranges. `path` leads to the hypothesis."""
    for name, value in hypothesis.items():
        with at(*path, name):
            check_values(name, [value], parameters)


def _check_test(description: Description, null: Mapping[str, float], spec: ModelSpec) -> None:
    parameters = {parameter.name: parameter for parameter in spec.parameters}
    hypotheses = {"null": null, "alternative": description.test.alternative or {}}
    for key, hypothesis in hypotheses.items():
        check_hypothesis(hypothesis, parameters, "test", key)
    for name, values in description.axes.items():
        with at("scan", name):
            check_values(name, values, parameters)
            # A reader also fixes parameters, such as those fitted to MC. A scan must not move these.
            declared = None if description.workspace else description.parameters.get(name)
            if not (declared or parameters[name]).fixed:
                raise InputError("a scanned parameter must be fixed.")
            if all(name in hypothesis for hypothesis in hypotheses.values()):
                raise InputError("both hypotheses set this parameter, which would undo the scan.")
    points = math.prod(map(len, description.axes.values()))
    bins = sum(len(channel.edges) - 1 for channel in spec.channels)
    if points * bins > MAX_SCANNED_BINS:
        raise InputError(
            f"scan: {points} points of {bins} bins need too much memory; the limit on their product is "
            f"{MAX_SCANNED_BINS}. Use fewer points or bins."
        )


def _advice_without_signal(interest: str, spec: ModelSpec) -> str:
    free = [p.name for p in spec.parameters if p.constraint is None and not p.fixed]
    advice = "Add a signal to the workspace with `patch`"
    # A looser match would offer a background's `mu_Z` for the absent `mu_SIG`.
    if close := nearest(interest, free, likeness=0.8):
        return f"Did you mean {close!r}? Name it in `test.null`. {advice} if you did not."
    return advice + (f", or name one of {reprlib.repr(free)} in `test.null`." if free else ".")


def _refusal(
    tested: Iterable[str], samples: list[SampleSpec], absent: list[str], spec: ModelSpec
) -> str | None:
    for name in tested:
        affected = [sample for sample in samples if name in sample.parameters]
        if not affected:
            refusal = f"No sample has the parameter of interest {name!r}, so there is nothing to test."
            return f"{refusal} {_advice_without_signal(name, spec)}" if name in absent else refusal
        if all(map(is_empty, affected)):
            return (
                f"All templates that {name!r} acts on are empty, such as that of {affected[0].name!r}, "
                "so there is nothing to test. Check their names and the range."
            )
    return None


@contextmanager
def _warnings_of_rootio() -> Iterator[list[logging.LogRecord]]:
    """What is logged there is held back, and is kept even where the user has silenced the log."""
    source, handler = logging.getLogger("rootpval.rootio"), BufferingHandler(sys.maxsize)
    level, propagate = source.level, source.propagate
    source.addHandler(handler)
    source.propagate = False
    source.setLevel(logging.WARNING)
    try:
        yield handler.buffer
    finally:
        source.removeHandler(handler)
        source.setLevel(level)
        source.propagate = propagate


def build(description: Description, folder: Path, changes: Changes | None = None) -> Setup:
    """Read the inputs of an analysis.

    Parameters
    ----------
    folder
        Where relative paths start.
    changes
        By name or glob, a parameter's `value`, `range` or `fixed`, in place of what the analysis says.
    """
    changes, table = changes or {}, {}
    with _warnings_of_rootio() as logged:
        if description.workspace is None:
            description = redeclared(description, changes)
            reading = read_channels(description, folder)
        else:
            from rootpval.readers.histfactory import read_histfactory  # Its schema takes a while to compile.

            reading = read_histfactory(description.workspace, folder)
            table = {key: parameter.stated for key, parameter in description.parameters.items()}
    spec, applied = overridden(reading.spec, table, changes)
    check_model(spec)

    null = dict(description.test.null) or dict.fromkeys(reading.pois, 0.0)
    alternative = description.test.alternative
    tested = [*null, *(alternative or ())]
    samples = [sample for channel in spec.channels for sample in channel.samples]
    used = set().union(*(sample.parameters for sample in samples))
    absent = [name for name in reading.pois if name not in used]
    refusal = _refusal(tested, samples, absent, spec)
    null = {name: value for name, value in null.items() if name not in absent}
    _check_test(description, null, spec)

    reading = without_idle_parameters(replace(reading, spec=spec), used, tested)
    warnings = [*(entry.getMessage() for entry in logged), *reading.warnings, *empty_data(reading, null)]
    reading = replace(reading, warnings=tuple(dict.fromkeys(warnings)))
    for warning in reading.warnings:
        logger.warning("%s", warning)
    identity = record(description) | ({"changes": as_plain_data(applied)} if applied else {})
    return Setup(**vars(reading), null=null, alternative=alternative, refusal=refusal, record=identity)
