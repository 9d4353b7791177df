"""Tilted copies of a model's ensemble, as components of a mixture.

A component multiplies each expected count by exp(tilt) and shifts the normals. Its likelihood ratio to
the null is then linear in the toy, and exact whatever the tilts are.
"""

import numpy as np

from rootpval._util.arrays import Floats, Integers
from rootpval.toys.ensemble import Ensemble
from rootpval.toys.importance import Drawn


def _products(first: Floats, second: Floats) -> Floats:
    """first @ second.T without BLAS, whose rounding can depend on its number of threads."""
    if first.size * len(second) > 1e6 and np.count_nonzero(first) < first.size / 10:
        from scipy import sparse  # A few events among many cells.

        return np.asarray(sparse.csr_array(first) @ second.T)
    result: Floats = np.einsum("ti,ki->tk", first, second)
    return result


class Tilts:
    """Tilts (components, counts) and shifts (components, normals) of one ensemble."""

    exact = True

    def __init__(self, ensemble: Ensemble, tilts: Floats, shifts: Floats) -> None:
        self.ensemble, self.tilts, self.shifts = ensemble, tilts, shifts
        self._slopes, self._factors = np.hstack([tilts, shifts]), np.exp(tilts)
        self._excess = np.expm1(tilts) * ensemble.poisson
        self._central = self._normalisations(ensemble.means[None])

    def _normalisations(self, means: Floats) -> Floats:
        total: Floats = _products(means, self._excess) + (self.shifts**2).sum(axis=1) / 2
        for where, events in self.ensemble.totals:
            total += events * np.log(
                _products(means[:, where], self._factors[:, where]) / max(events, 1e-300)
            )
        return total

    def log_ratios(self, counts: Floats, normals: Floats, means: Floats) -> Floats:
        """ln(L_component / L_null) of shape (toys, components). `means` are the null's at these normals."""
        constant = self._normalisations(means) if len(self.ensemble.priors) else self._central
        return _products(np.hstack([counts, normals]), self._slopes) - constant

    def draw(self, rng: np.random.Generator, chosen: Integers, unit: Integers) -> Drawn:
        normals = rng.standard_normal((len(chosen), self.ensemble.normals)) + self.shifts[chosen]
        truth = self.ensemble.truth(normals).take(unit)
        experiments, counts = self.ensemble.draw(rng, truth, self.tilts[chosen[unit]])

        def log_ratios(toys: slice) -> Floats:
            means = truth.means[toys] if len(truth.means) > 1 else truth.means
            return self.log_ratios(counts[toys], truth.normals[toys], means)

        return Drawn(experiments, truth.valid, log_ratios)
