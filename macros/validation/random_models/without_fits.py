"""Binned families whose statistics fit nothing."""

import math

import numpy as np
from drawing import PRIORS, Draw, Model, counting, histogram, spectrum, strength, tables_of, template
from exact_tails import (
    PRIOR_SCORES,
    Tail,
    Unsuitable,
    at_least,
    at_most,
    count_range,
    deviance,
    enumerated,
    largest_of,
    largest_of_pairs,
    log_poisson,
    mixed_poisson,
    normal_weights,
    outcomes,
    poisson,
    sum_of,
)
from scipy import special, stats


def pearson(n, b):
    return (n - b) ** 2 / b


def bump(n: np.ndarray, b: float, side: str) -> np.ndarray:
    """-ln of the Poisson p-value of a window with n events, or 0 if it deviates to the other side."""
    log_terms = log_poisson(np.arange(max(n.max(), b) + 10 * math.sqrt(b) + 50), b)
    whole = n.astype(int)
    excess = -np.logaddexp.accumulate(log_terms[::-1])[::-1][whole] * (n > b)
    deficit = -np.logaddexp.accumulate(log_terms)[whole] * (n < b)
    return {"excess": excess, "deficit": deficit, "both": excess + deficit}[side]


def largest_pull(counts, context):
    return ((counts - context.null) / np.sqrt(context.null)).max(axis=1)


def asymmetry(counts):
    forward, backward = counts["forward"][:, 0], counts["backward"][:, 0]
    return (forward - backward) / np.sqrt(forward + backward + 1)


def count_with_prior(draw: Draw, likelihood_ratio: bool = False) -> Model:
    """One count with data, on a background of which a part has a prior."""
    left = draw.choice(False, False, True)
    known, uncertain = draw.scale(10, 3000, 2) if left else draw.scale(1e-3, 1000, 2)
    scores = np.arange(-3250, 3251) * 0.004
    # A fit leaves a uniform parameter free, so q would be 0 for many counts.
    prior, factors = draw.prior(PRIORS[:-1] if likelihood_ratio else PRIORS, scores)
    rates = known + uncertain * factors

    def probability(t: float, every: int = 1) -> float:
        n = math.ceil(t)
        chances = at_most(-n, rates[::every]) if left else at_least(n, rates[::every])
        return float(chances @ normal_weights(scores[::every]))

    tail = Tail(probability, coarse=lambda t: probability(t, 2))
    observed = math.ceil(tail.crossing(draw.p)[0])
    if abs(observed) > 1e5 or (left and observed > 0):
        raise Unsuitable
    channel = counting(known=known, uncertain=f"{uncertain} * factor") | {"data": histogram([abs(observed)])}
    parameters, test = {"factor": prior}, {"statistic": "count", "tail": "left" if left else "right"}
    if likelihood_ratio:
        channel["samples"]["signal"] = {"expected": "mu"}
        parameters["mu"] = strength("deficit" if left else "excess")
        test = {"null": {"mu": 0}, "ensemble": "prior"}
    return draw.at_data(tables_of({"region": channel}, parameters, **test), tail, observed)


def count_with_priors(draw: Draw) -> Model:
    """The total of several channels, each with a prior of its own."""
    left = draw.choice(False, False, True)
    parameters, channels, terms = {}, {}, []
    for i in range(draw.integer(2, 4)):
        b = draw.scale(10, 100) if left else draw.scale(1e-3, 30)
        parameters[f"factor{i}"], factors = draw.prior()
        channels[f"region{i}"] = counting(background=f"{b} * factor{i}")
        terms.append(mixed_poisson(b * factors, draw.p))
    first, weights = sum(n[0] for n, _ in terms), np.ones(1)
    for _, term in terms:
        weights = np.convolve(weights, term)
    total = first + np.arange(len(weights))
    tables = tables_of(channels, parameters, statistic="count", tail="left" if left else "right")
    return draw.at_threshold(tables, enumerated(-total if left else total, weights))


