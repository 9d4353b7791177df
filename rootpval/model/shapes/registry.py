"""The shapes that an analysis can ask for by name.

A shape's keys are the keyword-only arguments of its constructor, and their annotations say how to read
them. An argument named `luminosity` is the channel's.
"""

import inspect
from collections.abc import Mapping
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from rootpval.errors import InputError, suggestion
from rootpval.formula.expression import Expression
from rootpval.model.shapes.base import Shape, Window
from rootpval.model.shapes.crystal_ball import CrystalBall, DoubleCrystalBall
from rootpval.model.shapes.dilepton import Dilepton
from rootpval.model.shapes.falling import Exponential, PowerLaw
from rootpval.model.shapes.formula import Formula
from rootpval.model.shapes.lines import Clockwork
from rootpval.model.shapes.peaks import BreitWigner, Gaussian, Voigtian
from rootpval.model.shapes.polynomials import Bernstein, Chebyshev

SHAPES: Mapping[str, type[Shape]] = {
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


def shape_keys(name: str) -> frozenset[str]:
    """The arguments that the named shape takes, optional ones included."""
    return frozenset(_keywords(name)) - {"luminosity"}


def make_shape(
    name: str, arguments: Mapping[str, Any], window: Window, *, luminosity: float | None = None, folder: Path
) -> Shape:
    """Build the named shape.

    Parameters
    ----------
    arguments
        Numbers, expressions in strings, or lists of them.
    luminosity
        The channel's, in 1/fb.
    folder
        What the paths among the arguments are relative to.
    """
    keywords, known = _keywords(name), shape_keys(name)
    options = {}
    for key, given in arguments.items():
        if key not in known:
            raise InputError(f"Shape {name!r} has no argument {key!r}. {suggestion(key, known)}")
        try:
            options[key] = _read(given, keywords[key].annotation, folder)
        except InputError as error:
            raise InputError(f"Argument {key!r} of shape {name!r}: {error}") from None
    if "luminosity" in keywords:
        if luminosity is None:
            raise InputError(f"Shape {name!r} needs the channel's 'luminosity', in 1/fb.")
        options["luminosity"] = luminosity
    missing = [key for key, word in keywords.items() if word.default is word.empty and key not in options]
    if missing:
        raise InputError(f"Shape {name!r} needs {', '.join(map(repr, missing))}.")
    build: Any = SHAPES[name]
    shape: Shape = build((float(window[0]), float(window[1])), **options)
    return shape


def _keywords(name: str) -> dict[str, inspect.Parameter]:
    if name not in SHAPES:
        raise InputError(f"There is no shape {name!r}. {suggestion(name, SHAPES)}")
    parameters = inspect.signature(SHAPES[name]).parameters
    return {key: word for key, word in parameters.items() if word.kind is word.KEYWORD_ONLY}


def _read(given: Any, kind: Any, folder: Path) -> Any:
    if kind in (Expression, Expression | None):
        if isinstance(given, Expression):
            return given
        if isinstance(given, str | Real) and not isinstance(given, bool):
            expression = Expression(given if isinstance(given, str) else float(given))
            if expression.names or np.isfinite(expression.evaluate({})):
                return expression
        needed = "a finite number or an expression in a string"
    elif kind == tuple[Expression, ...]:
        if isinstance(given, list | tuple | np.ndarray) and len(given):
            return tuple(_read(item, Expression, folder) for item in given)
        needed = "a list of numbers or expressions"
    elif kind == Path | None:
        if isinstance(given, str | Path):
            return folder / given
        needed = "a path"
    else:
        if isinstance(given, kind):
            return given
        needed = {bool: "true or false", str: "a string"}[kind]
    raise InputError(f"found {given!r:.60}, but it needs {needed}.")
