import json
import math
import re
import shutil
import subprocess
import sys
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
import uproot
from building import built, samples_of, weighted
from scipy import stats

from rootpval.config import Description
from rootpval.config.analysis_file import read_description
from rootpval.errors import InputError
from rootpval.model.modifiers import BinFactors, NormSystematic, ShapeSystematic
from rootpval.model.spec import (
    Gamma,
    LogNormal,
    McStatistics,
    Normal,
    ParameterSpec,
    ScipyConstraint,
    Uniform,
)
from rootpval.readers.build import build

CASES = Path(__file__).parents[1] / "cases"
MU = {"mu": {"value": 0, "range": (0, math.inf)}}


def write(folder, histograms):
    with uproot.recreate(folder / "in.root") as file:
        for name, counts in histograms.items():
            file[name] = weighted(counts)


@pytest.mark.parametrize(
    ("channel", "edges", "binned", "data"),
    [
        ({"data": {"counts": [2.5]}}, [0, 1], True, [2.5]),
        ({"data": np.array([7.0, 9.0])}, [0, 1], True, [2]),
        ({"data": {"counts": [1]}, "range": (2, 6)}, [2, 6], True, [1]),
    ],
)
def test_counting_channels(channel, edges, binned, data):
    setup = built(channel | {"samples": {"b": {"expected": 3}}})
    (made,) = setup.spec.channels
    assert (made.edges.tolist(), made.binned, setup.data["c"].tolist()) == (edges, binned, data)


@pytest.mark.parametrize(
    ("channel", "edges", "data"),
    [
        ({"data": np.array([0.5, 1, 99, 100]), "range": (1, 100)}, [1, 100], [1, 99]),
        ({"data": np.array([1, 2, 99]), "range": (1, 100), "bins": 2, "log": True}, [1, 10, 100], [2, 1]),
        ({"data": {"counts": [1, 2]}, "range": (2, 6)}, [2, 4, 6], [1, 2]),
        ({"data": weighted([1, 2, 3], edges=[1, 2, 4, 8])}, [1, 2, 4, 8], [1, 2, 3]),
        ({"data": weighted([1, 2, 3, 4, 5]), "range": (1, 5), "rebin": 2}, [1, 3, 5], [5, 9]),
        ({"data": weighted([1, 2, 3, 4]), "edges": (0, 1, 4)}, [0, 1, 4], [1, 9]),
    ],
)
def test_bins_and_data(channel, edges, data):
    setup = built(channel | {"samples": {"b": {"expected": 3, "shape": "exponential", "slope": 1}}})
    assert setup.spec.channels[0].edges == pytest.approx(edges)
    assert setup.data["c"].tolist() == data


def test_bare_counts_number_their_bins():
    setup = built({"samples": {"b": {"template": {"counts": [3, 2, 1]}}}})
    assert setup.spec.channels[0].edges.tolist() == [0, 1, 2, 3]
    assert setup.data is None
    assert not setup.spec.parameters


def test_a_counting_channel_takes_events_of_any_value():
    setup = built({"data": {"counts": [4]}, "samples": {"b": {"template": np.array([50.0, 60.0])}}})
    assert samples_of(setup)["b"].shape.counts.tolist() == [2]


FALLING = {"b": {"expected": 3, "shape": "exponential", "slope": 1}}
UNBINNED = {"range": (0, 9), "samples": FALLING}
TWO = {"template": {"counts": [1, 2]}}


