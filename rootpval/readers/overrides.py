"""Changes to the value, range or fixing of parameters, whichever reader gave them."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

from rootpval._util.tables import at, refuse_unknown, validated
from rootpval.config import Description, Parameter
from rootpval.config.parameters import CHANGEABLE_KEYS
from rootpval.errors import InputError, suggestion
from rootpval.model.spec import ModelSpec

Changes = Mapping[str, Mapping[str, Any]]
"""By name or glob, some of `value`, `range` and `fixed`."""


def _matches(key: str, names: Collection[str]) -> list[str]:
    # Brackets are first read as those of a bin's index, as in "staterror_sr[*]".
    literal = [name for name in names if fnmatchcase(name, key.replace("[", "[[]"))]
    return literal or [name for name in names if fnmatchcase(name, key)]


def _by_name(changes: Changes, names: Collection[str]) -> dict[str, dict[str, Any]]:
    """The changes of each parameter. A later glob wins over an earlier one, and a name over both."""
    found: dict[str, dict[str, Any]] = {}
    for key in sorted(changes, key=lambda key: key in names):
        with at("parameters", key):
            refuse_unknown(changes[key], CHANGEABLE_KEYS)
            stated = validated(Parameter, changes[key]).stated
        for name in _matches(key, names):
            found.setdefault(name, {}).update(stated)
    return found


def redeclared(description: Description, changes: Changes) -> Description:
    """As if the changes were typed into `[parameters]`, so that all that a reader derives follows them."""
    declared = dict(description.parameters)
    for name, change in _by_name(changes, declared).items():
        with at("parameters", name):
            declared[name] = Parameter(**declared[name].stated | change)
    return description.model_copy(update={"parameters": declared})


def overridden(spec: ModelSpec, *layers: Changes) -> tuple[ModelSpec, Changes]:
    """The spec with each layer of changes over the one before, and those changes by plain name."""
    parameters = {parameter.name: parameter for parameter in spec.parameters}
    applied: dict[str, dict[str, Any]] = {}
    for changes in layers:
        for key in changes:
            if not _matches(key, parameters):
                raise InputError(f"No parameter matches {key!r}. {suggestion(key, parameters)}")
        for name, change in _by_name(changes, parameters).items():
            applied.setdefault(name, {}).update(change)
    for name, change in applied.items():
        old = parameters[name]
        low, high = change.get("range", (old.low, old.high))
        value, fixed = change.get("value", old.value), change.get("fixed", old.fixed) or low == high
        parameters[name] = replace(old, value=value, low=low, high=high, fixed=fixed)
    return replace(spec, parameters=tuple(parameters.values())), applied
