"""What a model is made of, with every file already read. Plain data, compiled by `Model`."""

import math
from dataclasses import dataclass
from typing import Any, TypeVar

from rootpval._util.arrays import Floats
from rootpval.formula.expression import Expression
from rootpval.model.modifiers import BinFactors, Modifier, NormFactor, NormSystematic, ShapeSystematic
from rootpval.model.shapes import Shape

Kind = TypeVar("Kind", bound=Modifier)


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
class SampleSpec:
    """One process in one channel.

    Attributes
    ----------
    expected
        Events in the window. The shape and its variations are scaled by the one factor that gives the
        nominal shape this total. With None, the shape keeps its own normalisation.
    """

    name: str
    shape: Shape
    expected: Expression | None = None
    modifiers: tuple[Modifier, ...] = ()

    def modifiers_of(self, kind: type[Kind]) -> list[Kind]:
        return [modifier for modifier in self.modifiers if isinstance(modifier, kind)]

    @property
    def factors(self) -> list[Expression]:
        """All expressions that scale the whole sample, with `expected` last."""
        factors = [factor.expression for factor in self.modifiers_of(NormFactor)]
        return factors if self.expected is None else [*factors, self.expected]

    @property
    def overall_parameters(self) -> set[str]:
        """Those that act otherwise than as the factor of one bin."""
        systematics = (m.parameter for m in self.modifiers if isinstance(m, NormSystematic | ShapeSystematic))
        return set(systematics).union(self.shape.parameters, *(factor.names for factor in self.factors))

    @property
    def parameters(self) -> set[str]:
        """Every parameter that acts on the sample."""
        per_bin = (name for m in self.modifiers_of(BinFactors) for name in m.names if name is not None)
        return self.overall_parameters.union(per_bin)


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
