"""The result of a sensitivity."""

import math
from typing import Any, ClassVar

from rootpval.inference.limits.sensitivity import SensitivitySummary
from rootpval.results.account import BANDS, AccountedAnswer
from rootpval.results.report import Row, Section, number, with_error


class Sensitivity(AccountedAnswer, SensitivitySummary):
    """Every key of its JSON object is a read-only attribute; see `SensitivitySummary`."""

    kind: ClassVar[str] = "sensitivity"
    curve_key: ClassVar[str] = "curve"

    @property
    def headline(self) -> str:
        """The outcome in a few words."""
        if self.expected:
            return f"median significance {_significance(self.expected[2])}"
        return ", ".join(f"{row['z']:g} sigma: y {self._reach(row)}" for row in self.thresholds)

    def _reach(self, row: dict[str, Any]) -> str:
        side = ">" if self.tail == "right" else "<"
        if row["is_bound"]:
            return f"{side} {number(row['y'], 6)} (bound)"
        return f"{side}= {_value(row)}"

    def _sections(self) -> list[Section]:
        outcome: list[Row] = [("statistic", f"{self.statistic}, {self.tail} tail")]
        if self.expected:
            outcome.append(("median significance", _significance(self.expected[2])))
        if self.z_asymptotic is not None:
            outcome.append(("asymptotic median", number(self.z_asymptotic, 4)))
        thresholds: list[Row] = [
            (
                f"{row['z']:g} sigma",
                self._reach(row),
                with_error(row["p"], row["p_error"]),
                number(row["y_asymptotic"], 4),
                with_error(row["power"], row["power_error"]),
            )
            for row in self.thresholds
        ]
        expected = [
            (name, _value(row), _significance(row)) for name, row in zip(BANDS, self.expected, strict=False)
        ]
        return self._with_account(
            [
                Section(self.title or "Sensitivity", outcome),
                Section("Thresholds", thresholds, ("", "y", "p there", "asymptotic y", "power")),
                Section("Expected under the alternative", expected, ("", "y", "z")),
            ]
        )

    def __repr__(self) -> str:
        return f"<Sensitivity: {self.headline}>"


def _value(row: dict[str, Any]) -> str:
    exact = row["y_error"] <= 1e-7 * abs(row["y"])
    return number(row["y"], 7) if exact else with_error(row["y"], row["y_error"])


def _significance(row: dict[str, Any]) -> str:
    if row["z"] is None:
        return "unknown" if row["is_bound"] else "none (p = 1)"
    if row["is_bound"]:
        return f"> {math.floor(100 * row['z']) / 100:g} (lower bound)"
    return with_error(row["z"], row["z_error"])
