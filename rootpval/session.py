"""What surrounds every question: its options, a seed, workers, a checkpoint and the output."""

import hashlib
import json
import os
import secrets
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path
from typing import Any, TypeVar

from rootpval._util.behaviour import Behaviour
from rootpval.config import Test, Toys, validated
from rootpval.errors import InputError, suggestion
from rootpval.inference.calculator import ToyCalculator
from rootpval.inference.identity import Output
from rootpval.parallel.checkpoint import Checkpoint
from rootpval.parallel.runner import Runner
from rootpval.results.base import ToyResult

PathLike = str | os.PathLike[str]
R = TypeVar("R", bound=ToyResult)

# The keywords of a question besides the keys of `Toys`.
_KEYWORDS = ("observed", "executor", "output", "overwrite", "checkpoint", "progress")


@dataclass(frozen=True)
class Session:
    """What all the questions to one analysis share.

    Attributes
    ----------
    stamp
        The keys `title`, `analysis` and `inputs` of every result.
    trial
        Tries out users' code. What that gives may change between questions.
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
    trial: Callable[[], Behaviour]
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

        output, folder, checkpoint, seed = None, given.get("checkpoint"), None, options.seed
        if "output" in given:
            output = Output(given["output"], self.paths, overwrite=given.get("overwrite", False))
            folder = folder or f"{os.fspath(output.path)}.checkpoint"
        behaviour = self.trial()
        if output is not None:
            keys = {"behaviour": behaviour, "stated_observed": observed, **stamp, **dict(options)}
            output.claim(kind, keys, None if seed is None else [seed])
        if folder is not None:
            identity = [kind, stamp, options.model_dump(exclude={"seed", "jobs"}), observed]
            digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
            checkpoint = Checkpoint(Path(folder), digest, behaviour)
            seed = checkpoint.seed if seed is None else seed

        seed = secrets.randbits(53) if seed is None else seed  # 53 bits survive any JSON reader.
        jobs, executor, progress = options.jobs, given.get("executor"), given.get("progress")
        with Runner(seed, jobs=jobs, executor=executor, checkpoint=checkpoint, progress=progress) as runner:
            result = work(observed, ToyCalculator(options, runner))
        result = result.stamped(stamp).noted(dict.fromkeys(self.warnings, 1))
        result = replace(result, behaviour=behaviour, stated_observed=observed)
        if output is not None:
            output.write(result)
        if checkpoint is not None:
            checkpoint.clear()
        return result
