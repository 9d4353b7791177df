"""The operands for which TTree::Draw computes something else than C++ and Python do."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from rootpval.formula.operations import Operation, alternative, is_awkward


def _long(value: Any) -> Any:
    """After a cast to 64 signed bits."""
    return np.where(np.abs(value) < 2.0**63, np.trunc(value), -(2.0**63))


# For each spelling: which operands are affected, and what TTree::Draw gives for them.
# TMath::Sqrt, np.log and the like are not here, since it calls the former and does not know the latter.
_RULES: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "/": (lambda _, b: b == 0, lambda *_: 0.0),
    "%": (lambda a, b: (a != _long(a)) | (b != _long(b)), lambda a, b: np.fmod(_long(a), _long(b))),
    "sqrt": (lambda x: x < 0, lambda x: np.sqrt(-x)),
    "exp": (lambda x: np.abs(x) > 700, lambda x: (x > 0) * np.exp(700)),
    "sign": (lambda x: ~(np.abs(x) > 0), lambda _: 1.0),
    "acosh": (lambda x: x < 1, lambda _: 0.0),
    **dict.fromkeys(("log", "log10"), (lambda x: ~(x > 0), lambda _: 0.0)),
    **dict.fromkeys(("asin", "acos", "atanh"), (lambda x: np.abs(x) > 1, lambda _: 0.0)),
    **dict.fromkeys(("min", "max"), (lambda _, b: np.isnan(b), lambda a, _: a)),
    **dict.fromkeys(("TMath::Min", "TMath::Max"), (lambda a, _: np.isnan(a), lambda _, b: b)),
}


@dataclass(frozen=True)
class Departure:
    """An operation that TTree::Draw knows by this spelling, and computes in its own way for some operands."""

    spelling: str
    operation: Operation

    def __call__(self, *operands: Any) -> Any:
        return self.operation(*operands)

    def affects(self, *operands: Any) -> bool:
        return bool(np.any(_RULES[self.spelling][0](*operands)))

    def as_draw(self, *operands: Any) -> Any:
        affected, value = _RULES[self.spelling]
        return np.where(affected(*operands), value(*operands), self(*operands))


class _OfLists(Departure):
    """TTree::Draw gives 0 if a missing element is used. Max$ and Min$ skip NaN, unless it comes first."""

    def affects(self, *operands: Any) -> bool:
        (lists,) = operands
        return bool(np.any(np.isnan(lists))) or (is_awkward(lists) and lists.layout.is_option)

    def as_draw(self, *operands: Any) -> Any:
        (lists,) = operands
        if self.spelling in ("Sum$", "Length$"):
            return alternative(self(lists), 0.0)
        ignored = -np.inf if self.spelling == "Max$" else np.inf
        starts_with_nan = alternative(np.any(np.isnan(lists[:, :1]), axis=1), False)
        return np.where(starts_with_nan, np.nan, self(np.where(np.isnan(lists), ignored, lists)))


def marked(spelling: str, operation: Operation) -> Operation:
    """The operation, as a `Departure` if it is one."""
    if spelling in ("Sum$", "Length$", "Max$", "Min$"):
        return _OfLists(spelling, operation)
    return Departure(spelling, operation) if spelling in _RULES else operation
