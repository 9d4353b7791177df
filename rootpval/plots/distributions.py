"""The distribution of the statistic, and its tail."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rootpval._util.names import printable
from rootpval.inference.findings import Findings, Summary
from rootpval.plots import style
from rootpval.results.report import headline
from rootpval.statistics.asymptotics import Wilks


def plot_distribution(findings: Findings) -> Figure:
    """g(y) under each hypothesis, with bands of one standard error.

    It is drawn as a density, because the bin at the observed value may be narrower than the rest.
    """
    curves = [
        ("Null", findings.y_null, style.NULL, "-"),
        ("Null, nuisances fixed", findings.y_null_fixed, style.REFERENCE, "--"),
        ("Alternative", findings.y_alternative, style.ALTERNATIVE, "-"),
    ]
    with style.styled_figure() as figure:
        axes = figure.subplots()
        shown = []
        for label, found, colour, dashes in curves:
            if found is None:
                continue
            widths = np.diff(found.edges)
            density, error = found.probabilities[1:-1] / widths, found.errors[1:-1] / widths
            axes.stairs(density, found.edges, baseline=None, color=colour, ls=dashes, lw=2, label=label)
            # A bin with one toy has an error of 100%, and its band would fill the logarithmic axis.
            low = np.maximum(density - error, density / 10)
            axes.stairs(density + error, found.edges, baseline=low, fill=True, color=colour, alpha=0.25, lw=0)
            shown.append(density[density > 0])
        # Depths that only the other curves reach would squeeze the null's.
        values = np.concatenate(shown)
        lowest = shown[0] if len(shown[0]) else values
        _finish(axes, findings, lowest.min(initial=values.max(initial=0)), values.max(initial=0))
        axes.set_ylabel("Probability density")
        style.add_legend(axes, _outcome(findings.summary))
    return figure


def plot_tail(findings: Findings) -> Figure:
    """The null's tail probability with a band of one standard error, against Wilks where that applies."""
    summary, found = findings.summary, findings.y_null
    reached = found.tail > 0
    edges, tail, error = found.edges[reached], found.tail[reached], found.tail_errors[reached]
    with style.styled_figure() as figure:
        axes = figure.subplots()
        axes.plot(edges, tail, color=style.NULL, label="Toys")
        axes.fill_between(edges, np.maximum(tail - error, 0), tail + error, color=style.NULL, alpha=0.3, lw=0)
        if summary.degrees_of_freedom and summary.tail == "right":
            q = np.linspace(max(found.edges[0], 0), found.edges[-1], 400)
            label = f"Wilks, {summary.degrees_of_freedom} d.o.f." + ", one-sided" * bool(summary.one_sided)
            label += ", local" * (summary.p_local is not None)
            wilks = Wilks(summary.degrees_of_freedom, bool(summary.one_sided)).tail(q)
            axes.plot(q, wilks, color=style.ALTERNATIVE, linestyle="--", label=label)
        _mark_p(axes, summary)
        _finish(axes, findings, min(tail.min(initial=1), summary.p or 1), 1)
        axes.set_ylabel(f"P(statistic {'≤' if summary.tail == 'left' else '≥'} y)")
        # It has a backing, as the line at the observed value may pass behind it.
        axes.legend(
            loc="lower right" if summary.tail == "left" else "lower left",
            title=_outcome(summary),
            title_fontsize="small",
            alignment="left",
            frameon=True,
            edgecolor="none",
        )
    return figure


def _outcome(summary: Summary) -> str | None:
    if summary.p is None:
        return None if summary.p_partial is None else "Only part of the tail: not a p-value"
    return headline(summary).replace("+-", "±")


def _mark_p(axes: Axes, summary: Summary) -> None:
    if summary.observed is None or summary.p is None:
        return
    if summary.p_is_bound:
        axes.plot(summary.observed, summary.p, "v", color=style.OBSERVED, markersize=10)
    else:
        axes.errorbar(summary.observed, summary.p, summary.p_error, fmt="o", color=style.OBSERVED)


def _finish(axes: Axes, findings: Findings, lowest: float, highest: float) -> None:
    summary, edges = findings.summary, findings.y_null.edges
    low, high = edges[0], edges[-1]
    # Limits come first: a logarithmic axis warns if it has to find them with nothing above zero.
    axes.set_ylim(max(lowest / 3, 1e-305) if highest else 0.1, 2 * highest or 1)
    axes.set_yscale("log")
    if summary.observed is not None:
        margin = 0.02 * (high - low)
        low, high = min(low, summary.observed - margin), max(high, summary.observed + margin)
        axes.vlines(summary.observed, *axes.get_ylim(), color=style.OBSERVED, linewidth=1.5, label="Observed")
    axes.set_xlim(low, high)
    axes.set_xlabel(f"y ({printable(summary.statistic)})", parse_math=False)
    style.set_title(axes, summary.title)
