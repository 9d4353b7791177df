"""Many workers, batch jobs and interruptions, through `Analysis`, `Simulation` and the command line."""

import json
import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import asdict
from functools import cache
from pathlib import Path

import manual
import numpy as np
import psutil
import pytest
from scipy import stats

import rootpval
from rootpval.cli import execute
from rootpval.parallel import workers
from rootpval.toys import tally

ROOT = Path(__file__).parents[2]
CASES = ROOT / "tests" / "cases"
KILLING = runpy.run_path(str(ROOT / "macros" / "validation" / "kill_and_resume.py"))


def spectrum(**test):
    return rootpval.Analysis(
        parameters={"b": {"value": 40, "lognormal": 1.1}},
        channels={
            "c": {
                "range": [0, 1],
                "bins": 4,
                "samples": {"b": {"expected": "b", "shape": "exponential", "slope": 1}},
            }
        },
        test={"statistic": lambda counts: counts.max(axis=1), **test},
    )


def peak(**tables):
    samples = {
        "b": {"expected": "b", "shape": "exponential", "slope": 1},
        "s": {"expected": "s", "shape": "gaussian", "mean": "mass", "sigma": 0.1},
    }
    return rootpval.Analysis(
        parameters={
            "b": {"value": 100, "range": [0, np.inf]},
            "s": {"value": 0, "range": [0, np.inf]},
            "mass": {"value": 0.5, "fixed": True},
        },
        channels={
            "c": {"range": [0, 1], "bins": 5, "samples": samples, "data": {"counts": [29, 22, 41, 15, 14]}}
        },
        test={"null": {"s": 0}},
        **tables,
    )


def simulation():
    return rootpval.Simulation(
        lambda p, rng, size: rng.normal(p["mu"]),
        lambda x: np.abs(x),
        lambda x, p: -((x - p["mu"]) ** 2) / 2,
        parameters={"mu": {"value": 0}},
        observed=4,
    )


QUESTIONS = {
    "plain": lambda **keys: spectrum(observed=20).run(method="plain", toys=50_000, **keys),
    "importance": lambda **keys: peak().run(method="importance", toys=20_000, **keys),
    "splitting": lambda **keys: spectrum(observed=35).run(method="splitting", precision=0.2, **keys),
    "simulation": lambda **keys: simulation().run(**keys),
    "limit": lambda **keys: peak().limit(precision=0.3, **keys),
    "scan": lambda **keys: peak(scan={"mass": [0.3, 0.5]}).scan(precision=0.2, **keys),
}


def bits(result):
    return json.dumps([result.to_json(), asdict(result)], default=lambda a: a.tobytes().hex())


@cache
def serial(question):
    return bits(QUESTIONS[question](seed=5))


@pytest.mark.parametrize(
    "make",
    [lambda: ThreadPoolExecutor(3), lambda: ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))],
    ids=["threads", "processes"],
)
def test_executors_give_the_same_bits(eager, make):
    with make() as executor:
        for name, question in QUESTIONS.items():
            assert bits(question(seed=5, executor=executor)) == serial(name), name


def test_two_jobs_give_the_same_bits(eager, monkeypatch):
    # One pool serves all the questions, since starting it costs more than they do.
    pool = workers.Workers(2)
    monkeypatch.setattr(
        "rootpval.parallel.runner.Workers", lambda jobs, _: pool if jobs == 2 else workers.Workers()
    )
    monkeypatch.setattr(pool, "close", lambda: None)
    try:
        for name, question in QUESTIONS.items():
            assert bits(question(seed=5, jobs=2)) == serial(name), name
        assert len(psutil.Process().children()) >= 2
    finally:
        workers.Workers.close(pool)


def test_threads_share_no_state(eager):
    class Remembering:
        owner = None

        def __call__(self, x):
            if threading.current_thread() is not threading.main_thread():
                self.owner = self.owner or threading.get_ident()
                assert self.owner == threading.get_ident()
            return x

    own = rootpval.Simulation(lambda p, rng, size: rng.normal(size=size), Remembering(), observed=1)
    with ThreadPoolExecutor(3) as executor:
        assert own.run(seed=1, toys=200_000, executor=executor).p == own.run(seed=1, toys=200_000).p


def test_dask_cluster_that_loses_a_worker(eager, local_cluster, capsys):
    def kill(label, done, blocks):
        if (label, done) == ("weighted toys", 1):
            assert blocks > 2
            os.kill(victim, signal.SIGKILL)

    with local_cluster(threads=2) as client:
        victim = min(client.run(os.getpid).values())
        assert bits(QUESTIONS["importance"](seed=5, executor=client, progress=kill)) == serial("importance")
        for name, question in QUESTIONS.items():
            assert bits(question(seed=5, executor=client)) == serial(name), name
        assert not psutil.pid_exists(victim)
        command = [
            "run",
            str(CASES / "largest_pull.toml"),
            "--observed=3",
            "--toys=50000",
            "--seed=1",
            "--json",
        ]
        printed = []
        for where in ([], ["--scheduler", client.scheduler.address]):
            assert execute([*command, *where]) == 0
            printed.append(json.loads(capsys.readouterr().out))
        assert printed[0] == printed[1]


