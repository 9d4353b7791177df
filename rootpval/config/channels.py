"""`[channels.NAME]`, their samples and their systematics."""

import numbers
import re
import reprlib
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Self

import numpy as np
from pydantic import AfterValidator, ConfigDict, Field, PlainValidator, TypeAdapter, model_validator

from rootpval._util.arrays import Floats
from rootpval._util.sizes import MAX_BINS, MAX_EVENTS_PER_TOY
from rootpval._util.tables import BadKeyError, Count, Edges, Positive, Table, Window, at
from rootpval.errors import InputError
from rootpval.formula.expression import Expression
from rootpval.model.shapes.registry import as_expression, shape_keys
from rootpval.rootio.sources import Source, Sources, is_histogram

RESPONSE_KEYS = ("mass_scale", "resolution", "efficiency")
_SOURCES: TypeAdapter[tuple[Source, ...]] = TypeAdapter(Sources)


def check_names(table: str, names: Iterable[str]) -> None:
    """Refuse what cannot name a parameter."""
    for name in names:
        if name == "x":
            raise BadKeyError((table, name), "`x` is the observable. Give the parameter another name.")
        if name == "pi":
            raise BadKeyError((table, name), "`pi` is a constant. Give the parameter another name.")
        if not name.strip() or not name.isprintable():
            raise BadKeyError((table,), f"{name!r} cannot name a parameter.")


def _formula(value: Any) -> float | str:
    text = as_expression(value).text
    return text if isinstance(value, str | Expression) else float(value)


def _template(value: Any) -> Any:
    return value if callable(value) and not is_histogram(value) else _SOURCES.validate_python(value)


def _variation(value: Any) -> float | tuple[Source, ...] | None:
    if value is None:
        return None
    if isinstance(value, str | bool):
        raise InputError(f"should be a number or a source, found {reprlib.repr(value)}.")
    if not isinstance(value, numbers.Real):
        return _SOURCES.validate_python(value)
    if not 0 < float(value) < np.inf:
        raise InputError(f"a factor should be positive and finite, found {value}. For -10%, write 0.9.")
    return float(value)


Formula = Annotated[float | str, PlainValidator(_formula)]


class Systematic(Table):
    """Factors, or varied templates, at +1 and -1 sigma. A side left out mirrors the other."""

    up: Annotated[Any, PlainValidator(_variation)] = None
    down: Annotated[Any, PlainValidator(_variation)] = None

    @property
    def is_factor(self) -> bool:
        return isinstance(self.up, float) or isinstance(self.down, float)

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if not self.given("up", "down"):
            raise InputError("needs `up`, `down` or both.")
        if self.is_factor and (isinstance(self.up, tuple) or isinstance(self.down, tuple)):
            raise InputError("`up` and `down` should both be numbers or both be sources.")
        return self


def _effects(value: Any) -> tuple[Systematic, ...]:
    """One table, or a list of a table of factors and a table of varied templates."""
    effects = tuple(map(Systematic.model_validate, value if isinstance(value, list | tuple) else [value]))
    if not effects or len({effect.is_factor for effect in effects}) < len(effects):
        raise InputError("a list should hold one table of factors and one of varied templates.")
    return effects


Systematics = dict[str, Annotated[tuple[Systematic, ...], PlainValidator(_effects)]]


