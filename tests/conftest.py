from contextlib import contextmanager
from pathlib import Path

import pytest

from rootpval.parallel import checkpoint, workers

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real public files beside the checkout, which cannot be redistributed."""
    if not (SHARED / "data").is_dir():
        pytest.skip("The public data files are absent")
    return SHARED / "data"


@pytest.fixture
def eager(monkeypatch):
    """Take any work to be worth workers and a checkpoint."""
    monkeypatch.setattr(workers, "WORK_FOR_OWN_POOL", -1.0)
    monkeypatch.setattr(workers, "WORK_FOR_EXECUTOR", -1.0)
    monkeypatch.setattr(checkpoint, "WORK_BETWEEN_WRITES", 0.0)
    monkeypatch.setattr(checkpoint, "WORK_WORTH_A_FILE", 0.0)


@pytest.fixture
def local_cluster():
    """Starts a real Dask cluster of two worker processes."""
    distributed = pytest.importorskip("distributed")

    @contextmanager
    def start(threads):
        where = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        with (
            distributed.LocalCluster(n_workers=2, threads_per_worker=threads, **where) as cluster,
            distributed.Client(cluster) as client,
        ):
            yield client

    return start
