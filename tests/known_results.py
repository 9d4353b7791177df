"""Results built from closed forms, for the tests of results, files, merging and figures."""

import math
from dataclasses import replace

import numpy as np
from scipy import stats

from rootpval.results.arrays import RunArrays, Spectra, ToyRows
from rootpval.results.format_1 import migrated
from rootpval.results.run import Result
from rootpval.toys.estimate import Estimate, keys_of, plain_upper_bound
from rootpval.toys.measurement import Distribution

EDGES = np.arange(0.0, 21.0)


def p_value_keys(p, error, *, bound=False):
    return keys_of(Estimate.bound(p) if bound else Estimate(p, error), "p", "z")


def stated(seed, findings, **keys):
    """A result of these numbers, with the tallies that they would get in a file of format 1."""
    usual = {
        "statistic": "count",
        "tail": "right",
        "ensemble": "prior",
        "method": "plain",
        "reason": "The tail is near.",
        "toys": 1000,
        "evaluations": 1000,
        "analysis": {"test": {"null": {"mu": 0.0}}},
        "inputs": {"data.root": "abc"},
        "version": "0.1.0",
    }
    return migrated(Result(seed=seed, seeds=[seed], findings=findings, **usual | keys))


def binomial(passed):
    share = np.mean(passed, axis=0)
    return share, np.sqrt(share * (1 - share) / len(passed))


def counted(values, side="right"):
    bins = np.searchsorted(EDGES, values, side=side)
    in_tail = values[:, None] >= EDGES if side == "right" else values[:, None] <= EDGES
    return Distribution(
        EDGES, *binomial(bins[:, None] == np.arange(len(EDGES) + 1)), *binomial(in_tail), len(values)
    )


def poisson_toys(seed, toys):
    rng = np.random.default_rng(seed)
    return rng.poisson(4, toys).astype(float), rng.poisson(10, 2 * toys).astype(float)


def counting(seed=1, toys=1000, observed=8.0, side="right", values=None, **keys):
    """Plain toys of a count with mean 4, against an alternative of 10."""
    null, alternative = values or poisson_toys(seed, toys)
    toys, sign = len(null), 1 if side == "right" else -1
    in_tail = sign * null >= sign * observed
    p, error = binomial(in_tail)
    above, above_error = binomial(sign * alternative <= sign * observed)
    below, below_error = binomial(sign * null <= sign * observed)
    found = p_value_keys(p or plain_upper_bound(toys), error, bound=not p) | {
        "p_alternative": above,
        "p_alternative_error": above_error,
        "cls": above / below,
        "cls_error": math.hypot(above_error, above / below * below_error) / below,
        "tail_toys": int(in_tail.sum()),
        "effective_toys": float(in_tail.sum()),
    }
    arrays = RunArrays(
        counted(null, side),
        counted(alternative, side),
        None,
        {"region": Spectra(np.array([0.0, 1.0]), np.array([4.0]), np.array([observed]))},
        ToyRows(null, np.full(toys, -math.log(toys)), np.zeros(toys, np.int64), {}),
    )
    return stated(seed, arrays, toys=toys, evaluations=3 * toys, observed=observed, tail=side, **found | keys)


def exact(edges, survival, relative, toys):
    tail = survival(edges)
    probabilities = -np.diff(np.r_[1.0, tail, 0.0])
    return Distribution(edges, probabilities, relative * probabilities, tail, relative * tail, toys)


def half_chi_square(q):
    return np.where(q > 0, stats.norm.sf(np.sqrt(q)), 1.0)


def discovery(seed=1, q=25.0, toys=2000, relative=0.05, **keys):
    """A weighted run of a bump search whose q follows Wilks exactly."""
    p = float(half_chi_square(q))
    edges = np.union1d(np.linspace(0, 1.27 * q, 41), q)
    mass = np.geomspace(200, 1000, 41)
    null = -5000 * np.diff(np.exp(-(mass - 200) / 90))
    best_fit = null + 90 * np.diff(stats.norm.cdf(mass, 500, 20))
    data = np.random.default_rng(0).poisson(best_fit).astype(float)
    rng = np.random.default_rng(seed)
    found = p_value_keys(p, relative * p) | {
        "title": "A bump at 500 GeV",
        "statistic": "likelihood_ratio",
        "method": "importance",
        "reason": "No pilot toy reached the observed value.",
        "p_asymptotic": p,
        "z_asymptotic": math.sqrt(q),
        "degrees_of_freedom": 1,
        "one_sided": True,
        "tail_toys": 900,
        "effective_toys": relative**-2,
        "checks": {"mean_weight": {"value": 0.4, "limit": 4.0, "passed": True}},
        "parameters": {
            "slope": {"value": 0.0111, "error": 0.00016, "null": 0.0107, "at_bound": False, "pull": None},
            "mu": {"value": 90.0, "error": 18.0, "null": 0.0, "at_bound": False, "pull": None},
        },
    }
    arrays = RunArrays(
        exact(edges, half_chi_square, relative, toys),
        exact(edges, lambda y: np.where(y > 0, stats.norm.sf(np.sqrt(y) - 4), 1.0), 0.03, 500),
        exact(edges, lambda y: half_chi_square(1.2 * y), relative, 700),
        {"dimuon": Spectra(mass, null, data, best_fit), "control": Spectra(mass, null)},
        ToyRows(rng.chisquare(1, 50), rng.normal(-20, 3, 50), rng.integers(0, 3, 50), {"mu": rng.random(50)}),
    )
    return stated(seed, arrays, toys=toys, observed=q, **found | keys)


def changed(result, **keys):
    arrays = {name: keys.pop(name) for name in vars(result.findings) if name in keys}
    return migrated(replace(result, findings=replace(result.findings, **arrays), **keys))
