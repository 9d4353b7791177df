"""The summary that a person reads, as plain text and as HTML."""

import html
import math
import textwrap
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from typing import Any

from rootpval._util.names import printable

BAND_NAMES = ("-2 sigma", "-1 sigma", "median", "+1 sigma", "+2 sigma")
_SHOWN_PARAMETERS = 12
_WIDTH = 100

Row = tuple[str, ...]


@dataclass(frozen=True)
class Section:
    """A heading over rows of equal length. The cells are raw text, which the renderers escape."""

    heading: str
    rows: Sequence[Row]
    columns: Row = ()


def as_text(sections: Sequence[Section]) -> str:
    """Aligned plain text, with no markup and no control characters."""
    blocks = []
    for section in sections:
        rows = [[printable(cell) for cell in row] for row in (section.columns, *section.rows) if row]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [printable(section.heading)]
        for *cells, last in rows:
            start = "  " + "".join(cell.ljust(width + 2) for cell, width in zip(cells, widths, strict=False))
            wrapped = textwrap.wrap(last, max(_WIDTH - len(start), 40), break_long_words=False)
            lines.append((start + ("\n" + " " * len(start)).join(wrapped)).rstrip())
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks)


def as_html(sections: Sequence[Section]) -> str:
    """The same content as tables."""

    def cells(tag: str, row: Row) -> str:
        inner = "".join(f'<{tag} style="text-align:left">{html.escape(printable(c))}</{tag}>' for c in row)
        return f"<tr>{inner}</tr>" if row else ""

    tables = "".join(
        f"<h4>{html.escape(printable(section.heading))}</h4>"
        f"<table>{cells('th', section.columns)}{''.join(cells('td', row) for row in section.rows)}</table>"
        for section in sections
    )
    # These classes keep MathJax from reading dollar signs in users' text.
    return f'<div class="tex2jax_ignore mathjax_ignore">{tables}</div>'


def number(value: float | None, digits: int = 3) -> str:
    """To so many significant digits, or a dash where there is no value."""
    return "-" if value is None else f"{value:.{digits}g}"


def with_error(value: float | None, error: float | None) -> str:
    """Both to the error's second digit, such as 0.0563 +- 0.0012 or (2.87 +- 0.14)e-07."""
    if value is None or not error or not math.isfinite(value + error):
        return number(value, 4)
    exponent = Decimal(max(abs(value), error)).adjusted()
    scale = exponent if exponent < -3 or exponent > 5 else 0
    decimals = min(max(scale - Decimal(f"{error:.1e}").adjusted() + 1, 0), 12)
    pair = f"{Decimal(value).scaleb(-scale):z.{decimals}f} +- {Decimal(error).scaleb(-scale):.{decimals}f}"
    return f"({pair})e{scale:+03d}" if scale else pair


def outwards(bound: float, rounding: str) -> str:
    """A bound to three digits, rounded so that it still holds."""
    return number(float(Context(prec=3, rounding=rounding).create_decimal(str(bound))))


def probability(p: float | None, error: float | None, is_bound: bool) -> str:
    return f"< {outwards(p, ROUND_CEILING)}" if p is not None and is_bound else with_error(p, error)


def label(point: Mapping[str, float]) -> str:
    return ", ".join(f"{name} = {value:g}" for name, value in point.items())


def z_beside(z: float | None, is_bound: bool = False) -> str:
    if z is None:
        return ""
    return f"  (z > {outwards(z, ROUND_FLOOR)})" if is_bound else f"  (z = {z:z.2f})"


def check_section(checks: Mapping[str, Mapping[str, Any]]) -> Section:
    rows = [
        (name, number(check["value"]), number(check["limit"]), "passed" if check["passed"] else "FAILED")
        for name, check in checks.items()
    ]
    return Section("Checks", rows, ("check", "value", "limit", ""))


def parameter_section(
    parameters: Mapping[str, Mapping[str, Any]], tested: Collection[str], shown: int = _SHOWN_PARAMETERS
) -> Section:
    """The fit to the data, with the `shown` parameters that matter most."""

    def rank(name: str) -> tuple[bool, bool, bool, float]:
        # Free parameters have no pull. Of the constrained ones, those pulled furthest matter most.
        fitted = parameters[name]
        pull = fitted.get("pull")
        # Factors of single bins, which have no error, come by the hundred.
        minor = pull is not None and abs(pull) < 2 and fitted.get("error") is None
        distance = math.inf if pull is None else abs(pull)
        return name not in tested, not fitted.get("at_bound"), minor, -distance

    rows: list[Row] = []
    for name in sorted(parameters, key=rank):
        fitted = parameters[name]
        notes = ["tested"] * (name in tested) + ["AT BOUND"] * bool(fitted.get("at_bound"))
        if fitted.get("error") is None and not fitted.get("at_bound") and fitted.get("pull") is None:
            notes.append("no error exists")
        pull = "" if fitted.get("pull") is None else f"{fitted['pull']:+z.2f}"
        best = with_error(fitted.get("value"), fitted.get("error"))
        rows.append((name, best, number(fitted.get("null"), 5), pull, ", ".join(notes)))
    rows = shortened(rows, max(shown, len(tested)))
    return Section("Parameters", rows, ("name", "best fit", "null", "pull", ""))


def shortened(rows: list[Row], count: int) -> list[Row]:
    if len(rows) <= count + 1:
        return rows
    return [*rows[:count], (f"and {len(rows) - count:,} more", *[""] * (len(rows[0]) - 1))]
