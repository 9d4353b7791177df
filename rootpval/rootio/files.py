"""Finding and opening ROOT files, and the objects in them."""

import glob
import hashlib
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from rootpval.errors import InputError, suggestion
from rootpval.rootio.buffers import without_buffer

Kind = Literal["histogram", "tree"]
_CLASSES: dict[Kind, str] = {"histogram": "TH1[CSILFD]", "tree": "TTree|TNtupleD?|ROOT::RNTuple"}
_NEEDED: dict[Kind, str] = {"histogram": "a TH1", "tree": "a TTree or RNTuple"}
_CONTAINERS = ("TFolder", "TList", "THashList", "TObjArray")
_FINGERPRINT_BYTES = 1 << 20


@contextmanager
def located(place: str) -> Iterator[None]:
    """Say where an input error arose."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from error.__cause__


@contextmanager
def decoding(what: str) -> Iterator[None]:
    """Wrap calls to uproot, which fails on damaged bytes with exceptions of almost any class."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:200]
        raise InputError(f"Cannot read {what} ({type(error).__name__}: {cause}).") from error


def kind_of(classname: str) -> Kind | None:
    """What a ROOT class can serve as."""
    return next((kind for kind, pattern in _CLASSES.items() if re.fullmatch(pattern, classname)), None)


@dataclass(frozen=True)
class Location:
    """A file, by the name that the analysis gives it. A remote one has no `path`."""

    name: str
    path: Path | None


def find_files(patterns: Sequence[str], folder: Path) -> list[Location]:
    """The files that paths, globs and URLs stand for, in a reproducible order."""
    found: list[Location] = []
    for pattern in patterns:
        with decoding(f"the file {pattern!r}"):
            found += [Location(pattern, None)] if "://" in pattern else _local_files(pattern, folder)
    for place, count in Counter(location.path or location.name for location in found).items():
        if count > 1:
            raise InputError(f"The file {str(place)!r} is listed {count} times, so its events would repeat.")
    return found


def _local_files(pattern: str, folder: Path) -> list[Location]:
    expanded = Path(pattern).expanduser()
    if (folder / expanded).exists():
        return [Location(pattern, (folder / expanded).resolve())]
    if not re.search(r"[*?\[]", pattern):
        raise InputError(f"The file {pattern!r} does not exist (looked for {folder / expanded}).")
    # Path.glob takes no absolute patterns.
    names = sorted(glob.glob(str(expanded), root_dir=folder, recursive=True))  # noqa: PTH207
    if not names:
        raise InputError(f"The pattern {pattern!r} matches no file (looked from {folder}).")
    return [Location(name, (folder / name).resolve()) for name in names]