@pytest.mark.parametrize(
    ("channel", "tables", "message"),
    [
        ({"samples": {"b": {"expected": "nu"}}}, {"parameters": MU}, "samples.b: 'nu' is not among the par"),
        ({"samples": {"b": {"expected": "x"}}}, {}, "uses the observable"),
        ({"samples": {"b": {"expected": "1 / mu"}}}, {"parameters": MU}, "'1 / mu' is inf"),
        ({"samples": {"b": {}}}, {}, "needs `expected`"),
        ({"samples": FALLING}, {}, "a `shape` needs the channel's `range`"),
        ({"samples": {"a": TWO, "b": {"expected": 1}}}, {}, "samples.b: needs a `shape` or a `template`"),
        ({"samples": {"b": TWO}, "data": {"counts": [1, 2, 3]}}, {}, "has 2 bins, but the channel has 3"),
        ({"samples": {"b": TWO}, "data": {"counts": [1, -2]}}, {}, "channels.c.data: bin 2 holds -2"),
        ({"samples": {"b": TWO}, "data": {"counts": [1, 2]}, "events": 4}, {}, "holds 3 events"),
        (UNBINNED | {"data": {"values": [1], "weights": [2]}}, {}, "unbinned data cannot have weights"),
        (UNBINNED | {"rebin": 2}, {}, "`rebin` needs a histogram"),
        (UNBINNED | {"systematics": {"s": {"up": {"cut": "1"}}}}, {}, "varied templates need"),
        ({"range": (0, 1), "samples": {"b": FALLING["b"] | {"scale": 1e9}}}, {}, "expects 3e+09 events"),
        ({"range": (0, 1), "bins": 2, "samples": {"b": {"template": np.array([5.0])}}}, {}, "no MC event"),
        ({"samples": {"b": {"template": {"counts": [0, 0]}, "expected": 1}}}, {}, "sums to 0"),
        (UNBINNED, {"parameters": MU, "test": {"null": {"mu": -1}}}, "null.mu: the value -1 is outside"),
        (UNBINNED, {"parameters": MU, "test": {"alternative": {"Mu": 1}}}, "Did you mean 'mu'?"),
        (UNBINNED, {"parameters": MU, "scan": {"mu": [1]}}, "scan.mu: a scanned parameter must be fixed"),
        (UNBINNED, {"parameters": {"a": {}}}, "parameters.a: needs a `value`"),
        (UNBINNED, {"scan": {"mass": [1]}}, "scan.mass: there is no parameter"),
    ],
)
def test_bad_input_is_named(channel, tables, message):
    with pytest.raises(InputError, match=re.escape(message)):
        built(channel, **tables)


def test_data_for_only_some_channels():
    channels = {"a": {"samples": {"b": TWO}, "data": {"counts": [1, 2]}}, "b": {"samples": {"b": TWO}}}
    with pytest.raises(InputError, match=r"channels\.b\.data: missing"):
        build(Description(channels=channels), Path())


def test_a_tested_parameter_that_no_sample_has():
    setup = built(UNBINNED, parameters=MU, test={"null": {"mu": 0}})
    assert "'mu'" in setup.refusal


def test_constraints():
    prior = stats.beta(2, 3)
    declared = {
        "a": {"value": 1, "normal": 0.1},
        "b": {"value": 2, "lognormal": 1.2},
        "c": {"gamma": {"count": 6, "tau": 2}},
        "d": {"uniform": True, "range": (1, 3)},
        "e": {"value": 0.5, "prior": prior},
        "narrow": {"value": 0.5, "range": (-1, 1)},
        "joint": {"value": 0},
    }
    systematics = {name: {"up": 1.25} for name in ("new", "narrow", "joint", "a")}
    setup = built(
        {"samples": {"s": {"expected": "a * b * c * d * e"}}, "systematics": systematics},
        parameters=declared,
        correlations=[{"parameters": ["joint"], "covariance": [[4]]}],
    )
    assert setup.spec.parameters == (
        ParameterSpec("a", 1, constraint=Normal(1, 0.1)),
        ParameterSpec("b", 2, 0, constraint=LogNormal(2, 1.2)),
        ParameterSpec("c", 3, 0, constraint=Gamma(6, 2)),
        ParameterSpec("d", 2, 1, 3, constraint=Uniform()),
        ParameterSpec("e", 0.5, 0, 1, constraint=ScipyConstraint(prior)),
        ParameterSpec("narrow", 0.5, -1, 1, constraint=Normal(0, 1)),
        ParameterSpec("joint", 0),
        ParameterSpec("new", 0, constraint=Normal(0, 1)),
    )
    assert setup.spec.covariances[0].names == ("joint",)
    assert samples_of(setup)["s"].modifiers[0] == NormSystematic("new", 1.25, 0.8)


