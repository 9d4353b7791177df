"""Reading result files. uproot is slow to import, so that waits until one is opened."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rootpval._util.arrays import Floats
from rootpval.errors import InputError
from rootpval.rootio import FORMAT_VERSION
from rootpval.rootio.files import decoding, located


@dataclass(frozen=True)
class Stored:
    """An open directory that rootpval wrote, with its two JSON objects."""

    directory: Any
    summary: dict[str, Any]
    contents: dict[str, Any]

    def holds(self, name: str) -> bool:
        return name in self.contents["objects"]

    def histogram(self, name: str) -> tuple[Floats, Floats, Floats]:
        """Its edges, and its values and errors with the flow bins."""
        found, exact = self.directory[name], f"errors/{name}"
        errors = self.directory[exact].values(flow=True) if self.holds(exact) else found.errors(flow=True)
        return found.axis().edges().astype(float), found.values(flow=True).astype(float), errors.astype(float)

    def refuse_added(self, name: str, entries: int) -> None:
        """Refuse a histogram or a tree that no longer has the entries with which it was written."""
        if self.directory[name].member("fEntries") != float(entries):
            raise InputError(
                f"{name} no longer matches the summary. If hadd made this file, its probabilities are wrong: "
                "use rootpval merge on the parts."
            )


@contextmanager
def reading(source: Any) -> Iterator[Stored]:
    """Open a result of any kind, from a path or an uproot directory. Errors in the block name the file."""
    import uproot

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
    if version > FORMAT_VERSION:
        raise InputError(
            f"It has format {version}, from rootpval {summary.get('version')}, but this version reads only "
            f"up to format {FORMAT_VERSION}. Upgrade rootpval."
        )
    return Stored(directory, summary, _json_object(directory, "contents"))


def _json_object(directory: Any, name: str) -> dict[str, Any]:
    if name not in directory or directory.classname_of(name) != "TObjString":
        return {}
    try:
        value = json.loads(directory[name])
    except json.JSONDecodeError:
        return {}
    return value if isinstance(value, dict) else {}
