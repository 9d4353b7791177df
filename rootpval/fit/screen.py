"""A cheap estimate of what a signal at each point of a grid would gain, to choose where to fit."""

import numpy as np

from rootpval._util.arrays import Floats
from rootpval.fit.newton import fit_newton
from rootpval.model.cells import Cells
from rootpval.model.experiments import Experiments
from rootpval.model.likelihood import Likelihood

# Strengths in units of one standard deviation. The best of them loses under a ninth of the gain.
_STRENGTHS = 2.0 ** np.arange(-2, 6)
_CALIBRATING_STRENGTH = 3.0
# Beyond this factor, the nuisance parameters do more than the signal itself and the estimate says little.
_LARGEST_CORRECTION = 8.0


class Screen:
    """Modulates each experiment's null fit by the signal. That gain in ln L is linear in the counts.

    The nuisance parameters stay put, and a factor from Asimov data allows for what they would add.

    Parameters
    ----------
    theta
        The null point.
    signals : (grid points, parameters)
        Points with a signal of one standard deviation.
    sides
        The signs that this signal can take.
    null
        The null's likelihood on the cells.
    """

    def __init__(
        self, cells: Cells, theta: Floats, signals: Floats, sides: list[float], null: Likelihood
    ) -> None:
        from scipy import sparse

        self._cells, binned = cells, cells.binned
        background = binned.expected(theta[None])
        excess = binned.expected(signals) - background
        ratios = excess / np.maximum(background, 1e-12 * np.abs(excess) + 1e-300)
        ratios[np.abs(ratios) < 1e-4 * np.minimum(np.abs(ratios).max(axis=1, keepdims=True), 1)] = 0
        self._ratios, self._strengths = sparse.csr_array(ratios), np.outer(sides, _STRENGTHS).ravel()
        self._logs = [self._ratios.copy() for _ in self._strengths]
        for logs, strength in zip(self._logs, self._strengths, strict=True):
            logs.data = np.log(np.maximum(1 + strength * logs.data, 1e-9))

        counts = np.maximum(background + _CALIBRATING_STRENGTH * excess, 0)
        centres = binned.asimov(theta[None]).take(np.zeros(len(counts), dtype=np.int64))
        fits = fit_newton(
            null, Experiments(counts, (), centres.global_normals, centres.global_counts), theta, 1e-3
        )
        own = np.diagonal(self._gains(counts, fits.theta))
        self._corrections = np.maximum((fits.value + 1e-3) / np.maximum(own, 1e-3), 1)[:, None]

    @property
    def is_reliable(self) -> bool:
        return bool((self._corrections < _LARGEST_CORRECTION).all())

    def __call__(self, experiments: Experiments, null: Floats) -> Floats:
        """Gains of shape (grid points, experiments), given each one's `null` fit."""
        return self._corrections * self._gains(self._cells.counts(experiments), null)

    def _gains(self, counts: Floats, null: Floats) -> Floats:
        counts, added = np.ascontiguousarray(counts.T), self._ratios @ self._cells.binned.expected(null).T
        best = np.full(added.shape, -np.inf)
        for logs, strength in zip(self._logs, self._strengths, strict=True):
            np.fmax(best, logs @ counts - strength * added, out=best)
        return best