def test_one_sided_variations_are_mirrored():
    effects = [{"down": 0.5}, {"down": {"counts": [2, 1]}}]
    sample = samples_of(
        built({"samples": {"b": {"template": {"counts": [3, 4]}, "systematics": {"s": effects}}}})
    )["b"]
    assert sample.modifiers_of(NormSystematic) == [NormSystematic("s", 2, 0.5)]
    assert sample.modifiers_of(ShapeSystematic)[0].up.counts.tolist() == [4, 7]


def test_a_selection_that_leaves_nothing(tmp_path, caplog):
    with uproot.recreate(tmp_path / "in.root") as file:
        file.mktree("t", {"m": np.array([1.0, 2.0])})
    nothing = {"file": "in.root", "tree": "t", "variable": "m", "cut": "m > 5"}
    assert built(UNBINNED | {"data": nothing}, tmp_path).data["c"].tolist() == []
    assert "The data of channel 'c' have no event" in caplog.text
    with pytest.raises(InputError, match=r"samples\.b\.template: no MC event"):
        built({"edges": (0, 9), "samples": {"b": {"template": nothing}}}, tmp_path)


def test_mc_statistics():
    samples = {
        "rescaled": {"template": weighted([1, 3, 0, 0], [1, 2, 0, 0]), "expected": 8},
        "normalised": {"template": weighted([4, -1, 0, 2], [5, 1, 1, 0]), "scale": "k"},
        "scaled": {"template": weighted([10, 0, 0, 0], [100, 0, 0, 0]), "scale": 0.1},
        "exact": {"template": {"counts": [9, 9, 9, 9]}},
        "signal": {"template": weighted([5, 5, 5, 5]), "scale": "2 * mu"},
    }
    tables = {"parameters": MU | {"k": {"value": 3}}, "test": {"null": {"mu": 0}}}
    setup = built({"samples": samples}, **tables)
    names = ("staterror_c[0]", "staterror_c[1]", None, None)
    assert [s.modifiers_of(BinFactors) for s in samples_of(setup).values()] == [[BinFactors(names)]] * 3 + [
        []
    ] * 2
    first, second = setup.spec.parameters[2:]
    assert isinstance(first.constraint, McStatistics)
    assert first.constraint.sigma == pytest.approx(math.sqrt(4 + 5 + 1) / 7)
    assert second.constraint.sigma == pytest.approx(math.sqrt(8 + 1) / 5)
    assert len(built({"samples": samples, "mc_stat": False}, **tables).spec.parameters) == 2


def variations_of(setup):
    return {
        name: {s.parameter: (s.up.counts[0], s.down.counts[0]) for s in sample.modifiers_of(ShapeSystematic)}
        for name, sample in samples_of(setup).items()
    }


def test_patterns_keep_samples_with_similar_names_apart(tmp_path):
    contents = {"tt": 10, "tt_jesUp": 11, "tt_jesDown": 8, "tt_top_ptUp": 13, "tt_ownUp": 99}
    contents |= {"tt_W": 20, "tt_W_jesUp": 21, "tt_W_jesDown": 18, "tt_Z": 30, "tt_Z_jesUp": 31}
    contents |= {"ggH125": 5, "ggH125_jesDown": 4}
    write(tmp_path, {f"c/{name}": [count] for name, count in contents.items()} | {"other/tt_farUp": [1]})
    channel = {
        "template": {"file": "in.root", "histogram": "{channel}/{sample}"},
        "variations": "{sample}_{systematic}{direction}",
        "samples": {
            "tt": {"systematics": {"own": {"up": {"counts": [12]}}}},
            "tt_W": {},
            "signal": {"template": {"histogram": "c/ggH125"}},
        },
    }
    assert variations_of(built(channel, tmp_path)) == {
        "tt": {"jes": (11, 8), "top_pt": (13, 7), "own": (12, 8)},
        "tt_W": {"jes": (21, 18)},
        "signal": {"jes": (6, 4)},
    }
    with pytest.raises(InputError, match=r"channels\.c\.variations: no histogram"):
        built(channel | {"variations": "{sample}__{systematic}{direction}"}, tmp_path)


