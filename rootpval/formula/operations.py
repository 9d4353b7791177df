"""The operators and functions of expressions, for floats, NumPy and Awkward arrays and dual numbers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

Operation = Callable[..., Any]


def is_awkward(value: Any) -> bool:
    """Whether this is an Awkward array, without the cost of importing Awkward."""
    return hasattr(type(value), "layout")


def real(value: Any) -> Any:
    """In double precision, so that integers do not overflow and flags add up as numbers."""
    if isinstance(value, np.ndarray | np.generic):
        return value.astype(np.float64, casting="same_kind", copy=False)
    if isinstance(value, int) or is_awkward(value):
        return np.multiply(value, np.float64(1))
    return value


def truth(value: Any) -> Any:
    """Anything but zero is true."""
    return np.not_equal(value, 0)


def _may_be_undecided(flags: Any) -> bool:
    """Whether this is a condition on an element that some events may lack."""
    return is_awkward(flags) and str(flags.type.content) == "?bool"


@dataclass(frozen=True)
class Logic:
    """And or or. An undecided operand leaves the result undecided, unless the other one settles it."""

    operator: np.ufunc

    def __call__(self, *operands: Any) -> Any:
        if not any(map(_may_be_undecided, operands)):
            return self.operator(*operands)
        import awkward as ak

        low, high = (
            self.operator(*(ak.fill_none(x, guess) if _may_be_undecided(x) else x for x in operands))
            for guess in (False, True)
        )
        return ak.mask(low, low == high)


AND, OR = Logic(np.logical_and), Logic(np.logical_or)


@dataclass(frozen=True)
class Comparison:
    """A chain such as ``a < b <= c``, in which each operand is evaluated once."""

    links: tuple[np.ufunc, ...]

    def __call__(self, *operands: Any) -> Any:
        results = (link(operands[i], operands[i + 1]) for i, link in enumerate(self.links))
        return reduce(AND, results)


@dataclass(frozen=True)
class Element:
    """One element of each event's list; missing where the list is too short."""

    index: int

    def __call__(self, lists: Any) -> Any:
        if getattr(lists, "ndim", 0) < 2:
            raise ValueError(f"[{self.index}] needs a list of values per event")
        if not is_awkward(lists):
            return lists[:, self.index]
        import awkward as ak

        if self.index < 0:
            return Element(-self.index - 1)(lists[:, ::-1])
        return ak.firsts(lists[:, self.index : self.index + 1], axis=1)


@dataclass(frozen=True)
class Bits:
    """``&`` or ``|``: logical on flags and bitwise on integers."""

    operator: np.ufunc

    def __call__(self, left: Any, right: Any) -> Any:
        if np.any(self.operator(np.less(left, 0), np.less(right, 0))):
            raise ValueError("& or | gives a negative number, on which TTree::Draw and Python differ")
        try:
            return Logic(self.operator)(_mask(left), _mask(right))
        except TypeError:  # NumPy has no common type for signed and unsigned 64 bits, nor bits of floats.
            return self.operator(_word(left), _word(right))


@dataclass(frozen=True)
class Shift:
    """``<<`` or ``>>``, on 64 bits."""

    operator: np.ufunc

    def __call__(self, value: Any, places: Any) -> Any:
        if np.any(np.less(value, 0)) or np.any(np.less(places, 0)) or np.any(np.greater(places, 63)):
            raise ValueError("a shift needs a number that is not negative, and 0 to 63 places")
        return _mask(self.operator(_word(value), _word(places)))


def _word(value: Any) -> Any:
    """Whole numbers as 64 unsigned bits."""
    if np.any(np.not_equal(np.mod(real(value), 1), 0)):
        raise ValueError("&, |, << and >> need whole numbers")
    if is_awkward(value):
        import awkward as ak

        return ak.values_astype(value, np.uint64)
    return np.asarray(value).astype(np.uint64)[()]


def _mask(value: Any) -> Any:
    """A whole number from the text, in a type that widens a narrow branch and suits an unsigned one."""
    if isinstance(value, float | np.uint64) and value % 1 == 0:
        return np.min_scalar_type(int(value)).type(int(value))
    return value


