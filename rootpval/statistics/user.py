"""A user's own function as the statistic."""

import copy
import dataclasses
import inspect
import secrets
import sys
import threading
import traceback
import types
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from rootpval._util.arrays import Floats
from rootpval.errors import InputError, suggestion
from rootpval.statistics.context import Context

_BATCH_ADVICE = {True: "If it takes one toy at a time, set batch = false.", False: "It has batch = false."}
_import_lock = threading.RLock()


class UserStatistic:
    """Calls `function` on copies of the toys, and checks what it returns.

    Parameters
    ----------
    function
        Gets counts of shape (toys, bins), an Awkward array of (toys, events), or with several channels
        a dict of these. It returns one finite number per toy. If it has a parameter named ``context``,
        that gets the `Context`, read-only, and with one channel without the mappings by name.
    batch
        If false, `function` gets one toy at a time, as NumPy arrays, and returns one number.
    options
        Further keyword arguments.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        context: Context,
        *,
        batch: bool = True,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self.name: str = getattr(function, "__name__", type(function).__name__)
        if not callable(function):
            raise InputError(f"The statistic must be a function, but is a {type(function).__name__}.")
        if not isinstance(batch, bool):
            raise InputError(f"The statistic {self.name}: batch is {batch!r}, but must be true or false.")
        self._function = function
        self._context = context
        self._batch = batch
        self._options = dict(options or {})
        self._wants_context = self._check_signature()

    def __call__(self, spectra: Mapping[str, Any]) -> Floats:
        toys = len(next(iter(spectra.values())))
        if toys == 0:
            return np.empty(0)
        keywords = copy.deepcopy(self._options)
        if self._wants_context:
            keywords["context"] = self._read_only_context()
        if self._batch:
            return self._evaluate(copy.deepcopy(dict(spectra)), keywords, (toys,))
        rows = {name: _rows(values) for name, values in spectra.items()}
        single = ({name: values[toy] for name, values in rows.items()} for toy in range(toys))
        return np.array([self._evaluate(toy, keywords, ()) for toy in single])

    def _check_signature(self) -> bool:
        """Refuse options that the function does not take, and tell whether it takes the context."""
        try:
            signature = inspect.signature(self._function)
        except ValueError:  # Some compiled functions do not tell.
            return False
        wants_context = "context" in signature.parameters
        try:
            signature.bind(None, **self._options, **({"context": None} if wants_context else {}))
        except TypeError as error:
            raise InputError(
                f"The statistic {self.name}({', '.join(signature.parameters)}) cannot be called with the "
                f"toys and the options {list(self._options)}: {error}."
            ) from None
        return wants_context

    def _read_only_context(self) -> Context:
        context = self._context
        fields: dict[str, Any] = {"point": dict(context.point), "parameters": dict(context.parameters)}
        fields["binned"] = _bare(dict(context.binned))
        for field in ("edges", "null", "alternative"):
            if (arrays := getattr(context, field)) is not None:
                # A broadcast view cannot be written to.
                fields[field] = _bare({name: np.broadcast_to(a, a.shape) for name, a in arrays.items()})
        return dataclasses.replace(context, **fields)

    def _evaluate(self, spectra: dict[str, Any], keywords: dict[str, Any], shape: tuple[int, ...]) -> Floats:
        source = f"The statistic {self.name}"
        returned = call_user(source, self._function, _bare(spectra), **keywords)
        return finite_numbers(source, returned, shape, _BATCH_ADVICE[self._batch])


def call_user(source: str, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """Whatever the user's function raises is bad input, blamed on `source`."""
    try:
        return function(*arguments, **keywords)
    except (Exception, SystemExit) as error:
        file = getattr(getattr(function, "__code__", None), "co_filename", None)
        raise InputError(f"{source} raised {_failure(error, file)}") from error


