"""An analysis, and the questions that can be put to it."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from rootpval.config import Description, Test, validated
from rootpval.config.analysis_file import read_description
from rootpval.errors import InputError
from rootpval.inference.calculator import ToyCalculator
from rootpval.inference.check import check
from rootpval.inference.cost import Cost
from rootpval.inference.fitted_model import Question
from rootpval.inference.limit import limit
from rootpval.inference.run import run
from rootpval.inference.scan import scan
from rootpval.inference.sensitivity import sensitivity
from rootpval.inference.trials import try_analysis
from rootpval.readers.build import build
from rootpval.readers.overrides import Changes
from rootpval.results.check import Check
from rootpval.results.grid import grid
from rootpval.results.limit import Limit
from rootpval.results.run import Result
from rootpval.results.scan import Scan
from rootpval.results.sensitivity import Sensitivity
from rootpval.session import PathLike, R, Session
from rootpval.statistics.registry import Choice
from rootpval.statistics.user import load_function


class Analysis:
    """A model, its data and a test. The inputs are read once, here.

    Parameters
    ----------
    folder
        Where relative paths start.
    changes
        By name or glob, a dict of a parameter's `value`, `range` or `fixed`, in place of what the tables say.
    **keys
        The tables of an analysis file: `parameters`, `channels`, `test` and so on, as dicts or as the
        classes of the same names.
    """

    def __init__(self, *, folder: PathLike = ".", changes: Changes | None = None, **keys: Any) -> None:
        self.description = description = validated(Description, keys)
        setup, test = build(description, Path(folder), changes), description.test
        self._refusal, self._warnings = setup.refusal, setup.warnings
        self._fingerprints, self._paths = dict(setup.fingerprints), set(setup.paths)
        self._record = setup.record | {"test": setup.record.get("test", {}) | {"null": setup.null}}
        self._question = Question(
            spec=setup.spec,
            data=setup.data,
            null=setup.null,
            alternative=setup.alternative,
            statistic=self._choice(test, Path(folder)),
            observed=test.observed,
            tail=test.tail,
            ensemble=test.ensemble,
        )

    def __repr__(self) -> str:
        spec, title = self._question.spec, self.description.title
        free = sum(not parameter.fixed for parameter in spec.parameters)
        counts = f"channels: {len(spec.channels)}, free parameters: {free}"
        return f"<Analysis{f' {title!r}' if title else ''}: {self._question.statistic.name}, {counts}>"

    def _choice(self, test: Test, folder: Path) -> Choice:
        options = dict(test.statistic) if isinstance(test.statistic, Mapping) else {"name": test.statistic}
        name, batch = options.pop("name"), options.pop("batch", test.batch)
        if callable(name):
            return Choice(getattr(name, "__name__", type(name).__name__), options, name, batch)
        if ":" not in name and not name.endswith(".py"):
            return Choice.named(name, options)
        function, path = load_function(name, folder)
        digest = hashlib.sha256(path.read_bytes()).hexdigest()
        self._fingerprints[name.rpartition(":")[0]] = f"sha256:{digest}"
        self._paths.add(path)
        return Choice(name, options, function, batch)

    def run(self, **options: Any) -> Result:
        """The distribution of the statistic and, if there is an observed value, its p-value.

        The options are the keys of `Toys`, and `observed`, `executor`, `output`, `overwrite`, `checkpoint`
        and `progress`.
        """
        return self._answer("run", run, options)

    def limit(self, **options: Any) -> Limit:
        """The CLs upper limit on the null's parameter, observed and expected."""
        return self._answer("limit", limit, options)

    def scan(self, **options: Any) -> Scan:
        """One test per point of `[scan]`, and the global p-value of the most significant one."""
        return self._answer("scan", partial(scan, axes=self.description.axes), options)

    def sensitivity(self, **options: Any) -> Sensitivity:
        """The values of the statistic that are 3 and 5 sigma, and the significance to expect."""
        return self._answer("sensitivity", sensitivity, options)

    def check(self) -> Check:
        """All that needs no toys: events per sample, the fit to the data, and the asymptotic result."""
        found = check(self._question, self.description.title, self._refusal, self.description.toys)
        return replace(found, warnings=[*self._warnings, *found.warnings])

    def cost(self) -> Cost:
        """-ln L of the data as a cost function of iminuit, for MINOS, contours and the like."""
        return Cost(self._question)

    def _answer(self, kind: str, ask: Callable[[Question, ToyCalculator], R], keywords: dict[str, Any]) -> R:
        if self._refusal is not None:
            raise InputError(self._refusal)

        def work(observed: float | None, calculator: ToyCalculator) -> R:
            return ask(replace(self._question, observed=observed), calculator)

        stamp = {"title": self.description.title, "analysis": self._record, "inputs": self._fingerprints}
        trial = partial(try_analysis, self._question, grid(self.description.axes if kind == "scan" else {}))
        defaults, observed = self.description.toys, self._question.observed
        session = Session(stamp, trial, defaults, observed, self._paths, self._warnings)
        return session.answer(kind, work, keywords)


def load(path: PathLike, /, *, changes: Changes | None = None, **tables: Any) -> Analysis:
    """The analysis in a TOML file or a workspace, with `tables` laid over it and its inputs read."""
    description = read_description(Path(path), **tables)
    stated = {key: getattr(description, key) for key in description.model_fields_set}
    analysis = Analysis(folder=Path(path).parent, changes=changes, **stated)
    analysis._paths.add(Path(path).resolve())
    return analysis
