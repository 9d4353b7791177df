"""The spectrum of a channel, with both fits and their pulls."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import special

from rootpval._util.arrays import Floats
from rootpval.plots import style
from rootpval.results.arrays import Spectra
from rootpval.results.run import Result

_ONE_SIGMA = float(special.ndtr(-1))
_MANY_BINS = 150


def pulls(data: Floats, expected: Floats) -> Floats:
    """The signed root of each bin's Poisson deviance, which stays near a unit normal at low counts."""
    deviance = 2 * np.maximum(special.kl_div(data, expected), 0)
    signed: Floats = np.sign(data - expected) * np.sqrt(np.where(np.isfinite(deviance), deviance, np.nan))
    return signed


def _poisson_errors(counts: Floats) -> Floats:
    """Garwood's central 68% interval, as distances below and above the counts."""
    low = np.where(counts > 0, special.gammaincinv(counts, _ONE_SIGMA), 0)
    return np.stack([counts - low, special.gammainccinv(counts + 1, _ONE_SIGMA) - counts])


def plot_spectrum(result: Result, channel: str) -> Figure:
    """Events per bin: the data, the null and the best fit. With data, their pulls go below."""
    spectra = result.findings.channels[channel]
    curves = [("Null", spectra.null, style.NULL)]
    if spectra.best_fit is not None:
        curves.append(("Best fit", spectra.best_fit, style.ALTERNATIVE))
    with style.styled_figure() as figure:
        if spectra.data is None:
            top = bottom = figure.subplots()
        else:
            top, bottom = figure.subplots(2, sharex=True, height_ratios=(3, 1))
            _draw_data(top, spectra.edges, spectra.data)
            for index, (_, expected, colour) in enumerate(curves):
                pull = pulls(spectra.data, expected)
                look = {"linewidth": 1.2} if index else {"fill": True, "alpha": 0.6, "linewidth": 0}
                bottom.stairs(pull, spectra.edges, color=colour, baseline=None if index else 0, **look)
            reach = max(3.0, 1.1 * np.abs(bottom.get_ylim()).max())
            bottom.set(ylim=(-reach, reach), ylabel="Pull")
            bottom.axhline(0, color=style.REFERENCE, linewidth=1)
        for label, expected, colour in curves:
            top.stairs(
                expected, spectra.edges, baseline=None, color=colour, label=label, linewidth=2, zorder=3
            )
        _set_scales(top, spectra)
        top.set_ylabel("Events per bin")
        if len(spectra.edges) > 2:
            bottom.set_xlabel("x")
        else:  # A counting channel has no observable.
            bottom.set_xticks([])
        style.set_title(top, ": ".join(filter(None, [result.title, channel])))
        style.add_legend(top)
    return figure


def _draw_data(axes: Axes, edges: Floats, data: Floats) -> None:
    crowded = len(data) > _MANY_BINS
    axes.errorbar(
        (edges[1:] + edges[:-1]) / 2,
        data,
        _poisson_errors(data),
        fmt="o",
        color=style.OBSERVED,
        markersize=2 if crowded else 5,
        elinewidth=0.3 if crowded else 1.2,
        label="Data",
    )


def _set_scales(axes: Axes, spectra: Spectra) -> None:
    edges, filled = spectra.edges, spectra.null[spectra.null > 0]
    if len(edges) > 2 and edges[0] > 0 and np.allclose(edges[1:] / edges[:-1], edges[1] / edges[0]):
        axes.set_xscale("log" if edges[-1] > 10 * edges[0] else "linear")
    axes.set_xlim(edges[0], edges[-1])
    if len(filled) and filled.max() > 50 * filled.min():
        axes.set_yscale("log")
        # Far below one event, a falling expectation would take up the whole figure.
        floor = max(filled.min() / 2, min(1e-2, filled.max() * 1e-3))
        axes.set_ylim(floor if spectra.data is None else min(floor, max(spectra.data.min(), 1) / 2), None)
    else:
        axes.set_ylim(bottom=0)
