"""The result of a sensitivity."""

import math
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from rootpval._util.arrays import Floats
from rootpval.results.base import TALLIES, Inversion, tree_of
from rootpval.results.report import BAND_NAMES, Row, Section, number, with_error
from rootpval.rootio.result_writing import Objects
from rootpval.toys.estimate import TailCurve
from rootpval.toys.tuning import MEDIAN


@dataclass(frozen=True)
class Tails:
    """What the toys gave, for the signed statistic.

    Attributes
    ----------
    thresholds, quantiles
        The null's tail around each threshold, and around each quantile of the alternative.
    alternative
        Its plain toys in order, of which the share `failed` may belong anywhere.
    """

    thresholds: list[TailCurve] = field(default_factory=list)
    quantiles: list[TailCurve] = field(default_factory=list)
    alternative: Floats = field(default_factory=lambda: np.empty(0))
    failed: float = 0.0


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Sensitivity(Inversion):
    """Which values are 3 and 5 sigma, and what significance to expect. docs/limits.md has the keys."""

    kind: ClassVar[str] = "sensitivity"

    tail: str
    thresholds: list[dict[str, Any]]
    expected: list[dict[str, Any]]
    z_expected: float | None
    z_expected_error: float | None
    z_expected_is_bound: bool
    z_asymptotic: float | None
    curve: list[dict[str, Any]]
    tallies: Tails = field(default=Tails(), metadata=TALLIES)

    def _layout(self) -> tuple[Objects, dict[str, Any]]:
        return tree_of("curve", self.curve), {}

    @property
    def headline(self) -> str:
        if self.expected:
            return f"median significance {_significance(self.expected[MEDIAN])}"
        return ", ".join(f"{row['z']:g} sigma: y {self._reach(row)}" for row in self.thresholds)

    def _reach(self, row: dict[str, Any]) -> str:
        side = ">" if self.tail == "right" else "<"
        if row["is_bound"]:
            return f"{side} {number(row['y'], 6)} (bound)"
        return f"{side}= {_value(row)}"

    def _sections(self) -> list[Section]:
        outcome: list[Row] = [("statistic", f"{self.statistic}, {self.tail} tail")]
        if self.expected:
            outcome.append(("median significance", _significance(self.expected[MEDIAN])))
        if self.z_asymptotic is not None:
            outcome.append(("asymptotic median", number(self.z_asymptotic, 4)))
        thresholds: list[Row] = []
        for row in self.thresholds:
            p, power = with_error(row["p"], row["p_error"]), with_error(row["power"], row["power_error"])
            formula = number(row["y_asymptotic"], 4)
            thresholds.append((f"{row['z']:g} sigma", self._reach(row), p, formula, power))
        bands = zip(BAND_NAMES, self.expected, strict=False)
        expected: list[Row] = [(name, _value(row), _significance(row)) for name, row in bands]
        return [
            Section(self.title or "Sensitivity", outcome),
            Section("Thresholds", thresholds, ("", "y", "p there", "asymptotic y", "power")),
            Section("Expected under the alternative", expected, ("", "y", "z")),
            self._toy_section(),
        ]


def _value(row: dict[str, Any]) -> str:
    exact = row["y_error"] <= 1e-7 * abs(row["y"])
    return number(row["y"], 7) if exact else with_error(row["y"], row["y_error"])


def _significance(row: dict[str, Any]) -> str:
    if row["z"] is None:
        return "unknown" if row["is_bound"] else "none (p = 1)"
    if row["is_bound"]:
        return f"> {math.floor(100 * row['z']) / 100:g} (lower bound)"
    return with_error(row["z"], row["z_error"])
