"""Calling one function many times: inline while that is quicker, then through an executor."""

import gc
import hashlib
import os
import pickle
import signal
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from dataclasses import dataclass
from typing import Any

import cloudpickle

from rootpval._util import compiled
from rootpval.errors import InputError

# Seconds of work from which workers pay: our own must start and import, a user's are waiting.
WORK_FOR_OWN_POOL = 2.0
WORK_FOR_EXECUTOR = 0.2

_TASK_SECONDS = 0.05  # Quicker calls share a task, which hides the cost of sending one.
_MOST_CALLS_PER_TASK = 16
_TASKS_PER_WORKER = 2
_HELD_TASKS_PER_WORKER = 8  # Counting finished ones that wait for an earlier one.
_JOBS_KEPT = 4
_RECOUNT_SECONDS = 5.0
_MOST_SUBMISSIONS = 3  # Of a task that Dask gives up. It may be the one that kills the workers.

_WORKER_ENVIRONMENT = {
    f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMBA", "NUMEXPR")
} | {
    "VECLIB_MAXIMUM_THREADS": "1",
    # loky would take the arrival of a large model for a leak, and restart the worker.
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15",
}

Outcome = tuple[int, Any, float]
"""The position of an argument, the result for it, and the seconds that it took."""


class _Memory(threading.local):
    """A worker's jobs, by the digest of their pickles. Losing them costs only time.

    Each thread has its own copies, because models reuse their buffers and users' objects may have state.
    """

    def __init__(self) -> None:
        self.jobs: dict[str, Any] = {}


_memory = _Memory()


def _work(digest: str, job_pickle: bytes | None, call_pickle: bytes, arguments: bytes) -> bytes | None:
    """Run one task on a worker. None asks for the task again, with the job."""
    if digest in _memory.jobs:
        job = _memory.jobs.pop(digest)
    elif job_pickle is None:
        return None
    else:
        job = pickle.loads(job_pickle)
    _keep(_memory.jobs, digest, job)
    call = pickle.loads(call_pickle)
    return _pack([_timed(call, job, position, argument) for position, argument in pickle.loads(arguments)])


def _keep(recent: dict[Any, Any], key: Any, value: Any) -> None:
    recent[key] = value
    if len(recent) > _JOBS_KEPT:
        del recent[next(iter(recent))]


def _timed(call: Callable[[Any, Any], Any], job: Any, position: int, argument: Any) -> Outcome:
    start = time.perf_counter()
    result = call(job, argument)
    return position, result, time.perf_counter() - start


def _pack(value: Any) -> bytes:
    try:
        return bytes(cloudpickle.dumps(value))
    except (pickle.PicklingError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"The analysis cannot be sent to workers: {error}. Keep open files, locks and the like "
            "out of your functions, or run with one job and no executor."
        ) from error


