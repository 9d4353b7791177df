"""The result of a check. It is shown, but not stored."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

from rootpval.inference.check import Checked
from rootpval.io import layout
from rootpval.results import report
from rootpval.results.report import Row, Section, number

_MOST_PARAMETERS = 40


class Check(Checked):
    """An analysis before any run. Every key of its JSON object is a read-only attribute; see `Checked`."""

    kind = "check"

    def __init__(self, checked: Checked) -> None:
        vars(self).update(vars(checked))

    def to_json(self) -> dict[str, Any]:
        """The JSON object, as a new dict."""
        return layout.strict_json({"kind": self.kind, **asdict(self)})[0]

    def __str__(self) -> str:
        return report.as_text(self._sections())

    def _repr_html_(self) -> str:
        return report.as_html(self._sections())

    def __repr__(self) -> str:
        return f"<Check: {'ready to run' if self.refusal is None else 'the test cannot be run'}>"

    def _sections(self) -> list[Section]:
        sections = [
            Section(self.title or "Check", list(self._outcome())),
            Section("Warnings", [(warning,) for warning in self.warnings]),
            *(self._yields(name, channel) for name, channel in self.channels.items()),
            self._fit(),
        ]
        return [section for section in sections if section.rows]

    def _outcome(self) -> Iterator[Row]:
        if self.refusal is not None:
            yield "cannot be run", self.refusal
        else:
            yield "statistic", f"{self.statistic}, {self.tail} tail"
            if self.null:
                yield "null", ", ".join(f"{name} = {value:g}" for name, value in self.null.items())
            yield "ensemble", str(self.ensemble)
            yield "observed", "nothing" if self.observed is None else number(self.observed, 6)
        if self.p_asymptotic is not None:
            z = "" if self.z_asymptotic is None else f"  (z = {self.z_asymptotic:z.2f})"
            yield "asymptotic " + "local " * bool(self.searched) + "p", number(self.p_asymptotic) + z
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
        if (others := len(self.parameters) - len(notable)) == 0:
            return section
        return replace(
            section, rows=[*section.rows, (f"{others:,} others", "", "", "", "pulled less than 1")]
        )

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
