"""`[parameters]` and `[[correlations]]`."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Self

import numpy as np
from pydantic import AfterValidator, Field, TypeAdapter, model_validator

from rootpval._util.tables import Bounds, NonNegative, Number, Positive, Table, refuse_unknown
from rootpval.errors import InputError, suggestion

CHANGEABLE_KEYS = ("value", "range", "fixed")
CONSTRAINT_KEYS = ("normal", "lognormal", "gamma", "uniform", "prior")


def check_range(value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise InputError(f"the value {value:g} is outside the range [{low:g}, {high:g}].")


def _named_distribution(table: Mapping[str, Any]) -> Any:
    from scipy import stats

    families = {name: item for name, item in vars(stats).items() if isinstance(item, stats.rv_continuous)}
    name = str(table.get("name", ""))
    if name not in families:
        raise InputError(
            f"`name` should be a continuous distribution of scipy.stats, found {name!r}. "
            + suggestion(name, families)
        )
    shapes = (families[name].shapes or "").replace(",", " ").split()
    arguments = {key: value for key, value in table.items() if key != "name"}
    refuse_unknown(arguments, [*shapes, "loc", "scale"])
    if missing := [key for key in shapes if key not in arguments]:
        raise InputError(f"the distribution {name!r} needs `{missing[0]}`.")
    return families[name](**TypeAdapter(dict[str, Number]).validate_python(arguments))


def _distribution(prior: Any) -> Any:
    if prior is None:
        return None
    from scipy import stats

    frozen = _named_distribution(prior) if isinstance(prior, Mapping) else prior
    if not isinstance(getattr(frozen, "dist", None), stats.rv_continuous):
        raise InputError('should be { name = "...", ... } or a frozen continuous SciPy distribution.')
    with np.errstate(invalid="ignore"):
        support = np.asarray(frozen.support())
    if support.shape != (2,) or np.isnan(support).any():
        raise InputError(f"these arguments do not make one {frozen.dist.name!r} distribution.")
    return frozen


class SideMeasurement(Table):
    """`count` events were seen with Poisson mean `tau` times the parameter."""

    count: NonNegative
    tau: Positive


class Parameter(Table):
    """A parameter, with at most one constraint or prior.

    Attributes
    ----------
    value
        Start of the fit, true value in toys without data, and centre of `normal` and `lognormal`.
        With `gamma`, `uniform` or `prior` it defaults to the middle of that distribution.
    normal, lognormal
        The Gaussian's sigma, and the log-normal's kappa.
    prior
        A frozen continuous SciPy distribution, or a dict of its `name` and arguments.
    """

    value: Number | None = None
    range: Bounds = (-math.inf, math.inf)
    fixed: bool = False
    normal: Positive | None = None
    lognormal: Annotated[Number, Field(gt=1)] | None = None
    gamma: SideMeasurement | None = None
    uniform: bool = False
    prior: Annotated[Any, AfterValidator(_distribution)] = None

    @property
    def stated(self) -> dict[str, Any]:
        """The keys that were given. Only these change an imported parameter."""
        return {key: value for key, value in self if key in self.model_fields_set and value is not None}

    @property
    def bounds(self) -> tuple[float, float]:
        """The part of `range` that the constraint allows."""
        low, high = self.range
        if self.given("lognormal", "gamma"):
            return max(low, 0.0), high
        if self.prior is not None:
            first, last = self.prior.support()
            return max(low, float(first)), min(high, float(last))
        return low, high

    @property
    def start(self) -> float:
        """`value`, or its default."""
        low, high = self.bounds
        if self.value is not None:
            return self.value
        if self.gamma is not None:
            return min(max(self.gamma.count / self.gamma.tau, low), high)
        if self.prior is not None:
            return float(self.prior.ppf(self.prior.cdf([low, high]).mean()))
        if self.uniform:
            return (low + high) / 2
        raise InputError("needs a `value`.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self.refuse_together(*CONSTRAINT_KEYS)
        low, high = self.bounds
        if not low < high:
            raise InputError(f"the constraint allows no value in the range {list(self.range)}.")
        if self.uniform and not math.isfinite(high - low):
            raise InputError("`uniform` needs a finite `range`.")
        if self.lognormal is not None and self.start <= 0:
            raise InputError(f"`lognormal` needs a positive `value`, found {self.start:g}.")
        if self.value is not None:
            check_range(self.value, low, high)
        return self


class Correlation(Table):
    """A joint Gaussian constraint or prior about the values of `parameters`."""

    parameters: Annotated[tuple[str, ...], Field(min_length=1)]
    covariance: tuple[tuple[Number, ...], ...]

    @model_validator(mode="after")
    def _positive_definite(self) -> Self:
        size = len(self.parameters)
        if [len(row) for row in self.covariance] != [size] * size:
            raise InputError(f"`covariance` should have {size} rows of {size} numbers, one per parameter.")
        matrix = np.array(self.covariance)
        # Parameters can differ by many orders of magnitude, so judge the correlation matrix.
        sigmas = np.sqrt(np.abs(np.diag(matrix)))
        scaled = matrix / np.outer(sigmas, sigmas) if sigmas.all() else np.zeros_like(matrix)
        if not np.allclose(scaled, scaled.T, rtol=0, atol=1e-9):
            raise InputError("`covariance` should be symmetric.")
        if np.linalg.eigvalsh(scaled)[0] <= 1e-12:
            raise InputError("`covariance` should be positive definite.")
        return self
