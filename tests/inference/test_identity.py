"""Toys of different analyses are never mixed, and no job loses another's work."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import rootpval
from rootpval import Analysis, InputError, Simulation, merge, read_result
from rootpval.cli import execute
from rootpval.model.shapes import Shape

STORED = Path(__file__).parents[1] / "stored"
QUICK = {"toys": 200, "method": "plain", "y_edges": [0, 5, 10, 20]}
THREE_BINS = {"c": {"samples": {"b": {"template": {"counts": [4, 5, 6]}}}}}


class Hidden:
    """Settings that no description shows."""

    def __init__(self, setting):
        self._setting = setting

    def __call__(self, counts):
        return counts[:, 0] * self._setting

    def offset(self, counts):
        return counts[:, 0] * self._setting + 1e6

    def in_the_tail(self, counts):
        total = counts.sum(axis=1)
        return np.where(total > 35, total * self._setting, total)

    def of_events(self, events):
        return np.array([np.sum(np.sqrt(row)) * self._setting for row in events.to_list()])

    def at_one_point(self, counts, context):
        return counts[:, 0] * (self._setting if context.point["m"] == 2 else 1)

    def density(self, x, mean):
        return np.exp(-(((x - mean) / self._setting) ** 2))

    def template(self, mean):
        return np.array([3, 2, 1e-3 * self._setting]) * mean

    def generate(self, parameters, rng, size):
        return rng.poisson(5 + parameters["s"] * self._setting)[:, None]


def with_statistic(statistic, channels=THREE_BINS, **tables):
    return Analysis(channels=channels, test={"statistic": statistic, "observed": 10}, **tables)


def with_signal(**signal):
    """The signal is absent under the null, and the background would swamp it."""
    samples = {"b": {"template": {"counts": [1e6] * 3}}, "s": {"expected": "mu", **signal}}
    return Analysis(
        parameters={"mu": {"value": 0}, "mean": {"value": 1, "range": [0.5, 3]}},
        channels={"c": {"range": [0, 3], "bins": 3, "samples": samples}},
        test={"statistic": "count", "null": {"mu": 0}, "alternative": {"mu": 5}, "observed": 10},
    )


def closure(model):
    return with_statistic(lambda counts: model(counts))


def unbinned(hidden, **keys):
    sample = {"shape": "exponential", "slope": 1, "expected": 6}
    return with_statistic(hidden.of_events, {"c": {"range": [0, 3], "samples": {"b": sample}, **keys}})


def registered_shape(hidden):
    class Bump(Shape):
        parameters = frozenset({"mean"})

        def __init__(self, window):
            pass

        def density(self, x, values):
            return hidden.density(x, values["mean"])

    rootpval.register_shape("hidden_bump", Bump)
    return with_signal(shape="hidden_bump")


def registered_statistic(hidden):
    rootpval.register_statistic("hidden", lambda context: lambda spectra: hidden(spectra["c"]))
    return with_statistic("hidden")


def prior(hidden):
    tabulated = stats.rv_histogram(([1, hidden._setting], [1, 5, 9]), density=True)()
    channels = {"c": {"samples": {"b": {"expected": "b"}}}}
    return with_statistic("count", channels, parameters={"b": {"value": 5, "prior": tabulated}})


def simulation(generate, statistic):
    hypotheses = {"null": {"s": 0}, "alternative": {"s": 50}}
    return Simulation(generate, statistic, parameters={"s": {"value": 0}}, observed=10, **hypotheses)


KINDS = {
    "private attribute": with_statistic,
    "closure": closure,
    "bound method with an offset": lambda hidden: with_statistic(hidden.offset),
    "only in the tail": lambda hidden: with_statistic(hidden.in_the_tail),
    "unbinned": unbinned,
    "unbinned, of a fixed size": lambda hidden: unbinned(hidden, events=3, data={"values": [0.1, 1, 2]}),
    "density": lambda hidden: with_signal(shape=hidden.density),
    "faint bin of a template": lambda hidden: with_signal(template=hidden.template),
    "registered shape": registered_shape,
    "registered statistic": registered_statistic,
    "prior": prior,
    "simulated statistic": lambda hidden: simulation(Hidden(1).generate, hidden),
    "simulated alternative": lambda hidden: simulation(hidden.generate, Hidden(1)),
}


@pytest.mark.parametrize("kind", KINDS)
def test_only_what_behaves_the_same_merges(kind, tmp_path):
    def run(setting, seed, **options):
        return KINDS[kind](Hidden(setting)).run(seed=seed, **QUICK, **options)

    run(1.0, 1, output=tmp_path / "1.root")
    # As another machine might round it.
    assert merge([tmp_path / "1.root", run(1 + 1e-12, 2)]).seeds == [1, 2]
    with pytest.raises(InputError, match="different code or settings behind"):
        merge([tmp_path / "1.root", run(1.02, 2)])


def test_every_point_of_a_scan_is_compared():
    def scan(setting, seed):
        tables = {"parameters": {"m": {"value": 1, "fixed": True}}, "scan": {"m": [1, 2, 3]}}
        channels = {"c": {"samples": {"b": {"expected": "5 + 0 * m"}}}}
        return with_statistic(Hidden(setting).at_one_point, channels, **tables).scan(seed=seed, **QUICK)

    first, other = scan(1, 1), scan(1.1, 2)
    assert merge([first, scan(1, 2)]).seeds == [1, 2]
    for parts in ([first, other], [first.at(m=2), other.at(m=2)]):
        with pytest.raises(InputError, match="the statistic at m = 2"):
            merge(parts)


def test_other_bytecode_of_the_same_function_merges():
    spellings = [lambda counts: counts.sum(axis=1), lambda counts: np.sum(counts, 1)]
    for make in (with_statistic, lambda statistic: simulation(Hidden(1).generate, statistic)):
        merged = merge([make(statistic).run(seed=i, **QUICK) for i, statistic in enumerate(spellings)])
        assert merged.seeds == [0, 1]
        assert "differ in their code" in merged.warnings[0]


def test_scans_merge_whatever_their_bytecode():
    tables = {"parameters": {"m": {"value": 1, "fixed": True}}, "scan": {"m": [1, 2]}}
    channels = {"c": {"samples": {"b": {"expected": "5 + 0 * m"}}}}
    analyses = [with_statistic(f, channels, **tables) for f in (lambda n: n[:, 0], lambda n: n.T[0])]
    assert merge([analysis.scan(seed=i, **QUICK) for i, analysis in enumerate(analyses)]).seeds == [0, 1]


def test_a_simulation_is_tried_in_its_tail():
    def run(ceiling, seed):
        return Simulation(
            lambda parameters, rng, size: rng.normal(parameters["mu"], np.sqrt(parameters["variance"])),
            lambda x: np.minimum(x, ceiling),
            lambda x, parameters: stats.norm.logpdf(x, parameters["mu"], np.sqrt(parameters["variance"])),
            parameters={"mu": {"value": 0, "range": [0, 1e9]}, "variance": {"value": 1, "lognormal": 1.1}},
        ).run(seed=seed, **QUICK)

    with pytest.raises(InputError, match="toys in the tails"):
        merge([run(5, 1), run(6, 2)])


def test_statistics_that_are_random_or_fail_far_out_still_merge():
    jitter = np.random.default_rng(1)

    def random(counts):
        return counts[:, 0] + jitter.uniform(size=len(counts))

    def fragile(counts):
        return np.ones(45)[counts.sum(axis=1).astype(int)] * counts[:, 0]

    for statistic in (random, fragile):
        assert merge([with_statistic(statistic).run(seed=seed, **QUICK) for seed in (1, 2)]).seeds == [1, 2]


def from_files(folder, column):
    (folder / "helper.py").write_text(f"def pick(counts):\n    return counts[:, {column}]\n")
    (folder / "mine.py").write_text("import helper\n\ndef y(counts):\n    return helper.pick(counts)\n")
    return with_statistic("mine.py:y", folder=folder)


def interrupt(analysis, **options):
    def stop(label, done, blocks):
        if done == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        analysis.run(progress=stop, **options)


LONG = QUICK | {"toys": 40_000}


def test_an_edited_module_neither_merges_nor_resumes(eager, tmp_path):
    before, after = from_files(tmp_path, 0), from_files(tmp_path, 2)
    with pytest.raises(InputError, match="behind the statistic"):
        merge([before.run(seed=1, **QUICK), after.run(seed=2, **QUICK)])
    interrupt(before, seed=1, checkpoint=tmp_path / "kept", **LONG)
    assert after.run(seed=1, checkpoint=tmp_path / "kept", **LONG) == after.run(seed=1, **LONG)
    assert before.run(checkpoint=tmp_path / "kept", **LONG) == before.run(seed=1, **LONG)


def test_format_1_merges_but_vouches_for_nothing(tmp_path):
    old, new = STORED / "format_1_own_statistic.root", from_files(tmp_path, 0).run(seed=2, **QUICK)
    assert merge([old, new]).toys == merge([new, old]).toys == 400
    edited = from_files(tmp_path, 2).run(seed=3, **QUICK)
    for parts in ([old, new, edited], [merge([old, new]), edited]):
        with pytest.raises(InputError, match="behind the statistic"):
            merge(parts)


def first_bin(counts):
    return counts[:, 0]


def poisson(parameters, rng, size):
    return rng.poisson(5, (size, 1))


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="Format 1 knows functions by their bytecode")
@pytest.mark.parametrize("name", ["function", "simulation"])
def test_format_1_knows_functions_by_their_code(name):
    def run(statistic):
        made = with_statistic(statistic) if name == "function" else simulation(poisson, statistic)
        return merge([STORED / f"format_1_own_{name}.root", made.run(seed=2, **QUICK)])

    def impostor(counts):
        return counts[:, 0] + 1

    impostor.__name__ = impostor.__qualname__ = "first_bin"
    assert run(first_bin).seeds == [1, 2]
    with pytest.raises(InputError, match="different analyses"):
        run(impostor)


def test_a_short_run_leaves_the_checkpoint_of_a_long_one(eager, tmp_path):
    analysis, output = with_statistic("count"), tmp_path / "result.root"
    interrupt(analysis, seed=7, output=output, **LONG)
    analysis.run(output=output, **QUICK)
    assert analysis.run(output=output, **LONG) == analysis.run(seed=7, **LONG)
    assert list(tmp_path.iterdir()) == [output]


def test_a_file_browser_does_not_block_the_resume(eager, tmp_path):
    analysis, output = with_statistic("count"), tmp_path / "result.root"
    interrupt(analysis, seed=7, output=output, **LONG)
    (tmp_path / "result.root.checkpoint" / ".DS_Store").write_bytes(b"\0")
    assert analysis.run(output=output, **LONG).seed == 7
    assert list(tmp_path.iterdir()) == [output]


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    def call(line):
        status = execute([*line.split(), "--json"] + ["--toys=200"] * (not line.startswith("merge")))
        return status, capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    text = (STORED / "analysis.toml").read_text()
    Path("a.toml").write_text(text)
    Path("b.toml").write_text(text.replace("6.3", "7"))
    return call


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        ("run a.toml --seed=1", "run a.toml --seed=2", "another job, with seed 1"),
        ("run a.toml", "limit b.toml", "result of a run"),
        ("run a.toml", "run b.toml", "channels.c.samples.background.expected"),
        ("run a.toml --observed=9", "run a.toml", "another observed value"),
        ("run a.toml", "run a.toml --observed=9", "another observed value"),
        ("limit a.toml", "limit a.toml --confidence-level=0.9", "another confidence level"),
    ],
)
def test_another_result_is_replaced_only_when_asked(command, first, second, cause):
    assert command(f"{first} -o out.root")[0] == command(f"{first} -o out.root")[0] == 0
    before = Path("out.root").read_bytes()
    status, printed = command(f"{second} -o out.root")
    assert (status, printed.out, Path("out.root").read_bytes()) == (2, "", before)
    assert cause in printed.err
    status, printed = command(f"{second} -o out.root --overwrite")
    assert (status, read_result("out.root").to_json()) == (0, json.loads(printed.out))


def test_a_merged_result_may_only_grow(command):
    for seed in (1, 2, 3):
        command(f"run a.toml --seed={seed} -o {seed}.root")
    assert command("merge 1.root 2.root -o all.root")[0] == 0
    assert command("merge 1.root 2.root 3.root -o all.root")[0] == 0
    for line in (
        "merge 1.root 2.root -o all.root",
        "merge 1.root 2.root -o 3.root",
        "run a.toml -o all.root",
    ):
        assert command(line)[0] == 2
    assert (read_result("all.root").seeds, read_result("3.root").seeds) == ([1, 2, 3], [3])


@pytest.mark.parametrize("moment", ["Runner.__exit__", "_fill"])
def test_of_two_simultaneous_jobs_the_later_is_refused(eager, tmp_path, monkeypatch, moment):
    analysis, output = with_statistic("count"), tmp_path / "result.root"

    def other_job_ends(*_):
        monkeypatch.undo()
        analysis.run(seed=1, output=output, **QUICK)

    module = "rootio.result_writing" if moment == "_fill" else "parallel.runner"
    monkeypatch.setattr(f"rootpval.{module}.{moment}", other_job_ends)
    with pytest.raises(InputError, match="another job, with seed 1") as refusal:
        analysis.run(seed=2, output=output, **QUICK)
    assert (read_result(output).seed, refusal.value.result.seed) == (1, 2)
    assert list(tmp_path.glob("*.checkpoint/stage-*"))


@pytest.mark.parametrize("question", ["run", "limit", "scan", "sensitivity"])
def test_a_precision_out_of_all_reach(question):
    ask = getattr(rootpval.load(STORED / "analysis.toml"), question)
    with pytest.raises(InputError, match="`precision` is 1e-200"):
        ask(precision=1e-200, max_evaluations=5000)
    assert ask(precision=1e-12, max_evaluations=5000, seed=1).evaluations < 200_000
