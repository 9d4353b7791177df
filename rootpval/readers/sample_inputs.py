"""Completes each sample's sources: the channel's defaults, inherited keys and name patterns."""

import posixpath
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from rootpval._util.tables import at
from rootpval.config import Channel, Sample, Systematic
from rootpval.config.channels import check_names
from rootpval.errors import InputError
from rootpval.model.modifiers import NormSystematic
from rootpval.rootio.reader import Reader
from rootpval.rootio.sources import Source, Sources


@dataclass
class SampleInputs:
    """What a sample needs read.

    Attributes
    ----------
    nominal
        The template's sources. Empty for other samples.
    variations
        By systematic, then by "up" or "down". One side may be missing.
    """

    nominal: Sources = ()
    norm_systematics: list[NormSystematic] = field(default_factory=list)
    variations: dict[str, dict[str, Sources]] = field(default_factory=dict)


def _filled(sources: Sources, channel: str, sample: str) -> Sources:
    def fill(text: str) -> str:
        return text.replace("{channel}", channel).replace("{sample}", sample)

    return tuple(
        source.model_copy(
            update={
                "file": source.file and tuple(map(fill, source.file)),
                "histogram": source.histogram and fill(source.histogram),
                "tree": source.tree and fill(source.tree),
            }
        )
        for source in sources
    )


def _inheriting(own: Sources, parents: Sources) -> Sources:
    """Pair the entries of two lists. A single entry on either side goes with all of the other."""
    if len(parents) <= 1:
        return tuple(source.inheriting(parents[0]) for source in own) if parents else own
    if len(own) == len(parents):
        return tuple(source.inheriting(parent) for source, parent in zip(own, parents, strict=True))
    if len(own) == 1:
        result = tuple(own[0].inheriting(parent) for parent in parents)

        def places(sources: Sources) -> int:
            return len({(s.file, s.histogram, s.tree, s.counts, s.values, s.cut) for s in sources})

        # Otherwise one input would be counted once per slice.
        if places(result) == places(parents):
            return result
    raise InputError(f"the nominal template adds {len(parents)} sources, so give a list of as many.")


def _norm_systematic(name: str, effect: Systematic) -> NormSystematic:
    """A missing side is the reciprocal of the other, which is always positive."""
    return NormSystematic(name, effect.up or 1 / effect.down, effect.down or 1 / effect.up)


def _inputs(sample: Sample, channel: Channel, channel_name: str, name: str) -> SampleInputs:
    inputs = SampleInputs()
    if sample.shape is None and not callable(sample.template):
        defaults = channel.template or ()
        with at("template"):
            sources = _inheriting(sample.template, defaults) if sample.template else defaults
            inputs.nominal = _filled(sources, channel_name, name)
            for source in inputs.nominal:
                source.form()
    seen = set()
    for systematic, effects in (*channel.systematics.items(), *sample.systematics.items()):
        for effect in effects:
            with at("systematics", systematic):
                if (systematic, effect.is_factor) in seen:
                    raise InputError("is given both for the channel and for this sample.")
                seen.add((systematic, effect.is_factor))
                if effect.is_factor:
                    inputs.norm_systematics.append(_norm_systematic(systematic, effect))
                    continue
                if not inputs.nominal:
                    raise InputError("varied templates need a sample with a `template` from a source.")
                inputs.variations[systematic] = {
                    side: _filled(_inheriting(getattr(effect, side), inputs.nominal), channel_name, name)
                    for side in effect.given("up", "down")
                }
    return inputs


def _matcher(pattern: str, stems: Iterable[str]) -> re.Pattern[str]:
    fields = {
        "{sample}": f"(?:{'|'.join(map(re.escape, stems))})",
        "{systematic}": "(?P<systematic>[^/]+?)",
        "{direction}": "(?P<direction>(?i:up|down))",
    }
    return re.compile(
        "".join(fields.get(piece) or re.escape(piece) for piece in re.split(r"(\{.*?\})", pattern))
    )


def varied_histograms(
    pattern: str, source: Source, sample: str, samples: Iterable[str], names: list[str]
) -> dict[tuple[str, str], Source]:
    """The varied histograms of one nominal one, by systematic and side."""
    directory, base = posixpath.split(str(source.histogram).strip("/").partition(";")[0])
    pattern = pattern.lstrip("/") if "/" in pattern else posixpath.join(directory, pattern)
    known = {*samples, *(posixpath.basename(name) for name in names)}
    # The histogram's own name comes first: a sample that is called "signal" may read "ggH125".
    # Should another histogram bear the sample's name, the variations with that name are its own.
    for stem in [base] if posixpath.join(directory, sample) in names else [base, sample]:
        # "tt_W_jesUp" belongs to tt_W and not to tt, even when tt_W is only in the file.
        longer = [other for other in known if stem in other and other != stem and "{sample}" in pattern]
        own, rivals = _matcher(pattern, [stem]), _matcher(pattern, longer)
        found = {
            (match["systematic"], match["direction"].lower()): source.model_copy(update={"histogram": name})
            for name in names
            if (match := own.fullmatch(name)) and not (longer and rivals.fullmatch(name))
        }
        if found:
            break
    return found


def _discover(pattern: str, inputs: Mapping[str, SampleInputs], reader: Reader) -> None:
    """Add the variations that the pattern finds. One that is stated by hand takes precedence."""
    matched = False
    for name, sample in inputs.items():
        by_source = [
            varied_histograms(pattern, source, name, inputs, reader.histogram_names(source))
            if source.histogram
            else {}
            for source in sample.nominal
        ]
        stated = set(sample.variations)
        for key in sorted({key for found in by_source for key in found}):
            matched = True
            if key[0] not in stated:
                sample.variations.setdefault(key[0], {})[key[1]] = tuple(
                    found.get(key, source) for found, source in zip(by_source, sample.nominal, strict=True)
                )
        check_names("systematics", sample.variations)
    if not matched:
        raise InputError(f"no histogram of any sample matches {pattern!r}.")


def sample_inputs(name: str, channel: Channel, reader: Reader) -> dict[str, SampleInputs]:
    """The complete inputs of each of the channel's samples."""
    inputs = {}
    for sample_name, sample in channel.samples.items():
        with at("samples", sample_name):
            inputs[sample_name] = _inputs(sample, channel, name, sample_name)
    if channel.variations is not None:
        with at("variations"):
            _discover(channel.variations.replace("{channel}", name), inputs, reader)
    return inputs
