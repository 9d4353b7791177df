"""Small scans whose answers are known."""

import numpy as np
from scipy import stats

from rootpval import Analysis


def own_bin(counts, context):
    return counts[:, int(context.point["mass"])]


def separate_bins(backgrounds, data, statistic="fixed_likelihood_ratio", **test):
    """A signal in one bin, and a point for each bin."""
    bins = len(backgrounds)
    samples = {
        "background": {"template": {"counts": list(backgrounds)}},
        "signal": {"shape": "gaussian", "mean": "mass", "sigma": 0.02, "expected": "6 * mu"},
    }
    if statistic == "fixed_likelihood_ratio":
        test["alternative"] = {"mu": 1}
    return Analysis(
        parameters={"mu": {"value": 0, "range": [0, np.inf]}, "mass": {"value": 0.5, "fixed": True}},
        channels={
            "c": {"range": [0, bins], "bins": bins, "samples": samples, "data": {"counts": list(data)}}
        },
        test={"statistic": statistic, "null": {"mu": 0}, **test},
        scan={"mass": (np.arange(bins) + 0.5).tolist()},
    )


def global_p_of_separate_bins(backgrounds, data):
    smallest = stats.poisson.sf(np.subtract(data, 1), backgrounds).min()
    tails = stats.poisson.sf(np.arange(2000)[:, None], backgrounds)
    passing = np.where(tails <= smallest * (1 + 1e-9), tails, 0).max(axis=0)
    return -np.expm1(np.log1p(-passing).sum())


def counting(scan, seen=None, background="b", signal="s", statistic="count", **parameters):
    """One bin, with 4 + s events under the alternative unless `b` is scanned."""
    fixed = {
        name: {"value": value, "fixed": True} for name, value in {"mu": 1, "s": 3, "b": 4, "c": 1}.items()
    }
    samples = {"background": {"expected": background}, "signal": {"expected": signal, "scale": "mu"}}
    return Analysis(
        parameters=fixed | parameters,
        channels={"c": {"samples": samples} | ({} if seen is None else {"data": {"counts": [seen]}})},
        test={"statistic": statistic, "null": {"mu": 0}, "alternative": {"mu": 1}},
        scan=scan,
    )


def exact_cls(seen, background, signal):
    return stats.poisson.cdf(seen, background + signal) / stats.poisson.cdf(seen, background)
