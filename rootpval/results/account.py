"""What limits and sensitivities share: a JSON object that holds it all, and a tree of its curve."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from rootpval.inference.limits.ledger import Account
from rootpval.results import report
from rootpval.results.base import Answer

if TYPE_CHECKING:
    from rootpval.io.output import Objects
    from rootpval.io.stored import Stored

BANDS = ("-2 sigma", "-1 sigma", "median", "+1 sigma", "+2 sigma")


class AccountedAnswer(Answer, Account):
    """Its attributes are the fields of a summary, which a subclass also derives from."""

    # The key that lists the rows of the curve, and the name of their tree.
    curve_key: ClassVar[str]

    def __init__(self, summary: Account | Mapping[str, Any]) -> None:
        keys = summary if isinstance(summary, Mapping) else vars(summary)
        vars(self).update({field.name: keys[field.name] for field in dataclasses.fields(self)})

    def _keys(self) -> dict[str, Any]:
        return {"kind": self.kind, "format_version": self.format_version, **vars(self)}

    def _objects(self) -> "Objects":
        from rootpval.io.output import with_summary

        tree: dict[str, Any] = {}
        for name, column in columns(getattr(self, self.curve_key)).items():
            parts = {f"{name}_{i}": part for i, part in enumerate(column.T)} if column.ndim > 1 else {}
            tree |= parts or {name: column}
        return with_summary({self.curve_key: tree} if tree else {}, self._keys())

    @classmethod
    def from_stored(cls, stored: "Stored") -> Self:
        return cls(stored.summary)

    def _with_account(self, sections: list[report.Section]) -> list[report.Section]:
        refitted = f" ({self.refitted:,} refitted with Minuit)" * bool(self.refitted)
        toys: list[report.Row] = [
            ("methods", ", ".join(self.methods)),
            ("ensemble", self.ensemble),
            ("fitter", self.fitter),
            ("generated", f"{self.toys:,}"),
            ("evaluations", f"{self.evaluations:,}"),
            ("failed fits", f"{self.failed_fits:,}{refitted}"),
            ("seed", str(self.seed)),
        ]
        warnings = report.Section("Warnings", [(warning,) for warning in self.warnings])
        return [section for section in (*sections, warnings, report.Section("Toys", toys)) if section.rows]


def columns(rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """An array for each key of the rows, with NaN for None."""
    return {key: np.array([row[key] for row in rows], dtype=np.float64) for key in (rows[0] if rows else ())}
