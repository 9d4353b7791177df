"""The spectrum of a channel, with both fits and their pulls."""

import numpy as np
from hist.intervals import poisson_interval
from matplotlib.axes import Axes
from scipy import special

from rootpval._util.arrays import Floats
from rootpval.plots import style
from rootpval.results.arrays import Spectra
from rootpval.results.run import Result

_MANY_BINS = 150


def pulls(data: Floats, expected: Floats) -> Floats:
    """The signed root of each bin's Poisson deviance, which stays near a unit normal at low counts."""
    deviance = 2 * np.maximum(special.kl_div(data, expected), 0)
    signed: Floats = np.sign(data - expected) * np.sqrt(np.where(np.isfinite(deviance), deviance, np.nan))
    return signed


def draw_spectrum(top: Axes, result: Result, channel: str) -> None:
    """Events per bin: the data, the null and the best fit. With data, their pulls go below."""
    spectra = result.findings.channels[channel]
    edges, data, bottom = spectra.edges, spectra.data, top
    curves = [("Null", spectra.null, style.NULL)]
    if spectra.best_fit is not None:
        curves.append(("Best fit", spectra.best_fit, style.ALTERNATIVE))
    if data is not None:
        rows = top.figure.add_gridspec(2, height_ratios=(3, 1))
        top.set_subplotspec(rows[0])
        bottom = top.figure.add_subplot(rows[1], sharex=top)
        top.label_outer()
        _draw_data(top, edges, data)
        bottom.stairs(pulls(data, spectra.null), edges, fill=True, color=style.NULL, alpha=0.6, linewidth=0)
        if spectra.best_fit is not None:
            pull = pulls(data, spectra.best_fit)
            bottom.stairs(pull, edges, baseline=None, color=style.ALTERNATIVE, linewidth=1.2)
        reach = max(3.0, 1.1 * np.abs(bottom.get_ylim()).max())
        bottom.set(ylim=(-reach, reach), ylabel="Pull")
        bottom.axhline(0, color=style.REFERENCE, linewidth=1)
    for label, expected, colour in curves:
        top.stairs(expected, edges, baseline=None, color=colour, label=label, linewidth=2, zorder=3)
    _set_scales(top, spectra)
    top.set_ylabel("Events per bin")
    if len(edges) > 2:
        bottom.set_xlabel("x")
    else:  # A counting channel has no observable.
        bottom.set_xticks([])
    style.set_title(top, ": ".join(filter(None, [result.title, channel])))
    style.add_legend(top)


def _draw_data(axes: Axes, edges: Floats, data: Floats) -> None:
    """With Garwood's central 68% intervals."""
    centres, errors = (edges[1:] + edges[:-1]) / 2, np.abs(poisson_interval(data) - data)
    size, width = (2, 0.3) if len(data) > _MANY_BINS else (5, 1.2)
    axes.errorbar(
        centres, data, errors, fmt="o", color=style.OBSERVED, ms=size, elinewidth=width, label="Data"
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
