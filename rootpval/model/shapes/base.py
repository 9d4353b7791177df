"""What every shape provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rootpval._util.arrays import Floats
from rootpval.errors import InputError
from rootpval.formula.dual import linear, value_of
from rootpval.formula.expression import Expression
from rootpval.model.shapes.quadrature import Density, choose_rule

Values = Mapping[str, Any]
Window = tuple[float, float]
Integrator = Callable[[Values], Any]


class Shape(ABC):
    """A spectrum in one observable, for a batch of T parameter points.

    `values` maps each name in `parameters` to a float, or to an array or `Dual` of shape (T, 1).
    Invalid values give NaN, so call shapes inside ``np.errstate(all="ignore")``.

    Attributes
    ----------
    parameters
        The names that the shape depends on.
    widths
        Widths of peaks, which must stay positive.
    normalised
        Whether the integrals are numbers of events. If not, their scale is arbitrary and may change
        with the parameters, even in steps: only ratios at one parameter point have a meaning.
    breaks
        Values of x at which a quadrature should start a new panel.
    stepwise
        Whether the shape is only contents of bins, whose edges are the `breaks`.
    files
        The files among a named shape's arguments, by the names that the analysis gives them.
    """

    parameters: frozenset[str] = frozenset()
    widths: tuple[Expression, ...] = ()
    normalised: bool = False
    breaks: Floats = np.empty(0)
    stepwise: bool = False
    files: Mapping[str, Path] = {}

    @property
    def normaliser(self) -> "Shape":
        """The shape to whose integral over the window a sample's `expected` refers."""
        return self

    @abstractmethod
    def density(self, x: Floats, values: Values) -> Any:
        """The density at `x` of shape (1 or T, N): an array or `Dual` that broadcasts to (T, N)."""

    def density_function(self, references: Values) -> Density:
        """`density`, with whatever can be prepared once for parameters like the `references`."""
        return self.density

    def integrator(self, edges: Floats, references: Values) -> Integrator:
        """A function from `values` to the integrals between `edges`, of shape (1 or T, bins).

        `references` holds plausible parameter points as arrays (R, 1), the nominal one first. The
        quadrature is chosen once, to be accurate at these points and between them.
        """
        rule = choose_rule(self.density, edges, self.own(references), self.breaks)
        return lambda values: linear(rule.integrate, self.density(rule.nodes, values))

    def own(self, values: Values) -> dict[str, Any]:
        """The shape's parameters without their derivatives, in a fixed order."""
        return {name: value_of(values[name]) for name in sorted(self.parameters)}


def names_in(*expressions: Expression) -> frozenset[str]:
    """All the names that the expressions use."""
    return frozenset().union(*(expression.names for expression in expressions))


def positive(x: Any, *, or_zero: bool = False) -> Any:
    """`x`, with NaN wherever it is not positive."""
    valid = np.greater_equal(value_of(x), 0) if or_zero else np.greater(value_of(x), 0)
    return x if valid.all() else x * np.where(valid, 1.0, np.nan)


def require_positive(*, or_zero: bool = False, **settings: Expression) -> None:
    """Refuse the settings that are constants, and that `positive` would turn into NaN."""
    for key, setting in settings.items():
        if not setting.names and np.isnan(positive(setting.evaluate({}), or_zero=or_zero)):
            needed = "positive or 0" if or_zero else "positive"
            raise InputError(f"{key!r} must be {needed}, but it is {setting.text}.")
