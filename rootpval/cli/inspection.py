"""What a ROOT file offers, for a person who is about to write an analysis file."""

from dataclasses import dataclass
from pathlib import Path

from rootpval._util.names import printable
from rootpval.cli.starter import starter
from rootpval.rootio.files import RootFile, find_files, kind_of, located, open_root
from rootpval.rootio.leptons import lepton_collections
from rootpval.rootio.spectra import describe_bins
from rootpval.rootio.trees import Tree


@dataclass(frozen=True)
class RootObject:
    """An object in a file. Trees have `branches`, as (name, C++ type), and lepton collections."""

    path: str
    classname: str
    summary: str
    branches: tuple[tuple[str, str], ...] = ()
    leptons: tuple[str, ...] = ()


@dataclass(frozen=True)
class Inspection:
    """A file's objects, and the text of an analysis file to start from.

    `starter` is only a comment when the file has nothing to analyse.
    """

    file: str
    objects: tuple[RootObject, ...]
    starter: str

    def text(self) -> str:
        """The listing as plain text, with control characters in names escaped."""
        lines = [self.file]
        width = min(60, max((len(item.path) for item in self.objects), default=0))
        for item in self.objects:
            lines.append(f"  {item.path:{width}}  {item.classname}  {item.summary}")
            lines += [f"      {name:40}  {typename}" for name, typename in item.branches]
            if item.leptons:
                lines.append(f"    lepton collections: {', '.join(item.leptons)}")
        return "\n".join(map(printable, lines))


def inspect_file(path: str | Path) -> Inspection:
    """List a local or remote ROOT file. Of a glob, the first match is listed."""
    location = find_files([str(path)], Path.cwd())[0]
    with open_root(location) as file, located(location.name):
        trees = {name: Tree(file.get(name, "tree")) for name in file.names("tree")}
        objects = tuple(
            _describe(file, name, classname, trees.get(name))
            for name, classname in file.classes.items()
            if not classname.startswith("TDirectory")
        )
        return Inspection(location.name, objects, starter(str(location.path or location.name), file, trees))


def _describe(file: RootFile, path: str, classname: str, tree: Tree | None) -> RootObject:
    if tree is not None:
        branches = tuple((name, tree.typename(name)) for name in tree.names)
        leptons = tuple(lepton_collections(tree.names))
        return RootObject(path, classname, f"{tree.entries} entries", branches, leptons)
    if kind_of(classname) is None:
        return RootObject(path, classname, "cannot be a source")
    histogram = file.get(path, "histogram")
    counts = histogram.values()
    notes = [describe_bins(histogram.axis().edges(), len(counts)), f"sum {counts.sum():.6g}"]
    if not histogram.weighted:
        notes.append("no Sumw2")
    if negative := int((counts < 0).sum()):
        notes.append(f"{negative} negative")
    if histogram.values(flow=True)[[0, -1]].any():
        notes.append("under- or overflow")
    return RootObject(path, classname, ", ".join(notes))