class Sample(Table):
    """One process. The arguments of a named shape are further keys, such as `slope="b"`.

    Attributes
    ----------
    expected
        Events inside the window.
    shape
        A name, or a callable of `x` and of parameters.
    template
        Sources, or a callable of parameters that gives the events per bin.
    mass_scale, resolution, efficiency
        The detector's response, unless the shape takes that key itself.
    """

    model_config = ConfigDict(extra="allow")

    expected: Formula | None = None
    shape: Any = None
    fit_to: Sources | None = None
    template: Annotated[Any, PlainValidator(_template)] | None = None
    scale: Formula | None = None
    systematics: Systematics = Field(default_factory=dict)
    mass_scale: Formula | None = None
    resolution: Formula | None = None
    efficiency: Formula | None = None

    @classmethod
    def known_keys(cls, given: Mapping[str, Any]) -> set[str]:
        shape = given.get("shape")
        with at("shape"):
            own = shape_keys(shape) if isinstance(shape, str) else frozenset()
            if taken := own.intersection(cls.model_fields).difference(RESPONSE_KEYS):
                raise InputError(f"its argument `{min(taken)}` is a key of every sample. Rename it.")
        return super().known_keys(given) | own

    @property
    def arguments(self) -> dict[str, Any]:
        """The keys that belong to a named shape."""
        own = [key for key in self.given(*RESPONSE_KEYS) if key not in self.response]
        return {**(self.model_extra or {}), **{key: getattr(self, key) for key in own}}

    @property
    def response(self) -> dict[str, float | str]:
        """The keys that describe a detector response to apply after the shape."""
        taken = shape_keys(self.shape) if isinstance(self.shape, str) else ()
        return {key: getattr(self, key) for key in self.given(*RESPONSE_KEYS) if key not in taken}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        check_names("systematics", self.systematics)
        if not (self.shape is None or isinstance(self.shape, str) or callable(self.shape)):
            raise BadKeyError(("shape",), "should be the name of a shape, or a callable.")
        self.refuse_together("shape", "template")
        if self.fit_to is not None and self.shape is None:
            raise InputError("`fit_to` needs a `shape` to fit.")
        if isinstance(self.expected, float) and self.expected < 0:
            raise BadKeyError(("expected",), f"should not be negative, found {self.expected:g}.")
        return self


def _pattern(pattern: str) -> str:
    fields = re.findall(r"\{(.*?)\}", pattern)
    if unknown := set(fields) - {"channel", "sample", "systematic", "direction"}:
        raise InputError(
            f"{{{min(unknown)}}} should be {{channel}}, {{sample}}, {{systematic}} or {{direction}}."
        )
    if fields.count("systematic") != 1 or fields.count("direction") != 1:
        raise InputError("should hold {systematic} and {direction} once each.")
    return pattern


class Channel(Table):
    """One spectrum, and the samples that make it up.

    Attributes
    ----------
    rebin
        Merge this many neighbouring bins of the histograms.
    events
        The size of every experiment. None gives a Poisson total.
    luminosity
        In 1/fb.
    template
        Defaults for the template of every sample without a shape. `{sample}` and `{channel}` are filled in.
    variations
        How varied histograms are named, such as "{sample}_{systematic}{direction}".
    """

    range: Window | None = None
    bins: Count | None = None
    edges: Edges | None = None
    log: bool = False
    rebin: Count = 1
    events: Count | None = None
    data: Sources | None = None
    luminosity: Positive | None = None
    mc_stat: bool = True
    template: Sources | None = None
    variations: Annotated[str, AfterValidator(_pattern)] | None = None
    systematics: Systematics = Field(default_factory=dict)
    samples: Annotated[dict[str, Sample], Field(min_length=1)]

    def stated_edges(self) -> Floats | None:
        """Those that `edges` or `bins` give."""
        if self.bins is None or self.range is None:
            return None if self.edges is None else np.array(self.edges)
        (low, high), bins = self.range, self.bins
        edges = (np.geomspace if self.log else np.linspace)(low, high, bins + 1, dtype=np.float64)
        if not (np.diff(edges) > 0).all():
            raise InputError(f"the range [{low}, {high}] cannot be divided into {bins} bins.")
        return edges

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        check_names("systematics", self.systematics)
        self.refuse_together("bins", "edges")
        self.refuse_together("log", "edges")
        if self.bins is not None and self.range is None:
            raise InputError("`bins` needs a `range`.")
        if self.log and (self.bins is None or self.range is None or self.range[0] <= 0):
            raise InputError("`log` needs `bins` and a `range` above 0.")
        if self.edges and self.range and self.range != (self.edges[0], self.edges[-1]):
            raise InputError("`range` should be the first and last of `edges`, or be left out.")
        if self.rebin > 1 and self.given("bins", "edges"):
            raise InputError("`rebin` merges a histogram's own bins. Leave out `bins` and `edges`.")
        if (bins := len(self.edges) - 1 if self.edges else self.bins or 0) > MAX_BINS:
            raise InputError(f"has {bins} bins, and the limit is {MAX_BINS}.")
        if self.events is not None and self.events > MAX_EVENTS_PER_TOY:
            raise BadKeyError(("events",), f"is {self.events}, and the limit is {MAX_EVENTS_PER_TOY}.")
        return self
