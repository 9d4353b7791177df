"""Reads all the sources of an analysis, opening each file once."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from rootpval.errors import InputError
from rootpval.rootio.files import Location, RootFile, decoding, find_files, located, open_root
from rootpval.rootio.filling import Filler, array_spectrum
from rootpval.rootio.histograms import bin_labels, binned_spectrum, check_zoom
from rootpval.rootio.sources import Source, histogram_keys
from rootpval.rootio.spectra import Request, Spectrum, add

__all__ = ["Reader", "Request", "Spectrum"]

logger = logging.getLogger(__name__)


@dataclass
class _Part:
    """What one file adds to one request. `labels` gives the number of each labelled bin."""

    request: Request
    source: Source
    spectrum: Spectrum | None = None
    location: Location | None = None
    labels: dict[str, int] = field(default_factory=dict)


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
        by_file: dict[Path | str, list[_Part]] = defaultdict(list)
        for request in requests:
            by_request.append([])
            for source in request.sources:
                with located(request.label):
                    if (spectrum := _from_memory(request, source)) is not None:
                        by_request[-1].append(_Part(request, source, spectrum))
                    for location in find_files(source.file or (), self.folder):
                        part = _Part(request, source, location=location)
                        by_file[location.path or location.name].append(part)
                        by_request[-1].append(part)

        for parts in by_file.values():
            self._read_file(parts)
        _check_labels([part for parts in by_request for part in parts])

        for name, other in sorted({pair for parts in by_request for pair in self._copies(parts)}):
            logger.warning("The file %r is a copy of %r, and the contents of both are added.", name, other)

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

    def _read_file(self, parts: list[_Part]) -> None:
        def open_file(location: Location) -> RootFile:
            file = stack.enter_context(open_root(location))
            self.fingerprints[location.name] = file.fingerprint
            if location.path is not None:
                self.paths.add(location.path)
            return file

        locations = [part.location for part in parts if part.location is not None]
        with ExitStack() as stack:
            with located(parts[0].request.label):
                file = open_file(locations[0])
            self.fingerprints |= {location.name: file.fingerprint for location in locations}
            _refuse_repeats(file, parts)
            by_tree: dict[str, list[_Part]] = defaultdict(list)
            for part in parts:
                if part.source.tree is not None:
                    by_tree[part.source.tree].append(part)
                else:
                    with located(f"{part.request.label}: {file.location.name}"):
                        _from_histogram(file, part)
            for name, sharing in by_tree.items():
                _from_tree(file, name, sharing, self.folder, open_file)

    def _copies(self, parts: list[_Part]) -> Iterator[tuple[str, str]]:
        """The pairs of equal files from which one sum takes the same."""
        first: dict[tuple[str, Source], str] = {}
        for part in parts:
            if part.location is not None:
                name, selection = part.location.name, part.source.model_copy(update={"file": None})
                if (other := first.setdefault((self.fingerprints[name], selection), name)) != name:
                    yield name, other


def _refuse_repeats(file: RootFile, parts: list[_Part]) -> None:
    """The same events must not enter one sum twice, however they are spelt or scaled."""
    seen = set()
    for part in parts:
        source = part.source
        name = str(source.histogram or source.tree)
        selection = (source.variable, source.leptons, source.lepton_cut, source.cut, source.weight)
        if (key := (part.request, file.key(name), selection)) in seen:
            raise InputError(
                f"{part.request.label}: {name!r} of {file.location.name!r} is listed twice with the same "
                "selection, so its events would count twice. Remove one of the two sources."
            )
        seen.add(key)


def _check_labels(parts: list[_Part]) -> None:
    """Filling by label orders the bins by first appearance, which differs from histogram to histogram."""
    first: dict[tuple[int, str], tuple[int, _Part]] = {}
    for part in parts:
        request = part.request
        channel = id(request if request.edges is None else request.edges)
        for label, number in part.labels.items():
            expected, other = first.setdefault((channel, label), (number, part))
            if number != expected:
                raise InputError(
                    f"{request.label}: The label {label!r} is on bin {number} of {part.source.histogram!r}, "
                    f"but on bin {expected} of {other.source.histogram!r} ({other.request.label}). "
                    "Give the histograms the same labels in the same order."
                )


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


def _from_histogram(file: RootFile, part: _Part) -> None:
    histogram = file.get(str(part.source.histogram), "histogram")
    with located(repr(part.source.histogram)):
        with decoding("the histogram"):
            keys, part.labels = histogram_keys(histogram), bin_labels(histogram)
            check_zoom(histogram, part.request)
        part.spectrum = binned_spectrum(part.request, part.source, **keys)


def _from_tree(
    file: RootFile, name: str, parts: list[_Part], folder: Path, open_file: Callable[[Location], RootFile]
) -> None:
    # These import Awkward, which is slow.
    from rootpval.rootio.friends import tree_with_friends
    from rootpval.rootio.ntuples import FillTask, fill_from_tree

    with located(f"{parts[0].request.label}: {file.location.name}"):
        tree = tree_with_friends(file, name, folder, open_file)
    tasks = [
        FillTask(
            part.source,
            Filler(part.request, part.source, tree.weight),
            f"{part.request.label}: {file.location.name}: {name!r}",
        )
        for part in parts
    ]
    fill_from_tree(tree, tasks)
    for part, task in zip(parts, tasks, strict=True):
        part.spectrum = task.filler.spectrum()
