"""The result of a check. It is shown, but not stored."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from rootpval.results import report
from rootpval.results.base import Report
from rootpval.results.report import Row, Section, number

_MOST_PARAMETERS = 40


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Check(Report):
    """An analysis before any run. docs/commands.md has the keys."""

    kind: ClassVar[str] = "check"

    refusal: str | None
    tail: str
    ensemble: str | None = None
    null: dict[str, float]
    observed: float | None = None
    p_asymptotic: float | None = None
    z_asymptotic: float | None = None
    degrees_of_freedom: int | None = None
    one_sided: bool | None = None
    searched: list[str] = field(default_factory=list)
    channels: dict[str, dict[str, Any]]
    parameters: dict[str, dict[str, Any]]

    @property
    def headline(self) -> str:
        return "ready to run" if self.refusal is None else "the test cannot be run"

    def _sections(self) -> list[Section]:
        yields = (self._yields(name, channel) for name, channel in self.channels.items())
        return [Section(self.title or "Check", list(self._outcome())), *yields, self._fit()]

    def _outcome(self) -> Iterator[Row]:
        if self.refusal is not None:
            yield "cannot be run", self.refusal
        else:
            yield "statistic", f"{self.statistic}, {self.tail} tail"
            if self.null:
                yield "null", report.label(self.null)
            yield "ensemble", str(self.ensemble)
            yield "observed", "nothing" if self.observed is None else number(self.observed, 6)
        if self.p_asymptotic is not None:
            name = "asymptotic local p" if self.searched else "asymptotic p"
            yield name, number(self.p_asymptotic) + report.z_beside(self.z_asymptotic)
        if self.searched:
            yield "searched over", ", ".join(self.searched) + ". Only toys give the global p."
        if at_bound := [name for name, fitted in self.parameters.items() if fitted["at_bound"]]:
            yield "fitted at a bound", ", ".join(at_bound)

    def _fit(self) -> Section:
        # Factors of single bins are solved for in closed form, so have no error. They come by the hundred.
        notable = {
            name: fitted
            for name, fitted in self.parameters.items()
            if fitted["error"] is not None
            or fitted["at_bound"]
            or fitted["pull"] is None
            or abs(fitted["pull"]) >= 1
            or name in self.null
        }
        section = report.parameter_section(notable, self.null, _MOST_PARAMETERS)
        others = len(self.parameters) - len(notable)
        rest = [(f"{others:,} others", "", "", "", "pulled less than 1")] if others else []
        return replace(section, rows=[*section.rows, *rest])

    def _yields(self, name: str, channel: dict[str, Any]) -> Section:
        points = list(channel["total"])
        rows = [
            (sample, *(_events(events[point]) for point in points))
            for sample, events in (*channel["samples"].items(), ("total", channel["total"]))
        ]
        if channel["data"] is not None:
            rows.append(("data", *[f"{channel['data']:.10g}"] * len(points)))
        labels = {"unit_signal": f"{next(iter(self.null), '')} = 1", "best_fit": "best fit"}
        bins = "unbinned" if channel["bins"] is None else f"{channel['bins']:,} bins"
        low, high = channel["range"]
        place = "" if channel["bins"] == 1 else f" ({bins}, {low:g} to {high:g})"
        return Section(f"Events in {name}{place}", rows, ("sample", *(labels.get(p, p) for p in points)))


def _events(events: float) -> str:
    return f"{events:.1f}" if 100 <= abs(events) < 1e12 else f"{events:z.4g}"
