"""Expressions of an ntuple's branches, which must mean what they mean to TTree::Draw."""

import copy
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, Self

from rootpval.formula.draw import Departure
from rootpval.formula.expression import Expression
from rootpval.formula.operations import Comparison, truth
from rootpval.formula.parser import CONSTANT, NAME, Step, named_constants, parse


class EventExpression(Expression):
    """A cut, variable or weight. Forms that TTree::Draw groups in its own way are refused."""

    def __init__(self, text: str | float) -> None:
        if isinstance(text, str):
            self._set(text, parse(text, of_events=True))
        else:
            super().__init__(text)

    @property
    def constants(self) -> set[str]:
        """The names in it that are taken as numbers, such as pi."""
        return named_constants(self.text)

    @property
    def steps(self) -> tuple[Step, ...]:
        return self._steps

    def with_steps(self, steps: Iterable[Step]) -> Self:
        """Other steps, under the same text in messages."""
        changed = copy.copy(self)
        changed._set(self.text, tuple(steps))
        return changed

    def conditions(self) -> list[list[int]]:
        """For each comparison or test for truth, the positions in `steps` of its own names and numbers."""
        closed: list[list[int]] = []
        stack: list[list[int]] = []
        for position, (kind, content) in enumerate(self.steps):
            if kind in (NAME, CONSTANT):
                stack.append([position])
                continue
            first = len(stack) - kind
            stack[first:] = [[leaf for operand in stack[first:] for leaf in operand]]
            if isinstance(content, Comparison) or content is truth:
                closed.append(stack[-1])
                stack[-1] = []
        return closed + stack


class Evaluator:
    """Computes expressions as C++ and Python do, or else as TTree::Draw does.

    Attributes
    ----------
    departures
        By the text of an expression, the operations in it that met operands on which the two differ.
    """

    def __init__(self, *, as_draw: bool = False) -> None:
        self._as_draw = as_draw
        self.departures: dict[str, set[str]] = {}

    def __call__(self, expression: EventExpression, values: Mapping[str, Any]) -> Any:
        steps = [
            (kind, partial(self._apply, expression.text, step) if isinstance(step, Departure) else step)
            for kind, step in expression.steps
        ]
        return expression.with_steps(steps).evaluate(values)

    def _apply(self, text: str, departure: Departure, *operands: Any) -> Any:
        result = departure(*operands)
        if not departure.affects(*operands):
            return result
        self.departures.setdefault(text, set()).add(departure.spelling)
        return departure.as_draw(*operands) if self._as_draw else result
