"""Tail probabilities by enumeration, convolution and quadrature. Nothing here uses rootpval.

Sums have only positive terms, so a tail of 1e-30 keeps its relative accuracy.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import fft, optimize, special

NEGLIGIBLE = 1e-7  # An outcome this much less likely than the wanted p is left out.
PRIOR_SCORES = np.arange(-650, 651) * 0.02  # Nodes in a prior's normal score.


class Unsuitable(Exception):
    """The model's tail cannot be had quickly and accurately, so another is drawn."""


@dataclass(frozen=True)
class Tail:
    """P(y >= t) as a function of t. A left tail is that of -y.

    Attributes
    ----------
    resolution
        How far a computed y may lie from the true one.
    omitted
        The probability of the outcomes that were left out.
    coarse
        The same function from half of the quadrature's nodes.
    """

    probability: Callable[[float], float]
    resolution: float = 0.0
    omitted: float = 0.0
    coarse: Callable[[float], float] | None = None

    def with_error(self, t: float, tie: float) -> tuple[float, float]:
        """p and its relative error, which includes all outcomes within `tie` of t."""
        p, width = self.probability(t), self.resolution + tie
        error = max(self.probability(t - width) - p, p - self.probability(t + width)) + self.omitted
        if self.coarse is not None:
            error += abs(self.coarse(t) - p)
        return p, error / p if p > 0 else math.inf

    def crossing(self, p: float) -> tuple[float, float]:
        """A threshold whose tail is near p, twice; or the two sides of the step that passes p."""
        low, high = -30.0, 30.0  # asinh(t)
        while high - low > 1e-9:
            middle = (low + high) / 2
            found = self.probability(math.sinh(middle))
            if p <= found <= 1.3 * p:
                return math.sinh(middle), math.sinh(middle)
            low, high = (middle, high) if found > p else (low, middle)
        return math.sinh(low), math.sinh(high)


def deviance(n, rate):
    """-2 ln of the Poisson likelihood of `rate`, over that of the rate n."""
    return 2 * special.kl_div(n, rate)


def log_poisson(n, rate):
    return special.xlogy(n, rate) - rate - special.gammaln(n + 1)


def at_least(n, rate):
    """P(N >= n) of a Poisson count."""
    return np.where(n > 0, special.gammainc(np.maximum(n, 1), rate), 1.0)


def at_most(n, rate):
    """P(N <= n) of a Poisson count."""
    return np.where(n >= 0, special.gammaincc(np.maximum(n, 0) + 1, rate), 0.0)


def normal_weights(scores: np.ndarray) -> np.ndarray:
    """The trapezoid rule for a unit normal, on even nodes."""
    density = np.exp(-(scores**2) / 2)
    return density / density.sum()


def count_range(low: float, high: float, p: float, most: int = 20_000) -> np.ndarray:
    """The counts that matter at p for rates from `low` to `high`, by Bernstein's inequality."""
    z = math.sqrt(-2 * math.log(NEGLIGIBLE * p))
    first, last = max(0, int(low - z * math.sqrt(low))), int(high + z * math.sqrt(high) + z * z / 3)
    if last - first > most:
        raise Unsuitable
    return np.arange(first, last + 1.0)


def poisson(rate: float, p: float) -> tuple[np.ndarray, np.ndarray]:
    """The counts that matter at p, and their probabilities."""
    n = count_range(rate, rate, p)
    weights = np.exp(log_poisson(n, rate))
    kept = weights > NEGLIGIBLE * p
    return n[kept], weights[kept]


def mixed_poisson(rates: np.ndarray, p: float) -> tuple[np.ndarray, np.ndarray]:
    """The same for a rate with a prior, given at `PRIOR_SCORES`."""
    prior = normal_weights(PRIOR_SCORES)
    rates, prior = np.maximum(rates[prior > NEGLIGIBLE * p], 1e-300), prior[prior > NEGLIGIBLE * p]
    # With nodes at most one Poisson error apart, the trapezoid rule is good to 1e-8.
    if np.abs(np.diff(2 * np.sqrt(rates))).max() > 1:
        raise Unsuitable
    n = count_range(rates.min(), rates.max(), p, most=3000)
    weights = np.exp(np.outer(n, np.log(rates)) - rates - special.gammaln(n + 1)[:, None]) @ prior
    kept = weights > NEGLIGIBLE * p
    return n[kept], weights[kept]


