"""An analysis, and the questions that can be put to it."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from rootpval.config import Description, Test, validated
from rootpval.config.analysis_file import read_description
from rootpval.errors import InputError
from rootpval.inference.problem import Problem, Question
from rootpval.inference.run import run_test
from rootpval.readers.build import build
from rootpval.results.run import Result
from rootpval.session import A, Keywords, PathLike, Session, answer, options_of
from rootpval.statistics.registry import Choice
from rootpval.statistics.user import load_function

if TYPE_CHECKING:
    from rootpval.inference.cost import Cost
    from rootpval.results.check import Check
    from rootpval.results.limit import Limit
    from rootpval.results.scan import Scan
    from rootpval.results.sensitivity import Sensitivity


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
        setup, test = build(description, Path(folder)), description.test
        self._refusal, self._record = setup.refusal, setup.record
        self._record["test"] = self._record.get("test", {}) | {"null": setup.null}
        self._fingerprints, self._paths = dict(setup.fingerprints), set(setup.paths)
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

    def run(self, **options: Unpack[Keywords]) -> Result:
        """The distribution of the statistic and, if there is an observed value, its p-value."""

        def work(question: Question, session: Session) -> Result:
            findings = run_test(Problem(question), session.options, session.runner)
            return Result(replace(findings, summary=replace(findings.summary, **session.stamp)))

        return self._answer("run", work, options)

    def limit(self, **options: Unpack[Keywords]) -> "Limit":
        """The CLs upper limit on the null's parameter, observed and expected."""
        from rootpval.inference.limits.limit import find_limit
        from rootpval.results.limit import Limit

        return self._answer("limit", lambda q, s: Limit(find_limit(q, s.options, s.runner, s.stamp)), options)

    def scan(self, **options: Unpack[Keywords]) -> "Scan":
        """One test per point of `[scan]`, and the global p-value of the most significant one."""
        from rootpval.inference.scans.scan import run_scan
        from rootpval.results.scan import Scan

        axes = self.description.axes
        return self._answer(
            "scan", lambda q, s: Scan(run_scan(q, axes, s.options, s.runner, s.stamp)), options
        )

    def sensitivity(self, **options: Unpack[Keywords]) -> "Sensitivity":
        """The values of the statistic that are 3 and 5 sigma, and the significance to expect."""
        from rootpval.inference.limits.sensitivity import find_sensitivity
        from rootpval.results.sensitivity import Sensitivity

        def work(question: Question, session: Session) -> Sensitivity:
            return Sensitivity(find_sensitivity(question, session.options, session.runner, session.stamp))

        return self._answer("sensitivity", work, options)

    def check(self) -> "Check":
        """All that needs no toys: events per sample, the fit to the data, and the asymptotic result."""
        from rootpval.inference.check import check
        from rootpval.results.check import Check

        options = options_of(self.description.toys)
        return Check(check(self._question, self.description.title, self._refusal, options))

    def cost(self) -> "Cost":
        """-ln L of the data as a cost function of iminuit, for MINOS, contours and the like."""
        from rootpval.inference.cost import Cost

        return Cost(self._question)

    def _answer(self, command: str, work: Callable[[Question, Session], A], keywords: Keywords) -> A:
        if self._refusal is not None:
            raise InputError(self._refusal)

        def with_question(session: Session) -> A:
            observed = self._question.observed if session.observed is None else session.observed
            return work(replace(self._question, observed=observed), session)

        stamp = {"title": self.description.title, "analysis": self._record, "inputs": self._fingerprints}
        return answer(command, with_question, keywords, stamp, self.description.toys, self._paths)


def load(path: PathLike) -> Analysis:
    """The analysis in a TOML file, with its inputs read."""
    description = read_description(Path(path))
    tables = {key: getattr(description, key) for key in description.model_fields_set}
    analysis = Analysis(folder=Path(path).parent, **tables)
    analysis._paths.add(Path(path).resolve())
    return analysis
