"""The result of a run."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from rootpval._util.arrays import Floats
from rootpval.inference.findings import Distribution, Findings, Summary
from rootpval.inference.merging import merge_findings
from rootpval.io import layout
from rootpval.results import report
from rootpval.results.base import Answer

if TYPE_CHECKING:
    import hist

    from rootpval.io.output import Objects
    from rootpval.io.stored import Stored


class Result(Answer, Summary):
    """What a run found. Every key of its JSON object is a read-only attribute; see `Summary`.

    Attributes
    ----------
    findings
        Everything as plain arrays, with the spectra and a row per toy. Errors below 1e-154, whose
        squares a histogram cannot hold, are exact there.
    """

    kind: ClassVar[str] = layout.RUN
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

    def _keys(self) -> dict[str, Any]:
        return layout.summary_object(self.findings.summary)

    def _objects(self) -> "Objects":
        from rootpval.io.output import run_objects

        return run_objects(self.findings)

    def _sections(self) -> list[report.Section]:
        return report.run_report(self)

    @classmethod
    def from_stored(cls, stored: "Stored") -> Self:
        from rootpval.io.stored import read_findings

        return cls(read_findings(stored))

    @classmethod
    def merged(cls, named_parts: Iterable[tuple[str, Self]]) -> Self:
        return cls(merge_findings((name, part.findings) for name, part in named_parts))

    def __repr__(self) -> str:
        return f"<Result: {report.headline(self)}>"


def _probabilities(found: Distribution) -> "hist.Hist[Any]":
    return _histogram(found.edges, found.probabilities, found.errors)


def _histogram(edges: Floats, values: Floats, errors: Floats) -> "hist.Hist[Any]":
    import hist

    histogram = hist.Hist(hist.axis.Variable(edges, name="y"), storage=hist.storage.Weight())
    with np.errstate(under="ignore"):
        histogram[...] = np.stack([values, np.square(errors)], axis=-1)
    return histogram
