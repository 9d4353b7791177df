"""Combining independent results of one analysis. Their tallies are added, and concluded as a run's are."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from rootpval.errors import InputError
from rootpval.inference.identity import analysis_difference, first_difference
from rootpval.inference.limit import merge_limits
from rootpval.inference.run import merge_runs
from rootpval.inference.scan import merge_scans
from rootpval.inference.sensitivity import merge_sensitivities
from rootpval.results.arrays import DISTRIBUTIONS
from rootpval.results.base import Inversion, ToyResult
from rootpval.results.reading import read_result
from rootpval.results.report import label
from rootpval.results.run import Result
from rootpval.results.scan import Scan
from rootpval.toys.checks import worst
from rootpval.toys.measurement import common

R = TypeVar("R", bound=ToyResult)

# Different processors round the fit to the data differently.
_SAME_VALUE = 1e-9
# Keys in which the parts must agree, if their kind has them.
_SHARED = {
    "point": "scan points",
    "axes": "grids",
    "statistic": "statistics",
    "tail": "tails",
    "ensemble": "ensembles",
    "proposal": "proposals",
    "confidence_level": "levels",
}
_ADDED = ("toys", "evaluations", "failed_fits", "refitted", "exploration")
_OTHER_CODE = (
    "The parts' functions differ in their code, in what they hold or in the version of Python. They gave "
    "the same values on fixed toys, which may not show a change that few toys feel."
)


def merge(parts: Iterable[Any]) -> Any:
    """Combine results of one analysis and one kind that have different seeds.

    Parameters
    ----------
    parts
        Results, paths or open uproot directories. Files are read one at a time.

    Raises
    ------
    InputError
        If two parts share a seed, or differ in anything but their toys.
    """
    if isinstance(parts, str | os.PathLike | ToyResult):
        raise InputError("merge takes a list of results or paths.")
    names: list[str] = []
    results: list[ToyResult] = []
    for number, part in enumerate(parts, 1):
        names.append(repr(os.fspath(part)) if isinstance(part, str | os.PathLike) else f"part {number}")
        result = part if isinstance(part, ToyResult) else read_result(part)
        if results and result.kind != results[0].kind:
            earlier = f"the parts before it are of the kind {results[0].kind}"
            raise InputError(f"{names[-1]} is a {result.kind}, but {earlier}.")
        if results:
            # A part without stored behaviour would let two others pass that differ in it.
            judge = next((i for i, earlier in enumerate(results) if earlier.behaviour is not None), 0)
            _refuse_different(names[judge], results[judge], names[-1], result)
        results.append(result.slimmed(results))
    if not results:
        raise InputError("There is nothing to merge.")
    return _merged(names, results)


def _merged(names: Sequence[str], parts: Sequence[R]) -> R:
    if len(parts) == 1:
        return parts[0]
    owners: dict[int, str] = {}
    for name, part in zip(names, parts, strict=True):
        for seed in part.seeds:
            if seed in owners:
                raise InputError(
                    f"Cannot merge {owners[seed]} and {name}: both hold the toys of seed {seed}, "
                    "which would count twice."
                )
            owners[seed] = name
    keys: dict[str, Any] = {key: sum(getattr(part, key) for part in parts) for key in _ADDED}
    keys |= _concluded(names, parts)
    if len(versions := sorted({part.version for part in parts})) > 1:
        warning = f"The parts come from different versions of rootpval: {', '.join(versions)}."
        keys["warnings"].insert(0, warning)
    if any(part.analysis != parts[0].analysis for part in parts):
        keys["warnings"].insert(0, _OTHER_CODE)
    keys["behaviour"] = next((part.behaviour for part in parts if part.behaviour is not None), None)
    notes = sum((Counter(part.notes) for part in parts), Counter[str]())
    return replace(parts[0], **keys, seeds=list(owners), notes={}).noted(notes)


def _concluded(names: Sequence[str], parts: Sequence[Any]) -> dict[str, Any]:
    """The keys that follow from the toys of all the parts."""
    first = parts[0]
    if isinstance(first, Scan):
        return merge_scans(parts, [_point(names, parts, index) for index in range(len(first.results))])
    if isinstance(first, Inversion):
        return (merge_limits if first.kind == "limit" else merge_sensitivities)(parts) | {
            "methods": sorted({method for part in parts for method in part.methods}),
            "fitter": common([part.fitter for part in parts]),
            "checks": worst(part.checks for part in parts),
        }
    mixed = len({part.method for part in parts}) > 1
    for name, part in zip(names, parts, strict=True):
        if mixed and part.tallies["null"].is_empty:
            raise InputError(
                f"Cannot merge {name} with weighted toys: none of its plain toys reached the tail, so they "
                "would only pull p down. Leave it out."
            )
    return merge_runs(parts)


def _point(names: Sequence[str], scans: Sequence[Scan], index: int) -> Result | None:
    """A point counts from the parts that have it."""
    found = zip(names, (scan.results[index] for scan in scans), strict=True)
    have = [(f"{name} at {label(result.point)}", result) for name, result in found if result is not None]
    for other in have[1:]:
        _refuse_different(*have[0], *other)
    return _merged([name for name, _ in have], [result for _, result in have]) if have else None


def _refuse_different(first_name: str, first: ToyResult, name: str, other: ToyResult) -> None:
    if difference := _difference(first, other):
        raise InputError(f"Cannot merge {first_name} and {name}: they have different {difference}.")


def _difference(one: Any, other: Any) -> str | None:
    if difference := analysis_difference(vars(one), vars(other)):
        return difference
    for key, plural in _SHARED.items():
        if (mine := getattr(one, key, None)) != (theirs := getattr(other, key, None)):
            return f"{plural} ({first_difference(mine, theirs)})"
    if not _close(mine := getattr(one, "observed", None), theirs := getattr(other, "observed", None)):
        return f"observed values ({mine} and {theirs})"
    if one.kind != "run":
        return None
    if (one.p is None) != (other.p is None):
        return "outcomes: only one has a p-value"
    for name in DISTRIBUTIONS:
        mine, theirs = getattr(one.findings, name), getattr(other.findings, name)
        if not _close(mine and mine.edges, theirs and theirs.edges):
            return f"bins in {name}"
    return None


def _close(one: Any, other: Any) -> bool:
    if one is None or other is None:
        return one is other
    return np.shape(one) == np.shape(other) and np.allclose(one, other, rtol=_SAME_VALUE, atol=0)
