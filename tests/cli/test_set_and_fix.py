"""--set and --fix, against Poisson tails."""

import json

import pytest
from scipy import stats

from rootpval.cli import execute

ANALYSIS = """
parameters.b = { value = 10, normal = 4 }
channels.c = { data.counts = [20], samples.b.expected = "b" }
test.statistic = "count"
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.toml").write_text(ANALYSIS)
    return lambda line: (execute(f"{line} a.toml --json".split()), capsys.readouterr())


@pytest.mark.parametrize(("flags", "mean"), [("--fix b", 10), ("--fix b=8", 8), ("--set b=12 --fix *", 12)])
def test_a_fixed_parameter_is_not_drawn_from_its_prior(run, flags, mean):
    result = json.loads(run(f"run --seed 1 {flags}")[1].out)
    assert abs(result["p"] - stats.poisson.sf(19, mean)) < 4 * result["p_error"]
    assert json.loads(run(f"check {flags}")[1].out)["channels"]["c"]["total"]["nominal"] == pytest.approx(
        mean
    )


@pytest.mark.parametrize(
    ("flags", "cause"), [("--set b", "NAME=VALUE"), ("--fix b=x", "NAME=VALUE"), ("--fix c", "'c'")]
)
def test_slips_are_refused(run, flags, cause):
    status, printed = run(f"run {flags}")
    assert status == 2 and cause in printed.err
