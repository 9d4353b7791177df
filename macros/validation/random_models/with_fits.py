"""Binned families whose statistics fit. The fits here are closed forms, or global searches on grids."""

import math
from collections.abc import Callable

import numpy as np
from drawing import (
    INF,
    SIDES,
    Draw,
    Model,
    counting,
    histogram,
    spectrum,
    strength,
    tables_of,
    template,
)
from exact_tails import (
    NEGLIGIBLE,
    Tail,
    Unsuitable,
    deviance,
    enumerated,
    largest_of_pairs,
    normal_weights,
    outcomes,
    over_count_and_normal,
    poisson,
    sum_of,
    sum_of_copies,
)
from scipy import optimize, special, stats
from without_fits import count_with_prior

_AUXILIARY_SCORES = np.arange(-500, 501) * 0.025


def _counting_q(n, b, low: float = 0, high: float = INF):
    """q of one count on the background b, for a signal between `low` and `high`."""
    return deviance(n, b) - deviance(n, np.clip(n, b + low, b + high))


def _null(parameters: dict) -> dict:
    return {name: table["value"] for name, table in parameters.items() if name.startswith("mu")}


def many_strengths(draw: Draw) -> Model:
    """One to eight regions, each with a strength of its own."""
    regions, kind = draw.integer(1, 8), draw.choice("excess", "excess", "two_sided", "deficit")
    b = draw.falling(regions, (30, 300), (1, 30)) if kind == "deficit" else draw.scale(1e-4, 100, regions)
    parameters, channels, terms = {}, {}, []
    for i, rate in enumerate(b):
        signal = draw.scale(0.5, 30) if kind == "two_sided" else 0
        low, high = SIDES["deficit" if kind == "deficit" else "excess"]
        parameters[f"mu{i}"] = {"value": signal, "range": [low, high]}
        channels[f"region{i}"] = counting(background=rate, signal=f"mu{i}")
        n, weights = poisson(rate + signal, draw.p)
        terms.append((_counting_q(n, rate + signal, low - signal, high), weights))
    return draw.at_threshold(tables_of(channels, parameters, null=_null(parameters)), sum_of(terms, draw.p))


def _shape_q(counts: np.ndarray, b: np.ndarray, s: np.ndarray) -> np.ndarray:
    """q for the rates b + mu s with mu >= 0."""
    # The score is convex in mu, so Newton's steps on its reciprocal rise to the root without passing it.
    rising = counts @ (s / b) > s.sum()
    n, mu = counts[rising], np.zeros((np.count_nonzero(rising), 1))
    for _ in range(12):
        ratios = s / (b + mu * s)
        score, curvature = (n * ratios).sum(axis=1), (n * ratios**2).sum(axis=1)
        mu += (score * (score / s.sum() - 1) / curvature)[:, None]
    q = np.zeros(len(counts))
    q[rising] = 2 * ((n * np.log1p(mu * s / b)).sum(axis=1) - mu[:, 0] * s.sum())
    return q


def one_strength(draw: Draw) -> Model:
    """One signal over bins of very different purity."""
    b = draw.falling(10, (0.01, 30), (1e-7, 1e-2))
    draw.rng.shuffle(b)
    joint = outcomes([poisson(rate, draw.p) for rate in b], draw.p, 25_000, 2)
    b = b[: joint[0].shape[1]]
    s = draw.scale(0.03, 3, len(b))
    tables = tables_of(spectrum(b, signal=template(s, scale="mu")), {"mu": strength()}, null={"mu": 0})
    return draw.at_outcome(tables, joint, _shape_q(joint[0], b, s))


def overlapping_signals(draw: Draw) -> Model:
    """Two signals that share two bins."""
    b, (first, second) = draw.scale(0.01, 100, 2), draw.scale(0.01, 0.4, 2)
    signals = np.array([[1, first], [second, 1]])
    joint = outcomes([poisson(rate, draw.p) for rate in b], draw.p, 60_000, 2)
    counts = joint[0]
    inside = ((counts - b) @ np.linalg.inv(signals) >= 0).all(axis=1)
    on_edge = np.maximum(*(_shape_q(counts, b, s) for s in signals))
    y = np.where(inside, deviance(counts, b).sum(axis=1), on_edge)
    samples = {f"signal{i}": template(s, scale=f"mu{i}") for i, s in enumerate(signals)}
    parameters = {"mu0": strength(), "mu1": strength()}
    return draw.at_outcome(tables_of(spectrum(b, **samples), parameters, null=_null(parameters)), joint, y)