def outcomes(bins: list, p: float, most: int, fewest_bins: int) -> tuple[np.ndarray, np.ndarray, float]:
    """Joint outcomes of independent bins, each given as counts and their probabilities.

    Bins are taken from the start for as long as there are at most `most` outcomes.

    Returns
    -------
    Counts of shape (outcomes, bins taken), their probabilities, and the probability left out.
    """
    counts, weights, omitted = np.empty((1, 0)), np.ones(1), 0.0
    for n, probabilities in bins:
        joint = np.outer(weights, probabilities)
        kept = joint > NEGLIGIBLE * p
        if np.count_nonzero(kept) > most:
            break
        rows, columns = np.nonzero(kept)
        counts, weights = np.column_stack([counts[rows], n[columns]]), joint[kept]
        omitted += joint[~kept].sum()
    if counts.shape[1] < fewest_bins:
        raise Unsuitable
    return counts, weights, omitted


def enumerated(y: np.ndarray, weights: np.ndarray, **errors: float) -> Tail:
    """The tail of a statistic that takes the values y with these probabilities."""
    order = np.argsort(y, axis=None)
    values = y.ravel()[order]
    above = np.append(np.cumsum(weights.ravel()[order][::-1])[::-1], 0.0)
    return Tail(lambda t: float(above[np.searchsorted(values, t)]), **errors)


def _sum_on_grid(terms: list, step: float, points: int) -> np.ndarray:
    """Probabilities of the rounded sum at each step from 0. The last entry holds all that lies beyond."""
    total = np.zeros(points + 1)
    total[0] = 1
    for values, weights in terms:
        term = np.bincount(np.rint(np.minimum(values / step, points)).astype(int), weights)
        beyond, new = np.cumsum(total[::-1]), np.zeros(points + 1)
        for shift in np.flatnonzero(term):
            new[shift:points] += term[shift] * total[: points - shift]
            new[points] += term[shift] * beyond[shift]
        total = new
    return total


def sum_of(terms: list, p: float, left: bool = False) -> Tail:
    """The tail near p of a sum of independent terms, each given as values and their probabilities."""
    start = sum(values.min() for values, _ in terms)
    terms = [(values - values.min(), weights) for values, weights in terms]
    span = sum(values.max() for values, _ in terms)
    if span == 0 or sum(len(values) for values, _ in terms) > 4000:
        raise Unsuitable
    # Coarse passes narrow the grid to what lies below the threshold.
    while True:
        step = span / 1000
        total = _sum_on_grid(terms, step, 1000)
        before = np.cumsum(total) < 3 * p if left else np.cumsum(total[::-1]) > p / 3
        needed = (np.count_nonzero(before) + len(terms) + 10) * step
        span, narrowed = min(span, needed), needed < span / 3
        if not narrowed or span < 1e-3:
            break
    points = 60_000
    step = span / points
    total, y = _sum_on_grid(terms, step, points), start + step * np.arange(points + 1)
    # The terms are rounded independently: three standard deviations of that, or the worst case.
    resolution = step * min(len(terms) / 2, 3 * math.sqrt(len(terms) / 12))
    tail = enumerated(-y if left else y, total, resolution=resolution)
    if left:
        return tail
    # Beyond the grid only a bound is known, which the error of a threshold there must show.
    return replace(tail, coarse=lambda t: tail.probability(min(t, y[-1])))


