"""The result of a scan. docs/scans.md describes its directory."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import ROUND_FLOOR
from functools import cached_property
from typing import Any, ClassVar, Self, SupportsIndex

import numpy as np

from rootpval._util.arrays import Floats
from rootpval._util.names import identifiers
from rootpval.errors import InputError, suggestion
from rootpval.results import report
from rootpval.results.base import OBJECTS
from rootpval.results.grid import bin_edges, grid, rows_per_point
from rootpval.results.report import Row, Section, check_section, label, probability, z_beside
from rootpval.results.run import PValue, Result
from rootpval.rootio.result_reading import Stored, described
from rootpval.rootio.result_writing import Objects, with_errors

# The quantiles of CLs over toys of the null, from -2 to +2 standard deviations.
BANDS = tuple(f"cls_expected_{band}" for band in ("m2", "m1", "median", "p1", "p2"))
GOOD, BOUND, REFUSED = range(3)
# Keys of the points that are gathered into maps. Each has a key NAME_error too.
_MEASURED = ("p", "z", "p_alternative", "cls")
_LISTED_POINTS, _LISTED_OF_MANY = 25, 10


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Scan(PValue):
    """What a scan found. Its p is the global one. docs/scans.md has the keys.

    Attributes
    ----------
    results
        By point. None where it failed.
    bands : (points, 2, 5)
        The expected CLs quantiles and their errors. NaN where there are none.
    """

    kind: ClassVar[str] = "scan"

    axes: dict[str, list[float]]
    best_point: dict[str, float] | None = None
    confidence_level: float
    nulls: int
    global_toys: int = 0
    failures: list[dict[str, Any]] = field(default_factory=list)
    results: list[Result | None] = field(metadata=OBJECTS)
    bands: Floats = field(metadata=OBJECTS)

    @cached_property
    def maps(self) -> dict[str, Floats]:
        """Each quantity that some point has, with a dimension for each axis. NaN marks a missing value."""
        names = ["observed", "p_asymptotic", *(name + end for name in _MEASURED for end in ("", "_error"))]
        columns = np.array([[getattr(r, name, None) for r in self.results] for name in names], dtype=float)
        found = dict(zip(names, columns, strict=True))
        for band, name in enumerate(BANDS):
            found[name], found[f"{name}_error"] = self.bands[:, :, band].T
        status = [REFUSED if r is None else BOUND if r.p_is_bound else GOOD for r in self.results]
        found["status"], shape = np.array(status, dtype=float), [len(values) for values in self.axes.values()]
        return {name: values.reshape(shape) for name, values in found.items() if not np.isnan(values).all()}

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
        if (result := self.results[index]) is None:
            failure = next(failure for failure in self.failures if failure["index"] == index)
            raise InputError(f"The point {label(failure['point'])} failed: {failure['error']}")
        return replace(result, behaviour=self.behaviour)  # It is stored once for all points.

    def stamped(self, stamp: Mapping[str, Any]) -> Self:
        return replace(self, **stamp, results=[result and result.stamped(stamp) for result in self.results])

    def slimmed(self, earlier: Sequence[Self]) -> Self:
        results, most = list(self.results), rows_per_point(len(self.results))
        for index, result in enumerate(results):
            if result is not None and earlier:
                before = [other for scan in earlier if (other := scan.results[index]) is not None]
                results[index] = replace(result.slimmed(before, most), analysis=earlier[0].analysis)
        return replace(self, results=results)

    def _keys(self) -> dict[str, Any]:
        columns = {name: values.ravel().tolist() for name, values in self.maps.items()}
        maps = {name: [None if math.isnan(v) else v for v in values] for name, values in columns.items()}
        return super()._keys() | {"maps": maps | {"status": [int(status) for status in columns["status"]]}}

    def _layout(self) -> tuple[Objects, dict[str, Any]]:
        points = grid(self.axes)
        varied = {name: values for name, values in self.axes.items() if len(values) > 1}
        shown: Mapping[str, Sequence[float]] = varied or dict([next(iter(self.axes.items()))])
        if len(shown) > 2:
            shown = {"point": range(len(points))}
        axes = [(name, bin_edges(values)) for name, values in shown.items()]
        shape = [len(values) for values in shown.values()]
        objects: Objects = {}
        for name in (name for name in self.maps if not name.endswith("_error")):
            # ROOT cannot draw NaN, so a missing value is one that claims nothing.
            values = np.nan_to_num(self.maps[name], nan=0.0 if name in ("z", "observed") else 1.0)
            errors = np.nan_to_num(self.maps.get(f"{name}_error", np.zeros_like(values)))
            values, errors = np.pad(values.reshape(shape), 1), np.pad(errors.reshape(shape), 1)
            objects |= with_errors(f"scan/{name}", name, axes, values, errors, len(points))
        branches = identifiers("at_", self.axes)
        table = {branch: np.array([point[name] for point in points]) for name, branch in branches.items()}
        table |= {name: values.ravel() for name, values in self.maps.items()}
        objects["scan/table"] = table | {"status": table["status"].astype(np.int32)}
        for index, result in enumerate(self.results):
            if result is not None:
                objects |= {f"scan/points/{index}/{name}": item for name, item in result.objects().items()}
        return objects, {}

    @classmethod
    def _read_layout(cls, stored: Stored) -> dict[str, Any]:
        maps, folder = stored.summary["maps"], stored.directory["scan/points"]
        stored.refuse_added("scan/table", len(maps["status"]))
        answered = [index for index, status in enumerate(maps["status"]) if status != REFUSED]
        found = {index: Result.read(described(folder[str(index)])) for index in answered}
        results = [found.get(index) for index in range(len(maps["status"]))]
        bands = [[maps.get(name + end, [None] * len(results)) for name in BANDS] for end in ("", "_error")]
        return {"results": results, "bands": np.array(bands, dtype=float).transpose(2, 0, 1)}

    @property
    def headline(self) -> str:
        found = ("" if self.p_is_bound else "= ") + probability(self.p, self.p_error, self.p_is_bound)
        outcome = "no global p-value" if self.p is None else f"global p {found}"
        return f"{len(self.results):,} points, {outcome}"

    def _sections(self) -> list[Section]:
        outcome = Section(self.title or "Scan", list(self._outcome()))
        return [outcome, self._table(), Section("Toys", list(self._toys())), check_section(self.checks)]

    def _outcome(self) -> Iterator[Row]:
        yield "statistic", f"{self.statistic}, {self.tail} tail"
        for name, values in self.axes.items():
            span = f"{len(values):,} values from {values[0]:g} to {values[-1]:g}"
            yield name, span if len(values) > 1 else f"{values[0]:g}"
        if self.best_point is not None:
            yield "most significant", label(self.best_point)
            local = probability(self.p_local, self.p_local_error, self.p_local_is_bound)
            yield "local p", local + z_beside(self.z_local, self.p_local_is_bound)
        found = probability(self.p, self.p_error, self.p_is_bound) + z_beside(self.z, self.p_is_bound)
        yield "global p", f"none: {self.reason}" if self.p is None else found
        if self.trials_factor is not None:
            yield "trials factor", report.number(self.trials_factor)
        level = self.confidence_level
        for text, name in (("excluded", "cls"), ("expected to be excluded", "cls_expected_median")):
            if name in self.maps:
                count = np.count_nonzero(self.maps[name] < 1 - level)
                yield text, f"{count:,} of {len(self.results):,} points, at {100 * level:g}% CL"

    def _table(self) -> Section:
        columns, points = {name: values.ravel() for name, values in self.maps.items()}, grid(self.axes)
        shown, heading = np.flatnonzero(columns["status"] != REFUSED), "Points"
        if len(points) > _LISTED_POINTS:
            order = np.argsort(columns["p"][shown], kind="stable") if "p" in columns else slice(0)
            shown, heading = shown[order][:_LISTED_OF_MANY], "The most significant points"

        def cell(name: str, index: SupportsIndex) -> str:
            value = float(columns[name][index])
            error = float(columns[f"{name}_error"][index]) if f"{name}_error" in columns else None
            if math.isnan(value):
                return "-"
            is_bound = getattr(self.results[index], f"{'p' if name == 'z' else name}_is_bound", False)
            if name == "z":
                return f"> {report.outwards(value, ROUND_FLOOR)}" if is_bound else f"{value:z.2f}"
            return probability(value, error, is_bound)

        titles = {"observed": "observed", "p": "local p", "z": "z", "cls": "CLs", BANDS[2]: "expected CLs"}
        names = [name for name in titles if name in columns]
        rows = [(*(f"{v:g}" for v in points[i].values()), *(cell(name, i) for name in names)) for i in shown]
        return Section(heading, rows if names else [], (*self.axes, *map(titles.__getitem__, names)))

    def _toys(self) -> Iterator[Row]:
        yield "null", "the same at every point" if self.nulls == 1 else f"{self.nulls:,} different ones"
        yield "generated", f"{self.toys:,} for the points"
        if self.method is not None:
            yield "global p", f"{self.method}. {self.reason}"
        yield from self._work()
