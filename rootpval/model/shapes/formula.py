"""A density typed as an expression."""

from typing import Any

import numpy as np

from rootpval._util.arrays import Floats
from rootpval.formula.expression import Expression
from rootpval.model.shapes.base import Shape, Values, Window, names_in


class Formula(Shape):
    """Any expression of `x` and of parameters."""

    def __init__(self, window: Window, *, density: Expression) -> None:
        self.expression = density
        self.parameters = names_in(density) - {"x"}

    def density(self, x: Floats, values: Values) -> Any:
        result = self.expression.evaluate({**values, "x": x})
        if "x" not in self.expression.names or getattr(result, "dtype", None) == np.bool_:
            return result * np.ones_like(x)
        return result
