"""Figures of results. They need the extra `plot`, and belong to no pyplot window."""

try:
    import matplotlib  # noqa: F401
    import mplhep  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"Figures need the extra `plot`, and {error.name} is missing: pip install matplotlib mplhep",
        name=error.name,
    ) from error

import importlib

from matplotlib.figure import Figure

from rootpval.results.base import ToyResult

__all__ = ["plot_result"]


def plot_result(result: ToyResult) -> dict[str, Figure]:
    """Every figure that applies to a result, under names that can serve as file names."""
    figures: dict[str, Figure] = importlib.import_module(f"rootpval.plots.{result.kind}").figures(result)
    return figures
