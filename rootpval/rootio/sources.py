"""Where a spectrum comes from: a histogram, an ntuple, or numbers in memory."""

import hashlib
from collections.abc import Mapping
from os import PathLike, fspath
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    field_validator,
    model_validator,
)

from rootpval._util.arrays import Floats
from rootpval._util.sizes import MAX_BINS
from rootpval.errors import InputError, suggestion
from rootpval.formula.events import EventExpression
from rootpval.formula.expression import Expression
from rootpval.formula.operations import is_awkward
from rootpval.rootio.buffers import without_buffer


class Column:
    """One number per event, copied from an array in memory. It is compared and recorded by its hash."""

    def __init__(self, values: Any) -> None:
        self.array = _numbers(values)
        self.array.flags.writeable = False
        self.digest = f"sha256:{hashlib.sha256(self.array.data).hexdigest()}"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Column) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        return f"Column({len(self.array)} events)"


def _numbers(values: Any) -> Floats:
    try:
        array = np.asanyarray(values.to_numpy() if is_awkward(values) else values)
    except (TypeError, ValueError):
        raise InputError("Found lists of several values, where a flat list of numbers is needed.") from None
    if array.ndim != 1 or array.dtype.kind not in "biuf":
        raise InputError(
            f"Found shape {array.shape} and type {array.dtype}, where a flat list of numbers is needed."
        )
    numbers = np.array(np.ma.filled(array.astype(np.float64), np.nan))
    if len(bad := np.flatnonzero(~np.isfinite(numbers))):
        raise InputError(f"Entry {bad[0]} is {numbers[bad[0]]}, where a finite number is needed.")
    return numbers


def _per_bin(values: Any) -> tuple[float, ...]:
    numbers = _numbers(values)
    if not 0 < len(numbers) <= MAX_BINS + 1:
        raise InputError(f"Found {len(numbers)} numbers, where 1 to {MAX_BINS} bins are needed.")
    return tuple(numbers.tolist())


def _column(values: Any) -> Column:
    return values if isinstance(values, Column) else Column(values)


def _expression(text: Any) -> EventExpression:
    if isinstance(text, Expression):
        text = text.text
    if not isinstance(text, str | int | float):
        raise InputError(f"Found a {type(text).__name__}, where an expression in a string is needed.")
    return EventExpression(text)


_Formula = Annotated[EventExpression, PlainValidator(_expression), PlainSerializer(lambda e: e.text, str)]
_Events = Annotated[Column, PlainValidator(_column), PlainSerializer(lambda c: c.digest, str)]
_PerBin = Annotated[tuple[float, ...], BeforeValidator(_per_bin)]

Form = Literal["histogram", "ntuple", "counts", "values"]
_NORMALISATION = {"cross_section", "sum_of_weights"}
_KEYS: dict[Form, set[str]] = {
    "histogram": {"file", "histogram", "unit"},
    "ntuple": {"file", "tree", "variable", "leptons", "lepton_cut", "cut", "weight", "unit"},
    "counts": {"counts", "edges", "variances", "unit"},
    "values": {"values", "weights", "unit"},
}


def is_histogram(value: Any) -> bool:
    """Whether this follows UHI's protocol for histograms."""
    return all(hasattr(value, name) for name in ("axes", "values", "variances"))


def histogram_keys(histogram: Any) -> dict[str, Any]:
    """The `counts`, `edges` and `variances` of a UHI histogram, without under- and overflow."""
    if len(histogram.axes) != 1:
        raise InputError(f"The histogram has {len(histogram.axes)} dimensions, where one is needed.")
    if histogram.kind != "COUNT":
        raise InputError("The histogram is a profile, where counts are needed.")
    if (bins := len(histogram.axes[0])) > MAX_BINS:
        raise InputError(f"The histogram has {bins} bins; the limit is {MAX_BINS}.")
    histogram = without_buffer(histogram)
    counts, edges, variances = histogram.values(), _edges(histogram), _sumw2(histogram)
    if variances is not None:
        # Combine's own example file has NaN here. Such a bin is taken as unweighted.
        variances = np.where(np.isnan(variances), np.abs(counts), variances)
    return {"counts": counts, "edges": edges, "variances": variances}


def _edges(histogram: Any) -> Any:
    axis = histogram.axes[0]
    # A TH1 keeps its numeric axis when its bins get labels.
    if hasattr(histogram, "member"):
        return axis.edges()
    if hasattr(histogram, "GetBinLowEdge"):
        return [histogram.GetBinLowEdge(number) for number in range(1, histogram.GetNbinsX() + 2)]
    bins = [axis[i] for i in range(len(axis))]
    if not axis.traits.discrete:
        return [low for low, _ in bins] + [bins[-1][1]]
    if getattr(axis.traits, "ordered", False):  # An axis of integers, as opposed to one of labels.
        return [*bins, bins[-1] + 1]
    return None


