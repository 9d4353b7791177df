"""What surrounds every question: its options, a seed, workers, a checkpoint and the output."""

import hashlib
import json
import os
import secrets
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, fields
from importlib import metadata
from pathlib import Path
from typing import Any, TypedDict, TypeVar

from rootpval.config import Test, Toys, validated
from rootpval.errors import InputError, WriteError, suggestion
from rootpval.inference.options import Options
from rootpval.parallel.checkpoint import Checkpoint
from rootpval.parallel.runner import Progress, Runner
from rootpval.results.base import Answer

PathLike = str | os.PathLike[str]
A = TypeVar("A", bound=Answer)


class Keywords(TypedDict, total=False):
    """The options of `Analysis.run` and its like. They override `[toys]`, and None means not given."""

    precision: float | None
    toys: int | None
    seed: int | None
    jobs: int | None
    method: str | None
    proposal: str | None
    fitter: str | None
    toys_per_draw: int | None
    y_edges: Sequence[float] | None
    max_evaluations: int | None
    confidence_level: float | None
    observed: float | None
    executor: Any
    output: PathLike | None
    checkpoint: PathLike | None
    progress: Progress | None


@dataclass(frozen=True)
class Session:
    """What a question gets to work with.

    Attributes
    ----------
    stamp
        The keys that every summary carries: `title`, `analysis`, `inputs` and `version`.
    observed
        The value of the statistic that was given as an option.
    """

    options: Options
    runner: Runner
    stamp: dict[str, Any]
    observed: float | None


def answer(
    command: str,
    work: Callable[[Session], A],
    keywords: Keywords,
    stamp: dict[str, Any],
    table: Toys,
    inputs: Collection[Path] = (),
) -> A:
    """Do `work` with the `keywords` laid over the `table` of options. No output may replace `inputs`."""
    for key in keywords.keys() - Keywords.__annotations__.keys():
        raise InputError(f"There is no option {key!r}. {suggestion(key, Keywords.__annotations__)}")
    given: dict[str, Any] = {key: value for key, value in keywords.items() if value is not None}
    toys = _overridden(table, {key: value for key, value in given.items() if key in Toys.model_fields})
    options = options_of(toys)
    observed = validated(Test, {"observed": given.get("observed")}).observed
    stamp = stamp | {"version": metadata.version("rootpval")}

    output, folder, checkpoint, seed = given.get("output"), given.get("checkpoint"), None, toys.seed
    if output is not None:
        from rootpval.io.destination import check_output

        check_output(output, inputs)
        folder = folder or f"{os.fspath(output)}.checkpoint"
    if folder is not None:
        identity = json.dumps([command, stamp, vars(options), observed], sort_keys=True)
        checkpoint = Checkpoint(Path(folder), hashlib.sha256(identity.encode()).hexdigest())
        seed = checkpoint.seed if seed is None else seed
    with Runner(
        secrets.randbits(53) if seed is None else seed,  # 53 bits survive any JSON reader.
        jobs=toys.jobs or 1,
        executor=given.get("executor"),
        checkpoint=checkpoint,
        progress=given.get("progress"),
    ) as runner:
        result = work(Session(options, runner, stamp, observed))
    if output is not None:
        try:
            result.write(output)
        except InputError as error:
            failure = WriteError(str(error))
            failure.result = result
            raise failure from error
    if checkpoint is not None:
        checkpoint.clear()
    return result


def options_of(toys: Toys) -> Options:
    return Options(**{f.name: value for f in fields(Options) if (value := getattr(toys, f.name)) is not None})


def _overridden(table: Toys, given: dict[str, Any]) -> Toys:
    stated = {key: value for key, value in table if value is not None}
    if given.keys() & {"precision", "toys"}:
        stated = {key: value for key, value in stated.items() if key not in ("precision", "toys")}
    return validated(Toys, stated | given)