@pytest.mark.parametrize("question", QUESTIONS)
def test_interrupted_question_resumes(eager, tmp_path, question):
    def count(label, done, blocks):
        calls.append(done)
        if len(calls) == stop:
            raise KeyboardInterrupt

    calls, stop = [], None
    QUESTIONS[question](seed=5, progress=count)
    calls, whole = [], len(calls)
    stop, output = whole * 2 // 3, tmp_path / "result.root"
    with pytest.raises(KeyboardInterrupt):
        QUESTIONS[question](seed=5, progress=count, output=output)
    assert not output.exists()
    calls, stop = [], None
    # The seed comes from the checkpoint.
    assert bits(QUESTIONS[question](progress=count, output=output)) == serial(question)
    assert len(calls) < whole
    assert [path.name for path in tmp_path.iterdir()] == ["result.root"]


SLOW = """
import os, time

def total(counts):
    time.sleep(float(os.environ.get("PAUSE", 0)))
    return counts.sum(axis=1)
"""


def counting_file(folder):
    (folder / "slow.py").write_text(SLOW)
    path = folder / "analysis.toml"
    path.write_text(
        'test = { statistic = "slow.py:total", observed = 9 }\nchannels.c.samples.b.expected = 3\n'
    )
    return path


def test_killed_command_resumes(tmp_path, monkeypatch):
    command = ["run", str(counting_file(tmp_path)), "--toys=1000000", "--method=plain", "--seed=1"]
    output, unbroken = tmp_path / "killed.root", tmp_path / "unbroken.root"
    assert execute([*command, "-o", str(unbroken)]) == 0
    monkeypatch.setenv("PAUSE", "1")
    for number, status in [(signal.SIGKILL, -9), (signal.SIGTERM, 143), (signal.SIGINT, 130)]:
        found, messages = KILLING["kill"](command, output, number, 0.3, once_checkpointed=True)
        assert (found, output.exists()) == (status, False)
        assert "Traceback" not in messages
    monkeypatch.delenv("PAUSE")
    assert execute([*command, "-o", str(output)]) == 0
    assert KILLING["contents"](output) == KILLING["contents"](unbroken)


def test_merging_plain_jobs(tmp_path, capsys):
    path, parts = counting_file(tmp_path), [str(tmp_path / f"{seed}.root") for seed in range(4)]
    for seed, part in enumerate(parts):
        assert (
            execute(["run", str(path), "--method=plain", "--toys=20000", f"--seed={seed}", "-o", part]) == 0
        )
    capsys.readouterr()
    assert execute(["merge", "-o", str(tmp_path / "all.root"), *parts, "--json"]) == 0
    merged, p = json.loads(capsys.readouterr().out), stats.poisson.sf(8, 3)
    assert merged["p"] == pytest.approx(merged["tail_toys"] / 80_000)
    assert merged["p_error"] == pytest.approx(np.sqrt(merged["p"] * (1 - merged["p"]) / 80_000), rel=0.01)
    assert abs(merged["p"] - p) < 4 * merged["p_error"]
    assert execute(["merge", str(tmp_path / "all.root"), parts[0]]) == 2
    assert "count twice" in capsys.readouterr().err


FULL_DISK = """
import resource, signal
from rootpval.cli import main

signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
main()
"""


def test_full_disk_leaves_the_old_file(tmp_path):
    output = tmp_path / "result.root"
    command = [
        "run",
        str(counting_file(tmp_path)),
        "--toys=5000",
        "--method=plain",
        "-o",
        str(output),
        "--json",
    ]
    assert execute(command) == 0
    before, names = output.read_bytes(), set(tmp_path.iterdir())
    run = subprocess.run([sys.executable, "-B", "-c", FULL_DISK, *command], capture_output=True, text=True)
    assert (run.returncode, json.loads(run.stdout)["toys"]) == (2, 5000)
    assert "Cannot write" in run.stderr
    assert (output.read_bytes(), set(tmp_path.iterdir())) == (before, names)


@pytest.mark.parametrize("name", ["analysis.toml", "slow.py", "notes.root", "missing/result.root", "."])
def test_outputs_are_refused_before_any_toy(tmp_path, monkeypatch, name):
    def generate(*_):
        pytest.fail("A toy was drawn.")

    analysis = rootpval.load(counting_file(tmp_path))
    (tmp_path / "notes.root").write_text("precious")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    monkeypatch.setattr("rootpval.toys.ensemble.Ensemble.draw", generate)
    for ask in (analysis.run, rootpval.Simulation(generate, abs).run):
        with pytest.raises(rootpval.InputError, match=r"The output|Cannot write"):
            ask(output=tmp_path / name)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_memory_is_flat_and_the_rows_are_capped(monkeypatch):
    monkeypatch.setattr(tally, "MAX_STORED_TOYS", 10_000)
    analysis, peaks = spectrum(observed=20), []
    analysis.run(method="plain", toys=100)  # Loading code is slow while it is traced.
    for toys in (50_000, 500_000):
        tracemalloc.start()
        result = analysis.run(method="plain", toys=toys, seed=1)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]
    assert (len(result.findings.rows.statistic), result.toys_tree_complete) == (10_000, False)


def test_example_of_the_manual(tmp_path, monkeypatch):
    counting_file(tmp_path)
    monkeypatch.chdir(tmp_path)
    exec(manual.blocks("batch.md", "python")[0], names := {})
    assert abs(names["alone"].p - stats.poisson.sf(8, 3)) < 4 * names["alone"].p_error
