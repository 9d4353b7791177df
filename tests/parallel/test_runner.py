import multiprocessing
import os
import signal
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass

import cloudpickle
import numpy as np
import psutil
import pytest
from staged import Draw, Draws, analysis, point

from rootpval.errors import InputError
from rootpval.parallel import workers
from rootpval.parallel.runner import Runner

cloudpickle.register_pickle_by_value(sys.modules[__name__])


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


def test_dask_cluster_that_loses_a_worker(eager, local_cluster):
    def kill(label, done, blocks):
        if (label, done) == ("first", 10):
            os.kill(victim, signal.SIGKILL)

    with local_cluster(threads=1) as client:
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
