"""Settles each channel's bins, and reads everything that the channels need in one pass."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from rootpval._util.arrays import Floats
from rootpval._util.tables import at
from rootpval.config import Channel
from rootpval.errors import InputError
from rootpval.readers.sample_inputs import SampleInputs, sample_inputs
from rootpval.rootio.reader import Reader, Request, Spectrum
from rootpval.rootio.sources import Source, Sources

Key = tuple[str, ...]


@dataclass
class ChannelInputs:
    """A channel with its bins settled.

    Attributes
    ----------
    edges
        The two ends of the window when unbinned.
    has_axis
        False where the edges only number the bins, as in a counting channel.
    spectra
        By key path inside the channel, such as ("samples", "top", "template").
    """

    name: str
    channel: Channel
    samples: dict[str, SampleInputs]
    edges: Floats
    binned: bool = True
    has_axis: bool = True
    spectra: dict[Key, Spectrum] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    @property
    def window(self) -> tuple[float, float]:
        return float(self.edges[0]), float(self.edges[-1])

    def requests(self) -> dict[Key, Request]:
        wanted = _bin_givers(self.channel, self.samples)
        for name, inputs in self.samples.items():
            for systematic, sides in inputs.variations.items():
                wanted |= {("samples", name, "systematics", systematic, s): sides[s] for s in sides}
        requests = {}
        for key, sources in wanted.items():
            request = _request(self.name, self.channel, key, sources)
            edges = self.edges if self.binned and self.has_axis else None
            requests[key] = replace(request, edges=edges, keep_events=not self.binned)
        for name, sample in self.channel.samples.items():
            if sample.fit_to is not None and self.has_axis:
                key = ("samples", name, "fit_to")
                request = _request(self.name, self.channel, key, sample.fit_to)
                requests[key] = replace(request, window=self.window, keep_events=True, rebin=1)
        return requests


def _request(name: str, channel: Channel, key: Key, sources: Sources) -> Request:
    window = None if channel.range is None else (channel.range[0], channel.range[1])
    label = ".".join(("channels", name, *key))
    return Request(sources, label, window=window, luminosity=channel.luminosity, rebin=channel.rebin)


def _bin_givers(channel: Channel, samples: Mapping[str, SampleInputs]) -> dict[Key, Sources]:
    """The data and the nominal templates, in the order in which they are asked for their bins."""
    givers: dict[Key, Sources] = {} if channel.data is None else {("data",): channel.data}
    return givers | {("samples", name, "template"): s.nominal for name, s in samples.items() if s.nominal}


def is_typed(sources: Sources) -> bool:
    """Whether these are bare counts or an empty list, where no selection or filling can have failed."""
    return all(
        (s.counts is not None and s.edges is None) or (s.values is not None and not s.values.array.size)
        for s in sources
    )


def _has_edges(source: Source) -> bool:
    return source.histogram is not None or source.edges is not None


def _settled(name: str, channel: Channel, reader: Reader) -> ChannelInputs:
    with at("channels", name):
        samples = sample_inputs(name, channel, reader)
        with_edges = partial(ChannelInputs, name, channel, samples)
        if (edges := channel.stated_edges()) is not None:
            return with_edges(edges)
    binned = [
        (key, source)
        for key, sources in _bin_givers(channel, samples).items()
        for source in sources
        if _has_edges(source) or source.counts is not None
    ]
    if binned:
        key, source = next((pair for pair in binned if _has_edges(pair[1])), binned[0])
        (spectrum,) = reader.read([_request(name, channel, key, (source,))])
        if spectrum.edges is None:
            return with_edges(np.arange(len(spectrum.counts) + 1.0), has_axis=False)
        if not np.isfinite(spectrum.edges).all():
            raise InputError(f"channels.{name}: an outer bin edge is infinite. Give a finite `range`.")
        return with_edges(spectrum.edges)
    if channel.rebin > 1:
        raise InputError(f"channels.{name}: `rebin` needs a histogram whose bins to merge.")
    if channel.range is None:
        return with_edges(np.array([0.0, 1.0]), has_axis=False)
    return with_edges(np.array(channel.range), binned=False)


def _check(inputs: ChannelInputs, key: Key, request: Request, spectrum: Spectrum) -> None:
    bins = len(inputs.edges) - 1
    if not inputs.has_axis and len(spectrum.counts) != bins:
        raise InputError(f"has {len(spectrum.counts)} bins, but the channel has {bins}.")
    if not inputs.binned and spectrum.values is None and key[-1] != "fit_to":
        raise InputError("is a histogram, but this channel is unbinned. Give the channel `bins` or `edges`.")
    from_events = all(source.form() in ("ntuple", "values") for source in request.sources)
    if from_events and key != ("data",) and not np.any(spectrum.variances):
        raise InputError(
            "no MC event with a weight is left. Check the entries, the cut, the range and the unit."
        )


def channel_inputs(channels: Mapping[str, Channel], reader: Reader) -> list[ChannelInputs]:
    """The channels with all their spectra. Each ntuple is read once."""
    settled = [_settled(name, channel, reader) for name, channel in channels.items()]
    wanted = [(inputs, key, request) for inputs in settled for key, request in inputs.requests().items()]
    spectra = reader.read([request for _, _, request in wanted])
    for (inputs, key, request), spectrum in zip(wanted, spectra, strict=True):
        with at("channels", inputs.name, *key):
            _check(inputs, key, request, spectrum)
        inputs.spectra[key] = spectrum
    return settled