def test_patterns_with_directories(tmp_path):
    write(tmp_path, {"a/nominal": [5], "a/jes_up": [7], "a/jes_down": [4], "b/nominal": [3], "b/pdf_up": [4]})
    template = {"file": "in.root", "histogram": "{sample}/nominal"}
    for pattern in ("{sample}/{systematic}_{direction}", "{systematic}_{direction}"):
        setup = built({"template": template, "variations": pattern, "samples": {"a": {}, "b": {}}}, tmp_path)
        assert variations_of(setup) == {"a": {"jes": (7, 4)}, "b": {"pdf": (4, 2)}}


def test_sliced_mc_with_variations_of_the_weight(tmp_path):
    for name, masses in (("low", [1.0, 1.5]), ("high", [2.5, 3.0, 9.0])):
        with uproot.recreate(tmp_path / f"{name}.root") as file:
            file["t"] = {"m": np.array(masses), "w": np.full(len(masses), 2.0)}
    slices = [
        {"file": "low.root", "cross_section": 6, "sum_of_weights": 4},
        {"file": "high.root", "cross_section": 3, "sum_of_weights": 6},
    ]

    def channel(up):
        return {
            "edges": (0, 2, 4),
            "luminosity": 10,
            "template": {"tree": "t", "variable": "m", "weight": "w"},
            "samples": {"dy": {"template": slices, "systematics": {"k": {"up": up}}}},
        }

    setup = built(channel({"weight": "1.5 * w"}), tmp_path)
    sample = samples_of(setup)["dy"]
    assert sample.shape.counts.tolist() == [60, 20]
    assert sample.modifiers_of(ShapeSystematic)[0].up.counts.tolist() == [90, 30]
    assert {path.name for path in setup.paths} == set(setup.fingerprints) == {"low.root", "high.root"}
    with pytest.raises(InputError, match="give a list of as many"):
        built(channel({"file": "low.root"}), tmp_path)


def test_the_record_ignores_folder_layout_and_run_options(tmp_path):
    shutil.copy(CASES / "templates.root", tmp_path)
    text = (CASES / "templates.toml").read_text()

    def identity(changed):
        (tmp_path / "a.toml").write_text(changed)
        setup = build(read_description(tmp_path / "a.toml"), tmp_path)
        return json.dumps([setup.record, setup.fingerprints], sort_keys=True, allow_nan=False)

    original = build(read_description(CASES / "templates.toml"), CASES)
    assert json.loads(identity(text)) == [original.record, original.fingerprints]
    assert identity("# A comment\n" + text.replace(" = ", "=") + "\n[toys]\nseed = 4") == identity(text)
    assert identity(text.replace("1.02", "1.03")) != identity(text)


def test_the_record_tells_callables_apart():
    def record(statistic):
        setup = built(UNBINNED, test={"statistic": statistic})
        return json.dumps(cloudpickle.loads(cloudpickle.dumps(setup)).record)

    def scaled(weights):
        def statistic(counts):
            return np.sum(counts * weights) if counts.ndim == 1 else [statistic(row) for row in counts]

        return statistic

    assert record(scaled(np.ones(2000))) == record(scaled(np.ones(2000)))
    assert record(scaled(np.ones(2000))) != record(scaled(np.zeros(2000)))
    assert record(lambda counts: counts.sum()) == record(lambda counts: counts.sum())
    assert record(lambda counts: counts.sum()) != record(lambda counts: counts.max())


def test_plain_counts_need_no_slow_import():
    script = """
import pathlib, sys
from rootpval.config.analysis_file import read_description
from rootpval.readers.build import build
build(read_description("counting.toml"), pathlib.Path())
print(*sys.modules)
"""
    modules = set(subprocess.check_output([sys.executable, "-c", script], cwd=CASES, text=True).split())
    assert "rootpval.rootio.reader" in modules
    assert not modules & {"uproot", "awkward", "hist", "scipy.stats"}