def invert(flags: Any) -> Any:
    """``~``, for flags only: on the integers 0 and 1 it would give -1 and -2, which are both true."""
    try:
        return np.invert(flags, dtype=bool)
    except TypeError:
        raise ValueError("~ needs true or false values; write ! or not") from None


def remainder(left: Any, right: Any) -> Any:
    """``%``, where C++ and Python agree on it."""
    result = np.fmod(left, right)
    if np.any(np.less(result * right, 0)):
        raise ValueError("% of a negative number differs between C++ and Python; use abs() or fmod()")
    return result


def where(condition: Any, chosen: Any, otherwise: Any) -> Any:
    return np.where(truth(condition), chosen, otherwise)


def _erf(value: Any) -> Any:
    from scipy.special import erf

    return erf(value)


def _erfc(value: Any) -> Any:
    from scipy.special import erfc

    return erfc(value)


def _pi() -> float:
    return np.float64(np.pi)


def _checked(lists: Any) -> Any:
    if getattr(lists, "ndim", 0) < 2:
        raise ValueError("sum, len, any, all, Max$ and Min$ need a list of values per event")
    return lists


def _sum(lists: Any) -> Any:
    return np.sum(_checked(lists), axis=1)


def alternative(value: Any, fallback: Any) -> Any:
    """The fallback where an element is missing."""
    if not is_awkward(value):
        return value
    import awkward as ak

    return ak.where(ak.is_none(value), fallback, value)


def _alt(value: Any, fallback: Any) -> Any:
    if is_awkward(value) and value.ndim > 1:  # TTree::Draw would pad the list.
        raise ValueError("Alt$ needs one element, as in Alt$(pt[1], 0)")
    return alternative(value, fallback)


def _largest(lists: Any) -> Any:
    """0 for an empty list, as in ROOT."""
    return alternative(np.max(_checked(lists), axis=1), 0.0)


def _smallest(lists: Any) -> Any:
    return alternative(np.min(_checked(lists), axis=1), 0.0)


def _length(lists: Any) -> Any:
    return _sum(np.ones_like(lists))


def _any(lists: Any) -> Any:
    return real(_sum(truth(lists)) > 0)


def _all(lists: Any) -> Any:
    return real(_sum(np.logical_not(truth(lists))) == 0)


ARITHMETIC: dict[str, Operation] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "%": remainder,
}

COMPARISONS: dict[str, np.ufunc] = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
}

# Lower-case spellings, the operation on real numbers, and the number of its arguments.
_FUNCTIONS: tuple[tuple[str, Operation, int], ...] = (
    ("abs fabs absolute", np.absolute, 1),
    ("sqrt", np.sqrt, 1),
    ("sq square", np.square, 1),
    ("exp", np.exp, 1),
    ("expm1", np.expm1, 1),
    ("log ln", np.log, 1),
    ("log2", np.log2, 1),
    ("log10", np.log10, 1),
    ("log1p", np.log1p, 1),
    ("pow power", np.power, 2),
    ("min minimum", np.minimum, 2),
    ("max maximum", np.maximum, 2),
    ("hypot", np.hypot, 2),
    ("fmod", np.fmod, 2),
    ("floor", np.floor, 1),
    ("ceil", np.ceil, 1),
    ("sign", np.sign, 1),
    ("erf", _erf, 1),
    ("erfc", _erfc, 1),
    ("sin", np.sin, 1),
    ("cos", np.cos, 1),
    ("tan", np.tan, 1),
    ("asin arcsin", np.arcsin, 1),
    ("acos arccos", np.arccos, 1),
    ("atan arctan", np.arctan, 1),
    ("atan2 arctan2", np.arctan2, 2),
    ("sinh", np.sinh, 1),
    ("cosh", np.cosh, 1),
    ("tanh", np.tanh, 1),
    ("asinh arcsinh", np.arcsinh, 1),
    ("acosh arccosh", np.arccosh, 1),
    ("atanh arctanh", np.arctanh, 1),
    ("pi", _pi, 0),
    ("where", where, 3),
    ("sum sum$", _sum, 1),
    ("len length$", _length, 1),
    ("max$", _largest, 1),
    ("min$", _smallest, 1),
    ("alt$", _alt, 2),
    ("any", _any, 1),
    ("all", _all, 1),
)
FUNCTIONS = {name: (operation, count) for names, operation, count in _FUNCTIONS for name in names.split()}
