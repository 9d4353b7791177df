"""What the writer and the reader of result files agree on. docs/output.md describes it."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from rootpval.inference.findings import Summary

FORMAT_VERSION = 1
RUN = "run"

# Each distribution, and the histogram of its tail.
TAILS = {"y_null": "tail", "y_alternative": "tail_alternative", "y_null_fixed": "tail_null_fixed"}
SPECTRA = ("data", "null", "best_fit", "nominal")
ROW_BRANCHES = ("statistic", "log_weight", "status")

Place = list[str | int]


def summary_object(summary: Summary) -> dict[str, Any]:
    """Every key of a run's JSON object, not yet made strict."""
    return {"kind": RUN, "format_version": FORMAT_VERSION, **vars(summary)}


def strict_json(summary: Mapping[str, Any]) -> tuple[dict[str, Any], list[tuple[Place, str]]]:
    """A copy in JSON's own types, and the place and value of each NaN or infinity that became None."""
    non_finite = []

    def convert(value: Any, place: Place) -> Any:
        if isinstance(value, np.ndarray | np.generic):
            value = value.tolist()
        if isinstance(value, Mapping):
            return {str(key): convert(item, [*place, str(key)]) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [convert(item, [*place, index]) for index, item in enumerate(value)]
        if isinstance(value, float) and not math.isfinite(value):
            non_finite.append((place, str(value)))
            return None
        if value is None or isinstance(value, str | int | float):
            return value
        # An option of a user's statistic can be any object, and must not cost the result.
        return {"object": type(value).__qualname__}

    return convert(summary, []), non_finite


def restore_non_finite(summary: dict[str, Any], non_finite: list[tuple[Place, str]]) -> None:
    """Put back what `strict_json` took out."""
    for (*path, last), text in non_finite:
        holder: Any = summary
        for key in path:
            holder = holder[key]
        holder[last] = float(text)
