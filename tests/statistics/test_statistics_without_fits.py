import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
import pywt
from scipy import special, stats

from rootpval import clockwork
from rootpval.errors import InputError
from rootpval.statistics.context import Context
from rootpval.statistics.goodness import BumpHunter, PearsonChiSquare
from rootpval.statistics.periodic import PowerSpectrum, Wavelet

EDGES = np.linspace(500, 3000, 401)
MASS = (EDGES[1:] + EDGES[:-1]) / 2
FALLING = 2000 * (MASS / 500) ** -6
MODEL = {"k": 750.0, "m5": 6000.0}
EVERY_KIND = [
    (PowerSpectrum, {}),
    (PowerSpectrum, {"periods": [20, 300]}),
    (Wavelet, {}),
    (Wavelet, {"ridge": True}),
    (PearsonChiSquare, {}),
    (BumpHunter, {"side": "both", "widths": [1, 30]}),
]


def context(null=FALLING, edges=None, parameters=MODEL):
    edges = np.linspace(500, 3000, len(null) + 1) if edges is None else edges
    return Context({"ee": edges}, {"ee": True}, {"ee": np.asarray(null, float)}, None, {}, parameters)


def toys(count, expected=FALLING):
    return np.random.default_rng(1).poisson(expected, (count, len(expected))).astype(float)


def direct_power(counts, periods, divisor, k=750, upper=np.inf):
    use = (k < MASS) & (upper >= MASS)
    waves = np.exp(2j * np.pi * np.sqrt(MASS[use] ** 2 - k**2)[:, None] / periods)
    return np.abs(((counts - FALLING) / divisor)[:, use] @ waves) ** 2 / (2 * np.pi)


@pytest.mark.parametrize("weighting", ["background", "luminosity"])
def test_power_against_direct_sums(weighting):
    divisor = np.sqrt(FALLING) if weighting == "background" else clockwork.parton_luminosity(MASS)
    counts = toys(100)
    one = PowerSpectrum(context(), weighting=weighting, upper=2500)
    expected = direct_power(counts, [clockwork.period(750, 6000)], divisor, upper=2500)
    np.testing.assert_allclose(one({"ee": counts}), expected[:, 0], rtol=1e-9)
    for periods in ([70, 70.01], [60, 70], [5, 400]):
        search = PowerSpectrum(context(), weighting=weighting, periods=periods)
        expected = direct_power(counts, search.periods, divisor)
        np.testing.assert_allclose(search({"ee": counts}), expected.max(axis=1), rtol=1e-8)
        np.testing.assert_allclose(search.power({"ee": counts[0]}, search.periods), expected[0], rtol=1e-8)


def test_grid_of_periods_misses_little():
    counts = toys(50)
    finest = direct_power(counts, 1 / np.linspace(1 / 300, 1 / 30, 5000), np.sqrt(FALLING)).max(axis=1)
    found = PowerSpectrum(context(), periods=[30, 300])({"ee": counts})
    np.testing.assert_allclose(found, finest, rtol=0.02)


def clockwork_signal(edges):
    tower = clockwork.tower(**MODEL)
    mass = tower.mass
    efficiency = 0.74 - 0.04 * np.exp(-(mass - 200) / 100) - 0.08 * np.exp(-(mass - 200) / 1000)
    sigma = mass * np.sqrt((0.12**2 / (mass / 2) + 0.01**2) / 2)
    shares = np.diff(special.ndtr((edges[:, None] - mass) / sigma), axis=0)
    return shares @ (139 * efficiency * tower.cross_section * tower.branching_ratios["ee"])


@pytest.mark.parametrize(("k", "peak", "tolerance"), [(750, 0.999, 0.001), (0, 0.92, 0.01)])
def test_clockwork_peaks_at_its_period(k, peak, tolerance):
    ratios = np.linspace(0.7, 1.3, 1201)
    statistic = PowerSpectrum(context(), k=k, period=1, weighting="luminosity", upper=2500)
    power = statistic.power({"ee": FALLING + clockwork_signal(EDGES)}, ratios * clockwork.period(**MODEL))
    assert ratios[power.argmax()] == pytest.approx(peak, abs=tolerance)


def direct_wavelet(counts, background, scales, positions):
    t = (np.arange(len(background))[:, None] - positions) / scales
    psi = np.exp(-(t**2) / 2 + 2j * np.pi * t)
    return np.abs((counts - background) @ psi.conj()) ** 2 / (background @ np.abs(psi) ** 2)


