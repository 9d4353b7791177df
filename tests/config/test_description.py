import math
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from rootpval.config import Axis, Channel, Description, Parameter, Sample, Systematic, Test, Toys
from rootpval.config.analysis_file import read_description
from rootpval.errors import InputError

CASES = Path(__file__).parents[1] / "cases"
COUNTING = "[channels.c]\nsamples.b = { expected = 3 }\n"
PAIR = "[parameters]\na = { value = 0 }\nb = { value = 0 }\n[[correlations]]\n"


def read(tmp_path, text):
    path = tmp_path / "analysis.toml"
    path.write_text(text)
    return read_description(path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("titel = 'a'", "titel: unknown key. Did you mean 'title'?"),
        ('parameters."a\\nb" = 3', "parameters.a b: should be a table"),
        ("title = ", "is not valid TOML"),
        ("parameters.a = 3", "parameters.a: should be a table, found 3"),
        ("parameters.a = { value = nan }", "parameters.a.value: should be a finite number"),
        ("parameters.a = { value = true }", "parameters.a.value: should be a number"),
        ("parameters.a = { value = 0, range = [1, -1] }", "parameters.a.range: should be [low, high]"),
        ("parameters.a = { value = 0, range = [nan, 1] }", "parameters.a.range: should be [low, high]"),
        ("parameters.a = { value = 2, range = [0, 1] }", "the value 2 is outside the range [0, 1]"),
        ("parameters.a = { value = 1, normal = 0 }", "parameters.a.normal: should be greater than 0"),
        ("parameters.a = { value = 1, normal = 1, lognormal = 2 }", "`normal` and `lognormal` cannot both"),
        ("parameters.a = { value = 0, lognormal = 2 }", "needs a positive `value`"),
        ("parameters.a = { value = 1, uniform = true }", "needs a finite `range`"),
        ("parameters.a.gamma = { count = 3, tua = 1 }", "parameters.a.gamma.tua: unknown key. Did you"),
        ("parameters.a.prior = { name = 'poisson', mu = 3 }", "continuous distribution"),
        ("parameters.a.prior = { name = 'describe' }", "continuous distribution"),
        ("parameters.a.prior = { name = 'beta', a = 1 }", "needs `b`"),
        ("parameters.a.prior = { name = 'norm', scale = -1 }", "do not make one 'norm'"),
        ("parameters.a.prior = { name = 'norm', lok = 1 }", "parameters.a.prior.lok: unknown key"),
        ("parameters.x = { value = 1 }", "`x` is the observable"),
        ("parameters.pi = { value = 1 }", "`pi` is a constant"),
        (PAIR + "parameters = ['a', 'b']\ncovariance = [[1, 2], [2, 1]]", "positive definite"),
        (PAIR + "parameters = ['a', 'b']\ncovariance = [[1, 0.1], [0.2, 1]]", "symmetric"),
        (PAIR + "parameters = ['a', 'b']\ncovariance = [[1, 0]]", "2 rows of 2"),
        (PAIR + "parameters = ['a', 'a']\ncovariance = [[1, 0], [0, 1]]", "already has a constraint"),
        (PAIR + "parameters = ['a', 'c']\ncovariance = [[1, 0], [0, 1]]", "correlations[0]: no parameter"),
        ("workspace.file = 'w.json'", "`workspace` stands in for"),
        ("test.tail = 'both'", "test.tail: should be 'right' or 'left', found 'both'"),
        ("test.statistic = { period = 3 }", "test.statistic: should be a name"),
        ("toys = { precision = 0.1, toys = 100 }", "toys: `precision` and `toys` cannot both"),
        ("toys.precision = 1", "toys.precision: should be less than 1"),
        ("toys.seed = -1", "toys.seed"),
        ("toys.y_edges = [0, 2, 1]", "found 1 after 2"),
        ("scan.a = []", "scan.a: should hold at least one value"),
        ("scan.a = { from = 0, to = 1, points = 3, log = true }", "scan.a: `log` needs positive"),
        ("scan.a = { from = 0, to = 1, points = 1000000000000 }", "the limit is 10000"),
        ("[channels.d]\nsamples = {}", "channels.d.samples"),
        ("[channels.d]\nbins = 3\nsamples.b = {}", "`bins` needs a `range`"),
        ("[channels.d]\nrange = [0, 1]\nbins = 1000000000\nsamples.b = {}", "the limit is 100000"),
        ("[channels.d]\nrange = [0, inf]\nsamples.b = {}", "channels.d.range[1]: should be a finite"),
        ("[channels.d]\nevents = 1e12\nsamples.b = {}", "channels.d.events"),
        ("[channels.d]\nvariations = '{sample}Up'\nsamples.b = {}", "should hold {systematic}"),
        ("[channels.d.samples.s]\nshape = 'gausian'", "samples.s.shape: There is no shape 'gausian'. Did"),
        ("[channels.d.samples.s]\nshape = 'gaussian'\nsigm = 1", "s.sigm: unknown key. Did you mean 'sigma'"),
        ("[channels.d.samples.s]\nexpected = -1", "s.expected: should not be negative"),
        ("[channels.d.samples.s]\nexpected = '1 +'", "channels.d.samples.s.expected: "),
        ("[channels.d.samples.s]\ntemplate = { fiel = 'a' }", "Did you mean 'file'?"),
        ("[channels.d.samples.s]\nshape = 'gaussian'\ntemplate.counts = [1]", "cannot both be given"),
        (
            "[channels.d.samples.s]\nsystematics.jes = { up = 1.1, down = 0 }",
            "systematics.jes.down: a factor",
        ),
        ("[channels.d.samples.s]\nsystematics.jes = { up = 1.1, down.counts = [1] }", "both be numbers"),
        ("[channels.d.samples.s]\nsystematics.jes = [{ up = 1.1 }, { up = 1.2 }]", "one table of factors"),
    ],
)
def test_bad_input_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=re.escape(message)) as caught:
        read(tmp_path, f"{text}\n{COUNTING}")
    assert "analysis.toml" in str(caught.value)
    assert "\n" not in str(caught.value)


