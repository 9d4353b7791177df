"""Slips that would change a result, and the ways to say that they are meant."""

import logging
import math
import re

import numpy as np
import pytest
import uproot
from building import built, samples_of, weighted
from scipy import special

import rootpval
from rootpval.errors import InputError
from rootpval.model.modifiers import ShapeSystematic
from rootpval.rootio.reader import Reader

MU = {"mu": {"value": 0, "range": (0, math.inf)}}
TESTED = {"parameters": MU, "test": {"null": {"mu": 0}}}
UNCERTAIN = {"samples": {"b": {"expected": 100, "systematics": {"xsec": {"up": 1.05}}}}}
FILLED = {"template": {"counts": [3, 4]}}


@pytest.mark.parametrize(
    "tables",
    [
        {"parameters": {"xsce": {"value": 0, "normal": 3}}},
        {"parameters": {"XSEC": {"value": 0}}},
        {
            "parameters": {"xsce": {"value": 0}},
            "correlations": [{"parameters": ["xsce"], "covariance": [[9]]}],
        },
    ],
)
def test_a_free_parameter_that_nothing_uses(tables):
    with pytest.raises(InputError, match=r"No sample uses .*Did you mean 'xsec'\?.*fixed = true"):
        built(UNCERTAIN, **tables)


def test_unused_parameters_that_are_allowed():
    parameters = {name: {"value": 0} for name in ("xsec", "other")} | {"k": {"value": 1, "fixed": True}}
    correlations = [{"parameters": ["xsec", "other"], "covariance": [[1, 0.5], [0.5, 1]]}]
    assert built(UNCERTAIN, parameters=parameters, correlations=correlations).warnings == ()
    (warning,) = built(UNCERTAIN, parameters={"xsce": {"value": 0, "fixed": True}}).warnings
    assert "Did you mean 'xsec'" in warning


def test_an_empty_variation(tmp_path):
    with uproot.recreate(tmp_path / "in.root") as file:
        for name, counts in {"b": [3, 4], "b_jesUp": [0, 0], "b_jesDown": [2, 5]}.items():
            file[name] = weighted(counts)

    def shifts(**jes):
        sample = {
            "template": {"file": "in.root", "histogram": "b"},
            "systematics": {"jes": jes} if jes else {},
        }
        setup = built({"variations": "{sample}_{systematic}{direction}", "samples": {"b": sample}}, tmp_path)
        (systematic,) = samples_of(setup)["b"].modifiers_of(ShapeSystematic)
        return systematic.up.counts.tolist(), systematic.down.counts.tolist()

    with pytest.raises(InputError, match=re.escape("b.systematics.jes.up: 'b_jesUp' of in.root is empty")):
        shifts()
    with pytest.raises(InputError, match=r"jes\.down: the histogram is empty"):
        shifts(down=weighted([0, 0]))
    assert shifts(down={"histogram": "b_jesDown"}) == ([4, 3], [2, 5])
    assert shifts(up={"histogram": "b"}) == ([3, 4], [3, 4])
    assert shifts(up={"counts": [0, 0]}, down={"histogram": "b_jesDown"}) == ([0, 0], [2, 5])


def test_empty_templates(caplog):
    empty = {"template": weighted([0, 0]), "systematics": {"s": {"up": weighted([0, 0])}}}
    setup = built({"samples": {"a": empty, "b": FILLED | {"scale": "1 + mu"}}}, **TESTED)
    assert setup.warnings == ("Sample 'a' of channel 'c' has an empty template.",) == tuple(caplog.messages)
    assert setup.refusal is None
    assert "are empty" in built({"samples": {"a": empty | {"scale": "mu"}, "b": FILLED}}, **TESTED).refusal


def spectrum(data, events, bins=None, **keys):
    samples = {"b": {"expected": events, "shape": "exponential", "slope": 0.01, **keys}}
    samples["s"] = {"expected": "100 * mu", "shape": "gaussian", "mean": 90, "sigma": 2}
    channel = {"range": (80, 100), "bins": bins, "data": data, "samples": samples}
    return built(channel, parameters={"mu": {"value": 1}}, test={"null": {"mu": 0}})


@pytest.mark.parametrize("bins", [None, 2])
def test_no_data_left_where_many_are_expected(bins):
    in_mev = {"values": np.array([85.0, 91.0]), "unit": "MeV"}
    with pytest.raises(InputError, match=r"no event, where the null expects 1750\..*the unit"):
        spectrum(in_mev, 1750, bins)
    assert "expects 3." in spectrum(in_mev, 3, bins).warnings[0]
    assert "expects 1.75." in spectrum(in_mev, 1750, bins, efficiency=0.001).warnings[0]
    stated = {"counts": [0, 0]} if bins else {"values": []}
    assert "expects 1750." in spectrum(stated, 1750, bins).warnings[0]
    assert spectrum(stated, 3, bins).warnings == ()


def test_an_unfilled_histogram_of_data():
    with pytest.raises(InputError, match="the null expects 70"):
        built({"data": weighted([0, 0]), "samples": {"b": FILLED | {"scale": 10}}})


@pytest.mark.parametrize("level", [logging.WARNING, logging.ERROR])
def test_what_the_root_reader_logs_is_kept(monkeypatch, caplog, level):
    read = Reader.read

    def complaining(self, requests):
        logging.getLogger("rootpval.rootio.reader").warning("Odd %s.", "file")
        return read(self, requests)

    monkeypatch.setattr(Reader, "read", complaining)
    caplog.set_level(level, "rootpval")
    assert built({"samples": {"b": FILLED}}).warnings == ("Odd file.",)
    assert caplog.messages == ["Odd file."] * (level == logging.WARNING)


def test_a_scan_too_large_for_memory():
    channel = {
        "range": (0, 1),
        "bins": 100_000,
        "samples": {"b": {"expected": 9, "shape": "exponential", "slope": "m"}},
    }
    tables = {"parameters": {"m": {"value": 1, "fixed": True}}}
    with pytest.raises(InputError, match="10000 points of 100000 bins"):
        built(channel, scan={"m": {"from": 1, "to": 2, "points": 10_000}}, **tables)
    assert built(channel, scan={"m": [1, 2]}, **tables).refusal is None


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("counts", [(25, 5, 4, 3), (9, 0, 4, 1), (260, 400, 300, 600)])
@pytest.mark.parametrize("high", [math.inf, 1000])
def test_a_ratio_of_parameters_gives_no_numpy_warning(counts, high):
    a, *sides = counts
    channels = {"a": {"data": {"counts": [a]}, "samples": {"all": {"expected": "mu + b * c / d"}}}}
    parameters = dict(MU)
    for name, count in zip("bcd", sides, strict=True):
        channels[name] = {"data": {"counts": [count]}, "samples": {"all": {"expected": name}}}
        parameters[name] = {"value": count + 1, "range": (0, high)}
    analysis = rootpval.Analysis(parameters=parameters, channels=channels, test=TESTED["test"])
    # The free fit is saturated, and under the null each cell is its row's total times its column's share.
    table = np.reshape(counts, (2, 2))
    null = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    q = 2 * special.xlogy(table, table / null).sum()
    assert analysis.run(toys=200, seed=1).observed == pytest.approx(q, abs=0.01)
