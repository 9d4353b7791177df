"""The connection to a Dask scheduler."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rootpval.errors import InputError

logger = logging.getLogger(__name__)


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """A client of the scheduler. How long it tries is Dask's setting `distributed.comm.timeouts.connect`."""
    try:
        from distributed import Client
    except ModuleNotFoundError:
        raise InputError("--scheduler needs Dask. Install it with: pip install 'rootpval[dask]'") from None
    client: Any
    try:
        client = Client(address, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {address!r}: {error}") from None
    with client:
        if not client.nthreads():
            logger.warning("The scheduler has no workers yet. A long run will wait for them.")
        yield client