def fixed_ratio(draw: Draw) -> Model:
    """Bins of very different purity, one of which may have a prior."""
    left = draw.choice(False, False, True)
    b = draw.falling(draw.integer(2, 12), (30, 500), (1, 30) if left else (1e-7, 10))
    s = draw.scale(0.1, 5, len(b))
    parameters, samples = {"mu": strength()}, {"signal": template(s, scale="mu")}
    bins, nominal = [poisson(rate, draw.p) for rate in b], b.copy()
    if draw.choice(True, False):
        where = np.arange(len(b)) == draw.rng.integers(len(b))
        fakes = b * where * draw.scale(0.01, 1)
        parameters["factor"], factors = draw.prior()
        samples["fakes"], nominal = template(fakes, scale="factor"), b + fakes
        bins[where.argmax()] = mixed_poisson(b[where] + fakes[where] * factors, draw.p)
    slopes = 2 * np.log1p(s / nominal)
    terms = [(n * slopes[i] - 2 * s[i], weights) for i, (n, weights) in enumerate(bins)]
    test = {"statistic": "fixed_likelihood_ratio", "null": {"mu": 0}, "alternative": {"mu": 1}}
    tables = tables_of(spectrum(b, **samples), parameters, tail="left" if left else "right", **test)
    return draw.at_threshold(tables, sum_of(terms, draw.p, left))


def _sum_over_bins(draw: Draw, b: np.ndarray, statistic: str, left: bool = False) -> Model:
    term = pearson if statistic == "chi_square" else deviance
    bins = [poisson(rate, draw.p) for rate in b]
    terms = [(term(n, rate), weights) for (n, weights), rate in zip(bins, b, strict=True)]
    tables = tables_of(spectrum(b), statistic=statistic, tail="left" if left else "right")
    return draw.at_threshold(tables, sum_of(terms, draw.p, left))


def chi_square(draw: Draw) -> Model:
    return _sum_over_bins(draw, draw.falling(draw.integer(2, 20), (30, 1000), (3, 30)), "chi_square")


def too_good(draw: Draw) -> Model:
    """The left tail of a test of goodness of fit."""
    b = draw.falling(draw.integer(6, 16), (30, 300), (5, 30))
    draw.no_deeper_than(1000 * np.prod(1 / np.sqrt(2 * np.pi * b)))
    return _sum_over_bins(draw, b, draw.choice("chi_square", "saturated"), left=True)


def sparse_chi_square(draw: Draw) -> Model:
    """A spectrum that falls to nothing."""
    return _sum_over_bins(draw, draw.falling(draw.integer(5, 30), (1, 500), (1e-7, 1e-2)), "chi_square")


def saturated_fixed(draw: Draw) -> Model:
    return _sum_over_bins(draw, draw.falling(draw.integer(2, 30), (1, 500), (1e-7, 10)), "saturated")


def rare_bin(draw: Draw) -> Model:
    """One event in a nearly empty bin reaches the tail, about as often as the full bins do."""
    draw.no_deeper_than(5e-7 if not draw.wider else 1e-8)
    rare = draw.p * draw.uniform(0.2, 0.95)
    b = draw.falling(draw.integer(2, 6), (100, 1500), (10, 100))
    return _sum_over_bins(draw, np.append(b, rare), "chi_square")


def chi_square_with_priors(draw: Draw) -> Model:
    """MC statistics in every bin."""
    b = draw.falling(draw.integer(2, 10), (10, 200), (0.1, 10))
    mc_events = draw.scale(3, 300, len(b))
    terms = []
    for rate, size in zip(b, mc_events, strict=True):
        # A Poisson count whose rate has a gamma prior is negative binomial.
        count = stats.nbinom(size, size / (size + rate))
        n = count_range(0, stats.gamma.isf(1e-5 * draw.p, size, scale=rate / size), draw.p)
        weights = count.pmf(n)
        kept = weights > 1e-7 * draw.p
        terms.append((pearson(n[kept], rate), weights[kept]))
    channels = spectrum(b)
    channels["bins"]["samples"]["background"]["template"]["variances"] = (b**2 / mc_events).tolist()
    return draw.at_threshold(tables_of(channels, statistic="chi_square"), sum_of(terms, draw.p))


