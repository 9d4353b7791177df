"""Reading and merging results of any kind."""

import importlib
import itertools
import os
from collections.abc import Iterable, Iterator
from typing import Any

from rootpval.errors import InputError
from rootpval.results.base import Answer

# Each kind's class, in the module of the same name.
_CLASSES = {"run": "Result", "limit": "Limit", "scan": "Scan", "sensitivity": "Sensitivity"}


def read_result(source: Any) -> Any:
    """The `Result`, `Limit`, `Scan` or `Sensitivity` at a path, or in an open uproot directory."""
    from rootpval.io.stored import reading

    with reading(source) as stored:
        if (kind := stored.summary["kind"]) not in _CLASSES:
            raise InputError(f"It holds a result of the unknown kind {kind!r}.")
        module = importlib.import_module(f"rootpval.results.{kind}")
        return getattr(module, _CLASSES[kind]).from_stored(stored)


def merge(parts: Iterable[Any]) -> Any:
    """Combine runs, or scans, of one analysis that have different seeds.

    Parameters
    ----------
    parts
        Results, paths or open uproot directories. Files are read one at a time.

    Raises
    ------
    InputError
        If two parts share a seed, or differ in anything but their toys.
    """
    if isinstance(parts, str | os.PathLike | Answer):
        raise InputError("merge takes a list of results or paths.")
    named = _named(parts)
    if (first := next(named, None)) is None:
        raise InputError("There is nothing to merge.")
    return first[1].merged(itertools.chain([first], named))


def _named(parts: Iterable[Any]) -> Iterator[tuple[str, Answer]]:
    kind = None
    for number, part in enumerate(parts, 1):
        name = repr(os.fspath(part)) if isinstance(part, str | os.PathLike) else f"part {number}"
        answer = part if isinstance(part, Answer) else read_result(part)
        if answer.kind != (kind := kind or answer.kind):
            raise InputError(f"{name} is a {answer.kind}, but the parts before it are of the kind {kind}.")
        yield name, answer
