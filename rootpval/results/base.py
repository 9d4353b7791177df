"""What results of every kind hold and can do, and the one way in which they are stored.

A field is a key of the JSON object unless it is marked. `TALLIES` marks what a merge needs, which is stored
under that name. `OBJECTS` marks what the kind lays out as histograms and trees.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Self

import numpy as np

from rootpval._util.behaviour import Behaviour
from rootpval._util.records import field_types, pack, unpack
from rootpval.results.report import Row, Section, as_html, as_text, shortened
from rootpval.results.strict_json import restore_non_finite, strict_json
from rootpval.rootio import FORMAT_VERSION
from rootpval.rootio.result_reading import Stored
from rootpval.rootio.result_writing import Objects, write_objects

TALLIES, OBJECTS = {"stored as": "tallies"}, {"stored as": "objects"}
_SHOWN_WARNINGS = 12


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Report(ABC):
    """Something to show. Every key of its JSON object is a read-only attribute."""

    kind: ClassVar[str]

    title: str = ""
    statistic: str
    warnings: list[str] = field(default_factory=list)

    @property
    @abstractmethod
    def headline(self) -> str:
        """The outcome in a few words."""

    @abstractmethod
    def _sections(self) -> list[Section]:
        """The outcome first."""

    def _keys(self) -> dict[str, Any]:
        return {"kind": self.kind} | {f.name: getattr(self, f.name) for f in fields(self) if not f.metadata}

    def to_json(self) -> dict[str, Any]:
        """The JSON object, as a new dict. NaN and infinities, which JSON lacks, become None."""
        return strict_json(self._keys())[0]

    def _shown(self) -> list[Section]:
        outcome, *rest = self._sections()
        warnings = Section("Warnings", shortened([(text,) for text in self.warnings], _SHOWN_WARNINGS))
        return [section for section in (outcome, warnings, *rest) if section.rows]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Report) and self.to_json() == other.to_json()

    def __str__(self) -> str:
        return as_text(self._shown())

    def _repr_html_(self) -> str:
        return as_html(self._shown())

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.headline}>"


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ToyResult(Report):
    """What toys gave. It can be stored, read back and merged. docs/output.md has the keys.

    Attributes
    ----------
    notes
        The warnings that do not follow from the tallies, each with the number of runs that gave it.
    behaviour
        Of users' code in the analysis. None if it was not stored.
    stated_observed
        The observed value, if it was given and did not come from the data.
    """

    format_version: ClassVar[int] = FORMAT_VERSION

    ensemble: str
    seed: int
    seeds: list[int]
    toys: int = 0
    evaluations: int = 0
    failed_fits: int = 0
    refitted: int = 0
    exploration: int = 0
    analysis: dict[str, Any] = field(default_factory=dict)
    inputs: dict[str, str] = field(default_factory=dict)
    version: str = ""
    notes: dict[str, int] = field(default_factory=dict, metadata=TALLIES)
    behaviour: Behaviour | None = field(default=None, metadata=TALLIES)
    stated_observed: float | None = field(default=None, metadata=TALLIES)

    @abstractmethod
    def _layout(self) -> tuple[Objects, dict[str, Any]]:
        """Its histograms and trees, and what `_read_layout` needs to know about them."""

    @classmethod
    def _read_layout(cls, stored: Stored) -> dict[str, Any]:
        """The fields marked `OBJECTS`."""
        return {}

    def noted(self, notes: Mapping[str, int]) -> Self:
        """With further notes, which come after its other warnings."""
        parts = len(self.seeds)
        counted = [f"In {count} of {parts} parts: {text}" for text, count in notes.items()]
        warnings = [*self.warnings, *(counted if parts > 1 else notes)]
        return replace(self, notes=self.notes | dict(notes), warnings=warnings)

    def stamped(self, stamp: Mapping[str, Any]) -> Self:
        """With its `title`, `analysis`, `inputs` and `version`."""
        return replace(self, **stamp)

    def slimmed(self, earlier: Sequence[Self]) -> Self:
        """Without what a merge that holds the `earlier` parts has no room for."""
        return self

    def _keys(self) -> dict[str, Any]:
        return super()._keys() | {"format_version": self.format_version}

    def objects(self) -> Objects:
        """The whole directory, with `contents`, which lists all that it holds."""
        objects, contents = self._layout()
        summary, non_finite = strict_json(self._keys())
        packed = {f.name: pack(getattr(self, f.name)) for f in fields(self) if f.metadata == TALLIES}
        tallies = {name: [text, numbers.tolist()] for name, (text, numbers) in packed.items()}
        objects |= {"summary": json.dumps(summary), "tallies": json.dumps(tallies)}
        contents = {"objects": [*objects, "contents"], "non_finite": non_finite, **contents}
        return objects | {"contents": json.dumps(contents)}

    @classmethod
    def read(cls, stored: Stored) -> Self:
        restore_non_finite(stored.summary, stored.contents["non_finite"])
        names = {f.name for f in fields(cls) if not f.metadata}
        keys = {name: value for name, value in stored.summary.items() if name in names}
        keys |= cls._read_layout(stored)
        keys.setdefault("seeds", [keys["seed"]])
        tallies = json.loads(stored.directory["tallies"]) if stored.holds("tallies") else {}
        for name, (text, numbers) in tallies.items():
            keys[name] = unpack(field_types(cls)[name], text, np.array(numbers))
        return cls(**keys)

    def write(self, target: Any) -> None:
        """Write a ROOT file at a path, or into an open uproot directory.

        An existing file is replaced only if it holds nothing but a result, and stays whole on a failure.
        """
        write_objects(target, self.objects())

    def _work(self) -> list[Row]:
        refitted = f" ({self.refitted:,} refitted with Minuit)" if self.refitted else ""
        others = f" and {len(self.seeds) - 1:,} more" if len(self.seeds) > 1 else ""
        return [
            ("ensemble", self.ensemble),
            ("evaluations", f"{self.evaluations:,}"),
            ("exploration", f"{self.exploration:,} more"),
            ("failed fits", f"{self.failed_fits:,}{refitted}"),
            ("seed", f"{self.seed}{others}"),
        ]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Inversion(ToyResult):
    """The answer to a question that many measurements search for. docs/limits.md has the keys."""

    methods: list[str] = field(default_factory=list)
    fitter: str = "auto"
    checks: dict[str, dict[str, Any]] = field(default_factory=dict)

    def _toy_section(self) -> Section:
        samplers = [("methods", ", ".join(self.methods)), ("fitter", self.fitter)]
        return Section("Toys", [*samplers, ("generated", f"{self.toys:,}"), *self._work()])


def columns(rows: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """An array for each key of the rows, with NaN for None."""
    return {key: np.array([row[key] for row in rows], dtype=np.float64) for key in (rows[0] if rows else ())}


def tree_of(name: str, rows: Sequence[dict[str, Any]]) -> Objects:
    """A branch for each key, or for each entry of a key that holds lists."""
    tree: dict[str, Any] = {}
    for key, column in columns(rows).items():
        tree |= {f"{key}_{i}": part for i, part in enumerate(column.T)} if column.ndim > 1 else {key: column}
    return {name: tree} if tree else {}