def _largest_over_bins(
    draw: Draw, b, fakes, prior, factors, side: str = "excess", own: bool = False
) -> Model:
    """Windows of one bin, or the user's largest pull, with one prior on the fakes."""
    matter = np.abs(PRIOR_SCORES) < -special.ndtri(1e-5 * draw.p)
    bins = []
    for known, extra in zip(b, fakes, strict=True):
        rates, nominal = known + extra * factors, known + extra
        n = count_range(rates[matter].min(), rates[matter].max(), draw.p)
        values = (n - nominal) / math.sqrt(nominal) if own else bump(n, nominal, side)
        bins.append((n, values, rates if extra else known))
    statistic = largest_pull if own else {"name": "bump_hunter", "widths": [1, 1], "side": side}
    channels = spectrum(b, fakes=template(fakes, scale="factor"))
    return draw.at_threshold(tables_of(channels, {"factor": prior}, statistic=statistic), largest_of(bins))


def wide_prior(draw: Draw) -> Model:
    """Deep in the tail, a small background with a wide prior may be a likelier way than the counts."""
    b = draw.falling(draw.integer(2, 8), (100, 1000), (5, 100))
    fakes = np.zeros(len(b))
    where = draw.rng.integers(len(b))
    kappa, z = math.exp(draw.scale(0.4, 1.1)), -special.ndtri(draw.p)
    # At z standard deviations, the fakes are about as many as the counts' own fluctuation.
    fakes[where] = z * math.sqrt(b[where]) / kappa**z * draw.scale(0.5, 3)
    prior = {"value": 1, "lognormal": kappa}
    return _largest_over_bins(draw, b, fakes, prior, kappa**PRIOR_SCORES, own=draw.choice(False, True))


def common_prior(draw: Draw) -> Model:
    """Single-bin bumps to either side, with a prior that moves all bins together."""
    side = draw.choice("excess", "deficit", "both")
    b = draw.falling(draw.integer(2, 12), (80, 500), (1e-7, 30))
    return _largest_over_bins(draw, b, b * draw.scale(0.03, 1), *draw.prior(), side=side)


def bump_of_two_bins(draw: Draw) -> Model:
    """Windows of one or two bins, anywhere in a long spectrum."""
    side = draw.choice("excess", "excess", "deficit", "both")
    b = draw.falling(draw.integer(4, 30), (1, 100) if side == "excess" else (40, 100), (1e-7, 10))
    n, weights = zip(*(poisson(rate, draw.p) for rate in b), strict=True)
    singles = [bump(counts, rate, side) for counts, rate in zip(n, b, strict=True)]
    pairs = [
        np.maximum(
            bump(n[i][:, None] + n[i + 1], b[i] + b[i + 1], side),
            np.maximum.outer(singles[i], singles[i + 1]),
        )
        for i in range(len(b) - 1)
    ]
    tables = tables_of(spectrum(b), statistic={"name": "bump_hunter", "widths": [1, 2], "side": side})
    return draw.at_threshold(tables, largest_of_pairs(weights, pairs))


