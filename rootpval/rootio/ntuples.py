"""Selecting the events of a tree, in one pass for all who need it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rootpval._util.arrays import Flags, Floats, Integers
from rootpval.errors import InputError
from rootpval.rootio.columns import passing, per_event
from rootpval.rootio.files import located
from rootpval.rootio.filling import Filler
from rootpval.rootio.leptons import Dileptons
from rootpval.rootio.sources import Source
from rootpval.rootio.spectra import in_gev
from rootpval.rootio.trees import Chunk, Tree


@dataclass(frozen=True)
class FillTask:
    """A source whose events go to `filler`. `place` names it in errors."""

    source: Source
    filler: Filler
    place: str


class Selection:
    """The observable of the events that pass a source's cuts."""

    def __init__(self, source: Source, tree: Tree) -> None:
        self._source = source
        self._pairs = None if source.leptons is None else Dileptons.find(source, tree.names)
        self.branches = {name for part in (source.variable, source.cut) if part for name in part.names}
        self.branches |= self._pairs.branches if self._pairs else set()
        tree.require(self.branches)

    def __call__(self, chunk: Chunk) -> tuple[Integers, Floats]:
        """The rows of the chunk that are selected, and their values in GeV."""
        variable, cut = self._source.variable, self._source.cut
        chosen: Flags | None
        if self._pairs is not None:
            what = f"The dilepton mass of {self._source.leptons!r}"
            column, chosen = self._pairs.masses(chunk)
        elif variable is not None:
            what = f"The variable {variable.text!r}"
            column, chosen = per_event(variable.evaluate(chunk.columns), chunk.size, what)
        else:
            what, column, chosen = "", np.zeros(chunk.size), None
        if cut is not None:
            passed = passing(cut, chunk.columns, chunk.size)
            chosen = passed if chosen is None else passed & chosen
        rows = np.arange(chunk.size) if chosen is None else np.flatnonzero(chosen)
        values = (column if chosen is None else column.take(rows)).astype(np.float64, copy=False)
        if (undefined := np.isnan(values)).any():
            entry = chunk.start + rows[undefined][0]
            raise InputError(f"{what} is NaN in entry {entry}. Remove such events with a cut.")
        return rows, values if self._pairs else in_gev(values, self._source)


def fill_from_tree(tree: Tree, tasks: Sequence[FillTask]) -> None:
    """Read each needed branch once. Variations that differ only in their weights share a selection."""
    groups: dict[tuple[object, ...], tuple[Selection, list[FillTask]]] = {}
    branches: set[str] = set()
    for task in tasks:
        source = task.source
        key = (source.variable, source.leptons, source.lepton_cut, source.cut, source.unit)
        with located(task.place):
            if key not in groups:
                groups[key] = Selection(source, tree), []
            for_weight = source.weight.names if source.weight else frozenset()
            tree.require(for_weight)
        groups[key][1].append(task)
        branches |= groups[key][0].branches | for_weight

    chunks = tree.chunks(branches)
    while True:
        with located(tasks[0].place):
            chunk = next(chunks, None)
        if chunk is None:
            return
        for selection, members in groups.values():
            with located(members[0].place):
                rows, values = selection(chunk)
            for task in members:
                with located(task.place):
                    _fill(task, chunk, rows, values)


def _fill(task: FillTask, chunk: Chunk, rows: Integers, values: Floats) -> None:
    inside = np.flatnonzero(task.filler.inside(values))
    if len(inside) < len(values):
        rows, values = rows.take(inside), values.take(inside)
    weights = None
    if (weight := task.source.weight) is not None:
        what = f"The weight {weight.text!r}"
        column, present = per_event(weight.evaluate(chunk.columns), chunk.size, what)
        if present is not None and not present[rows].all():
            entry = chunk.start + rows[~present[rows]][0]
            raise InputError(f"{what} needs an element that entry {entry} does not have.")
        weights = column.take(rows).astype(np.float64, copy=False)
        if not (finite := np.isfinite(weights)).all():
            entry = chunk.start + rows[~finite][0]
            raise InputError(f"{what} is {weights[~finite][0]} in entry {entry}; it must be finite.")
    task.filler.fill(values, weights)
