"""The directory of a scan. docs/scans.md describes it."""

import dataclasses
from typing import Any

import numpy as np

from rootpval._util.arrays import Floats
from rootpval._util.names import identifiers
from rootpval.errors import InputError
from rootpval.inference.scans.findings import BANDS, ScanFindings, ScanSummary, bin_edges, grid
from rootpval.io.output import Objects, run_objects, with_errors, with_summary
from rootpval.io.stored import Stored, described, read_findings


def _map_axes(summary: ScanSummary, points: int) -> list[tuple[str, Floats]]:
    varied = {name: values for name, values in summary.axes.items() if len(values) > 1}
    if len(varied) > 2:
        return [("point", bin_edges(range(points)))]
    shown = varied or dict(list(summary.axes.items())[:1])
    return [(name, bin_edges(values)) for name, values in shown.items()]


def scan_objects(findings: ScanFindings, keys: dict[str, Any]) -> Objects:
    """`keys` is the JSON object."""
    summary, columns, count = findings.summary, findings.columns(), len(findings.points)
    axes = _map_axes(summary, count)
    shape = [len(edges) - 1 for _, edges in axes]
    objects: Objects = {}
    for name in (name for name in columns if not name.endswith("_error")):
        # ROOT cannot draw NaN, so a missing value is one that claims nothing.
        neutral = 0.0 if name in ("z", "observed") else 1.0
        values = np.nan_to_num(columns[name], nan=neutral).reshape(shape)
        errors = np.nan_to_num(columns.get(f"{name}_error", np.zeros(count))).reshape(shape)
        objects |= with_errors(f"scan/{name}", name, axes, np.pad(values, 1), np.pad(errors, 1), count)
    points = grid(summary.axes)
    coordinates = {
        branch: np.array([point[name] for point in points])
        for name, branch in identifiers("at_", summary.axes).items()
    }
    objects["scan/table"] = coordinates | columns | {"status": columns["status"].astype(np.int32)}
    for index, point in enumerate(findings.points):
        if point is not None:
            objects |= {f"scan/points/{index}/{name}": item for name, item in run_objects(point).items()}
    return with_summary(objects, keys)


def read_scan(stored: Stored) -> ScanFindings:
    known = {field.name for field in dataclasses.fields(ScanSummary)}
    summary = ScanSummary(**{key: value for key, value in stored.summary.items() if key in known})
    count, failed = len(grid(summary.axes)), {failure["index"] for failure in summary.failures}
    if stored.directory["scan/table"].num_entries != count:
        raise InputError(
            "scan/table no longer matches the summary. If hadd made this file, its probabilities are wrong: "
            "use rootpval merge on the parts."
        )
    folder = stored.directory["scan/points"]
    points = [None if i in failed else read_findings(described(folder[str(i)])) for i in range(count)]
    maps, missing = stored.summary["maps"], np.full(count, np.nan)
    bands = [[maps.get(name + end, missing) for name in BANDS] for end in ("", "_error")]
    return ScanFindings(summary, points, np.array(bands, dtype=float).transpose(2, 0, 1))
