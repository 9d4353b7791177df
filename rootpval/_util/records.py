"""Nested dataclasses as JSON and one array of numbers, for checkpoints and stored tallies.

The types of the fields say how to read them back, so the text names no class and can run nothing.
"""

import dataclasses
import json
import math
import types
from functools import cache
from typing import Any, Union, get_args, get_origin, get_type_hints

import numpy as np

from rootpval._util.arrays import Floats

field_types = cache(get_type_hints)


def pack(record: Any) -> tuple[str, Floats]:
    arrays, size = [np.empty(0)], 0

    def encode(value: Any) -> Any:
        nonlocal size
        if dataclasses.is_dataclass(value):
            return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray) or value.dtype.kind not in "biuf":
            raise TypeError(f"a {type(value).__name__} is not storable")
        arrays.append(value.ravel())
        size += value.size
        return {"dtype": value.dtype.name, "shape": value.shape, "start": size - value.size}

    return json.dumps(record, default=encode), np.concatenate(arrays)


def unpack(kind: Any, text: str, numbers: Floats) -> Any:
    """The record of type `kind` that `pack` was given."""

    def decode(hint: Any, value: Any) -> Any:
        origin, arguments = get_origin(hint) or hint, get_args(hint)
        if value is None or hint is Any:
            return value
        if origin in (Union, types.UnionType):
            return decode(arguments[0], value)
        if hasattr(origin, "__dataclass_fields__"):
            hints = field_types(origin)
            return origin(**{name: decode(hints[name], item) for name, item in value.items()})
        if origin is dict:
            return {key: decode(arguments[1], item) for key, item in value.items()}
        if origin in (list, tuple):
            return origin(decode(arguments[0], item) for item in value)
        if isinstance(value, dict):
            flat = numbers[value["start"] :][: math.prod(value["shape"])]
            return flat.astype(value["dtype"]).reshape(value["shape"])
        return value

    return decode(kind, json.loads(text))
