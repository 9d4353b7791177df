"""Reading result files."""

import dataclasses
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import uproot

from rootpval._util.arrays import Floats
from rootpval.errors import InputError
from rootpval.inference.findings import Distribution, Findings, Spectra, Summary, ToyRows
from rootpval.io import layout
from rootpval.rootio.files import decoding, located


@dataclass(frozen=True)
class Stored:
    """An open directory that rootpval wrote, with its two JSON objects."""

    directory: Any
    summary: dict[str, Any]
    contents: dict[str, Any]


@contextmanager
def reading(source: Any) -> Iterator[Stored]:
    """Open a result of any kind, from a path or an uproot directory. Errors in the block name the file."""
    if isinstance(source, uproot.ReadOnlyDirectory):
        with located(f"The directory {source.object_path!r}"), decoding("the result"):
            yield described(source)
        return
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"A result is read from a path or a directory of uproot.open, not from a {type(source).__name__}."
        )
    path = Path(source).expanduser()
    # A stream, because uproot gives a meaning to colons in a path.
    with located(repr(os.fspath(source))), decoding("the file"), path.open("rb") as stream:
        with decoding("it as a ROOT file"):
            directory = uproot.open(stream, array_cache=None, use_threads=False)
        with directory:
            yield described(directory)


def described(directory: Any) -> Stored:
    """Read `summary` and `contents`, and refuse what is not a result of a known format."""
    summary = _json_object(directory, "summary")
    version = summary.get("format_version")
    if not isinstance(version, int) or "kind" not in summary:
        raise InputError("It is not a result of rootpval.")
    if version > layout.FORMAT_VERSION:
        raise InputError(
            f"It has format {version}, from rootpval {summary.get('version')}, but this version reads only "
            f"up to format {layout.FORMAT_VERSION}. Upgrade rootpval."
        )
    contents = _json_object(directory, "contents")
    layout.restore_non_finite(summary, contents["non_finite"])
    return Stored(directory, summary, contents)


def _json_object(directory: Any, name: str) -> dict[str, Any]:
    if name not in directory or directory.classname_of(name) != "TObjString":
        return {}
    try:
        value = json.loads(directory[name])
    except json.JSONDecodeError:
        return {}
    return value if isinstance(value, dict) else {}


def read_findings(stored: Stored) -> Findings:
    """The run in a directory."""
    if (kind := stored.summary["kind"]) != layout.RUN:
        raise InputError(f"It holds a result of kind {kind!r}, where a run is needed.")
    known = {field.name for field in dataclasses.fields(Summary)}
    distributions = {
        name: _distribution(stored, name, toys) for name, toys in stored.contents["toys"].items()
    }
    return Findings(
        summary=Summary(**{key: value for key, value in stored.summary.items() if key in known}),
        y_null=distributions["y_null"],
        y_alternative=distributions.get("y_alternative"),
        y_null_fixed=distributions.get("y_null_fixed"),
        channels={name: _spectra(stored, f"channels/{name}") for name in stored.contents["channels"]},
        rows=_rows(stored),
    )


def _floats(values: Any) -> Floats:
    return np.array(values, dtype=np.float64)


def values_and_errors(stored: Stored, name: str) -> tuple[Floats, Floats]:
    """Of a histogram, flow bins included."""
    histogram = stored.directory[name]
    if f"errors/{name}" in stored.contents["objects"]:
        errors = stored.directory[f"errors/{name}"].values(flow=True)
    else:
        errors = histogram.errors(flow=True)
    return _floats(histogram.values(flow=True)), _floats(errors)


def _distribution(stored: Stored, name: str, toys: int) -> Distribution:
    histogram = stored.directory[name]
    if histogram.member("fEntries") != float(toys):
        raise InputError(
            f"{name} no longer matches the summary. If hadd made this file, its probabilities are wrong: "
            "use rootpval merge on the parts."
        )
    tail, tail_errors = values_and_errors(stored, layout.TAILS[name])
    edges = _floats(histogram.axis().edges())
    return Distribution(edges, *values_and_errors(stored, name), tail[1:], tail_errors[1:], toys)


def _spectra(stored: Stored, folder: str) -> Spectra:
    names = [name for name in layout.SPECTRA if f"{folder}/{name}" in stored.contents["objects"]]
    found = {name: stored.directory[f"{folder}/{name}"] for name in names}
    edges = _floats(found["null"].axis().edges())
    return Spectra(edges, **{name: _floats(histogram.values()) for name, histogram in found.items()})


def _rows(stored: Stored) -> ToyRows:
    tree = stored.directory["toys"]
    statistic, log_weight, status = (tree[name].array(library="np") for name in layout.ROW_BRANCHES)
    branches = stored.contents["branches"]
    parameters = {name: tree[branch].array(library="np") for name, branch in branches.items()}
    return ToyRows(statistic, log_weight, status.astype(np.int64), parameters)
