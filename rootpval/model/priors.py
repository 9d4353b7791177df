"""Priors as functions of unit normals, so that one way to shift or move a draw serves them all."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from rootpval._util.arrays import Floats, Integers
from rootpval._util.triangular import cholesky
from rootpval.model.spec import Gamma, LogNormal, McStatistics, ModelSpec, Normal, ScipyConstraint, Uniform


def _by_tail(
    scores: Floats, lower: Callable[..., Floats], upper: Callable[..., Floats], *shape: Floats
) -> Floats:
    """Quantiles from whichever tail is nearer, since 1 - p rounds to 1 beyond 8 sigma."""
    tail, result = special.ndtr(-np.abs(scores)), np.empty_like(scores)
    for side, inverse in ((scores <= 0, lower), (~(scores <= 0), upper)):
        result[side] = inverse(*(np.broadcast_to(s, scores.shape)[side] for s in shape), tail[side])
    return result


def _score(below: Floats, above: Floats) -> Floats:
    return np.asarray(np.where(below < above, special.ndtri(below), -special.ndtri(above)))


@dataclass(frozen=True)
class _Gaussians:
    centres: Floats
    widths: Floats

    def values(self, scores: Floats) -> Floats:
        return self.centres + self.widths * scores

    def scores(self, values: Floats) -> Floats:
        return (values - self.centres) / self.widths


class _LogNormals(_Gaussians):
    def values(self, scores: Floats) -> Floats:
        return np.exp(super().values(scores))

    def scores(self, values: Floats) -> Floats:
        return super().scores(np.log(np.maximum(values, 0)))


class _Uniforms(_Gaussians):
    def values(self, scores: Floats) -> Floats:
        return super().values(special.ndtr(scores) - 0.5)

    def scores(self, values: Floats) -> Floats:
        return np.copysign(np.inf, super().scores(values))


@dataclass(frozen=True)
class _Gammas:
    shapes: Floats
    scales: Floats

    def values(self, scores: Floats) -> Floats:
        return self.scales * _by_tail(scores, special.gammaincinv, special.gammainccinv, self.shapes)

    def scores(self, values: Floats) -> Floats:
        x = np.maximum(values, 0) / self.scales
        return _score(special.gammainc(self.shapes, x), special.gammaincc(self.shapes, x))


@dataclass(frozen=True)
class _Frozen:
    frozen: Any

    def values(self, scores: Floats) -> Floats:
        return _by_tail(scores, self.frozen.ppf, self.frozen.isf)

    def scores(self, values: Floats) -> Floats:
        return _score(self.frozen.cdf(values), self.frozen.sf(values))


def _truncated(family: Any, low: Floats, high: Floats, normals: Floats) -> Floats:
    """The family's values for unit normals, with the scores squeezed between `low` and `high`."""
    cut = np.isfinite(low) | np.isfinite(high)
    if cut.any():
        u, first, last = normals[:, cut], low[cut], high[cut]
        inside = np.where(
            first > 0, special.ndtr(-first) - special.ndtr(-last), special.ndtr(last) - special.ndtr(first)
        )
        normals = normals.copy()
        below = special.ndtr(first) + inside * special.ndtr(u)
        above = special.ndtr(-last) + inside * special.ndtr(-u)
        normals[:, cut] = _score(below, above)
    values: Floats = family.values(normals)
    return values


def _correlated(centres: Floats, factor: Floats, normals: Floats) -> Floats:
    values: Floats = centres + np.einsum("ij,tj->ti", factor, normals)
    return values


class Priors:
    """The priors of all constrained parameters except those that are fixed or `held`.

    Independent priors are truncated to their ranges here. A correlated draw can fall outside, and the
    caller rejects it.

    Attributes
    ----------
    parameters
        The parameter that each unit normal drives.
    ranges
        Their stated ends. A fit keeps further from those of a distribution than a draw must.
    """

    def __init__(self, spec: ModelSpec, held: Collection[str] = ()) -> None:
        parameters, held = spec.parameters, {*held, *(p.name for p in spec.parameters if p.fixed)}
        members: dict[Callable[..., Any], list[tuple[int, float, float]]] = defaultdict(list)
        families: list[tuple[Sequence[int], Any]] = []
        for i, parameter in enumerate(parameters):
            match None if parameter.name in held else parameter.constraint:
                case McStatistics(centre, sigma):
                    members[_Gammas].append((i, (centre / sigma) ** 2, sigma**2 / centre))
                case Gamma(count, tau):
                    members[_Gammas].append((i, count + 1, 1 / tau))
                case Normal(centre, sigma):
                    members[_Gaussians].append((i, centre, sigma))
                case LogNormal(centre, kappa):
                    members[_LogNormals].append((i, np.log(centre), abs(np.log(kappa))))
                case Uniform():
                    middle, width = (parameter.low + parameter.high) / 2, parameter.high - parameter.low
                    members[_Uniforms].append((i, middle, width))
                case ScipyConstraint(frozen):
                    families.append(([i], _Frozen(frozen)))
        for kind, rows in members.items():
            families.append(([row[0] for row in rows], kind(*np.array(rows).T[1:])))

        self._groups: list[tuple[Sequence[int], Callable[[Floats], Floats]]] = []
        with np.errstate(all="ignore"):
            for which, family in families:
                low = family.scores(np.array([parameters[i].low for i in which]))
                high = family.scores(np.array([parameters[i].high for i in which]))
                self._groups.append((which, partial(_truncated, family, low, high)))
        index = {parameter.name: i for i, parameter in enumerate(parameters)}
        for covariance in spec.covariances:
            kept = [k for k, name in enumerate(covariance.names) if name not in held]
            which = [index[covariance.names[k]] for k in kept]
            centres = np.array([parameters[i].value for i in which])
            factor = cholesky(covariance.matrix[np.ix_(kept, kept)])
            self._groups.append((which, partial(_correlated, centres, factor)))
        self.parameters: Integers = np.array([i for which, _ in self._groups for i in which], dtype=np.int64)
        self.ranges = np.array([(p.low, p.high) for p in parameters]).reshape(-1, 2)[self.parameters].T

    def __len__(self) -> int:
        return len(self.parameters)

    def drawn(self, theta: Floats, normals: Floats) -> Floats:
        """Copies (draws, parameters) of the point `theta`, with the priors' values for `normals`."""
        points, start = np.tile(theta, (len(normals), 1)), 0
        for which, transform in self._groups:
            points[:, which] = transform(normals[:, start : start + len(which)])
            start += len(which)
        return points