class RootFile:
    """An open ROOT file. Of a key with several cycles, the newest is meant.

    Attributes
    ----------
    cut_short
        The keys of the trees whose friends or index could not be read.
    """

    def __init__(self, directory: Any, location: Location) -> None:
        self._directory = directory
        self.location = location
        self.cut_short: set[str] = set()

    @cached_property
    def _cycles(self) -> dict[str, str]:
        with decoding("the list of objects"):
            return dict(self._directory.classnames())

    @cached_property
    def _keys(self) -> dict[str, str]:
        """For each path, the key of its newest cycle."""
        cycles: dict[str, list[int]] = {}
        for key in self._cycles:
            path, _, cycle = key.rpartition(";")
            cycles.setdefault(path, []).append(int(cycle))
        return {path: f"{path};{max(numbers)}" for path, numbers in cycles.items()}

    @cached_property
    def _contained(self) -> dict[str, Any]:
        """The histograms in folders and lists, which have no keys of their own."""
        found: dict[str, Any] = {}
        for path, key in self._keys.items():
            if self._cycles[key] in _CONTAINERS:
                # It may hold classes that only ROOT can read, which must not hide the rest of the file.
                with suppress(InputError), decoding(repr(path)):
                    for name, histogram in _histograms_in(self._directory[key], path):
                        found.setdefault(name, histogram)
        return found

    @cached_property
    def classes(self) -> dict[str, str]:
        """The class of every object, by its full path."""
        contained = {path: str(histogram.classname) for path, histogram in self._contained.items()}
        return {path: self._cycles[key] for path, key in self._keys.items()} | contained

    def names(self, kind: Kind) -> list[str]:
        return [path for path, classname in self.classes.items() if kind_of(classname) == kind]

    def key(self, name: str) -> str:
        """One spelling for all the names of an object."""
        return self._keys.get(name.strip("/"), name.strip("/"))

    def get(self, name: str, kind: Kind) -> Any:
        """The histogram or tree at this path, which may end in a cycle such as ``;1``."""
        key = self.key(name)
        classname = self._cycles.get(key) or self.classes.get(key)
        if classname is None:
            raise InputError(f"There is no {kind} {name!r}. {self._alternatives(name, kind)}")
        if kind_of(classname) != kind:
            raise InputError(f"{name!r} is a {classname}, where {_NEEDED[kind]} is needed.")
        with decoding(repr(name)):
            if kind == "tree":
                return self._tree(key)
            histogram = self._directory[key] if key in self._cycles else self._contained[key]
            with suppress(InputError):  # It is refused when it is used, and can be listed until then.
                histogram = without_buffer(histogram)
            return histogram

    def _tree(self, key: str) -> Any:
        """uproot skips the end of a TTree's header, which is slow to read. Friends and indices are there."""
        file, entry = self._directory.file, self._directory.key(key)
        header, cursor = entry.get_uncompressed_chunk_cursor()
        if re.search(b"TFriendElement|TTreeIndex", header.raw_data.tobytes()):
            file.options["minimal_ttree_metadata"] = False
            try:
                # Not with get(), whose second attempt would spoil the file's classes for the plain reading.
                context = {"breadcrumbs": (), "TKey": entry}
                return file.class_named(entry.fClassName).read(header, cursor, context, file, file, entry)
            except Exception:  # The end also has the user's own objects, which may be of any class.
                self.cut_short.add(key)
            finally:
                file.options["minimal_ttree_metadata"] = True
        return self._directory[key]

    def _alternatives(self, name: str, kind: Kind) -> str:
        if names := self.names(kind):
            return suggestion(name, names)
        return f"The file holds only: {', '.join(sorted(set(self.classes.values()))) or 'nothing'}."

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the first and last megabyte, which hold the file's UUID, its size and its index."""
        file = self._directory.file
        head = min(_FINGERPRINT_BYTES, file.fEND)
        digest = hashlib.sha256()
        with decoding("the file"):
            for start, stop in ((0, head), (max(head, file.fEND - _FINGERPRINT_BYTES), file.fEND)):
                if start < stop:
                    digest.update(file.source.chunk(start, stop).raw_data)
        return digest.hexdigest()


def _histograms_in(container: Any, path: str) -> Iterator[tuple[str, Any]]:
    for item in container.member("fFolders") if container.classname == "TFolder" else container:
        classname = getattr(item, "classname", "")  # An array may have empty slots.
        if classname in _CONTAINERS:
            yield from _histograms_in(item, f"{path}/{item.member('fName')}")
        elif kind_of(classname) == "histogram":
            yield f"{path}/{item.member('fName')}", item


@contextmanager
def open_root(location: Location) -> Iterator[RootFile]:
    """Open a file, with no cache of arrays, so that memory does not grow as it is read."""
    import uproot  # Slow, and an analysis of plain counts never gets here.

    if location.path is None:
        with decoding(f"the remote file {location.name!r}"):
            directory = uproot.open(location.name, array_cache=None)
        with directory:
            yield RootFile(directory, location)
        return
    with decoding(f"the file {location.name!r}"):
        stream = location.path.open("rb")
    with stream:
        with decoding(f"{location.name!r} as a ROOT file"):
            file = uproot.ReadOnlyFile(stream, array_cache=None, use_threads=False)
            if (size := location.path.stat().st_size) < file.fEND:
                raise InputError(f"{location.name!r} is truncated: it has {size} of {file.fEND} bytes.")
            directory = file.root_directory
        with directory:
            yield RootFile(directory, location)