def _few_outcomes(draw: Draw, fewest_bins: int):
    """As many bins as can be enumerated, of which the first may have a prior.

    Returns
    -------
    The channels, the parameters, the nominal expected counts and the joint outcomes.
    """
    b = draw.falling(16, (1e-3, 10), (1e-7, 1))
    bins = [poisson(rate, draw.p) for rate in b]
    parameters, fakes = {}, np.zeros(len(b))
    if draw.choice(True, False):
        fakes[0] = b[0] * draw.scale(0.1, 1)
        parameters["factor"], factors = draw.prior()
        bins[0] = mixed_poisson(b[0] + fakes[0] * factors, draw.p)
    joint = outcomes(bins, draw.p, 50_000, fewest_bins)
    b, fakes = b[: joint[0].shape[1]], fakes[: joint[0].shape[1]]
    samples = {"fakes": template(fakes, scale="factor")} if parameters else {}
    return spectrum(b, **samples), parameters, b + fakes, joint


def bump_of_any_width(draw: Draw) -> Model:
    channels, parameters, b, joint = _few_outcomes(draw, 3)
    widest, counts = int(draw.rng.integers(2, len(b) + 1)), joint[0]
    y = np.zeros(len(counts))
    for first in range(len(b)):
        n = np.zeros(len(counts))
        for last in range(first, min(first + widest, len(b))):
            n += counts[:, last]
            y = np.maximum(y, bump(n, b[first : last + 1].sum(), "excess"))
    statistic = {"name": "bump_hunter", "widths": [1, widest]}
    return draw.at_outcome(tables_of(channels, parameters, statistic=statistic), joint, y)


def _largest_power(residuals: np.ndarray, waves: np.ndarray) -> np.ndarray:
    return ((residuals @ waves.real) ** 2 + (residuals @ waves.imag) ** 2).max(axis=1)


def power_of_few_events(draw: Draw) -> Model:
    """The largest power over a range of periods."""
    channels, parameters, b, joint = _few_outcomes(draw, 3)
    # A range of just under a whole number of the documented steps leaves one possible grid.
    steps, highest = int(draw.rng.integers(1, 2 * len(b))), draw.uniform(0.4, 0.5)
    frequencies = np.linspace(highest, highest - (steps - 0.01) / (8 * (len(b) - 1)), steps + 1)
    phases = 2j * np.pi * np.outer(np.arange(len(b)), frequencies)
    y = _largest_power(joint[0] - b, np.exp(phases) / np.sqrt(2 * np.pi * b)[:, None])
    statistic = {"name": "power_spectrum", "periods": [1 / frequencies[0], 1 / frequencies[-1]]}
    return draw.at_outcome(tables_of(channels, parameters, statistic=statistic), joint, y)


def power_of_many_bins(draw: Draw) -> Model:
    """A period of four bins on a flat spectrum, so the amplitude is two differences of counts."""
    periods, total = draw.integer(2, 30), draw.scale(0.1, 300)
    b, ripple = np.full(4 * periods, total / periods), np.zeros(4 * periods)
    parameters, samples = {}, {}
    phases = [poisson(total, draw.p)] * 4
    if draw.choice(True, False):
        # A part of every fourth bin has a prior.
        share = draw.uniform(0.02, 0.5)
        ripple[::4] = share * total / periods
        parameters["factor"], factors = draw.prior()
        samples["ripple"] = template(ripple, scale="factor")
        phases[0] = mixed_poisson(total * (1 - share + share * factors), draw.p)
    squares = []
    for (n, up), (m, down) in (phases[::2], phases[1::2]):
        weights = np.convolve(up, down[::-1])
        difference = np.abs(n[0] - m[-1] + np.arange(len(weights))).astype(int)
        weights = np.bincount(difference, weights)
        squares.append((np.arange(len(weights)) ** 2 / (2 * np.pi * b[0]), weights))
    statistic = {"name": "power_spectrum", "period": 4}
    tables = tables_of(spectrum(b - ripple, **samples), parameters, statistic=statistic)
    return draw.at_threshold(tables, sum_of(squares, draw.p))


