"""The result of a limit."""

from typing import ClassVar

from rootpval.inference.limits.cls import MEDIAN
from rootpval.inference.limits.limit import LimitSummary
from rootpval.results.account import BANDS, AccountedAnswer
from rootpval.results.report import Row, Section, number, with_error


class Limit(AccountedAnswer, LimitSummary):
    """A CLs upper limit. Every key of its JSON object is a read-only attribute; see `LimitSummary`."""

    kind: ClassVar[str] = "limit"
    curve_key: ClassVar[str] = "points"

    @property
    def headline(self) -> str:
        """The outcome in a few words."""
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
        bands = zip(BANDS, self.expected, self.expected_error, self.expected_asymptotic, strict=True)
        expected = [(name, with_error(x, error), number(formula, 4)) for name, x, error, formula in bands]
        return self._with_account(
            [
                Section(self.title or "Limit", outcome),
                Section("Expected limit", expected, ("", "toys", "asymptotic")),
            ]
        )

    def __repr__(self) -> str:
        return f"<Limit: {self.headline}>"
