"""Selecting the events of a tree, in one pass for all who need it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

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
        self.branches = tree.needs(source.variable) | tree.needs(source.cut)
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
            column, chosen = per_event(chunk.evaluate(variable, chunk.columns), chunk.size, what)
        else:
            what, column, chosen = "", np.zeros(chunk.size), None
        if cut is not None:
            passed = passing(chunk.evaluate(cut, chunk.columns), chunk.size, cut.text)
            chosen = passed if chosen is None else passed & chosen
        rows = np.arange(chunk.size) if chosen is None else np.flatnonzero(chosen)
        values = (column if chosen is None else column.take(rows)).astype(np.float64, copy=False)
        if (undefined := np.isnan(values)).any():
            entry = chunk.start + rows[undefined][0]
            raise InputError(f"{what} is NaN in entry {entry}. Remove such events with a cut.")
        return rows, in_gev(values, self._source)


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
            for_weight = tree.needs(source.weight)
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
            select = cache(selection.__call__)
            for task in members:
                with located(task.place):
                    events = _in_window(task, chunk, rows, values)
                    _compare_with_draw(task, select, chunk, events)
                task.filler.fill(events.values, events.weights)


class _Events(NamedTuple):
    """What is filled from some rows of a chunk. No weights means ones."""

    rows: Integers
    values: Floats
    weights: Floats | None

    def by_row(self, size: int) -> Floats:
        """The value and the weight of every row, with shape (2, size). NaN where it is not filled."""
        table = np.full((2, size), np.nan)
        table[0, self.rows] = self.values
        table[1, self.rows] = 1.0 if self.weights is None else self.weights
        return table


def _in_window(task: FillTask, chunk: Chunk, rows: Integers, values: Floats) -> _Events:
    inside = np.flatnonzero(task.filler.inside(values))
    if len(inside) < len(values):
        rows, values = rows.take(inside), values.take(inside)
    weights = None
    if (weight := task.source.weight) is not None:
        what = f"The weight {weight.text!r}"
        column, present = per_event(chunk.evaluate(weight, chunk.columns), chunk.size, what)
        if present is not None and not present[rows].all():
            entry = chunk.start + rows[~present[rows]][0]
            raise InputError(f"{what} needs an element that entry {entry} does not have.")
        weights = column.take(rows).astype(np.float64, copy=False)
        if not (finite := np.isfinite(weights)).all():
            entry = chunk.start + rows[~finite][0]
            raise InputError(f"{what} is {weights[~finite][0]} in entry {entry}; it must be finite.")
    return _Events(rows, values, weights)


def _compare_with_draw(
    task: FillTask, select: Callable[[Chunk], tuple[Integers, Floats]], chunk: Chunk, events: _Events
) -> None:
    """Refuse if an event's fate depends on whether x / 0 and the like are computed as TTree::Draw does."""
    source, departures = task.source, chunk.evaluate.departures
    used = (source.cut, source.lepton_cut, source.variable, source.weight, *chunk.aliases.values())
    suspects = [part.text for part in used if part is not None and part.text in departures]
    if not suspects:
        return
    places = " or ".join(f"{', '.join(sorted(departures[text]))} in {text!r}" for text in suspects)
    with located(f"TTree::Draw has its own rules for {places}, and by those"):
        others = _in_window(task, chunk.as_draw, *select(chunk.as_draw))
    pairs: Iterable[tuple[Any, Any]] = zip(events, others, strict=True)
    if all(np.array_equal(*pair) for pair in pairs):
        return
    # Its exp gives 0 a little sooner, which is no difference to speak of.
    ours, theirs = events.by_row(chunk.size), others.by_row(chunk.size)
    same = np.isclose(ours, theirs, rtol=0, atol=1e-300, equal_nan=True).all(axis=0)
    if not same.all():
        raise InputError(
            f"TTree::Draw and Python differ on entry {chunk.start + same.argmin()}, through {places}. "
            "Say what such entries should give, as in 'b != 0 && a / b > 1' or 'x > 0 ? log(x) : 0'."
        )
