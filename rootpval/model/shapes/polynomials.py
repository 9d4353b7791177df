"""Polynomials over the window."""

import math
from abc import abstractmethod
from typing import Any

import numpy as np

from rootpval._util.arrays import Floats
from rootpval.errors import InputError
from rootpval.formula.expression import Expression
from rootpval.model.shapes.base import Integrator, Shape, Values, Window, names_in
from rootpval.model.shapes.quadrature import gauss_legendre

MAX_COEFFICIENTS = 100


class _Polynomial(Shape):
    def __init__(self, window: Window, *, coefficients: tuple[Expression, ...]) -> None:
        self.window, self.coefficients = window, coefficients
        self.parameters = names_in(*coefficients)
        if len(coefficients) > MAX_COEFFICIENTS:
            raise InputError(f"A polynomial has {len(coefficients)} terms; the limit is {MAX_COEFFICIENTS}.")

    @abstractmethod
    def _basis(self, t: Floats) -> list[Any]:
        """One function per coefficient, at t from 0 to 1."""

    def _basis_at(self, x: Floats) -> list[Any]:
        return self._basis((x - self.window[0]) * (1 / (self.window[1] - self.window[0])))

    def _combine(self, basis: list[Any], values: Values) -> Any:
        first, *others = (c.evaluate(values) * b for c, b in zip(self.coefficients, basis, strict=True))
        return sum(others, first)

    def density(self, x: Floats, values: Values) -> Any:
        return self._combine(self._basis_at(x), values)

    def integrator(self, edges: Floats, references: Values) -> Integrator:
        nodes, weights = gauss_legendre((len(self.coefficients) + 1) // 2)
        widths = np.diff(edges)
        x = edges[:-1, None] + widths[:, None] * nodes
        basis = [((b * weights).sum(axis=-1) * widths)[None] for b in self._basis_at(x)]
        return lambda values: self._combine(basis, values)


class Bernstein(_Polynomial):
    """n + 1 coefficients give degree n. It is positive when they all are."""

    def _basis(self, t: Floats) -> list[Any]:
        degree = len(self.coefficients) - 1
        if degree == 0:
            return [np.ones_like(t)]
        rising, falling = [t], [1 - t]
        for _ in range(degree - 1):
            rising.append(rising[-1] * t)
            falling.append(falling[-1] * falling[0])
        inner = [rising[i - 1] * falling[-i - 1] * float(math.comb(degree, i)) for i in range(1, degree)]
        return [falling[-1], *inner, rising[-1]]


class Chebyshev(_Polynomial):
    """1 + c1 T1 + c2 T2 + ..., with the window mapped to [-1, 1]. The coefficients start at c1."""

    def __init__(self, window: Window, *, coefficients: tuple[Expression, ...]) -> None:
        super().__init__(window, coefficients=(Expression(1.0), *coefficients))

    def _basis(self, t: Floats) -> list[Any]:
        basis: list[Any] = [1.0, 2 * t - 1]
        twice = 2 * basis[1]
        while len(basis) < len(self.coefficients):
            basis.append(twice * basis[-1] - basis[-2])
        return basis
