"""What the periodicity statistics see in the data."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from rootpval._util.arrays import Floats
from rootpval.plots import style
from rootpval.results.run import Result
from rootpval.statistics.context import Context
from rootpval.statistics.periodic import MAX_SCALOGRAM_BINS, PowerSpectrum, Wavelet

_PERIODS_AROUND_ONE = 2000


def periodic_figures(result: Result) -> dict[str, Figure]:
    """The power spectrum or the scalogram of the data, if the run has data and such a statistic."""
    channels = result.findings.channels
    data = {name: spectra.data for name, spectra in channels.items() if spectra.data is not None}
    channel = result.statistic_options.get("channel") or next(iter(channels), None)
    if channel not in data or _is_users_function(result):
        return {}
    if result.statistic == "power_spectrum":
        statistic = PowerSpectrum(_context(result), **result.statistic_options)
        return {"power_spectrum": style.drawn(_power_spectrum, result, statistic, data)}
    if result.statistic == "wavelet":
        wavelet = Wavelet(_context(result), **result.statistic_options)
        if len(wavelet.centres) <= MAX_SCALOGRAM_BINS:
            return {"scalogram": style.drawn(_scalogram, result, wavelet, data)}
    return {}


def _is_users_function(result: Result) -> bool:
    """It may have the name of a built-in statistic, but is recorded as a callable."""
    stated = result.analysis.get("test", {}).get("statistic")
    return isinstance(stated, dict) and not isinstance(stated.get("name"), str)


def _context(result: Result) -> Context:
    """The setting of the statistic, as far as a result records it."""
    channels = result.findings.channels
    stated = result.analysis.get("parameters", {})
    test = result.analysis.get("test", {})
    values = {name: parameter["value"] for name, parameter in stated.items() if "value" in parameter}
    return Context(
        edges={name: spectra.edges for name, spectra in channels.items()},
        binned=dict.fromkeys(channels, True),
        null={name: s.null if s.nominal is None else s.nominal for name, s in channels.items()},
        alternative=None,
        point=result.point,
        parameters=values | result.point | (test.get("alternative") or test.get("null", {})),
    )


def _power_spectrum(axes: Axes, result: Result, statistic: PowerSpectrum, data: Mapping[str, Floats]) -> None:
    """P(T) over the periods that the statistic searches, or from a third to thrice its one period."""
    periods = statistic.periods
    if single := len(periods) == 1:
        periods = np.union1d(periods, 1 / np.linspace(3, 1 / 3, _PERIODS_AROUND_ONE) * periods[0])
    power = statistic.power(data, periods)
    tested = int(np.searchsorted(periods, statistic.periods[0]) if single else power.argmax())
    axes.plot(periods, power, color=style.OBSERVED, linewidth=1.2, label="Data")
    label = f"{'Tested' if single else 'Largest'}: T = {periods[tested]:.4g}"
    axes.plot(periods[tested], power[tested], "o", color=style.ALTERNATIVE, markersize=9, label=label)
    axes.set(xlim=(periods[0], periods[-1]), ylim=(0, None), xlabel="Period T", ylabel="Power P(T)")
    if periods[-1] >= 10 * periods[0]:
        axes.set_xscale("log")
        if periods[-1] < 1000 * periods[0]:
            style.label_plainly(axes.xaxis, LogLocator(subs=(1, 2, 5)))
    style.add_legend(axes)


def _scalogram(axes: Axes, result: Result, statistic: Wavelet, data: Mapping[str, Floats]) -> None:
    """Standardised |W|^2 over position and scale. It averages one under the null."""
    values = statistic.scalogram(data)
    mesh = axes.pcolormesh(statistic.centres, statistic.scales, values, vmin=0, rasterized=True)
    axes.figure.colorbar(mesh, label="Standardised $|W|^2$")
    axes.set(yscale="log", xlabel="x", ylabel="Scale (bins)")
    style.label_plainly(axes.yaxis, LogLocator(base=2))
    axes.yaxis.set_minor_locator(NullLocator())
