"""The settings that every numba kernel shares."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core import entrypoints

Function = TypeVar("Function", bound=Callable[..., Any])

_SKIPPED = "skipped by rootpval"
_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    # Enough to vectorise sums. The other flags would delete the checks for NaN and infinity.
    "fastmath": {"reassoc", "contract", "nsz"},
    # Kernels allocate nothing, and reference counts on slices would cost more than the short loops.
    "_nrt": False,
}


def kernel(function: Function) -> Function:
    """Compile on first use, and keep the machine code on disk if any cache folder is writable."""
    try:
        return cast(Function, numba.njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:
        return cast(Function, numba.njit(**_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """A part of a kernel, compiled into its callers."""
    options = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(**options, **_OPTIONS)(function))


def skip_extensions(skip: bool) -> None:
    """numba imports every package that extends it, such as Awkward, which only users' code needs.

    This changes the whole process, so it is only for those that rootpval starts.
    """
    if entrypoints.__dict__.get("_already_initialized") is not True:  # True once they are really loaded.
        entrypoints._already_initialized = _SKIPPED if skip else False


def extensions_skipped() -> bool:
    return bool(entrypoints.__dict__.get("_already_initialized") == _SKIPPED)
