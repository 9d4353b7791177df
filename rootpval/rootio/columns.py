"""From the result of an expression to one number or flag per event."""

from typing import Any

import awkward as ak
import numpy as np

from rootpval._util.arrays import Flags
from rootpval.errors import InputError


def per_event(result: Any, size: int, what: str) -> tuple[Any, Flags | None]:
    """A NumPy array of shape (size,), and which entries are present, unless all must be."""
    if getattr(result, "ndim", 0) > 1:  # np.ndim fails on lists of unequal length.
        raise InputError(
            f"{what} has several values per event, where one is needed. "
            "Pick one with [0], reduce them with sum() or any(), or use leptons."
        )
    present = None
    if isinstance(result, ak.Array):
        content = result.type.content
        if isinstance(content, ak.types.OptionType):
            present, content = ~ak.to_numpy(ak.is_none(result)), content.content
        if not isinstance(content, ak.types.NumpyType):
            raise InputError(f"{what} is of type {content}, where a number is needed.")
        result = np.ma.filled(ak.to_numpy(result), 0)
    return np.broadcast_to(result, size), present


def passing(result: Any, size: int, text: str) -> Flags:
    """Which entries pass the cut `text`. Those for which a missing element leaves it undecided do not."""
    result, _ = per_event(result, size, f"The cut {text!r}")
    # TTree::Draw takes such a cut as a weight, which must not be dropped in silence.
    if result.dtype.kind == "f" and len(odd := result[(result != 0) & (result != 1)]):
        raise InputError(
            f"The cut {text!r} gives {odd[0]:.6g}, where true or false is needed. Factors go in 'weight'."
        )
    flags: Flags = result.astype(bool, copy=False)
    return flags
