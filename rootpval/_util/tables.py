"""The base class of every table, its value types, and errors that name the key."""

import itertools
import reprlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from rootpval._util.names import printable
from rootpval.errors import InputError, suggestion

Validated = TypeVar("Validated", bound=BaseModel)


class BadKeyError(InputError):
    """Bad input at a key path, which enclosing tables extend."""

    def __init__(self, path: tuple[str | int, ...], reason: str) -> None:
        super().__init__(path, reason)
        self.path, self.reason = path, reason

    def __str__(self) -> str:
        dotted = "".join(f"[{key}]" if isinstance(key, int) else f".{printable(key)}" for key in self.path)
        return f"{dotted.removeprefix('.')}: {self.reason}" if dotted else self.reason


def _located(path: tuple[str | int, ...], error: Exception) -> BadKeyError:
    if isinstance(error, BadKeyError):
        return BadKeyError(path + error.path, error.reason)
    return BadKeyError(path, str(error))


_NEEDED = {
    "dict_type": "Input should be a table",
    "model_type": "Input should be a table",
    "model_attributes_type": "Input should be a table",
    "tuple_type": "Input should be a list",
}


def _first_error(error: ValidationError) -> BadKeyError:
    """Only the first is reported, because the later ones often follow from it."""
    first = error.errors(include_url=False)[0]
    if isinstance(cause := first.get("ctx", {}).get("error"), Exception):
        return _located(first["loc"], cause)
    if first["type"] == "missing":
        return BadKeyError(first["loc"], "missing.")
    if first["type"] == "extra_forbidden":
        return BadKeyError(first["loc"], "unknown key.")
    needed = _NEEDED.get(first["type"], first["msg"]).removeprefix("Input ")
    return BadKeyError(first["loc"], f"{needed}, found {reprlib.repr(first['input'])}.")


@contextmanager
def at(*path: str | int) -> Iterator[None]:
    """Put a key path in front of any complaint about input."""
    try:
        yield
    except ValidationError as error:
        raise _located(path, _first_error(error)) from None
    except InputError as error:
        raise _located(path, error) from None


def validated(model_class: type[Validated], data: object) -> Validated:
    """Make `model_class` from a dict, or raise one short InputError with the dotted key path."""
    with at():
        return model_class.model_validate(data)


def refuse_unknown(keys: Iterable[object], known: Iterable[str]) -> None:
    names = set(known)
    for key in map(str, keys):
        if key not in names:
            raise BadKeyError((key,), f"unknown key. {suggestion(key, names)}")


class Table(BaseModel):
    """A frozen table of keys, which raises InputError however it is made."""

    model_config = ConfigDict(frozen=True, extra="forbid", populate_by_name=True, defer_build=True)

    def __init__(self, /, **keys: Any) -> None:
        with at():
            super().__init__(**keys)

    @classmethod
    def known_keys(cls, given: Mapping[str, Any]) -> set[str]:
        fields = cls.model_fields
        return {*fields, *(field.alias for field in fields.values() if field.alias)}

    @model_validator(mode="before")
    @classmethod
    def _suggest_keys(cls, given: Any) -> Any:
        if isinstance(given, Mapping):
            refuse_unknown(given, cls.known_keys(given))
        return given

    def given(self, *keys: str) -> list[str]:
        """Those of `keys` that hold something."""
        return [key for key in keys if (value := getattr(self, key)) is not None and value is not False]

    def refuse_together(self, *keys: str) -> None:
        if len(given := self.given(*keys)) > 1:
            raise InputError(f"`{given[0]}` and `{given[1]}` cannot both be given.")


def _only_numbers(value: object) -> object:
    """Pydantic would read true as 1 and "2" as 2."""
    # NumPy's bool is known by its name, since `rootpval --help` should not wait for NumPy.
    if isinstance(value, str | bytes) or type(value).__name__ == "bool":
        raise InputError(f"should be a number, found {reprlib.repr(value)}.")
    return value


def _ordered(ends: tuple[float, ...]) -> tuple[float, ...]:
    if len(ends) != 2 or not ends[0] < ends[1]:
        raise InputError(f"should be [low, high] with low < high, found {reprlib.repr(list(ends))}.")
    return ends


def _increasing(edges: tuple[float, ...]) -> tuple[float, ...]:
    if len(edges) < 2:
        raise InputError("needs at least two edges.")
    for low, high in itertools.pairwise(edges):
        if not low < high:
            raise InputError(f"edges should increase, found {high:g} after {low:g}.")
    return edges


NUMERIC = BeforeValidator(_only_numbers)
Real = Annotated[float, NUMERIC]
Number = Annotated[float, Field(allow_inf_nan=False), NUMERIC]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False), NUMERIC]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False), NUMERIC]
Count = Annotated[int, Field(ge=1), NUMERIC]
Bounds = Annotated[tuple[Real, ...], AfterValidator(_ordered)]
Window = Annotated[tuple[Number, ...], AfterValidator(_ordered)]
Edges = Annotated[tuple[Number, ...], AfterValidator(_increasing)]
