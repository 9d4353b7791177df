"""Reads all the sources of an analysis, opening each file once."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from rootpval.errors import InputError
from rootpval.rootio.files import Location, RootFile, decoding, find_files, located, open_root
from rootpval.rootio.filling import Filler, array_spectrum
from rootpval.rootio.histograms import binned_spectrum
from rootpval.rootio.sources import Source, histogram_keys
from rootpval.rootio.spectra import Request, Spectrum, add

__all__ = ["Reader", "Request", "Spectrum"]


@dataclass
class _Part:
    """What one file adds to one request."""

    request: Request
    source: Source
    spectrum: Spectrum | None = None


class Reader:
    """Turns sources into spectra. Relative paths start from `folder`.

    Attributes
    ----------
    fingerprints
        A hash for each file read so far, by the name that its source gives it.
    paths
        The local files among them.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.fingerprints: dict[str, str] = {}
        self.paths: set[Path] = set()
        self._histogram_names: dict[Location, list[str]] = {}

    def read(self, requests: Sequence[Request]) -> list[Spectrum]:
        """One spectrum per request. Each tree is read once, for all the requests that share it."""
        by_request: list[list[_Part]] = []
        by_file: dict[Location, list[_Part]] = defaultdict(list)
        for request in requests:
            by_request.append([])
            for source in request.sources:
                with located(request.label):
                    if (spectrum := _from_memory(request, source)) is not None:
                        by_request[-1].append(_Part(request, source, spectrum))
                    for location in find_files(source.file or (), self.folder):
                        by_file[location].append(part := _Part(request, source))
                        by_request[-1].append(part)

        for location, parts in by_file.items():
            self._read_file(location, parts)

        spectra = []
        for request, parts in zip(requests, by_request, strict=True):
            with located(request.label):
                spectra.append(add([part.spectrum for part in parts if part.spectrum is not None]))
        return spectra

    def histogram_names(self, source: Source) -> list[str]:
        """The full paths, without cycles, of the TH1s in any of the source's files."""
        names: list[str] = []
        for location in find_files(source.file or (), self.folder):
            if location not in self._histogram_names:
                with open_root(location) as file, located(location.name):
                    self._histogram_names[location] = file.names("histogram")
            names += self._histogram_names[location]
        return list(dict.fromkeys(names))

    def _read_file(self, location: Location, parts: list[_Part]) -> None:
        with ExitStack() as stack:
            with located(parts[0].request.label):
                file = stack.enter_context(open_root(location))
                self.fingerprints[location.name] = file.fingerprint()
            if location.path is not None:
                self.paths.add(location.path)
            by_tree: dict[str, list[_Part]] = defaultdict(list)
            for part in parts:
                if part.source.tree is not None:
                    by_tree[part.source.tree].append(part)
                else:
                    with located(f"{part.request.label}: {location.name}"):
                        part.spectrum = _from_histogram(file, part.request, part.source)
            for name, sharing in by_tree.items():
                _from_tree(file, location, name, sharing)


def _from_memory(request: Request, source: Source) -> Spectrum | None:
    """The spectrum of a source that needs no file. Others are only checked, before any long read."""
    form = source.form()
    if form == "counts":
        return binned_spectrum(
            request, source, counts=source.counts, edges=source.edges, variances=source.variances
        )
    if form == "values":
        return array_spectrum(request, source)
    request.factor(source)
    has_axis = request.edges is not None or request.window is not None or request.keep_events
    if form == "ntuple" and has_axis and source.variable is None and source.leptons is None:
        raise InputError("A source with 'tree' needs 'variable' or 'leptons', except in a counting channel.")
    return None


def _from_histogram(file: RootFile, request: Request, source: Source) -> Spectrum:
    histogram = file.get(str(source.histogram), "histogram")
    with located(repr(source.histogram)):
        with decoding("the histogram"):
            keys = histogram_keys(histogram)
        return binned_spectrum(request, source, **keys)


def _from_tree(file: RootFile, location: Location, name: str, parts: list[_Part]) -> None:
    # These import Awkward, which is slow.
    from rootpval.rootio.ntuples import FillTask, fill_from_tree
    from rootpval.rootio.trees import Tree

    with located(f"{parts[0].request.label}: {location.name}"):
        tree = Tree(file.get(name, "tree"))
    tasks = [
        FillTask(
            part.source, Filler(part.request, part.source), f"{part.request.label}: {location.name}: {name!r}"
        )
        for part in parts
    ]
    fill_from_tree(tree, tasks)
    for part, task in zip(parts, tasks, strict=True):
        part.spectrum = task.filler.spectrum()
