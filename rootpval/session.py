"""What surrounds every question: its options, a seed, workers, a checkpoint and the output."""

import hashlib
import json
import os
import secrets
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any, TypeVar

from rootpval.config import Test, Toys, validated
from rootpval.errors import InputError, WriteError, suggestion
from rootpval.inference.calculator import ToyCalculator
from rootpval.parallel.checkpoint import Checkpoint
from rootpval.parallel.runner import Runner
from rootpval.results.base import ToyResult
from rootpval.rootio.destination import check_output

PathLike = str | os.PathLike[str]
R = TypeVar("R", bound=ToyResult)

# The keywords of a question besides the keys of `Toys`.
_KEYWORDS = ("observed", "executor", "output", "checkpoint", "progress")


@dataclass(frozen=True)
class Session:
    """What all the questions to one analysis share.

    Attributes
    ----------
    stamp
        The keys `title`, `analysis` and `inputs` of every result.
    defaults
        The options, over which a question's keywords are laid.
    observed
        The statistic's value, unless a keyword gives another.
    paths
        Of the inputs, which no output may replace.
    warnings
        About the inputs.
    """

    stamp: dict[str, Any]
    defaults: Toys
    observed: float | None
    paths: Collection[Path] = ()
    warnings: Collection[str] = ()

    def answer(
        self, kind: str, work: Callable[[float | None, ToyCalculator], R], keywords: Mapping[str, Any]
    ) -> R:
        """Do `work` with the observed value and a calculator. A keyword that is None counts as not given."""
        for key in keywords.keys() - (known := {*Toys.model_fields, *_KEYWORDS}):
            raise InputError(f"There is no option {key!r}. {suggestion(key, known)}")
        given = {key: value for key, value in keywords.items() if value is not None}
        options = self.defaults.overridden({key: given[key] for key in given if key not in _KEYWORDS})
        observed = validated(Test, {"observed": given.get("observed", self.observed)}).observed
        stamp = self.stamp | {"version": metadata.version("rootpval")}

        output, folder, checkpoint, seed = given.get("output"), given.get("checkpoint"), None, options.seed
        if output is not None:
            check_output(output, self.paths)
            folder = folder or f"{os.fspath(output)}.checkpoint"
        if folder is not None:
            identity = [kind, stamp, options.model_dump(exclude={"seed", "jobs"}), observed]
            digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
            checkpoint = Checkpoint(Path(folder), digest)
            seed = checkpoint.seed if seed is None else seed

        seed = secrets.randbits(53) if seed is None else seed  # 53 bits survive any JSON reader.
        jobs, executor, progress = options.jobs, given.get("executor"), given.get("progress")
        with Runner(seed, jobs=jobs, executor=executor, checkpoint=checkpoint, progress=progress) as runner:
            result = work(observed, ToyCalculator(options, runner))
        result = result.stamped(stamp).noted(dict.fromkeys(self.warnings, 1))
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
