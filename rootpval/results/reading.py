"""Reading a result of any kind and format."""

from typing import Any

from rootpval.errors import InputError
from rootpval.results import format_1
from rootpval.results.base import ToyResult
from rootpval.results.limit import Limit
from rootpval.results.run import Result
from rootpval.results.scan import Scan
from rootpval.results.sensitivity import Sensitivity
from rootpval.rootio.result_reading import reading

_KINDS: dict[str, type[ToyResult]] = {kind.kind: kind for kind in (Result, Limit, Scan, Sensitivity)}


def read_result(source: Any) -> Any:
    """The `Result`, `Limit`, `Scan` or `Sensitivity` at a path, or in an open uproot directory."""
    with reading(source) as stored:
        if (kind := stored.summary["kind"]) not in _KINDS:
            raise InputError(f"It holds a result of the unknown kind {kind!r}.")
        result = _KINDS[kind].read(stored)
        return format_1.migrated(result) if stored.summary["format_version"] == 1 else result
