"""Fits the parameters of shapes to weighted MC."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rootpval._util.arrays import Floats
from rootpval.errors import InputError
from rootpval.model.shapes import Shape, Values
from rootpval.model.spec import ParameterSpec
from rootpval.rootio.reader import Spectrum

_INVALID = 1e30
_ATTEMPTS = 4


@dataclass(frozen=True)
class FitTarget:
    """A shape, and the MC that it should describe. `label` is the key path, for errors."""

    label: str
    shape: Shape
    spectrum: Spectrum


def _as_batch(values: Mapping[str, float]) -> dict[str, Floats]:
    return {name: np.array([[value]]) for name, value in values.items()}


def _cost(target: FitTarget, start: Mapping[str, float]) -> Callable[[Values], float]:
    """Minus the weighted log likelihood of the normalised shape."""
    shape, spectrum = target.shape, target.spectrum
    assert spectrum.edges is not None
    weights = spectrum.counts if spectrum.weights is None else spectrum.weights
    total = weights.sum()
    if total <= 0:
        raise InputError(
            f"{target.label}: the weights in the window sum to {total:g}, so nothing can be fitted."
        )
    used = weights != 0
    # Weights in units of effective events, so that Minuit's tolerance is a fraction of the true error.
    weights = weights[used] * (
        1.0 if spectrum.variances is None else total / (spectrum.variances.sum() or total)
    )
    events = None if spectrum.values is None else spectrum.values[None, used]
    integrate = shape.integrator(spectrum.edges, _as_batch(start))

    def cost(values: Values) -> float:
        integrals = np.asarray(integrate(values)).reshape(-1)
        rates = integrals[used] if events is None else np.asarray(shape.density(events, values)).reshape(-1)
        # A tail that underflows far from the minimum must not hide the slope towards it.
        shares = np.where(rates < 0, np.nan, np.maximum(rates / integrals.sum(), np.finfo(float).tiny))
        return -float(np.sum(weights * np.log(shares)))

    return cost


def _minimum(
    targets: Sequence[FitTarget], free: list[ParameterSpec], start: dict[str, float]
) -> tuple[dict[str, float], bool]:
    from iminuit import Minuit

    costs, names = [_cost(target, start) for target in targets], [parameter.name for parameter in free]

    def total(point: Floats) -> float:
        values = _as_batch(start | dict(zip(names, point, strict=True)))
        cost = sum(cost(values) for cost in costs)
        return cost if math.isfinite(cost) else _INVALID

    minuit = Minuit(total, np.array([start[name] for name in names]), name=names)
    minuit.errordef = Minuit.LIKELIHOOD
    minuit.tol = 1e-3
    minuit.limits = [(parameter.low, parameter.high) for parameter in free]
    minuit.errors = [min(0.01 * abs(start[p.name]) or 0.01, 0.1 * (p.high - p.low)) for p in free]
    minuit.migrad()
    return dict(zip(names, map(float, minuit.values), strict=True)), minuit.valid and minuit.fval < _INVALID


def _groups(targets: Sequence[FitTarget], free: Collection[str]) -> list[list[FitTarget]]:
    """Targets that share a free parameter are fitted together."""
    groups: list[list[FitTarget]] = []
    for target in targets:
        names = target.shape.parameters.intersection(free)
        if not names:
            raise InputError(f"{target.label}: the shape has no free, unconstrained parameter to fit.")
        linked = [any(names & other.shape.parameters for other in group) for group in groups]
        merged = [other for group, link in zip(groups, linked, strict=True) if link for other in group]
        groups = [group for group, link in zip(groups, linked, strict=True) if not link] + [[*merged, target]]
    return groups


def fitted_values(
    targets: Sequence[FitTarget], parameters: Mapping[str, ParameterSpec], free: Collection[str]
) -> dict[str, float]:
    """The best values of those `free` parameters that the targets' shapes use. Others keep their values."""
    fitted: dict[str, float] = {}
    for group in _groups(targets, free):
        names = sorted(frozenset().union(*(target.shape.parameters for target in group)))
        values = {name: parameters[name].value for name in names}
        floating = [parameters[name] for name in names if name in free]
        # The quadrature is chosen at the start, so only a fit that began at a minimum is accepted.
        converged = 0
        for _ in range(_ATTEMPTS):
            with np.errstate(all="ignore"):
                best, valid = _minimum(group, floating, values)
            values |= best
            converged = converged + 1 if valid else 0
            if converged == 2:
                break
        else:
            raise InputError(
                f"{group[0].label}: the fit of {', '.join(best)} to the MC did not converge. "
                "Start their values nearer to the MC's, or give them ranges."
            )
        fitted |= best
    return fitted
