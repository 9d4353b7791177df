"""The examples on the reference pages, with inputs made to suit them."""

import tomllib

import numpy as np
import pytest
import uproot
from building import weighted
from manual import blocks
from scipy import integrate

import rootpval
from rootpval.model.shapes import base, registry

WINDOW = {"range": [100, 160], "bins": 60}


def example(page, language, containing):
    (found,) = (block for block in blocks(page, language) if containing in block)
    return found


def tables(page, containing):
    return tomllib.loads(example(page, "toml", containing))


def write_tree(path, **trees):
    path.parent.mkdir(exist_ok=True)
    with uproot.recreate(path) as file:
        for name, branches in trees.items():
            file.mktree(name, branches)


def nominal(analysis, channel):
    return {name: events["nominal"] for name, events in analysis.check().channels[channel]["samples"].items()}


def test_the_first_analysis_file_and_its_result(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(1)
    mass = np.r_[100 + rng.exponential(30, 2000), rng.normal(125, 2, 100)]
    write_tree(tmp_path / "data.root", events={"mass": mass})
    (tmp_path / "analysis.toml").write_text(example("analysis-file.md", "toml", "title"))
    names = {"rootpval": rootpval}
    exec(example("output.md", "python", "read_result"), names)
    assert names["result"].z == pytest.approx(names["result"].z_asymptotic, abs=0.1)


def test_a_sample_in_slices(tmp_path):
    events = {"mll": np.full(10, 5e5), "n_mu": np.arange(10) % 2 + 1, "weights": np.full((10, 3), 1e3)}
    for folder in ("dy_low", "dy_high"):
        write_tree(tmp_path / folder / "a.root", nominal=events, smeared=events)
    analysis = rootpval.Analysis(
        folder=tmp_path, test={"statistic": "count"}, **tables("inputs.md", "dy_low")
    )
    assert nominal(analysis, "mll") == pytest.approx({"drell_yan": 5e3 * 139 * (240 / 1.2e6 + 3.1 / 4e5)})


def test_a_channel_from_python_objects():
    names = {name: getattr(rootpval, name) for name in ("Channel", "Sample", "Systematic")}
    histogram = weighted([50.0] * 6, edges=np.linspace(100, 160, 7))
    names |= {"data_histogram": histogram, "mc_histogram": histogram}
    channel = eval(example("analysis-file.md", "python", "Channel("), names)
    parameters, test = {"n_sig": {"value": 7}}, {"null": {"n_sig": 0}}
    analysis = rootpval.Analysis(parameters=parameters, channels={"c": channel}, test=test)
    assert nominal(analysis, "c") == pytest.approx({"background": 300, "signal": 7})


def test_shapes_with_arguments():
    values = {"n_bkg": 900, "c1": -0.3, "c2": 0.1, "n_sig": 20, "mass": 125}
    analysis = rootpval.Analysis(
        parameters={name: {"value": value} for name, value in values.items()},
        channels={"c": WINDOW | tables("shapes.md", "chebyshev")},
        test={"statistic": "count"},
    )
    assert nominal(analysis, "c") == pytest.approx({"background": 900, "signal": 20})


def test_your_own_statistic(tmp_path):
    (tmp_path / "mine.py").write_text(example("statistics.md", "python", "largest_pull"))
    channel = {"data": {"counts": [11, 3]}, "samples": {"b": {"template": {"counts": [9, 0.1]}}}}
    analysis = rootpval.Analysis(
        folder=tmp_path, channels={"c": channel}, **tables("statistics.md", "mine.py")
    )
    assert analysis.check().observed == pytest.approx(2.5 / 0.5**0.5)
