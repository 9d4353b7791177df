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
class Inspection:
    """Lines that list a file's objects, and an analysis file to start from or a comment that says why not."""

    lines: list[str]
    starter: str

    def text(self) -> str:
        """The listing as plain text, with control characters in names escaped."""
        return "\n".join(map(printable, self.lines))


def inspect_file(path: str | Path) -> Inspection:
    """List a local or remote ROOT file. Of a glob, the first match is listed."""
    location = find_files([str(path)], Path.cwd())[0]
    with open_root(location) as file, located(location.name):
        trees = {name: Tree(file.get(name, "tree")) for name in file.names("tree")}
        classes = {name: kind for name, kind in file.classes.items() if not kind.startswith("TDirectory")}
        lines, width = [location.name], min(60, max(map(len, classes), default=0))
        for name, classname in classes.items():
            summary, *details = _of_tree(trees[name]) if name in trees else [_of_histogram(file, name)]
            lines += [f"  {name:{width}}  {classname}  {summary}", *details]
        return Inspection(lines, starter(str(location.path or location.name), file, trees))


def _of_tree(tree: Tree) -> list[str]:
    lines = [f"{tree.entries} entries", *(f"      {name:40}  {tree.typename(name)}" for name in tree.names)]
    if leptons := lepton_collections(tree.names):
        lines.append(f"    lepton collections: {', '.join(leptons)}")
    return lines


def _of_histogram(file: RootFile, path: str) -> str:
    if kind_of(file.classes[path]) is None:
        return "cannot be a source"
    histogram = file.get(path, "histogram")
    counts = histogram.values()
    notes = [describe_bins(histogram.axis().edges(), len(counts)), f"sum {counts.sum():.6g}"]
    if not histogram.weighted:
        notes.append("no Sumw2")
    if negative := int((counts < 0).sum()):
        notes.append(f"{negative} negative")
    if histogram.values(flow=True)[[0, -1]].any():
        notes.append("under- or overflow")
    return ", ".join(notes)
