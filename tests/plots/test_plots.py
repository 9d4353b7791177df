import io
import subprocess
import sys

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pytest
from known_results import changed, counting, discovery
from scipy import stats

from rootpval import Analysis, clockwork, read_result
from rootpval.plots import plot_result
from rootpval.plots.spectra import pulls
from rootpval.results.arrays import Spectra


def labelled(figure, start):
    axes = figure.axes[0]
    return next(a for a in (*axes.lines, *axes.patches) if a.get_label().startswith(start))


def rippled(statistic, **options):
    """A flat spectrum with a ripple of period 50, which is ten bins."""
    edges = np.linspace(0, 2000, 401)
    null = np.full(400, 100.0)
    data = null + 8 * np.cos(2 * np.pi * (edges[1:] - 2.5) / 50)
    known = counting(statistic=statistic, statistic_options=options)
    return changed(known, channels={"ee": Spectra(edges, null, data)})


def test_curves_and_no_global_state():
    before = mpl.rcParams.copy()
    figures = plot_result(discovery())
    assert list(figures) == ["spectrum_dimuon", "spectrum_control", "distribution", "tail"]
    assert dict.__eq__(mpl.rcParams, before)
    assert plt.get_fignums() == []
    for name in ("Toys", "Wilks"):
        q, tail = labelled(figures["tail"], name).get_data()
        np.testing.assert_allclose(tail[1:], stats.chi2.sf(q[1:], 1) / 2, rtol=1e-9)
    density, edges, _ = labelled(figures["distribution"], "Alternative").get_data()
    assert density @ np.diff(edges) == pytest.approx(stats.norm.cdf(np.sqrt(edges[-1]) - 4))


def test_pulls():
    found = pulls(np.array([0.0, 0.0, 1e6 + 2000, 1.0]), np.array([0.0, 2.0, 1e6, 0.0]))
    np.testing.assert_allclose(found, [0, -2, 2, np.nan], rtol=1e-3)


def test_power_spectrum_peaks_at_the_ripple():
    figure = plot_result(rippled("power_spectrum", periods=[20, 200]))["power_spectrum"]
    period, power = labelled(figure, "Largest").get_xydata()[0]
    assert period == pytest.approx(50, rel=0.003)
    assert power == pytest.approx((400 * 0.8 / 2) ** 2 / (2 * np.pi), rel=0.02)


def test_the_figure_shows_the_observed_power_when_the_fit_moves_a_prior(tmp_path):
    background = {"expected": "n", "shape": "exponential", "slope": "slope"}
    channel = {"range": [0, 40], "data": {"counts": [60, 40] * 20}, "samples": {"b": background}}
    Analysis(
        parameters={"n": {"value": 2000}, "slope": {"value": 0.02, "normal": 0.02}},
        channels={"ee": channel},
        test={"statistic": {"name": "power_spectrum", "period": 30}},
    ).run(toys=100, method="plain", seed=1, output=tmp_path / "result.root")
    result = read_result(tmp_path / "result.root")
    _, power = labelled(plot_result(result)["power_spectrum"], "Tested").get_xydata()[0]
    assert power == pytest.approx(result.observed, rel=1e-9)


def test_period_comes_from_the_parameters_and_the_point():
    stated = {"parameters": {"k": {"value": 500.0}, "m5": {"value": 1.0}}}
    known = changed(rippled("power_spectrum"), analysis=stated, point={"m5": 4000.0})
    period, _ = labelled(plot_result(known)["power_spectrum"], "Tested").get_xydata()[0]
    assert period == pytest.approx(clockwork.period(500.0, 4000.0))


def test_scalogram_peaks_at_the_ripple():
    mesh = plot_result(rippled("wavelet"))["scalogram"].axes[0].collections[0]
    row = mesh.get_array()[:, 200].argmax()
    assert mesh.get_coordinates()[row : row + 2, 0, 1].mean() == pytest.approx(10, rel=0.06)


@pytest.mark.parametrize("with_options", [False, True])
def test_a_users_function_is_not_taken_for_the_built_in_of_its_name(with_options):
    def power_spectrum(counts):
        return counts.sum(axis=1)

    channel = {"data": {"counts": [4, 7, 5]}, "samples": {"b": {"template": {"counts": [5, 5, 5]}}}}
    test = {"statistic": {"name": power_spectrum} if with_options else power_spectrum}
    result = Analysis(channels={"ee": channel}, test=test).run(toys=100, method="plain", seed=1)
    assert list(plot_result(result)) == ["spectrum_ee", "distribution", "tail"]


def bad_markup():
    known = counting(title=r"$\nonsense{$", statistic=r"$\nonsense{$.py:f")
    return changed(known, channels={r"$\no$ ..": known.findings.channels["region"]})


@pytest.mark.parametrize(
    "known",
    [
        discovery(q=1100.0),
        counting(observed=20.0),
        counting(observed=1.0, side="left"),
        counting(values=(np.full(5, -1.0), np.full(5, 50.0))),
        changed(rippled("wavelet", scales=[4, 4]), observed=None, p=None),
        bad_markup(),
    ],
    ids=["deep", "bound", "left", "all outside the bins", "not observed", "markup"],
)
def test_every_figure_renders(known):
    for name, figure in plot_result(known).items():
        picture = io.BytesIO()
        figure.savefig(picture, format="png", dpi=30)
        assert name.isidentifier()
        assert len(picture.getvalue()) > 2000


def test_missing_extra_is_named_and_results_need_no_slow_imports():
    script = """
import sys, rootpval.results.run
print([name for name in ("uproot", "hist", "matplotlib", "scipy.stats") if name in sys.modules])
sys.modules["mplhep"] = None
import rootpval.plots
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "[]\n"
    assert "extra `plot`, and mplhep is missing" in done.stderr
