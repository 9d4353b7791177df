"""Whether two results are of one analysis, and whether a new one may take the place of a stored one."""

import os
from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from rootpval._util.behaviour import first_unlike, without_code
from rootpval.errors import InputError, WriteError
from rootpval.results.base import ToyResult
from rootpval.results.reading import read_result
from rootpval.rootio.destination import check_output
from rootpval.rootio.result_writing import write_objects


def analysis_difference(one: Mapping[str, Any], other: Mapping[str, Any]) -> str | None:
    """In what two results differ, if they do, going by their `analysis`, `inputs` and `behaviour`."""
    tried = one["behaviour"] is not None and other["behaviour"] is not None
    mine, theirs = (without_code(keys["analysis"]) if tried else keys["analysis"] for keys in (one, other))
    if mine != theirs:
        return f"analyses ({first_difference(mine, theirs)})"
    if one["inputs"] != other["inputs"]:
        return f"input files ({first_difference(one['inputs'], other['inputs'])})"
    if tried and (name := first_unlike(one["behaviour"], other["behaviour"])):
        return f"code or settings behind {name}, which gives other values for the same input"
    return None


def first_difference(one: Any, other: Any, path: tuple[str, ...] = ()) -> str:
    if isinstance(one, dict) and isinstance(other, dict):
        for key in one | other:
            if one.get(key) != other.get(key):
                return first_difference(one.get(key), other.get(key), (*path, key))
    return f"at {'.'.join(path)!r}" if path else f"{one!r} and {other!r}"


class Output:
    """A path for a result, which replaces only an earlier answer of the same job unless told to `overwrite`.

    `inputs` are the files that the job reads.
    """

    def __init__(self, path: str | os.PathLike[str], inputs: Collection[Path], *, overwrite: bool) -> None:
        check_output(path, inputs)
        self.path, self.overwrite = path, overwrite
        self._cleared: tuple[int, ...] | None = None

    def claim(self, kind: str, keys: Mapping[str, Any], seeds: Collection[int] | None) -> None:
        """Refuse if another job's result is there. `seeds` is None for a job that was given none."""
        state = self._state()
        in_the_way = not self.overwrite and state not in (None, self._cleared)
        if in_the_way and (whose := _foreign(read_result(self.path), kind, keys, seeds)):
            advice = "Choose another name, or replace it with --overwrite (in Python, overwrite=True)."
            raise InputError(f"The output {os.fspath(self.path)!r} holds {whose}. {advice}")
        self._cleared = state

    def write(self, result: ToyResult) -> None:
        """Another job may have written there since the claim. A refusal or a failure keeps the result."""
        claim = partial(self.claim, result.kind, vars(result), result.seeds)
        try:
            write_objects(self.path, result.objects(), claim)
        except InputError as error:
            failure = WriteError(str(error))
            failure.result = result
            raise failure from error

    def _state(self) -> tuple[int, ...] | None:
        """What changes when the file is written. None if there is nothing to lose."""
        try:
            found = Path(self.path).expanduser().stat()
        except OSError:
            return None
        return (found.st_ino, found.st_mtime_ns, found.st_size) if found.st_size else None


def _foreign(old: Any, kind: str, keys: Mapping[str, Any], seeds: Collection[int] | None) -> str | None:
    """What the stored result is, unless it is this job's own."""
    if old.kind != kind:
        return f"the result of a {old.kind}, and this is a {kind}"
    if difference := analysis_difference(vars(old), keys):
        return f"the result of another question: they have different {difference}"
    stated = keys["stated_observed"]
    if stated != old.stated_observed and (stated is None or stated != getattr(old, "observed", None)):
        return "the result for another observed value"
    if hasattr(old, "confidence_level") and old.confidence_level != keys["confidence_level"]:
        return "the result for another confidence level"
    if seeds is None:
        return f"the merged result of {len(old.seeds)} jobs" if len(old.seeds) > 1 else None
    lost = [seed for seed in old.seeds if seed not in seeds]
    return f"the toys of another job, with seed {lost[0]}" if lost else None
