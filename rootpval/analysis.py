"""An analysis, and the questions that can be put to it."""

import hashlib
import json
import os
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from importlib import metadata
from pathlib import Path
from typing import Any, Protocol, TypedDict, TypeVar, Unpack

from rootpval.description import Description, Test, Toys, validated
from rootpval.errors import InputError, suggestion
from rootpval.inference.options import Options
from rootpval.inference.problem import Problem, Question
from rootpval.inference.run import run_test
from rootpval.io.analysis_file import read_description
from rootpval.io.build import build
from rootpval.results import Result
from rootpval.sampling.checkpoint import Checkpoint
from rootpval.sampling.runner import Progress, Runner
from rootpval.statistics.registry import Choice
from rootpval.statistics.user import load_function

PathLike = str | os.PathLike[str]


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


class _Writable(Protocol):
    def write(self, target: Any) -> None: ...


Answer = TypeVar("Answer", bound=_Writable)
# Gets the keys that every summary carries: the title, the analysis, its inputs and the version.
Work = Callable[[Question, Options, Runner, dict[str, Any]], Answer]


class Analysis:
    """A model, its data and a test. The inputs are read once, here.

    Parameters
    ----------
    folder
        Where relative paths start.
    **keys
        The tables of an analysis file: `parameters`, `channels`, `test` and so on, as dicts or as the
        classes of the same names.
    """

    def __init__(self, *, folder: PathLike = ".", **keys: Any) -> None:
        self.description = description = validated(Description, keys)
        setup = build(description, Path(folder))
        self._refusal, self._record = setup.refusal, setup.record
        self._record["test"] = self._record.get("test", {}) | {"null": setup.null}
        self._fingerprints, self._paths = dict(setup.fingerprints), set(setup.paths)
        test = description.test
        statistic = self._choice(test, Path(folder))
        self._question = Question(
            setup.definition,
            setup.data,
            setup.null,
            setup.alternative,
            statistic,
            test.observed,
            test.tail,
            test.ensemble,
        )

    def _choice(self, test: Test, folder: Path) -> Choice:
        options = dict(test.statistic) if isinstance(test.statistic, Mapping) else {"name": test.statistic}
        name, batch = options.pop("name"), options.pop("batch", test.batch)
        if callable(name):
            return Choice(getattr(name, "__name__", type(name).__name__), options, name, batch)
        if ":" not in name and not name.endswith(".py"):
            return Choice(name, options)
        function, path = load_function(name, folder)
        self._fingerprints[name.rpartition(":")[0]] = (
            f"sha256:{hashlib.sha256(path.read_bytes()).hexdigest()}"
        )
        self._paths.add(path)
        return Choice(name, options, function, batch)

    def run(self, **options: Unpack[Keywords]) -> Result:
        """The distribution of the statistic and, if there is an observed value, its p-value."""

        def work(question: Question, options: Options, runner: Runner, stamp: dict[str, Any]) -> Result:
            findings = run_test(Problem(question), options, runner)
            return Result(replace(findings, summary=replace(findings.summary, **stamp)))

        return self._answer("run", work, options)

    def _answer(self, command: str, work: Work[Answer], keywords: Keywords) -> Answer:
        """Do `work` with the options resolved, a seed, workers, a checkpoint and the output."""
        given: dict[str, Any] = {key: value for key, value in keywords.items() if value is not None}
        for key in keywords.keys() - Keywords.__annotations__.keys():
            raise InputError(f"There is no option {key!r}. {suggestion(key, Keywords.__annotations__)}")
        if self._refusal is not None:
            raise InputError(self._refusal)
        toys = self._toys({key: value for key, value in given.items() if key in Toys.model_fields})
        chosen = {f.name: value for f in fields(Options) if (value := getattr(toys, f.name)) is not None}
        question = self._question
        if "observed" in given:
            question = replace(question, observed=validated(Test, {"observed": given["observed"]}).observed)
        stamp = {
            "title": self.description.title,
            "analysis": self._record,
            "inputs": self._fingerprints,
            "version": metadata.version("rootpval"),
        }

        output, folder, checkpoint = given.get("output"), given.get("checkpoint"), None
        if output is not None:
            from rootpval.io.output import check_output

            check_output(output, self._paths)
            folder = folder or f"{os.fspath(output)}.checkpoint"
        if folder is not None:
            identity = json.dumps([command, stamp, chosen, question.observed], sort_keys=True)
            checkpoint = Checkpoint(Path(folder), hashlib.sha256(identity.encode()).hexdigest())
        # 53 bits survive any JSON reader.
        seeds = (toys.seed, checkpoint and checkpoint.seed, secrets.randbits(53))
        seed = next(seed for seed in seeds if seed is not None)
        workers = {"jobs": toys.jobs or 1, "executor": given.get("executor")}
        with Runner(seed, **workers, checkpoint=checkpoint, progress=given.get("progress")) as runner:
            answer = work(question, Options(**chosen), runner, stamp)
        if output is not None:
            answer.write(output)
        if checkpoint is not None:
            checkpoint.clear()
        return answer

    def _toys(self, given: dict[str, Any]) -> Toys:
        table = {key: value for key, value in self.description.toys if value is not None}
        if given.keys() & {"precision", "toys"}:
            table = {key: value for key, value in table.items() if key not in ("precision", "toys")}
        return validated(Toys, table | given)


def load(path: PathLike) -> Analysis:
    """The analysis in a TOML file, with its inputs read."""
    description = read_description(Path(path))
    analysis = Analysis(
        folder=Path(path).parent, **{key: getattr(description, key) for key in description.model_fields_set}
    )
    analysis._paths.add(Path(path).resolve())
    return analysis
