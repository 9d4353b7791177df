"""The result of a limit."""

import math
from dataclasses import dataclass, field
from typing import Any, ClassVar

from rootpval.results.base import TALLIES, Inversion, tree_of
from rootpval.results.report import BAND_NAMES, Row, Section, number, with_error
from rootpval.rootio.result_writing import Objects
from rootpval.toys.estimate import Estimate
from rootpval.toys.tuning import MEDIAN

# The curves of CLs are the five expected ones, and then this.
OBSERVED = 5


@dataclass(frozen=True)
class ClsPoint:
    """What the toys gave at one tested value. None stands for what they did not measure.

    Attributes
    ----------
    curves
        CLs of each curve.
    aim
        The curve that the toys were drawn for.
    observed, clsb, clb
        The statistic of the data, and the two parts of its CLs.
    """

    value: float
    curves: list[Estimate | None]
    aim: int | None = None
    observed: float | None = None
    clsb: Estimate | None = None
    clb: Estimate | None = None


@dataclass(frozen=True)
class ClsScan:
    """All the tested values.

    Attributes
    ----------
    reach
        The largest distance from the null that may be tested.
    beyond
        The warning about limits that lie further out, with {} where it names them.
    """

    points: list[ClsPoint] = field(default_factory=list)
    reach: float = math.inf
    beyond: str = ""


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Limit(Inversion):
    """A CLs upper limit. One that does not apply or was not found is None. docs/limits.md has the keys."""

    kind: ClassVar[str] = "limit"

    parameter: str
    null_value: float
    observed: float | None = None
    confidence_level: float
    upper_limit: float | None
    upper_limit_error: float | None
    upper_limit_asymptotic: float | None
    expected: list[float | None]
    expected_error: list[float | None]
    expected_asymptotic: list[float | None]
    points: list[dict[str, Any]]
    tallies: ClsScan = field(default=ClsScan(), metadata=TALLIES)

    def _layout(self) -> tuple[Objects, dict[str, Any]]:
        return tree_of("points", self.points), {}

    @property
    def headline(self) -> str:
        level = f"at {100 * self.confidence_level:.10g}% CL"
        if self.upper_limit is not None:
            return f"{self.parameter} < {with_error(self.upper_limit, self.upper_limit_error)} {level}"
        if self.expected[MEDIAN] is None or any(point["observed"] is not None for point in self.points):
            return f"no limit on {self.parameter} {level}"
        median = with_error(self.expected[MEDIAN], self.expected_error[MEDIAN])
        return f"expected {self.parameter} < {median} {level}"

    def _sections(self) -> list[Section]:
        outcome: list[Row] = [("limit", self.headline), ("method", f"CLs with {self.statistic}")]
        if self.upper_limit_asymptotic is not None:
            outcome.append(("asymptotic limit", number(self.upper_limit_asymptotic, 4)))
        bands = zip(BAND_NAMES, self.expected, self.expected_error, self.expected_asymptotic, strict=True)
        expected = [(name, with_error(x, error), number(formula, 4)) for name, x, error, formula in bands]
        table = Section("Expected limit", expected, ("", "toys", "asymptotic"))
        return [Section(self.title or "Limit", outcome), table, self._toy_section()]
