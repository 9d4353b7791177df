"""Families of unbinned events."""

import math

import awkward as ak
import numpy as np
from drawing import INF, Draw, Model, tables_of
from exact_tails import Tail, poisson, sum_of_copies
from scipy import special, stats

_LIFETIMES = 200  # The window of a decay. No event that matters comes near its end.


def _events(draw: Draw, fewest: int = 1) -> int:
    return draw.integer(fewest, 10) if draw.choice(True, True, False) else round(draw.scale(22, 200))


def _decay(slope: float, sample: dict, **keys) -> dict:
    samples = {"all": {"shape": "exponential", "slope": slope} | sample}
    return {"decay": {"range": [0, _LIFETIMES / slope], "samples": samples, **keys}}


def _lifetime_tail(events: np.ndarray, weights: np.ndarray, low: float, high: float) -> Tail:
    """Of q for a slope between `low` and `high`, in units of the null's.

    q depends only on the number of events and their mean time, whose distribution is a gamma.
    """
    branches = []
    for slopes in (np.geomspace(1, 1e-4, 5000), np.geomspace(1, 1e14, 20_000)):
        # The mean time whose unbounded fit is each slope, and q for one event there.
        times = 1 / slopes - _LIFETIMES * np.exp(-slopes * _LIFETIMES) / -np.expm1(-slopes * _LIFETIMES)
        fitted = np.clip(slopes, low, high)
        q = 2 * (np.log(fitted / -np.expm1(-fitted * _LIFETIMES)) - (fitted - 1) * times)
        branches.append((q, np.log(times)))

    def probability(t: float) -> float:
        if t <= 0:
            return 1.0
        long = np.exp(np.interp(t / events, *branches[0], right=INF))
        short = np.exp(np.interp(t / events, *branches[1], right=-INF))
        return float(
            weights @ (special.gammaincc(events, events * long) + special.gammainc(events, events * short))
        )

    return Tail(probability, resolution=1e-6 * events.max())


def lifetimes(draw: Draw) -> Model:
    """A test of the slope of a fixed number of decays, to one side or both."""
    events, slope = _events(draw), draw.scale(0.01, 100)
    low, high = draw.choice((0, INF), (0, INF), (0, 1), (1, INF))
    if high > 1:
        draw.no_deeper_than(1e-6**events)  # The mean time stays above a millionth of the lifetime.
    parameters = {"slope": {"value": slope, "range": [low * slope, high * slope]}}
    tables = tables_of(_decay(slope, {"slope": "slope"}, events=events), parameters, null={"slope": slope})
    return draw.at_threshold(tables, _lifetime_tail(np.array([events]), np.ones(1), low, high))


def extended_lifetimes(draw: Draw) -> Model:
    """The same with a Poisson number of decays, whose yield is fitted."""
    expected, slope, high = draw.scale(1, 100), draw.scale(0.01, 100), draw.scale(10, 1e4)
    parameters = {
        "slope": {"value": slope, "range": [0, high * slope]},
        "decays": {"value": expected, "range": [0, INF]},
    }
    channels = _decay(slope, {"slope": "slope", "expected": "decays"})
    n, weights = poisson(expected, draw.p)
    tail = _lifetime_tail(n[n > 0], weights[n > 0], 0, high)
    return draw.at_threshold(tables_of(channels, parameters, null={"slope": slope}), tail)


def gaussian_events(draw: Draw) -> Model:
    """A test of a peak's position, with its width known, fitted or tested too."""
    kind = draw.choice("known", "fitted", "tested")
    events, mean, sigma = (
        _events(draw, 1 if kind == "known" else 2),
        draw.uniform(-5, 100),
        draw.scale(0.1, 10),
    )
    parameters = {
        "mean": {"value": mean, "range": [mean - 30 * sigma, mean + 30 * sigma]},
        "sigma": {"value": sigma, "range": [1e-7 * sigma, 20 * sigma], "fixed": kind == "known"},
    }
    if kind != "known":
        draw.no_deeper_than(1e-4 ** (events - 1))  # The fitted width stays far above its bound.
    logs = np.linspace(-40, 6, 40_001)  # Of the events' variance, in units of the true one.
    weights = stats.chi2.pdf(events * np.exp(logs), max(events - 1, 1)) * np.exp(logs)
    from_width = events * (np.expm1(logs) - logs)

    def probability(t: float, every: int = 1) -> float:
        t = max(t, 0)
        if kind == "known":
            return special.erfc(math.sqrt(t / 2))
        if kind == "fitted":  # Student's t.
            return special.betainc((events - 1) / 2, 0.5, math.exp(-t / events))
        chances = special.erfc(np.sqrt(np.maximum(t - from_width[::every], 0) / 2))
        return float(np.average(chances, weights=weights[::every]))

    peak = {"shape": "gaussian", "mean": "mean", "sigma": "sigma"}
    channel = {"range": [mean - 80 * sigma, mean + 80 * sigma], "events": events, "samples": {"peak": peak}}
    null = {"mean": mean} | ({"sigma": sigma} if kind == "tested" else {})
    tail = Tail(probability, coarse=lambda t: probability(t, 2))
    return draw.at_threshold(tables_of({"mass": channel}, parameters, null=null), tail)


