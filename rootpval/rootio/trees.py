"""TTrees and RNTuples behind one face: named columns, read in chunks."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import awkward as ak
import numpy as np

from rootpval._util.sizes import MAX_EXPRESSION_DEPTH
from rootpval.errors import InputError, suggestion
from rootpval.formula.events import Evaluator, EventExpression
from rootpval.rootio.files import decoding, located

CHUNK_ENTRIES = 200_000
_WITHOUT_MEMBERS = re.compile(
    r"(std::vector<|ROOT::VecOps::RVec<)*(bool|char|float|double|std::u?int\d+_t)>*"
)


class Chunk:
    """Entries `start` to `start + size`.

    Attributes
    ----------
    columns
        Flat numbers are NumPy arrays, and all else Awkward arrays.
    aliases
        The columns that are computed, each after those that it needs.
    evaluate
        Computes all expressions of these entries, and notes where TTree::Draw would differ.
    """

    def __init__(
        self,
        start: int,
        size: int,
        columns: Mapping[str, Any],
        aliases: Mapping[str, EventExpression],
        *,
        as_draw: bool = False,
    ) -> None:
        self.start, self.size, self.aliases = start, size, aliases
        self.evaluate = Evaluator(as_draw=as_draw)
        self.columns = dict(columns)
        for name, expression in aliases.items():
            with located(f"The alias {name!r}"):
                column = self.evaluate(expression, self.columns)
            self.columns[name] = column if getattr(column, "ndim", 0) else np.full(size, column)

    @cached_property
    def as_draw(self) -> "Chunk":
        """The same entries, with the arithmetic of TTree::Draw."""
        return Chunk(self.start, self.size, self.columns, self.aliases, as_draw=True)


@dataclass(frozen=True)
class Friend:
    """What a TTree stores of a friend. `file` is empty for its own file."""

    alias: str
    tree: str
    file: str


@dataclass(frozen=True)
class _Branch:
    """A branch or field of uproot's, the path inside it to one leaf or member, and why it cannot be used."""

    stored: Any
    members: tuple[str, ...] = ()
    problem: str | None = None