def test_unreadable_files(tmp_path):
    with pytest.raises(InputError, match=r"absent\.toml"):
        read_description(tmp_path / "absent.toml")
    (tmp_path / "wide.toml").write_text(COUNTING, encoding="utf-16")
    with pytest.raises(InputError, match="not UTF-8"):
        read_description(tmp_path / "wide.toml")


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    text = (CASES / "templates.toml").read_text()
    (tmp_path / "windows.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert read_description(tmp_path / "windows.toml") == read_description(CASES / "templates.toml")


def test_python_objects_equal_the_file():
    samples = {
        "background": Sample(expected="1 - fraction", shape="exponential", slope="slope"),
        "signal": {"expected": "fraction", "shape": "gaussian", "mean": 125, "sigma": 2},
    }
    from_file = read_description(CASES / "fixed_mass.toml")
    described = Description(
        title=from_file.title,
        parameters={"fraction": Parameter(value=0, range=np.array([0, 1])), "slope": {"value": 0.03}},
        channels={"mll": Channel(range=(100, 160), events=np.int64(1000), samples=samples)},
        test=Test(null={"fraction": 0}, observed=25),
    )
    assert described == from_file
    assert pickle.loads(pickle.dumps(described)) == from_file


@pytest.mark.parametrize(
    "make",
    [
        lambda: Parameter(value=math.nan),
        lambda: Parameter(prior=stats.poisson(3)),
        lambda: Parameter(prior=stats.norm),
        lambda: Systematic(up=-1),
        lambda: Sample(slope=1),
        lambda: Toys(jobs=0),
        lambda: Description(),
    ],
)
def test_python_objects_raise_input_errors(make):
    with pytest.raises(InputError) as caught:
        make()
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_values_default_to_the_middle_of_the_prior():
    assert Parameter(gamma={"count": 55, "tau": 2}).start == 27.5
    assert Parameter(uniform=True, range=(1, 2)).start == 1.5
    exponential = Parameter(prior={"name": "expon", "scale": 2})
    assert exponential.start == pytest.approx(2 * math.log(2))
    assert exponential.bounds == (0, math.inf)


def test_scan_axes():
    scan = {"a": np.array([3, 1]), "b": {"from": 1, "to": 100, "points": 3, "log": True}}
    scan["c"] = Axis(from_=0, to=1, points=3)
    axes = Description(workspace={"file": "w.json"}, scan=scan).axes
    assert axes == {"a": (3, 1), "b": pytest.approx((1, 10, 100)), "c": (0, 0.5, 1)}
