import errno
import os
import subprocess
import sys
import time

import cloudpickle
import numpy as np
import psutil
import pytest
from staged import Draws, analysis

from rootpval.errors import InputError
from rootpval.parallel.checkpoint import Checkpoint
from rootpval.parallel.runner import Runner


def interrupt(folder, label, done, seed=3):
    def stop(*report):
        if report[:2] == (label, done):
            raise KeyboardInterrupt

    with (
        pytest.raises(KeyboardInterrupt),
        Runner(seed, checkpoint=Checkpoint(folder, "a"), progress=stop) as r,
    ):
        analysis(r)


@pytest.mark.parametrize(("label", "done", "left"), [("first", 7, 53), ("second", 20, 0), ("scan", 2, 0)])
def test_resume_after_interrupt(eager, tmp_path, label, done, left):
    folder = tmp_path / "checkpoint"
    interrupt(folder, label, done)
    stored, calls, starts = Checkpoint(folder, "a"), [], {}
    with Runner(
        stored.seed, checkpoint=stored, progress=lambda name, n, _: starts.setdefault(name, n)
    ) as runner:
        assert analysis(runner, job=lambda x: calls.append(1) or x**3) == analysis(Runner(3))
    assert (len(calls), starts[label]) == (left, done)
    stored.clear()
    assert not folder.exists()


def test_fields_keep_their_types(eager, tmp_path):
    tally = Draws(np.zeros((0, 3), np.int8), -np.inf, 2**70, np.array(0.1))
    for function in (lambda *_: tally, None):
        with Runner(1, checkpoint=Checkpoint(tmp_path, "a")) as runner:
            (result,) = runner.map(function, [0], Draws, "")
    assert result is not tally
    assert repr(result) == repr(tally)


@pytest.mark.parametrize(("identity", "seed"), [("b", 3), ("a", 4)])
def test_another_run_is_neither_used_nor_removed(eager, tmp_path, identity, seed):
    interrupt(tmp_path, "second", 5)
    old = set(tmp_path.glob("*.npz"))
    stored = Checkpoint(tmp_path, identity)
    assert stored.seed == (3 if identity == "a" else None)
    with Runner(seed, checkpoint=stored) as runner:
        assert analysis(runner, job=abs) == analysis(Runner(seed), job=abs)
    stored.clear()
    assert old and old == set(tmp_path.glob("*.npz"))
    assert Checkpoint(tmp_path, "a").seed == 3


def test_damaged_stage_is_run_again(eager, tmp_path, caplog):
    interrupt(tmp_path, "second", 5)
    for size, path in enumerate(tmp_path.glob("*.npz")):
        path.write_bytes(path.read_bytes()[: 300 * size])
    assert analysis(Runner(3, checkpoint=Checkpoint(tmp_path, "a"))) == analysis(Runner(3))
    assert "drawn again" in caplog.text


def test_files_of_others_are_left_alone(eager, tmp_path):
    stored = Checkpoint(tmp_path, "a")
    analysis(Runner(3, checkpoint=stored))
    (tmp_path / "thesis.tex").touch()
    for path in (tmp_path, tmp_path / "thesis.tex"):
        with pytest.raises(InputError, match=r"thesis\.tex"):
            Checkpoint(path, "b")
    stored.clear()
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_short_run_writes_nothing(tmp_path):
    interrupt(tmp_path / "checkpoint", "first", 2)
    assert not list(tmp_path.iterdir())


def test_full_disk_only_warns(eager, tmp_path, monkeypatch, caplog):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with Runner(3, checkpoint=Checkpoint(tmp_path, "a")) as runner:
        assert analysis(runner) == analysis(Runner(3))
    assert caplog.text.count("No space left") == 1


SCRIPT = """
import pickle, sys, time
from rootpval.parallel import checkpoint
from rootpval.parallel import workers
from rootpval.parallel.runner import Runner

checkpoint.WORK_BETWEEN_WRITES = checkpoint._PAUSE_PER_WRITING_TIME = 0
workers.WORK_FOR_OWN_POOL = -1
with open(sys.argv[1], "rb") as file:
    analysis = pickle.load(file)
stored = checkpoint.Checkpoint(sys.argv[2], "a")
progress = lambda label, done, blocks: print(done, flush=True)
with Runner(3, jobs=int(sys.argv[3]), checkpoint=stored, progress=progress) as runner:
    analysis(runner, 0.002)
    time.sleep(60)
"""


def test_kill_and_resume(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "analysis").write_bytes(cloudpickle.dumps(analysis))
    rng = np.random.default_rng(1)
    starts = []
    for jobs in (1, 1, 1, 2):
        command = [sys.executable, "script.py", "analysis", "checkpoint", str(jobs)]
        with subprocess.Popen(
            command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        ) as run:
            starts.append(int(run.stdout.readline()))
            run.stdout.readline()
            children = psutil.Process(run.pid).children()
            time.sleep(rng.uniform(0, 0.01))
            run.kill()
            run.stdout.read()  # Ends only when the workers, which share the pipe, have ended too.
        assert bool(children) == (jobs > 1)
    assert 0 == starts[0] < starts[1] <= starts[2] <= starts[3]
    stored = Checkpoint(tmp_path / "checkpoint", "a")
    assert analysis(Runner(stored.seed, checkpoint=stored)) == analysis(Runner(3))
    stored.clear()
    assert not (tmp_path / "checkpoint").exists()
