"""Figures of results. They need the extra `plot`, and belong to no pyplot window."""

try:
    import matplotlib  # noqa: F401
    import mplhep  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"Figures need {error.name}. Install it with: pip install 'rootpval[plot]'", name=error.name
    ) from error

from matplotlib.figure import Figure

from rootpval.names import identifiers
from rootpval.plots.distributions import plot_distribution, plot_tail
from rootpval.plots.periodic import periodic_figures
from rootpval.plots.spectra import plot_spectrum
from rootpval.results import Result

__all__ = ["plot_result"]


def plot_result(result: Result) -> dict[str, Figure]:
    """Every figure that applies to a run, under names that can serve as file names.

    The names are `spectrum_CHANNEL`, `distribution`, `tail`, `power_spectrum` and `scalogram`.
    """
    findings = result.findings
    names = identifiers("spectrum_", findings.channels)
    figures = {name: plot_spectrum(findings, channel) for channel, name in names.items()}
    figures |= {"distribution": plot_distribution(findings), "tail": plot_tail(findings)}
    return figures | periodic_figures(findings)
