"""Limits from the large-sample formulas of arXiv:1007.1727, sections 3.7 and 4.3."""

import math
from functools import cache

import numpy as np

from rootpval._util.arrays import Floats
from rootpval._util.solve import solve_increasing
from rootpval.fit.fitters import fit_fast
from rootpval.inference.cls import q_tilde
from rootpval.inference.fitted_model import FittedModel
from rootpval.model.likelihood import Likelihood
from rootpval.statistics.asymptotics import log_cls, root_asimov_at_limits
from rootpval.toys.tuning import BAND_SIGMAS, MEDIAN

_RELATIVE_TOLERANCE = 2e-4


def asymptotic_limits(fitted: FittedModel, level: float, scale: float, room: float) -> Floats:
    """The distance from the null at which each curve of CLs falls to `level`, or NaN beyond `room`.

    `scale` is a distance of about one standard deviation.
    """
    binned, tested = fitted.cells.binned, fitted.model.mask(fitted.question.null)
    asimov, likelihood = binned.asimov(fitted.null[None]), Likelihood(binned, binned.free & ~tested)
    best = -binned.log_density(fitted.null[None], asimov)

    def root_asimov_q(distances: Floats) -> Floats:
        copies = asimov.take(np.zeros(len(distances), dtype=np.int64))
        fits = fit_fast(likelihood, copies, fitted.null + distances[:, None] * tested)
        return np.asarray(np.sqrt(np.maximum(2 * (fits.value - best), 0)))

    @cache
    def observed_depth(distance: float) -> float:
        assert fitted.data is not None
        q = float(q_tilde(fitted, fitted.cells, fitted.null + distance * tested)(fitted.data).y[0])
        return -log_cls(q, float(root_asimov_q(np.array([distance]))[0]))

    roots = root_asimov_at_limits(level, BAND_SIGMAS)
    distances = solve_increasing(root_asimov_q, roots, scale * roots, room, _RELATIVE_TOLERANCE)
    limits = np.append(distances, np.nan)
    if fitted.data is not None and fitted.best_fit is not None:
        start = max(float((fitted.best_fit - fitted.null)[tested][0]), 0) + distances[[MEDIAN]]
        depths = np.vectorize(observed_depth, otypes=[float])
        limits[-1:] = solve_increasing(depths, -math.log(level), start, room, _RELATIVE_TOLERANCE)
    return np.where((limits > 0) & (limits < room * (1 - _RELATIVE_TOLERANCE)), limits, np.nan)