def interference(draw: Draw) -> Model:
    """A coupling that enters linearly and squared, so that a fit has two minima."""
    b, square = draw.scale(0.3, 60, 2), draw.scale(0.3, 3, 2)
    linear = 2 * np.sqrt(b * square) * draw.rng.uniform(-0.8, 0.8, 2)
    joint = outcomes([poisson(rate, draw.p) for rate in b], draw.p, 12_000, 2)
    counts = joint[0]

    def gain(coupling: np.ndarray) -> np.ndarray:
        change = coupling[:, None] * linear + coupling[:, None] ** 2 * square
        return 2 * (counts * np.log1p(change / b) - change).sum(axis=1)

    grid = 25 * np.sinh(np.linspace(-4, 4, 801)) / math.sinh(4)
    change = np.outer(linear, grid) + np.outer(square, grid**2)
    on_grid = counts @ np.log1p(change / b[:, None]) - change.sum(axis=0)
    best = np.clip(on_grid.argmax(axis=1), 1, len(grid) - 2)
    y = np.max([gain(np.interp(best + d, np.arange(801), grid)) for d in np.linspace(-0.6, 0.6, 25)], axis=0)
    samples = {
        f"bin{i}": template(np.eye(2)[i], scale=f"{b[i]} + {linear[i]} * mu + {square[i]} * mu^2")
        for i in range(2)
    }
    tables = tables_of(
        {"bins": {"samples": samples}}, {"mu": {"value": 0, "range": [-25, 25]}}, null={"mu": 0}
    )
    return draw.at_outcome(tables, joint, y, resolution=1e-4)


def free_mass(draw: Draw) -> Model:
    """A peak much narrower than the bins, which any two neighbours can share in any ratio."""
    b = draw.falling(draw.integer(3, 20), (1, 100), (1e-3, 10))
    n, weights = zip(*(poisson(rate, draw.p) for rate in b), strict=True)
    singles = [_counting_q(counts, rate) for counts, rate in zip(n, b, strict=True)]
    pairs = [np.add.outer(*singles[i : i + 2]) for i in range(len(b) - 1)]
    signal = {"expected": "mu", "shape": "gaussian", "mean": "mass", "sigma": 0.07}
    parameters = {"mu": strength(), "mass": {"value": len(b) / 2, "range": [0.5, len(b) - 0.5]}}
    channels = {"bins": spectrum(b, signal=signal)["bins"] | {"range": [0, len(b)]}}
    tables = tables_of(channels, parameters, null={"mu": 0})
    return draw.at_threshold(tables, largest_of_pairs(weights, pairs))


