"""A description as JSON, so that two results can be told to come from the same analysis.

A callable is recorded by its name and a hash of its code. Results of format 1 have nothing else to go by,
so the hash must stay as it is. Between later results, it is left out and their behaviour decides.
"""

import contextlib
import dataclasses
import functools
import hashlib
import json
import math
import types
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import numpy as np
from pydantic import BaseModel

from rootpval.config import Description
from rootpval.formula.expression import Expression
from rootpval.rootio.sources import Column, is_histogram

_LONGEST_LIST = 1000


def _hashed(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _qualified(value: Any) -> str:
    named = value if hasattr(value, "__qualname__") else type(value)
    return str(named.__qualname__)


def _global_names(code: types.CodeType) -> set[str]:
    inner = (_global_names(item) for item in code.co_consts if isinstance(item, types.CodeType))
    return set(code.co_names).union(*inner)


def _behaviour(function: Any) -> list[Any]:
    """What decides a callable's results: its code, and the values that it captures. No file or line."""
    function = getattr(function, "py_func", function)  # The function inside numba's wrapper.
    if isinstance(function, functools.partial):
        return [function.func, function.args, function.keywords]
    if isinstance(function, types.MethodType):
        return [function.__func__, function.__self__]
    if not isinstance(function, types.FunctionType):
        method = type(function).__call__
        return [method, _public_state(function)] if isinstance(method, types.FunctionType) else []
    used = {name: function.__globals__.get(name) for name in sorted(_global_names(function.__code__))}
    # Libraries are left out: only the user's own module is followed.
    own = {
        name: value
        for name, value in used.items()
        if not callable(value) or getattr(value, "__module__", None) == function.__module__
    }
    captured = []
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # A cell is empty until its variable is assigned.
            captured.append(cell.cell_contents)
    return [function.__code__, function.__defaults__, function.__kwdefaults__, captured, own]


def _public_state(value: object) -> dict[str, Any]:
    return {key: item for key, item in getattr(value, "__dict__", {}).items() if not key.startswith("_")}


def as_plain_data(value: Any, visited: dict[int, Any] | None = None) -> Any:
    """`visited` holds what has been met inside one callable, whose references may form cycles."""
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value)
    if isinstance(value, PurePath):
        return value.as_posix()
    if isinstance(value, Expression):
        return value.text
    if isinstance(value, Column):
        return value.digest
    if visited is not None and not isinstance(value, tuple):
        if id(value) in visited:
            return "..."
        visited[id(value)] = value
    plain = functools.partial(as_plain_data, visited=visited)
    if isinstance(value, BaseModel):
        fields = type(value).model_fields
        keys = {getattr(fields.get(key), "alias", None) or key: item for key, item in value}
        return plain({key: item for key, item in keys.items() if item is not None})
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [plain(item) for item in value]
        return items if len(items) <= _LONGEST_LIST else {"length": len(items), "sha256": _hashed(items)}
    if isinstance(value, set | frozenset):
        return sorted(_hashed(plain(item)) for item in value)
    if isinstance(value, np.ndarray | np.generic):
        if value.size <= _LONGEST_LIST or value.dtype.hasobject:
            return plain(value.tolist())
        return {"shape": list(value.shape), "sha256": hashlib.sha256(value.tobytes()).hexdigest()}
    if isinstance(value, types.ModuleType):
        return value.__name__
    if is_histogram(value) and not isinstance(value, type):
        return plain(np.asarray(value.values()))
    if isinstance(value, types.CodeType):
        return [value.co_code.hex(), plain(value.co_consts), value.co_names, value.co_varnames]
    if hasattr(value, "dist") and hasattr(value, "kwds"):
        return {"name": value.dist.name, "args": plain(value.args), **plain(value.kwds)}
    if callable(value):
        behaviour = as_plain_data(_behaviour(value), visited or {id(value): value})
        return {"callable": _qualified(value), "sha256": _hashed(behaviour)}
    if dataclasses.is_dataclass(value) or isinstance(value, types.SimpleNamespace):
        return {"object": _qualified(value), **plain(_public_state(value))}
    return {"object": _qualified(value)}


def record(description: Description) -> dict[str, Any]:
    """The description without its run options. Callables and long arrays are stored as hashes."""
    return {key: value for key, value in as_plain_data(description).items() if key != "toys"}
