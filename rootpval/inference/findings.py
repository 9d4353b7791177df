"""What a test found, as plain data."""

import math
from dataclasses import dataclass, field
from typing import Any

from scipy import special

from rootpval._util.arrays import Floats, Integers

# Upper bounds on p hold at 95% confidence.
BOUND_CONFIDENCE = 0.95


@dataclass(frozen=True)
class Distribution:
    """The distribution of the statistic y.

    A value on an edge belongs to the bin on the side of the tail, so that ties count.

    Attributes
    ----------
    probabilities, errors : (len(edges) + 1,)
        Per bin, with the underflow first and the overflow last.
    tail, tail_errors : (len(edges),)
        P(y >= edge), or P(y <= edge) for a left tail.
    toys
        How many were generated for it.
    """

    edges: Floats
    probabilities: Floats
    errors: Floats
    tail: Floats
    tail_errors: Floats
    toys: int


@dataclass(frozen=True)
class Spectra:
    """Events per bin in one channel. An unbinned channel gets even bins for display.

    Attributes
    ----------
    nominal
        What a statistic without a fit compares the counts with, if the fit to the data moved `null` from it.
    """

    edges: Floats
    null: Floats
    data: Floats | None = None
    best_fit: Floats | None = None
    nominal: Floats | None = None


@dataclass(frozen=True)
class ToyRows:
    """A row per evaluated toy of the null. The weights in a tail sum to its probability if no row is missing.

    Attributes
    ----------
    status
        0: good. 1: refitted with Minuit. 2: failed.
    parameters
        Fitted values by name. Empty for a statistic that fits nothing.
    """

    statistic: Floats
    log_weight: Floats
    status: Integers
    parameters: dict[str, Floats]


@dataclass(frozen=True, kw_only=True)
class Summary:
    """The JSON object of a run. None stands for what does not apply.

    Attributes
    ----------
    p, p_error, z, z_error
        With `p_is_bound`, p is an upper bound, p_error equals it, and z is a lower bound.
    p_partial, p_partial_error
        What `proposal="best_fit"` gave where the tail has several parts. It is not a p-value, and p is None.
    p_local, p_local_error, z_local, trials_factor
        With the parameters that the null leaves undefined held at their best fit.
    p_alternative, cls
        P_alt(y <= observed), and its ratio to P_null(y <= observed). A left tail mirrors both.
    statistic
        Its name. `statistic_options` holds its options.
    degrees_of_freedom, one_sided
        Of the asymptotic formula, where there is one.
    method, reason
        The sampler, and why it was chosen.
    seeds
        All that went in: one, unless the result was merged. `seed` is the first.
    toys
        Generated under the null for the result itself, so without pilots.
    evaluations
        Of the statistic on a toy, with pilots, chains and the runs behind `p_local` and the alternative.
    tail_toys, effective_toys
        Toys in the tail, and the number of independent unweighted ones that would give the same error.
    checks
        By name, a dict of `value`, `limit` and `passed`.
    parameters
        By name, a dict of `value`, `error`, `null` (its value there, if it has one), `at_bound`, and `pull`.
    toys_tree_complete
        Whether the stored rows are all the evaluated toys.
    analysis, inputs
        The analysis without its run options, and a hash of each input file.
    """

    title: str = ""
    p: float | None = None
    p_error: float | None = None
    p_is_bound: bool = False
    z: float | None = None
    z_error: float | None = None
    p_partial: float | None = None
    p_partial_error: float | None = None
    p_local: float | None = None
    p_local_error: float | None = None
    z_local: float | None = None
    trials_factor: float | None = None
    p_alternative: float | None = None
    p_alternative_error: float | None = None
    cls: float | None = None
    cls_error: float | None = None
    p_asymptotic: float | None = None
    z_asymptotic: float | None = None
    degrees_of_freedom: int | None = None
    one_sided: bool | None = None
    observed: float | None = None
    statistic: str
    statistic_options: dict[str, Any] = field(default_factory=dict)
    tail: str
    ensemble: str
    method: str
    reason: str
    proposal: str
    fitter: str
    seed: int
    seeds: list[int]
    toys: int
    toys_per_draw: int = 1
    evaluations: int
    tail_toys: int | None = None
    effective_toys: float | None = None
    failed_fits: int = 0
    refitted: int = 0
    checks: dict[str, dict[str, Any]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    parameters: dict[str, dict[str, Any]] = field(default_factory=dict)
    point: dict[str, float] = field(default_factory=dict)
    toys_tree_complete: bool = True
    analysis: dict[str, Any] = field(default_factory=dict)
    inputs: dict[str, str] = field(default_factory=dict)
    version: str = ""


@dataclass(frozen=True)
class Findings:
    """Everything that a run reports.

    Attributes
    ----------
    y_null_fixed
        Under the prior ensemble, the narrower distribution at fixed nuisance parameters.
    """

    summary: Summary
    y_null: Distribution
    y_alternative: Distribution | None
    y_null_fixed: Distribution | None
    channels: dict[str, Spectra]
    rows: ToyRows


def significance(p: float) -> float | None:
    """The one-sided Gaussian equivalent of p, or None where it is infinite."""
    return float(-special.ndtri(p)) if 0 < p < 1 else None


def p_value_keys(p: float, error: float, *, bound: bool = False) -> dict[str, Any]:
    """The keys of a `Summary` that follow from p."""
    p = min(p, 1.0)
    z = significance(p)
    z_error = (
        None if z is None or bound else error / p * math.sqrt(2 * math.pi) * math.exp(z * z / 2 + math.log(p))
    )
    return {"p": p, "p_error": p if bound else error, "p_is_bound": bound, "z": z, "z_error": z_error}


def plain_upper_bound(independent_toys: float) -> float:
    """The bound on p when none of this many plain toys reached the tail."""
    return -math.expm1(math.log1p(-BOUND_CONFIDENCE) / independent_toys)
