"""Small models whose CLs limits follow from a closed form or from enumerating every outcome,
with none of rootpval's code."""

import numpy as np
from scipy import optimize, special, stats

LEVELS = special.ndtr(np.arange(-2.0, 3.0))
MU = {"mu": {"value": 0, "range": [0, np.inf]}}
NULL = {"null": {"mu": 0}}


def counting(background, signal, seen, **tables):
    """The tables of an analysis with a channel for each background."""
    channels = {}
    for i, (b, s) in enumerate(zip(np.atleast_1d(background), np.atleast_1d(signal), strict=True)):
        samples = {"b": {"expected": float(b)}, "s": {"expected": f"{float(s)!r} * mu"}}
        data = {} if seen is None else {"data": {"counts": [int(np.atleast_1d(seen)[i])]}}
        channels[f"c{i}"] = {"samples": samples, **data}
    return {"parameters": MU, "test": NULL, "channels": channels} | tables


def counting_limit(background, seen, level=0.05):
    """On the number of signal events. With one bin, every sensible statistic orders outcomes by the count."""

    def miss(s):
        outcomes = np.arange(seen + 1)
        both = (
            special.logsumexp(stats.poisson.logpmf(outcomes, mean)) for mean in (background + s, background)
        )
        return next(both) - next(both) - np.log(level)

    return optimize.brentq(miss, 0, 100 + 10 * seen)


def counting_limits(background, seen, level=0.05):
    """The five expected limits, then the observed one."""
    counts = [*stats.poisson.ppf(LEVELS, background).astype(int), seen]
    return np.array([counting_limit(background, n, level) for n in counts])


def gaussian(excess):
    """So many events that the signal is measured as mu +- 1, half its variance from the background's."""
    parameters = MU | {"b": {"value": 1e8, "normal": 1e4}}
    sigma = 1e4 * 2**0.5
    samples = {"b": {"expected": "b"}, "s": {"expected": f"{sigma} * mu"}}
    channel = {"samples": samples, "data": {"counts": [round(1e8 + excess * sigma)]}}
    return {"parameters": parameters, "test": NULL, "channels": {"c": channel}}


def gaussian_limits(excess, level=0.05):
    best = np.append(np.arange(-2.0, 3.0), excess)
    return best - special.ndtri(level * special.ndtr(best))


def on_off(seen, side, tau):
    """One bin whose background was measured as `side` events with a mean of tau times it."""
    parameters = MU | {"b": {"value": side / tau, "range": [0, np.inf], "gamma": {"count": side, "tau": tau}}}
    samples = {"b": {"expected": "b"}, "s": {"expected": "mu"}}
    channel = {"samples": samples, "data": {"counts": [seen]}}
    return {"parameters": parameters, "test": NULL, "channels": {"on": channel}}


def on_off_limits(seen, side, tau):
    n, m = (grid.ravel() for grid in np.mgrid[:60, :70])

    def background(n, m, mu):
        half = (n + m - (1 + tau) * mu) / (2 * (1 + tau))
        return half + np.sqrt(half**2 + m * mu / (1 + tau))

    def log_likelihood(mu):
        b = background(n, m, mu)
        return special.xlogy(n, mu + b) + special.xlogy(m, b) - mu - (1 + tau) * b

    def probabilities(mu):
        b = background(seen, side, mu)
        return stats.poisson.pmf(n, mu + b) * stats.poisson.pmf(m, tau * b)

    return _limits(log_likelihood, n - m / tau, probabilities, (n == seen) & (m == side))


def two_bin_limits(background, signal, seen):
    n = np.mgrid[:25, :40].reshape(2, -1).T
    background, signal = np.array(background), np.array(signal)

    def rates(mu):
        return background + np.multiply.outer(mu, signal)

    low, high = np.zeros(len(n)), np.full(len(n), 100.0)
    for _ in range(50):
        middle = (low + high) / 2
        rising = ((n / rates(middle) - 1) * signal).sum(axis=1) > 0
        low, high = np.where(rising, middle, low), np.where(rising, high, middle)

    def log_likelihood(mu):
        return (n * np.log(rates(mu)) - rates(mu)).sum(axis=1)

    return _limits(
        log_likelihood,
        low,
        lambda mu: np.exp(log_likelihood(mu) - special.gammaln(n + 1).sum(axis=1)),
        (n == seen).all(axis=1),
    )


def _limits(log_likelihood, best, probabilities, observed):
    """CLs is a sawtooth here, so these are the last of many tested values that are not excluded."""
    tested, null, curves = np.geomspace(1, 20, 1200), probabilities(0.0), []
    for mu in tested:
        q = 2 * (log_likelihood(np.clip(best, 0, mu)) - log_likelihood(mu))
        order = np.argsort(-q)
        last = np.searchsorted(-q[order], -q + 2e-4, side="right") - 1
        cls = np.cumsum(probabilities(mu)[order])[last] / np.cumsum(null[order])[last]
        curves.append([*np.quantile(cls, LEVELS, weights=null, method="inverted_cdf"), cls[observed][0]])
    return (
        np.array([tested[curve > 0.05].max() for curve in np.transpose(curves)])
        * (tested[1] / tested[0]) ** 0.5
    )