def sum_of_copies(values: np.ndarray, weights: np.ndarray, p: float, copies: int | None = None) -> Tail:
    """The tail near p of a sum of independent copies of one term with a dense distribution.

    Without `copies`, their number is a Poisson count whose mean is the sum of the weights. The
    distribution is tilted so that its bulk lies at the threshold, where an FFT is then accurate.
    """
    start = values.min() if copies else 0.0
    values = values - start

    def cumulants(tilt: float) -> tuple[float, float, float]:
        tilted = weights * np.exp(tilt * values)
        total, first, second = tilted.sum(), tilted @ values, tilted @ values**2
        if not copies:
            return total - weights.sum(), first, second
        mean = first / total
        return copies * math.log(total), copies * mean, copies * (second / total - mean**2)

    def excess(tilt: float) -> float:
        log_total, mean, _ = cumulants(tilt)
        return math.log1p(max(tilt * mean - log_total, 0)) - math.log1p(-math.log(p))

    steepest = 100 / values.max() if values.max() < 100 else 1.0
    if excess(steepest) < 0:
        raise Unsuitable
    tilt = optimize.brentq(excess, 0, steepest, rtol=1e-3)
    log_total, mean, variance = cumulants(tilt)
    points = 2**17
    step = (mean + 12 * math.sqrt(variance) + 2 * values.max()) / points
    # Sharing each weight between two nodes keeps the mean.
    share, node = np.modf(values / step)
    term = np.bincount(node.astype(int), weights * (1 - share), points)
    term += np.bincount(node.astype(int) + 1, weights * share, points)
    y = step * np.arange(points)
    used = np.flatnonzero(term)
    term[used] *= np.exp(tilt * y[used])
    transform = fft.rfft(term)
    transform = (transform / term.sum()) ** copies if copies else np.exp(transform - term.sum())
    total = np.maximum(fft.irfft(transform), 0) * np.exp(np.minimum(log_total - tilt * y, 100))
    return enumerated(y + start * (copies or 0), total, resolution=2 * step)


def any_of(probabilities: np.ndarray) -> np.ndarray:
    """The probability that at least one of the independent events along the first axis happens."""
    return -np.expm1(np.log1p(-np.minimum(probabilities, 1 - 1e-16)).sum(axis=0))


def largest_of(bins: list, scores: np.ndarray = PRIOR_SCORES) -> Tail:
    """The tail of the largest of the bins' values, which are independent but for one common prior.

    Each bin is given as counts, their values, which fall and then rise, and its rate or its rates at
    `scores`. Counts beyond those given are taken to be negligible.
    """
    known = {}

    def passing(i: int, t: float) -> np.ndarray:
        n, values, rates = bins[i]
        inside = n[values < t]
        key = (i, inside[0], inside[-1]) if inside.size else None
        if key not in known:
            chance = at_most(key[1] - 1, rates) + at_least(key[2] + 1, rates) if key else 1.0
            known[key] = np.broadcast_to(chance, scores.shape)
        return known[key]

    def probability(t: float, every: int = 1) -> float:
        chances = np.array([passing(i, t)[::every] for i in range(len(bins))])
        return float(any_of(chances) @ normal_weights(scores[::every]))

    return Tail(probability, coarse=lambda t: probability(t, 2))


def largest_of_pairs(weights: list, pairs: list) -> Tail:
    """The tail of the largest value of any two neighbouring bins, by a recursion along the spectrum.

    `weights[i]` are the probabilities of bin i's counts, and `pairs[i]` is the matrix of values over
    the counts of bins i and i + 1.
    """
    if sum(pair.size for pair in pairs) > 500_000:
        raise Unsuitable

    def probability(t: float) -> float:
        below, passed = weights[0], 0.0
        for pair, following in zip(pairs, weights[1:], strict=True):
            passes = pair >= t
            passed += below @ passes @ following
            below = (below @ ~passes) * following
        return float(passed)

    return Tail(probability)


def over_count_and_normal(y: np.ndarray, weights: np.ndarray, scores: np.ndarray, resolution: float) -> Tail:
    """The tail of y, given for counts with these probabilities (rows) and a unit normal (columns)."""

    def probability(t: float, every: int = 1) -> float:
        values, nodes = y[:, ::every], scores[::every]
        passes = values >= t
        rows, columns = np.nonzero(passes[:, 1:] != passes[:, :-1])
        first, second = values[rows, columns], values[rows, columns + 1]
        crossings = nodes[columns] + (t - first) / (second - first) * (nodes[1] - nodes[0])
        # From the verdict at the middle node, each crossing adds or removes all that lies beyond it.
        outwards = np.where((second > first) == (crossings > 0), 1, -1)
        changes = np.bincount(rows, outwards * special.ndtr(-np.abs(crossings)), len(values))
        return float(weights @ (passes[:, len(nodes) // 2] + changes))

    return Tail(probability, resolution, coarse=lambda t: probability(t, 2))
