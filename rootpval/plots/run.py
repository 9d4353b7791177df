"""The figures of a run."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rootpval._util.names import identifiers, printable
from rootpval.plots import style
from rootpval.plots.periodic import periodic_figures
from rootpval.plots.spectra import draw_spectrum
from rootpval.results.run import Result
from rootpval.statistics.asymptotics import Wilks


def figures(result: Result) -> dict[str, Figure]:
    """`spectrum_CHANNEL`, `distribution`, `tail`, `power_spectrum` and `scalogram`, where they apply."""
    names = identifiers("spectrum_", result.findings.channels)
    found = {name: style.drawn(draw_spectrum, result, channel) for channel, name in names.items()}
    found |= {"distribution": style.drawn(_distribution, result), "tail": style.drawn(_tail, result)}
    return found | periodic_figures(result)


def _distribution(axes: Axes, result: Result) -> None:
    """g(y) under each hypothesis, with bands of one standard error.

    It is drawn as a density, because the bin at the observed value may be narrower than the rest.
    """
    curves = [
        ("Null", result.findings.y_null, style.NULL, "-"),
        ("Null, nuisances fixed", result.findings.y_null_fixed, style.REFERENCE, "--"),
        ("Alternative", result.findings.y_alternative, style.ALTERNATIVE, "-"),
    ]
    shown = []
    for label, found, colour, dashes in curves:
        if found is None:
            continue
        widths = np.diff(found.edges)
        density, error = found.probabilities[1:-1] / widths, found.errors[1:-1] / widths
        error *= density > 0  # The band of an empty bin would fill the axis below it.
        axes.stairs(density, found.edges, baseline=None, color=colour, ls=dashes, lw=2, label=label)
        # A bin with one toy has an error of 100%, and its band would fill the logarithmic axis.
        low = np.maximum(density - error, density / 10)
        axes.stairs(density + error, found.edges, baseline=low, fill=True, color=colour, alpha=0.25, lw=0)
        shown.append(density[density > 0])
    # Depths that only the other curves reach would squeeze the null's.
    values = np.concatenate(shown)
    lowest = shown[0] if len(shown[0]) else values
    _finish(axes, result, lowest.min(initial=values.max(initial=0)), values.max(initial=0))
    axes.set_ylabel("Probability density")
    style.add_legend(axes, _outcome(result))


def _tail(axes: Axes, result: Result) -> None:
    """The null's tail probability with a band of one standard error, against Wilks where that applies."""
    found = result.findings.y_null
    reached = found.tail > 0
    edges, tail, error = found.edges[reached], found.tail[reached], found.tail_errors[reached]
    axes.plot(edges, tail, color=style.NULL, label="Toys")
    axes.fill_between(edges, np.maximum(tail - error, 0), tail + error, color=style.NULL, alpha=0.3, lw=0)
    if result.degrees_of_freedom and result.tail == "right":
        q = np.linspace(max(found.edges[0], 0), found.edges[-1], 400)
        label = f"Wilks, {result.degrees_of_freedom} d.o.f." + ", one-sided" * bool(result.one_sided)
        label += ", local" * (result.p_local is not None)
        wilks = Wilks(result.degrees_of_freedom, bool(result.one_sided)).tail(q)
        axes.plot(q, wilks, color=style.ALTERNATIVE, linestyle="--", label=label)
    _mark_p(axes, result)
    _finish(axes, result, min(tail.min(initial=1), result.p or 1), 1)
    axes.set_ylabel(f"P(statistic {'≤' if result.tail == 'left' else '≥'} y)")
    corner = "lower right" if result.tail == "left" else "lower left"
    style.add_backed_legend(axes, corner, title=_outcome(result))


def _outcome(result: Result) -> str | None:
    if result.p is None:
        return None if result.p_partial is None else "Only part of the tail: not a p-value"
    return result.headline.replace("+-", "±")


def _mark_p(axes: Axes, result: Result) -> None:
    if result.observed is None or result.p is None:
        return
    if result.p_is_bound:
        axes.plot(result.observed, result.p, "v", color=style.OBSERVED, markersize=10)
    else:
        axes.errorbar(result.observed, result.p, result.p_error, fmt="o", color=style.OBSERVED)


def _finish(axes: Axes, result: Result, lowest: float, highest: float) -> None:
    edges = result.findings.y_null.edges
    low, high = edges[0], edges[-1]
    # Limits come first: a logarithmic axis warns if it has to find them with nothing above zero.
    axes.set_ylim(max(lowest / 3, 1e-305) if highest else 0.1, 2 * highest or 1)
    axes.set_yscale("log")
    if result.observed is not None:
        margin = 0.02 * (high - low)
        low, high = min(low, result.observed - margin), max(high, result.observed + margin)
        axes.vlines(result.observed, *axes.get_ylim(), color=style.OBSERVED, linewidth=1.5, label="Observed")
    axes.set_xlim(low, high)
    axes.set_xlabel(f"y ({printable(result.statistic)})", parse_math=False)
