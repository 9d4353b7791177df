import errno
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass

import cloudpickle
import numpy as np
import psutil
import pytest

from rootpval.errors import InputError
from rootpval.sampling import checkpoint, workers
from rootpval.sampling.checkpoint import Checkpoint
from rootpval.sampling.runner import Runner

cloudpickle.register_pickle_by_value(sys.modules[__name__])


@dataclass(frozen=True)
class Draws:
    values: np.ndarray
    total: float
    blocks: int
    processes: np.ndarray

    def __add__(self, other):
        return Draws(
            np.concatenate([self.values, other.values]),
            0.9 * self.total + other.total,
            self.blocks + other.blocks,
            np.union1d(self.processes, other.processes),
        )

    def numbers(self):
        return self.values.tolist(), self.total, self.blocks


@dataclass(frozen=True)
class Draw:
    pause: float = 0.0

    def run(self, job, rng, block):
        time.sleep(self.pause * (block % 3))
        values = job(rng.normal(size=2))
        return Draws(values, float(values.sum()), 1, np.array([os.getpid()]))


def point(item, runner):
    if item == 2:
        raise InputError("point 2 is bad")
    return runner.run(lambda x: x + item, Draw(), 3, Draws, "point")


def analysis(runner, pause=0.0, job=lambda x: x**3):
    first = runner.run(job, Draw(pause), 40, Draws, "first")
    second = runner.branch(1).run(job, Draw(pause), 20, Draws, "second")
    points = runner.map(point, range(5), Draws, "scan")
    numbers = [str(p) if isinstance(p, InputError) else p.numbers() for p in points]
    return first.numbers(), second.numbers(), runner.rng().random(), numbers


@pytest.fixture
def eager(monkeypatch):
    """Take any work to be worth workers and a checkpoint."""
    monkeypatch.setattr(workers, "WORK_FOR_OWN_POOL", -1.0)
    monkeypatch.setattr(workers, "WORK_FOR_EXECUTOR", -1.0)
    monkeypatch.setattr(checkpoint, "WORK_BETWEEN_WRITES", 0.0)
    monkeypatch.setattr(checkpoint, "WORK_WORTH_A_FILE", 0.0)


class Recording(ThreadPoolExecutor):
    def __init__(self, size):
        super().__init__(size)
        self.with_job = []

    def submit(self, function, *arguments):
        self.with_job.append(arguments[1] is not None)
        return super().submit(function, *arguments)


def test_streams_and_order_of_addition():
    reports = []
    runner = Runner(7, progress=lambda *report: reports.append(report))
    runner.rng()
    result = runner.run(lambda x: x, Draw(), 3, Draws, "toys")
    a, b, c = (
        np.random.Generator(np.random.SFC64(np.random.SeedSequence(7, spawn_key=(1, i)))).normal(size=2)
        for i in range(3)
    )
    assert result.numbers() == ([*a, *b, *c], 0.9 * (0.9 * a.sum() + b.sum()) + c.sum(), 3)
    assert reports == [("toys", done, 3) for done in range(4)]


def test_no_stream_is_used_twice():
    def explore(runner, depth):
        if depth:
            runner.map(lambda _, child: explore(child, depth - 1), range(2), Draws, "")
            for index in (0, 1, 0):
                explore(runner.branch(index), depth - 1)
        seen.append(runner.rng().normal())
        seen.extend(runner.run(lambda x: x, Draw(), 2, Draws, "").values)

    seen = []
    explore(Runner(0), 3)
    assert len(set(seen)) == len(seen) == 5 * 156


def test_a_bad_item_does_not_lose_the_others():
    points = Runner(1).map(point, range(4), Draws, "scan")
    assert [type(p) for p in points] == [Draws, Draws, InputError, Draws]


@pytest.mark.parametrize(
    "make",
    [lambda: ThreadPoolExecutor(3), lambda: ProcessPoolExecutor(2, multiprocessing.get_context("spawn"))],
    ids=["threads", "processes"],
)
def test_executors_give_the_serial_result(eager, make):
    with make() as executor:
        with Runner(3, executor=executor) as runner:
            assert analysis(runner, 0.002) == analysis(Runner(3))
        assert executor.submit(abs, -1).result() == 1


def test_own_pool(eager):
    def threads(_):
        return np.array([float(os.environ["OPENBLAS_NUM_THREADS"])])

    with Runner(3, jobs=2) as runner:
        assert analysis(runner) == analysis(Runner(3))
        result = runner.run(threads, Draw(), 8, Draws, "")
    assert set(result.values) == {1}
    assert not any(psutil.pid_exists(pid) for pid in result.processes)


