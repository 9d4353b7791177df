"""Formulas of parameters and cuts on branches, in ROOT's spelling or in Python's."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from rootpval.errors import InputError, suggestion
from rootpval.formula.parser import CONSTANT, NAME, Step, parse


@dataclass(frozen=True, init=False, repr=False)
class Expression:
    """A parsed formula. Two are equal when they compute the same steps, however they are spelt.

    Parameters
    ----------
    text
        The formula, or a number.

    Attributes
    ----------
    names
        The parameters or branches that it needs.
    """

    text: str = field(compare=False)
    names: frozenset[str] = field(compare=False)
    _steps: tuple[Step, ...]

    def __init__(self, text: str | float) -> None:
        if isinstance(text, str):
            self._set(text, parse(text))
        elif math.isfinite(text):
            self._set(repr(float(text)), ((CONSTANT, np.float64(text)),))
        else:
            raise InputError(f"Found {text} where a finite number or an expression is needed.")

    @classmethod
    def parameter(cls, name: str) -> Self:
        """The value of one name, which may hold any characters."""
        expression = cls.__new__(cls)
        expression._set(name, ((NAME, name),))
        return expression

    def _set(self, text: str, steps: tuple[Step, ...]) -> None:
        names = frozenset(content for kind, content in steps if kind == NAME)
        vars(self).update(text=text, names=names, _steps=steps)

    def __repr__(self) -> str:
        return f"Expression({self.text!r})"

    def evaluate(self, values: Mapping[str, Any]) -> Any:
        """The result for floats, NumPy or Awkward arrays, or dual numbers, which broadcast together.

        Arithmetic is in double precision. An undefined result is NaN or infinite, with no warning,
        since it may lie in a branch of a choice that is not taken, or in an event that fails the cut.
        """
        stack: list[Any] = []
        try:
            if len(self._steps) == 1:  # Most are a name or a number, and fits evaluate them at every step.
                kind, content = self._steps[0]
                return values[content] if kind == NAME else content
            with np.errstate(all="ignore"):
                for kind, content in self._steps:
                    if kind == NAME:
                        stack.append(values[content])
                    elif kind == CONSTANT:
                        stack.append(content)
                    else:
                        first = len(stack) - kind
                        stack[first:] = (content(*stack[first:]),)
        except KeyError as error:
            name = str(error.args[0])
            raise InputError(f"{name!r} in {self.text!r} is unknown. {suggestion(name, values)}") from None
        except (TypeError, ValueError, IndexError, OverflowError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise InputError(f"The expression {self.text!r} cannot be computed: {cause}") from error
        return stack[0]
