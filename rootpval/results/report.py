"""The summary that a person reads, as plain text and as HTML."""

import html
import math
import textwrap
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from typing import Any

from rootpval._util.names import printable
from rootpval.inference.findings import BOUND_CONFIDENCE, Summary

_SHOWN = 12  # Parameters, or warnings.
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
        for row in rows:
            start = "  " + "".join(
                cell.ljust(width + 2) for cell, width in zip(row[:-1], widths, strict=False)
            )
            wrapped = textwrap.wrap(row[-1], max(_WIDTH - len(start), 40), break_long_words=False)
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


def headline(summary: Summary) -> str:
    """The outcome in a few words."""
    if summary.p is None:
        return "no p-value"
    if summary.p_is_bound:
        return f"p < {outwards(summary.p, ROUND_CEILING)} (upper bound)"
    return f"p = {with_error(summary.p, summary.p_error)}"


def run_report(summary: Summary) -> list[Section]:
    """The sections that have something to say about a run."""
    sections = [
        Section(summary.title or "Result", list(_outcome(summary))),
        Section("Warnings", _shortened([(warning,) for warning in summary.warnings], _SHOWN)),
        Section("Toys", list(_toys(summary))),
        Section("Checks", _checks(summary.checks), ("check", "value", "limit", "")),
        parameter_section(summary.parameters, summary.analysis.get("test", {}).get("null", {})),
    ]
    return [section for section in sections if section.rows]


def _outcome(s: Summary) -> Iterator[Row]:
    yield "statistic", f"{s.statistic}, {s.tail} tail"
    if s.point:
        yield "point", ", ".join(f"{name} = {value:g}" for name, value in s.point.items())
    if s.observed is not None:
        yield "observed", number(s.observed, 10 if float(s.observed).is_integer() else 6)
    yield from _p_value(s)
    if s.p_local is not None:
        yield "local p", with_error(s.p_local, s.p_local_error) + _z_beside(s.z_local)
    if s.trials_factor is not None:
        yield "trials factor", number(s.trials_factor)
    if s.p_asymptotic is not None:
        yield (
            "asymptotic p" if s.p_local is None else "asymptotic local p",
            number(s.p_asymptotic) + _z_beside(s.z_asymptotic),
        )
    if s.p_alternative is not None:
        yield "p of the alternative", with_error(s.p_alternative, s.p_alternative_error)
    if s.cls is not None:
        yield "CLs", with_error(s.cls, s.cls_error)
    if at_bound := [name for name, fitted in s.parameters.items() if fitted.get("at_bound")]:
        yield "fitted at a bound", ", ".join(at_bound)
    if failed := [name for name, check in s.checks.items() if not check["passed"]]:
        yield "failed checks", ", ".join(failed)


def _z_beside(z: float | None) -> str:
    return "" if z is None else f"  (z = {z:z.2f})"


def _p_value(s: Summary) -> Iterator[Row]:
    label = "p" if s.p_local is None else "global p"
    if s.p is None and s.p_partial is not None:
        yield label, "none: toys from one best fit reach only part of this tail. Use proposal = auto."
        yield "part reached", f"{with_error(s.p_partial, s.p_partial_error)}  (not a p-value: p is larger)"
    elif s.p is None:
        yield (
            label,
            "none" + (": nothing was observed, so there are only distributions" * (s.observed is None)),
        )
    elif s.p_is_bound:
        yield label, f"< {outwards(s.p, ROUND_CEILING)}  (upper bound, {BOUND_CONFIDENCE:.0%} confidence)"
        if s.z is not None:
            yield "z", f"> {outwards(s.z, ROUND_FLOOR)}  (lower bound)"
    else:
        yield label, with_error(s.p, s.p_error)
        if s.z is not None:
            yield "z", with_error(s.z, s.z_error)


def _toys(s: Summary) -> Iterator[Row]:
    yield "method", f"{s.method}: {s.reason}"
    yield "ensemble", s.ensemble
    reuse = f", {s.toys_per_draw:,} per draw of the nuisance parameters" if s.toys_per_draw > 1 else ""
    yield "generated", f"{s.toys:,}{reuse}"
    yield "evaluations", f"{s.evaluations:,}"
    counts = [] if s.tail_toys is None else [f"{s.tail_toys:,}"]
    if s.effective_toys is not None:
        counts.append(f"effectively {s.effective_toys:,.{1 if s.effective_toys < 10 else 0}f}")
    if counts:
        yield "in the tail", ", ".join(counts)
    yield (
        "failed fits",
        f"{s.failed_fits:,}" + (f" ({s.refitted:,} refitted with Minuit)" if s.refitted else ""),
    )
    yield "seed", str(s.seed) + (f" and {len(s.seeds) - 1:,} more" if len(s.seeds) > 1 else "")
    if not s.toys_tree_complete:
        yield "stored rows", "only part of the toys"


def _checks(checks: Mapping[str, Mapping[str, Any]]) -> list[Row]:
    return [
        (name, number(check["value"]), number(check["limit"]), "passed" if check["passed"] else "FAILED")
        for name, check in checks.items()
    ]


def parameter_section(
    parameters: Mapping[str, Mapping[str, Any]], tested: Collection[str], shown: int = _SHOWN
) -> Section:
    """The fit to the data, with the `shown` parameters that matter most."""

    def rank(name: str) -> tuple[bool, bool, bool, float]:
        # Free parameters have no pull. Of the constrained ones, those pulled furthest matter most.
        fitted = parameters[name]
        pull = fitted.get("pull")
        # Factors of single bins, which have no error, come by the hundred.
        minor = pull is not None and abs(pull) < 2 and fitted.get("error") is None
        return (
            name not in tested,
            not fitted.get("at_bound"),
            minor,
            -math.inf if pull is None else -abs(pull),
        )

    rows: list[Row] = []
    for name in sorted(parameters, key=rank):
        fitted = parameters[name]
        notes = ["tested"] * (name in tested) + ["AT BOUND"] * bool(fitted.get("at_bound"))
        pull = "" if fitted.get("pull") is None else f"{fitted['pull']:+z.2f}"
        best = with_error(fitted.get("value"), fitted.get("error"))
        rows.append((name, best, number(fitted.get("null"), 5), pull, ", ".join(notes)))
    rows = _shortened(rows, max(shown, len(tested)))
    return Section("Parameters", rows, ("name", "best fit", "null", "pull", ""))


def _shortened(rows: list[Row], count: int) -> list[Row]:
    if len(rows) <= count + 1:
        return rows
    return [*rows[:count], (f"and {len(rows) - count:,} more", *[""] * (len(rows[0]) - 1))]
