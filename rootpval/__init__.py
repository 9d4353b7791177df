"""Toy p-values and distributions of test statistics, from ROOT files."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rootpval import clockwork
    from rootpval.analysis import Analysis, load
    from rootpval.description import (
        Axis,
        Channel,
        Correlation,
        Parameter,
        Sample,
        Systematic,
        Test,
        Toys,
        Workspace,
    )
    from rootpval.errors import InputError
    from rootpval.results import Result, merge, read_result

__all__ = [
    "Analysis",
    "Axis",
    "Channel",
    "Correlation",
    "InputError",
    "Parameter",
    "Result",
    "Sample",
    "Systematic",
    "Test",
    "Toys",
    "Workspace",
    "clockwork",
    "load",
    "merge",
    "read_result",
]

# Names are imported on first use, lightest module first, so that `rootpval --help` starts at once.
_MODULES = ("errors", "description", "results", "analysis")


def __getattr__(name: str) -> Any:
    if name == "clockwork":
        return importlib.import_module("rootpval.clockwork")
    for module in _MODULES if name in __all__ else ():
        if hasattr(found := importlib.import_module(f"rootpval.{module}"), name):
            return getattr(found, name)
    raise AttributeError(f"module 'rootpval' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