def _prepare_worker(parent: int, numba_extensions: bool) -> None:
    """Leave Ctrl-C to the parent, and end when the parent has ended."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Starting is the serial part of a run. Imports make many objects and no garbage.
    gc.set_threshold(100_000)
    if not numba_extensions:
        compiled.skip_extensions(True)
    if os.name == "posix":  # Only there does an orphan get a new parent.
        threading.Thread(target=watch, daemon=True).start()


@dataclass
class _Parcel:
    """A pickled job. Holding the job itself keeps its `id` from being reused."""

    job: Any
    content: bytes
    digest: str
    copies_sent: int = 0


class Workers:
    """The processes or the executor of one run.

    Parameters
    ----------
    jobs
        The most processes to start, and no more than there are cores. With an executor, how many
        workers to keep busy if it does not tell.
    executor
        A `concurrent.futures.Executor` or a `dask.distributed.Client`. It is never shut down.
    """

    def __init__(self, jobs: int = 1, executor: Any = None) -> None:
        if jobs < 1:
            raise InputError(f"jobs is {jobs}, but must be at least 1.")
        self._client = None
        distributed = sys.modules.get("distributed")
        if distributed is not None and isinstance(executor, distributed.Client):
            self._client, executor = executor, executor.get_executor(pure=False)
        if executor is not None and not isinstance(executor, Executor):
            raise InputError(
                f"executor is a {type(executor).__name__}, but must be a concurrent.futures.Executor "
                "or a dask.distributed.Client."
            )
        self._jobs = jobs
        self._given: Executor | None = executor
        self._pool: Any = None
        self._parcels: dict[int, _Parcel] = {}
        self._width = jobs
        self._recount_at = 0.0
        self._started = False
        self._abandoned = False
        # Shared by all calls, so that many short stages add up to a reason to start.
        self._inline_allowance = WORK_FOR_OWN_POOL if executor is None else WORK_FOR_EXECUTOR

    def map(
        self, job: Any, call: Callable[[Any, Any], Any], arguments: Sequence[Any], *, ordered: bool
    ) -> Generator[Outcome, None, None]:
        """Yield the outcome of ``call(job, argument)`` for each argument. Close it to stop early.

        `job` must not change between calls: each worker keeps its copy.
        """
        if self._given is None and self._jobs == 1:
            for position, argument in enumerate(arguments):
                yield _timed(call, job, position, argument)
            return
        # Pickled now, because later a call in this thread could be filling their caches.
        tasks = _Tasks(self, self._parcel(job), _pack(call), arguments)
        try:
            if not self._started:
                yield from self._inline(job, call, tasks)
            yield from tasks.gather(ordered)
        finally:
            self._abandoned |= bool(tasks.running)
            if self._given is not None:  # loky cannot kill a pool that has cancelled futures.
                for future in tasks.running:
                    future.cancel()

    def close(self) -> None:
        """Stop the processes that were started here."""
        if self._pool is not None:
            self._pool.shutdown(kill_workers=self._abandoned)
            self._pool = None
        self._parcels.clear()

    def start(self) -> tuple[Executor, int]:
        """The executor, which is used from now on, and the number of its workers."""
        self._started = True
        if self._given is None:
            if self._pool is None:
                import loky

                self._width = min(self._jobs, max(2, loky.cpu_count()))
                self._pool = loky.ProcessPoolExecutor(
                    self._width,
                    initializer=_prepare_worker,
                    initargs=(os.getpid(), not compiled.extensions_skipped()),
                    env=_WORKER_ENVIRONMENT,
                )
            return self._pool, self._width
        if time.monotonic() >= self._recount_at:  # A cluster may grow.
            self._recount_at = time.monotonic() + _RECOUNT_SECONDS
            if self._client is not None:
                found = sum(self._client.nthreads().values())
            else:  # Executors have no public size, but the usual ones have this.
                found = getattr(self._given, "_max_workers", None) or os.cpu_count() or 1
            self._width = max(self._jobs, found)
        return self._given, self._width

    def _parcel(self, job: Any) -> _Parcel:
        if id(job) not in self._parcels:
            content = _pack(job)
            _keep(self._parcels, id(job), _Parcel(job, content, hashlib.sha256(content).hexdigest()))
        return self._parcels[id(job)]

    def _inline(self, job: Any, call: Callable[[Any, Any], Any], tasks: "_Tasks") -> Iterator[Outcome]:
        """Make calls here until the time spent and the time still needed justify workers."""

        def start_meanwhile() -> None:
            with lock:
                try:
                    tasks.submit_more()
                except Exception as error:
                    failures.append(error)

        lock = threading.Lock()
        failures: list[Exception] = []
        timer = threading.Timer(max(self._inline_allowance, 0.0), start_meanwhile)
        timer.daemon = True
        try:
            while True:
                with lock:
                    position = tasks.taken
                    # The first call may have loaded or compiled code, so alone it predicts nothing.
                    needed = tasks.left * tasks.seconds_per_call if position > 1 else 0.0
                    if self._started or not tasks.left or needed > self._inline_allowance:
                        break
                    tasks.taken += 1
                if position == 0 and tasks.left:
                    timer.start()
                outcome = _timed(call, job, position, tasks.arguments[position])
                tasks.seconds_per_call = outcome[2]
                tasks.delivered += 1
                self._inline_allowance -= outcome[2]
                yield outcome
        finally:
            timer.cancel()
            if timer.is_alive():
                timer.join()
        if failures:
            raise failures[0]


class _Tasks:
    """The calls of one `Workers.map`, of which a bounded window is with the executor."""

    def __init__(self, workers: Workers, parcel: _Parcel, call: bytes, arguments: Sequence[Any]) -> None:
        self._workers = workers
        self._parcel = parcel
        self._call = call
        self._held: dict[int, list[Outcome]] = {}
        self._given_up: Counter[bytes] = Counter()
        self.arguments = arguments
        self.running: dict[Future[bytes | None], bytes] = {}
        self.taken = 0
        self.delivered = 0
        self.seconds_per_call = _TASK_SECONDS

    @property
    def left(self) -> int:
        return len(self.arguments) - self.taken

    def submit_more(self) -> None:
        while self.left:
            _, width = self._workers.start()
            window = _TASKS_PER_WORKER * width
            if len(self.running) >= window or len(self._held) >= _HELD_TASKS_PER_WORKER * width:
                return
            wanted = int(_TASK_SECONDS / max(self.seconds_per_call, 1e-6))
            size = max(1, min(wanted, _MOST_CALLS_PER_TASK, self.left // window))
            arguments = _pack([(i, self.arguments[i]) for i in range(self.taken, self.taken + size)])
            self._submit(arguments, with_job=self._parcel.copies_sent < width)
            self.taken += size

    def gather(self, ordered: bool) -> Iterator[Outcome]:
        self.submit_more()
        while self.running:
            # The timeout lets Ctrl-C through on every platform, and new workers get tasks.
            for future in wait(self.running, timeout=1.0, return_when=FIRST_COMPLETED).done:
                reply = self._reply(future)
                arguments = self.running.pop(future)
                if reply is None:
                    self._submit(arguments, with_job=True)
                    continue
                outcomes = pickle.loads(reply)
                self.seconds_per_call = max(seconds for _, _, seconds in outcomes)
                self._held[outcomes[0][0]] = outcomes
            while self._held and (not ordered or self.delivered in self._held):
                outcomes = self._held.pop(min(self._held))
                self.delivered += len(outcomes)
                yield from outcomes
            self.submit_more()

    def _reply(self, future: Future[bytes | None]) -> bytes | None:
        """None asks for the task again. Dask blames a task when its workers die, even by eviction."""
        distributed = sys.modules.get("distributed")
        if distributed is None or not isinstance(error := future.exception(), distributed.KilledWorker):
            return future.result()
        arguments = self.running[future]
        self._given_up[arguments] += 1
        if self._given_up[arguments] < _MOST_SUBMISSIONS:
            return None
        raise BrokenExecutor(
            f"Dask gave up one task {_MOST_SUBMISSIONS} times, because its workers kept dying. "
            "They may lack memory; see their logs."
        ) from error

    def _submit(self, arguments: bytes, *, with_job: bool) -> None:
        executor, _ = self._workers.start()
        parcel = self._parcel
        parcel.copies_sent += with_job
        content = parcel.content if with_job else None
        self.running[executor.submit(_work, parcel.digest, content, self._call, arguments)] = arguments
