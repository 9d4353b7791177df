"""Changes to parameters, and tables laid over a file."""

import hashlib
import json
import math
import re
from pathlib import Path

import numpy as np
import pytest
from building import weighted

from rootpval.config import Axis, Channel, Description, Parameter, Sample, Test, Toys
from rootpval.config.analysis_file import read_description
from rootpval.errors import InputError
from rootpval.readers.build import build

CASES = Path(__file__).parents[1] / "cases"
WORKSPACE = CASES / "templates_mc_stat.json"


def imported(changes=None, **tables):
    return build(read_description(WORKSPACE, **tables), CASES, changes)


def parameters_of(setup):
    return {parameter.name: parameter for parameter in setup.spec.parameters}


def test_a_workspace_stands_in_for_an_analysis_file():
    assert read_description(WORKSPACE) == Description(workspace={"file": WORKSPACE.name})
    assert imported().null == {"mu": 0}


def test_only_the_stated_keys_of_an_imported_parameter_change():
    before = parameters_of(imported())
    table = {"mcstat[1]": Parameter(value=1.1), "mcstat[*]": {"fixed": True, "value": 0.9}}
    after = parameters_of(imported(parameters=table | {"mu": Parameter(range=(-2, 3))}))
    assert (after["mu"].value, after["mu"].low, after["mu"].high, after["mu"].fixed) == (1, -2, 3, False)
    assert [after[f"mcstat[{i}]"].value for i in (0, 1, 2, 10)] == [0.9, 1.1, 0.9, 0.9]
    for name, old in before.items():
        assert after[name].constraint == old.constraint
        if name.startswith("mcstat"):
            assert (after[name].fixed, after[name].low, after[name].high) == (True, old.low, old.high)
        elif name != "mu":
            assert after[name] == old


def test_changes_lie_over_the_table():
    table = {"mcstat[0]": {"fixed": True, "value": 1.2}}
    found = parameters_of(imported({"[lm]cstat*": {"fixed": False}}, parameters=table))["mcstat[0]"]
    assert (found.value, found.fixed) == (1.2, False)


def test_an_imported_parameter_can_be_fixed_and_scanned():
    assert imported(parameters={"mcstat[0]": {"fixed": True}}, scan={"mcstat[0]": [1, 2]}).refusal is None
    assert imported({"mcstat*": {"fixed": True}}, scan={"mcstat[0]": [1, 2]}).refusal is None


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"Mu": {"fixed": True}}, "No parameter matches 'Mu'. Did you mean 'mu'?"),
        ({"alpha_*": {"fixed": True}}, "No parameter matches 'alpha_*'"),
        ({"mu": {"value": -1}}, "parameters.mu: the value -1 is outside the range [0, "),
        ({"m?": {"range": (2, 3)}}, "parameters.mu: the value 1 is outside the range [2, 3]"),
        ({"mu": {"value": math.nan}}, "parameters.mu.value: should be a finite number"),
        ({"mu": {"value": 1, "normal": 1}}, "parameters.mu.normal: "),
    ],
)
def test_bad_changes_are_named(table, message):
    for keys in ({"changes": table}, {"parameters": table}):
        with pytest.raises(InputError, match=re.escape(message)):
            imported(**keys)


def test_a_change_is_like_an_edit_of_the_file():
    """The centre of a constraint follows it, and so do the weights of samples in MC statistics."""

    def setup(k, changes=None):
        samples = {
            "a": {"template": weighted([4], [9]), "scale": "k * n", "systematics": {"jes": {"up": 1.1}}},
            "b": {"template": weighted([5], [1])},
        }
        parameters = {"k": {"value": k, "fixed": True}, "n": {"value": k, "normal": 0.1}}
        return build(Description(parameters=parameters, channels={"c": {"samples": samples}}), CASES, changes)

    assert setup(1, {"?": {"value": 2}}).spec.parameters == setup(2).spec.parameters
    assert setup(1).spec.parameters[-1] != setup(2).spec.parameters[-1]
    jes = parameters_of(setup(1, {"jes": {"value": 1, "fixed": True}}))["jes"]
    assert (jes.value, jes.fixed, jes.constraint.centre) == (1, True, 0)


def test_different_changes_have_different_records():
    changes = [None, {"mu": {"value": 2}}, {"mu": {"value": 3}}, {"mu": {"value": 3, "fixed": True}}]
    setups = [imported(change) for change in changes]
    setups += [imported(parameters={"mu": keys}) for keys in ({"range": (0, math.inf)}, {"fixed": False}, {})]
    assert len({json.dumps(setup.record, sort_keys=True, allow_nan=False) for setup in setups}) == len(setups)


@pytest.mark.parametrize(("name", "digest"), [("templates", "ce2d28e5e87c"), ("workspace", "f19feb66b317")])
def test_an_unchanged_analysis_keeps_the_record_of_its_stored_results(name, digest):
    setup = build(read_description(CASES / f"{name}.toml"), CASES, {})
    text = json.dumps([setup.record, setup.fingerprints], sort_keys=True)
    assert hashlib.sha256(text.encode()).hexdigest()[:12] == digest


def test_tables_are_laid_over_the_file(tmp_path):
    path = tmp_path / "a.toml"
    path.write_text(
        """
        parameters.mu = { value = 0, range = [0, 9] }
        test = { null.mu = 0, observed = 3 }
        toys.precision = 0.1
        scan.mu = { from = 0, to = 1, points = 2, log = false }
        [channels.c]
        data = { file = "a.root", histogram = "h" }
        samples.s = { expected = "mu", shape = "gaussian", mean = 1, sigma = 2 }
        """
    )
    laid = read_description(
        path,
        parameters={"mu": Parameter(value=2), "k": {"value": 1}},
        test=Test(alternative={"mu": 1}),
        toys={"precision": None, "toys": 10},
        scan={"mu": Axis(from_=2, to=3, points=2)},
        channels={"c": Channel(range=(0, 5), samples={"s": Sample(shape="gaussian", sigma=3)})},
    )
    assert laid.parameters == {"mu": Parameter(value=2, range=(0, 9)), "k": Parameter(value=1)}
    assert laid.test == Test(null={"mu": 0}, observed=3, alternative={"mu": 1})
    assert (laid.toys, laid.axes) == (Toys(toys=10), {"mu": (2, 3)})
    assert laid.channels["c"].samples["s"] == Sample(expected="mu", shape="gaussian", mean=1, sigma=3)

    def data(source):
        return read_description(path, channels={"c": {"data": source}}).channels["c"].data[0]

    assert (data({"file": "b.root"}).file, data({"file": "b.root"}).histogram) == (("b.root",), "h")
    assert (data({"counts": [3]}).form(), data(np.ones(3)).form()) == ("counts", "values")