def _sumw2(histogram: Any) -> Any:
    # Without Sumw2, hist, PyROOT and uproot all offer the counts themselves as variances.
    if hasattr(histogram, "storage_type"):
        return histogram.variances() if histogram.storage_type.__name__ == "Weight" else None
    if hasattr(histogram, "GetSumw2N"):
        return histogram.variances() if histogram.GetSumw2N() else None
    if hasattr(histogram, "member"):
        # uproot's variances() would hide NaN and negative values as zeros.
        return np.asarray(histogram.member("fSumw2"))[1:-1] if histogram.weighted else None
    return histogram.variances()


class Source(BaseModel):
    """One input. It may leave out keys that it is to inherit; `form` checks that it is complete.

    Attributes
    ----------
    file
        Paths, globs or URLs. Their contents are added.
    histogram
        The path of a TH1 in the file. A UHI histogram given here becomes `counts`, `edges` and `variances`.
    tree, variable, cut, weight
        A TTree or RNTuple, and expressions of its branches with one value per event.
    leptons, lepton_cut
        In place of `variable`: the collection whose dilepton mass is taken, and a cut on each lepton.
    unit
        The unit of the input. The observable, and momenta in `lepton_cut`, are converted to GeV.
    counts, edges, variances
        Bin contents given in place.
    values, weights
        Events in memory.
    cross_section, sum_of_weights
        Scale MC by luminosity (1/fb) * cross_section (fb) / sum_of_weights.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    file: Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    histogram: str | None = None
    tree: str | None = None
    variable: _Formula | None = None
    leptons: str | None = None
    lepton_cut: _Formula | None = None
    cut: _Formula | None = None
    weight: _Formula | None = None
    unit: Literal["GeV", "MeV"] | None = None
    counts: _PerBin | None = None
    edges: _PerBin | None = None
    variances: _PerBin | None = None
    values: _Events | None = None
    weights: _Events | None = None
    cross_section: Annotated[float, Field(ge=0)] | None = None
    sum_of_weights: Annotated[float, Field(gt=0)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _as_keys(cls, given: Any) -> Any:
        if is_awkward(given) or isinstance(given, np.ndarray):
            return {"values": given}
        if is_histogram(given):
            return histogram_keys(given)
        if not isinstance(given, Mapping):
            raise InputError(
                f"Found a {type(given).__name__}, where a source is needed: a table such as "
                "{ file, histogram } or { counts }, a histogram, or an array of events."
            )
        for key in given:
            if key not in cls.model_fields:
                raise InputError(f"A source has no key {key!r}. {suggestion(str(key), cls.model_fields)}")
        if is_histogram(given.get("histogram")):
            return histogram_keys(given["histogram"]) | {k: v for k, v in given.items() if k != "histogram"}
        return given

    @field_validator("file", mode="before")
    @classmethod
    def _as_names(cls, given: Any) -> Any:
        if given is None:
            return None
        names = given if isinstance(given, list | tuple) else [given]
        return [fspath(name) if isinstance(name, PathLike) else name for name in names]

    def _given(self) -> dict[str, Any]:
        return {key: value for key, value in self if value is not None}

    def inheriting(self, nominal: "Source") -> Self:
        """This variation, with the keys that it omits taken from `nominal` where they fit its own."""
        own = self._given().keys() - _NORMALISATION
        inherited = nominal._given()
        fitting = [keys for keys in _KEYS.values() if own <= keys]
        if not any(inherited.keys() - _NORMALISATION <= keys for keys in fitting):
            # Another form of source: of what describes the nominal one, only its place can carry over.
            inherited = {"file": nominal.file} if own & {"histogram", "tree"} else {}
        for key, replaced in (
            ("variable", ("leptons", "lepton_cut")),
            ("leptons", ("variable",)),
            ("counts", ("variances",)),
        ):
            if key in own:
                inherited = {name: value for name, value in inherited.items() if name not in replaced}
        return self.model_copy(update=inherited | self._given())

    def form(self) -> Form:
        """Which kind of source this is. Missing and conflicting keys are an error."""
        given = self._given().keys()
        markers: dict[str, Form] = {
            "histogram": "histogram",
            "tree": "ntuple",
            "counts": "counts",
            "values": "values",
        }
        marker = next((key for key in markers if key in given), None)
        if marker is None:
            raise InputError("A source needs one of the keys histogram, tree, counts and values.")
        form = markers[marker]
        if extra := given - _KEYS[form] - _NORMALISATION:
            raise InputError(f"A source with {marker!r} cannot have {', '.join(map(repr, sorted(extra)))}.")
        if "file" in _KEYS[form] - given:
            raise InputError(f"A source with {marker!r} needs 'file'.")
        if form == "ntuple" and {"variable", "leptons"} <= given:
            raise InputError("A source has both 'variable' and 'leptons'; it needs one of them.")
        if "lepton_cut" in given and "leptons" not in given:
            raise InputError("A source with 'lepton_cut' needs 'leptons'.")
        if len(_NORMALISATION & given) == 1:
            raise InputError("A source needs both 'cross_section' and 'sum_of_weights', or neither.")
        return form


def _as_list(given: Any) -> Any:
    if not isinstance(given, list | tuple):
        return (given,)
    if not given:
        raise InputError("Found an empty list, where at least one source is needed.")
    return given


Sources = Annotated[tuple[Source, ...], BeforeValidator(_as_list)]
"""A source in any of its forms, or a list of them, which stands for their sum."""
