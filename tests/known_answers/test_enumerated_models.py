"""Awkward models so small that every outcome can be listed, with q from a dense scan or a closed form."""

import numpy as np
import pytest
from scipy import special, stats
from truth import INF, POSITIVE, analysis, assert_p, counting, deviance, on_off_q, template

# Fits tie within this much of q.
TIE = 2e-4


def outcomes(*sizes):
    return np.indices(sizes).reshape(len(sizes), -1).T.astype(float)


def best_of(counts, spectra):
    """The least -2 ln L, up to a constant, of each row of counts among the rows of `spectra`."""
    spectra = spectra[(spectra >= 0).all(axis=1)]
    logs, totals = np.log(np.maximum(spectra, 1e-300)), spectra.sum(axis=1)
    parts = np.array_split(counts, len(counts) // 500 + 1)
    return 2 * np.concatenate([(totals - part @ logs.T).min(axis=1) for part in parts])


def assert_tail(test, q, probabilities, observed, **options):
    """A scan is slightly coarse, so outcomes that nearly tie may fall on either side."""
    low, high = (probabilities[q >= observed + shift].sum() for shift in (0.005, -0.005))
    result = test.run(seed=1, observed=observed, **options)
    assert_p(result, np.clip(result.p, low, high))
    assert result.failed_fits == 0


# Two bins, whose rates are expressions of g. Then the range of g, the null, and the range to scan.
ONE_PARAMETER = {
    "interference": (("9 + g - 4 * sqrt(g)", "4 + 0.5 * g + sqrt(g)"), (0, 100), 0),
    "signed coupling": (("9 + g**2 - 4 * g", "4 + 0.5 * g**2 + g"), (-10, 10), 0),
    "squared coupling": (("3 + g**2", "0.4 + 0.5 * g**2"), (-10, 10), 0),
    "fourth power": (("3 + g**4", "0.4 + 0.5 * g**4"), (0, 4), 0),
    "interior null": (("2 + 10 * g", "1 + 4 * g"), (0, 8), 1),
    "null at the upper end": (("0.5 + 14 * g", "1 + 8 * g"), (0, 1), 1),
    "close upper bound": (("3 + g", "1 + g"), (0, 4), 0),
    "oscillation": (("14 - 12 * sin(g)**2", "14 - 12 * sin(2.7 * g)**2"), (0, 3), 0),
    "rates that reach zero": (("12 + g", "3 + g"), (-20, 60), 0),
    "pure signal bin": (("5 + g", "0.0001 + 0.2 * g"), (0, 60), 0),
}


@pytest.mark.parametrize("observed", [3, 14, 32])
@pytest.mark.parametrize("name", ONE_PARAMETER)
def test_one_parameter(name, observed):
    rates, (low, high), null = ONE_PARAMETER[name]

    def spectra(g):
        return np.column_stack([eval(rate, {"g": g, "sqrt": np.sqrt, "sin": np.sin}) for rate in rates])

    scan = np.union1d(np.linspace(low, high, 3201), low + (high - low) * np.linspace(0, 0.1, 300) ** 2)
    counts, means = outcomes(65, 55), spectra(np.array([float(null)]))
    q = best_of(counts, means) - best_of(counts, spectra(scan))
    channels = {f"c{i}": counting(all=rate) for i, rate in enumerate(rates)}
    test = analysis(channels, {"g": {"value": null, "range": [low, high]}}, null={"g": null})
    assert_tail(test, q, stats.poisson.pmf(counts, means).prod(axis=1), observed)


@pytest.mark.parametrize(
    ("b", "tau", "observed"),
    [
        (0.3, 1, 4),
        (0.3, 10, 20),
        (0.02, 5, 12),
        (5, 0.1, 4),
        (5, 0.1, 9),
        (20, 0.2, 25),
        (3, 3, 100),
        (3, 30, 1000),
    ],
)
def test_on_off_with_few_events(b, tau, observed):
    channels = {"on": counting(b="b", s="s"), "off": counting(b=f"{tau} * b")}
    test = analysis(channels, {"b": POSITIVE | {"value": b}, "s": POSITIVE}, null={"s": 0})
    on, off = outcomes(400, 200).T
    probabilities = stats.poisson.pmf(on, b) * stats.poisson.pmf(off, tau * b)
    # At q = 1000 the edges of the distribution would take millions of toys.
    assert_tail(test, on_off_q(on, off, tau), probabilities, observed, max_evaluations=100_000)


@pytest.mark.parametrize("ensemble", ["frequentist", "prior", "fixed"])
@pytest.mark.parametrize(("seen", "count", "tau"), [(3, 0, 2), (9, 0, 10), (12, 1, 4), (30, 0, 1)])
def test_a_side_band_with_hardly_any_events(seen, count, tau, ensemble):
    parameters = {"b": {"gamma": {"count": count, "tau": tau}}, "s": POSITIVE}
    test = analysis(counting(seen, b="b", s="s"), parameters, null={"s": 0}, ensemble=ensemble)
    b, observed = (seen + count) / (1 + tau), float(on_off_q(np.array(seen), np.array(count), tau))
    on, off = outcomes(200, 100).T
    probabilities = {
        "frequentist": stats.poisson.pmf(on, b) * stats.poisson.pmf(off, tau * b),
        "prior": stats.nbinom.pmf(on, count + 1, tau / (1 + tau)) * (off == count),
        "fixed": stats.poisson.pmf(on, b) * (off == count),
    }[ensemble]
    result = test.run(seed=1)
    assert result.observed == pytest.approx(observed, abs=1e-4)
    assert_p(result, probabilities[on_off_q(on, off, tau) >= observed - TIE].sum())


CONSTRAINTS = {
    "lognormal": ({"value": 3, "lognormal": 2}, lambda u: 3 * 2.0**u),
    "normal": ({"value": 3, "normal": 2, "range": [0, INF]}, lambda u: 3 + 2 * u),
    "skewed": ({"prior": {"name": "expon", "scale": 3}}, lambda u: -3 * special.log_ndtr(-u)),
}


@pytest.mark.parametrize("observed", [6, 30])
@pytest.mark.parametrize("name", CONSTRAINTS)
def test_a_large_systematic(name, observed):
    """q falls as the auxiliary measurement rises, so each count has one value of it at which q is reached."""
    constraint, background = CONSTRAINTS[name]
    u, n = np.linspace(-7, 12, 3801), np.arange(1.0, 70)[:, None]
    u = u[background(u) > 0]
    misfit, below, above = deviance(n, background(u)), np.full(n.shape, -12.0), np.full(n.shape, 12.0)
    for _ in range(25):
        measured = (below + above) / 2
        pulls = (u - measured) ** 2
        best = (np.where(background(u) > n, misfit, 0) + pulls).min(axis=1, keepdims=True)
        reached = (misfit + pulls).min(axis=1, keepdims=True) - best >= observed
        below, above = np.where(reached, measured, below), np.where(reached, above, measured)
    truth = (stats.poisson.pmf(n, background(0)) * special.ndtr(below)).sum()
    test = analysis(counting(b="b", s="s"), {"b": constraint, "s": POSITIVE}, null={"s": 0})
    assert_p(test.run(seed=1, observed=observed), truth, 0.005)


@pytest.mark.parametrize("observed", [0.01, 7, 30, 90])
@pytest.mark.parametrize("low", [0, -INF])
def test_a_strength_for_each_of_three_bins(observed, low):
    b = np.array([0.05, 2, 17])
    counts = outcomes(25, 50, 90)
    q = np.where((counts > b) | (low < 0), deviance(counts, b), 0).sum(axis=1)
    channels = {f"c{i}": counting(b=b[i], s=f"s{i}") for i in range(3)}
    parameters = {f"s{i}": {"value": 0, "range": [low, INF]} for i in range(3)}
    test = analysis(channels, parameters, null=dict.fromkeys(parameters, 0))
    assert_tail(test, q, stats.poisson.pmf(counts, b).prod(axis=1), observed)


@pytest.mark.parametrize("observed", [12, 40])
def test_a_narrow_peak_anywhere_on_a_steep_spectrum(observed):
    """The peak fills one bin or is shared by two neighbours, and the last bins expect 1e-5 events."""
    b = 2000 * np.exp(-0.5 * np.arange(40))
    peak = {"expected": "s", "shape": "gaussian", "mean": "mass", "sigma": 0.05}
    parameters = {"s": POSITIVE, "mass": {"value": 20, "range": [0, 40]}}
    test = analysis({"range": [0, 40], "samples": {"b": template(b), "s": peak}}, parameters, null={"s": 0})
    # q is the largest sum over two neighbours, so a chain over the bins gives the chance to stay below.
    passed, last, alive = 0.0, np.zeros(1), np.ones(1)
    for mean in b:
        n = np.arange(int(mean), int(mean + 12 * mean**0.5) + 40.0)
        q, probabilities = np.where(n > mean, deviance(n, mean), 0), stats.poisson.pmf(n, mean)
        probabilities[0] = stats.poisson.cdf(n[0], mean)
        reached = last[:, None] + q >= observed
        passed += alive @ reached @ probabilities
        last, alive = q, (alive @ ~reached) * probabilities
    assert_p(test.run(seed=1, observed=observed, precision=0.08), passed)


@pytest.mark.parametrize("observed", [5, 28])
def test_binned_and_unbinned_channels_together(observed):
    """Flat densities make the unbinned channel a pair of counts."""
    box = {"expected": "s", "shape": "formula", "density": "x < 1"}
    flat = {"expected": "4 * k", "shape": "exponential", "slope": 0}
    channels = {"events": {"range": [0, 4], "samples": {"b": flat, "s": box}}, "control": counting(b="2 * k")}
    test = analysis(channels, {"s": POSITIVE, "k": POSITIVE | {"value": 1}}, null={"s": 0})
    on, off = outcomes(60, 60).T
    assert_tail(test, on_off_q(on, off, 5), stats.poisson.pmf(on, 1) * stats.poisson.pmf(off, 5), observed)


@pytest.mark.parametrize("observed", [4, 25, 60])
def test_a_two_sided_fraction_of_a_fixed_total(observed):
    samples = {"a": template([1, 0], scale="f"), "b": template([0, 1], scale="1 - f")}
    test = analysis(
        {"events": 60, "samples": samples}, {"f": {"value": 0.2, "range": [0, 1]}}, null={"f": 0.2}
    )
    n = np.arange(61.0)
    assert_tail(test, deviance(n, 12) + deviance(60 - n, 48), stats.binom.pmf(n, 60, 0.2), observed)


@pytest.mark.parametrize("observed", [1e-3, 25, 1000])
@pytest.mark.parametrize("b", [0.001, 7, 1e9])
def test_extreme_counts_and_extreme_q(b, observed):
    test = analysis(counting(b=b, s="s"), {"s": POSITIVE}, null={"s": 0})
    n = np.arange(int(b) + 1, b + 40 * b**0.5 + 400)
    tail = n[2 * (n * np.log1p((n - b) / b) - (n - b)) >= observed - TIE]
    # SciPy's `sf` is wrong by a factor of several at the largest mean.
    assert_p(test.run(seed=1, observed=observed), stats.poisson.pmf(tail, b).sum())


@pytest.mark.parametrize("observed", [8, 40])
def test_goodness_of_fit_with_a_free_total(observed):
    shares = np.array([0.7, 0.25, 0.05])
    channel = {"samples": {"b": template(shares, scale="k")}}
    test = analysis(channel, {"k": POSITIVE | {"value": 15}}, statistic="saturated")
    counts = outcomes(50, 45, 30)
    q = deviance(counts, counts.sum(axis=1, keepdims=True) * shares).sum(axis=1)
    assert_tail(test, q, stats.poisson.pmf(counts, 15 * shares).prod(axis=1), observed, precision=0.1)


@pytest.mark.parametrize("observed", [10, 32])
@pytest.mark.parametrize("tested", ["mass", "width"])
def test_the_place_or_width_of_a_weak_peak(tested, observed):
    """The peak can vanish where it was and appear in any other bin."""
    edges, b = np.arange(5.0), np.array([1, 3, 0.3, 0.1])
    null, ranges = {"mass": 1.5, "width": 0.4}, {"mass": [0, 4], "width": [0.1, 5]}

    def spectra(mass, width):
        shares = np.diff(special.ndtr((edges - mass) / width))
        return np.atleast_2d(b + 6 * shares / shares.sum(axis=-1, keepdims=True))

    counts, means = outcomes(20, 22, 18, 15), spectra(**null)
    probabilities = stats.poisson.pmf(counts, means).prod(axis=1)
    counts, probabilities = counts[probabilities > 1e-16], probabilities[probabilities > 1e-16]
    scan = np.linspace(*ranges[tested], 1000)[:, None]
    q = best_of(counts, means) - best_of(counts, spectra(**null | {tested: scan}))
    parameters = {tested: {"value": null[tested], "range": ranges[tested]}}
    arguments = null | {tested: tested}
    peak = {"expected": 6, "shape": "gaussian", "mean": arguments["mass"], "sigma": arguments["width"]}
    channel = {"range": [0, 4], "samples": {"b": template(b), "s": peak}}
    assert_tail(analysis(channel, parameters, null={tested: null[tested]}), q, probabilities, observed)


@pytest.mark.parametrize("observed", [6, 30])
def test_an_amplitude_whose_phase_is_free(observed):
    rates = ("14 + a * cos(phase)", "10 + a * sin(phase)")
    counts, b = outcomes(60, 50), np.array([14, 10])
    parameters = {"a": POSITIVE, "phase": {"value": 1, "range": [-3.1416, 3.1416]}}
    test = analysis({f"c{i}": counting(all=rate) for i, rate in enumerate(rates)}, parameters, null={"a": 0})
    q, probabilities = deviance(counts, b).sum(axis=1), stats.poisson.pmf(counts, b).prod(axis=1)
    assert_tail(test, q, probabilities, observed, precision=0.08)


@pytest.mark.parametrize("observed", [6, 30])
def test_a_signal_shared_between_channels_in_any_ratio(observed):
    channels = {"e": counting(b=0.4, s="s * f"), "m": counting(b=12, s="s * (1 - f)")}
    test = analysis(channels, {"s": POSITIVE, "f": {"value": 0.5, "range": [0, 1]}}, null={"s": 0})
    counts, b = outcomes(30, 60), np.array([0.4, 12])
    q = np.where(counts > b, deviance(counts, b), 0).sum(axis=1)
    assert_tail(test, q, stats.poisson.pmf(counts, b).prod(axis=1), observed)


@pytest.mark.parametrize("observed", [12, 25])
@pytest.mark.parametrize("events", [1, 2])
def test_a_peak_far_out_on_the_background_with_very_few_events(events, observed):
    """One event under the peak is enough, so the tail is a thin region of the times."""
    peak = {"expected": "f", "shape": "gaussian", "mean": 14, "sigma": 1.5}
    samples = {"b": {"expected": "1 - f", "shape": "exponential", "slope": 1}, "s": peak}
    parameters = {"f": {"value": 0, "range": [0, 1]}}
    test = analysis({"range": [0, 30], "events": events, "samples": samples}, parameters, null={"f": 0})
    step = 0.02 if events == 2 else 0.001
    x = np.arange(step / 2, 30, step)
    ratios, chances = stats.norm.pdf(x, 14, 1.5) * np.exp(x) - 1, np.exp(-x) * step
    if events == 1:
        q = 2 * np.log1p(np.maximum(ratios, 0))
    else:
        u, v, chances = ratios[:, None], ratios, np.outer(chances, chances)
        f = np.where(u * v < 0, np.clip(-(u + v) / (2 * u * v), 0, 1), u > 0)
        q = 2 * (np.log1p(f * u) + np.log1p(f * v))
    assert_p(test.run(seed=1, observed=observed), chances[q >= observed].sum(), 0.01)
