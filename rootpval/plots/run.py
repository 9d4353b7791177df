"""The figures of a run."""

from matplotlib.figure import Figure

from rootpval._util.names import identifiers
from rootpval.plots.distributions import plot_distribution, plot_tail
from rootpval.plots.periodic import periodic_figures
from rootpval.plots.spectra import plot_spectrum
from rootpval.results.run import Result


def figures(result: Result) -> dict[str, Figure]:
    """`spectrum_CHANNEL`, `distribution`, `tail`, `power_spectrum` and `scalogram`, where they apply."""
    names = identifiers("spectrum_", result.findings.channels)
    found = {name: plot_spectrum(result, channel) for channel, name in names.items()}
    found |= {"distribution": plot_distribution(result), "tail": plot_tail(result)}
    return found | periodic_figures(result)
