"""TTrees and RNTuples behind one face: named columns, read in chunks."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import awkward as ak

from rootpval.errors import InputError, suggestion
from rootpval.rootio.files import decoding

CHUNK_ENTRIES = 200_000
_WITHOUT_MEMBERS = re.compile(r"(std::vector<|ROOT::VecOps::RVec<)*(bool|float|double|std::u?int\d+_t)>*")


@dataclass(frozen=True)
class Chunk:
    """Entries `start` to `start + size`. Flat numbers are NumPy arrays, and all else Awkward arrays."""

    start: int
    size: int
    columns: dict[str, Any]


class Tree:
    """Branches are looked up by name and read one by one: uproot would run an expression as Python."""

    def __init__(self, tree: Any) -> None:
        self._tree = tree
        self._is_rntuple = "RNTuple" in tree.classname
        # The branch, and the path inside it to one of several leaves or members.
        self._columns: dict[str, tuple[Any, list[str]]] = {}
        with decoding("the list of branches"):
            self.entries = int(tree.num_entries)
            for path, branch in _fields(tree) if self._is_rntuple else tree.iteritems(recursive=True):
                for name in (path,) if self._is_rntuple else _names(path):
                    self._columns.setdefault(name, (branch, []))
                    if not self._is_rntuple and len(leaves := branch.member("fLeaves")) > 1:
                        for leaf in (leaf.member("fName") for leaf in leaves):
                            self._columns.setdefault(f"{name}.{leaf}", (branch, [leaf]))
        self.names = list(self._columns)

    def typename(self, name: str) -> str:
        """The C++ type of a branch."""
        with decoding(f"the type of the branch {name!r}"):
            return str(self._columns[name][0].typename)

    def require(self, names: Iterable[str]) -> None:
        for name in sorted(names):
            if name in self._columns:
                continue
            # The members of an object that is stored unsplit, such as a TLorentzVector, show only once read.
            stem, *members = name.split(".")
            if stem not in self._columns or any(other.startswith(f"{stem}.") for other in self.names):
                raise InputError(f"There is no branch {name!r}. {suggestion(name, self._columns)}")
            self._columns[name] = self._columns[stem][0], members

    def chunks(self, names: Iterable[str]) -> Iterator[Chunk]:
        needed = sorted(names)
        start = 0
        for stop in [*self._breaks(needed), self.entries]:
            if stop - start >= CHUNK_ENTRIES or start < stop == self.entries:
                yield Chunk(start, stop - start, {name: self._read(name, start, stop) for name in needed})
                start = stop

    def _breaks(self, names: list[str]) -> list[int]:
        """Where a chunk may end so that little is decompressed twice: between clusters or big baskets."""
        with decoding("the index of the tree"):
            if self._is_rntuple:
                return [int(cluster.num_first_entry) for cluster in self._tree.cluster_summaries]
            branches = (self._columns[name][0] for name in names)
            offsets = [branch.entry_offsets for branch in branches if branch.num_baskets]
        breaks = min(offsets, key=len, default=range(0, self.entries, CHUNK_ENTRIES))
        return [int(entry) for entry in breaks if entry < self.entries]

    def _read(self, name: str, start: int, stop: int) -> Any:
        branch, members = self._columns[name]
        with decoding(f"the branch {name!r}"):
            column = branch.array(entry_start=start, entry_stop=stop)
        for member in members:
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
