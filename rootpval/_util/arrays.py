"""Names for the array types that the package passes around, and arithmetic that saves NumPy's overheads."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]


def times(scratch: Floats, factor: Any) -> Floats:
    """The product with a number or a column, written over `scratch` unless it has too few rows."""
    if np.size(factor) > len(scratch):
        return np.asarray(scratch * factor)
    scratch *= factor
    return scratch


def differences(array: Any) -> Any:
    """`np.diff` along the last axis, without its overhead."""
    return array[..., 1:] - array[..., :-1]