class Tree:
    """Branches are looked up by name and read one by one: uproot would run an expression as Python.

    Attributes
    ----------
    weight
        From TTree::SetWeight. It multiplies the weight of every entry.
    notes
        What to add when a branch is not found.
    """

    def __init__(self, tree: Any) -> None:
        self._tree = tree
        self._is_rntuple = "RNTuple" in tree.classname
        self._branches: dict[str, _Branch] = {}
        self._aliases: dict[str, str] = {}
        self._last_read: tuple[Any, ...] = (None, None, None)
        self.weight = 1.0
        self.friends: list[Friend] = []
        self.notes: list[str] = []
        with decoding("the list of branches"):
            self.entries = int(tree.num_entries)
            if self._is_rntuple:
                self._branches = {path: _Branch(field) for path, field in _fields(tree)}
            else:
                self._take_in_ttree(tree)
        self.names = list(self._branches | self._aliases)

    def _take_in_ttree(self, tree: Any) -> None:
        for path, branch in tree.iteritems(recursive=True):
            for name in _names(path):
                self._branches.setdefault(name, _Branch(branch))
                if len(leaves := branch.member("fLeaves")) > 1:
                    for leaf in (leaf.member("fName") for leaf in leaves):
                        self._branches.setdefault(f"{name}.{leaf}", _Branch(branch, (leaf,)))
        self._aliases = dict(tree.aliases)
        self.weight = float(tree.member("fWeight"))
        if not np.isfinite(self.weight):
            raise InputError(f"The tree's own weight is {self.weight}; it must be finite.")
        for element in tree.member("fFriends", none_if_missing=True) or ():
            self.friends.append(
                Friend(*(str(element.member(key)) for key in ("fName", "fTreeName", "fTitle")))
            )

    def add_friend(self, friend: Friend, other: "Tree") -> None:
        """Take in the names of `other`: after the friend's name and a dot, and alone if they are new."""
        problem = None
        if other._is_rntuple or other._tree.member("fTreeIndex", none_if_missing=True) is not None:
            problem = f"the friend tree {friend.alias!r} is matched by an index, which is not supported"
        elif other.entries != self.entries:
            problem = (
                f"the friend tree {friend.alias!r} has {other.entries} entries, and its owner {self.entries}"
            )
        for prefix in (f"{friend.alias}.", f"{friend.tree}.", ""):
            for name, branch in other._branches.items():
                self._branches.setdefault(prefix + name, replace(branch, problem=problem or branch.problem))
            for name, text in other._aliases.items():
                self._aliases.setdefault(prefix + name, text)
        self.notes += other.notes
        self.names = list(self._branches | self._aliases)

    def typename(self, name: str) -> str:
        """The C++ type of a branch."""
        if name not in self._branches:
            return f"alias of {self._aliases[name]}"
        with decoding(f"the type of the branch {name!r}"):
            return str(self._branches[name].stored.typename)

    def needs(self, expression: EventExpression | None) -> frozenset[str]:
        """The names in an expression of this tree's branches."""
        if expression is None:
            return frozenset()
        for name in sorted(expression.constants & self._branches.keys()):
            raise InputError(
                f"{name!r} in {expression.text!r} is both a constant and a branch. "
                "Put the branch between backticks, or write the constant as a number."
            )
        return expression.names

    def require(self, names: Iterable[str]) -> tuple[list[str], dict[str, EventExpression]]:
        """The branches to read for these names, and the aliases to compute from them, in that order."""
        branches: set[str] = set()
        aliases: dict[str, EventExpression] = {}

        def visit(name: str, depth: int) -> None:
            self._find(name)
            if name in self._branches:
                if problem := self._branches[name].problem:
                    raise InputError(f"Cannot use the branch {name!r}: {problem}.")
                branches.add(name)
            elif name not in aliases:
                if depth > MAX_EXPRESSION_DEPTH:
                    raise InputError(f"The alias {name!r} is defined through itself.")
                with located(f"The alias {name!r}"):
                    expression = EventExpression(self._aliases[name])
                for needed in sorted(self.needs(expression)):
                    visit(needed, depth + 1)
                aliases[name] = expression

        for name in sorted(names):
            visit(name, 0)
        return sorted(branches), aliases

    def _find(self, name: str) -> None:
        """The members of an object that is stored unsplit, such as a TLorentzVector, show only once read."""
        if name in self._branches or name in self._aliases:
            return
        stem = name
        while stem and stem not in self._branches and stem not in self._aliases:
            stem = stem.rpartition(".")[0]
        if not stem or any(other.startswith(f"{stem}.") for other in self.names):
            hints = [suggestion(name, self.names), *self.notes[:3]]
            raise InputError(f"There is no branch {name!r}. {' '.join(hints)}")
        if branch := self._branches.get(stem):
            members = (*branch.members, *name.removeprefix(f"{stem}.").split("."))
            self._branches[name] = replace(branch, members=members)
        else:
            self._aliases[name] = self._aliases[stem] + name.removeprefix(stem)

    def chunks(self, names: Iterable[str]) -> Iterator[Chunk]:
        needed, aliases = self.require(names)
        start = 0
        for stop in [*self._breaks(needed), self.entries]:
            if stop - start >= CHUNK_ENTRIES or start < stop == self.entries:
                yield Chunk(
                    start, stop - start, {name: self._read(name, start, stop) for name in needed}, aliases
                )
                start = stop

    def _breaks(self, names: list[str]) -> list[int]:
        """Where a chunk may end so that little is decompressed twice: between clusters or big baskets."""
        with decoding("the index of the tree"):
            if self._is_rntuple:
                return [int(cluster.num_first_entry) for cluster in self._tree.cluster_summaries]
            branches = (self._branches[name].stored for name in names)
            offsets = [branch.entry_offsets for branch in branches if branch.num_baskets]
        breaks = min(offsets, key=len, default=range(0, self.entries, CHUNK_ENTRIES))
        return [int(entry) for entry in breaks if entry < self.entries]

    def _read(self, name: str, start: int, stop: int) -> Any:
        branch = self._branches[name]
        with decoding(f"the branch {name!r}"):
            # The members of one object follow each other, and share a reading.
            if self._last_read[0] is not branch.stored or self._last_read[1] != (start, stop):
                self._last_read = branch.stored, (start, stop), self._array(branch.stored, start, stop)
        column = self._last_read[2]
        for member in branch.members:
            if member not in column.fields:
                raise InputError(
                    f"There is no branch or member {name!r}. {suggestion(member, column.fields)}"
                )
            column = column[member]
        if len(column) != stop - start:
            raise InputError(f"The branch {name!r} has fewer entries than its tree.")
        if column.fields:
            raise InputError(f"The branch {name!r} holds objects. Name a member: {', '.join(column.fields)}.")
        return column.to_numpy() if isinstance(column.type.content, ak.types.NumpyType) else column

    def _array(self, stored: Any, start: int, stop: int) -> Any:
        array = stored.array(entry_start=start, entry_stop=stop)
        if self._is_rntuple and "variant<" in stored.typename:
            raise InputError(f"The field {stored.path!r} is a variant, where one type is needed.")
        # uproot takes an RNTuple's char as unsigned.
        if self._is_rntuple and re.fullmatch(r"([\w:]+<)*char[,\d>]*", stored.typename):
            return ak.values_astype(array, np.int8)
        return array


def _fields(rntuple: Any) -> Iterator[tuple[str, Any]]:
    """Fields by dotted path. uproot scans them all for each one's members: seconds for a NanoAOD file."""
    for name, field in rntuple.iteritems(recursive=False):
        yield name, field
        if not _WITHOUT_MEMBERS.fullmatch(field.typename):
            yield from ((member.path, member) for member in field.itervalues(recursive=True))


def _names(path: str) -> tuple[str, ...]:
    """What ROOT calls a branch of a TTree: its own name, with or without those of its parents."""
    parts = path.split("/")
    own = parts[-1]
    if len(parts) == 1 or own.startswith(parts[0].rstrip(".") + "."):
        return (own,)
    return (f"{parts[0].rstrip('.')}.{own}", own)
