"""What a model is made of, with every file already read. Plain data, compiled by `Model`."""

import math
from dataclasses import dataclass
from typing import Any

from rootpval._util.arrays import Floats
from rootpval.formula.expression import Expression
from rootpval.model.shapes import Shape


@dataclass(frozen=True)
class Normal:
    """The parameter was measured as `centre` with a Gaussian error."""

    centre: float
    sigma: float


@dataclass(frozen=True)
class McStatistics(Normal):
    """Gaussian in a fit. As a prior, the gamma distribution of the same mean and width."""


@dataclass(frozen=True)
class LogNormal:
    """ln(parameter) is Gaussian about ln(centre) with width ln(kappa)."""

    centre: float
    kappa: float


@dataclass(frozen=True)
class Gamma:
    """`count` was seen with Poisson mean tau * parameter."""

    count: float
    tau: float


@dataclass(frozen=True)
class Uniform:
    """A flat prior over the parameter's range. It adds nothing to a fit."""


@dataclass(frozen=True)
class ScipyConstraint:
    """A frozen continuous SciPy distribution. In a fit, its normal score is a unit Gaussian."""

    frozen: Any


Constraint = Normal | LogNormal | Gamma | Uniform | ScipyConstraint


@dataclass(frozen=True)
class ParameterSpec:
    name: str
    value: float
    low: float = -math.inf
    high: float = math.inf
    fixed: bool = False
    constraint: Constraint | None = None


@dataclass(frozen=True)
class Covariance:
    """A joint Gaussian about the values of parameters that have no other constraint."""

    names: tuple[str, ...]
    matrix: Floats


@dataclass(frozen=True)
class NormSystematic:
    """Positive factors at parameter = +1 and -1 (HistFactory normsys, code 4)."""

    parameter: str
    up: float
    down: float


@dataclass(frozen=True)
class ShapeSystematic:
    """Parameter-free shapes at parameter = +1 and -1 (HistFactory histosys, code 4p)."""

    parameter: str
    up: Shape
    down: Shape


@dataclass(frozen=True)
class SampleSpec:
    """One process in one channel.

    Attributes
    ----------
    expected
        Events in the window. The shape and its variations are scaled by the one factor that gives the
        nominal shape this total. With None, the shape keeps its own normalisation.
    factors
        Further factors on the whole sample.
    bin_factors
        Each entry names, for every bin, the parameter that multiplies it, or None (HistFactory
        staterror, shapesys and shapefactor).
    """

    name: str
    shape: Shape
    expected: Expression | None = None
    factors: tuple[Expression, ...] = ()
    norm_systematics: tuple[NormSystematic, ...] = ()
    shape_systematics: tuple[ShapeSystematic, ...] = ()
    bin_factors: tuple[tuple[str | None, ...], ...] = ()


@dataclass(frozen=True)
class ChannelSpec:
    """One spectrum.

    Attributes
    ----------
    edges
        Bin edges, or the two ends of the window when the channel is unbinned.
    events
        The size of every experiment, or None for a Poisson total.
    """

    name: str
    edges: Floats
    binned: bool
    samples: tuple[SampleSpec, ...]
    events: int | None = None


@dataclass(frozen=True)
class ModelSpec:
    """A whole model. Every name that a sample uses is among `parameters`."""

    parameters: tuple[ParameterSpec, ...]
    channels: tuple[ChannelSpec, ...]
    covariances: tuple[Covariance, ...] = ()
