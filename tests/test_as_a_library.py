"""rootpval inside other people's programs."""

import importlib.util
import logging
import os
import pickle
import random
import re
import signal
import subprocess
import sys
import threading
import warnings
from pathlib import Path

import awkward as ak
import cloudpickle
import hist
import numba
import numpy as np
import pytest
import uproot
from scipy import stats

import rootpval

PROJECT = Path(__file__).parents[1]
EVENTS = np.repeat([0.5, 1.5, 2.5], [9, 8, 5])


def counted(data, statistic="count"):
    samples = {"background": {"template": {"counts": [4, 3, 1]}}}
    channels = {"m": {"range": [0, 3], "bins": 3, "data": data, "samples": samples}}
    return rootpval.Analysis(title="<b>", channels=channels, test={"statistic": statistic})


def filled():
    return hist.Hist.new.Reg(3, 0, 3).Double().fill(EVENTS)


def from_uproot(folder):
    with uproot.recreate(folder / "h.root") as file:
        file["h"] = filled()
    with uproot.open(folder / "h.root") as file:
        return file["h"]


@pytest.mark.parametrize(
    "source",
    [lambda _: filled(), from_uproot, lambda _: EVENTS, lambda _: ak.Array(EVENTS)],
    ids=["hist", "uproot", "numpy", "awkward"],
)
def test_every_kind_of_source_gives_the_poisson_tail(source, tmp_path):
    analysis = counted(source(tmp_path))
    result = analysis.run(seed=1)
    assert result.observed == 22
    assert abs(result.p - stats.poisson.sf(21, 8)) < 4 * result.p_error
    assert pickle.loads(pickle.dumps(analysis)).run(seed=1).to_json() == result.to_json()


def test_a_loaded_analysis_and_its_result_pickle():
    analysis = rootpval.load(PROJECT / "data" / "templates.toml")
    result = analysis.run(seed=1, toys=200)
    assert pickle.loads(pickle.dumps(analysis)).run(seed=1, toys=200).to_json() == result.to_json()
    copy = pickle.loads(pickle.dumps(result))
    assert copy.to_json() == result.to_json()
    assert copy.y_null == result.y_null


def test_lambdas_travel_with_cloudpickle_and_stay_out_of_results():
    analysis = counted(EVENTS, lambda counts: counts[:, 2])
    result = analysis.run(seed=1, toys=20_000, method="plain")
    assert abs(result.p - stats.poisson.sf(4, 1)) < 4 * result.p_error
    copy = pickle.loads(cloudpickle.dumps(analysis))
    assert copy.run(seed=1, toys=20_000, method="plain").p == pickle.loads(pickle.dumps(result)).p


def test_a_notebook_shows_everything():
    analysis = counted(EVENTS)
    assert repr(analysis) == "<Analysis '<b>': count, channels: 1, free parameters: 0>"
    for shown in (analysis.run(seed=1), analysis.check()):
        assert "<table>" in shown._repr_html_() and "&lt;b&gt;" in shown._repr_html_()
        assert " at 0x" not in repr(shown)


def global_state():
    return {
        "numpy": pickle.dumps(np.random.get_state()),  # noqa: NPY002
        "random": random.getstate(),
        "environment": dict(os.environ),
        "numba threads": numba.config.NUMBA_NUM_THREADS,
        "threads": threading.active_count(),
        "errors": np.geterr(),
        "warnings": list(warnings.filters),
        "logging": (list(logging.getLogger().handlers), logging.getLogger("rootpval").level),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "files": sorted(Path().iterdir()),
    }


def test_nothing_is_printed_and_no_global_state_changes(capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def work():
        analysis = rootpval.load(PROJECT / "data" / "zprime.toml")
        analysis.run(toys=100), analysis.check(), analysis.cost().minuit().migrad()

    # Some libraries add warning filters of their own when they are imported.
    work()
    before = global_state()
    work()
    assert global_state() == before
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(("example", "library"), [("from_coffea", "coffea"), ("from_rdataframe", "ROOT")])
def test_examples_agree_with_the_analysis_file(example, library):
    if importlib.util.find_spec(library) is None:
        pytest.skip(f"{library} is not installed")
    # In a new process, with the library first: ROOT may bring a newer libstdc++ than NumPy would load.
    script = f"import {library}, runpy, sys; runpy.run_path(sys.argv[1], run_name='__main__')"
    path = PROJECT / "macros" / "examples" / f"{example}.py"
    printed = subprocess.check_output([sys.executable, "-c", script, path], text=True)
    wanted = rootpval.load(PROJECT / "data" / "zprime.toml").run(seed=1)
    assert float(re.search(r"observed +(\S+)", printed)[1]) == pytest.approx(wanted.observed, rel=1e-4)
    assert float(re.search(r"\n +z +(\S+)", printed)[1]) == pytest.approx(wanted.z, abs=6 * wanted.z_error)