def _pooled_q(counts: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """q for a free normalisation, with a positive signal in each bin but the first."""

    def fitted(pool: np.ndarray) -> np.ndarray:
        return ((counts * pool).sum(axis=1) / (pool @ shares))[:, None] * shares

    pool = np.ones(counts.shape, dtype=bool)
    null = fitted(pool)
    for _ in shares[1:]:
        pool[:, 1:] &= counts[:, 1:] <= fitted(pool)[:, 1:]
    return (deviance(counts, null) - np.where(pool, deviance(counts, fitted(pool)), 0)).sum(axis=1)


def control_region(draw: Draw) -> Model:
    """Up to three signal regions, whose free background a control region measures."""
    b = np.append(draw.scale(0.3, 100), draw.scale(1e-3, 30, draw.integer(1, 3)))
    counts, weights, omitted = outcomes([poisson(rate, draw.p) for rate in b], draw.p, 100_000, 2)
    b = b[: counts.shape[1]]
    parameters = {f"mu{i}": strength() for i in range(1, len(b))} | {"norm": {"value": 1, "range": [0, INF]}}
    channels = {
        f"region{i}": counting(background=f"{b[i]} * norm", signal=f"mu{i}") for i in range(1, len(b))
    }
    channels["control"] = counting(background=f"{b[0]} * norm")
    tail = enumerated(_pooled_q(counts, b), weights, omitted=omitted)
    return draw.at_threshold(tables_of(channels, parameters, null=_null(parameters)), tail)


def on_off(draw: Draw) -> Model:
    """With data, and the side measurement as a gamma constraint, in each ensemble."""
    tau, ensemble = draw.scale(0.3, 30), draw.choice("frequentist", "frequentist", "fixed", "prior")
    off, shares = int(draw.scale(0.7, 100)), np.array([tau, 1])
    candidates = np.arange(2000.0)
    q = _pooled_q(np.column_stack([np.full(len(candidates), off), candidates]), shares)
    on = int(np.argmax(q > special.ndtri(draw.p) ** 2))
    b = (on + off) / (1 + tau)
    if ensemble == "frequentist":
        counts, weights, omitted = outcomes(
            [poisson(tau * b, draw.p), poisson(b, draw.p)], draw.p, 200_000, 2
        )
        tail = enumerated(_pooled_q(counts, shares), weights, omitted=omitted)
    else:
        count = stats.poisson(b) if ensemble == "fixed" else stats.nbinom(off + 1, tau / (1 + tau))
        tail = enumerated(q, count.pmf(candidates), omitted=count.sf(candidates[-1]))
    parameters = {"mu": strength(), "b": {"value": b, "gamma": {"count": off, "tau": tau}}}
    channels = {"on": counting(background="b", signal="mu") | {"data": histogram([on])}}
    return draw.at_data(tables_of(channels, parameters, null={"mu": 0}, ensemble=ensemble), tail, q[on])


def saturated_free(draw: Draw) -> Model:
    """Goodness of fit with a free normalisation."""
    b = draw.falling(8, (0.3, 30), (1e-7, 1))
    counts, weights, omitted = outcomes([poisson(rate, draw.p) for rate in b], draw.p, 100_000, 2)
    b = b[: counts.shape[1]]
    y = deviance(counts, np.outer(counts.sum(axis=1), b / b.sum())).sum(axis=1)
    channels = {"bins": {"samples": {"background": template(b, scale="norm")}}}
    tables = tables_of(channels, {"norm": {"value": 1, "range": [0, INF]}}, statistic="saturated")
    return draw.at_threshold(tables, enumerated(y, weights, omitted=omitted))


def _normsys(up: float, down: float) -> Callable:
    """HistFactory's code 4: powers outside +-1, joined smoothly by a polynomial of degree 6."""
    k, rows, targets = np.arange(1, 7), [], []
    for end, factor in ((1.0, up), (-1.0, down)):
        slope = end * math.log(factor)
        rows += [end**k, k * end ** (k - 1), k * (k - 1) * end ** (k - 2)]
        targets += [factor - 1, factor * slope, factor * slope**2]
    inside = np.polynomial.Polynomial([1, *np.linalg.solve(rows, targets)])
    return lambda x: np.where(np.abs(x) < 1, inside(x), np.where(x > 0, up, down) ** np.abs(x))


def _lowest(costs: np.ndarray, pulls: np.ndarray, measured: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The global minimum over the grid `pulls` of cost + (pull - a)^2, and its place, for each measured a.

    That is a Legendre transform, so the minimum lies on the convex hull of cost + pull^2, whose slopes
    are the isotonic regression of the curve's.
    """
    slopes = optimize.isotonic_regression(np.diff(costs + pulls**2) / np.diff(pulls)).x
    best = np.searchsorted(slopes, 2 * measured)
    return costs[best] + (pulls[best] - measured) ** 2, pulls[best]


class _Region:
    """One count whose background depends on one pull, which has a unit Gaussian constraint."""

    def __init__(self, draw: Draw, kind: str, b: float, side: str | None) -> None:
        """`side` is that of the signal, or None for the saturated statistic."""
        self.b, self.side, self.parameter, self.systematic = b, side, None, None
        width, low, high = draw.scale(0.03, 0.5), -20.0, 20.0
        if kind == "lognormal":
            self.factor = lambda pull: np.exp(width * pull)
            self.parameter = {"value": 1, "lognormal": math.exp(width)}
        elif kind in ("normal", "truncated"):
            self.factor, low = lambda pull: 1 + width * pull, max(low, -1 / width)
            if kind == "truncated":
                low, high = max(low, -draw.uniform(0, 3)), draw.uniform(0.5, 5)
            self.parameter = {
                "value": 1,
                "normal": width,
                "range": [max(0, 1 + width * low), 1 + width * high],
            }
        else:
            up = math.exp(width / 2 * draw.choice(1, 1, -1))
            down = up ** (draw.uniform(0.3, 1.2) * (1 if kind == "one_sided" else -1))
            self.factor, self.systematic = _normsys(up, down), {"up": up, "down": down}
        self.pulls = np.linspace(low, high, 4001)
        self.rates = np.maximum(b * self.factor(self.pulls), 1e-12)
        self._log_rates = np.log(self.rates)

    def fit(self, n: float, measured: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The statistic and the null's fitted pull, for each auxiliary measurement."""
        costs = 2 * (self.rates - n * self._log_rates + special.xlogy(n, n) - n)
        null, pull = _lowest(costs, self.pulls, measured)
        if self.side is None:
            return null, pull
        unexplained = self.rates > n if self.side == "excess" else self.rates < n
        return null - _lowest(costs * unexplained, self.pulls, measured)[0], pull

    def table(self, pull: float, p: float) -> tuple[np.ndarray, np.ndarray, float]:
        """The statistic over counts and auxiliary scores, the counts' probabilities, and its resolution."""
        n, weights = poisson(self.b * float(self.factor(pull)), p)
        if len(n) > 350:
            raise Unsuitable
        y = np.array([self.fit(count, pull + _AUXILIARY_SCORES)[0] for count in n])
        # A minimum is at most half a step from a node, and is curved by the constraint and the count.
        slope = np.interp(pull, self.pulls, np.abs(np.gradient(self._log_rates, self.pulls)))
        return y, weights, (self.pulls[1] - self.pulls[0]) ** 2 * (1 + n[-1] * slope**2) / 4

    def tables(self, copies: int) -> dict:
        parameters, channels = {}, {}
        for i in range(copies):
            background = {"expected": self.b}
            if self.parameter:
                parameters[f"factor{i}"], background["scale"] = self.parameter, f"factor{i}"
            else:
                background["systematics"] = {f"shift{i}": self.systematic}
            channels[f"region{i}"] = {"samples": {"background": background}}
            if self.side:
                parameters[f"mu{i}"] = strength(self.side)
                channels[f"region{i}"]["samples"]["signal"] = {"expected": f"mu{i}"}
        test = {"null": _null(parameters)} if self.side else {"statistic": "saturated"}
        return tables_of(channels, parameters, **test)


def _one_region(draw: Draw, kind: str) -> Model:
    side = draw.choice("excess", "excess", "deficit")
    region = _Region(draw, kind, draw.scale(0.01, 100) if side == "excess" else draw.scale(30, 150), side)
    tables, pull, observed = region.tables(1), 0.0, None
    if draw.choice(True, False):
        # Toys then come from the null's fit to the data.
        n, step = round(region.b), 1 if side == "excess" else -1
        while (fit := region.fit(n, np.zeros(1)))[0][0] < special.ndtri(draw.p) ** 2:
            n += step * max(1, n // 30)
            if not 0 <= n < 1000:
                raise Unsuitable
        observed, pull = fit[0][0], fit[1][0]
        tables["channels"]["region0"]["data"] = histogram([n])
    if abs(pull) > 8:
        raise Unsuitable  # The toys' fits could leave the grid.
    y, weights, resolution = region.table(pull, draw.p)
    tail = over_count_and_normal(y, weights, _AUXILIARY_SCORES, resolution)
    return draw.at_threshold(tables, tail) if observed is None else draw.at_data(tables, tail, observed)


def constrained_background(draw: Draw) -> Model:
    """Wide, asymmetric and truncated constraints, whose auxiliary measurement is redrawn."""
    return _one_region(draw, draw.choice("normal", "lognormal", "truncated", "asymmetric"))


def one_sided_systematic(draw: Draw) -> Model:
    """Both variations move the background the same way, so a fit has two minima."""
    return _one_region(draw, "one_sided")


def _several_regions(draw: Draw, kind: str) -> Model:
    region = _Region(draw, kind, draw.scale(0.1, 100), draw.choice("excess", "excess", None))
    copies = draw.integer(2, 6)
    y, weights, resolution = region.table(0.0, draw.p)
    tails = []
    for every in (1, 2):
        joint = np.outer(weights, normal_weights(_AUXILIARY_SCORES[::every]))
        kept = joint > NEGLIGIBLE * draw.p
        tails.append(sum_of_copies(y[:, ::every][kept], joint[kept], draw.p, copies))
    fine, coarse = tails
    tail = Tail(fine.probability, fine.resolution + resolution, coarse=coarse.probability)
    return draw.at_threshold(region.tables(copies), tail)


def constrained_regions(draw: Draw) -> Model:
    """Like regions, each with its own constraint, tested for signals or for goodness of fit."""
    return _several_regions(draw, draw.choice("normal", "lognormal", "truncated", "asymmetric"))


def one_sided_regions(draw: Draw) -> Model:
    return _several_regions(draw, "one_sided")


def ratio_with_prior(draw: Draw) -> Model:
    """In the prior ensemble q grows with the count, so its tail is the count's."""
    return count_with_prior(draw, likelihood_ratio=True)


FAMILIES = (
    many_strengths,
    one_strength,
    overlapping_signals,
    interference,
    free_mass,
    control_region,
    on_off,
    saturated_free,
    constrained_background,
    one_sided_systematic,
    constrained_regions,
    one_sided_regions,
    ratio_with_prior,
)
