"""Auxiliary measurements as terms of the likelihood.

Every constraint but the gamma is a unit Gaussian in a score u(parameter), which is zero at the value
that was measured. A toy redraws that measurement about u(true value).
"""

from collections.abc import Sequence

import numpy as np
from scipy import special

from rootpval._util.arrays import Floats, Integers
from rootpval._util.triangular import cholesky, inverse_of_lower
from rootpval.model.experiments import Experiments
from rootpval.model.spec import Covariance, Gamma, LogNormal, Normal, ParameterSpec, ScipyConstraint


class Constraints:
    """All constraints of a model.

    Attributes
    ----------
    gaussian, gamma
        The parameter behind each column of `Experiments.global_normals` and of `Experiments.global_counts`.
    centres, widths
        Per score. They describe the logarithm for a log-normal, and mean nothing for a distribution.
    plain
        The scores that are linear in one parameter.
    """

    def __init__(self, parameters: Sequence[ParameterSpec], covariances: Sequence[Covariance]) -> None:
        index = {parameter.name: i for i, parameter in enumerate(parameters)}
        rows: list[tuple[int, float, float]] = []
        gammas: list[tuple[int, float, float]] = []
        logarithmic, self._distributions, self.correlated = [], [], []
        for i, parameter in enumerate(parameters):
            match parameter.constraint:
                case Normal(centre, sigma):
                    rows.append((i, centre, sigma))
                case LogNormal(centre, kappa):
                    logarithmic.append(len(rows))
                    rows.append((i, np.log(centre), abs(np.log(kappa))))
                case ScipyConstraint(frozen):
                    self._distributions.append((len(rows), frozen))
                    rows.append((i, 0.0, 1.0))
                case Gamma(count, tau):
                    gammas.append((i, count, tau))
        for covariance in covariances:
            whitening = inverse_of_lower(cholesky(covariance.matrix))
            self.correlated.append((slice(len(rows), len(rows) + len(whitening)), whitening))
            rows += [(index[name], parameters[index[name]].value, 1.0) for name in covariance.names]
        self._logarithmic = np.array(logarithmic, dtype=np.int64)
        which, self.centres, self.widths = np.array(rows).reshape(-1, 3).T.copy()
        self.gaussian: Integers = which.astype(np.int64)
        which, self.observed_counts, self.tau = np.array(gammas).reshape(-1, 3).T.copy()
        self.gamma: Integers = which.astype(np.int64)
        self.plain = np.flatnonzero([isinstance(parameters[i].constraint, Normal) for i in self.gaussian])
        self._curved = np.setdiff1d(np.arange(len(self.gaussian)), self.plain)
        self.has_curved_terms = bool(self._curved.size or self.gamma.size)

    def global_normal_means(self, theta: Floats) -> Floats:
        """u(theta), of shape (toys, scores)."""
        values = theta.take(self.gaussian, axis=1)
        if self._logarithmic.size:
            values[:, self._logarithmic] = np.log(values[:, self._logarithmic])
        for column, frozen in self._distributions:
            below, above = frozen.cdf(values[:, column]), frozen.sf(values[:, column])
            values[:, column] = np.where(below < above, special.ndtri(below), -special.ndtri(above))
        values -= self.centres
        values /= self.widths
        for columns, whitening in self.correlated:
            values[:, columns] = np.einsum("ij,tj->ti", whitening, values[:, columns])
        return values

    def global_count_means(self, theta: Floats) -> Floats:
        return np.asarray(theta[:, self.gamma] * self.tau)

    def _slopes(self, theta: Floats, scores: Floats) -> Floats:
        """du/dtheta of the uncorrelated scores."""
        slopes = np.tile(1 / self.widths, (len(theta), 1))
        if self._logarithmic.size:
            slopes[:, self._logarithmic] /= theta[:, self.gaussian[self._logarithmic]]
        for column, frozen in self._distributions:
            density = frozen.logpdf(theta[:, self.gaussian[column]])
            slopes[:, column] = np.sqrt(2 * np.pi) * np.exp(density + scores[:, column] ** 2 / 2)
        return slopes

    def add_curved_terms(
        self,
        theta: Floats,
        experiments: Experiments,
        toys: Integers,
        slots: Integers,
        totals: tuple[Floats, Floats, Floats, Floats],
    ) -> None:
        """Add the terms that are not a plain parabola in one parameter; the kernel does those.

        `totals` are the value, gradient, diagonal and matrix, and `slots` gives each parameter's
        place in them, or -1.
        """
        value, gradient, diagonal, matrix = totals
        curved = self._curved
        scores = self.global_normal_means(theta)
        pulls, slopes = scores - experiments.global_normals[toys], self._slopes(theta, scores)
        value += (pulls[:, curved] ** 2).sum(axis=1) / 2
        for columns, whitening in self.correlated:
            where = slots[self.gaussian[columns]]
            rows, where = whitening[:, where >= 0], where[where >= 0]
            gradient[:, where] += np.einsum("ti,ij->tj", pulls[:, columns], rows)
            if matrix.size:
                matrix[:, where[:, None], where] += np.einsum("ki,kj->ij", rows, rows)
            slopes[:, columns] = 0
        free = curved[slots[self.gaussian[curved]] >= 0]
        gradient[:, slots[self.gaussian[free]]] += pulls[:, free] * slopes[:, free]
        diagonal[:, slots[self.gaussian[free]]] += slopes[:, free] ** 2

        counts, means = experiments.global_counts[toys], self.global_count_means(theta)
        value += special.kl_div(counts, means).sum(axis=1)
        ratio = np.where(counts > 0, counts / means, 0)
        moving = slots[self.gamma] >= 0
        gradient[:, slots[self.gamma[moving]]] += (self.tau * (1 - ratio))[:, moving]
        diagonal[:, slots[self.gamma[moving]]] += np.where(counts > 0, self.tau**2 * ratio / means, 0)[
            :, moving
        ]


def support(parameter: ParameterSpec) -> tuple[float, float]:
    """The parameter's range, narrowed to where its constraint is finite."""
    low, high = -np.inf, np.inf
    match parameter.constraint:
        case LogNormal(centre, kappa):
            low = centre * np.exp(-40 * abs(np.log(kappa)))
        case Gamma():
            low = 0.0
        case ScipyConstraint(frozen):
            first, last = frozen.support()
            low = frozen.ppf(1e-12) if np.isfinite(first) else low
            high = frozen.isf(1e-12) if np.isfinite(last) else high
    return max(low, parameter.low), min(high, parameter.high)
