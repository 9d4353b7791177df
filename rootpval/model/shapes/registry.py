"""The shapes that an analysis can ask for by name.

A shape's keys are the keyword-only arguments of its constructor, and their annotations say how to read
them. An argument named `luminosity` is the channel's.
"""

import inspect
from collections.abc import Mapping
from functools import cache
from numbers import Real
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field, PlainValidator, StrictBool, create_model

from rootpval._util.tables import Table, validated
from rootpval.errors import InputError, suggestion
from rootpval.formula.expression import Expression
from rootpval.model.shapes.base import Shape, Window
from rootpval.model.shapes.crystal_ball import CrystalBall, DoubleCrystalBall
from rootpval.model.shapes.dilepton import Dilepton
from rootpval.model.shapes.falling import Exponential, PowerLaw
from rootpval.model.shapes.functions import Formula
from rootpval.model.shapes.lines import Clockwork
from rootpval.model.shapes.peaks import BreitWigner, Gaussian, Voigtian
from rootpval.model.shapes.polynomials import Bernstein, Chebyshev

_BUILT_IN: Mapping[str, type[Shape]] = {
    "exponential": Exponential,
    "power_law": PowerLaw,
    "bernstein": Bernstein,
    "chebyshev": Chebyshev,
    "gaussian": Gaussian,
    "crystal_ball": CrystalBall,
    "double_crystal_ball": DoubleCrystalBall,
    "breit_wigner": BreitWigner,
    "voigtian": Voigtian,
    "formula": Formula,
    "dilepton": Dilepton,
    "clockwork": Clockwork,
}
SHAPES = dict(_BUILT_IN)


def as_expression(given: Any) -> Expression:
    """A number, or an expression in a string, as an analysis states it."""
    if isinstance(given, str | Real) and not isinstance(given, bool):
        given = Expression(given if isinstance(given, str) else float(given))
    if not isinstance(given, Expression) or not (given.names or np.isfinite(given.evaluate({}))):
        raise InputError(f"should be a finite number or an expression, found {given!r:.60}.")
    return given


_Formula = Annotated[Any, PlainValidator(as_expression)]
_READ_AS: Mapping[Any, Any] = {
    **dict.fromkeys((Expression, Expression | None, inspect.Parameter.empty), _Formula),
    tuple[Expression, ...]: Annotated[tuple[_Formula, ...], Field(min_length=1)],
    bool: StrictBool,
}


@cache
def _table_of(shape: type[Shape]) -> type[Table]:
    fields: dict[str, Any] = {}
    for key, word in inspect.signature(shape, eval_str=True).parameters.items():
        if word.kind is word.KEYWORD_ONLY:
            default = ... if word.default is word.empty else word.default
            fields[key] = _READ_AS.get(word.annotation, word.annotation), default
    return create_model(shape.__name__, __base__=Table, **fields)


def register_shape(name: str, cls: type[Shape]) -> None:
    """Let samples ask for the subclass `cls` of `Shape` as ``shape = name``."""
    if name in _BUILT_IN:
        raise InputError(f"{name!r} is a built-in shape. Choose another name.")
    if not (isinstance(cls, type) and issubclass(cls, Shape)) or inspect.isabstract(cls):
        raise InputError(f"The shape {name!r} should be a subclass of Shape with a `density`, found {cls!r}.")
    SHAPES[name] = cls


def shape_keys(name: str) -> frozenset[str]:
    """The arguments that the named shape takes, optional ones included."""
    if name not in SHAPES:
        raise InputError(f"There is no shape {name!r}. {suggestion(name, SHAPES)}")
    return frozenset(_table_of(SHAPES[name]).model_fields) - {"luminosity"}


def make_shape(
    name: str, arguments: Mapping[str, Any], window: Window, *, luminosity: float | None = None, folder: Path
) -> Shape:
    """A known shape, for a channel with this `luminosity` in 1/fb. Paths are relative to `folder`."""
    cls: Any = SHAPES[name]
    if "luminosity" in _table_of(cls).model_fields:
        if luminosity is None:
            raise InputError(f"Shape {name!r} needs the channel's 'luminosity', in 1/fb.")
        arguments = {**arguments, "luminosity": luminosity}
    options = dict(validated(_table_of(cls), arguments))
    paths = {key: path for key, path in options.items() if isinstance(path, Path)}
    options |= {key: folder / path for key, path in paths.items()}
    shape: Shape = cls((float(window[0]), float(window[1])), **options)
    shape.files = {path.as_posix(): folder / path for path in paths.values()}
    return shape
