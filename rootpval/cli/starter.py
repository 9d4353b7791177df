"""Guesses an analysis file from the names and contents of a ROOT file."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from statistics import median_low

import numpy as np

from rootpval.errors import InputError
from rootpval.formula.expression import Expression
from rootpval.readers.sample_inputs import varied_histograms
from rootpval.rootio.files import RootFile
from rootpval.rootio.leptons import lepton_collections
from rootpval.rootio.ntuples import Selection
from rootpval.rootio.sources import Source
from rootpval.rootio.trees import Tree

_HEADER = "# A first guess from the names in the file. Check every line.\n"
_VARIED = r"(?i)(up|down)$"
_PATTERNS = (
    "{sample}_{systematic}_{direction}",
    "{sample}_{systematic}{direction}",
    "{systematic}_{direction}",
    "{systematic}{direction}",
)


def starter(name: str, file: RootFile, trees: Mapping[str, Tree]) -> str:
    """An analysis of the file called `name`, or a comment that says why there is none."""
    # Beside a tree, a histogram that is not called data is most often bookkeeping, such as a cut flow.
    has_data = any("data" in path.lower() for path in file.names("histogram"))
    text = (None if has_data else _from_trees(name, trees)) or _from_histograms(name, file)
    return _HEADER + text if text else "# The file has no filled TH1, TTree or RNTuple to analyse.\n"


def _string(text: str) -> str:
    """As a TOML string."""
    escaped = text.replace("\\", "\\\\").replace('"', '\\"')
    return '"' + "".join(c if c.isprintable() else f"\\U{ord(c):08X}" for c in escaped) + '"'


def _key(text: str) -> str:
    return text if re.fullmatch(r"[A-Za-z0-9_-]+", text) else _string(text)


def _table(**keys: str) -> str:
    return "{ " + ", ".join(f"{key} = {_string(value)}" for key, value in keys.items()) + " }"


def _from_histograms(name: str, file: RootFile) -> str | None:
    histograms = {path: file.get(path, "histogram") for path in file.names("histogram")}
    totals = {path: float(histogram.values().sum()) for path, histogram in histograms.items()}
    filled = [path for path in histograms if 0 < totals[path] < np.inf and not re.search(_VARIED, path)]
    possible_data = [path for path in filled if histograms[path].values().min() >= 0]
    if not possible_data:
        return None
    data = next((path for path in possible_data if "data" in path.lower()), possible_data[0])
    edges = histograms[data].axis().edges()
    source = _table(file=name, histogram=data)
    samples = {
        sample: path
        for sample, path in _siblings(data, filled)
        if np.array_equal(histograms[path].axis().edges(), edges)
    }
    signals, left_out = _signals({sample: totals[path] for sample, path in samples.items()})
    if len(samples) <= len(signals) + len(left_out):
        return _bump_hunt(source, edges[0], edges[-1], totals[data], "")

    lines = ["[parameters]", "mu = { value = 0, range = [0, inf] }", "", "[test]", "null = { mu = 0 }", ""]
    lines += ["[channels.main]", f"data = {source}", f"template = {_table(file=name)}"]
    samples = {sample: path for sample, path in samples.items() if sample not in left_out}
    if pattern := _variations(samples, list(histograms)):
        lines.append(f"variations = {_string(pattern)}")
    for sample, path in samples.items():
        scale = ', scale = "mu"' if sample in signals else ""
        lines.append(f"samples.{_key(sample)} = {{ template = {_table(histogram=path)}{scale} }}")
    if left_out:
        lines.append(
            f"# {len(left_out)} more histograms look like signals at other masses, and are left out."
        )
    return "\n".join(lines) + "\n"


def _variations(samples: Mapping[str, str], names: list[str]) -> str | None:
    """The first of the usual patterns that finds the most varied histograms."""

    def found(pattern: str) -> int:
        return sum(
            len(varied_histograms(pattern, Source(histogram=path), sample, samples, names))
            for sample, path in samples.items()
            if "{sample}" in pattern or path.lower().endswith("/nominal")
        )

    best = max(_PATTERNS, key=found)
    return best if found(best) else None


def _signals(totals: Mapping[str, float]) -> tuple[list[str], list[str]]:
    """The samples to take as the signal, and those of rival signals, which are no background."""
    masses = {sample: int(match[0]) for sample in totals if (match := re.search(r"[0-9]{3,5}$", sample))}
    if masses:
        middle = median_low(masses.values())
        return [s for s in masses if masses[s] == middle], [s for s in masses if masses[s] != middle]
    named = [sample for sample in totals if re.search("(?i)sig|prime", sample)]
    ranked = sorted(named or totals, key=totals.__getitem__)
    return ranked[:1], ranked[1:] if named else []


def _siblings(data: str, paths: list[str]) -> Iterator[tuple[str, str]]:
    """Samples and their histograms, laid out as the data are, with another name in place of "data"."""
    parts = data.split("/")
    level = max((i for i, part in enumerate(parts) if "data" in part.lower()), default=None)
    if level is None:
        return
    for path in paths:
        other = path.split("/")
        if len(other) > level and other[:level] == parts[:level] and "data" not in other[level].lower():
            rest = other[level + 1 :]
            if rest == parts[level + 1 :] or "/".join(rest).lower() == "nominal":
                yield other[level], path


def _from_trees(name: str, trees: Mapping[str, Tree]) -> str | None:
    for path in sorted(trees, key=lambda path: ("data" not in path.lower(), -trees[path].entries)):
        tree = trees[path]
        for keys in _observables(tree):
            # A branch that cannot serve, being jagged or of objects, gives way to the next.
            with suppress(InputError):
                selection = Selection(Source.model_validate(keys), tree)
                chunk = next(tree.chunks(selection.branches), None)
                if chunk is None:
                    break
                values = selection(chunk)[1]
                values = values[np.isfinite(values)]
                if len(values) > 1 and np.ptp(values) > 0:
                    low, high = _rounded(*np.quantile(values, [0.01, 0.99]))
                    if low < high:
                        total = np.sum((values >= low) & (values < high)) * tree.entries / chunk.size
                        source = _table(file=name, tree=path, **keys)
                        return _bump_hunt(source, low, high, total, f"range = [{low}, {high}]\nbins = 40\n")
    return None


def _observables(tree: Tree) -> Iterator[dict[str, str]]:
    """Keys of a source, the most likely first: a mass, a pair of leptons, any other number."""

    def variable(branch: str) -> dict[str, str]:
        with suppress(InputError):
            if Expression(branch) == Expression.parameter(branch):
                return {"variable": branch}
        return {"variable": f"`{branch}`"}

    floats = [name for name in tree.names if tree.typename(name) in ("float", "double")]
    masses = [name for name in floats if re.fullmatch(r"(?i)m|m_?(ll|ee|mumu)|(\w*_)?mass", name)]
    collections = sorted(lepton_collections(tree.names), key=lambda name: "mu" not in name.lower())
    if not collections or any("_" not in name for name in masses):
        yield from map(variable, masses)
    for collection in collections:
        yield {"leptons": collection} | ({"unit": "MeV"} if collection.endswith("AuxDyn") else {})
    yield from map(variable, masses + floats)


def _rounded(low: float, high: float) -> tuple[float, float]:
    """Outwards, to two digits of the width."""
    digits = 1 - int(np.floor(np.log10(high - low))) if high > low else 0
    step = 10.0**-digits
    return round(float(np.floor(low / step)) * step, digits), round(
        float(np.ceil(high / step)) * step, digits
    )


def _bump_hunt(data: str, low: float, high: float, total: float, bins: str) -> str:
    width = high - low
    return f"""\
[parameters]
n_bkg = {{ value = {total:.6g}, range = [0, inf] }}
n_sig = {{ value = 0, range = [0, inf] }}
slope = {{ value = {3 / width:.3g} }}

[test]
null = {{ n_sig = 0 }}

[channels.main]
{bins}data = {data}
samples.background = {{ expected = "n_bkg", shape = "exponential", slope = "slope" }}
samples.signal = {{ expected = "n_sig", shape = "gaussian", mean = {low + width / 2:.6g}, \
sigma = {width / 40:.3g} }}
"""
