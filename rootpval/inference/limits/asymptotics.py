"""Limits from the large-sample formulas of arXiv:1007.1727, sections 3.7 and 4.3."""

import math
from functools import cache

import numpy as np

from rootpval._util.arrays import Floats
from rootpval._util.solve import solve_increasing
from rootpval.fit.fitters import fit_fast
from rootpval.inference.limits.cls import MEDIAN, SIGMAS, q_tilde
from rootpval.inference.problem import Problem
from rootpval.model.likelihood import Likelihood
from rootpval.statistics.asymptotics import log_cls, root_asimov_at_limits

_TOLERANCE = 2e-4


def asymptotic_limits(problem: Problem, level: float, scale: float, room: float) -> Floats:
    """The distance from the null at which each curve of CLs falls to `level`, or NaN beyond `room`.

    `scale` is a distance of about one standard deviation.
    """
    binned, tested = problem.cells.binned, problem.model.mask(problem.question.null)
    asimov, likelihood = binned.asimov(problem.null[None]), Likelihood(binned, binned.free & ~tested)
    best = -binned.log_density(problem.null[None], asimov)

    def root_asimov_q(distances: Floats) -> Floats:
        copies = asimov.take(np.zeros(len(distances), dtype=np.int64))
        fits = fit_fast(likelihood, copies, problem.null + distances[:, None] * tested)
        return np.asarray(np.sqrt(np.maximum(2 * (fits.value - best), 0)))

    @cache
    def observed_depth(distance: float) -> float:
        assert problem.data is not None
        q = float(q_tilde(problem, problem.cells, problem.null + distance * tested)(problem.data).y[0])
        return -log_cls(q, float(root_asimov_q(np.array([distance]))[0]))

    roots = root_asimov_at_limits(level, SIGMAS)
    distances = solve_increasing(root_asimov_q, roots, scale * roots, room, _TOLERANCE)
    limits = np.append(np.where(distances < room * (1 - _TOLERANCE), distances, np.nan), np.nan)
    if problem.data is not None and problem.best_fit is not None:
        excess = max(float((problem.best_fit - problem.null)[tested][0]), 0)
        (distance,) = solve_increasing(
            lambda d: np.array([observed_depth(float(d[0]))]),
            -math.log(level),
            excess + distances[[MEDIAN]],
            room,
            _TOLERANCE,
        )
        limits[-1] = distance if distance < room * (1 - _TOLERANCE) else np.nan
    return np.where(limits > 0, limits, np.nan)
