import shutil
import subprocess
import sys

import awkward as ak
import cloudpickle
import numpy as np
import pytest

from rootpval.errors import InputError
from rootpval.statistics.context import Context
from rootpval.statistics.user import UserStatistic, load_function


def context(*names):
    null = {name: np.array([1.0, 2.0]) for name in names}
    return Context(dict.fromkeys(names, np.arange(3.0)), dict.fromkeys(names, True), null, None, {"k": 3}, {})


def counts():
    return np.array([[1.0, 2.0], [3.0, 4.0], [0.0, 0.0]])


def events():
    return ak.unflatten(np.array([1.0, 2.0, 4.0]), [2, 0, 1])


@pytest.mark.parametrize("batch", [True, False])
def test_one_channel_is_bare_and_safe_from_writes(batch):
    def excess(n, context, factor):
        n -= context.null
        return factor * context.point["k"] * n.sum(axis=-1)

    spectra = {"a": counts()}
    statistic = UserStatistic(excess, context("a"), batch=batch, options={"factor": 2})
    assert statistic(spectra).tolist() == [0, 24, -18]
    np.testing.assert_array_equal(spectra["a"], counts())


@pytest.mark.parametrize("batch", [True, False])
def test_several_channels_with_events(batch):
    def total(spectra, context):
        values = np.asarray(spectra["b"].layout.content.data) if batch else spectra["b"]
        values *= 2
        return np.sum(spectra["b"], axis=-1) + spectra["a"][..., 0] + context.null["b"][1]

    spectra = {"a": counts(), "b": events()}
    assert UserStatistic(total, context("a", "b"), batch=batch)(spectra).tolist() == [9, 5, 10]
    assert spectra["b"].to_list() == events().to_list()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda n, context: 1 / 0, r"raised ZeroDivisionError at line \d+ of test_user"),
        (lambda n, context: sys.exit(), "raised SystemExit"),
        (lambda n, context: context.null.fill(0), "raised ValueError.*read-only"),
        (lambda n, context: n[:, 0] * np.nan, "returned NaN"),
        (lambda n, context: n[:, 0] + np.inf, "returned infinity"),
        (lambda n, context: n.sum(), r"returned shape \(\).*batch = false"),
        (lambda n, context: n, r"returned shape \(3, 2\)"),
        (lambda n, context: None, "returned NoneType"),
        (lambda n, context: n[:, 0] * 1j, "returned .*complex"),
        (lambda n, context: events(), "returned Array"),
        (lambda n, context: ak.max(events(), axis=1), "returned a missing value"),
    ],
)
def test_faults_name_the_function(body, message):
    def mine(n, context):
        return body(n, context)

    with pytest.raises(InputError, match=f"statistic mine {message}"):
        UserStatistic(mine, context("a"))({"a": counts()})


def test_unknown_option():
    with pytest.raises(InputError, match="widht"):
        UserStatistic(lambda n, width=1: n, context("a"), options={"widht": 2})


SOURCE = """
from __future__ import annotations
import dataclasses
import numpy as np
import my_constants

@dataclasses.dataclass
class Scale:
    factor: float

def total(n):
    return np.sum(n, axis=1) * Scale(my_constants.FACTOR).factor
"""


def test_loaded_function_travels_without_its_files(tmp_path):
    folder = tmp_path / "analysis"
    folder.mkdir()
    (folder / "mine.py").write_text(SOURCE)
    (folder / "my_constants.py").write_text("FACTOR = 2")
    search_path = list(sys.path)
    function, path = load_function("mine.py:total", folder)
    assert path == folder / "mine.py"
    assert sys.path == search_path
    assert not {"my_constants", function.__module__} & set(sys.modules)
    assert len(list(folder.iterdir())) == 2
    shutil.rmtree(folder)
    sent = cloudpickle.dumps((UserStatistic(function, context("a")), {"a": counts()}))
    script = "import pickle, sys; f, x = pickle.load(sys.stdin.buffer); print(f(x).tolist())"
    assert subprocess.check_output([sys.executable, "-c", script], input=sent).strip() == b"[6.0, 14.0, 0.0]"


@pytest.mark.parametrize(
    ("reference", "source", "message"),
    [
        ("mine.py", "", "file.py:function"),
        ("other.py:f", "", "Cannot read.*other.py"),
        ("mine.py:totl", "def total(n): ...", "Did you mean 'total'"),
        ("mine.py:f", "f = 3", "no function 'f'"),
        ("mine.py:f", "def f(:", "SyntaxError.*line 1"),
        ("mine.py:f", "\nimport absent_module", "ModuleNotFoundError at line 2 of mine.py"),
    ],
)
def test_bad_files(tmp_path, reference, source, message):
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(InputError, match=message):
        load_function(reference, tmp_path)
