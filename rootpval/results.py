"""The result of a run, and reading and merging results."""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from rootpval import report
from rootpval.arrays import Floats
from rootpval.errors import InputError
from rootpval.inference.findings import Distribution, Findings, Summary
from rootpval.inference.merging import merge_findings
from rootpval.io import layout

if TYPE_CHECKING:
    import hist


class Result(Summary):
    """What a run found. Every key of its JSON object is a read-only attribute; see `Summary`.

    Attributes
    ----------
    findings
        Everything as plain arrays, with the spectra and a row per toy. Errors below 1e-154, whose
        squares a histogram cannot hold, are exact there.
    """

    kind: ClassVar[str] = layout.RUN
    format_version: ClassVar[int] = layout.FORMAT_VERSION
    findings: Findings

    def __init__(self, findings: Findings) -> None:
        vars(self).update(vars(findings.summary), findings=findings)

    @property
    def y_null(self) -> "hist.Hist[Any]":
        """Probability per bin of the statistic under the null, with variances and flow bins."""
        return _probabilities(self.findings.y_null)

    @property
    def y_alternative(self) -> "hist.Hist[Any] | None":
        """As `y_null`, under the alternative if there is one."""
        found = self.findings.y_alternative
        return None if found is None else _probabilities(found)

    @property
    def y_null_fixed(self) -> "hist.Hist[Any] | None":
        """As `y_null`, at fixed nuisance parameters. Only the prior ensemble has it."""
        found = self.findings.y_null_fixed
        return None if found is None else _probabilities(found)

    @property
    def y_tail(self) -> "hist.Hist[Any]":
        """The null's tail probability at the low edge of each bin, the overflow included."""
        found = self.findings.y_null
        return _histogram(found.edges, np.r_[0.0, found.tail], np.r_[0.0, found.tail_errors])

    def to_json(self) -> dict[str, Any]:
        """The JSON object, as a new dict. NaN and infinities, which JSON lacks, become None."""
        return layout.strict_json(layout.summary_object(self.findings.summary))[0]

    def write(self, target: Any) -> None:
        """Write a ROOT file at a path, or into an open uproot directory.

        An existing file is replaced only if it holds nothing but a result, and stays whole on a failure.
        """
        from rootpval.io import output

        output.write_objects(target, output.run_objects(self.findings))

    def __str__(self) -> str:
        return report.as_text(report.run_report(self))

    def __repr__(self) -> str:
        return f"<Result: {report.headline(self)}>"

    def _repr_html_(self) -> str:
        return report.as_html(report.run_report(self))


def _probabilities(found: Distribution) -> "hist.Hist[Any]":
    return _histogram(found.edges, found.probabilities, found.errors)


def _histogram(edges: Floats, values: Floats, errors: Floats) -> "hist.Hist[Any]":
    import hist

    histogram = hist.Hist(hist.axis.Variable(edges, name="y"), storage=hist.storage.Weight())
    with np.errstate(under="ignore"):
        histogram[...] = np.stack([values, np.square(errors)], axis=-1)
    return histogram


def read_result(source: Any) -> Result:
    """Read what `Result.write` wrote, from a path or an open uproot directory."""
    from rootpval.io.stored import read_findings, reading

    with reading(source) as stored:
        return Result(read_findings(stored))


def merge(parts: Iterable[Any]) -> Result:
    """Combine runs of one analysis that have different seeds.

    Parameters
    ----------
    parts
        Results, paths or open uproot directories. Files are read one at a time.

    Raises
    ------
    InputError
        If two parts share a seed, or differ in anything but their toys.
    """
    if isinstance(parts, str | os.PathLike | Result):
        raise InputError("merge takes a list of results or paths.")
    return Result(merge_findings(_named(number, part) for number, part in enumerate(parts, 1)))


def _named(number: int, part: Any) -> tuple[str, Findings]:
    name = repr(os.fspath(part)) if isinstance(part, str | os.PathLike) else f"part {number}"
    return name, (part if isinstance(part, Result) else read_result(part)).findings
