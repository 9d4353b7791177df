"""Toy p-values and distributions of test statistics, from ROOT files."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rootpval import clockwork as clockwork
    from rootpval.analysis import Analysis as Analysis
    from rootpval.analysis import load as load
    from rootpval.config import *  # noqa: F403
    from rootpval.errors import InputError as InputError
    from rootpval.inference.merge import merge as merge
    from rootpval.model.shapes.registry import register_shape as register_shape
    from rootpval.results.check import Check as Check
    from rootpval.results.limit import Limit as Limit
    from rootpval.results.reading import read_result as read_result
    from rootpval.results.run import Result as Result
    from rootpval.results.scan import Scan as Scan
    from rootpval.results.sensitivity import Sensitivity as Sensitivity
    from rootpval.simulation import Simulation as Simulation
    from rootpval.statistics.registry import register_statistic as register_statistic
    from rootpval.statistics.spectra import Linear as Linear

# Names are imported on first use, so that `rootpval --help` starts at once.
_HOMES = {
    **dict.fromkeys(("Analysis", "load"), "analysis"),
    **dict.fromkeys(("Axis", "Channel", "Correlation", "Parameter", "Sample"), "config"),
    **dict.fromkeys(("Systematic", "Test", "Toys", "Workspace"), "config"),
    "Check": "results.check",
    "InputError": "errors",
    "Linear": "statistics.spectra",
    "Limit": "results.limit",
    "Result": "results.run",
    "Scan": "results.scan",
    "Sensitivity": "results.sensitivity",
    "Simulation": "simulation",
    "merge": "inference.merge",
    "read_result": "results.reading",
    "register_shape": "model.shapes.registry",
    "register_statistic": "statistics.registry",
}


def __getattr__(name: str) -> Any:
    if name == "clockwork":
        return importlib.import_module("rootpval.clockwork")
    if name not in _HOMES:
        raise AttributeError(f"module 'rootpval' has no attribute {name!r}")
    return getattr(importlib.import_module(f"rootpval.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*_HOMES, "clockwork"]
