"""Shapes that users write themselves, as an expression or as a Python function."""

import inspect
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any

import numpy as np

from rootpval._util.arrays import Floats
from rootpval.errors import InputError
from rootpval.formula.dual import chain, value_of
from rootpval.formula.expression import Expression
from rootpval.model.shapes.base import Integrator, Shape, Values, Window, names_in
from rootpval.model.shapes.tabulated import Rebinning, bin_of

_MAX_BEND = 1e-5  # The second difference, as a share of the largest value.
_MAX_STEP_SIZES = 4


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


def differentiate(function: Callable[[Values], Any], values: Values, names: Iterable[str]) -> Any:
    """`function` of plain values, with central differences for those of `names` that are `Dual`.

    Where the function fails on one side, as at the end of a parameter's range, the other side is used.
    """
    plain = {name: value_of(values[name]) for name in sorted(names)}
    centre = function(plain)

    @cache
    def height() -> Any:
        return np.abs(centre).max(axis=1, keepdims=True, initial=0.0)

    def one_sided(name: str, step: Any) -> Any:
        try:
            return (function({**plain, name: plain[name] + step}) - centre) / step
        except InputError:
            return np.nan

    def slope(name: str) -> Any:
        step = 1e-5 * np.maximum(np.abs(plain[name]), 0.01)
        for _ in range(_MAX_STEP_SIZES):
            up, down = one_sided(name, step), one_sided(name, -step)
            # A peak may be far narrower than its mass, which shows as a bend within the step.
            bend = np.abs(np.atleast_2d(up - down)).max(axis=1, keepdims=True, initial=0.0) * step / height()
            if not (bend > _MAX_BEND).any():
                break
            step = np.where(bend > _MAX_BEND, step * np.maximum(np.sqrt(_MAX_BEND / bend) / 10, 1e-3), step)
        both = 0.5 * (up + down)
        broken = np.isnan(both)
        return np.where(broken, np.fmax(up, down), both) if broken.any() else both

    return chain(centre, *((values[name], partial(slope, name)) for name in plain))


class _UserFunction(Shape):
    """Arguments without a default are the parameters. The others are left alone."""

    def __init__(self, function: Callable[..., Any], skip: int) -> None:
        self.function = function
        self.name = getattr(function, "__name__", type(function).__name__)
        try:
            arguments = list(inspect.signature(function).parameters.values())
        except (TypeError, ValueError):
            raise InputError(f"The function {self.name!r} has no signature to name its parameters.") from None
        if len(arguments) < skip:
            raise InputError(f"The function {self.name!r} must take x as its first argument.")
        starred = inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD
        named = [argument for argument in arguments[skip:] if argument.kind not in starred]
        self.parameters = frozenset(argument.name for argument in named if argument.default is argument.empty)

    def _call(self, /, *arguments: Any, **values: Any) -> Floats:
        try:
            return np.asarray(self.function(*arguments, **values)).astype(float, casting="same_kind")
        except Exception as error:
            raise InputError(f"The function {self.name!r} failed: {type(error).__name__}: {error}") from error


class FunctionShape(_UserFunction):
    """A density ``function(x, slope, ...)``, written with NumPy operations.

    It gets x of shape (T, N) and parameters of shape (T, 1), and returns (T, N).
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function, skip=1)

    def density(self, x: Floats, values: Values) -> Any:
        def evaluate(plain: Values) -> Floats:
            shape = np.broadcast_shapes(x.shape, *map(np.shape, plain.values()))
            columns = {name: np.broadcast_to(value, (shape[0], 1)) for name, value in plain.items()}
            result = self._call(np.broadcast_to(x, shape), **columns)
            if result.shape != shape:
                raise InputError(
                    f"The function {self.name!r} returned shape {result.shape}, but x has shape {shape}."
                )
            return result

        return differentiate(evaluate, values, self.parameters)


class FunctionTemplate(_UserFunction):
    """Expected counts between `edges`, from ``function(mass, ...)`` of plain numbers.

    The function may be slow: each evaluation calls it once per distinct parameter point.
    """

    normalised = True
    stepwise = True

    def __init__(self, function: Callable[..., Any], edges: Floats) -> None:
        super().__init__(function, skip=0)
        self.edges = self.breaks = np.asarray(edges, float)

    def _counts(self, plain: Values) -> Floats:
        columns = np.broadcast_arrays(0.0, *map(np.ravel, plain.values()))
        points, rows = np.unique(np.column_stack(columns), axis=0, return_inverse=True)
        counts = np.empty((len(points), len(self.edges) - 1))
        for row, point in zip(counts, points[:, 1:].tolist(), strict=True):
            result = self._call(**dict(zip(plain, point, strict=True)))
            if result.shape != row.shape and not result.size == row.size == 1:
                raise InputError(
                    f"The function {self.name!r} returned shape {result.shape}, "
                    f"but it must return one count for each of {len(row)} bins."
                )
            row[:] = result.ravel()
        return counts[rows.ravel()]

    def density(self, x: Floats, values: Values) -> Any:
        bins, widths = bin_of(self.edges, x), np.diff(self.edges)
        return differentiate(
            lambda plain: np.take_along_axis(self._counts(plain) / widths, bins, axis=1),
            values,
            self.parameters,
        )

    def integrator(self, edges: Floats, references: Values) -> Integrator:
        rebin = Rebinning(self.edges, edges)
        return partial(differentiate, lambda plain: rebin(self._counts(plain)), names=self.parameters)
