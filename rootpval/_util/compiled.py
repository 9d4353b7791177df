"""The settings that every numba kernel shares, and their cache on disk."""

import hashlib
import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import caching, entrypoints

Function = TypeVar("Function", bound=Callable[..., Any])

_SKIPPED = "skipped by rootpval"
_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    # A loop's vector and scalar forms must round alike: where arrays lie in memory decides which one runs.
    "fastmath": False,
    # Kernels allocate nothing, and reference counts on slices would cost more than the short loops.
    "_nrt": False,
}


@cache
def _sources_digest() -> bytes:
    """Of all files that use numba. numba itself looks only at a kernel's own, and not at those it inlines."""
    sources = (path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("[!.]*.py")))
    kernels = (source for source in sources if b"_util.compiled import" in source or b"from numba" in source)
    return hashlib.sha256(numba.__version__.encode() + b"".join(kernels)).digest()


class _KernelFiles(caching.IndexDataCacheFile):  # type: ignore[misc]
    """A file per signature and processor. numba's numbered files mix up jobs that write at once."""

    def _name(self, key: tuple[Any, ...]) -> str:
        return f"{self._index_name}.{hashlib.sha256(repr(key[:2]).encode()).hexdigest()[:16]}.nbc"

    def save(self, key: tuple[Any, ...], data: Any) -> None:
        self._save_data(self._name(key), (_sources_digest(), self._dump(data)))

    def load(self, key: tuple[Any, ...]) -> Any:
        digest, data = self._load_data(self._name(key))
        return pickle.loads(data) if digest == _sources_digest() else None


class _KernelCache(caching.FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _KernelFiles(self._cache_path, self._impl.filename_base, None)

    def _guard_against_spurious_io_errors(self) -> Any:
        """A missing file or a full disk costs only a compilation."""
        return suppress(OSError)


def kernel(function: Function) -> Function:
    """Compile on first use, and keep the machine code on disk if any cache folder is writable."""
    compiled: Any = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError):
        compiled._cache = _KernelCache(function)
    return cast(Function, compiled)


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