def real_numbers(source: str, returned: Any, shape: tuple[int, ...], advice: str = "") -> Floats:
    """What a user's function returned, with missing values masked. `advice` goes with a wrong shape."""
    try:
        values = np.asanyarray(returned.to_numpy() if hasattr(returned, "to_numpy") else returned)
    except (TypeError, ValueError):
        values = np.array(None)
    if values.dtype.kind not in "biuf":
        found = f"{type(returned).__name__} (dtype {values.dtype})"
        raise InputError(f"{source} returned {found}, but must return real numbers.")
    if values.shape != shape:
        needed = f"one number per toy, shape {shape}" if shape else "one number"
        message = f"{source} returned shape {values.shape}, but must return {needed}. {advice}"
        raise InputError(message.strip())
    numbers: Floats = values.astype(float)
    return numbers


def finite_numbers(source: str, returned: Any, shape: tuple[int, ...], advice: str = "") -> Floats:
    numbers = real_numbers(source, returned, shape, advice)
    if np.ma.is_masked(numbers):
        found = "a missing value"
    elif not np.isfinite(numbers).all():
        found = "NaN" if np.isnan(numbers).any() else "infinity"
    else:
        return np.asarray(numbers)
    raise InputError(
        f"{source} returned {found}, but must give every experiment a finite number, "
        "even one with empty bins or no events."
    )


def _bare(by_channel: dict[str, Any]) -> Any:
    return next(iter(by_channel.values())) if len(by_channel) == 1 else by_channel


def _rows(toys: Any) -> Any:
    """A copy of each toy's counts or events, as a NumPy array."""
    if isinstance(toys, np.ndarray):
        return toys.copy()
    import awkward as ak

    return np.split(ak.to_numpy(ak.flatten(toys)).copy(), np.cumsum(ak.to_numpy(ak.num(toys)))[:-1])


def _failure(error: BaseException, file: str | None) -> str:
    """The error, and the last line of the user's file that it passed through."""
    frames = traceback.walk_tb(error.__traceback__)
    lines = [line for frame, line in frames if frame.f_code.co_filename == file]
    place = f" at line {lines[-1]} of {Path(file).name}" if file and lines else ""
    return f"{type(error).__name__}{place}: {error}"


def load_function(reference: str, folder: Path) -> tuple[Callable[..., Any], Path]:
    """Run the file of ``"file.py:function"``, relative to `folder`. Return the function and the file.

    The file may import modules that lie beside it. None of them stays importable, so cloudpickle
    sends the function by value, and workers do not need the files.
    """
    file, _, name = reference.rpartition(":")
    if not file.endswith(".py") or not name.isidentifier():
        raise InputError(f'The statistic is {reference!r}, but a function is named as "file.py:function".')
    path = Path(folder, file).absolute()
    try:
        source = path.read_bytes()
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the file of the statistic {reference!r}: {error}") from None
    module = types.ModuleType(f"_rootpval_user_{secrets.token_hex(8)}")
    module.__file__ = str(path)
    try:
        with _importable(module, path.parent):
            exec(compile(source, str(path), "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        failure = _failure(error, str(path))
        raise InputError(f"Loading the statistic {reference!r} raised {failure}") from error
    functions = {key: value for key, value in vars(module).items() if callable(value)}
    if name not in functions:
        raise InputError(f"{path} has no function {name!r}. {suggestion(name, functions)}")
    return functions[name], path


@contextmanager
def _importable(module: types.ModuleType, folder: Path) -> Iterator[None]:
    """Let `module` and the modules in `folder` be imported for a while, leaving no trace."""
    with _import_lock:
        known, no_bytecode = set(sys.modules), sys.dont_write_bytecode
        sys.modules[module.__name__] = module  # Dataclasses look their module up.
        sys.path.insert(0, str(folder))
        sys.dont_write_bytecode = True
        try:
            yield
        finally:
            new = set(sys.modules) - known
            local = {name for name in new if _lies_in(sys.modules[name], folder)}
            for name in new:
                if name.partition(".")[0] in local:
                    del sys.modules[name]
            sys.dont_write_bytecode = no_bytecode
            sys.path.remove(str(folder))
            sys.path_importer_cache.pop(str(folder), None)


def _lies_in(module: Any, folder: Path) -> bool:
    attributes = getattr(module, "__dict__", {})
    places = attributes.get("__path__") or [attributes.get("__file__")]
    return any(isinstance(place, str) and Path(place).parent == folder for place in places)