def _peak_on_slope(draw: Draw, steepest: float):
    """A falling background and a peak in the window from 0 to 100.

    Returns
    -------
    Both samples, and at fine nodes the background's probability and the ratio of the two densities.
    """
    slope, mean, sigma = draw.scale(0.01, steepest), draw.uniform(20, 80), draw.scale(0.5, 5)
    x = (np.arange(50_000) + 0.5) / 500
    background, peak = np.exp(-slope * x), np.exp(-(((x - mean) / sigma) ** 2) / 2)
    background, peak = background / background.sum(), peak / peak.sum()
    falling, signal = (
        {"shape": "exponential", "slope": slope},
        {"shape": "gaussian", "mean": mean, "sigma": sigma},
    )
    return falling, signal, background, peak / background


def _mixture(falling: dict, signal: dict, events: int) -> dict:
    samples = {"background": falling | {"expected": "1 - mu"}, "signal": signal | {"expected": "mu"}}
    return {"mass": {"range": [0, 100], "events": events, "samples": samples}}


def unbinned_fixed_ratio(draw: Draw) -> Model:
    """A stated peak, among a fixed or a Poisson number of events."""
    falling, signal, weights, ratios = _peak_on_slope(draw, 0.2)
    if draw.choice(True, False):
        events, mu = _events(draw), draw.uniform(0.05, 0.7)
        draw.no_deeper_than((weights[ratios > 0.7 * ratios.max()].sum()) ** events)
        channels = _mixture(falling, signal, events)
        tail = sum_of_copies(2 * np.log1p(mu * (ratios - 1)), weights, draw.p, events)
    else:
        b, mu = draw.scale(0.1, 300), draw.scale(1, 30)
        samples = {"background": falling | {"expected": b}, "signal": signal | {"expected": "mu"}}
        channels = {"mass": {"range": [0, 100], "samples": samples}}
        events_only = sum_of_copies(2 * np.log1p(mu / b * ratios), b * weights, draw.p)
        tail = Tail(lambda t: events_only.probability(t + 2 * mu), events_only.resolution)
    parameters = {"mu": {"value": 0, "range": [0, 1 if "events" in channels["mass"] else INF]}}
    test = {"statistic": "fixed_likelihood_ratio", "null": {"mu": 0}, "alternative": {"mu": mu}}
    return draw.at_threshold(tables_of(channels, parameters, **test), tail)


def peak_of_two_events(draw: Draw) -> Model:
    """The fitted share of a peak in two events."""
    falling, signal, weights, ratios = _peak_on_slope(draw, 0.5)
    draw.no_deeper_than(weights[ratios > 0.5 * ratios.max()].sum() ** 2)
    order = np.argsort(ratios)
    above = np.cumsum(weights[order][::-1])[::-1]

    def probability(t: float, every: int = 1) -> float:
        if not 0 < t < 500:
            return float(t <= 0)
        # The ratio that the second event needs, given the first's. The peak is given both events, or
        # else a share inside its range, where the likelihood ratio is (r - s)^2 / (4 (r - 1) (1 - s)).
        goal, first = math.exp(t / 2), ratios[::every]
        root = 2 * math.sqrt(goal * (goal - 1))
        strong = goal + root / 2  # Beyond this ratio, the share is below 1.
        needed = np.select(
            [first < goal / strong, first > strong],
            [1 + (1 - first) * (2 * goal - 1 + root), 1 - (first - 1) / (2 * goal - 1 + root)],
            goal / np.maximum(first, 0.5),
        )
        chances = np.interp(needed, ratios[order], above, right=0)
        return float(np.average(chances, weights=weights[::every]))

    tables = tables_of(_mixture(falling, signal, 2), {"mu": {"value": 0, "range": [0, 1]}}, null={"mu": 0})
    return draw.at_threshold(tables, Tail(probability, coarse=lambda t: probability(t, 2)))


def latest_decay(events):
    return ak.max(events, axis=1, mask_identity=False, initial=0)


def own_extreme_event(draw: Draw) -> Model:
    """A user's largest event, or total of all events, in a Poisson number of decays."""
    expected, slope = draw.scale(0.1, 100), draw.scale(0.1, 10)
    channels = _decay(slope, {"expected": expected})
    if draw.choice(True, False):
        tail = Tail(lambda t: -math.expm1(-expected * math.exp(-slope * t)) if t > 0 else 1.0)
        return draw.at_threshold(tables_of(channels, statistic=latest_decay), tail)
    n, weights = poisson(expected, draw.p)
    tail = Tail(lambda t: float(weights[n > 0] @ special.gammaincc(n[n > 0], slope * t)) if t > 0 else 1.0)
    return draw.at_threshold(tables_of(channels, statistic=lambda events: ak.sum(events, axis=1)), tail)


def own_kolmogorov(draw: Draw) -> Model:
    """A user's one-sided Kolmogorov-Smirnov distance, to either side of the null's distribution."""
    events, slope, early = _events(draw), draw.scale(0.1, 10), draw.choice(True, False)
    draw.no_deeper_than(1e-4**events)
    steps = np.arange(1, events + 1) / events

    def distance(times):
        survival = np.exp(-slope * ak.to_numpy(times))
        return (steps - np.sort(1 - survival if early else survival, axis=1)).max(axis=1)

    tail = Tail(lambda t: float(special.smirnov(events, min(max(t, 0), 1))))
    return draw.at_threshold(tables_of(_decay(slope, {}, events=events), statistic=distance), tail)


FAMILIES = (
    lifetimes,
    extended_lifetimes,
    gaussian_events,
    unbinned_fixed_ratio,
    peak_of_two_events,
    own_extreme_event,
    own_kolmogorov,
)