@pytest.mark.parametrize("background", [FALLING, np.geomspace(1e5, 1e-9, 400)])
def test_scalogram_against_direct_sums(background):
    counts = toys(5, background)
    wavelet = Wavelet(context(background))
    np.testing.assert_allclose(wavelet.scales, 2 * 2 ** (np.arange(56) / 12))
    expected = np.stack([direct_wavelet(counts, background, a, np.arange(400)) for a in wavelet.scales], 1)
    np.testing.assert_allclose(wavelet.scalogram({"ee": counts}), expected, rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(wavelet({"ee": counts}), expected.max(axis=(1, 2)), rtol=1e-6)


def test_scalogram_against_pywavelets():
    flat = np.full(2000, 100.0)
    (counts,) = toys(1, flat)
    wavelet = Wavelet(context(flat), scales=[32, 64])
    transform, _ = pywt.cwt(counts - flat, wavelet.scales, "cmor2.0-1.0", precision=16)
    expected = np.abs(transform) ** 2 / (100 / (2 * np.sqrt(np.pi)))
    # PyWavelets samples the wavelet up to half a bin away from ours.
    np.testing.assert_allclose(
        wavelet.scalogram({"ee": counts})[:, 400:-400], expected[:, 400:-400], 0.05, 0.05
    )


@pytest.mark.parametrize(("period", "tolerance"), [(24, 1e-7), (80, 0.03), (250, 0.03)])
def test_ridge_against_the_sum_over_every_bin(period, tolerance):
    counts = toys(20)
    spacing = period * np.sqrt(np.maximum(MASS**2 - 750**2, 0)) / MASS / 6.25
    (positions,) = np.nonzero(spacing >= 2)
    expected = direct_wavelet(counts, FALLING, spacing[positions], positions).sum(axis=1)
    found = Wavelet(context(), ridge=True, period=period)({"ee": counts})
    np.testing.assert_allclose(found, expected, rtol=tolerance)


def test_clockwork_lies_on_its_own_ridge():
    signal = {"ee": (FALLING + clockwork_signal(EDGES))[None]}
    periods = clockwork.period(**MODEL) * np.array([0.8, 1, 1.25])
    low, own, high = (Wavelet(context(), ridge=True, period=period)(signal) for period in periods)
    assert own > 2 * max(low, high)


def test_chi_square_against_scipy():
    null = {"a": np.array([4.0, 0.0, 6.0]), "b": np.array([10.0])}
    setting = Context({}, {"a": True, "b": True}, null, None, {}, {})
    spectra = {"a": np.array([[7.0, 0.0, 1.0]]), "b": np.array([[12.0]])}
    assert PearsonChiSquare(setting)(spectra) == pytest.approx([stats.chisquare([7, 1, 12], [4, 6, 10])[0]])
    assert PearsonChiSquare(setting, channel="b")(spectra) == pytest.approx([0.4])


@pytest.mark.parametrize("side", ["excess", "deficit", "both"])
@pytest.mark.parametrize("top", [0.3, 30, 1e7])
@pytest.mark.parametrize("factor", [1, 1.0001])
def test_bump_hunter_against_every_window(side, top, factor):
    background = top * np.geomspace(1, 1e-3, 30)
    background[[0, 7, 8]] = 0
    counts = toys(150, background) * factor
    expected = np.zeros(len(counts))
    for width in range(2, 13):
        for start in range(31 - width):
            n, b = counts[:, start : start + width].sum(axis=1), background[start : start + width].sum()
            p = np.ones(len(n))
            if b and side != "deficit":
                p[n > b] = special.gammainc(n[n > b], b)
            if b and side != "excess":
                p[n < b] = special.gammaincc(n[n < b] + 1, b)
            expected = np.maximum(expected, -np.log(p))
    found = BumpHunter(context(background), widths=[2, 12], side=side)({"ee": counts})
    np.testing.assert_allclose(found, expected, rtol=1e-9)


@pytest.mark.parametrize(("n", "b"), [(400, 1.0), (3, 1e-200), (20_000, 1e4), (0, 5000.0), (3000, 1e4)])
def test_bump_hunter_below_the_smallest_float(n, b):
    tail = np.arange(n, n + 1000) if n > b else np.arange(n + 1)
    expected = -special.logsumexp(stats.poisson.logpmf(tail, b))
    assert expected > 750
    found = BumpHunter(context([b]), side="both")({"ee": np.array([[float(n)]])})
    assert found == pytest.approx([expected], rel=1e-12)


@pytest.mark.parametrize("b", [1e6, 1e10])
@pytest.mark.parametrize("z", [-6, -0.1, 0.1, 6])
def test_bump_hunter_at_huge_counts(b, z):
    # Each term over the one before is exact, whereas the logarithm of a factorial loses digits.
    n, steps = round(b + z * b**0.5), np.arange(1, 15 * b**0.5)
    above, below = (np.cumprod(ratios).sum() for ratios in (b / (n + steps), (n + 1 - steps) / b))
    expected = -np.log((1 + (above if z > 0 else below)) / (1 + above + below))
    found = BumpHunter(context([b]), side="both")({"ee": np.array([[float(n)]])})
    assert found == pytest.approx([expected], rel=1e-8)


@pytest.mark.parametrize("side", ["excess", "deficit"])
def test_bump_hunter_against_pybumphunter(side):
    peer = pytest.importorskip("pyBumpHunter")
    background = FALLING[:40]
    for counts in toys(3, background):
        hunter = peer.BumpHunter1D(mode=side, width_min=1, width_max=20, npe=1, bins=EDGES[:41], nworker=1)
        hunter.bump_scan(counts, background, is_hist=True, do_pseudo=False)
        found = BumpHunter(context(background), side=side)({"ee": counts[None]})
        assert found == pytest.approx([hunter.t_ar[0]], rel=1e-8)


@pytest.mark.parametrize(("kind", "options"), EVERY_KIND)
def test_a_toy_does_not_depend_on_its_batch(kind, options):
    background = np.where((MASS > 1000) & (MASS < 1500), 0, FALLING)
    statistic, counts = kind(context(background), **options), toys(100, background)
    together = statistic({"ee": counts})
    assert np.isfinite(together).all()
    np.testing.assert_allclose(statistic({"ee": counts[-1:]}), together[-1:], rtol=1e-12)
    assert statistic({"ee": counts[:0]}).shape == (0,)
    np.testing.assert_array_equal(counts, toys(100, background))


def test_a_single_threaded_worker_gets_the_same_bits():
    statistics = [kind(context(), **options) for kind, options in EVERY_KIND]
    script = (
        "import pickle, sys; statistics, spectra = pickle.load(sys.stdin.buffer);"
        "sys.stdout.buffer.write(b''.join(statistic(spectra).tobytes() for statistic in statistics))"
    )
    spectra = {"ee": toys(300)}
    sent = pickle.dumps((statistics, spectra))
    for threads in "12":
        environment = os.environ | {"OMP_NUM_THREADS": threads, "OPENBLAS_NUM_THREADS": threads}
        output = subprocess.check_output([sys.executable, "-c", script], input=sent, env=environment)
        assert output == b"".join(statistic(spectra).tobytes() for statistic in statistics)


@pytest.mark.parametrize(("kind", "options"), EVERY_KIND)
def test_channels(kind, options):
    both = ("ee", "mumu")
    binned = {"ee": True, "mumu": False}
    setting = Context(dict.fromkeys(both, EDGES), binned, dict.fromkeys(both, FALLING), None, {}, MODEL)
    assert kind(setting, channel="ee", **options)({"ee": toys(2), "mumu": None}).shape == (2,)
    for channel, message in [(None, "mumu"), ("mumu", "'mumu' is unbinned"), ("eee", "Did you mean 'ee'")]:
        with pytest.raises(InputError, match=message):
            kind(setting, channel=channel, **options)


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        (PowerSpectrum, {"k": 0}, "needs a period"),
        (PowerSpectrum, {"k": 4000}, "two or more bins"),
        (PowerSpectrum, {"m5": -1}, "power_spectrum.m5: should be greater than 0, found -1"),
        (PowerSpectrum, {"m5": 1e300}, "no positive, finite period"),
        (PowerSpectrum, {"period": float("nan")}, "period: .*found nan"),
        (PowerSpectrum, {"period": 50, "periods": [1, 2]}, "one of m5"),
        (PowerSpectrum, {"periods": [50, 20]}, "periods: .*low <= high"),
        (PowerSpectrum, {"periods": 50}, "periods: should be a list, found 50"),
        (PowerSpectrum, {"periods": [1e-9, 20]}, "the limit is"),
        (PowerSpectrum, {"upper": "2 TeV"}, "upper: should be a number, found '2 TeV'"),
        (PowerSpectrum, {"weighting": "flat"}, "'background' or 'luminosity'"),
        (Wavelet, {"scales": [1, 8]}, "within 2 to 400"),
        (Wavelet, {"period": 50}, "ridge = true"),
        (Wavelet, {"ridge": True, "period": 5}, "bins apart"),
        (BumpHunter, {"widths": [1, 401]}, "1 to 400"),
        (BumpHunter, {"widths": [1.5, 4]}, "whole numbers"),
        (BumpHunter, {"side": "up"}, "bump_hunter.side: .*found 'up'"),
    ],
)
def test_bad_options(kind, options, message):
    with pytest.raises(InputError, match=message):
        kind(context(), **options)