def wavelet_of_few_events(draw: Draw) -> Model:
    channels, parameters, b, joint = _few_outcomes(draw, 4)
    scales = draw.uniform(2, 3.3) * 2 ** (np.arange(draw.rng.integers(1, 4)) / 12)
    offsets = np.subtract.outer(np.arange(len(b)), np.arange(len(b)))
    t = np.hstack([offsets / scale for scale in scales])
    waves = np.exp(-(t**2) / 2 - 2j * np.pi * t)
    y = _largest_power(joint[0] - b, waves / np.sqrt(b @ np.abs(waves) ** 2))
    statistic = {"name": "wavelet", "scales": [scales[0], 1.01 * scales[-1]]}
    return draw.at_outcome(tables_of(channels, parameters, statistic=statistic), joint, y)


def fixed_total(draw: Draw) -> Model:
    """One to ten events, shared among the bins."""
    events, shares = draw.integer(1, 10), draw.falling(draw.integer(2, 7), (0.5, 1), (1e-7, 0.1))
    b = events * shares / shares.sum()
    draw.no_deeper_than((b.min() / events) ** events)
    counts = np.empty((1, 0))
    for _ in b[1:]:
        rows, n = np.nonzero(counts.sum(axis=1)[:, None] + np.arange(events + 1) <= events)
        counts = np.column_stack([counts[rows], n])
        if len(counts) > 100_000:
            raise Unsuitable
    counts = np.column_stack([counts, events - counts.sum(axis=1)])
    weights = np.exp(log_poisson(counts, b).sum(axis=1) - log_poisson(events, events))
    statistic, term = draw.choice(("chi_square", pearson), ("saturated", deviance))
    tables = tables_of({"bins": spectrum(b)["bins"] | {"events": events}}, statistic=statistic)
    return draw.at_outcome(tables, (counts, weights, 0.0), term(counts, b).sum(axis=1))


def own_weighted_sum(draw: Draw) -> Model:
    """A user's sum with weights of both signs, to either side, in batches or toy by toy."""
    b = draw.falling(draw.integer(2, 10), (3, 300), (1e-7, 10))
    factors, left = draw.rng.normal(size=len(b)) * b ** -draw.uniform(0, 0.5), draw.choice(False, True)
    bins = [poisson(rate, draw.p) for rate in b]
    terms = [(factor * n, weights) for (n, weights), factor in zip(bins, factors, strict=True)]
    test = {"statistic": lambda counts: counts @ factors, "tail": "left" if left else "right"}
    tables = tables_of(spectrum(b), batch=draw.choice(True, True, True, False), **test)
    return draw.at_threshold(tables, sum_of(terms, draw.p, left))


def own_asymmetry(draw: Draw) -> Model:
    """A user's function of two channels, with the prior on one of them drawn or held."""
    b, ensemble = draw.scale(0.1, 100), draw.choice("prior", "prior", "fixed")
    prior, factors = draw.prior()
    forward = mixed_poisson(b * factors, draw.p) if ensemble == "prior" else poisson(b, draw.p)
    counts, weights, omitted = outcomes([forward, poisson(b, draw.p)], draw.p, 300_000, 2)
    y, sign = asymmetry({"forward": counts[:, :1], "backward": counts[:, 1:]}), draw.choice(1, -1)
    channels = {"forward": counting(all=f"{b} * factor"), "backward": counting(all=b)}
    test = {"statistic": asymmetry, "ensemble": ensemble, "tail": "right" if sign > 0 else "left"}
    tail = enumerated(sign * y, weights, omitted=omitted)
    return draw.at_threshold(tables_of(channels, {"factor": prior}, **test), tail)


FAMILIES = (
    count_with_prior,
    count_with_priors,
    fixed_ratio,
    chi_square,
    too_good,
    sparse_chi_square,
    saturated_fixed,
    rare_bin,
    chi_square_with_priors,
    wide_prior,
    common_prior,
    bump_of_two_bins,
    bump_of_any_width,
    power_of_few_events,
    power_of_many_bins,
    wavelet_of_few_events,
    fixed_total,
    own_weighted_sum,
    own_asymmetry,
)
