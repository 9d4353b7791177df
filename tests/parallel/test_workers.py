"""Tasks whose Dask workers die more often than the scheduler allows."""

import os
import sys
from concurrent.futures import BrokenExecutor

import cloudpickle
import pytest

from rootpval.parallel.workers import Workers

cloudpickle.register_pickle_by_value(sys.modules[__name__])


@pytest.fixture
def client(eager):
    """Its scheduler gives a task up at the first death and not the fourth, which saves time."""
    distributed = pytest.importorskip("distributed")
    where = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    options = {"n_workers": 1, "threads_per_worker": 1, "scheduler_kwargs": {"allowed_failures": 0}}
    with distributed.LocalCluster(**options, **where) as cluster, distributed.Client(cluster) as client:
        yield client


def square_or_die(job, number):
    folder, deaths = job
    if number == 2 and (count := len(list(folder.iterdir()))) < deaths:
        (folder / str(count)).touch()
        os._exit(1)
    return number**2


def squares(client, folder, deaths):
    outcomes = Workers(executor=client).map((folder, deaths), square_or_die, range(5), ordered=True)
    return [result for _, result, _ in outcomes]


def test_a_task_that_dask_gives_up_is_submitted_again(client, tmp_path):
    assert squares(client, tmp_path, deaths=2) == [0, 1, 4, 9, 16]
    assert len(list(tmp_path.iterdir())) == 2


def test_a_task_that_kills_every_worker_ends_the_run(client, tmp_path):
    with pytest.raises(BrokenExecutor, match="gave up one task 3 times"):
        squares(client, tmp_path, deaths=100)
