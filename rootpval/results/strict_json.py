"""JSON without NaN and infinities, which it lacks."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

Place = list[str | int]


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
