"""The result of a scan."""

import math
from collections.abc import Iterable, Iterator
from decimal import ROUND_CEILING
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from rootpval._util.arrays import Floats
from rootpval.errors import InputError, suggestion
from rootpval.inference.scans.findings import BANDS, BOUND, FAILED, ScanFindings, ScanSummary, grid, label
from rootpval.inference.scans.merging import merge_scans
from rootpval.results import report
from rootpval.results.base import Answer
from rootpval.results.report import Row, Section
from rootpval.results.run import Result

if TYPE_CHECKING:
    from rootpval.io.output import Objects
    from rootpval.io.stored import Stored

_LISTED_POINTS = 25
_LISTED_OF_MANY = 10


class Scan(Answer, ScanSummary):
    """What a scan found. Every key of its JSON object is a read-only attribute; see `ScanSummary`.

    Attributes
    ----------
    maps
        By name, such as `p`, `cls` or `cls_expected_median`, an array with one dimension for each of
        `axes`. NaN marks a missing value.
    findings
        Everything as plain arrays.
    """

    kind: ClassVar[str] = "scan"
    findings: ScanFindings
    maps: dict[str, Floats]

    def __init__(self, findings: ScanFindings) -> None:
        shape = [len(values) for values in findings.summary.axes.values()]
        maps = {name: values.reshape(shape) for name, values in findings.columns().items()}
        vars(self).update(vars(findings.summary), findings=findings, maps=maps)

    def at(self, /, **point: float) -> Result:
        """The result of one point. Values need to match the grid to six digits."""
        for name in point.keys() - self.axes.keys():
            raise InputError(f"The scan has no axis {name!r}. {suggestion(name, self.axes)}")
        index = 0
        for name, values in self.axes.items():
            if name not in point and len(values) > 1:
                raise InputError(f"A point of this scan needs a value of {name!r}.")
            wanted = point.get(name, values[0])
            position = int(np.abs(np.subtract(values, wanted)).argmin())
            if not math.isclose(values[position], wanted, rel_tol=1e-5, abs_tol=1e-9 * np.ptp(values)):
                raise InputError(f"{name} = {wanted:g} is not on the grid. {values[position]:g} is nearest.")
            index = index * len(values) + position
        if (findings := self.findings.points[index]) is None:
            failure = next(failure for failure in self.failures if failure["index"] == index)
            raise InputError(f"The point {label(failure['point'])} failed: {failure['error']}")
        return Result(findings)

    def _keys(self) -> dict[str, Any]:
        stated = {"kind": self.kind, "format_version": self.format_version, **vars(self.findings.summary)}
        columns = {name: values.ravel().tolist() for name, values in self.maps.items()}
        maps = {name: [None if math.isnan(v) else v for v in values] for name, values in columns.items()}
        return stated | {"maps": maps | {"status": [int(status) for status in columns["status"]]}}

    def _objects(self) -> "Objects":
        from rootpval.io.scan_file import scan_objects

        return scan_objects(self.findings, self._keys())

    @classmethod
    def from_stored(cls, stored: "Stored") -> Self:
        from rootpval.io.scan_file import read_scan

        return cls(read_scan(stored))

    @classmethod
    def merged(cls, named_parts: Iterable[tuple[str, Self]]) -> Self:
        return cls(merge_scans((name, part.findings) for name, part in named_parts))

    def __repr__(self) -> str:
        outcome = "no global p-value" if self.p is None else f"global p {self._p(self.p_is_bound)}"
        return f"<Scan: {len(self.findings.points):,} points, {outcome}>"

    def _p(self, bound: bool) -> str:
        return ("" if bound else "= ") + _p_value(self.p, self.p_error, bound)

    def _sections(self) -> list[Section]:
        sections = [
            Section(self.title or "Scan", list(self._outcome())),
            Section("Warnings", [(warning,) for warning in self.warnings]),
            self._table(),
            Section("Toys", list(self._toys())),
        ]
        return [section for section in sections if section.rows]

    def _outcome(self) -> Iterator[Row]:
        yield "statistic", f"{self.statistic}, {self.tail} tail"
        for name, values in self.axes.items():
            span = f"{len(values):,} values from {values[0]:g} to {values[-1]:g}"
            yield name, span if len(values) > 1 else f"{values[0]:g}"
        if self.best_point is not None:
            yield "most significant", label(self.best_point)
            yield "local p", _p_value(self.p_local, self.p_local_error, self.p_local_is_bound, self.z_local)
        found = _p_value(self.p, self.p_error, self.p_is_bound, self.z)
        yield "global p", f"none: {self.reason}" if self.p is None else found
        if self.trials_factor is not None:
            yield "trials factor", report.number(self.trials_factor)
        for text, name in (("excluded", "cls"), ("expected to be excluded", "cls_expected_median")):
            if name in self.maps:
                count = np.count_nonzero(self.maps[name] < 1 - self.confidence_level)
                yield (
                    text,
                    f"{count:,} of {self.maps[name].size:,} points, at {100 * self.confidence_level:g}% CL",
                )

    def _table(self) -> Section:
        columns, points = self.findings.columns(), grid(self.axes)
        shown, heading = np.flatnonzero(columns["status"] != FAILED), "Points"
        if len(points) > _LISTED_POINTS:
            order = np.argsort(columns["p"][shown], kind="stable") if "p" in columns else slice(0)
            shown, heading = shown[order][:_LISTED_OF_MANY], "The most significant points"

        def cell(name: str, index: int) -> str:
            value = float(columns[name][index])
            error = float(columns[f"{name}_error"][index]) if f"{name}_error" in columns else None
            if math.isnan(value):
                return "-"
            if name in ("p", "z") and columns["status"][index] == BOUND:
                return _p_value(value, None, True) if name == "p" else f"> {value:.2f}"
            return f"{value:z.2f}" if name == "z" else report.with_error(value, error)

        titles = {"observed": "observed", "p": "local p", "z": "z", "cls": "CLs", BANDS[2]: "expected CLs"}
        names = [name for name in titles if name in columns]
        rows = [
            (*(f"{v:g}" for v in points[i].values()), *(cell(name, i) for name in names))
            for i in shown.tolist()
        ]
        return Section(heading, rows if names else [], (*self.axes, *map(titles.__getitem__, names)))

    def _toys(self) -> Iterator[Row]:
        yield "ensemble", self.ensemble
        yield "null", "the same at every point" if self.nulls == 1 else f"{self.nulls:,} different ones"
        yield "generated", f"{self.toys:,} for the points"
        if self.method is not None:
            yield "global p", f"{self.method}. {self.reason}"
        yield "evaluations", f"{self.evaluations:,}"
        yield "failed fits", f"{self.failed_fits:,}"
        yield "seed", str(self.seed) + (f" and {len(self.seeds) - 1:,} more" if len(self.seeds) > 1 else "")


def _p_value(p: float | None, error: float | None, bound: bool, z: float | None = None) -> str:
    if p is not None and bound:
        return f"< {report.outwards(p, ROUND_CEILING)}" + ("" if z is None else f"  (z > {z:.2f})")
    return report.with_error(p, error) + ("" if z is None else f"  (z = {z:z.2f})")
