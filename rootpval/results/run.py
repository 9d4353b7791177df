"""The result of a run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from decimal import ROUND_FLOOR
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from rootpval._util import sizes
from rootpval._util.arrays import Floats
from rootpval.results import report
from rootpval.results.arrays import RunArrays
from rootpval.results.base import OBJECTS, TALLIES, ToyResult
from rootpval.results.report import Row, Section, number, probability, with_error, z_beside
from rootpval.rootio.result_reading import Stored
from rootpval.rootio.result_writing import Objects
from rootpval.toys.checks import Checks, failed
from rootpval.toys.measurement import Distribution, Measurement
from rootpval.toys.tuning import BOUND_CONFIDENCE

if TYPE_CHECKING:
    import hist


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class PValue(ToyResult):
    """The keys that runs and scans share. `tallies` holds, by name, the measurements behind them."""

    tail: str
    p: float | None = None
    p_error: float | None = None
    p_is_bound: bool = False
    z: float | None = None
    z_error: float | None = None
    p_local: float | None = None
    p_local_error: float | None = None
    p_local_is_bound: bool = False
    z_local: float | None = None
    z_local_error: float | None = None
    trials_factor: float | None = None
    method: str | None = None
    reason: str = ""
    checks: Checks = field(default_factory=dict)
    tallies: dict[str, Measurement] = field(default_factory=dict, metadata=TALLIES)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Result(PValue):
    """What a run found. docs/output.md has the keys. `findings` holds its distributions, spectra and toys."""

    kind: ClassVar[str] = "run"

    p_partial: float | None = None
    p_partial_error: float | None = None
    p_alternative: float | None = None
    p_alternative_error: float | None = None
    p_alternative_is_bound: bool = False
    cls: float | None = None
    cls_error: float | None = None
    cls_is_bound: bool = False
    p_asymptotic: float | None = None
    z_asymptotic: float | None = None
    degrees_of_freedom: int | None = None
    one_sided: bool | None = None
    observed: float | None = None
    statistic_options: dict[str, Any] = field(default_factory=dict)
    proposal: str = "auto"
    fitter: str = "auto"
    toys_per_draw: int = 1
    tail_toys: int | None = None
    effective_toys: float | None = None
    parameters: dict[str, dict[str, Any]] = field(default_factory=dict)
    point: dict[str, float] = field(default_factory=dict)
    toys_tree_complete: bool = True
    findings: RunArrays = field(metadata=OBJECTS)

    @property
    def y_null(self) -> "hist.Hist[Any]":
        """Probability per bin of the statistic under the null, with variances and flow bins."""
        found = self.findings.y_null
        return _histogram(found.edges, found.probabilities, found.errors)

    @property
    def y_alternative(self) -> "hist.Hist[Any] | None":
        """As `y_null`, under the alternative if there is one."""
        return _probabilities(self.findings.y_alternative)

    @property
    def y_null_fixed(self) -> "hist.Hist[Any] | None":
        """As `y_null`, at fixed nuisance parameters. Only the prior ensemble has it."""
        return _probabilities(self.findings.y_null_fixed)

    @property
    def y_tail(self) -> "hist.Hist[Any]":
        """The null's tail probability at the low edge of each bin, the overflow included."""
        found = self.findings.y_null
        return _histogram(found.edges, np.r_[0.0, found.tail], np.r_[0.0, found.tail_errors])

    @property
    def sign(self) -> int:
        return 1 if self.tail == "right" else -1

    def slimmed(self, earlier: Sequence[Self], most_rows: int | None = None) -> Self:
        """With the rows of toys that still fit, and the spectra of the first part."""
        room = sizes.MAX_STORED_TOYS if most_rows is None else most_rows
        room -= sum(len(part.findings.rows.status) for part in earlier)
        rows, first = self.findings.rows, earlier[0] if earlier else self
        findings = replace(self.findings, rows=rows.first(max(room, 0)), channels=first.findings.channels)
        complete = self.toys_tree_complete and len(rows.status) <= room
        return replace(self, findings=findings, toys_tree_complete=complete)

    def _layout(self) -> tuple[Objects, dict[str, Any]]:
        return self.findings.layout(self.tail)

    @classmethod
    def _read_layout(cls, stored: Stored) -> dict[str, Any]:
        return {"findings": RunArrays.read(stored)}

    @property
    def headline(self) -> str:
        if self.p is None:
            return "no p-value"
        found = probability(self.p, self.p_error, self.p_is_bound)
        return f"p {found} (upper bound)" if self.p_is_bound else f"p = {found}"

    def _sections(self) -> list[Section]:
        return [
            Section(self.title or "Result", list(self._outcome())),
            Section("Toys", list(self._toys())),
            report.check_section(self.checks),
            report.parameter_section(self.parameters, self.analysis.get("test", {}).get("null", {})),
        ]

    def _outcome(self) -> Iterator[Row]:
        yield "statistic", f"{self.statistic}, {self.tail} tail"
        if self.point:
            yield "point", report.label(self.point)
        if self.observed is not None:
            yield "observed", number(self.observed, 10 if float(self.observed).is_integer() else 6)
        yield from self._p_value()
        if self.p_local is not None:
            yield "local p", with_error(self.p_local, self.p_local_error) + z_beside(self.z_local)
        if self.trials_factor is not None:
            yield "trials factor", number(self.trials_factor)
        if self.p_asymptotic is not None:
            name = "asymptotic p" if self.p_local is None else "asymptotic local p"
            yield name, number(self.p_asymptotic) + z_beside(self.z_asymptotic)
        if self.p_alternative is not None:
            clsb = probability(self.p_alternative, self.p_alternative_error, self.p_alternative_is_bound)
            yield "p of the alternative", clsb
        if self.cls is not None:
            yield "CLs", probability(self.cls, self.cls_error, self.cls_is_bound)
        if at_bound := [name for name, fitted in self.parameters.items() if fitted.get("at_bound")]:
            yield "fitted at a bound", ", ".join(at_bound)
        if names := failed(self.checks):
            yield "failed checks", ", ".join(names)

    def _p_value(self) -> Iterator[Row]:
        name = "p" if self.p_local is None else "global p"
        found = probability(self.p, self.p_error, self.p_is_bound)
        if self.p is None and self.p_partial is not None:
            part = with_error(self.p_partial, self.p_partial_error)
            yield name, "none: toys from one best fit reach only part of this tail. Use proposal = auto."
            yield "part reached", f"{part}  (not a p-value: p is larger)"
        elif self.p is None:
            yield name, "none: nothing was observed, so there are only distributions"
        elif self.p_is_bound:
            yield name, f"{found}  (upper bound, {BOUND_CONFIDENCE:.0%} confidence)"
            if self.z is not None:
                yield "z", f"> {report.outwards(self.z, ROUND_FLOOR)}  (lower bound)"
        else:
            yield name, found
            if self.z is not None:
                yield "z", with_error(self.z, self.z_error)

    def _toys(self) -> Iterator[Row]:
        yield "method", f"{self.method}: {self.reason}"
        reuse = f", {self.toys_per_draw:,} per draw of the nuisance parameters"
        yield "generated", f"{self.toys:,}{reuse if self.toys_per_draw > 1 else ''}"
        counts = [] if self.tail_toys is None else [f"{self.tail_toys:,}"]
        if self.effective_toys is not None:
            counts.append(f"effectively {self.effective_toys:,.{1 if self.effective_toys < 10 else 0}f}")
        if counts:
            yield "in the tail", ", ".join(counts)
        yield from self._work()
        if not self.toys_tree_complete:
            yield "stored rows", "only part of the toys"


def _probabilities(found: Distribution | None) -> "hist.Hist[Any] | None":
    return None if found is None else _histogram(found.edges, found.probabilities, found.errors)


def _histogram(edges: Floats, values: Floats, errors: Floats) -> "hist.Hist[Any]":
    import hist

    histogram = hist.Hist(hist.axis.Variable(edges, name="y"), storage=hist.storage.Weight())
    with np.errstate(under="ignore"):
        histogram[...] = np.stack([values, np.square(errors)], axis=-1)
    return histogram