def test_error_on_a_worker_ends_the_run(eager):
    def bad(_):
        raise InputError("my statistic failed")

    with pytest.raises(InputError, match="my statistic"), Runner(3, jobs=2) as runner:
        runner.run(bad, Draw(), 100, Draws, "")


def test_small_runs_stay_inline(monkeypatch):
    monkeypatch.setattr(workers, "WORK_FOR_EXECUTOR", 1000.0)
    with Recording(2) as executor, Runner(3, executor=executor) as runner:
        analysis(runner)
    assert not executor.with_job


def test_short_stages_add_up():
    with Recording(2) as executor, Runner(3, executor=executor) as runner:
        for _ in range(10):
            runner.run(abs, Draw(0.03), 2, Draws, "")
    assert executor.with_job


def test_workers_start_during_a_long_first_block():
    def job(x):
        if threading.current_thread() is threading.main_thread():
            assert worked.wait(30)
        return x

    class Signalling(ThreadPoolExecutor):
        def submit(self, *arguments):
            future = super().submit(*arguments)
            future.add_done_callback(lambda _: worked.set())
            return future

    class Event(threading.Event):
        def __reduce__(self):
            return int, ()

    worked = Event()
    with Signalling(2) as executor, Runner(3, executor=executor) as runner:
        result = runner.run(job, Draw(), 9, Draws, "")
    assert result.numbers() == Runner(3).run(lambda x: x, Draw(), 9, Draws, "").numbers()


def test_job_travels_once_and_again_when_lost(eager):
    with Recording(1) as executor, Runner(3, executor=executor) as runner:
        for _ in range(3):
            runner.run(np.exp, Draw(), 30, Draws, "")
        assert sum(executor.with_job) == 1
        executor.submit(lambda *_: workers._memory.jobs.clear(), None, None).result()
        assert runner.run(np.exp, Draw(), 30, Draws, "").blocks == 30
        assert 2 <= sum(executor.with_job) <= 3


def test_window_is_bounded_behind_a_slow_block(eager):
    @dataclass
    class SlowStart:
        def run(self, job, rng, block):
            time.sleep(0.3 * (block == 0))
            return Draw().run(job, rng, block)

    submitted = {}
    with Recording(2) as executor:
        runner = Runner(
            3, executor=executor, progress=lambda _, n, __: submitted.update({n: len(executor.with_job)})
        )
        runner.run(abs, SlowStart(), 2000, Draws, "")
    assert submitted[1] < 30 < submitted[2000]


def test_dask_cluster_that_loses_a_worker(eager):
    distributed = pytest.importorskip("distributed")

    def kill(label, done, blocks):
        if (label, done) == ("first", 10):
            os.kill(victim, signal.SIGKILL)

    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        victim = min(client.run(os.getpid).values())
        with Runner(3, executor=client, progress=kill) as runner:
            assert analysis(runner, 0.02) == analysis(Runner(3))
        assert not psutil.pid_exists(victim)


def test_bad_options():
    for options, message in [({"jobs": 0}, "jobs is 0"), ({"executor": "dask"}, "executor is a str")]:
        with pytest.raises(InputError, match=message):
            Runner(1, **options)
    with pytest.raises(InputError, match="seed is -1"):
        Runner(-1)
    lock = threading.Lock()
    with pytest.raises(InputError, match="cannot be sent"):
        Runner(1, jobs=2).run(lambda x: lock and x, Draw(), 2, Draws, "")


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
    tally = Draws(np.zeros((0, 3), np.int8), -np.inf, 2**70, np.float64(0.1))
    for function in (lambda *_: tally, None):
        with Runner(1, checkpoint=Checkpoint(tmp_path, "a")) as runner:
            (result,) = runner.map(function, [0], Draws, "")
    assert result is not tally
    assert repr(result) == repr(tally)


@pytest.mark.parametrize(("identity", "seed"), [("b", 3), ("a", 4)])
def test_another_run_is_discarded(eager, tmp_path, identity, seed):
    interrupt(tmp_path, "second", 5)
    old = set(tmp_path.glob("*.npz"))
    stored = Checkpoint(tmp_path, identity)
    assert stored.seed == (3 if identity == "a" else None)
    with Runner(seed, checkpoint=stored) as runner:
        assert analysis(runner, job=abs) == analysis(Runner(seed), job=abs)
    assert old
    assert not old & set(tmp_path.iterdir())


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
from rootpval.sampling import checkpoint, workers
from rootpval.sampling.runner import Runner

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
