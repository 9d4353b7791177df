import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import uproot
from iminuit import Minuit
from scipy import special

import rootpval

upsilon = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "macros" / "upsilon.py")))


def fit_by_hand(masses):
    """q and the third mass, from Minuit started at many masses. It shares no code with the package."""
    counts, edges = np.histogram(masses, 100, (8.5, 11.5))

    def shares(cumulative):
        return np.diff(cumulative) / (cumulative[-1] - cumulative[0])

    def deviance(continuum, first, second, third, slope, scale, resolution, mass):
        rates = continuum * shares(np.exp(-slope * edges))
        for events, mean in ((first, scale * 9.4604), (second, scale * 10.0234), (third, mass)):
            rates = rates + events * shares(special.ndtr((edges - mean) / (resolution * mean)))
        return 2 * special.kl_div(counts, rates).sum()

    def fit(third, mass):
        minuit = Minuit(deviance, 0.8 * counts.sum(), 500, 200, third, 0.1, 1, 0.01, mass)
        minuit.limits = [(0, None)] * 4 + [(-3, 3), (0.99, 1.01), (0.003, 0.02), (10.2, 11.2)]
        minuit.errors = 100, 50, 40, 40, 0.02, 0.001, 0.001, 0.02
        minuit.fixed["third", "mass"] = third == 0
        minuit.tol = 1e-3
        return minuit.migrad()

    best = min((fit(30, mass) for mass in np.linspace(10.25, 11.15, 7)), key=lambda found: found.fval)
    return fit(0, 10.5).fval - best.fval, best.values["mass"]


def test_finds_the_third_peak_of_a_generated_ntuple(tmp_path, capsys):
    rng = np.random.default_rng(1)
    peaks = [rng.normal(mass, 0.008 * mass, size) for mass, size in ((9.46, 700), (10.02, 250), (10.8, 90))]
    masses = np.concatenate([8 + rng.exponential(4, 4000), *peaks])
    rejected = rng.normal(10.4, 0.08, 500)
    with uproot.recreate(tmp_path / "dimuons.root") as file:
        charges = np.repeat([0, 2], [len(masses), len(rejected)])
        file.mktree("pairs", {"m_mev": 1000 * np.append(masses, rejected), "charge": charges})
    words = [str(tmp_path / "dimuons.root"), "pairs", "m_mev / 1000", "--cut", "charge == 0"]

    assert upsilon.main([*words, "--precision=0.2", "--seed=1", "-o", str(tmp_path / "out")]) == 0

    result, (q, mass) = rootpval.read_result(tmp_path / "out" / "result.root"), fit_by_hand(masses)
    assert result.observed == pytest.approx(q, abs=0.01)
    fitted = result.parameters["mass"]
    assert fitted["value"] == pytest.approx(mass, abs=0.002)
    assert fitted["value"] == pytest.approx(10.8, abs=4 * fitted["error"])
    # Upcrossings of a Gaussian peak over 1 GeV, which the fit of the continuum changes little.
    crossings = 1 / (2 * np.pi * np.sqrt(2) * 0.008 * 10.7)
    expected = special.ndtr(-np.sqrt(q)) + crossings * np.exp(-q / 2)
    assert not result.p_is_bound
    assert result.p == pytest.approx(expected, abs=4 * result.p_error, rel=0)
    assert "global p" in capsys.readouterr().out
    assert (tmp_path / "out" / "spectrum_dimuon.png").read_bytes().startswith(b"\x89PNG")


def test_a_wrong_branch_is_named(tmp_path, capsys):
    with uproot.recreate(tmp_path / "dimuons.root") as file:
        file.mktree("pairs", {"mass": np.array([9.4, 10.0])})
    assert upsilon.main([str(tmp_path / "dimuons.root"), "pairs", "mumu", "-o", str(tmp_path / "out")]) == 2
    assert "mumu" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_cms_open_data(shared_data):
    path = shared_data / "ntuples" / "cms_dimuon_100k.root"
    with uproot.open(path) as file:
        events = file["events"].arrays(["M", "Q1", "Q2"], library="np")
    q, mass = fit_by_hand(events["M"][events["Q1"] * events["Q2"] < 0])
    result = upsilon.analysis(path, "events", "M", "Q1 * Q2 < 0").run(method="plain", toys=2, seed=1)
    assert result.observed == pytest.approx(q, abs=0.01)
    fitted = result.parameters["mass"]
    assert fitted["value"] == pytest.approx(mass, abs=0.002)
    assert fitted["value"] == pytest.approx(10.355, abs=2 * fitted["error"])
