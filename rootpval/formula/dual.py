"""Sparse forward-mode derivatives for NumPy code.

Results share arrays with their operands, so neither a value nor a derivative may be changed in place.
"""

import math
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any

import numpy as np
from scipy import special

Partial = Callable[..., Any]

_NO_DERIVATIVES: Mapping[int, Any] = MappingProxyType({})


class Dual:
    """An array together with its derivatives.

    Attributes
    ----------
    value
        An array or a number.
    derivatives
        By index of the parameter. Each need only broadcast to `value`, and a missing one is zero. The
        Python float ``1.0`` is the cheapest seed, because multiplying by it is skipped.
    """

    __slots__ = ("derivatives", "value")

    def __init__(self, value: Any, derivatives: dict[int, Any]) -> None:
        self.value = value
        self.derivatives = derivatives

    def __repr__(self) -> str:
        return f"Dual({self.value!r}, {self.derivatives!r})"

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(np.shape(self.value))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __add__(self, other: Any) -> "Dual":
        return _add(self, other)

    __radd__ = __add__

    def __sub__(self, other: Any) -> "Dual":
        return _subtract(self, other)

    def __rsub__(self, other: Any) -> "Dual":
        return _subtract(other, self)

    def __mul__(self, other: Any) -> "Dual":
        return _multiply(self, other)

    __rmul__ = __mul__

    def __truediv__(self, other: Any) -> "Dual":
        return _divide(self, other)

    def __rtruediv__(self, other: Any) -> "Dual":
        return _divide(other, self)

    def __pow__(self, other: Any) -> "Dual":
        return _power(self, other)

    def __rpow__(self, other: Any) -> "Dual":
        return _power(other, self)

    def __neg__(self) -> "Dual":
        return Dual(-self.value, {key: -d for key, d in self.derivatives.items()})

    def __abs__(self) -> Any:
        return np.absolute(self)

    def __eq__(self, other: Any) -> Any:
        return np.equal(self.value, value_of(other))

    def __ne__(self, other: Any) -> Any:
        return np.not_equal(self.value, value_of(other))

    def __lt__(self, other: Any) -> Any:
        return np.less(self.value, value_of(other))

    def __le__(self, other: Any) -> Any:
        return np.less_equal(self.value, value_of(other))

    def __gt__(self, other: Any) -> Any:
        return np.greater(self.value, value_of(other))

    def __ge__(self, other: Any) -> Any:
        return np.greater_equal(self.value, value_of(other))

    def __getitem__(self, index: Any) -> Any:
        return linear(lambda array: array[index], self)

    def __matmul__(self, matrix: Any) -> Any:
        return linear(lambda array: array @ matrix, self)

    def sum(self, axis: int | None = None, keepdims: bool = False) -> Any:
        return linear(lambda array: array.sum(axis=axis, keepdims=keepdims), self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or options:
            return NotImplemented
        if operation := _OPERATIONS.get(ufunc):
            return operation(*inputs)
        partials = _PARTIALS.get(ufunc)
        if partials is None:
            return NotImplemented
        plain = [value_of(argument) for argument in inputs]
        result = ufunc(*plain)
        if not partials:
            return result
        derivatives: dict[int, Any] = {}
        for argument, partial in zip(inputs, partials, strict=True):
            if type(argument) is Dual:
                _accumulate(derivatives, argument.derivatives, partial(result, *plain))
        return Dual(result, derivatives)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function is np.where:
            return _where(*arguments)
        if function is np.shape or function is np.ndim:
            return function(self.value)
        if function in _LINEAR and arguments and arguments[0] is self:
            return linear(lambda array: function(array, *arguments[1:], **options), self)
        return NotImplemented


def value_of(x: Any) -> Any:
    """The value of a `Dual`. Anything else is returned as it is."""
    return x.value if type(x) is Dual else x


def derivatives_of(x: Any) -> Mapping[int, Any]:
    """The derivatives of a `Dual`. Anything else has none."""
    return x.derivatives if type(x) is Dual else _NO_DERIVATIVES


def chain(value: Any, *links: tuple[Any, Partial]) -> Any:
    """Attach hand-written derivatives to `value`.

    Each link holds an argument and a function that returns d value / d argument. That function is
    called only if the argument is a `Dual`. If none is, the result is the plain value.
    """
    derivatives: dict[int, Any] = {}
    for argument, partial in links:
        if type(argument) is Dual:
            _accumulate(derivatives, argument.derivatives, partial())
    return Dual(value, derivatives) if derivatives else value


def linear(function: Callable[[Any], Any], x: Any) -> Any:
    """Apply a linear map of arrays to `x`. The map always sees the full shape of the value."""
    if type(x) is not Dual:
        return function(x)
    shape = x.shape
    return Dual(
        function(x.value),
        {
            key: function(d if np.shape(d) == shape else np.broadcast_to(d, shape))
            for key, d in x.derivatives.items()
        },
    )


def _accumulate(total: dict[int, Any], derivatives: Mapping[int, Any], factor: Any) -> None:
    for key, d in derivatives.items():
        term = factor if type(d) is float and d == 1.0 else d * factor
        total[key] = total[key] + term if key in total else term


def _add(a: Any, b: Any) -> Dual:
    derivatives = dict(derivatives_of(a))
    for key, d in derivatives_of(b).items():
        derivatives[key] = derivatives[key] + d if key in derivatives else d
    return Dual(value_of(a) + value_of(b), derivatives)


def _subtract(a: Any, b: Any) -> Dual:
    derivatives = dict(derivatives_of(a))
    for key, d in derivatives_of(b).items():
        derivatives[key] = derivatives[key] - d if key in derivatives else -d
    return Dual(value_of(a) - value_of(b), derivatives)


def _multiply(a: Any, b: Any) -> Dual:
    x, y = value_of(a), value_of(b)
    derivatives: dict[int, Any] = {}
    if a is b:
        _accumulate(derivatives, {key: 2.0 * d for key, d in a.derivatives.items()}, x)
    else:
        _accumulate(derivatives, derivatives_of(a), y)
        _accumulate(derivatives, derivatives_of(b), x)
    return Dual(x * y, derivatives)


def _divide(a: Any, b: Any) -> Dual:
    y = value_of(b)
    result = np.divide(value_of(a), y)
    derivatives = {key: np.divide(d, y) for key, d in derivatives_of(a).items()}
    # The divisor is usually the small array, so it is dealt with before touching the result.
    _accumulate(derivatives, {key: np.divide(-d, y) for key, d in derivatives_of(b).items()}, result)
    return Dual(result, derivatives)


def _accumulate_steep(total: dict[int, Any], derivatives: Mapping[int, Any], factor: Any) -> None:
    """For a factor that may be infinite where the argument stands still, as in sqrt(a x) at x = 0."""
    if np.isinf(factor).any():
        for key, d in derivatives.items():
            _accumulate(total, {key: d}, np.where(d == 0, 0.0, factor))
    else:
        _accumulate(total, derivatives, factor)


def _sqrt(a: Dual) -> Dual:
    result = np.sqrt(a.value)
    derivatives: dict[int, Any] = {}
    _accumulate_steep(derivatives, a.derivatives, 0.5 / result)
    return Dual(result, derivatives)


def _power(a: Any, b: Any) -> Dual:
    if isinstance(b, int | float) and b == 2:
        return _multiply(a, a)
    x, p = value_of(a), value_of(b)
    result = np.power(x, p)
    derivatives: dict[int, Any] = {}
    if type(a) is Dual:
        _accumulate_steep(derivatives, a.derivatives, p * np.power(x, p - (p != 0)))
    if type(b) is Dual:
        _accumulate(derivatives, b.derivatives, result * np.log(x + (x == 0)))
    return Dual(result, derivatives)


def _select(value: Any, first: Any, a: Any, b: Any) -> Any:
    """Derivatives of `a` where `first` holds and of `b` elsewhere. The other side's NaNs stay out."""
    da, db = derivatives_of(a), derivatives_of(b)
    derivatives = {key: np.where(first, da.get(key, 0.0), db.get(key, 0.0)) for key in {**da, **db}}
    return Dual(value, derivatives) if derivatives else value


def _where(condition: Any, a: Any, b: Any) -> Any:
    first = value_of(condition)
    return _select(np.where(first, value_of(a), value_of(b)), first, a, b)


def _extreme(ufunc: np.ufunc) -> Partial:
    def operation(a: Any, b: Any) -> Any:
        result = ufunc(value_of(a), value_of(b))
        return _select(result, result == value_of(a), a, b)

    return operation


_OPERATIONS: Mapping[np.ufunc, Partial] = {
    np.add: _add,
    np.subtract: _subtract,
    np.multiply: _multiply,
    np.divide: _divide,
    np.power: _power,
    np.float_power: _power,
    np.sqrt: _sqrt,
    np.square: lambda a: _multiply(a, a),
    np.negative: Dual.__neg__,
    np.positive: lambda a: a,
    **{ufunc: _extreme(ufunc) for ufunc in (np.minimum, np.maximum, np.fmin, np.fmax)},
}

_STEPWISE = (
    *(np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal),
    *(np.logical_and, np.logical_or, np.logical_xor, np.logical_not, np.isfinite, np.isnan, np.isinf),
    *(np.sign, np.floor, np.ceil, np.rint, np.trunc, np.floor_divide),
)
_ERF_SLOPE = 2 / math.sqrt(math.pi)

# One partial derivative per argument, as a function of the result and the arguments.
_PARTIALS: Mapping[np.ufunc, tuple[Partial, ...]] = {
    **dict.fromkeys(_STEPWISE, ()),
    np.exp: (lambda y, x: y,),
    np.expm1: (lambda y, x: np.exp(x),),
    np.log: (lambda y, x: np.divide(1.0, x),),
    np.log2: (lambda y, x: np.divide(1 / math.log(2), x),),
    np.log10: (lambda y, x: np.divide(1 / math.log(10), x),),
    np.log1p: (lambda y, x: np.divide(1.0, 1.0 + x),),
    np.absolute: (lambda y, x: np.sign(x),),
    np.fabs: (lambda y, x: np.sign(x),),
    np.sin: (lambda y, x: np.cos(x),),
    np.cos: (lambda y, x: -np.sin(x),),
    np.tan: (lambda y, x: 1.0 + y * y,),
    np.arcsin: (lambda y, x: 1.0 / np.sqrt(1.0 - x * x),),
    np.arccos: (lambda y, x: -1.0 / np.sqrt(1.0 - x * x),),
    np.arctan: (lambda y, x: 1.0 / (1.0 + x * x),),
    np.sinh: (lambda y, x: np.cosh(x),),
    np.cosh: (lambda y, x: np.sinh(x),),
    np.tanh: (lambda y, x: 1.0 - y * y,),
    np.arcsinh: (lambda y, x: 1.0 / np.cosh(y),),
    np.arccosh: (lambda y, x: 1.0 / np.sinh(y),),
    np.arctanh: (lambda y, x: np.divide(1.0, 1.0 - x * x),),
    np.arctan2: (lambda y, a, b: np.divide(b, a * a + b * b), lambda y, a, b: np.divide(-a, a * a + b * b)),
    np.hypot: (lambda y, a, b: a / (y + (y == 0)), lambda y, a, b: b / (y + (y == 0))),
    np.remainder: (lambda y, a, b: 1.0, lambda y, a, b: -np.floor_divide(a, b)),
    np.fmod: (lambda y, a, b: 1.0, lambda y, a, b: (y - a) / b),
    special.erf: (lambda y, x: _ERF_SLOPE * np.exp(-x * x),),
    special.erfc: (lambda y, x: -_ERF_SLOPE * np.exp(-x * x),),
    special.ndtr: (lambda y, x: np.exp(-0.5 * x * x) / math.sqrt(2 * math.pi),),
    special.gammaln: (lambda y, x: special.digamma(x),),
    special.wofz: (lambda y, z: 1j * _ERF_SLOPE - 2.0 * z * y,),
}

_LINEAR = frozenset({np.sum, np.diff, np.cumsum, np.reshape, np.broadcast_to, np.take, np.real, np.imag})
