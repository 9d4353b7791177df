"""Running plans block by block, with a result that depends on nothing but the seed."""

import copy
import itertools
import operator
from collections.abc import Callable, Iterable
from contextlib import closing
from functools import partial
from typing import Any, Protocol, Self, TypeVar

import numpy as np

from rootpval.errors import InputError
from rootpval.parallel.checkpoint import Checkpoint, Stage
from rootpval.parallel.workers import Workers


class Summable(Protocol):
    """A dataclass that `records.pack` takes. Those of a stage are added in block order."""

    def __add__(self, other: Self, /) -> Self: ...


Job = TypeVar("Job")
Item = TypeVar("Item")
Record = TypeVar("Record")
T = TypeVar("T", bound=Summable)
Job_contra = TypeVar("Job_contra", contravariant=True)
T_co = TypeVar("T_co", covariant=True)

Progress = Callable[[str, int, int], None]
"""Gets a label, the blocks done, and the blocks in all."""


class Plan(Protocol[Job_contra, T_co]):
    """What to draw next. It pickles, and `run` is pure."""

    def run(self, job: Job_contra, rng: np.random.Generator, block: int, /) -> T_co: ...


class Runner:
    """Gives each block of toys its own random stream, and runs it here or on a worker.

    Each call of `run`, `rng` or `map` is a stage. Block b of a stage draws from
    ``SeedSequence(seed, spawn_key=(*path, stage, b))``. The path grows by (0, index) for a branch
    and by (stage + 1, index) for an item of `map`, so no two keys are equal.

    Use it as a context manager: leaving writes the checkpoint and stops the processes it started.

    Parameters
    ----------
    seed
        Not negative.
    jobs
        The most processes to start, if there is no executor and the work is worth it.
    executor
        A `concurrent.futures.Executor` or a `dask.distributed.Client`.
    checkpoint
        Where stages are stored, and found again by a run that makes the same calls.
    progress
        Called in the caller's thread, at the start of a stage and after each block.
    """

    def __init__(
        self,
        seed: int,
        *,
        jobs: int = 1,
        executor: Any = None,
        checkpoint: Checkpoint | None = None,
        progress: Progress | None = None,
    ) -> None:
        if seed < 0:
            raise InputError(f"seed is {seed}, but must not be negative.")
        self.seed = operator.index(seed)
        self.path: tuple[int, ...] = ()
        self._stages = itertools.count()
        self._branches: dict[int, Runner] = {}
        self._workers = Workers(jobs, executor)
        self._checkpoint = checkpoint
        self._progress = progress
        if checkpoint is not None:
            checkpoint.begin(self.seed)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            if self._checkpoint is not None:
                self._checkpoint.flush()
        finally:
            self._workers.close()

    def rng(self) -> np.random.Generator:
        """The generator of a new stage, for drawing in the caller."""
        return _generator(self.seed, (*self.path, next(self._stages), 0))

    def branch(self, index: int) -> "Runner":
        """A runner with its own streams and stages, on the same workers and checkpoint.

        Asking again for an index gives the same runner, which goes on to new stages.
        """
        if not 0 <= index < 2**32:  # SeedSequence would read a larger one as two.
            raise ValueError(f"branch index {index} is outside [0, 2**32)")
        if index not in self._branches:
            branch = self._branches[index] = copy.copy(self)
            branch.path, branch._stages, branch._branches = (*self.path, 0, int(index)), itertools.count(), {}
        return self._branches[index]

    def run(self, job: Job, plan: Plan[Job, T], blocks: int, kind: type[T], label: str) -> T:
        """The tallies of `blocks` blocks, added from the left.

        Parameters
        ----------
        job
            The large part of the work. It travels to each worker once, and must not change.
        plan
            The small part, which travels with every task.
        blocks
            At least 1.
        kind
            The class of the tallies, to read them back from a checkpoint.
        label
            Names the stage in progress reports.
        """
        if blocks < 1:
            raise ValueError(f"{label}: {blocks} blocks, but at least one is needed")
        stage = Stage((*self.path, next(self._stages)), label, int(blocks))
        done, total = self._load(stage, kind) or (0, None)
        self.report(label, done, blocks)
        if done < blocks:
            call = partial(_run_block, plan, self.seed, stage.key)
            with closing(self._workers.map(job, call, range(done, blocks), ordered=True)) as outcomes:
                for _, tally, seconds in outcomes:
                    total = tally if total is None else total + tally
                    done += 1
                    self._save(stage, done, total, seconds)
                    self.report(label, done, blocks)
        assert total is not None
        return total

    def map(
        self,
        function: Callable[[Item, "Runner"], Record],
        items: Iterable[Item],
        kind: type[Record],
        label: str,
    ) -> list[Record | Exception]:
        """``function(item, runner)`` for each item, with whole items spread over the workers.

        Each item gets an inline runner with streams of its own. `function` travels to each worker
        once, and returns a `kind`: a dataclass like a tally, which need not add.
        An item's InputError takes the place of its result.
        """
        items = list(items)
        number = next(self._stages)
        stages = [Stage((*self.path, number + 1, index), label, 1) for index in range(len(items))]
        results: dict[int, Record | Exception] = {}
        for index, stage in enumerate(stages):
            if stored := self._load(stage, kind):
                results[index] = stored[1]
        self.report(label, len(results), len(items))
        if missing := [index for index in range(len(items)) if index not in results]:
            arguments = [(stages[index].key, items[index]) for index in missing]
            call = partial(_run_item, self.seed)
            with closing(self._workers.map(function, call, arguments, ordered=False)) as outcomes:
                for position, result, seconds in outcomes:
                    results[missing[position]] = result
                    if not isinstance(result, InputError):
                        self._save(stages[missing[position]], 1, result, seconds)
                    self.report(label, len(results), len(items))
        return [results[index] for index in range(len(items))]

    def _load(self, stage: Stage, kind: type[Record]) -> tuple[int, Record] | None:
        return None if self._checkpoint is None else self._checkpoint.load(stage, kind)

    def _save(self, stage: Stage, done: int, tally: object, seconds: float) -> None:
        if self._checkpoint is not None:
            self._checkpoint.save(stage, done, tally, seconds)

    def report(self, label: str, done: int, blocks: int) -> None:
        """Pass progress on to the caller's function, also for work that is no stage."""
        if self._progress is not None:
            self._progress(label, done, blocks)


def _generator(seed: int, key: tuple[int, ...]) -> np.random.Generator:
    return np.random.Generator(np.random.SFC64(np.random.SeedSequence(seed, spawn_key=key)))


def _run_block(plan: Plan[Job, T], seed: int, key: tuple[int, ...], job: Job, block: int) -> T:
    return plan.run(job, _generator(seed, (*key, block)), block)


def _run_item(
    seed: int, function: Callable[[Item, Runner], Record], argument: tuple[tuple[int, ...], Item]
) -> Record | InputError:
    runner = Runner(seed)
    runner.path, item = argument
    try:
        return function(item, runner)
    except InputError as error:
        # Only the message: a traceback would keep the item's model alive.
        return InputError(str(error))
