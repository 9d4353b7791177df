"""The connection to a Dask scheduler."""

import logging
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any

from rootpval.errors import InputError

logger = logging.getLogger(__name__)

CONNECT_SECONDS = 10.0


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """A client of the scheduler."""
    try:
        from distributed import Client
    except ModuleNotFoundError:
        raise InputError("--scheduler needs the extra `dask`: pip install 'dask[distributed]'") from None
    # The client would log a traceback for a lost scheduler, which the command reports in one line.
    for name in ("distributed", "distributed.client"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    client: Any
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {address!r}: {error}") from None
    with client:
        if not client.nthreads():
            logger.warning("The scheduler has no workers yet. A long run will wait for them.")
        yield client


def is_cluster_failure(error: Exception) -> bool:
    """Whether Dask raised this because the scheduler or a worker has gone."""
    return isinstance(error, CancelledError | OSError) or type(error).__module__.startswith("distributed.")
