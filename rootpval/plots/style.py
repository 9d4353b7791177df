"""The look that all figures share."""

import textwrap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib.style
import mplhep
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from rootpval._util.names import printable

NULL, ALTERNATIVE, OBSERVED, REFERENCE = "#3f7fe0", "#e42536", "black", "#717581"
# The usual green and yellow, with the pairs of quantiles that they lie between.
ONE_SIGMA, TWO_SIGMA = "#8fd18f", "#ffe680"
EXPECTED_BANDS = ((r"$\pm2\sigma$", TWO_SIGMA, 0, 4), (r"$\pm1\sigma$", ONE_SIGMA, 1, 3))

# Figures are drawn after the style has been left, so they name fonts that need no settings then.
_OWN = {
    "font.family": ["TeX Gyre Heros", "DejaVu Sans"],
    "mathtext.fontset": "stixsans",
    "font.size": 18,
    "figure.figsize": (9, 7),
    "axes.linewidth": 1.5,
    "lines.linewidth": 2,
    "patch.linewidth": 2,
}


@contextmanager
def styled_figure() -> Iterator[Figure]:
    """A new figure in mplhep's style, which applies only inside the block."""
    with matplotlib.style.context(["default", mplhep.style.ROOT, _OWN]):
        figure = Figure(layout="constrained")
        yield figure
        # Ticks are made on demand, and take their look from the settings of that moment.
        for axes in figure.axes:
            for axis in (axes.xaxis, axes.yaxis):
                axis.get_major_ticks()
                axis.get_minor_ticks()


def drawn(draw: Callable[..., None], result: Any, *more: Any) -> Figure:
    """What ``draw(axes, result, *more)`` draws, under the result's title."""
    with styled_figure() as figure:
        set_title(figure.subplots(), result.title)
        draw(figure.axes[0], result, *more)
    return figure


def set_title(axes: Axes, text: str) -> None:
    """Users' text, never read as mathematics."""
    lines = textwrap.wrap(printable(text), 70, max_lines=2)
    axes.set_title("\n".join(lines), loc="left", fontsize="small", parse_math=False)


def label_plainly(axis: Axis, locator: LogLocator) -> None:
    """Plain numbers on a logarithmic axis, where the locator puts them."""
    axis.set(major_locator=locator, major_formatter="{x:g}", minor_formatter=NullFormatter())


def add_backed_legend(axes: Axes, place: Any, **options: Any) -> None:
    """A legend with a backing, as lines may pass behind it."""
    axes.legend(
        loc=place, title_fontsize="small", alignment="left", frameon=True, edgecolor="none", **options
    )


def add_legend(axes: Axes, title: str | None = None) -> None:
    """A legend above the curves, with room made for it."""
    legend = axes.legend(loc="upper right", ncols=2, title=title, title_fontsize="small", alignment="right")
    rows = (len(legend.get_texts()) + 1) // 2 + bool(title)
    scale = axes.yaxis.get_transform()
    low, high = scale.transform(axes.get_ylim())
    axes.set_ylim(top=scale.inverted().transform([low + (high - low) / (0.95 - 0.065 * rows)])[0])
